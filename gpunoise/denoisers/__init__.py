"""The denoisers, each written once against an array namespace and the primitives in ops."""

from collections.abc import Callable
from typing import NamedTuple

from gpunoise.noise.model import NoiseModel

IN_TILES = "`gpunoise.denoise` works in tiles where a cube does not fit."
"""The remedy for too little memory."""

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the steps of it that are done, and how many it has at most."""


def silently(stage: str, done: int, total: int) -> None:
    """The default for `progress`."""


class Findings(NamedTuple):
    """What `denoise` found in a scene."""

    noise: NoiseModel | None
    """Only the method "auto" has one."""
    fill_pixels: int
    """How many pixels were taken for undeclared fill, and left as they were."""
    tiles: int
    """How many parts the scene is denoised in."""
