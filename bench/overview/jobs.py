"""For an input, each public function's call, its peers' calls and its least work."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pywt
from skimage import metrics as skimage_metrics
from skimage import restoration, util

import gpunoise as gn
from bench import peers
from gpunoise.api import BANDWISE

_MULTIPLY_ADDS = {
    "bm3d": (2 * 1024 * 64 + 5 * 16 * 1024) / 9,
    **dict.fromkeys(BANDWISE[1:], 5 * 200 * 8 * 64 / 16),
}
"""For each value: matching and transforms, or eight axes of every component."""
_SUBSPACE = 8
_TIMED_BANDS = 2


class Job(NamedTuple):
    name: str
    call: Callable
    arguments: tuple
    """Host arrays, perhaps nested, which are moved for the runs on a GPU."""
    peers: dict
    """A call for each peer's name, or None if it is not installed."""
    passes: float
    """Times that the input's bytes must be read or written."""
    multiply_adds: float = 0
    """For each of the input's values."""
    peer_share: float = 1
    """The part of the input that the peers' calls cover."""
    on_gpu: bool = True


def denoisers(given):
    noisy, axis = given.cubes[1], {"channel_axis": given.channel_axis}
    spectral = given.bands >= 16
    some = 255 / given.peak * noisy[:, :, : 3 if given.bands == 3 else _TIMED_BANDS]
    bm3d = {"bm3d": peers.bm3d_calls(some, 255 * given.sigma / given.peak, False).get("bm3d")}
    share, least = some.shape[2] / given.bands, 3 * _SUBSPACE if spectral else 0
    fastest = peers.subspace_calls(noisy) if spectral else peers.picture_calls(noisy, given.sigma)
    for method in ("auto", "bgmm-tucker", "nmog-tucker"):
        call = partial(gn.denoise, method=method, **axis)
        rivals = (
            fastest
            if method == "auto"
            else {"HOOI": partial(peers.hooi, noisy, 0.7, min(5, given.bands))}
        )
        yield Job(f"denoise {method}", call, (given.noisy,), rivals, 2, least)
    call, name = partial(gn.denoise, **axis), "denoise auto, beside the cleanest peer"
    if spectral:
        strongest = peers.if_installed("bm3d", lambda: peers.subspace_bm3d(noisy)())
        yield Job(name, call, (given.noisy,), {"subspace + BM3D": strongest}, 2, least)
    else:
        yield Job(name, call, (given.noisy,), bm3d, 2, least, share)
    for method in BANDWISE:
        call = partial(gn.denoise, method=method, sigma=given.sigma, **axis)
        yield Job(f"denoise {method}", call, (given.noisy,), bm3d, 2, _MULTIPLY_ADDS[method], share)


def estimators(given):
    axis = {"channel_axis": given.channel_axis}
    rival = {"scikit-image": partial(restoration.estimate_sigma, given.cubes[1], channel_axis=2)}
    for function in (gn.estimate_sigma, gn.noise_report, gn.blind_psnr):
        yield Job(function.__name__, partial(function, **axis), (given.noisy,), rival, 1)
    for method in ("em", "mad", "std"):
        call = partial(gn.estimate_sigma, method=method, **axis)
        yield Job(f"estimate_sigma {method}", call, (given.noisy,), rival, 1, 3)
    yield Job("fit_noise", partial(gn.fit_noise, **axis), (given.noisy,), {}, 1)
    if given.channel_axis is None:
        yield Job("fit_wavelet_mixture", gn.fit_wavelet_mixture, (given.noisy,), {}, 1, 3)
        call = partial(gn.fit_patch_prior, components=8)
        yield Job("fit_patch_prior", call, (given.clean,), {}, 1, on_gpu=False)


def wavelets(given):
    axes, data = given.picture_axes, given.noisy
    for forward, inverse, options, work in [
        ("dwt", "idwt", {"axis": axes[1]}, 4),
        ("dwt2", "idwt2", {"axes": axes}, 8),
        ("dwtn", "idwtn", {}, 4 * data.ndim),
        ("wavedec", "waverec", {"axis": axes[1]}, 7),
        ("wavedec2", "waverec2", {"axes": axes}, 10),
        ("wavedecn", "waverecn", {}, 4 * data.ndim),
    ]:
        if forward == "wavedecn" and given.bands == 3:  # too few for even one level
            options = {"axes": axes}
        coefficients = getattr(pywt, forward)(data, "db2", **options)
        undone = coefficients if forward == "dwt" else (coefficients,)
        for name, arguments in ((forward, (data,)), (inverse, undone)):
            ours, theirs = (
                partial(getattr(each, name), wavelet="db2", **options)
                for each in (gn.wavelets, pywt)
            )
            yield Job(
                f"wavelets.{name}",
                ours,
                arguments,
                {"PyWavelets": partial(theirs, *arguments)},
                2,
                work,
            )


def scores(given):
    axis, (clean, noisy) = {"channel_axis": given.channel_axis}, given.cubes

    def psnr():
        return [
            skimage_metrics.peak_signal_noise_ratio(
                clean[:, :, band], noisy[:, :, band], data_range=given.peak
            )
            for band in range(given.bands)
        ]

    def angles():
        lengths = np.linalg.norm(clean, axis=2) * np.linalg.norm(noisy, axis=2)
        return np.arccos(
            ((clean * noisy).sum(axis=2) / np.maximum(lengths, 1e-30)).clip(-1, 1)
        ).mean()

    def ergas():
        return np.sqrt(
            np.mean(((clean - noisy) ** 2).mean(axis=(0, 1)) / clean.mean(axis=(0, 1)) ** 2)
        )

    window = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": given.peak}
    ssim = partial(skimage_metrics.structural_similarity, clean, noisy, channel_axis=2, **window)
    for function, rival, work in [
        (gn.metrics.band_psnr, {"scikit-image": psnr}, 2),
        (gn.metrics.mpsnr, {"scikit-image": psnr}, 2),
        (gn.metrics.mssim, {"scikit-image": ssim}, 4 * 22),
        (gn.metrics.sam, {"plain NumPy": angles}, 3),
        (gn.metrics.ergas, {"plain NumPy": ergas}, 2),
    ]:
        yield Job(
            f"metrics.{function.__name__}",
            partial(function, **axis),
            (given.clean, given.noisy),
            rival,
            2,
            work,
        )
    rival = {
        "scikit-image": partial(util.random_noise, clean, rng=0, var=given.sigma**2, clip=False)
    }
    yield Job(
        "simulate.noise_case",
        partial(gn.simulate.noise_case, seed=0, **axis),
        (given.clean,),
        rival,
        3,
    )


def files(given, folder):
    scene = gn.io.Scene.of_array(given.noisy, channel_axis=given.channel_axis)
    for name in ("scene.hdr", "scene.tif"):
        ours, theirs = folder / name, folder / f"peer-{name}"
        write = partial(gn.io.write, ours, scene, overwrite=True)
        writers, readers = peers.file_calls(theirs, np.asarray(scene.data))
        yield Job(f"io.write {ours.suffix}", write, (), writers, 2, on_gpu=False)
        for each in (write, *filter(None, writers.values())):
            each()
        yield Job(
            f"io.read {ours.suffix}",
            lambda path=ours: np.asarray(gn.io.read(path).data),
            (),
            readers,
            2,
            on_gpu=False,
        )


def jobs(given, folder):
    for family in (denoisers, estimators, wavelets, scores):
        yield from family(given)
    yield from files(given, folder)
