"""The arguments and options that commands share."""

from pathlib import Path
from typing import Annotated

import typer

FORMATS = "ENVI (header or data), TIFF, MAT, HDF5, NetCDF, Zarr, .npy, .npz, PNG or JPEG"
METHOD_NAMES = "auto, bgmm-tucker, nmog-tucker, bm3d, epll-gmm, epll-lmm or epll-ggmm"

Source = Annotated[Path, typer.Argument(metavar="IN", help=f"{FORMATS}.")]
Device = Annotated[
    str, typer.Option(metavar="NAME", help="cpu, cuda, or auto for the GPU if there is one.")
]
Method = Annotated[str, typer.Option(metavar="NAME", help=f"{METHOD_NAMES}.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace existing output files.")]
Variable = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which cube, in a file that holds several.")
]
ChannelAxis = Annotated[
    int | None,
    typer.Option(metavar="AXIS", help="The axis of the bands, if the file does not say: 0 or -1."),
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
