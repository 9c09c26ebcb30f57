"""Formats that hold many named arrays: MAT, HDF5, NetCDF, Zarr and .npz."""
