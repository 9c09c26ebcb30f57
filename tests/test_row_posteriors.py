import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpunoise.backend.arrays import to_host
from gpunoise.ops.row_posteriors import row_posteriors
from tests import reference
from tests.emulator import kernels

TOLERANCE = {np.float32: 2e-4, np.float64: 1e-11}


def problem(rng, groups, rank, rows):
    """Precisions (groups, rows, R, R) whose columns differ in scale, with information and prior."""
    scales = np.geomspace(1, 100, rank)
    design = rng.normal(size=(groups, rows, 2 * rank + 3, rank)) * scales
    information = rng.normal(size=(groups, rows, rank)) * scales
    return design.mT @ design, information, rng.random((groups, rank))


def solve(xp, dtype, precision, information, prior):
    lower = np.tril_indices(prior.shape[1])
    inputs = precision[:, :, *lower].mT, information.mT, prior
    return row_posteriors(*(xp.asarray(part.astype(dtype)) for part in inputs))


def check(xp, dtype, precision, information, prior):
    result, rank = solve(xp, dtype, precision, information, prior), prior.shape[1]
    mean, covariance, log_determinant = reference.row_posteriors(
        precision + prior[:, None, :, None] * np.eye(rank), information
    )
    row, col = np.tril_indices(rank)
    spread = np.sqrt(np.einsum("...rr->...r", covariance))
    size = spread + np.abs(mean)
    second = covariance + mean[..., :, None] * mean[..., None, :]
    for got, expected, scale in [
        (result.mean, mean, size),
        (result.covariance, covariance[..., row, col], spread[..., row] * spread[..., col]),
        (result.second_moment, second[..., row, col], size[..., row] * size[..., col]),
    ]:
        assert got.dtype == dtype
        assert np.abs((to_host(got).mT - expected) / scale).max() < TOLERANCE[dtype]
    np.testing.assert_allclose(
        to_host(result.log_determinant), log_determinant, rtol=0, atol=TOLERANCE[dtype] * rank
    )
    assert not to_host(result.failed).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rank", [1, 2, 5, 8, 9, 12, 13, 16, 17, 31, 32, 33, 64, 70, 127, 128, 129])
def test_matches_the_definition(xp, rng, dtype, rank):
    check(xp, dtype, *problem(rng, 2, rank, 19))


@pytest.mark.parametrize(("rank", "dtype"), [(160, np.float32), (260, np.float64)])
def test_ranks_that_need_opt_in_shared_memory_or_exceed_it(xp, rng, rank, dtype):
    check(xp, dtype, *problem(rng, 1, rank, 5))


@given(groups=st.integers(1, 4), rows=st.integers(1, 300), seed=st.integers(0, 99))
def test_any_number_of_groups_and_rows(xp, groups, rows, seed):
    check(xp, np.float32, *problem(np.random.default_rng(seed), groups, 5, rows))


def test_enough_rows_for_every_thread(rng):
    check(np, np.float32, *problem(rng, 3, 8, 5001))


@pytest.mark.parametrize("rank", [5, 13, 32, 70, 130])
def test_threads_in_reverse_order(emulated, monkeypatch, rng, rank):
    monkeypatch.setattr(kernels, "reversed_order", True)
    check(emulated, np.float32, *problem(rng, 1, rank, 21))


@pytest.mark.parametrize("rank", [2, 13, 33, 130])
def test_bad_matrices_are_reported_and_spare_their_neighbours(xp, rng, rank):
    precision, information, prior = problem(rng, 1, rank, 20)
    prior[:] = 0
    sound = solve(xp, np.float32, precision, information, prior)
    precision[0, 3] = 0
    precision[0, 7, -1, -1] = -1
    precision[0, 8, 1, 0] = np.nan
    precision[0, 19, 0, 0] = np.inf
    result = solve(xp, np.float32, precision, information, prior)
    failed = to_host(result.failed)[0]
    assert np.flatnonzero(failed).tolist() == [3, 7, 8, 19]
    for got, expected in zip(result[:3], sound[:3], strict=True):
        np.testing.assert_array_equal(to_host(got), np.where(failed, 0, to_host(expected)))


def test_mismatched_shapes_are_refused():
    with pytest.raises(ValueError, match="do not match"):
        row_posteriors(np.ones((1, 4, 5)), np.ones((1, 2, 5)), np.ones((1, 2)))
