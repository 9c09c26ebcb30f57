"""The comparison of Liu, Jia, Cheng and Li (2022), on the scenes that are at hand."""

import gpunoise as gn
from bench.context import SCENES
from bench.methods import DENOISERS

CASES = ("gaussian", "speckle", "gaussian-speckle")


def _rows(context, **noise):
    scenes = dict(context.cubes(*SCENES))
    draws = {
        name: [
            gn.simulate.noise_case(context.xp.asarray(scene), case, seed=5, **noise)
            for case in CASES
        ]
        for name, scene in scenes.items()
    }
    for method in ("noisy", *DENOISERS) if scenes else ():
        row = {"Method": method}
        for name, cases in draws.items():
            scores = [
                gn.metrics.mpsnr(clean, noisy if method == "noisy" else gn.denoise(noisy, method))
                for clean, noisy in cases
            ]
            row[name] = " / ".join(f"{score:.2f}" for score in scores)
        yield row


def first_setting(context):
    """σ 0.05 and a speckle variance of 0.1. MPSNR under Gaussian / speckle / mixed noise."""
    yield from _rows(context, sigma=0.05, speckle_variance=0.1)


def second_setting(context):
    """σ 0.15 and a speckle variance of 0.01."""
    yield from _rows(context, sigma=0.15, speckle_variance=0.01)


TABLES = (first_setting, second_setting)
