"""With no settings, no band of any scene under any noise comes out worse than it went in.

`python -m bench harm` makes many more of these draws.
"""

import pytest

import gpunoise as gn
from tests.harm import draw, harm_done, kinds_of

SEEDS = range(36)
"""Each scene under each noise."""


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: "-".join((str(seed), *kinds_of(seed))))
def test_no_band_is_harmed(seed):
    name, clean, noisy = draw(seed)
    assert harm_done(clean, noisy, gn.denoise(noisy)) == [], name


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(9203, id="stars under shot noise are no speckle"),
        pytest.param(11906, id="stars under speckle keep their height"),
        pytest.param(13205, id="a lone star is not dimmed until it passes for noise"),
        pytest.param(13456, id="the dark end of speckle is no stuck value"),
        pytest.param(13497, id="clipped flat ground is no pepper"),
        pytest.param(9559, id="grey texture under shot noise is no grain"),
        pytest.param(9923, id="coloured texture under shot noise is no grain"),
        pytest.param(9387, id="quiet dark ground is no stuck value"),
        pytest.param(9391, id="a bound that the other bands share is no stuck value"),
        pytest.param(17032, id="a noiseless floor may fall by many decades"),
        pytest.param(9830, id="the wings of noiseless stars are no clipped noise"),
    ],
)
def test_scene_that_resembles_noise_or_faults_stays(seed):
    name, clean, noisy = draw(seed)
    assert harm_done(clean, noisy, gn.denoise(noisy)) == [], name


@pytest.mark.parametrize(
    ("noise_left", "shift", "harm"),
    [(1, 0, []), (1.2, 0, ["error"]), (0, 0.03, ["mean"]), (float("nan"), 0, ["error", "mean"])],
)
def test_the_measure_sees_harm_to_one_band(rng, noise_left, shift, harm):
    clean = rng.random((50, 50, 4))
    noisy = rng.normal(clean, 0.1)
    result = noisy.copy()
    result[:, :, 2] = (clean + noise_left * (noisy - clean) + shift)[:, :, 2]
    found = harm_done(clean, noisy, result)
    assert [words.split()[0] for words in found] == harm
    assert all(words.endswith("in band 2") for words in found)
