"""Stripes in a cube of many bands, as line means that its spectra cannot explain."""

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, Namespace, namespace, to_host
from gpunoise.denoisers.auto.scene import Scene
from gpunoise.noise import stripes
from gpunoise.noise.stripes import Evidence, LineMeans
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
    for axis, old in enumerate(scene.offsets):
        if values.shape[axis] < stripes.LEAST_LINES:
            continue
        at = slice(None) if lines is None else lines[axis]
        seen = stripes.line_means(values, present, scene.send(mean), axis)
        dead, known = (
            None if table is None else to_host(table[at])
            for table in (scene.faults.dead_lines[axis], old)
        )
        offsets = line_offsets(seen, loadings, levels, dead, known)
        if offsets is None:
            continue
        step = offsets if known is None else offsets - known
        table = xp.zeros(((scene.rows, scene.cols)[axis], scene.bands), scene.dtype)
        table[at] = scene.send(offsets)
        scene.offsets[axis] = table if offsets.any() else None
        moved = xp.expand_dims(scene.send(step), 1 - axis)
        mask, height = xp.asarray(present[:, :, None]), max(1, (1 << 22) // values[0].size)
        for top in range(0, len(values), height):
            rows = slice(top, top + height)
            part = moved[rows] if axis == 0 else moved
            values[rows] -= part if present.all() else part * mask[rows]
        change += float(np.sqrt(np.mean((step / levels) ** 2)))
    return change


def line_offsets(
    seen: LineMeans,
    loadings: HostArray,
    levels: HostArray,
    dead: HostArray | None,
    known: HostArray | None,
) -> HostArray | None:
    """(lines, bands): the stripes, from the means of lines that are rid of the `known` ones.

    None if there were none and are none. The means are overwritten.
    """
    xp, (means, counts) = namespace(seen.means), seen
    axes = np.linalg.qr(loadings / levels[:, None])[0]
    scale, onto = (xp.asarray(part.astype(means.dtype)) for part in (levels, axes))
    means /= scale
    means -= means @ onto @ onto.T
    unexplained, errors = stripes.weigh_lines(LineMeans(means, counts))
    if dead is not None:
        errors = np.where(np.isnan(dead), errors, np.inf)
    if known is None and not stripes.striped_bands(Evidence(unexplained, errors)).any():
        return None
    before = np.zeros_like(unexplained)
    if known is not None:
        before[:] = known / levels
    evidence = _against_other_bands(xp, Evidence(before + unexplained, errors), before, axes)
    evidence.errors[stripes.scene_features(evidence)] = np.inf
    striped, offsets = stripes.striped_bands(evidence), np.zeros_like(before)
    if striped.any():
        offsets[:, striped] = stripes.shrink_offsets(Evidence(*(e[:, striped] for e in evidence)))
    return None if known is None and not offsets.any() else offsets * levels


def _against_other_bands(
    xp: Namespace, leaky: Evidence, known: HostArray, axes: HostArray
) -> Evidence:
    """Each offset as its line's other bands tell it, with those that seem striped counting less.

    A plain projection spreads every stripe over all bands, which buries the weak under the strong.
    """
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
