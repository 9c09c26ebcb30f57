"""The kernels of BM3D and EPLL, and EPLL's tables, against their plain definitions."""

import numpy as np
import pytest
import pywt
from scipy import integrate, stats
from scipy.ndimage import gaussian_filter

from gpunoise.backend.arrays import to_host
from gpunoise.methods.bandwise.bm3d import wavelet_matrix
from gpunoise.methods.bandwise.epll import discrepancy
from gpunoise.methods.bandwise.epll.prior import PatchPrior, shipped_prior
from gpunoise.ops.aggregation import Sums, reference_grid
from gpunoise.ops.block_energies import dct_matrix
from gpunoise.ops.block_matching import Groups
from gpunoise.ops.collaborative_filter import CollaborativeFilter
from gpunoise.ops.patch_mixture import Mixture, add_estimates, choose_components

ROWS, COLS, FIRST = 30, 27, 54
TAPER = np.linspace(0.5, 1.2, 8)


def pixels_of(patches):
    return patches[..., None, None] + COLS * np.arange(8)[:, None] + np.arange(8)


def pictures(rng):
    clean = 20 * gaussian_filter(rng.normal(size=(ROWS, COLS)), 1.5) * np.linspace(0, 2, COLS)
    return np.float32([clean + 3, clean + 3 + rng.normal(size=clean.shape)])


def places():
    return reference_grid(ROWS, COLS, 8, 1)[FIRST:]


def empty_sums(xp):
    pixels = ROWS * COLS - FIRST
    return Sums(xp.zeros((pixels, 1), np.float32), xp.zeros(pixels, np.float32), FIRST)


def assert_sums(sums, patches, estimates, weights):
    tapered = estimates * weights[..., None, None] * np.outer(TAPER, TAPER)
    for got, at, values in (
        (sums.values, pixels_of(patches), tapered),
        (sums.weights, patches, weights),
    ):
        expected = np.bincount(at.ravel(), values.ravel(), ROWS * COLS)[FIRST:]
        np.testing.assert_allclose(to_host(got).ravel(), expected, atol=1e-4 * expected.max())


@pytest.mark.usefixtures("_either_order")
@pytest.mark.parametrize("wiener", [False, True])
def test_collaborative_filter(xp, rng, wiener):
    clean, noisy = pictures(rng)
    patches = np.stack([rng.choice(places(), 16, replace=False) for _ in range(5)])
    distances = rng.integers(9, size=patches.shape).astype(np.float32)  # with many ties
    transform, strength = (dct_matrix(), 0.8) if wiener else (wavelet_matrix(), 2.7)
    haar = np.concatenate(pywt.wavedec(np.eye(16), "haar", axis=0))

    ordered = np.take_along_axis(patches, np.argsort(distances, stable=True), 1)
    guess, own = (
        np.einsum(
            "am,bi,cj,gmij->gabc", haar, transform, transform, part.ravel()[pixels_of(ordered)]
        )
        for part in (clean, noisy)
    )
    gains = guess**2 / (guess**2 + strength) if wiener else 1.0 * (np.abs(own) > strength)
    gains[:, 0, 0, 0] = 1
    inverse = np.linalg.inv(transform)
    estimates = np.einsum("am,ib,jc,gabc->gmij", haar, inverse, inverse, gains * own)
    weights = np.repeat(1 / (gains**2).sum(axis=(1, 2, 3))[:, None], 16, axis=1)

    sums, pilot = empty_sums(xp), xp.asarray(clean) if wiener else None
    add_groups = CollaborativeFilter(xp.asarray(noisy), pilot, transform, TAPER, strength)
    add_groups(Groups(xp.asarray(patches), xp.asarray(distances)), sums)
    assert_sums(sums, ordered, estimates, weights)


def some_components(kind):
    prior = shipped_prior(kind)
    return PatchPrior(
        *(part[::8] for part in (prior.weights, prior.axes, prior.scales, prior.shapes))
    )


