"""The names of the methods, and the checking of their settings."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from gpunoise.backend.arrays import as_array, to_host
from gpunoise.denoisers.classical import bm3d
from gpunoise.denoisers.classical.bandwise import PictureMethod
from gpunoise.denoisers.classical.epll import splitting
from gpunoise.denoisers.classical.epll.prior import KINDS, PatchPrior, shipped_prior
from gpunoise.noise.model import NoiseModel

BANDWISE = ("bm3d", *(f"epll-{kind}" for kind in KINDS))
"""The methods that see one band at a time."""
NAMES = ("auto", "bgmm-tucker", "nmog-tucker", *BANDWISE)
_WHO_TAKES = {
    "effort": ("auto",),
    **dict.fromkeys(("fill", "noise", "sigma"), ("auto", *BANDWISE)),
    "prior": BANDWISE[1:],
}
_COMMON_OPTIONS = ("channel_axis", "missing", "nodata", "device", "progress")


def check_options(method: str, options: Iterable[str]) -> None:
    """Refuse an unknown method, and the settings that belong to other methods."""
    if method not in NAMES:
        raise ValueError(f"Unknown method {method!r}. Choose one of: {', '.join(NAMES)}.")
    for name in sorted(options):
        if name in _WHO_TAKES and method not in _WHO_TAKES[name]:
            takers = ", ".join(map(repr, _WHO_TAKES[name]))
            raise TypeError(f"Cannot set {name} for {method}: that is only for {takers}.")
        if method in BANDWISE and name not in (*_WHO_TAKES, *_COMMON_OPTIONS):
            own = ", ".join(each for each, takers in _WHO_TAKES.items() if method in takers)
            raise TypeError(f"The method {method!r} has no setting {name}. Its own are {own}.")


def given_noise(noise: Any, sigma: Any, bands: int) -> NoiseModel | None:
    if noise is not None and sigma is not None:
        raise TypeError("Give either noise= or sigma=, not both.")
    if sigma is not None:
        return NoiseModel.of_sigma(to_host(as_array(sigma)), bands)
    if noise is not None and not isinstance(noise, NoiseModel):
        raise TypeError(
            f"noise= takes a NoiseModel, not a {type(noise).__name__}. Get one from fit_noise or "
            "NoiseModel.load, or give a level as sigma=."
        )
    if noise is not None and len(noise.sigma) != bands:
        raise ValueError(
            f"The noise model has {len(noise.sigma)} bands, and the data has {bands}. Fit it on a "
            "scene with the same bands, or check channel_axis."
        )
    return noise


def picture_method(name: str, prior: Any) -> PictureMethod:
    """One of `BANDWISE`."""
    if name == "bm3d":
        return PictureMethod(bm3d.denoise_grey, bm3d.denoise_colour)
    kind = name.removeprefix("epll-")
    prior = shipped_prior(kind) if prior is None else prior
    if not isinstance(prior, PatchPrior):
        raise TypeError(
            f"prior= takes a PatchPrior, not a {type(prior).__name__}. Get one from "
            "fit_patch_prior or PatchPrior.load."
        )
    if prior.kind != kind:
        raise ValueError(
            f"The prior is a {prior.kind.upper()}, and the method is epll-{kind}. Choose the "
            f"method epll-{prior.kind}, or fit a prior of the kind {kind!r}."
        )
    return PictureMethod(partial(splitting.denoise, prior=prior))
