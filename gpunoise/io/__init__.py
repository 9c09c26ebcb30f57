"""Scenes in files: ENVI, TIFF, MAT, HDF5, NetCDF, Zarr, .npy, .npz, PNG and JPEG."""

from gpunoise.io.formats import read
from gpunoise.io.formats import read_all as read_all
from gpunoise.io.metadata import Metadata
from gpunoise.io.scene import Scene
from gpunoise.io.writing import Target, create, write
from gpunoise.io.writing import create_all as create_all

__all__ = ["Metadata", "Scene", "Target", "create", "read", "write"]
