"""The commands, and the first call, each in a new process."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import gpunoise as gn
from bench.overview.inputs import Input

_COMMANDS = (
    "info in.hdr",
    "estimate in.hdr",
    "fit-noise in.hdr",
    "denoise in.hdr out.hdr --overwrite",
    "denoise in.hdr out.hdr --overwrite --report out.html",
    "compare in.hdr --method auto,bm3d",
)
_FIRST_CALLS = {
    "auto": "gn.denoise(x)",
    **{method: f"gn.denoise(x, '{method}')" for method in ("bgmm-tucker", "bm3d", "epll-ggmm")},
    "auto, 3 bands": "gn.denoise(x[:, :, :3])",
    "estimate_sigma": "gn.estimate_sigma(x[:, :, 0])",
    "wavelets": "gn.wavelets.idwt2(gn.wavelets.dwt2(x, 'db2'), 'db2')",
}
_TWICE = """
import sys, time
marks = [time.perf_counter()]
import gpunoise as gn
marks.append(time.perf_counter())
import numpy
x = numpy.load("in.npy")
for _ in range(2):
    eval(sys.argv[1])
    marks.append(time.perf_counter())
print(*numpy.diff(marks))
"""
# A child's peak starts at its parent's size, so a small process stands between.
_WITH_PEAK = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run([sys.executable, "-m", "gpunoise", *sys.argv[1:]], check=True, capture_output=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def _numbers(code, arguments, folder, **variables):
    checkout = str(Path(gn.__file__).parent.parent)
    environment = os.environ | {"PYTHONPATH": checkout} | variables
    command = [sys.executable, "-c", code, *arguments]
    return [*map(float, subprocess.check_output(command, cwd=folder, env=environment).split())]


def commands(context):
    """From Python's start to its exit, on ENVI files, with the peak of the whole process."""
    device = ["--device", "cuda" if context.on_gpu else "cpu"]
    with tempfile.TemporaryDirectory() as folder:
        for name in ("-", *context.chosen(("small", "usual", "tenfold"))):
            if name != "-":
                gn.io.write(Path(folder, "in.hdr"), Input(name).noisy, overwrite=True)
            for line in filter(context.is_chosen, ("--help", "demo") if name == "-" else _COMMANDS):
                arguments = line.split() + device * (line.split()[0] not in ("--help", "info"))
                runs = [
                    _numbers(_WITH_PEAK, arguments, folder)
                    for _ in range(1 if name == "tenfold" else 2)
                ]
                seconds, kilobytes = np.min(runs, axis=0).tolist()
                yield {
                    "Command": line.replace(" --overwrite", ""),
                    "Input": name,
                    "Seconds": seconds,
                    "Peak, MB": kilobytes / 1e3,
                }


def start_up(context):
    """Seconds on the CPU that the first call adds: ever, and once compiled code is cached."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(
            Path(folder, "in.npy"),
            gn.simulate.noise_case(Input("small").clean, "mixed", seed=0).noisy,
        )
        for index, name in enumerate(filter(context.is_chosen, _FIRST_CALLS)):
            cache = str(Path(folder, f"cache{index}"))
            ever, cached = (
                _numbers(_TWICE, [_FIRST_CALLS[name]], folder, NUMBA_CACHE_DIR=cache)
                for _ in range(2)
            )
            yield {
                "Call": name,
                "import gpunoise": cached[0],
                "Ever": ever[1] - ever[2],
                "Cached": cached[1] - cached[2],
            }
