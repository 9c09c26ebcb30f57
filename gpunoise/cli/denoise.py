"""The denoise command."""

from pathlib import Path
from typing import Annotated, Any

import typer

import gpunoise
from gpunoise.cli import options

EXAMPLES = """\b
Examples:
  gpunoise denoise flight.hdr clean.hdr
  gpunoise denoise flight.hdr try.tif --window 1000:1500,: --report try.html
  gpunoise denoise scenes.mat clean.mat --variable HSim --dtype float32
  gpunoise denoise flights/ cleaned/ --max-memory 8GB

Exit status: 0 done, 1 a file failed, 2 bad usage, 130 interrupted."""


def _text(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


def denoise(
    sources: Annotated[
        list[Path], typer.Argument(metavar="IN", help="A file, or several files and folders.")
    ],
    output: Annotated[
        str, typer.Argument(metavar="OUT", help="The file to write, or the folder for several.")
    ],
    method: options.Method = "auto",
    effort: Annotated[str | None, _text("LEVEL", "low, normal (the default) or high.")] = None,
    fill: Annotated[bool, typer.Option("--fill", help="Inpaint missing values.")] = False,
    sigma: Annotated[float | None, _text("VALUE", "The noise level, if it is known.")] = None,
    noise: Annotated[Path | None, _text("FILE", "A noise model from fit-noise.")] = None,
    prior: Annotated[Path | None, _text("FILE", "For EPLL: a saved PatchPrior.")] = None,
    variable: options.Variable = None,
    channel_axis: options.ChannelAxis = None,
    nodata: options.NoData = None,
    window: options.Window = None,
    bands: options.Bands = None,
    wavelengths: options.Wavelengths = None,
    dtype: Annotated[
        str | None, _text("TYPE", "The type to store, such as float32, if not the input's.")
    ] = None,
    format: Annotated[
        str | None,
        _text("ENDING", "For a folder OUT: the format, such as tif, if not the input's."),
    ] = None,
    residual: Annotated[
        Path | None, _text("FILE", "Save what was removed. For a folder OUT, name a folder.")
    ] = None,
    report: Annotated[
        Path | None, _text("FILE", "Save an HTML report. For a folder OUT, name a folder.")
    ] = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    max_memory: Annotated[
        str | None, _text("SIZE", "The most memory to use, such as 2GB. By default what is free.")
    ] = None,
    scheduler: Annotated[
        str | None,
        _text("ADDRESS", "A Dask cluster whose workers can read IN, or local for all GPUs here."),
    ] = None,
) -> None:
    """Denoise files of any size, keeping their metadata and data type.

    IN and OUT may each be ENVI (header or data), TIFF, MAT, HDF5, NetCDF, Zarr, .npy, .npz, PNG or
    JPEG, as the name's ending says. No-data pixels and bad bands stay as they are. OUT appears only
    when it is complete, and IN is never replaced.
    """
    from gpunoise.cli import batch
    from gpunoise.cli.job import Settings
    from gpunoise.cli.selection import Selection

    model = None if noise is None else gpunoise.NoiseModel.load(noise)
    keywords: dict[str, Any] = {
        "effort": effort,
        "fill": fill or None,
        "sigma": sigma,
        "noise": model,
    }
    keywords |= {"max_memory": max_memory, "scheduler": scheduler}
    keywords["prior"] = None if prior is None else gpunoise.PatchPrior.load(prior)
    settings = Settings(
        Selection(variable, channel_axis, nodata, window, bands, wavelengths),
        method,
        {name: value for name, value in keywords.items() if value is not None},
        device,
        dtype,
        overwrite,
    )
    batch.run(sources, output, format, residual, report, settings)
