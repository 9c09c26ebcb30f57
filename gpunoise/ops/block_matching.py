"""For each reference patch, the patches near it that look most like it.

A patch is named by the flat index, row · cols + col, of its top left pixel. Several
pictures of one size can be stacked, each below the last. Matches never cross between them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, namespace, on_gpu
from gpunoise.backend.simd import count_bits, load, mask_bits, store

KERNEL_FILE = "block_matching.cu"
KERNEL_NAME = "match_blocks"
THREADS = 128
WINDOW = 32
"""The side of the square of candidates. Near an edge it slides inward instead of shrinking."""
_FARTHEST = 1e30
_NOISE_IN_GUIDE = 0.1


class Guide(NamedTuple):
    """The picture that patches are compared on, laid out for the kernels."""

    planes: Array
    """float32 (channels + 1, rows + margin, cols). The last plane is each patch's handicap."""
    rows: int
    """Of one picture in the stack."""
    patch: int

    @property
    def candidates(self) -> int:
        """How many patches each reference is compared with."""
        sides = self.rows, self.planes.shape[2]
        return math.prod(min(WINDOW, side - self.patch + 1) for side in sides)


class Groups(NamedTuple):
    """Each is (references, members), in raster order."""

    patches: Array
    """int32"""
    distances: Array
    """float32: squared, with the handicap. The reference's own is −1."""


def picture_to_match(noisy: Array, pilot: Array | None) -> Array:
    """A pilot is too smooth to tell fine textures apart, so it gets a little of the noise back."""
    return noisy if pilot is None else _NOISE_IN_GUIDE * noisy + (1 - _NOISE_IN_GUIDE) * pilot


