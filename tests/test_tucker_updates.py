"""Every variational update against the plain transcription, from one and the same state."""

import numpy as np
import pytest

from gpunoise.backend.arrays import to_host
from gpunoise.engine.bands import ActiveBands, Measurements
from gpunoise.engine.source import Source
from gpunoise.engine.survey import band_statistics
from gpunoise.methods.tucker import factors, tiles
from gpunoise.methods.tucker.inference import Inference
from gpunoise.methods.tucker.settings import Settings
from gpunoise.methods.tucker.standard import SpatialModes, TuckerCube
from gpunoise.methods.tucker.start import find_start
from tests import reference
from tests.scenes import landscape

WEIGHTS, COUPLING = (0.2, 0.3, 0.5), 0.7


def full_matrices(packed, rank):
    """(G, packed, n) as (G, n, R, R)"""
    row, col = np.tril_indices(rank)
    matrices = np.zeros((len(packed), packed.shape[2], rank, rank))
    matrices[..., row, col] = matrices[..., col, row] = packed.mT
    return matrices


def state_of(inference):
    """The product's posterior in the transcription's terms, with its blocks joined."""

    def joined(arrays):
        return np.concatenate([to_host(array) for array in arrays]).astype(np.float64)

    modes = []
    for axis, mixture in enumerate(inference.mixtures):
        blocks, arrange = inference.blocks, factors.UNFOLDINGS[axis].arrange
        bases = [b.bases[axis] for b in blocks] if axis < 2 else [inference.shared.spectral_basis]
        covariance = full_matrices(joined(basis.covariance for basis in bases), bases[0].rank)
        modes.append(
            reference.Mode(
                axis,
                reference.Factor(joined(basis.mean for basis in bases).mT, covariance),
                joined(basis.column_precisions for basis in bases),
                mixture.shape,
                mixture.rate,
                mixture.concentration,
                joined(arrange(block.modes[axis].fit) for block in blocks),
                joined(arrange(block.modes[axis].variance) for block in blocks),
            )
        )
    return joined(b.data for b in blocks), joined(b.estimate for b in blocks), modes


def make_data(rng, kind):
    clean = landscape(rng, (20, 18, 17))
    noise = 0.05 * rng.standard_t(4, (50, *clean.shape))
    data = clean + noise[0]
    if kind == "clipped":
        data = data.clip(0.1, 0.9)
    for redraw in noise[1:] if kind == "truncated" else ():
        data = np.where((data < 0) | (data > 1), clean + redraw, data)
    data[rng.random(data.shape) < 0.03] = np.nan
    return data, {"open": None, "clipped": (0.1, 0.9), "truncated": (0, 1)}[kind]


@pytest.mark.parametrize(
    ("kind", "tile", "precision", "tolerance"),
    [
        ("open", None, "float64", 1e-8),
        ("open", 10, "float64", 1e-8),
        ("clipped", None, "float64", 1e-8),
        ("truncated", 10, "float64", 1e-8),
        ("clipped", 10, "float32", 2e-3),
    ],
)
def test_each_update_matches(xp, rng, monkeypatch, kind, tile, precision, tolerance):
    monkeypatch.setattr(factors, "pruning_threshold", lambda n, m: 0)
    data, bounds = make_data(rng, kind)
    settings = Settings(bounds, ranks=(2, 3, 3), components=3, tile=tile, precision=precision)
    tile_of_all = Source.of(xp.asarray(data)).read()
    bands = ActiveBands.find(tile_of_all, band_statistics(tile_of_all.cube).extremes)
    measured, spatial = Measurements(tile_of_all, bands), SpatialModes(tile or 20, (3, 4), False)
    cube = TuckerCube(measured, find_start(measured, settings))
    batches = tiles.batches(xp, tiles.cut(measured.occupied, spatial.side), 200)
    model = cube.start.model
    inference = Inference([cube.block(each, spatial) for each in batches], model, WEIGHTS, COUPLING)
    limits = model.standard_bounds
    assert np.isfinite(limits.clipped_at).all() == (kind == "clipped")
    assert np.isfinite(limits.truncated_at).all() == (kind == "truncated")
    assert len(batches) == (1 if tile is None else 2)

    def assert_close(got, expected):
        scale = tolerance * np.abs(expected).max()
        np.testing.assert_allclose(got, expected, rtol=0, atol=scale, equal_nan=False)

    y, x, modes = state_of(inference)
    for _ in range(4):
        inference.step()
        x, elbo = reference.sweep(
            y, x, modes, WEIGHTS, COUPLING, (limits.clipped_at, limits.truncated_at)
        )
        _, estimate, product_modes = state_of(inference)
        assert_close(estimate, x)
        assert inference.elbo[-1] == pytest.approx(elbo, rel=tolerance / 100)
        for got, expected in zip(product_modes, modes, strict=True):
            assert_close(got.u.mean, expected.u.mean)
            assert_close(got.u.covariance, expected.u.covariance)
            for name in ("gamma", "fit", "variance", "tau_shape", "tau_rate", "alpha"):
                assert_close(getattr(got, name), getattr(expected, name))
