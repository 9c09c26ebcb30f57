"""Scenes that lie on another's pixels and hold something else: differences, flags or components."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.inputs import result_dtype
from gpunoise.io import metadata as names
from gpunoise.io.embedded import Embedded
from gpunoise.io.formats import is_picture
from gpunoise.io.scene import Scene

OF_LEVEL = re.compile(r"offset|default.stretch|z.plot.range", re.IGNORECASE)
"""Found in the name of an entry that is false of a difference between two values."""
OF_UNIT = re.compile(r"gain.values|scale.?factor|^(band )?units$", re.IGNORECASE)
"""Found in the name of an entry that is false of a pure number."""


def differences_like(scene: Scene) -> Scene:
    """For differences of stored values: they have its gains, but no offsets, limits or colours."""
    metadata = _without(scene.metadata, OF_LEVEL)
    return _holding(scene, scene.shape, result_dtype(scene.dtype), metadata)


def deviations_like(scene: Scene) -> Scene:
    """For standard deviations, which stay positive under a negative gain."""
    like = differences_like(scene)
    bands = dict(like.metadata.bands)
    if names.GAINS in bands:
        bands[names.GAINS] = tuple(gain.removeprefix("-") for gain in bands[names.GAINS])
    return replace(like, metadata=replace(like.metadata, bands=bands))


def flags_like(scene: Scene, attributes: Mapping[str, Any]) -> Scene:
    """For a byte of flags at each value, whose meaning the `attributes` give."""
    metadata = _without(scene.metadata, OF_LEVEL, OF_UNIT)
    fields = {**metadata.fields, **{key: names.spelled(of) for key, of in attributes.items()}}
    return _holding(scene, scene.shape, np.dtype(np.uint8), replace(metadata, fields=fields))


def components_like(scene: Scene, count: int) -> Scene:
    """For `count` pictures that take the place of its bands."""
    metadata = _without(scene.metadata, OF_LEVEL, OF_UNIT)
    of_bands = names.WAVELENGTH_UNITS, names.DEFAULT_BANDS
    metadata = replace(
        metadata,
        fields={key: text for key, text in metadata.fields.items() if key not in of_bands},
        bands={names.NAMES: tuple(f"Component {number}" for number in range(count))},
    )
    shape, origin = (*scene.shape[:2], count), scene.origin
    origin = origin and replace(origin, shape=shape, layout=None, embedded=Embedded())
    like = replace(scene, origin=origin, cut=None)
    return _holding(like, shape, result_dtype(scene.dtype), metadata)


def refuse_picture(path: Path, contents: str) -> None:
    """PNG and JPEG hold no floats, and JPEG would change every flag."""
    if is_picture(path):
        raise ValueError(f"A picture cannot hold {contents}. End {path} in .tif.")


def _without(metadata: names.Metadata, *patterns: re.Pattern[str]) -> names.Metadata:
    def kept(entries: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: value
            for key, value in entries.items()
            if key != names.COLOURS and not any(pattern.search(key) for pattern in patterns)
        }

    fields, bands = kept(metadata.fields), kept(metadata.bands)
    return replace(metadata, fields=fields, bands=bands, nodata=None, valid_range=None)


def _holding(
    scene: Scene, shape: tuple[int, ...], dtype: np.dtype[Any], metadata: names.Metadata
) -> Scene:
    """A blank scene in the place of `scene`. A container's other variables stay behind."""
    origin = scene.origin
    if origin is not None and origin.variable is not None:
        origin = replace(origin, layout=None, others=())
    return replace(
        scene,
        data=np.broadcast_to(dtype.type(0), shape),
        dtype=dtype,
        metadata=metadata,
        mask=None,
        origin=origin,
        needs_floats=False,
    )
