"""Blind quality on real scenes, against HOOI tuned with the clean cube in hand."""

import time

import numpy as np

import gpunoise as gn
from bench.harness import SCENES
from bench.peers import tuned_hooi

CASES = ("gaussian", "non-iid", "mixed", "speckle", "gaussian-speckle", "clipped", "truncated")
SEEDS = (11, 12, 13)


def blind_quality(context):
    """MPSNR in dB, the mean of three draws. Margins are the least of the three."""
    xp = context.xp
    for name, scene in context.cubes(*SCENES):
        for case in CASES:
            scores = []
            for seed in SEEDS:
                clean, noisy = gn.simulate.noise_case(scene, case, seed=seed)
                truth, given = xp.asarray(clean), xp.asarray(noisy)
                unbounded = gn.denoise(given, "nmog-tucker")
                started = time.perf_counter()
                bounded = gn.denoise(given, "bgmm-tucker")
                seconds = time.perf_counter() - started
                ours = [gn.metrics.mpsnr(truth, cube) for cube in (given, unbounded, bounded)]
                scores.append([*ours, tuned_hooi(clean, noisy), seconds])
            before, nmog, bgmm, hooi, seconds = np.array(scores).T
            yield {
                "Scene": name,
                "Case": case,
                "Noisy": before.mean(),
                "HOOI, tuned": hooi.mean(),
                "NMoG": nmog.mean(),
                "BGMM": bgmm.mean(),
                "Over HOOI": (bgmm - hooi).min(),
                "Over NMoG": (bgmm - nmog).min(),
                "Seconds": np.median(seconds),
            }


TABLES = (blind_quality,)
