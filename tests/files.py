"""Files that the tests make for themselves, without gpunoise's own writers."""

from pathlib import Path

import numpy as np
import rasterio

from tests.scenes import noisy_landscape

ENDINGS = [".hdr", ".tif", ".mat", ".h5", ".nc", ".zarr", ".npy", ".npz"]
ENVI_TYPES = {"u1": 1, "i2": 2, "i4": 3, "f4": 4, "f8": 5, "c8": 6, "u2": 12, "i8": 14, "u8": 15}
ORDERS = {"bsq": (2, 0, 1), "bil": (0, 2, 1), "bip": (0, 1, 2)}
UTM = {"crs": "EPSG:32611", "transform": rasterio.Affine(2, 0, 395000, 0, -2, 3778000)}


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def counts(rng, shape=(40, 36, 20), dtype="i2", low=1000, span=4000):
    """A landscape in integer counts, clean and with noise of 3% of its span."""
    clean, noisy = noisy_landscape(rng, shape, 0.03)
    return low + span * clean, np.rint(low + span * noisy.astype(float)).astype(dtype)


def ramp(shape=(9, 8, 6), dtype="i2"):
    """Every value differs, so that any mix-up of axes shows."""
    return np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype)


def listed(values):
    return "{" + ", ".join(map(str, values)) + "}"


def envi_header(shape, dtype, interleave="bil", **fields):
    dtype = np.dtype(dtype)
    entries = {
        "samples": shape[1],
        "lines": shape[0],
        "bands": shape[2],
        "header_offset": 0,
        "data_type": ENVI_TYPES[dtype.str[1:]],
        "interleave": interleave,
        "byte_order": int(dtype.byteorder == ">"),
    }
    lines = [f"{key.replace('_', ' ')} = {value}" for key, value in (entries | fields).items()]
    return "\n".join(["ENVI", *lines, ""])


def save_envi(name, cube, interleave="bil", **fields):
    """`name` is that of the data."""
    cube.transpose(ORDERS[interleave]).tofile(name)
    header = envi_header(cube.shape, cube.dtype, interleave, **fields)
    Path(name).with_suffix(".hdr").write_text(header, encoding="utf-8")


def rich_fields(bands):
    """A header with everything in it."""
    return {
        "description": "{Flight 7, line 3}",
        "sensor_type": "AVIRIS",
        "wavelength_units": "Nanometers",
        "wavelength": listed(f"{400 + 10 * band}.50" for band in range(bands)),
        "fwhm": listed(5 + band / 4 for band in range(bands)),
        "band_names": listed(f"b{band}" for band in range(bands)),
        "bbl": listed(int(band != 2) for band in range(bands)),
        "data_gain_values": listed(0.5 + band for band in range(bands)),
        "data_offset_values": listed(-1.5 * band for band in range(bands)),
        "reflectance_scale_factor": 10000,
        "data_ignore_value": -9999,
        "map_info": "{UTM, 1, 1, 395000, 3778000, 2, 2, 11, North, WGS-84}",
    }


def open_tiff(name, cube, **profile):
    """A dataset that holds `cube`, and is still open for its metadata."""
    rows, cols, bands = cube.shape
    profile = {"driver": "GTiff"} | UTM | profile
    dataset = rasterio.open(
        name, "w", width=cols, height=rows, count=bands, dtype=cube.dtype, **profile
    )
    dataset.write(cube.transpose(2, 0, 1))
    return dataset


def by_gdal(name):
    with rasterio.open(name) as dataset:
        return dataset.read().transpose(1, 2, 0)
