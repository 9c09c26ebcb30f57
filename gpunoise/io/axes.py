"""Which axes of a stored array are the rows, the columns and the bands."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.inputs import Layout, as_cube

Item = TypeVar("Item")

INTERLEAVES = {"bsq": (2, 0, 1), "bil": (0, 2, 1), "bip": (0, 1, 2)}

_WAVELENGTH = r"(\w+_)?wave_?lengths?(_?[nu]m|_3d)?|wls?|wvls?|wave|lambda|band_?cent(er|re)s?"
WAVELENGTHS = re.compile(rf"(?!(good|bad|valid|n|num|number)_)(?:{_WAVELENGTH})", re.IGNORECASE)
"""The names of a list of wavelengths, as opposed to flags on them or their number."""
_DIMENSION_NAMES = (
    r"y(dim)?|lat|latitude|rows?|(\w+_)?(lines?|scans)|northing|down_?track|along_?track",
    r"x(dim)?|lon|long|longitude|col(umn)?s?|samples?|(\w+_)?pixels|easting|a?cross_?track",
    rf"(\w+_)?(bands?|channels?)(_\d+)?|c|spectral|spectrum|energy|wave_?numbers?|{_WAVELENGTH}",
)
"""Of rows, of columns and of bands."""


def role_of(dim: object) -> int | None:
    """0, 1 or 2 for a dimension that is named for rows, columns or bands, and else None."""
    # In pixels_per_line, the first word is what is counted.
    name = str(dim or "").lower().partition("_per_")[0]
    return next(
        (at for at, names in enumerate(_DIMENSION_NAMES) if re.fullmatch(names, name)), None
    )


def find_band_axis(
    shape: Sequence[int], dims: Sequence[object] = (), wavelength_counts: Collection[int] = ()
) -> int | None:
    """The band axis of a cube with three axes, or None if nothing says that it is not the last.

    It is the one dimension that is named for bands, else the one that is not named for a place,
    else the one that is as long as a list of wavelengths. If these or the shape suggest an axis
    other than the last without settling it, the error asks for `channel_axis`. Of two axes, only
    a name makes one the bands, and the array a table of spectra.
    """
    roles = [role_of(dim) for dim in dims] or [None] * len(shape)
    # A bare "c" may as well stand for columns, so any other name for bands comes first.
    named = [axis for axis, dim in enumerate(dims) if roles[axis] == 2 and str(dim).lower() != "c"]
    if len(shape) in (2, 3) and len(named) == 1:
        return named[0]
    if len(shape) != 3:
        return None
    free = [axis for axis in range(3) if roles[axis] not in (0, 1)]
    listed = [axis for axis in free if shape[axis] in wavelength_counts]
    for clue in ([axis for axis in free if roles[axis] == 2], free, listed):
        if len(clue) == 1:
            return clue[0]
    first, second, third = shape
    if 2 in listed:
        return 2
    if listed or (free and 2 not in free):
        raise ValueError(
            f"The bands of the shape {tuple(shape)} may lie along axis 0 or 1. Pass "
            "channel_axis=0 or channel_axis=1."
        )
    if first == 1 and second == third > 1:
        return 0
    # Sensors with more than 640 bands are rare, and scenes with more columns are not.
    if 1 in free and min(first, third) >= max(4 * second, 128) and (first == third or third > 640):
        raise ValueError(
            f"The shape {tuple(shape)} looks like (rows, bands, cols). Pass channel_axis=1 if it "
            "is, or channel_axis=-1 if the bands come last."
        )
    return None


def _needed_axes(
    shape: Sequence[int], dims: Sequence[object], band_axis: int | None, counts: Collection[int]
) -> list[int]:
    """Of more than three axes, those that make the scene. The others have length 1."""
    axes, roles = range(len(shape)), [role_of(dim) for dim in dims]
    needed = [
        axis for axis in axes if shape[axis] > 1 or axis == band_axis or roles[axis] in (0, 1)
    ]
    if len(needed) > 3:
        named = f" ({', '.join(map(str, dims))})" if all(dims) else ""
        raise ValueError(
            f"The shape {tuple(shape)}{named} has more dimensions than rows, columns and bands. "
            "Save one cube at a time."
        )
    spectral = any(
        axis == band_axis or roles[axis] == 2 or (roles[axis] is None and shape[axis] in counts)
        for axis in needed
    )
    spare = sorted(set(axes) - set(needed), key=lambda axis: (roles[axis] == 2, axis))
    wanted = 3 if spectral or roles[spare[-1]] == 2 else 2
    return sorted(needed + spare[::-1][: max(wanted - len(needed), 0)])


@dataclass(frozen=True)
class Axes:
    roles: tuple[int | None, ...] = (0, 1, 2)
    """For each stored axis: 0 for rows, 1 for columns, 2 for bands, None for a spare one of
    length 1. A picture has no bands, and a table of spectra has no columns."""

    @classmethod
    def of_shape(
        cls,
        shape: tuple[int, ...],
        channel_axis: int | None,
        dims: Sequence[object] = (),
        wavelength_counts: Collection[int] = (),
    ) -> "Axes":
        """By `find_band_axis` and then the rules for arrays. The rows precede the columns."""
        used, dims = list(range(len(shape))), dims or [None] * len(shape)
        if len(shape) > 3:
            if channel_axis is not None and not -len(shape) <= channel_axis < len(shape):
                raise ValueError(f"channel_axis is {channel_axis}, but the shape is {shape}.")
            given = None if channel_axis is None else channel_axis % len(shape)
            used = _needed_axes(shape, dims, given, wavelength_counts)
            channel_axis = None if given is None else used.index(given)
        sizes = [shape[axis] for axis in used]
        if channel_axis is None:
            channel_axis = find_band_axis(sizes, [dims[axis] for axis in used], wavelength_counts)
        band_axis = as_cube(np.broadcast_to(np.float32(0), sizes), channel_axis).channel_axis
        roles = dict(zip(used, Layout(len(used), band_axis).ordered(0, 1, 2), strict=True))
        return cls(tuple(map(roles.get, range(len(shape)))))

    @property
    def is_table(self) -> bool:
        """Whether the array is a list of spectra, which a scene has as one column."""
        return 1 not in self.roles

    def upright(self, dims: Sequence[object]) -> "Axes":
        """With rows and columns exchanged, if the names of the stored `dims` have x before y."""
        if [role_of(dim) for dim in self.spatial(dims)] != [1, 0]:
            return self
        return Axes(tuple({0: 1, 1: 0, 2: 2, None: None}[role] for role in self.roles))

    def spatial(self, stored: Sequence[Any]) -> tuple[Any, Any]:
        """Of one item for each stored axis, those of the rows and of the columns, or 1 for none."""
        return stored[self.roles.index(0)], 1 if self.is_table else stored[self.roles.index(1)]

    @property
    def order(self) -> tuple[int, ...]:
        """The axes of (rows, cols, bands) as they are stored, slowest first."""
        used = tuple(role for role in self.roles if role is not None)
        return (*(role for role in (1, 2) if role not in used), *used)

    @property
    def interleave(self) -> str:
        return ("bsq", "bil", "bip")[self.order.index(2)]

    def stored(self, of_scene: tuple[Item, ...], spare: Item) -> tuple[Item, ...]:
        """One item for each of (rows, cols, bands), rearranged for the stored axes."""
        return tuple(spare if role is None else of_scene[role] for role in self.roles)

    def scene_shape(self, stored: tuple[int, ...]) -> tuple[int, int, int]:
        sizes: dict[Any, int] = dict(zip(self.roles, map(int, stored), strict=True))
        return sizes[0], sizes.get(1, 1), sizes.get(2, 1)

    def to_scene(self, values: HostArray) -> HostArray:
        shape = self.scene_shape(values.shape)
        return values.reshape([shape[role] for role in self.order]).transpose(
            np.argsort(self.order)
        )

    def to_stored(self, values: HostArray) -> HostArray:
        return values.transpose(self.order).reshape(self.stored(values.shape, 1))
