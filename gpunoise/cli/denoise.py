"""The denoise command."""

from pathlib import Path
from typing import Annotated

import typer

from gpunoise.cli import options

EXAMPLES = """\b
Examples:
  gpunoise denoise flight.hdr clean.hdr
  gpunoise denoise flight.hdr try.tif --window 1000:1500,: --report try.html
  gpunoise denoise flight.hdr clean.hdr --std errors.hdr --repairs flags.hdr
  gpunoise denoise scenes.mat clean.mat --variable HSim --dtype float32
  gpunoise denoise flights/ cleaned/ --model sensor.npz --max-memory 8GB

Exit status: 0 done, 1 a file failed, 2 bad usage, 130 interrupted."""


def denoise(
    sources: Annotated[
        list[Path], typer.Argument(metavar="IN", help="A file, or several files and folders.")
    ],
    output: Annotated[
        str, typer.Argument(metavar="OUT", help="The file to write, or the folder for several.")
    ],
    method: Annotated[
        str | None, options.text("NAME", f"{options.METHOD_NAMES}. By default auto.")
    ] = None,
    model: Annotated[
        Path | None, options.text("FILE", "Apply this model from gpunoise fit, and learn nothing.")
    ] = None,
    effort: options.Effort = None,
    fill: options.Fill = False,
    repair: options.Repair = None,
    keep: options.Keep = None,
    sigma: options.Sigma = None,
    noise: options.Noise = None,
    prior: options.Prior = None,
    variable: options.Variable = None,
    channel_axis: options.ChannelAxis = None,
    nodata: options.NoData = None,
    window: options.Window = None,
    bands: options.Bands = None,
    wavelengths: options.Wavelengths = None,
    dtype: Annotated[
        str | None,
        options.text(
            "TYPE", "The type to store. By default the input's, or floats for faint data."
        ),
    ] = None,
    format: Annotated[
        str | None,
        options.text("ENDING", "For a folder OUT: the format, such as tif, if not the input's."),
    ] = None,
    residual: Annotated[
        Path | None, options.text("FILE", "Save what was removed. For a folder OUT, name a folder.")
    ] = None,
    std: Annotated[
        Path | None, options.text("FILE", "Save each value's standard error. Or name a folder.")
    ] = None,
    repairs: Annotated[
        Path | None,
        options.text(
            "FILE",
            "Save flags: 1 impulse, 2 stuck, 4 dead line, 8 stripe, 16 filled. Or name a folder.",
        ),
    ] = None,
    report: Annotated[
        Path | None, options.text("FILE", "Save an HTML report. For a folder OUT, name a folder.")
    ] = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    max_memory: options.MaxMemory = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Denoise files of any size, keeping their metadata and data type.

    IN and OUT may each be ENVI (header or data), TIFF, MAT, HDF5, NetCDF, Zarr, .npy, .npz, PNG or
    JPEG, as the name's ending says. No-data pixels and bad bands stay as they are. OUT appears only
    when it is complete, and IN is never replaced. All the cubes of a mission's product are done.
    """
    from gpunoise.cli import batch
    from gpunoise.cli.selection import Selection
    from gpunoise.cli.settings import Settings

    settings = Settings.of(
        Selection(variable, channel_axis, nodata, window, bands, wavelengths),
        method,
        {"effort": effort, "fill": fill or None, "repair": repair, "sigma": sigma},
        noise=noise,
        prior=prior,
        keep=keep,
        model=model,
        max_memory=max_memory,
        scheduler=scheduler,
        device=device,
        overwrite=overwrite,
        dtype=dtype,
    )
    named = {"residual": residual, "std": std, "repairs": repairs, "report": report}
    besides = {option: path for option, path in named.items() if path is not None}
    batch.run(sources, output, format, besides, settings)
