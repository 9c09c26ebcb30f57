"""A sample before and after, and what was removed, as pictures inside the page."""

import base64
import io

import numpy as np
from PIL import Image

from gpunoise.backend.arrays import HostArray


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def three_views(before: HostArray, after: HostArray) -> tuple[list[str], float]:
    """Pictures of one band or three, and how much stronger the contrast of the last one is.

    Before and after share a stretch. What was removed is mid-grey where it is zero.
    """
    removed = before - after
    low, high, reach = np.array(
        [_stretch(*pair) for pair in zip(after.T, removed.T, strict=True)]
    ).T
    views = [(values - low) / (high - low) for values in (before, after)]
    gain = max(1.0, float(np.min((high - low) / (2 * reach))))
    gain = float(f"{min(gain, 1000):.2g}")
    views.append(0.5 + gain * removed / (high - low))
    return [_picture(view) for view in views], gain


def _stretch(after: HostArray, removed: HostArray) -> tuple[float, float, float]:
    """The values that become black and white, and the size of nearly all that was removed."""
    changed = np.isfinite(removed) & (removed != 0)
    values = after[changed] if changed.any() else after[np.isfinite(after)]
    low, high = np.percentile(values, [1, 99]) if values.size else (0, 1)
    high = high if high > low else low + max(abs(low), 1)
    return low, high, np.percentile(abs(removed[changed]), 99) if changed.any() else high - low


def _picture(shares: HostArray) -> str:
    """Missing pixels are transparent."""
    colours = np.rint(255 * np.nan_to_num(shares).clip(0, 1))
    alpha = 255 * np.isfinite(shares).any(axis=2, keepdims=True)
    stream = io.BytesIO()
    Image.fromarray(np.concatenate([colours, alpha], axis=2).astype(np.uint8)).save(stream, "PNG")
    return data_url(stream.getvalue(), "png")
