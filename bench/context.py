"""What every benchmark is given: a device, and the scenes of the data folder."""

from argparse import ArgumentTypeError
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import gpunoise as gn
from gpunoise.backend import cuda
from gpunoise.backend.arrays import to_host
from gpunoise.backend.threads import thread_count
from tests.scenes import landscape

SCENES = ("jasper_ridge", "reno", "samson", "cave")
SEEDS = (11, 12, 13)
HARM_SEEDS = range(1080)
"""Thirty draws of each scene under each noise."""
SENSOR_CASES = ("poisson", "camera", "soft-mixed")
"""The simulated noises that imitate real sensors."""


def existing_folder(text):
    if not Path(text).is_dir():
        raise ArgumentTypeError(f"{text} is not a folder")
    return Path(text).resolve()


OPTIONS = {
    "--data": {"type": existing_folder, "help": "the folder of scenes; see docs/benchmarks.md"},
    "--device": {"choices": ("cpu", "cuda"), "default": "cpu", "help": "where gpunoise computes"},
}


def mirrored(scene, rows, cols):
    """`scene` cropped, or repeated with flips, to so many rows and columns."""
    more = [(0, max(0, side - held)) for side, held in zip((rows, cols), scene.shape, strict=False)]
    return np.pad(scene[:rows, :cols], (*more, (0, 0)), "symmetric")


@dataclass(frozen=True)
class Context:
    xp: Any
    data: Path | None
    harm_seeds: range = HARM_SEEDS

    @classmethod
    def of(cls, options):
        """From the parsed `OPTIONS`."""
        return cls(cuda.require_cupy() if options.device == "cuda" else np, options.data)

    @property
    def on_gpu(self):
        return self.xp is not np

    @property
    def device(self):
        return "cuda" if self.on_gpu else "cpu"

    @property
    def hardware(self):
        return cuda.device_name() if self.on_gpu else f"CPU, {thread_count()} threads"

    def denoised(self, noisy, **options):
        """The default method's result, computed on the device and brought to the host."""
        return to_host(gn.denoise(self.xp.asarray(noisy), **options))

    def cubes(self, *names):
        """Those of the named real scenes that the data folder holds."""
        for name in names if self.data else ():
            for path in sorted(self.data.glob(f"*/{name}.npz"))[:1]:
                yield name, np.load(path)["cube"]

    def base_scene(self):
        """A name and a cube: Jasper Ridge if it is at hand, else a made scene of its size."""
        return next(self.cubes("jasper_ridge"), None) or (
            "made",
            landscape(np.random.default_rng(0), (100, 100, 198), materials=8),
        )

    def pictures(self):
        """Set12 as float arrays, if the data folder holds it."""
        paths = sorted((self.data / "set12").glob("*.png")) if self.data else []
        return [np.asarray(Image.open(path).convert("L"), float) for path in paths]
