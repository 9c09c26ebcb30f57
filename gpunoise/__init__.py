"""Measure and remove noise in images and hyperspectral cubes, on NumPy or CuPy arrays."""

import importlib
from typing import TYPE_CHECKING, Any

from gpunoise.errors import ConvergenceWarning, DeviceError

if TYPE_CHECKING:
    from gpunoise import io, metrics, simulate, wavelets
    from gpunoise.api import bgmm_tucker, nmog_tucker
    from gpunoise.denoisers import Findings
    from gpunoise.denoisers.classical.epll.prior import PatchPrior
    from gpunoise.denoisers.tucker.result import NoiseMixture, TuckerFit
    from gpunoise.estimate import NoiseReport, fit_wavelet_mixture
    from gpunoise.noise.diagonal_detail import WaveletMixture
    from gpunoise.noise.model import NoiseModel
    from gpunoise.priors import fit_patch_prior
    from gpunoise.scenes.denoising import denoise
    from gpunoise.scenes.measuring import blind_psnr, estimate_sigma, fit_noise, noise_report

__version__ = "0.3.0"
__all__ = [
    "ConvergenceWarning",
    "DeviceError",
    "Findings",
    "NoiseMixture",
    "NoiseModel",
    "NoiseReport",
    "PatchPrior",
    "TuckerFit",
    "WaveletMixture",
    "bgmm_tucker",
    "blind_psnr",
    "denoise",
    "estimate_sigma",
    "fit_noise",
    "fit_patch_prior",
    "fit_wavelet_mixture",
    "io",
    "metrics",
    "nmog_tucker",
    "noise_report",
    "simulate",
    "wavelets",
]

# Loaded on first use, so that importing the package or asking for --help does not wait for numba.
_SUBMODULES = ("io", "metrics", "simulate", "wavelets")
_HOMES = {
    "Findings": "denoisers",
    "NoiseMixture": "denoisers.tucker.result",
    "TuckerFit": "denoisers.tucker.result",
    "bgmm_tucker": "api",
    "denoise": "scenes.denoising",
    "fit_noise": "scenes.measuring",
    "nmog_tucker": "api",
    "PatchPrior": "denoisers.classical.epll.prior",
    "fit_patch_prior": "priors",
    "NoiseModel": "noise.model",
    "NoiseReport": "estimate",
    "blind_psnr": "scenes.measuring",
    "estimate_sigma": "scenes.measuring",
    "fit_wavelet_mixture": "estimate",
    "noise_report": "scenes.measuring",
    "WaveletMixture": "noise.diagonal_detail",
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
