"""Telling a file's format by its first bytes, so that an error can name it."""

import re
from pathlib import Path

_NOT_READ = {
    "Convert it with h4toh5 or gdal_translate.": {"HDF4": rb"\x0e\x03\x13\x01"},
    "Convert it to a GeoTIFF with gdal_translate.": {
        "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
        "ERDAS Imagine": rb"EHFA_HEADER_TAG",
        "NITF": rb"NITF0|NSIF0",
        "PDS": rb"PDS_VERSION_ID",
        "FITS": rb"SIMPLE  =",
        "GRIB": rb"GRIB",
    },
    "Save it as a TIFF.": {
        "GIF": rb"GIF8[79]a",
        "BMP": rb"BM.{4}\0{4}",
        "WebP": rb"RIFF.{4}WEBP",
        "Zeiss CZI": rb"ZISRAWFILE",
        "DICOM": rb".{128}DICM",
    },
    "Unpack it first.": {"gzip": rb"\x1f\x8b\x08"},
}
"""By remedy."""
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
    for remedy, patterns in _NOT_READ.items():
        for name, pattern in patterns.items():
            if re.match(pattern, start, re.DOTALL):
                raise ValueError(f"{path} has the format {name}, which is not read. {remedy}")
