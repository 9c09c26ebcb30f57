"""The facts that the commands print."""

import math
import platform
from importlib.metadata import version

import numpy as np

import gpunoise
from gpunoise.backend import cuda
from gpunoise.backend.arrays import HostArray
from gpunoise.backend.memory import free_bytes
from gpunoise.backend.threads import thread_count
from gpunoise.cli.terminal import describe_shape
from gpunoise.engine.bands import ActiveBands, Measurements
from gpunoise.engine.rounding import RoundingHarm
from gpunoise.engine.source import Source
from gpunoise.engine.survey import band_statistics
from gpunoise.io import Scene, Target
from gpunoise.io.formats import is_picture
from gpunoise.io.metadata import GAINS, spelled
from gpunoise.noise.model import NoiseModel
from gpunoise.pipeline import Findings

_MOST_ELEMENTS = 1 << 25
"""`info` looks at a sample of a larger scene."""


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


def scene(scene: Scene, values: bool = True) -> dict[str, str]:
    """What the header says, and with `values` what these are like."""
    metadata, origin = scene.metadata, scene.origin
    facts = {
        "Shape": f"{describe_shape(scene.shape)} (rows, columns, bands)",
        "Type": str(scene.dtype),
    }
    if origin is not None:
        layout = metadata.interleave if origin.format in ("ENVI", "TIFF") else None
        details = (
            origin.format,
            origin.product,
            layout and layout.upper(),
            origin.variable and f"variable {origin.variable}",
        )
        facts["Format"] = ", ".join(filter(None, details))
    centres, unit = metadata.spectral_axis()
    if centres is not None:
        facts["Wavelengths"] = f"{_span(centres)} {unit}"
    if scene.nodata is not None:
        facts["No-data"] = spelled(scene.nodata)
    if scene.kept_bands.any():
        facts["Kept bands"] = f"{_runs(scene, scene.kept_bands)} (bad, alpha, mask or quality)"
    if (gains := metadata.numbers(GAINS)) is not None:
        facts["Gains"] = _span(gains)
    if metadata.place is not None:
        facts["Map"] = metadata.place.in_words()
    if origin is not None and origin.others:
        others = list(dict.fromkeys(name.partition("/")[0] for name in origin.others))
        facts["Also holds"] = ", ".join(others[:20]) + ", ..." * (len(others) > 20)
    return facts | (_values(scene) if values else {})


def _span(values: HostArray) -> str:
    ends = np.fmin.reduce(values), np.fmax.reduce(values)
    return " to ".join(dict.fromkeys(f"{end:g}" for end in ends))


def _values(scene: Scene) -> dict[str, str]:
    step = math.ceil(math.sqrt(math.prod(scene.shape) / _MOST_ELEMENTS))
    window, sampled = np.s_[::step, ::step], f", in one pixel of {step**2}" * (step > 1)
    values = np.asarray(scene.data[window])
    missing = scene.missing_in(window, values) | scene.kept_bands
    if missing.all():
        return {"Empty pixels": f"100%{sampled}"}
    tile = Source.of(values, 2, missing).read()
    found = Measurements(tile, ActiveBands.find(tile, band_statistics(tile.cube).extremes))
    idle = scene.shape[2] - len(found.active) - scene.kept_bands.sum()
    facts = {"Idle bands": f"{idle} constant, two-valued or missing{sampled}"}
    if len(found.active):
        facts["Empty pixels"] = f"{1 - found.occupied.mean():.1%}{sampled}"
        facts["Range"] = f"{found.extremes.min():g} to {found.extremes.max():g}{sampled}"
    return facts


def _runs(scene: Scene, chosen: HostArray) -> str:
    """Bands by their numbers in the file, as in "0-4, 17"."""
    numbers = np.array(scene.band_numbers)[chosen]
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    spans = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
    return ", ".join(spans[:12]) + ", ..." * (len(spans) > 12)


def sigma(model: NoiseModel) -> str:
    active = model.sigma[model.sigma > 0]
    if not len(active):
        return "Sigma:  none to be measured: the scene is too small, or constant"
    low, middle, high = np.quantile(active, [0, 0.5, 1])
    return f"Sigma:  {middle:.4g}" + f", from {low:.4g} to {high:.4g} over the bands" * (
        len(active) > 1
    )


def noise(model: NoiseModel) -> str:
    lines = [sigma(model)] + [f"Signal: {model.subspace_size} spectra"] * (model.subspace_size > 0)
    return "\n".join(lines + [f"Found:  {finding}" for finding in model.findings()])


def rounding_cautions(harm: RoundingHarm, target: Target) -> list[str]:
    """What was lost, if the output holds integers."""
    remedy = f"Pass --dtype float32{', for a .tif,' * is_picture(target.path)} to keep"
    if target.dtype.kind not in "iu":
        return []
    if harm.is_wide(harm.harmed):
        return [
            f"Rounding to {target.dtype} undoes much of the gain in {harm.harmed} of {harm.bands} "
            f"bands, whose noise is only a few steps of that type or less. {remedy} it."
        ]
    return [
        f"Rounding to {target.dtype} may bias the faint values in {harm.biased} of {harm.bands} "
        f"bands. {remedy} them."
    ] * (harm.biased > 0)


def findings(scene: Scene, found: Findings) -> list[str]:
    """The kinds of noise, and all that was left as it was."""
    model, kept = found.noise, scene.kept_bands
    kinds = [] if model is None else model.findings()
    words = {"depends": "noise that ", "shared": "noise "}
    lines = [words.get(kind.split()[0], "") + kind for kind in kinds]
    if found.fill_pixels:
        share = found.fill_pixels / (scene.shape[0] * scene.shape[1])
        lines.append(
            f"undeclared fill in {found.fill_pixels:,} pixels ({share:.1%}), left as it is"
        )
    idle = np.zeros_like(kept) if model is None else (model.sigma == 0) & ~kept
    for bands, kind in ((kept, "bad, alpha, mask or quality"), (idle, "constant or empty")):
        if bands.any() and not idle.all():
            lines.append(f"{kind} bands, left as they are: {_runs(scene, bands)}")
    return lines
