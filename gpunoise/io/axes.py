"""Which axes of a stored array are the rows, the columns and the bands."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.inputs import as_cube

Item = TypeVar("Item")

INTERLEAVES = {"bsq": (2, 0, 1), "bil": (0, 2, 1), "bip": (0, 1, 2)}


@dataclass(frozen=True)
class Axes:
    roles: tuple[int | None, ...] = (0, 1, 2)
    """For each stored axis: 0 for rows, 1 for columns, 2 for bands, None for a spare one of
    length 1. A picture has no bands."""

    @classmethod
    def of_shape(cls, shape: tuple[int, ...], channel_axis: int | None) -> "Axes":
        """By the rules for arrays, once axes of length 1 beyond the third are set aside."""
        spare = [axis for axis, size in enumerate(shape) if size == 1][: max(len(shape) - 3, 0)]
        used = [axis for axis in range(len(shape)) if axis not in spare]
        if spare and channel_axis is not None:
            if channel_axis not in (*used, *(axis - len(shape) for axis in used)):
                raise ValueError(f"channel_axis is {channel_axis}, but the shape is {shape}.")
            channel_axis = used.index(channel_axis % len(shape))
        blank = np.broadcast_to(np.float32(0), [shape[axis] for axis in used])
        band_axis = as_cube(blank, channel_axis).channel_axis
        if band_axis is not None:
            used.append(used.pop(band_axis))
        return cls(tuple(used.index(axis) if axis in used else None for axis in range(len(shape))))

    @property
    def order(self) -> tuple[int, ...]:
        """The axes of (rows, cols, bands) as they are stored, slowest first."""
        used = tuple(role for role in self.roles if role is not None)
        return used if 2 in used else (2, *used)

    @property
    def interleave(self) -> str:
        return ("bsq", "bil", "bip")[self.order.index(2)]

    def stored(self, of_scene: tuple[Item, ...], spare: Item) -> tuple[Item, ...]:
        """One item for each of (rows, cols, bands), rearranged for the stored axes."""
        return tuple(spare if role is None else of_scene[role] for role in self.roles)

    def scene_shape(self, stored: tuple[int, ...]) -> tuple[int, int, int]:
        sizes: dict[Any, int] = dict(zip(self.roles, map(int, stored), strict=True))
        return sizes[0], sizes[1], sizes.get(2, 1)

    def to_scene(self, values: HostArray) -> HostArray:
        shape = self.scene_shape(values.shape)
        return values.reshape([shape[role] for role in self.order]).transpose(
            np.argsort(self.order)
        )

    def to_stored(self, values: HostArray) -> HostArray:
        return values.transpose(self.order).reshape(self.stored(values.shape, 1))
