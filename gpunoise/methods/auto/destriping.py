"""Stripes in a cube of many bands, as line means that its spectra cannot explain."""

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, Namespace, namespace, send_together, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.methods.auto.standard import StandardCube
from gpunoise.noise.faults import stripes
from gpunoise.noise.faults.stripes import Evidence, LineMeans
from gpunoise.ops.row_posteriors import packed_products, row_posteriors

_MOST_STEPS = 8
_MEDIAN_SQUARE = 0.455
"""Of a unit normal."""


def remove_stripes(
    cube: StandardCube,
    values: Array,
    present: HostArray,
    mean: HostArray,
    loadings: HostArray,
    levels: HostArray,
) -> float:
    """Move what is left of the stripes from gaussianised `values` into the scene's offsets.

    `values` is all of `cube`, is `mean` where not `present`, and has
    noise of these `levels`. `loadings` must owe nothing to stripes. Returns the size of the change.
    """
    change = 0.0
    for axis, old in enumerate(cube.offsets):
        if values.shape[axis] < stripes.LEAST_LINES:
            continue
        seen = stripes.line_means(values, present, cube.send(mean), axis)
        dead, known = (
            None if table is None else to_host(table)
            for table in (cube.faults.dead_lines[axis], old)
        )
        offsets = line_offsets(seen, loadings, levels, dead, known)
        if offsets is None:
            continue
        step = offsets if known is None else offsets - known
        cube.offsets[axis] = cube.send(offsets) if offsets.any() else None
        subtract_offsets(values, present, cube.send(step), axis)
        change += float(np.sqrt(np.mean((step / levels) ** 2)))
    return change


def subtract_offsets(values: Array, present: HostArray, offsets: Array, axis: int) -> None:
    """Take the (lines, bands) `offsets` of rows (`axis` 0) or columns (1) off present pixels."""
    xp = namespace(values)
    offsets = xp.expand_dims(offsets, 1 - axis)
    height = max(1, 4 * chunk_elements(xp) // values[0].size)
    mask = None if present.all() else xp.asarray(present[:, :, None])

    def subtract(top: int) -> None:
        rows = slice(top, top + height)
        part = offsets[rows] if axis == 0 else offsets
        values[rows] -= part if mask is None else part * mask[rows]

    map_chunks(xp, subtract, range(0, len(values), height))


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
    scale, onto = send_together(xp, levels, axes, dtype=means.dtype)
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
    basis, products, to_variance = send_together(xp, axes, *packed_products(axes))
    judged = np.isfinite(leaky.errors).any(axis=1)
    errors, offsets = np.minimum(leaky.errors, 1e6), leaky.offsets.astype(np.float64)
    variance = errors + known**2 + np.mean((offsets - known) ** 2, axis=0)
    prior, usual = xp.full((1, axes.shape[1]), 1e-8), np.inf
    for _ in range(_MOST_STEPS):
        weight, seen = send_together(xp, 1 / variance, offsets)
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
