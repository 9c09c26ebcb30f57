"""The file of what was removed."""

from dataclasses import replace

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.inputs import result_dtype
from gpunoise.io import Scene, Target
from gpunoise.io.lazy import Window
from gpunoise.io.metadata import COLOURS, OFFSETS


def residual_of(scene: Scene) -> Scene:
    """A difference of stored values: it has their gains, but no offsets, limits or colours."""
    bands = {key: of for key, of in scene.metadata.bands.items() if key not in (OFFSETS, COLOURS)}
    metadata = replace(scene.metadata, bands=bands, nodata=None, valid_range=None)
    origin = scene.origin
    if origin is not None and origin.variable is not None:
        origin = replace(origin, layout=None, others=())
    dtype = result_dtype(scene.dtype)
    return replace(scene, dtype=dtype, metadata=metadata, mask=None, origin=origin)


def follow(residual: Target, target: Target, scene: Scene) -> None:
    """Make `residual` receive what each window that is stored in `target` lacks of `scene`."""

    def store(window: Window, values: HostArray, stored: HostArray) -> None:
        before = np.asarray(scene.data[window])
        removed = np.full(before.shape, np.nan, residual.dtype)
        present = ~scene.missing_in(window, before)
        np.subtract(before, stored, out=removed, where=present, dtype=removed.dtype)
        residual[window] = removed

    target.watchers.append(store)
    target.watching = residual.buffers
