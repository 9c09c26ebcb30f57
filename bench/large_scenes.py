"""Scenes that are streamed: their seams, their memory and their time."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from gpunoise.scenes import budget, streaming

import gpunoise as gn
from bench.harness import SCENES
from bench.tucker_speed import base_scene

COLUMNS, GIGABYTES = 1000, (1, 10)

# Run in a process of its own, whose peak holds the interpreter and every library.
MEASURE = """
import json, sys, time, gpunoise
started, found = time.perf_counter(), []
options = {"max_memory": sys.argv[3], "device": sys.argv[4], "on_fit": found.append}
gpunoise.denoise(gpunoise.io.read(sys.argv[1]), out=sys.argv[2], **options)
seconds = time.perf_counter() - started
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([seconds, int(peak.split()[1]) * 1024, found[0].tiles]))
"""


def real_or_made_scenes(context):
    return [scene for _, scene in context.cubes(*SCENES)] or [base_scene(context)[1]]


def small_tiles():
    """72×72 pixels with their halo, so that even a small scene has seams."""

    def pixels(self, source, footprint):
        return max(72**2, footprint.overlap.least_pixels(source.shape))

    return mock.patch.object(budget.Budget, "tile_pixels", pixels)


def streamed(noisy, method="auto", **options):
    """The result in tiles, and the rows and the columns at which tiles meet."""
    plans, plan = [], streaming.Plan.of
    with (
        mock.patch.object(budget.Budget, "holds_whole", return_value=False),
        mock.patch.object(
            streaming.Plan, "of", lambda *given: plans.append(plan(*given)) or plans[0]
        ),
    ):
        result = gn.denoise(noisy, method, out=np.empty_like(noisy), **options)
    return result, [
        sorted({cut.core[axis].start for cut in plans[0].cuts} - {0}) for axis in (0, 1)
    ]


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


def summary(found):
    gains, beside, steps = np.array(found).T
    return {
        "Mean gain": gains.mean(),
        "Worst": gains.min(),
        "Best": gains.max(),
        "Worst beside edges": beside.min(),
        "Largest rise in steps": steps.max(),
    }


def seams(context):
    """dB against the whole cube, in small tiles: `auto` on four scenes, and Dask's result."""
    import dask.array

    scenes = real_or_made_scenes(context)
    for case in gn.simulate.CASES:
        found, apart = [], []
        for scene in scenes:
            clean, noisy = gn.simulate.noise_case(scene, case, seed=0)
            with small_tiles():
                tiled, edges = streamed(noisy)
                lazy = gn.denoise(dask.array.from_array(noisy, 64)).compute()
            found.append(compare(clean, gn.denoise(noisy), tiled, edges))
            apart.append(gn.metrics.mpsnr(clean, lazy) - gn.metrics.mpsnr(clean, tiled))
        yield {"Case": case} | summary(found) | {"Dask, from tiled": np.abs(apart).max()}


def seams_at_size(context):
    """The same with max_memory="700MB", on the scenes tiled with flips to 40 million values."""
    scenes = real_or_made_scenes(context)
    for case in ("gaussian", "non-iid", "mixed", "speckle", "clipped", "resampled"):
        found = []
        for scene in scenes:
            side = int((4e7 / scene.shape[2]) ** 0.5)
            large = np.pad(scene, ((0, side), (0, side), (0, 0)), "symmetric")[:side, :side]
            clean, noisy = gn.simulate.noise_case(large, case, seed=0)
            found.append(compare(clean, gn.denoise(noisy), *streamed(noisy, max_memory="700MB")))
        yield {"Case": case} | summary(found)


def seams_of_other_methods(context):
    """The same in small tiles, under `non-iid`, on every fourth band and 50 more lines."""
    scenes = real_or_made_scenes(context)
    for method in ("bgmm-tucker", "bm3d", "epll-gmm"):
        found = []
        for scene in scenes:
            clean, noisy = gn.simulate.noise_case(
                np.pad(scene[:, :, ::4], ((0, 50), (0, 50), (0, 0)), "symmetric"), "non-iid", seed=0
            )
            with small_tiles():
                found.append(compare(clean, gn.denoise(noisy, method), *streamed(noisy, method)))
        yield {"Method": method} | summary(found)


def write_flight_line(context, path, gigabytes):
    """An ENVI file of float32 by lines, with σ 0.05. Returns the 200 rows that it repeats."""
    scene = gn.simulate.noise_case(base_scene(context)[1], seed=0).clean.astype(np.float32)
    period = np.pad(scene, ((0, 100), (0, COLUMNS - 100), (0, 0)), "symmetric")
    by_lines, rng = period.transpose(0, 2, 1).copy(), np.random.default_rng(0)
    rows = round(gigabytes * 1e9 / period[0].nbytes)
    with path.with_suffix(".img").open("wb") as file:
        for top in range(0, rows, len(period)):
            strip = by_lines[: rows - top]
            (strip + 0.05 * rng.standard_normal(strip.shape, np.float32)).tofile(file)
    sizes = f"samples = {COLUMNS}\nlines = {rows}\nbands = {period.shape[2]}"
    path.write_text(f"ENVI\n{sizes}\ndata type = 4\ninterleave = bil\nbyte order = 0\n")
    return period


def flight_lines(context):
    """File to file with max_memory="2GB", each in a new process. Needs 20 GB of disk."""
    device, first = "cuda" if context.on_gpu else "cpu", None
    for gigabytes in GIGABYTES:
        with tempfile.TemporaryDirectory() as folder:
            noisy, clean = Path(folder, "noisy.hdr"), Path(folder, "clean.hdr")
            period = write_flight_line(context, noisy, gigabytes)
            scene = gn.io.read(noisy)
            gn.denoise(scene.data[:60, :60], device=device)  # compiles
            command = [sys.executable, "-c", MEASURE, noisy, clean, "2GB", device]
            seconds, peak, tiles = json.loads(subprocess.check_output(command))
            (rows, cols, _), row = scene.shape, {}
            first = first or seconds / rows
            if gigabytes == GIGABYTES[0]:
                cube, started = scene.data[:], time.perf_counter()
                gn.denoise(cube, device=device)
                row = {"In memory, s": time.perf_counter() - started}
                del cube
            top = (rows // len(period) - 1) * len(period)
            yield {
                "GB": gigabytes,
                "Tiles": tiles,
                "Seconds": seconds,
                "µs per pixel": 1e6 * seconds / rows / cols,
                "Ratio": seconds / rows / first,
                "Peak resident, MB": peak / 1e6,
                "MPSNR near the end": gn.metrics.mpsnr(
                    period, gn.io.read(clean).data[top : top + len(period)]
                ),
                "In memory, s": "not run",
            } | row


TABLES = (seams, seams_at_size, seams_of_other_methods, flight_lines)
