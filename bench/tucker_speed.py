"""The whole Tucker fit: against the plain transcription, and at the size of the paper's scene."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import gpunoise as gn
from tests import reference
from tests.scenes import landscape

PAPER_SHAPE = (1280, 307, 191)

# Run in a process of its own, whose peak holds the interpreter, the input and the fit.
MEASURE_PEAK = """
import json, sys, time, numpy, gpunoise
cube = numpy.load(sys.argv[1])
started = time.perf_counter()
gpunoise.denoise(cube, sys.argv[2])
seconds = time.perf_counter() - started
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([seconds, int(peak.split()[1]) * 1024 / cube.nbytes]))
"""


def base_scene(context):
    """Jasper Ridge if it is at hand, else a made scene of its size."""
    made = "made", landscape(np.random.default_rng(0), (100, 100, 198), materials=8)
    return next(context.cubes("jasper_ridge"), made)


def against_transcription(context):
    """The whole fit against tests/reference.py on 96×96×198, at equal settings."""
    if context.on_gpu:
        return
    name, scene = base_scene(context)
    clean, noisy = gn.simulate.noise_case(scene[:96, :96], "gaussian", seed=0)
    mean, weights = noisy.mean(axis=(0, 1), dtype=float), (0.1, 0.1, 0.8)
    for tile, ranks, iterations in [(8, (4, 4, 8), 30), (8, (4, 4, 8), 5), (96, (30, 30, 8), 10)]:
        count = 96 // tile
        tiles = ((noisy - mean) / 0.05).reshape(count, tile, count, tile, -1).swapaxes(1, 2)
        tiles = tiles.reshape(-1, tile, tile, noisy.shape[2])
        # The product gives the band means one more spatial column.
        plain_ranks = (ranks[0] + 1, ranks[1] + 1, ranks[2])
        plain = partial(reference.fit, tiles, plain_ranks, 3, weights, 0.2, iterations)
        ours = partial(
            gn.nmog_tucker,
            noisy,
            ranks=ranks,
            components=3,
            mode_weights=weights,
            coupling=0.2,
            tile=tile,
            max_iterations=iterations,
            tolerance=0,
        )
        our_time, results = context.seconds(ours, 3), []
        plain_time = context.seconds(lambda: results.append(plain()), 0, warm_up=False)  # noqa: B023
        estimate = results[0].reshape(count, count, tile, tile, -1).swapaxes(1, 2)
        yield {
            "Scene": name,
            "Tile": tile,
            "Ranks": ranks,
            "Iterations": iterations,
            "Seconds": our_time,
            "Plain, s": plain_time,
            "Times faster": plain_time / our_time,
            "MPSNR": gn.metrics.mpsnr(clean, ours().denoised),
            "Plain, MPSNR": gn.metrics.mpsnr(clean, estimate.reshape(clean.shape) * 0.05 + mean),
        }


def tiled_scene(context, shape):
    """The base scene's name, and that scene tiled with flips, on the device."""
    name, scene = base_scene(context)
    scene = scene[:, :, : shape[2]].astype(np.float32)
    padding = [(0, size - held) for size, held in zip(shape, scene.shape, strict=True)]
    return name, context.xp.asarray(np.pad(scene, padding, mode="symmetric"))


def measure_in_a_process(noisy, method):
    gn.denoise(noisy[:100, :100], method)  # fills the cache of compiled code
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "cube.npy", noisy)
        printed = subprocess.check_output([sys.executable, "-c", MEASURE_PEAK, path, method])
    return dict(zip(("Seconds", "Process peak / cube bytes"), json.loads(printed), strict=True))


def paper_size(context):
    """BGMM-Tucker with no settings on 1280×307×191 float32, a scene tiled with flips."""
    name, scene = tiled_scene(context, PAPER_SHAPE)
    for case in ("gaussian", "mixed", "speckle", "clipped", "truncated"):
        noisy = gn.simulate.noise_case(scene, case, seed=0).noisy
        row = {"Scene": name, "Case": case}
        if context.on_gpu:
            row["Seconds"] = context.seconds(partial(gn.bgmm_tucker, noisy), 0)
            from_host = partial(gn.bgmm_tucker, noisy.get(), device="cuda")
            yield row | {"With transfers, s": context.seconds(from_host, 0, warm_up=False)}
            continue
        yield row | measure_in_a_process(noisy, "bgmm-tucker")


TABLES = (against_transcription, paper_size)
