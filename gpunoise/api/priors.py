"""The function that users call to fit a prior for EPLL."""

from numbers import Integral
from typing import Any

import numpy as np

from gpunoise.backend.arrays import to_host
from gpunoise.engine.source import Source
from gpunoise.engine.survey import read_whole
from gpunoise.inputs import Cube
from gpunoise.io.scene import Scene
from gpunoise.methods.bandwise.epll.prior import KINDS, PatchPrior
from gpunoise.methods.bandwise.epll.training import fit_prior
from gpunoise.progress import Progress, silently

MAX_COMPONENTS = 1000


def fit_patch_prior(
    images: Any,
    kind: str = "gmm",
    *,
    components: int = 200,
    seed: int = 0,
    channel_axis: int | None = None,
    nodata: float | None = None,
    progress: Progress | None = None,
) -> PatchPrior:
    """Learn from clean images what their 8×8 patches look like, for `denoise(..., prior=)`.

    The fit runs on the CPU, to which arrays on a GPU are copied. Units do not matter.

    Args:
        images: A picture, a cube or a `Scene`, or any iterable of them. Each band counts as a
            picture, and patches with a missing value are left out.
        kind: "gmm", "lmm" or "ggmm", for the method "epll-" and that name.
        components: The size of the mixture. Few or small images get fewer.
        seed: Fixes the patches that are drawn.
        channel_axis: The axis of the bands in each cube, if it is not the last.
        nodata, progress: As for `denoise`.
    """
    if kind not in KINDS:
        raise ValueError(f"Unknown kind {kind!r}. Choose one of: {', '.join(KINDS)}.")
    if not (isinstance(components, Integral) and 1 <= int(components) <= MAX_COMPONENTS):
        raise ValueError(f"components must be from 1 to {MAX_COMPONENTS}, not {components!r}.")
    single = hasattr(images, "shape") or isinstance(images, str)
    cubes = (_read(image, channel_axis, nodata) for image in ([images] if single else images))
    pictures = (
        to_host(cube.read(np.s_[:, :, band])) for cube in cubes for band in range(cube.shape[2])
    )
    return fit_prior(pictures, kind, components, seed, progress or silently)


def _read(image: Any, channel_axis: int | None, nodata: float | None) -> Cube:
    has_axis = not isinstance(image, Scene) and np.ndim(image) == 3
    source = Source.of(image, channel_axis if has_axis else None, None, nodata)
    return read_whole(source, 0, "Learn from a window of the scene.")
