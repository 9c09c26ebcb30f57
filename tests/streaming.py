"""Makes small cubes stream as large ones do."""

import numpy as np

import gpunoise as gn
from gpunoise.engine import budget, excerpts, tiling
from gpunoise.methods.auto import method as auto
from gpunoise.methods.tucker import method as tucker
from gpunoise.noise import estimators


def force_tiles(monkeypatch, tile_bytes=1, excerpt_elements=None):
    """By default the smallest tiles, which have a core of 24×24 under `auto`."""
    monkeypatch.setattr(budget, "TILE_BYTES", tile_bytes)
    monkeypatch.setattr(budget.Budget, "holds_whole", lambda *anything: False)
    monkeypatch.setattr(tiling, "SECTION_LINES", 96)
    if excerpt_elements is not None:
        shrink_excerpts(monkeypatch, excerpt_elements)


def shrink_excerpts(monkeypatch, elements):
    """Make every method learn from about so many values."""
    monkeypatch.setattr(excerpts, "GRID_ELEMENTS", elements)
    monkeypatch.setattr(auto, "_BLOCK_ELEMENTS", elements)
    monkeypatch.setattr(auto, "_PICTURE_ELEMENTS", elements)
    monkeypatch.setattr(tucker, "LEARNING_ELEMENTS", elements)
    monkeypatch.setattr(estimators, "PICTURE_ELEMENTS", elements)


def in_tiles(cube, method="auto", **options):
    """The result and its findings, once `force_tiles` has been called."""
    found = []
    result = gn.denoise(cube, method, on_fit=found.append, **options)
    assert found[0].tiles > 1
    return result, found[0]


def step_at(lines, clean, estimate):
    """The mean square by which the error changes from the row before to each of these `lines`."""
    error = np.asarray(estimate) - clean
    return np.nanmean((error[lines] - error[np.asarray(lines) - 1]) ** 2)
