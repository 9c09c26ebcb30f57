"""The time of BM3D and EPLL, beside the `bm3d` package or, on a GPU, its CuPy and Triton kin."""

from functools import partial

import numpy as np
from skimage import data

import gpunoise as gn
from bench import peers
from gpunoise.api import BANDWISE

SHAPES = (100, 100), (512, 512), (1081, 719), (512, 512, 3), (145, 131, 32)


def speed(context):
    """A tiled photograph with σ 25, which is given: our ms, and times faster than the best peer."""
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        picture = np.pad(data.camera(), (0, 600), "symmetric")[: shape[0], : shape[1]]
        noisy = picture.reshape(*shape[:2], *(1 for _ in shape[2:])) + 25 * rng.normal(size=shape)
        noisy = context.xp.asarray(noisy, np.float32)
        rivals = {
            name: context.seconds(call, 0.3, warm_up=context.on_gpu or shape == SHAPES[0])
            for name, call in peers.bm3d_calls(noisy, 25, context.on_gpu).items()
        }
        best = min(rivals, key=rivals.get, default="absent")
        row = {"Shape": "×".join(map(str, shape)), "Peer": best}
        row["Peer, ms"] = 1e3 * rivals[best] if rivals else "absent"
        for method in BANDWISE:
            seconds = context.seconds(partial(gn.denoise, noisy, method, sigma=25), 0.3)
            row[f"{method}, ms"] = 1e3 * seconds
            row[f"{method}, times"] = rivals[best] / seconds if rivals else "absent"
        yield row


TABLES = (speed,)
