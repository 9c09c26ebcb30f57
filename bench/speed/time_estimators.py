"""The noise estimators beside scikit-image's, and the fits that have no peer."""

from functools import partial

import pytest
from skimage.restoration import estimate_sigma

import gpunoise as gn
from bench.methods import ESTIMATORS
from bench.speed import inputs
from bench.speed.inputs import on
from bench.speed.race import WITH_BASELINE

FUNCTIONS = ("noise_report", "blind_psnr", "fit_noise")


@pytest.mark.lineup(ours=ESTIMATORS + FUNCTIONS, peers=["scikit-image"], variants=WITH_BASELINE)
@on(*inputs.LAYOUTS, *inputs.SPOILT, *inputs.RECORDED, "picture_512", *inputs.LARGE_PICTURES)
def time_estimators(race, given):
    """Each method of `estimate_sigma`, and the other functions that measure noise."""
    axis = {"channel_axis": given.channel_axis}
    if race.is_peer:
        race(partial(estimate_sigma, channel_axis=2), given.floats)
    elif race.name in FUNCTIONS:
        race(partial(getattr(gn, race.name), **axis), given.noisy, passes=1)
    else:
        race(partial(gn.estimate_sigma, method=race.name, **axis), given.noisy, passes=1)


@pytest.mark.lineup(ours=["fit_wavelet_mixture", "fit_patch_prior"], variants=())
@on("grey")
def time_mixtures(race, given):
    """Fitting a mixture to a picture's diagonal detail, and one of 8 components to its patches."""
    if race.name == "fit_wavelet_mixture":
        race(gn.fit_wavelet_mixture, given.noisy, passes=1)
    else:
        race(partial(gn.fit_patch_prior, given.clean, components=8), data=given.clean)
