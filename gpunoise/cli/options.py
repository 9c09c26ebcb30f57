"""The arguments and options that commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gpunoise.methods import METHODS
from gpunoise.methods.auto import EFFORTS

FORMATS = "ENVI (header or data), TIFF, MAT, HDF5, NetCDF, Zarr, .npy, .npz, PNG or JPEG"
METHOD_NAMES = "One of " + ", ".join(METHODS)

Source = Annotated[Path, typer.Argument(metavar="IN", help=f"{FORMATS}.")]
Device = Annotated[
    str, typer.Option(metavar="NAME", help="cpu, cuda, or auto for the GPU if there is one.")
]
Method = Annotated[str, typer.Option(metavar="NAME", help=f"{METHOD_NAMES}.")]


def text(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


Effort = Annotated[str | None, text("LEVEL", f"One of {', '.join(EFFORTS)}. By default normal.")]
Fill = Annotated[bool, typer.Option("--fill", help="Inpaint missing values.")]
Sigma = Annotated[float | None, text("VALUE", "The noise level, if it is known.")]
Noise = Annotated[Path | None, text("FILE", "A noise model from fit-noise.")]
Prior = Annotated[Path | None, text("FILE", "For EPLL: a saved PatchPrior.")]
Repair = Annotated[
    bool | None,
    typer.Option(
        "--repair/--no-repair",
        help="Whether outliers, stripes and dead lines are repaired, as they are by default.",
    ),
]
Keep = Annotated[
    Path | None,
    text("SPECTRA", "A table or ENVI library of spectra whose abundance passes unfiltered."),
]
MaxMemory = Annotated[
    str | None, text("SIZE", "The most memory to use, such as 2GB. By default what is free.")
]
Scheduler = Annotated[
    str | None,
    text("ADDRESS", "A Dask cluster whose workers can read IN, or local for all GPUs here."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace existing output files.")]
Variable = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which cube, in a file that holds several.")
]
ChannelAxis = Annotated[
    int | None,
    typer.Option(
        metavar="AXIS", help="The axis of the bands, if the file does not say: 0, 1 or -1."
    ),
]
NoData = Annotated[
    float | None,
    typer.Option(metavar="VALUE", help="What marks missing data, in place of the file's own."),
]
Window = Annotated[
    str | None,
    typer.Option(metavar="ROWS,COLS", help="Only these pixels, as in 1000:1500,0:600."),
]
Bands = Annotated[
    str | None,
    typer.Option(metavar="LIST", help="Only these bands, counted from 0, as in 0:100,120,150:."),
]
Wavelengths = Annotated[
    str | None,
    typer.Option(metavar="RANGES", help="Only these nanometres, as in 400:1340,1460:1780."),
]
