"""Saving a plot."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpunoise.outputs import check_output, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def check_figure(path: Path, overwrite: bool, inputs: Sequence[Path] = ()) -> None:
    check_output(path, overwrite, inputs)
    if path.suffix.lower() not in (".png", ".jpg", ".pdf", ".svg"):
        raise ValueError(f"Cannot save a picture as {path}. End its name in .png, .pdf or .svg.")


def save_figure(figure: "Figure", path: Path, overwrite: bool) -> None:
    with replacing(path, overwrite) as stand_in:
        figure.savefig(stand_in, format=path.suffix[1:].lower())
