"""Telling a file's format by its first bytes, so that an error can name it."""

import re
from pathlib import Path

_BY_GDAL = "Convert it to a GeoTIFF with gdal_translate."
_AS_TIFF = "Save it as a TIFF."
_NOT_READ = {
    rb"\x0e\x03\x13\x01": ("HDF4", "Convert it with h4toh5 or gdal_translate."),
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51": ("JPEG 2000", _BY_GDAL),
    rb"EHFA_HEADER_TAG": ("ERDAS Imagine", _BY_GDAL),
    rb"NITF0|NSIF0": ("NITF", _BY_GDAL),
    rb"PDS_VERSION_ID": ("PDS", _BY_GDAL),
    rb"SIMPLE  =": ("FITS", _BY_GDAL),
    rb"GRIB": ("GRIB", _BY_GDAL),
    rb"GIF8[79]a": ("GIF", _AS_TIFF),
    rb"BM.{4}\0{4}": ("BMP", _AS_TIFF),
    rb"RIFF.{4}WEBP": ("WebP", _AS_TIFF),
    rb"ZISRAWFILE": ("Zeiss CZI", _AS_TIFF),
    rb"NRRD000": ("NRRD", _AS_TIFF),
    rb".{128}DICM": ("DICOM", _AS_TIFF),
    rb"\x1f\x8b\x08": ("gzip", "Unpack it first."),
}
_READ = {
    rb"II[*+]\0|MM\0[*+]": ("TIFF", ".tif", ("TIFF",)),
    rb"\x89HDF\r\n": ("HDF5", ".h5", ("HDF5", "NetCDF")),
    rb"CDF[\x01\x02\x05]": ("classic NetCDF", ".nc", ("NetCDF",)),
    rb"MATLAB \d\.\d MAT": ("MAT", ".mat", ("MAT", "HDF5")),
    rb"\x93NUMPY": ("NumPy", ".npy", (".npy",)),
    rb"PK\x03\x04": ("zip", ".npz if NumPy wrote it, and else unpack it", (".npz",)),
    rb"\x89PNG": ("PNG", ".png", ("PNG", "JPEG")),
    rb"\xff\xd8\xff": ("JPEG", ".jpg", ("PNG", "JPEG")),
}
"""The name, the ending, and the readers that take it."""


def check(path: Path, reader: str | None) -> None:
    """Refuse a file that begins as a format which `reader`, chosen by the name, does not take."""
    with path.open("rb") as stream:
        start = stream.read(132)
    for pattern, (name, ending, readers) in _READ.items():
        if re.match(pattern, start):
            if reader in readers:
                return
            raise ValueError(f"{path} is a {name} file under another name. End it in {ending}.")
    for pattern, (name, remedy) in _NOT_READ.items():
        if re.match(pattern, start, re.DOTALL):
            raise ValueError(f"{path} has the format {name}, which is not read. {remedy}")
