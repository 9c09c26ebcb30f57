"""Stripes in a cube of many bands, as line means that its spectra cannot explain."""

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.denoisers.auto.scene import Scene
from gpunoise.noise import stripes
from gpunoise.noise.stripes import Evidence
from gpunoise.ops.row_posteriors import packed_products, row_posteriors

_MOST_STEPS = 8
_MEDIAN_SQUARE = 0.455
"""Of a unit normal."""


def remove_stripes(
    scene: Scene,
    values: Array,
    present: HostArray,
    mean: HostArray,
    loadings: HostArray,
    levels: HostArray,
    lines: tuple[Array, Array] | None = None,
) -> float:
    """Move what is left of the stripes from gaussianised `values` into the scene's offsets.

    `values` is the whole scene or a grid of these `lines`, is `mean` where not `present`, and has
    noise of these `levels`. `loadings` must owe nothing to stripes. Returns the size of the change.
    """
    xp, change = scene.xp, 0.0
    axes = np.linalg.qr(loadings / levels[:, None])[0]
    for axis, old in enumerate(scene.offsets):
        if values.shape[axis] < stripes.LEAST_LINES:
            continue
        at = slice(None) if lines is None else lines[axis]
        means, counts = stripes.line_means(values, present, scene.send(mean), axis)
        means /= scene.send(levels)
        means -= means @ scene.send(axes) @ scene.send(axes.T)
        unexplained, errors = stripes.weigh_lines(stripes.LineMeans(means, counts))
        if (dead := scene.faults.dead_lines[axis]) is not None:
            errors = np.where(np.isnan(to_host(dead[at])), errors, np.inf)
        if old is None and not stripes.striped_bands(Evidence(unexplained, errors)).any():
            continue
        before = np.zeros_like(unexplained)
        if old is not None:
            before[:] = to_host(old[at]) / levels
        evidence = _against_other_bands(scene, Evidence(before + unexplained, errors), before, axes)
        evidence.errors[stripes.scene_features(evidence)] = np.inf
        striped, offsets = stripes.striped_bands(evidence), np.zeros_like(before)
        if striped.any():
            offsets[:, striped] = stripes.shrink_offsets(
                Evidence(*(e[:, striped] for e in evidence))
            )
        if old is None and not offsets.any():
            continue
        table = xp.zeros(((scene.rows, scene.cols)[axis], scene.bands), scene.dtype)
        table[at] = scene.send(offsets * levels)
        scene.offsets[axis] = table if offsets.any() else None
        moved = xp.expand_dims(scene.send((offsets - before) * levels), 1 - axis)
        mask, step = xp.asarray(present[:, :, None]), max(1, (1 << 22) // values[0].size)
        for top in range(0, len(values), step):
            rows = slice(top, top + step)
            part = moved[rows] if axis == 0 else moved
            values[rows] -= part if present.all() else part * mask[rows]
        change += float(np.sqrt(np.mean((offsets - before) ** 2)))
    return change


def _against_other_bands(
    scene: Scene, leaky: Evidence, known: HostArray, axes: HostArray
) -> Evidence:
    """Each offset as its line's other bands tell it, with those that seem striped counting less.

    A plain projection spreads every stripe over all bands, which buries the weak under the strong.
    """
    xp = scene.xp
    basis, products, to_variance = map(xp.asarray, (axes, *packed_products(axes)))
    judged = np.isfinite(leaky.errors).any(axis=1)
    errors, offsets = np.minimum(leaky.errors, 1e6), leaky.offsets.astype(np.float64)
    variance = errors + known**2 + np.mean((offsets - known) ** 2, axis=0)
    prior, usual = xp.full((1, axes.shape[1]), 1e-8), np.inf
    for _ in range(_MOST_STEPS):
        weight, seen = xp.asarray(1 / variance), xp.asarray(offsets)
        posterior = row_posteriors(
            (weight @ products).T[None], (weight * seen @ basis).T[None], prior
        )
        doubt = posterior.covariance[0].T @ to_variance.T
        left = xp.maximum(1 - weight * doubt, 1e-6)
        alone, doubt = to_host(xp.stack([seen - (basis @ posterior.mean[0]).T, doubt]) / left)
        centre = _median(alone[judged])
        offsets, alone = offsets - centre, alone - centre
        dense = _median((alone**2 / _MEDIAN_SQUARE - errors - doubt)[judged]).clip(0)
        variance = errors + dense + np.maximum(alone**2 - 4 * (errors + doubt + dense), 0)
        before, usual = usual, float(np.median(_median((doubt + errors)[judged])))
        if usual > 0.85 * before:
            break
    return Evidence(alone.astype(np.float32), (leaky.errors + doubt).astype(np.float32))


def _median(values: HostArray) -> HostArray:
    """Over the lines, or a few hundred of them."""
    some = values[:: max(1, len(values) // 200)]
    return np.sort(some.T)[:, len(some) // 2]
