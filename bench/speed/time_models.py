"""A fitted model: its live stream, and what error bars and components cost."""

from functools import partial

import numpy as np
import pytest

import gpunoise as gn
from bench.context import mirrored
from bench.speed.inputs import on
from gpunoise.methods.auto import EFFORTS

lineup = partial(pytest.mark.lineup, variants=())

CAMERA = 480, 640, 224
"""The lines that are timed, and the pixels and bands of each."""


@lineup(ours=EFFORTS)
@pytest.mark.parametrize("height", [1, 32])
def time_stream(race, context, sized, height):
    """Lines of 640×224 uint16 from the host and back, in blocks of this height."""
    rows, cols, bands = sized(*CAMERA)
    scene = context.base_scene()[1]
    chosen = np.linspace(0, scene.shape[2] - 1, bands).round().astype(int)
    scene = mirrored(scene[:, :, chosen].astype(np.float32), rows, cols)
    noisy = gn.simulate.noise_case(scene, "faint", seed=7, channel_axis=2).noisy
    lines = np.rint(3000 * noisy + 500).astype(np.uint16)
    model = gn.fit(lines[:128], effort=race.name, channel_axis=2, device=context.device)

    def stream():
        blocks = (lines[top : top + height] for top in range(0, rows, height))
        assert sum(map(len, model.stream(blocks, device=context.device))) == rows

    race(stream, data=lines)
    if race.benchmark.enabled:
        race.note(**{"Lines a second": rows / race.benchmark.stats["min"]})


@lineup(ours=["std", "repairs", "both"], peers=["plain"])
@on("usual", "mixed", "picture_512")
def time_error_bars(race, given):
    """The default method with error bars and flags of repairs, against the call without them."""
    asked = {f"return_{name}": race.name in (name, "both") for name in ("std", "repairs")}
    race(partial(gn.denoise, **asked), race.xp.asarray(given.noisy))


@lineup(ours=["apply", "components"])
@on("usual")
def time_fitted(race, given):
    """What is left to do for each scene, once a model is fitted."""
    race(
        getattr(gn.fit(given.noisy), race.name), given.noisy, per=("pixel", given.rows * given.cols)
    )
