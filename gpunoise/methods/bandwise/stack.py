"""Pictures of one size, each below the last, so that a kernel takes them as a batch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace
from gpunoise.ops.aggregation import reference_grid
from gpunoise.ops.block_energies import SIDE

LEAST_SIDE = SIDE + 3
"""Of a picture in a stack. It then has the 16 patches that make a group."""
LEAST_RUN = 1024
"""References that a CPU thread takes at once. Each is quick, so fewer would wait on Python."""

Report = Callable[[float], None]
"""Takes the share of a stack's work that is done."""


def in_shares(report: Report, part: int = 0, parts: int = 1) -> Callable[[int, int], None]:
    """Reports the steps of one of several equal `parts`."""
    return lambda done, total: report((part + done / total) / parts)


@dataclass(frozen=True)
class Stack:
    pictures: Array
    """float32 (count, rows, cols), finite, with white noise of deviation 1."""
    present: Array | None
    """Shaped alike: False where a pixel is interpolated. None if none is."""
    wanted: HostArray | None
    """(rows, cols): where a result is needed, if not everywhere."""
    contrasts: HostArray
    """Of each picture's band in the whole scene."""

    def padded(self, side: int) -> "Stack":
        """With pictures mirrored at the bottom and the right until they are `side` square."""
        xp, (_, rows, cols) = namespace(self.pictures), self.pictures.shape
        if min(rows, cols) >= side:
            return self
        down, across = (
            xp.asarray(np.pad(np.arange(length), (0, max(0, side - length)), "symmetric"))
            for length in (rows, cols)
        )
        pictures, present = (
            None if part is None else part.take(down, axis=1).take(across, axis=2)
            for part in (self.pictures, self.present)
        )
        return Stack(pictures, present, None, self.contrasts)

    def references(self, step: int, shift: int = 0, count: int | None = None) -> HostArray:
        """Patches that cover the first `count` pictures, by default all."""
        pictures, rows, cols = self.pictures.shape
        firsts = np.arange(count or pictures, dtype=np.int32) * np.int32(rows * cols)
        return (
            firsts[:, None] + reference_grid(rows, cols, SIDE, step, shift, self.wanted)
        ).ravel()
