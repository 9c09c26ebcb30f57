"""The public entry points, for scenes of any size: tiles, streaming, Dask and xarray."""