def make_guide(
    picture: Array, patch: int, handicap: Array | None = None, stacked: int = 1
) -> Guide:
    """From a finite (rows, cols, channels) `picture`, which holds `stacked` pictures.

    `handicap` has a value for each pixel, whose sum over a patch is added to its distances.
    """
    xp, (rows, cols, channels) = namespace(picture), picture.shape
    # The margin lets a whole row of the window be read, however narrow the picture is.
    planes = xp.zeros((channels + 1, rows + -(-WINDOW // cols), cols), np.float32)
    planes[:channels, :rows] = picture.transpose(2, 0, 1)
    if handicap is not None:
        planes[channels, : rows - patch + 1, : cols - patch + 1] = patch_sums(handicap, patch)
    return Guide(planes, rows // stacked, patch)


def patch_sums(plane: Array, patch: int) -> Array:
    """The sum of `plane` over every patch that fits in it."""
    rows, cols = (side - patch + 1 for side in plane.shape)
    down = sum(plane[shift : shift + rows] for shift in range(1, patch)) + plane[:rows]
    return sum(down[:, shift : shift + cols] for shift in range(1, patch)) + down[:, :cols]


def match_blocks(guide: Guide, references: Array, members: int) -> Groups:
    """The nearest patches to each of the int32 `references`.

    A reference is always in its own group. Of equally distant patches the first are taken.
    """
    if not 1 <= members <= guide.candidates:
        raise ValueError(f"Cannot choose {members} of {guide.candidates} patches.")
    xp, (planes, height, cols) = namespace(references), guide.planes.shape
    groups = Groups(*(xp.empty((len(references), members), kind) for kind in ("i4", "f4")))
    if on_gpu(references):
        sizes = len(references), members, planes - 1, guide.rows, cols, guide.patch
        cuda.launch(
            xp,
            KERNEL_FILE,
            KERNEL_NAME,
            blocks=-(-len(references) // (THREADS // WINDOW)),
            threads=THREADS,
            arguments=[guide.planes, references, *groups, np.int64(height * cols)]
            + [np.int32(size) for size in sizes],
        )
    else:
        distances = simd.aligned_zeros((WINDOW + 4) * WINDOW, np.float32)
        _match(guide.planes, references, *groups, distances, guide.rows, guide.patch)
    return groups


@simd.inlined
def _measure(planes: Any, reference: int, corner: int, down: int, patch: int, out: Any) -> None:
    """Distances to four rows of the window, which keeps eight sums in flight."""
    channels, cols = len(planes) - 1, planes.shape[2]
    size = planes.shape[1] * cols
    # Rows past the window's last repeat it.
    second, third, fourth = min(1, down) * cols, min(2, down) * cols, min(3, down) * cols
    at = channels * size + corner
    a0, a1 = load(planes, at), load(planes, at + 16)
    b0, b1 = load(planes, at + second), load(planes, at + second + 16)
    c0, c1 = load(planes, at + third), load(planes, at + third + 16)
    d0, d1 = load(planes, at + fourth), load(planes, at + fourth + 16)
    for channel in range(channels):
        for row in range(patch):
            start = channel * size + row * cols
            for offset in range(start, start + patch):
                own, at = simd.load_one(planes, reference + offset), corner + offset
                a0 = _add_square(a0, load(planes, at) - own)
                a1 = _add_square(a1, load(planes, at + 16) - own)
                b0 = _add_square(b0, load(planes, at + second) - own)
                b1 = _add_square(b1, load(planes, at + second + 16) - own)
                c0 = _add_square(c0, load(planes, at + third) - own)
                c1 = _add_square(c1, load(planes, at + third + 16) - own)
                d0 = _add_square(d0, load(planes, at + fourth) - own)
                d1 = _add_square(d1, load(planes, at + fourth + 16) - own)
    for index, total in enumerate((a0, a1, b0, b1, c0, c1, d0, d1)):
        store(out, 16 * index, simd.minimum(total, _FARTHEST))


@simd.inlined
def _add_square(total: Any, gap: Any) -> Any:
    return total + gap * gap


@simd.inlined
def _count_below(distances: Any, length: int, limit: Any) -> int:
    count = 0
    for at in range(0, length, 16):
        count += count_bits(mask_bits(load(distances, at) < limit))
    return count


@simd.kernel
def _match(
    planes: Any, references: Any, groups: Any, found: Any, distances: Any, rows: int, patch: int
) -> None:
    cols, members = planes.shape[2], groups.shape[1]
    height, width = min(WINDOW, rows - patch + 1), min(WINDOW, cols - patch + 1)
    length = height * WINDOW
    for index in range(len(references)):
        reference = references[index]
        row, col = reference // cols, reference % cols
        top = row - row % rows + max(0, min(row % rows - WINDOW // 2, rows - patch + 1 - height))
        left = max(0, min(col - WINDOW // 2, cols - patch + 1 - width))
        corner = top * cols + left
        for down in range(0, height, 4):
            out = distances[down * WINDOW :]
            _measure(planes, reference, corner + down * cols, height - 1 - down, patch, out)
        for across in range(width, WINDOW):
            for down in range(height):
                distances[down * WINDOW + across] = np.inf
        distances[(row - top) * WINDOW + col - left] = -1.0

        # Positive floats are ordered as their bits are, so the bits of the last member's
        # distance can be found one by one. It is enough to land between it and the next.
        bits, below = 0, 1
        for place in range(30, -1, -1):
            if below == members:
                break
            trial = bits | 1 << place
            count = _count_below(distances, length, simd.splat_bits(trial))
            if count <= members and trial < 0x7F800000:
                bits, below = trial, count
        limit, ties, taken = simd.splat_bits(bits), members - below, 0
        for at in range(0, length, 16):
            values = load(distances, at)
            chosen, tied = mask_bits(values < limit), mask_bits(values == limit)
            while tied and ties:
                chosen |= tied & -tied
                tied &= tied - 1
                ties -= 1
            while chosen:
                lane = simd.lowest_bit(chosen)
                groups[index, taken] = corner + at // WINDOW * cols + at % WINDOW + lane
                found[index, taken] = distances[at + lane]
                chosen &= chosen - 1
                taken += 1
