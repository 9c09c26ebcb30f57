"""What denoising in tiles costs in quality, overall and at the seams."""

import math
from typing import NamedTuple

import dask.array
import numpy as np

import gpunoise as gn
from bench.context import SCENES, mirrored


class Size(NamedTuple):
    """A scene is repeated with flips to so many values, which cannot fit whole in the limit."""

    values: float
    max_memory: str


SMALL_TILES = Size(8e6, "130MB")
OTHER_METHODS = Size(1.6e7, "130MB")  # BM3D and EPLL would hold the smaller scene whole
AT_SIZE = Size(4e7, "700MB")


class TileRecorder:
    """A target for `out=` that notes the corner of each tile that it is given."""

    def __init__(self, like):
        self.values, self.corners = np.empty_like(like), []
        # A target with chunks is given whole tiles, where others get them in strips.
        self.shape = self.chunks = like.shape

    def __setitem__(self, window, tile):
        self.corners.append((window[0].start, window[1].start))
        self.values[window] = tile


def in_tiles(noisy, method, max_memory):
    """The result, and the rows and the columns at which tiles meet."""
    out, found = TileRecorder(noisy), []
    gn.denoise(noisy, method, out=out, max_memory=max_memory, on_fit=found.append)
    if not 1 < found[0].tiles == len(out.corners):
        raise RuntimeError(
            f"Cannot locate seams: max_memory={max_memory} gave {found[0].tiles} tiles, which "
            f"came in {len(out.corners)} writes."
        )
    return out.values, [sorted(set(starts) - {0}) for starts in zip(*out.corners, strict=True)]


def compare(clean, whole, tiled, edges):
    """In dB: the tiled result's gain, that beside the edges, and the rise of steps across them."""

    def at_edges(result):
        error, beside, steps = result - clean, [], []
        for axis, lines in enumerate(edges):
            after, before = (error.take(np.array(lines, int) - back, axis) for back in (0, 1))
            beside += [after.ravel(), before.ravel()]
            steps.append((after - before).ravel())
        return 10 * np.log10([np.nanmean(np.concatenate(part) ** 2) for part in (beside, steps)])

    beside, steps = at_edges(tiled) - at_edges(whole)
    return gn.metrics.mpsnr(clean, tiled) - gn.metrics.mpsnr(clean, whole), -beside, steps


def against_whole(context, case, size, method="auto", with_dask=False):
    """A row of differences in dB from the whole cube's result, over the scenes at hand."""
    found, apart = [], []
    for _, scene in list(context.cubes(*SCENES)) or [context.base_scene()]:
        side = math.isqrt(int(size.values / scene.shape[2]))
        large = mirrored(scene, side, side).astype(np.float32)
        clean, noisy = gn.simulate.noise_case(large, case, seed=0)
        tiled, edges = in_tiles(noisy, method, size.max_memory)
        found.append(compare(clean, gn.denoise(noisy, method), tiled, edges))
        if with_dask:
            lazy = gn.denoise(dask.array.from_array(noisy, 64), method, max_memory=size.max_memory)
            apart.append(gn.metrics.mpsnr(clean, lazy.compute()) - gn.metrics.mpsnr(clean, tiled))
    gains, beside, steps = np.array(found).T
    return {
        "Mean gain": gains.mean(),
        "Worst": gains.min(),
        "Best": gains.max(),
        "Worst beside edges": beside.min(),
        "Largest rise in steps": steps.max(),
    } | ({"Dask, from tiled": np.abs(apart).max()} if with_dask else {})


def seams(context):
    """dB against the whole cube: `auto` in small tiles, and Dask's result."""
    for case in gn.simulate.CASES:
        yield {"Case": case} | against_whole(context, case, SMALL_TILES, with_dask=True)


def seams_at_size(context):
    """The same on larger scenes, in larger tiles."""
    for case in ("faint", "gaussian", "non-iid", "mixed", "speckle", "clipped", "resampled"):
        yield {"Case": case} | against_whole(context, case, AT_SIZE)


def seams_of_other_methods(context):
    """The same in small tiles, under `non-iid`."""
    for method in ("bgmm-tucker", "bm3d", "epll-gmm"):
        yield {"Method": method} | against_whole(context, "non-iid", OTHER_METHODS, method)


TABLES = (seams, seams_at_size, seams_of_other_methods)
