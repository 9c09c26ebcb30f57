"""Blind quality on real scenes, against HOOI tuned with the clean cube in hand."""

import numpy as np

import gpunoise as gn
from bench.context import SCENES, SEEDS, SENSOR_CASES
from bench.methods import TUCKER
from bench.peers import tuned_hooi

CASES = (
    "faint",
    "gaussian",
    "non-iid",
    "mixed",
    "speckle",
    "gaussian-speckle",
    "clipped",
    "truncated",
    *SENSOR_CASES,
)


def blind_quality(context):
    """MPSNR in dB, the mean of three draws. Margins are the least of the three."""
    xp = context.xp
    for name, scene in context.cubes(*SCENES):
        for case in CASES:
            scores = []
            for seed in SEEDS:
                clean, noisy = gn.simulate.noise_case(scene, case, seed=seed)
                truth, given = xp.asarray(clean), xp.asarray(noisy)
                results = [gn.denoise(given, method) for method in TUCKER]
                ours = [gn.metrics.mpsnr(truth, cube) for cube in (given, *results)]
                scores.append([*ours, tuned_hooi(clean, noisy)])
            before, nmog, bgmm, hooi = np.array(scores).T
            yield {
                "Scene": name,
                "Case": case,
                "Noisy": before.mean(),
                "HOOI, tuned": hooi.mean(),
                "NMoG": nmog.mean(),
                "BGMM": bgmm.mean(),
                "Over HOOI": (bgmm - hooi).min(),
                "Over NMoG": (bgmm - nmog).min(),
            }


TABLES = (blind_quality,)
