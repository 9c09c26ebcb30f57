"""The default denoiser's time and memory, from a small scene to the paper's size."""

from functools import partial

import numpy as np

import gpunoise as gn
from bench import peers
from bench.harness import SCENES
from bench.tucker_speed import PAPER_SHAPE, measure_in_a_process, tiled_scene

CASES = ("gaussian", "non-iid", "mixed", "speckle", "clipped", "correlated")


def paper_size(context):
    """1280×307×191 float32, a scene tiled with flips. "own" has only σ 0.002 added."""
    name, scene = tiled_scene(context, PAPER_SHAPE)
    for case in (*CASES, "own"):
        options = {"sigma": 0.002} if case == "own" else {"case": case}
        clean, noisy = gn.simulate.noise_case(scene, seed=0, **options)
        row = {"Scene": name, "Case": case}
        if not context.on_gpu:
            yield row | measure_in_a_process(noisy, "auto")
            continue
        on_host = noisy.get()
        row["Seconds"] = context.seconds(partial(gn.denoise, noisy), 1.5)
        row["With transfers, s"] = context.seconds(partial(gn.denoise, on_host, device="cuda"), 0)
        on_cpu = context.xp.asarray(gn.denoise(on_host))
        scores = [gn.metrics.mpsnr(clean, result) for result in (gn.denoise(noisy), on_cpu)]
        yield row | {"dB above the CPU": scores[0] - scores[1]}


def growth(context):
    """Gaussian noise on 191 bands, at a growing number of pixels."""
    for rows, cols in ((160, 154), (320, 307), (1280, 307), (1280, 921)):
        noisy = gn.simulate.noise_case(tiled_scene(context, (rows, cols, 191))[1], seed=0).noisy
        seconds = context.seconds(
            partial(gn.denoise, noisy), 0, warm_up=rows < 200 or context.on_gpu
        )
        row = {
            "Pixels": f"{rows}×{cols}",
            "Seconds": seconds,
            "µs per pixel": 1e6 * seconds / rows / cols,
        }
        if not context.on_gpu:
            row["Times faster than subspace + BM3D"] = "not run"
        if (rows, cols) == PAPER_SHAPE[:2] and peers.installed("bm3d") and not context.on_gpu:
            rival = context.seconds(lambda: peers.subspace_bm3d(noisy)(), 0, warm_up=False)  # noqa: B023
            row["Times faster than subspace + BM3D"] = rival / seconds
        yield row


def effort(context):
    """Each effort's mean MPSNR and total seconds on the four scenes, under `gaussian`."""
    scenes = context.cubes(*SCENES)
    draws = [gn.simulate.noise_case(context.xp.asarray(scene), seed=11) for _, scene in scenes]
    for level in ("low", "normal", "high") if draws else ():
        runs = [(clean, partial(gn.denoise, noisy, effort=level)) for clean, noisy in draws]
        yield {
            "Effort": level,
            "MPSNR": np.mean([gn.metrics.mpsnr(clean, run()) for clean, run in runs]),
            "Seconds": sum(context.seconds(run, 0.3, False) for _, run in runs),
        }


TABLES = (paper_size, growth, effort)
