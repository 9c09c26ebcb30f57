"""The line by which an output tells how it was made."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise import __version__

_MOST_LISTED = 8


def history_line(method: str, settings: Mapping[str, Any]) -> str:
    """As in "gpunoise 0.4.0, method bm3d, sigma=0.1". Settings that are None are left out.

    It has no time and no folders, so that the same call makes the same file anywhere.
    """
    given = (f"{key}={_brief(value)}" for key, value in settings.items() if value is not None)
    return ", ".join([f"gpunoise {__version__}", f"method {method}", *given])


def _brief(value: Any) -> str:
    if isinstance(value, os.PathLike):
        return Path(value).name
    if isinstance(value, np.ndarray | np.generic) and value.size <= _MOST_LISTED:
        value = list(value.ravel()) if value.ndim else value.ravel()[0]
    if isinstance(value, str | int | float | np.generic):
        return str(value)
    if isinstance(value, list | tuple):
        few = len(value) <= _MOST_LISTED
        return f"[{' '.join(map(_brief, value))}]" if few else f"<{len(value)} values>"
    if hasattr(value, "shape"):
        return f"<{' x '.join(map(str, value.shape))} values>"
    return f"<{type(value).__name__}>"
