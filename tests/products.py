"""Small stand-ins for missions' products, with the names and traps of their specifications."""

from pathlib import Path

import h5py
import netCDF4
import numpy as np

from tests.files import open_tiff, ramp

ROWS, COLS = 12, 14
LATITUDE = 40 - ramp((ROWS, COLS), "f8") / 100
LONGITUDE = 10 + ramp((COLS, ROWS), "f8").T / 100
PRISMA = "HDFEOS/SWATHS/PRS_{}_HCO/"
NEON = "HARV/Reflectance/"
ENMAP = "ENMAP01-____{}-DT0000001234_20230101T101010Z_001_V010400_20230202T020202Z"


def cube(bands, dtype="f4"):
    return ramp((ROWS, COLS, bands), dtype)


def _add(file, name, dims, values, fill=None, **attrs):
    for dim, size in zip(dims, np.shape(values), strict=True):
        if dim not in file.dimensions:
            file.createDimension(dim, size)
    variable = file.createVariable(name, np.asarray(values).dtype, dims, fill_value=fill)
    variable[...] = values
    variable.setncatts(attrs)


def emit(name="emit.nc"):
    """Its map is the swath turned over, within an empty border."""
    swath, lookup = ("downtrack", "crosstrack"), np.indices((ROWS, COLS), "i4") + 1
    with netCDF4.Dataset(name, "w") as file:
        file.geotransform, file.spatial_ref = [10, 0.01, 0, 40, 0, -0.01], 'GEOGCS["WGS 84"]'
        file.northernmost_latitude, file.westernmost_longitude = 40.0, 10.0
        file.history = "PGE Run Command: {python a.py}, PGE Input Files: {a, b}"
        _add(file, "reflectance", (*swath, "bands"), cube(6), -9999)
        lists = {"good_wavelengths": np.uint8([1, 1, 0, 1, 1, 1]), "fwhm": np.full(6, 8.5)}
        for key, values in (lists | {"wavelengths": 400.0 + 10 * np.arange(6)}).items():
            _add(file, f"sensor_band_parameters/{key}", ("bands",), values, units="nm")
        _add(file, "location/lat", swath, LATITUDE, -9999)
        _add(file, "location/lon", swath, LONGITUDE, -9999)
        for key, numbers in zip(("glt_y", "glt_x"), lookup, strict=True):
            _add(file, f"location/{key}", ("ortho_y", "ortho_x"), np.pad(numbers.T, 2), -9999)
    return name


def struct_metadata(kind, name, sizes, fields, more=""):
    lines = [
        f"GROUP={kind.title()}Structure",
        f"GROUP={kind}_1",
        f'{kind.title()}Name="{name}"',
        more,
    ]
    for dim, size in sizes.items():
        lines += ["OBJECT=Dimension", f'DimensionName="{dim}"', f"Size={size}", "END_OBJECT"]
    for field, dims in fields.items():
        listed = ",".join(f'"{dim}"' for dim in dims)
        lines += [f'DataFieldName="{field}"', f"DimList=({listed})", f"MaxdimList=({listed})"]
    return np.array("\n\t".join([*lines, f"END_GROUP={kind}_1", "END"]), "S32000")


