"""Telling a palette that only spells out the greys from one that stands for classes."""

from typing import Any

import numpy as np


def is_grey_ramp(colours: Any) -> bool:
    """Whether the 8-bit (entries, 3) `colours` are each index's own grey, or even steps to white.

    One level is let pass, since TIFF's 16-bit colours are scaled by 256 as well as by 257.
    """
    colours = np.asarray(colours, float)
    ramps = np.arange(len(colours)), np.linspace(0, 255, len(colours))
    return len(colours) > 1 and any(np.abs(colours - ramp[:, None]).max() <= 1 for ramp in ramps)