@pytest.mark.usefixtures("_either_order")
@pytest.mark.parametrize(
    ("kind", "contrast"), [("gmm", 8), ("lmm", 30), ("ggmm", 4), ("ggmm", 900)]
)
def test_patch_mixture(xp, rng, kind, contrast):
    picture = pictures(rng)[1] * np.float32(max(1, contrast / 30))
    patches, mixture = rng.choice(places(), 141), some_components(kind).against_noise(contrast)
    own = picture.ravel()[pixels_of(patches)].reshape(-1, 64).astype(float)

    def costs(own):
        centred = own - own.mean(axis=1, keepdims=True)
        squares = np.einsum("kjp,np->nkj", mixture.axes, centred)[:, :, None] ** 2
        lines = (squares * mixture.lines[:, :, 0] + mixture.lines[:, :, 1]).min(axis=2)
        return (
            lines.sum(axis=2)
            + mixture.terms[:, 0]
            + np.outer((centred**2).sum(1), mixture.terms[:, 1])
        )

    moved = xp.asarray(picture), xp.asarray(patches)
    chosen = choose_components(*moved, Mixture(*map(xp.asarray, mixture)))
    at = np.arange(len(patches)), to_host(chosen)
    np.testing.assert_allclose(costs(own)[at], costs(own).min(axis=1), atol=1e-2)
    assert len(set(at[1])) > 2

    gradient = np.transpose(
        [(costs(own + step) - costs(own))[at] / 1e-7 for step in 1e-7 * np.eye(64)]
    )
    sums, taper = empty_sums(xp), xp.asarray(np.float32(np.outer(TAPER, TAPER)))
    add_estimates(*moved, chosen, Mixture(*map(xp.asarray, mixture)), taper, sums)
    assert_sums(sums, patches, (own - gradient).reshape(-1, 8, 8), np.ones(len(patches)))


def test_a_gaussian_component_costs_its_log_density_and_gives_the_wiener_filter(rng):
    prior, contrast = some_components("gmm"), 1e4
    mixture, picture = prior.against_noise(contrast), 100 * pictures(rng)[1]
    assert (mixture.ranks == 64).all()
    own, axes = picture[2:10, :8].ravel().astype(float), mixture.axes[:, :63].astype(float)
    variances = (prior.scales * contrast) ** 2
    along = axes @ (own - own.mean())
    expected = -stats.norm.logpdf(along, scale=np.sqrt(variances + 1)).sum(1) - np.log(
        prior.weights
    )
    got = mixture.terms[:, 0] + (
        mixture.lines[:, 0, 0, :63] * along**2 + mixture.lines[:, 0, 1, :63]
    ).sum(1)
    np.testing.assert_allclose(got, expected, rtol=1e-5)

    sums, patch, best = empty_sums(np), np.int32([FIRST]), np.int32([expected.argmin()])
    add_estimates(picture, patch, best, mixture, np.ones((8, 8), np.float32), sums)
    removed = own - sums.values[pixels_of(patch - FIRST)].ravel()
    np.testing.assert_allclose(
        removed, (along / (variances + 1))[best[0]] @ axes[best[0]], atol=1e-3
    )


@pytest.mark.parametrize("shape", [0.3, 0.6, 1.0, 1.5, 1.9])
@pytest.mark.parametrize("scale", [0.4, 1.7, 11, 3000])
def test_lines_follow_the_density_of_a_noisy_generalised_gaussian(rng, shape, scale):
    signal = stats.gennorm(shape, scale=scale / stats.gennorm(shape).std())
    values = np.abs(signal.rvs(25, rng) + rng.normal(size=25))

    def density(value):
        kink = [value] if value < 9 else None
        return integrate.quad(
            lambda n: signal.pdf(value - n) * np.exp(-(n**2) / 2), -9, 9, points=kink, epsrel=1e-3
        )[0]

    exact = -np.log([density(value) / np.sqrt(2 * np.pi) for value in values[:8]])
    np.testing.assert_allclose(
        discrepancy.discrepancy(values[:8], np.array(scale), shape), exact, atol=0.02
    )
    slopes, offsets = discrepancy.lines(np.array([scale]), np.array([shape]))
    errors = (values[:, None] ** 2 * slopes + offsets).min(axis=1) - discrepancy.discrepancy(
        values, np.array(scale), shape
    )
    assert np.sqrt(np.mean(errors**2)) < 0.1 / shape
