"""Samples and maps, as pictures inside the page."""

import base64
import io
from typing import NamedTuple

import matplotlib
import numpy as np
from PIL import Image

from gpunoise.backend.arrays import HostArray

_CUT_OFF = 0.5
"""The percentage of the values that may become black, and that may become white."""


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def three_views(before: HostArray, after: HostArray) -> tuple[list[HostArray], float]:
    """Colours from 0 to 1 for one band or three, and the relative contrast of the last picture.

    Before and after share a stretch that holds both, or the noise would look worse than it is.
    What was removed is mid-grey where it is zero.
    """
    removed = before - after
    low, high, reach = np.array(
        [_stretch(*band) for band in zip(before.T, after.T, removed.T, strict=True)]
    ).T
    views = [(values - low) / (high - low) for values in (before, after)]
    gain = float(f"{min(float(np.min((high - low) / (2 * reach))), 1000):.2g}")
    return [*views, 0.5 + gain * removed / (high - low)], gain


def _stretch(before: HostArray, after: HostArray, removed: HostArray) -> tuple[float, float, float]:
    """The values that become black and white, and the size of nearly all that was removed."""
    changed = np.isfinite(removed) & (removed != 0)
    if not changed.any():
        low, high = _span(after)
        return low, high, (high - low) / 2
    lows, highs = zip(_span(before[changed]), _span(after[changed]), strict=True)
    return min(lows), max(highs), np.percentile(abs(removed[changed]), 100 - 2 * _CUT_OFF)


def _span(values: HostArray) -> tuple[float, float]:
    values = values[np.isfinite(values)]
    low, high = np.percentile(values, [_CUT_OFF, 100 - _CUT_OFF]) if values.size else (0, 1)
    return low, high if high > low else low + max(abs(low), 1)


def stretched(values: HostArray) -> HostArray:
    """Grey levels from 0 to 1."""
    low, high = _span(values)
    return (values - low) / (high - low)


class Scale(NamedTuple):
    """One of Matplotlib's colour maps, from 0 to `top`."""

    colours: str
    top: float
    form: str
    """How its numbers are written, for `str.format`."""

    def paint(self, values: HostArray) -> HostArray:
        """(rows, cols, 3), with NaN where the `values` have it."""
        painted = matplotlib.colormaps[self.colours](np.nan_to_num(values / self.top))[:, :, :3]
        return np.where(np.isnan(values)[:, :, None], np.nan, painted)

    @property
    def gradient(self) -> str:
        """For CSS."""
        stops = matplotlib.colormaps[self.colours](np.linspace(0, 1, 11), bytes=True)
        return (
            f"linear-gradient(90deg, {', '.join('#' + stop[:3].tobytes().hex() for stop in stops)})"
        )

    @property
    def labels(self) -> list[str]:
        return [self.form.format(share * self.top) for share in (0, 0.5, 1)]


def png(shares: HostArray) -> str:
    """Missing pixels are transparent."""
    colours = np.rint(255 * np.nan_to_num(shares).clip(0, 1))
    alpha = 255 * np.isfinite(shares).any(axis=2, keepdims=True)
    stream = io.BytesIO()
    Image.fromarray(np.concatenate([colours, alpha], axis=2).astype(np.uint8)).save(stream, "PNG")
    return data_url(stream.getvalue(), "png")
