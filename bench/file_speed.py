"""What files and the command line add to the denoiser's own time."""

import contextlib
import io
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import gpunoise as gn
from bench.tucker_speed import PAPER_SHAPE, tiled_scene
from gpunoise.backend.arrays import to_host
from gpunoise.cli.app import app

_ROUNDS = 3
_FILES = (("in.bsq", 1), ("in.bil", 1), ("in.bip", 1), ("in.tif", 1), ("in.bil", 4))
"""Each with how many times the scene is repeated down its rows."""


def _counts(context):
    noisy = gn.simulate.noise_case(tiled_scene(context, PAPER_SHAPE)[1], seed=0).noisy
    return np.rint(8000 * to_host(noisy)).astype(np.int16)


def _here(arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        app(arguments, standalone_mode=False)


def _afresh(arguments):
    subprocess.run([sys.executable, "-m", "gpunoise", *arguments], check=True, capture_output=True)


def overhead(context):
    """1280×307×191 int16 from file to file, over the call in memory plus a copy of the file."""
    scene, device = _counts(context), "cuda" if context.on_gpu else "cpu"
    gn.denoise(scene[:200], device=device)
    for name, repeats in _FILES:
        cube = np.concatenate([scene[:: (-1) ** repeat] for repeat in range(repeats)])
        with tempfile.TemporaryDirectory() as folder:
            source, output = Path(folder, name), Path(folder, name.replace("in", "out"))
            gn.io.write(source, cube)
            arguments = ["denoise", str(source), str(output), "--overwrite", "--device", device]
            contenders = {
                "In memory, s": partial(gn.denoise, cube, device=device),
                "Copy, s": partial(shutil.copyfile, source, Path(folder, "copy")),
                "Command, s": partial(_here, arguments),
                "With Python's start, s": partial(_afresh, arguments),
            }
            # In turns, so that a slow spell of the machine falls on all alike.
            rounds = [
                [context.seconds(run, 0, False) for run in contenders.values()]
                for _ in range(_ROUNDS)
            ]
        best = np.min(rounds, axis=0).tolist()
        ratios = {"Ratio": best[2] / sum(best[:2]), "With start": best[3] / sum(best[:2])}
        file = {"File": source.suffix, "MB": cube.nbytes / 1e6}
        yield file | dict(zip(contenders, best, strict=True)) | ratios


def formats(context):
    """The same cube written from floats, flushed, and read back, in MB of int16 a second."""
    cube = _counts(context)
    scene = replace(gn.io.Scene.of_array(cube), data=cube.astype(np.float32))
    for ending in (".bsq", ".bil", ".bip", ".tif", ".h5", ".nc", ".zarr", ".mat", ".npy", ".npz"):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "cube" + ending)
            writing = context.seconds(partial(gn.io.write, path, scene, overwrite=True), 0)
            reading = context.seconds(lambda path=path: np.asarray(gn.io.read(path).data), 0)
        size = cube.nbytes / 1e6
        yield {"File": ending, "Write": size / writing, "Read": size / reading}


def start(context):
    """The time to answer."""
    for arguments in (["--help"], ["denoise", "--help"]):
        seconds = context.seconds(partial(_afresh, arguments), 2)
        yield {"Command": f"gpunoise {' '.join(arguments)}", "Seconds": seconds}


TABLES = (overhead, formats, start)
