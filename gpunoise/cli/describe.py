"""The facts that `gpunoise info` and `gpunoise fit-noise` print."""

import platform
from importlib.metadata import version
from pathlib import Path

import numpy as np

import gpunoise
from gpunoise.backend import cuda
from gpunoise.backend.memory import free_bytes
from gpunoise.backend.threads import thread_count
from gpunoise.cli.files import read_array
from gpunoise.cli.terminal import describe_shape
from gpunoise.inputs import as_cube
from gpunoise.noise.model import NoiseModel
from gpunoise.noise.survey import survey


def installation() -> dict[str, str]:
    reason = cuda.why_unavailable()
    gpu = f"none: {reason}"
    if reason is None:
        gpu = f"{cuda.device_name()}, {free_bytes(cuda.require_cupy()) / 1e9:.1f} GB free"
    return {
        "gpunoise": gpunoise.__version__,
        "Python": platform.python_version(),
        "Libraries": ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "numba")),
        "CPU": f"{thread_count()} threads, {free_bytes(np) / 1e9:.1f} GB free",
        "GPU": gpu,
        "CUDA kernels": ", ".join(sorted(path.stem for path in cuda.KERNEL_FOLDER.glob("*.cu"))),
    }


def file(path: Path, channel_axis: int | None, nodata: float | None) -> dict[str, str]:
    cube = as_cube(read_array(path), channel_axis, nodata=nodata)
    found = survey(cube)
    facts = {
        "File": str(path),
        "Shape": f"{describe_shape(cube.shape)} (rows, columns, bands)",
        "Type": str(cube.values.dtype),
        "Idle bands": f"{cube.shape[2] - len(found.active)} constant, two-valued or missing",
    }
    if len(found.active):
        facts["Empty pixels"] = f"{1 - found.occupied.mean():.1%}"
        facts["Range"] = f"{found.extremes.min():g} to {found.extremes.max():g}"
    return facts


def noise(model: NoiseModel) -> str:
    low, middle, high = np.quantile(model.sigma, [0, 0.5, 1])
    spread = f", from {low:.4g} to {high:.4g} over the bands" * (len(model.sigma) > 1)
    lines = [f"Sigma:  {middle:.4g}{spread}", f"Signal: {model.subspace_size} spectra"]
    return "\n".join(lines + [f"Found:  {finding}" for finding in model.findings()])
