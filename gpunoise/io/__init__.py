"""Scenes in files: ENVI, TIFF, MAT, HDF5, NetCDF, Zarr, .npy, .npz, PNG and JPEG."""

from gpunoise.io.formats import read, read_all
from gpunoise.io.metadata import Metadata
from gpunoise.io.scene import Scene
from gpunoise.io.spectra import read_spectra
from gpunoise.io.writing import Target, create, create_all, write

__all__ = [
    "Metadata",
    "Scene",
    "Target",
    "create",
    "create_all",
    "read",
    "read_all",
    "read_spectra",
    "write",
]
