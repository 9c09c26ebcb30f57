"""Stripes in a cube of many bands, as line means that its spectra cannot explain."""

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.denoisers.auto.pixels import PixelModel
from gpunoise.noise import stripes
from gpunoise.noise.stripes import Evidence

_STEPS = 2
_LEAST_LEFT = 0.3
"""A band of whose noise the projection leaves less than this cannot be judged."""


def remove_stripes(
    model: PixelModel, values: Array, present: HostArray, lines: tuple[Array, Array] | None = None
) -> float:
    """Move what is left of the stripes from gaussianised `values` into the scene's offsets.

    `values` is the whole scene, or a grid of these `lines`. Returns the size of the change.
    """
    scene, xp, change = model.scene, model.xp, 0.0
    left = 1 - (model.basis * model.projector).sum(axis=1)
    judged, left = left > _LEAST_LEFT, np.maximum(left, _LEAST_LEFT)
    unit = np.sqrt(model.noise.variance / model.noise.information / left)
    # In these units a stripe shows in full in its own band, and leaks into the others.
    into = (model.projector * unit[:, None]).astype(np.float32)
    out_of = (model.basis.T / unit).astype(np.float32)
    left, unit = left.astype(np.float32), unit.astype(np.float32)
    for axis, old in enumerate(scene.offsets):
        if values.shape[axis] < stripes.LEAST_LINES:
            continue
        means, counts = stripes.line_means(values, present, scene.send(model.mean), axis)
        means -= means @ scene.send(model.projector) @ scene.send(model.basis.T)
        means *= scene.send(judged / (unit * left))
        unexplained, errors = stripes.weigh_lines(stripes.LineMeans(means, counts))
        at = slice(None) if lines is None else lines[axis]
        before = np.zeros_like(unexplained) if old is None else to_host(old[at]) / unit
        offsets, evidence = before, Evidence(before + unexplained, errors)
        for _ in range(_STEPS):
            striped = stripes.striped_bands(evidence) & judged
            offsets = np.zeros_like(before)
            if not striped.any():
                break
            offsets[:, striped] = stripes.shrink_offsets(
                Evidence(*(e[:, striped] for e in evidence))
            )
            offsets[stripes.scene_features(evidence)] = 0
            step = offsets - before
            rest = unexplained - (step - step @ into @ out_of) / left
            evidence = Evidence(offsets + rest, errors)
        if old is None and not offsets.any():
            continue
        table = xp.zeros(((scene.rows, scene.cols)[axis], scene.bands), scene.dtype)
        table[at] = scene.send(offsets * unit)
        scene.offsets[axis] = table if offsets.any() else None
        moved = xp.expand_dims(scene.send((offsets - before) * unit), 1 - axis)
        mask = xp.asarray(present[:, :, None])
        step = max(1, (1 << 22) // values[0].size)
        for top in range(0, len(values), step):
            rows = slice(top, top + step)
            values[rows] -= (moved[rows] if axis == 0 else moved) * mask[rows]
        change += float(np.sqrt(np.mean((offsets - before) ** 2)))
    return change
