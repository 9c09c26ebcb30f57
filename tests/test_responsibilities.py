import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpunoise.backend.arrays import to_host
from gpunoise.ops.responsibilities import mixture_table, responsibilities
from tests import reference

TOLERANCE = {np.float32: 3e-4, np.float64: 1e-10}


def bounds_of(kind, bands):
    """Clipping and truncation limits. "both" varies them by band and side."""
    closed = np.tile([[-1.0], [1.5]], bands)
    opened = np.tile([[-np.inf], [np.inf]], bands)
    pattern = np.arange(2 * bands).reshape(bands, 2).T % 3
    return {
        "open": (opened, opened),
        "clipped": (closed, opened),
        "truncated": (opened, closed),
        "both": (np.where(pattern == 0, closed, opened), np.where(pattern == 1, closed, opened)),
    }[kind]


def check(xp, rng, dtype, kind, components, pixels, bands, reach=1.0):
    shape = (pixels, bands)
    fit, anchor = (reach * rng.normal(size=(2, *shape))).astype(dtype)
    data = (fit + rng.standard_t(3, shape) / 2).astype(dtype)
    data = data if kind == "open" else data.clip(-1, 1.5)
    data[rng.random(shape) < 0.1] = np.nan
    variance = (0.05 * rng.random(shape)).astype(dtype)
    tau = np.geomspace(16, 0.25, components)
    coefficients = np.log(rng.dirichlet(np.ones(components), bands).T * tau[:, None] ** 0.5)
    bounds = bounds_of(kind, bands)

    table = mixture_table(xp, np.dtype(dtype), tau, coefficients, *bounds)
    got = responsibilities(*map(xp.asarray, (data, fit, variance)), table, xp.asarray(anchor), 0.5)

    data, fit, variance, anchor = (part.astype(float) for part in (data, fit, variance, anchor))
    z, residual, e, evidence = reference.e_step(
        data, fit, variance, tau, coefficients[:, None], *bounds
    )
    z_tau, tie = z * tau[:, None, None], 0.5 * ~np.isnan(data)
    evidence = evidence - tie / 2 * ((anchor - fit) ** 2 + variance)
    expected = (
        tie + z_tau.sum(axis=0),
        tie * anchor + (z_tau * (fit + residual)).sum(axis=0),
        np.concatenate([z, z * e, evidence[None]]).sum(axis=1),
    )
    tolerance = TOLERANCE[dtype] * reach**2
    for result, value in zip(got, expected, strict=True):
        np.testing.assert_allclose(
            to_host(result), value, rtol=tolerance, atol=tolerance, equal_nan=False
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["open", "clipped", "truncated", "both"])
@pytest.mark.parametrize("components", [1, 3])
def test_matches_the_definition(xp, rng, dtype, kind, components):
    check(xp, rng, dtype, kind, components, 301, 37)


@pytest.mark.parametrize("kind", ["clipped", "truncated"])
def test_fits_far_outside_the_bounds(xp, rng, kind):
    check(xp, rng, np.float64, kind, 3, 200, 7, reach=10)


@given(pixels=st.integers(1, 70), bands=st.integers(1, 300), seed=st.integers(0, 99))
def test_any_number_of_pixels_and_bands(xp, pixels, bands, seed):
    check(xp, np.random.default_rng(seed), np.float32, "open", 3, pixels, bands)


def test_long_sums_keep_their_accuracy(xp, rng):
    check(xp, rng, np.float32, "open", 3, 400_003, 3)


def test_the_most_components(xp, rng):
    check(xp, rng, np.float32, "both", 6, 50, 5)


def test_mismatched_shapes_are_refused():
    table = mixture_table(np, np.dtype("f4"), np.ones(1), np.zeros((1, 3)), *bounds_of("open", 3))
    with pytest.raises(ValueError, match="3 bands last"):
        responsibilities(np.ones((2, 3)), np.ones((1, 3)), np.ones((2, 3)), table)
