"""Runs one test of the default method whole, in tiles, in the emulator and on a GPU."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

import gpunoise as gn
from gpunoise.backend.arrays import to_host
from tests.streaming import force_tiles, in_tiles

every_way = pytest.mark.parametrize(
    ("xp", "way"),
    [
        pytest.param("numpy", "whole", id="whole"),
        pytest.param("numpy", "tiles", id="tiles"),
        pytest.param("emulated", "emulated", id="emulated"),
        pytest.param("cuda", "whole", id="cuda", marks=pytest.mark.cuda),
    ],
    indirect=True,
)


@dataclass(frozen=True)
class Way:
    xp: Any
    name: str

    @property
    def picture(self):
        """Rows and columns of a picture: enough for two tiles, or few for the slow emulator."""
        return (64, 64) if self.name == "emulated" else (200, 64)

    @property
    def page(self):
        """The same for one of many bands that may be filtered as pictures."""
        return (36, 24) if self.name == "emulated" else (200, 32)

    def denoise(self, noisy, **options):
        if self.name == "tiles":
            return in_tiles(noisy, **options)[0]
        if self.name == "emulated":  # which takes four times as long at the normal effort
            options = {"effort": "low"} | options
        return to_host(gn.denoise(self.xp.asarray(noisy), **options))


def chosen_way(request, xp, monkeypatch):
    """The body of the fixture `way`, which each file that uses `every_way` declares."""
    if request.param == "tiles":
        force_tiles(monkeypatch)
    return Way(xp, request.param)


def rms(values):
    return np.sqrt(np.mean(np.square(values, dtype=float)))


def error_left(clean, noisy, result, where=...):
    """The error of the `result` over that of the input, in the part that `where` picks."""
    return rms((result - clean)[where]) / rms((noisy - clean)[where])