def prisma(level="L2D", name="prisma.he5"):
    """The first band of each spectrometer was not recorded."""
    with h5py.File(name, "w") as file:
        swath = file.create_group(PRISMA.format(level))
        for part, bands, longest in (("Vnir", 6, 900), ("Swir", 8, 2400)):
            values = cube(bands, "u2").transpose(0, 2, 1)
            swath[f"Data Fields/{part.upper()}_Cube"] = values
            swath[f"Data Fields/{part.upper()}_PIXEL_L2_ERR_MATRIX"] = (values % 3).astype("u1")
            recorded = np.arange(bands) > 0
            file.attrs[f"List_Cw_{part}"] = np.float32(longest - 50 * np.arange(bands)) * recorded
            file.attrs[f"List_Fwhm_{part}"] = np.float32(11) * recorded
            file.attrs[f"List_Cw_{part}_Flags"] = recorded.astype("u1")
            scales = {f"L2Scale{part}Min": 0.25, f"L2Scale{part}Max": 0.25 + 65535 / 2**16}
            file.attrs.update(
                {f"ScaleFactor_{part}": 100, f"Offset_{part}": 0} if level == "L1" else scales
            )
        swath["Geolocation Fields/Latitude"] = LATITUDE
        swath["Geolocation Fields/Longitude"] = LONGITUDE
        file[f"HDFEOS/SWATHS/PRS_{level}_PCO/Data Fields/Cube"] = ramp((6 * ROWS, 6 * COLS), "u2")
        sizes = {"nHypAcrossPixel": ROWS, "nBandsVNIR": 6, "nHypAlongPixel": COLS}
        text = struct_metadata("SWATH", f"PRS_{level}_HCO", sizes, {"VNIR_Cube": sizes})
        file["HDFEOS INFORMATION/StructMetadata.0"] = text
        file.attrs["Product_ULcorner_lat"] = np.float32(LATITUDE[0, 0])
        if level == "L2D":
            file.attrs["Epsg_Code"] = np.uint32(32632)
            for corner, (row, col) in {"UL": (0, 0), "LR": (ROWS - 1, COLS - 1)}.items():
                file.attrs[f"Product_{corner}corner_easting"] = np.float32(500015 + 30 * col)
                file.attrs[f"Product_{corner}corner_northing"] = np.float32(4399985 - 30 * row)
    return name


def neon(name="neon.h5"):
    with h5py.File(name, "w") as file:
        group = file.create_group(NEON)
        group.attrs["Band_Window_1_Nanometers"] = [1340, 1445]
        group.attrs["Band_Window_2_Nanometers"] = [1790, 1955]
        group["Reflectance_Data"] = cube(6, "i2")
        group["Reflectance_Data"].attrs.update(
            Scale_Factor=10000.0,
            Data_Ignore_Value=-9999.0,
            Dimensions=[ROWS, COLS, 6],
            DIMENSION_LABELS=np.bytes_("Line, Sample, Wavelength"),
            Spatial_Extent_meters=[500000.0, 500000 + 30 * COLS, 4400000 - 30 * ROWS, 4400000],
        )
        group["Metadata/Spectral_Data/Wavelength"] = [400.0, 900, 1400, 1600, 1900, 2200]
        group["Metadata/Spectral_Data/FWHM"] = np.full(6, 5.5)
        group["Metadata/Ancillary_Imagery/Weather_Quality_Indicator"] = cube(3, "f4")
        text = "UTM,  1.000,  1.000,  500000.00,  4400000.0,  30.0,  30.0,  32,  North,  WGS-84"
        group["Metadata/Coordinate_System/Map_Info"] = np.bytes_(text + ",  units=Meters, 0")
        group["Metadata/Coordinate_System/EPSG Code"] = np.bytes_("32632")
    return name


def tanager(kind="GRID", name="tanager.h5"):
    """Pixel (0, 0) has no data."""
    sizes = {"Band": 6, "YDim": ROWS, "XDim": COLS}
    with h5py.File(name, "w") as file:
        group = file.create_group(f"HDFEOS/{kind}S/HYP")
        for key in ("surface_reflectance", "surface_reflectance_uncertainty"):
            group[f"Data Fields/{key}"] = cube(6).transpose(2, 0, 1)
        group["Data Fields/surface_reflectance"].attrs.update(
            wavelengths=400.0 + 5 * np.arange(6),
            fwhm=[5.5] * 6,
            good_wavelengths=[1, 0, 1, 1, 1, 1],
        )
        group["Data Fields/nodata_pixels"] = (ramp((ROWS, COLS)) == 1).astype("u1")
        more = ""
        if kind == "GRID":
            more = (
                f"Band=6\nXDim={COLS}\nYDim={ROWS}\nUpperLeftPointMtrs=(500000.00,4400000.00)\n"
                f"LowerRightMtrs=({500000 + 30 * COLS}.00,{4400000 - 30 * ROWS}.00)\n"
                "Projection=HE5_GCTP_UTM\nZoneCode=32\nSphereCode=12\nGridOrigin=HE5_HDFE_GD_UL"
            )
        else:
            places = group.create_group("Geolocation Fields")
            places.update(Latitude=LATITUDE, Longitude=LONGITUDE, Time=np.arange(ROWS))
            places.attrs["Planet_Ortho_Framing"] = '{"epsg_code": 32632, "rows": 608}'
        fields = {"surface_reflectance": sizes, "Time": ["YDim"]}
        file["HDFEOS INFORMATION/StructMetadata.0"] = struct_metadata(
            kind, "HYP", sizes, fields, more
        )
    return name


