"""From computed values to stored ones: rounding, limits, and the no-data value."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io.lazy import CACHE_BYTES, Window, for_strips, strips
from gpunoise.io.metadata import holds
from gpunoise.io.scene import Scene, equals


def stored_as(scene: Scene, dtype: np.dtype[Any]) -> Scene:
    """`scene` for a file of `dtype`, with a no-data value that this type can hold."""
    nodata = scene.nodata
    if dtype.kind in "iu" and (nodata is None or not holds(dtype, nodata)):
        marked = nodata is not None and dtype != scene.dtype and holds(scene.dtype, nodata)
        if marked or _has_gaps(scene.data):
            nodata = _spare_value(dtype)
    elif dtype.kind == "f" and nodata is not None:
        if not holds(dtype, nodata):
            nodata = _spare_value(dtype)
        elif dtype != scene.dtype and scene.dtype.kind == "f":
            # float32's 0.1 is not float64's.
            nodata = float(dtype.type(scene.dtype.type(nodata)))
    return replace(scene, dtype=dtype, metadata=replace(scene.metadata, nodata=nodata))


def masked_as_nodata(scene: Scene, preferred: float) -> Scene:
    """A scene in memory with a no-data value in place of its mask, which few formats have."""
    if scene.mask is None or scene.dtype.kind == "b":
        return scene
    nodata = preferred if holds(scene.dtype, preferred) else _spare_value(scene.dtype)
    data = np.where(scene.mask, scene.dtype.type(nodata), scene.data)
    return replace(scene, data=data, mask=None, metadata=replace(scene.metadata, nodata=nodata))


def _spare_value(dtype: np.dtype[Any]) -> float:
    """The end of the type's range that data is least likely to reach."""
    if dtype.kind == "f":
        return float(np.finfo(dtype).min)
    return np.iinfo(dtype).min if dtype.kind == "i" else np.iinfo(dtype).max


def _has_gaps(data: Any) -> bool:
    return data.dtype.kind == "f" and not all(
        np.isfinite(np.asarray(data[strip])).all()
        for strip in strips(data.shape, data.dtype.itemsize)
    )


class Encoder:
    """Turns values in the terms of the scene `like` into those that `stored` holds."""

    def __init__(self, like: Scene, stored: Scene) -> None:
        self.like, self.dtype = like, stored.dtype
        usable = stored.nodata is not None and holds(stored.dtype, stored.nodata)
        self.nodata = stored.nodata if usable else None
        self.limited: list[int] = []
        """How many values lay beyond the range of an integer type, in parts from any thread."""

    def __call__(self, window: Window, values: HostArray) -> HostArray:
        result = np.empty(values.shape, self.dtype)
        absent = self._absent(window, values)

        def encode(rows: slice) -> None:
            self._encode(values[rows], None if absent is None else absent[rows], result[rows])

        for_strips(encode, values, 2 * CACHE_BYTES)
        if self.like.metadata.valid_range is not None:
            self._keep_valid(window, result)
        return result

    def _absent(self, window: Window, values: HostArray) -> HostArray | None:
        """Where no-data was handed back. A valid pixel may have come to that value by chance."""
        nodata = self.like.nodata
        if nodata is None or not (absent := equals(values, self._as_read(nodata))).any():
            return None
        return absent & equals(np.asarray(self.like.data[window]), self._as_read(nodata))

    def _as_read(self, nodata: float) -> float:
        dtype = self.like.dtype
        return float(dtype.type(nodata)) if dtype.kind == "f" and holds(dtype, nodata) else nodata

    def _encode(self, values: HostArray, absent: HostArray | None, result: HostArray) -> None:
        if self.dtype.kind != "f" and values.dtype.kind == "f":
            gaps = ~np.isfinite(values)
            if gaps.any():
                if self.nodata is None:
                    raise ValueError(
                        f"{self.dtype} cannot hold NaN, and the scene has no no-data value. "
                        "Choose a floating-point dtype, or give nodata."
                    )
                absent = gaps if absent is None else absent | gaps
        clean = values if absent is None else np.where(absent, values.dtype.type(0), values)
        result[...] = self._limited(clean)
        if self.nodata is None:
            return
        nodata = self.dtype.type(self.nodata)
        if (hits := result == nodata).any():
            below, above = self._neighbours(nodata)
            result[hits] = np.where(clean[hits] < np.float64(nodata), below, above)
        if absent is not None:
            np.copyto(result, nodata, where=absent)

    def _limited(self, values: HostArray) -> HostArray:
        if np.can_cast(values.dtype, self.dtype):
            return values
        if self.dtype.kind == "b":
            return values >= 0.5
        if self.dtype.kind == "f":
            most = np.float64(np.finfo(self.dtype).max)
            return np.where(np.isinf(values), values, np.clip(values, -most, most))
        low: Any = np.iinfo(self.dtype).min
        high: Any = np.iinfo(self.dtype).max
        if values.dtype.kind == "f":
            values = np.rint(values, dtype=np.float64 if self.dtype.itemsize > 2 else None)
            values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
            high = high if self.dtype.itemsize < 8 else np.nextafter(float(high), 0)
        else:
            own = np.iinfo(values.dtype)
            low, high = max(low, own.min), min(high, own.max)
        if values.min() < low or values.max() > high:
            self.limited.append(int(np.count_nonzero((values < low) | (values > high))))
            return np.clip(values, low, high)
        return values

    def _neighbours(self, nodata: Any) -> tuple[Any, Any]:
        """The valid values on either side of `nodata`, or twice the only one."""
        kind, number = self.dtype.type, nodata.item()
        if self.dtype.kind == "f":
            # GDAL takes floats within a few units of the last place for no-data too.
            limits = np.finfo(kind)
            gap = max(8 * abs(number) * float(limits.eps), float(limits.tiny))
        else:
            gap = 1
        sides = [side for side in (number - gap, number + gap) if holds(self.dtype, side)]
        sides = [side for side in sides if math.isfinite(side)] or [number]
        return kind(sides[0]), kind(sides[-1])

    def _keep_valid(self, window: Window, result: HostArray) -> None:
        """A pixel that lay in the valid range stays there."""
        low, high = np.array(self.like.metadata.valid_range, np.float64)
        if (outside := (result < low) | (result > high)).any():
            outside &= ~self.like.missing[window]
            result[outside] = np.clip(result[outside], low, high)
