"""The default method, blind, on the noise of real cameras and microscopes, JPEG and radar."""

import numpy as np
from PIL import Image
from skimage import data

import gpunoise as gn
from tests.sensors import as_jpeg

HALVES = {"even": np.s_[::2], "odd": np.s_[1::2], "all": np.s_[:]}
"""Of a set's pictures in the order of their names, counted from 0."""


def psnr(clean, estimate, peak=255):
    """In dB over all channels, of the `estimate` limited to what a picture can hold."""
    error = np.clip(estimate, 0, peak) - clean.astype(float)
    return float(10 * np.log10(peak**2 / np.mean(error**2)))


def shots(context, folder):
    """Each shot of a set, and the mean of many shots of the same still scene."""
    paths = sorted((context.data / "real" / folder).glob("*_real.png")) if context.data else []
    for path in paths:
        reference = path.with_name(path.name.removesuffix("_real.png") + "_mean.png")
        yield np.asarray(Image.open(path)), np.asarray(Image.open(reference))


def sigma_error(context, noisy, clean):
    """The relative error of the estimate's root mean square over the channels."""
    true_variance = np.var(noisy - clean.astype(float), axis=(0, 1))
    found = gn.estimate_sigma(noisy, device=context.device)
    return abs(np.sqrt(np.mean(np.square(found)) / np.mean(true_variance)) - 1)


def cameras_and_microscopes(context):
    """Mean PSNR in dB against the mean of many shots, and the median error of `estimate_sigma`."""
    for folder in ("camera", "microscope"):
        scores = [
            (
                psnr(clean, noisy),
                psnr(clean, context.denoised(noisy)),
                sigma_error(context, noisy, clean),
            )
            for noisy, clean in shots(context, folder)
        ]
        for half, chosen in HALVES.items():
            if scores[chosen]:
                before, after, errors = np.transpose(scores[chosen])
                yield {
                    "Set": folder,
                    "Half": half,
                    "Pictures": len(errors),
                    "Noisy": before.mean(),
                    "Denoised": after.mean(),
                    "Error of σ, %": 100 * np.median(errors),
                }


def jpeg_and_radar(context):
    """PSNR in dB on two of scikit-image's photographs. Radar's is that of the amplitude."""
    clean = data.astronaut()[:256, 100:356]
    noisy = as_jpeg(np.random.default_rng(0).normal(clean, 15), quality=75)
    yield {
        "Noise": "σ 15, then JPEG at quality 75",
        "Noisy": psnr(clean, noisy),
        "Denoised": psnr(clean, context.denoised(noisy)),
    }
    floor = 10.0  # no ground returns nothing
    amplitude = data.camera()[::2, ::2] + floor
    power = amplitude**2 * np.random.default_rng(0).exponential(size=amplitude.shape)
    before, after = (
        psnr(amplitude, np.sqrt(each.clip(0)), peak=255 + floor)
        for each in (power, context.denoised(power))
    )
    yield {"Noise": "One-look speckle", "Noisy": before, "Denoised": after}


TABLES = (cameras_and_microscopes, jpeg_and_radar)
