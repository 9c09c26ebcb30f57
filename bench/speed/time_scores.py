"""The scores and the simulated noise, beside scikit-image or plain NumPy."""

from functools import partial

import numpy as np
import pytest
from skimage import metrics, util

import gpunoise as gn
from bench.speed.inputs import LAYOUTS, on

pytestmark = on(*LAYOUTS, "gaps")
lineup = partial(pytest.mark.lineup, gpu_peers=())


def _band_psnr(clean, noisy, peak):
    bands = zip(clean.transpose(2, 0, 1), noisy.transpose(2, 0, 1), strict=True)
    return [metrics.peak_signal_noise_ratio(*pair, data_range=peak) for pair in bands]


def _sam(clean, noisy):
    lengths = np.linalg.norm(clean, axis=2) * np.linalg.norm(noisy, axis=2)
    return np.arccos(((clean * noisy).sum(axis=2) / np.maximum(lengths, 1e-30)).clip(-1, 1)).mean()


def _ergas(clean, noisy):
    return np.sqrt(np.mean(((clean - noisy) ** 2).mean(axis=(0, 1)) / clean.mean(axis=(0, 1)) ** 2))


def _score(race, given, peer, multiply_adds=0):
    if race.is_peer:
        race(peer, given.for_peers(given.clean), given.floats)
    else:
        ours = partial(getattr(gn.metrics, race.name), channel_axis=given.channel_axis)
        race(ours, given.clean, given.noisy, passes=2, multiply_adds=multiply_adds)


@lineup(ours=["band_psnr", "mpsnr"], peers=["scikit-image"])
def time_psnr(race, given):
    """The peak signal-to-noise ratio."""
    _score(race, given, partial(_band_psnr, peak=given.peak))


@lineup(ours=["mssim"], peers=["scikit-image"])
def time_ssim(race, given):
    """The structural similarity, with an 11×11 Gaussian window."""
    window = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": given.peak}
    _score(race, given, partial(metrics.structural_similarity, channel_axis=2, **window), 4 * 22)


@lineup(ours=["sam"], peers=["plain"])
def time_spectral_angle(race, given):
    """The mean spectral angle."""
    _score(race, given, _sam)


@lineup(ours=["ergas"], peers=["plain"])
def time_relative_error(race, given):
    """The relative global error."""
    _score(race, given, _ergas)


@lineup(ours=["noise_case"], peers=["scikit-image"])
def time_simulate(race, given):
    """Adding Gaussian noise."""
    if race.is_peer:
        race(partial(util.random_noise, rng=0, clip=False), given.for_peers(given.clean))
    else:
        ours = partial(gn.simulate.noise_case, seed=0, channel_axis=given.channel_axis)
        race(ours, given.clean, passes=3)
