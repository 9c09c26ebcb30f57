"""Measure and remove noise in images and hyperspectral cubes, on NumPy or CuPy arrays."""

import importlib
from typing import TYPE_CHECKING, Any

from gpunoise.errors import ConvergenceWarning, DeviceError

if TYPE_CHECKING:
    from gpunoise import io, metrics, simulate, wavelets
    from gpunoise.api.denoising import Denoiser, denoise, fit
    from gpunoise.api.measuring import (
        NoiseReport,
        blind_psnr,
        estimate_sigma,
        fit_noise,
        fit_wavelet_mixture,
        noise_report,
    )
    from gpunoise.api.priors import fit_patch_prior
    from gpunoise.api.tucker import bgmm_tucker, nmog_tucker
    from gpunoise.methods.bandwise.epll.prior import PatchPrior
    from gpunoise.methods.interface import Repair
    from gpunoise.methods.tucker.result import NoiseMixture, TuckerFit
    from gpunoise.noise.diagonal_detail import WaveletMixture
    from gpunoise.noise.model import NoiseModel
    from gpunoise.pipeline import Findings

__version__ = "0.4.0"
__all__ = [
    "ConvergenceWarning",
    "Denoiser",
    "DeviceError",
    "Findings",
    "NoiseMixture",
    "NoiseModel",
    "NoiseReport",
    "PatchPrior",
    "Repair",
    "TuckerFit",
    "WaveletMixture",
    "bgmm_tucker",
    "blind_psnr",
    "denoise",
    "estimate_sigma",
    "fit",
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
    "Denoiser": "api.denoising",
    "Findings": "pipeline",
    "NoiseMixture": "methods.tucker.result",
    "NoiseModel": "noise.model",
    "NoiseReport": "api.measuring",
    "PatchPrior": "methods.bandwise.epll.prior",
    "Repair": "methods.interface",
    "TuckerFit": "methods.tucker.result",
    "WaveletMixture": "noise.diagonal_detail",
    "bgmm_tucker": "api.tucker",
    "blind_psnr": "api.measuring",
    "denoise": "api.denoising",
    "estimate_sigma": "api.measuring",
    "fit": "api.denoising",
    "fit_noise": "api.measuring",
    "fit_patch_prior": "api.priors",
    "fit_wavelet_mixture": "api.measuring",
    "nmog_tucker": "api.tucker",
    "noise_report": "api.measuring",
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