def pace(level="L1B", name="pace.nc"):
    with netCDF4.Dataset(name, "w") as file:
        file.geospatial_lat_max, file.geospatial_lat_units = np.float32(40), "degrees_north"
        if level == "L1B":
            swath, places = ("scans", "pixels"), "geolocation_data"
            for part, count, first in (("blue", 6, 350), ("red", 7, 600), ("SWIR", 5, 940)):
                dim, values = f"{part}_bands", cube(count).transpose(2, 0, 1)
                _add(file, f"observation_data/rhot_{part}", (dim, *swath), values, -32767)
                _add(
                    file, f"observation_data/qual_{part}", (dim, *swath), (values % 2).astype("u1")
                )
                lists = f"sensor_band_parameters/{part}"
                _add(
                    file,
                    f"{lists}_wavelength",
                    (dim,),
                    first + np.arange(count, dtype="f4"),
                    units="nm",
                )
                _add(file, f"{lists}_m12_coef", (dim, "HAM_sides", "terms"), np.ones((count, 2, 3)))
            _add(file, "sensor_band_parameters/SWIR_bandpass", ("SWIR_bands",), np.full(5, 45.0))
        else:
            swath, places = ("number_of_lines", "pixels_per_line"), "navigation_data"
            for key in ("Rrs", "Rrs_unc"):
                dims, packing = (
                    (*swath, "wavelength_3d"),
                    {"scale_factor": 2e-6, "add_offset": 0.05},
                )
                _add(file, f"geophysical_data/{key}", dims, cube(6, "i2"), -32767, **packing)
            _add(file, "sensor_band_parameters/wavelength", ("number_of_bands",), np.arange(COLS))
            _add(
                file,
                "sensor_band_parameters/wavelength_3d",
                dims[2:],
                350 + np.arange(6),
                units="nm",
            )
        _add(file, f"{places}/latitude", swath, LATITUDE)
        _add(file, f"{places}/longitude", swath, LONGITUDE)
        file[places].gringpointlatitude = [40.0, 39, 38, 39]
    return name


def enmap(level="L2A"):
    """Six bands, of which the first four are VNIR. Returns the name of the XML file."""
    stem = ENMAP.format(level)
    parts = {"_VNIR": np.s_[:4], "_SWIR": np.s_[4:]} if level == "L1B" else {"": np.s_[:]}
    for part, bands in parts.items():
        open_tiff(f"{stem}-SPECTRAL_IMAGE{part}.TIF", cube(6, "i2")[:, :, bands]).close()
    open_tiff(f"{stem}-QL_PIXELMASK.TIF", cube(6, "u1")).close()
    bands = "".join(
        f'<bandID number="{band + 1}"><wavelengthCenterOfBand>{420.5 + 200 * band}'
        f"</wavelengthCenterOfBand><FWHMOfBand>7</FWHMOfBand><GainOfBand>{band + 1}e-4</GainOfBand>"
        "<OffsetOfBand>0</OffsetOfBand></bandID>"
        for band in range(6)
    )
    Path(f"{stem}-METADATA.XML").write_text(
        '<?xml version="1.0"?><level_X><specific><backgroundValue>-32768</backgroundValue>'
        f"<bandCharacterisation>{bands}</bandCharacterisation></specific></level_X>"
    )
    return f"{stem}-METADATA.XML"
