"""Denoising one file into another, with its residual and its report."""

import contextlib
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpunoise
from gpunoise import io, methods
from gpunoise.api.denoising import Denoiser
from gpunoise.backend.arrays import to_host
from gpunoise.cli import describe, terminal
from gpunoise.cli.failures import printable
from gpunoise.cli.selection import Selection
from gpunoise.engine.budget import parse_bytes
from gpunoise.inputs import result_dtype
from gpunoise.io import Scene, Target
from gpunoise.io.formats import is_picture
from gpunoise.io.lazy import split_key, window_shape
from gpunoise.io.metadata import COLOURS, OFFSETS
from gpunoise.io.writing import as_dtype, plan
from gpunoise.methods.interface import Method
from gpunoise.outputs import check_output, replacing
from gpunoise.pipeline import Findings
from gpunoise.report.samples import Samples


@dataclass(frozen=True)
class Job:
    source: Path
    output: Path
    residual: Path | None
    report: Path | None


@dataclass(frozen=True)
class Settings:
    selection: Selection
    method: str
    model: Denoiser | None
    keywords: dict[str, Any]
    """The method's own settings."""
    max_memory: str | None
    scheduler: str | None
    device: str
    dtype: str | None
    overwrite: bool

    @property
    def configured(self) -> Method[Any]:
        if self.model is None:
            return methods.configure(self.method, self.keywords)
        return self.model.configured(self.keywords)

    def choose_device(self) -> str:
        return terminal.choose_device(self.device, scheduler=self.scheduler)

    def check(self) -> None:
        """Refuse, once, what would fail for every file alike."""
        _ = self.configured, parse_bytes(self.max_memory), as_dtype(self.dtype or "float32")

    def denoise(self, scene: Scene, **arguments: Any) -> None:
        run = (
            partial(gpunoise.denoise, method=self.method)
            if self.model is None
            else self.model.apply
        )
        where: dict[str, Any] = {
            "device": self.device,
            "max_memory": self.max_memory,
            "scheduler": self.scheduler,
        }
        run(scene, **where, **self.keywords, **arguments)


class _Outputs:
    """Takes the denoised windows, and passes them to the files and to the samples."""

    def __init__(self, scene: Scene, target: Target, residual: Target | None, samples: Samples):
        self.scene, self.target, self.residual, self.samples = scene, target, residual, samples
        self.shape = scene.shape

    def __setitem__(self, key: Any, values: Any) -> None:
        window = split_key(key, self.shape)[0]
        values = to_host(values).reshape(window_shape(window))
        stored = self.target.store(window, values)
        self.samples.record(window, values)
        if self.residual is not None:
            before = np.asarray(self.scene.data[window])
            removed = np.full(before.shape, np.nan, self.residual.dtype)
            present = ~self.scene.missing_in(window, before)
            np.subtract(before, stored, out=removed, where=present, dtype=removed.dtype)
            self.residual[window] = removed


def denoise_file(
    job: Job, settings: Settings, taken: Sequence[Path], choose_device: bool = False
) -> list[Path]:
    """Returns the files that were written, none of which may be among those `taken`."""
    started = time.perf_counter()
    scene = settings.selection.read(job.source)
    files = _check_outputs(job, settings, scene, taken)
    device = settings.choose_device() if choose_device else settings.device
    samples = Samples(scene, job.report is not None, settings.configured.fills_gaps)
    found, target = _denoise(job, replace(settings, device=device), scene, samples)
    seconds, cautions = time.perf_counter() - started, _cautions(samples, target)
    if found.noise is not None:
        print(describe.sigma(found.noise))
    for finding in describe.findings(scene, found):
        print(f"Found:  {finding}")
    _say_saved(job.output, f", {terminal.describe_shape(scene.shape)} {target.dtype}")
    if job.residual is not None:
        _say_saved(job.residual, ", what was removed")
    if job.report is not None:
        from gpunoise.report import page

        noise = found.noise or gpunoise.fit_noise(scene, device=device)
        method = settings.method + f" in {found.tiles} tiles" * (found.tiles > 1)
        run = page.Run(
            title=job.source.name,
            summary=f"Denoised by {method}, into {job.output.name} ({target.dtype}).",
            scene=scene,
            samples=samples,
            noise=noise,
            findings=describe.findings(scene, found._replace(noise=noise)),
            cautions=cautions,
            facts=describe.scene(scene, values=False),
            seconds=seconds,
        )
        with replacing(job.report, settings.overwrite) as stand_in:
            stand_in.write_text(page.render(run), encoding="utf-8")
        _say_saved(job.report)
    print(f"Time:   {time.perf_counter() - started:.2f} s", flush=True)
    for caution in cautions:
        print(f"Warning: {caution}", file=sys.stderr)
    return files


def _denoise(
    job: Job, settings: Settings, scene: Scene, samples: Samples
) -> tuple[Findings, Target]:
    found, residual, overwrite = list[Findings](), None, settings.overwrite
    like = replace(scene, mask=None) if settings.configured.fills_gaps else scene
    with terminal.progress_bar() as progress, contextlib.ExitStack() as stack:
        if job.residual is not None:
            removed = _residual_of(scene)
            residual = stack.enter_context(io.create(job.residual, removed, None, overwrite))
        target = stack.enter_context(io.create(job.output, like, settings.dtype, overwrite))
        outputs = _Outputs(scene, target, residual, samples)
        settings.denoise(scene, out=outputs, progress=progress, on_fit=found.append)
        progress("Saving", 0, 0)
    return found[0], target


def _say_saved(path: Path, remark: str = "") -> None:
    print(f"Saved:  {printable(str(path))}{remark}")


def _cautions(samples: Samples, target: Target) -> list[str]:
    dtype, and_format = target.dtype, ", for a .tif," * is_picture(target.path)
    harmed, changed = samples.rounding_undoes() if dtype.kind in "iu" else (0, 0)
    if 4 * harmed <= changed:
        return []
    return [
        f"Rounding to {dtype} undoes much of the gain in {harmed} of {changed} bands, whose noise "
        f"is about one step of that type or less. Pass --dtype float32{and_format} to keep it."
    ]


def _check_outputs(job: Job, settings: Settings, scene: Scene, taken: Sequence[Path]) -> list[Path]:
    files = plan(job.output, scene, settings.dtype, settings.overwrite).files
    if job.residual is not None:
        if is_picture(job.residual):
            raise ValueError("A picture cannot hold what was removed. End --residual in .tif.")
        files += plan(job.residual, _residual_of(scene), None, settings.overwrite).files
    if job.report is not None:
        if job.report.suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"The report is a web page. End {job.report} in .html.")
        check_output(job.report, settings.overwrite, scene.files)
        files.append(job.report)
    used = {file.resolve() for file in taken}
    for file in files[::-1]:
        if file.resolve() in used:
            raise ValueError(f"{file} is also another input or output. Choose another name.")
        used.add(file.resolve())
    return files


def _residual_of(scene: Scene) -> Scene:
    """A difference of stored values: it has their gains, but no offsets, limits or colours."""
    bands = {key: of for key, of in scene.metadata.bands.items() if key not in (OFFSETS, COLOURS)}
    metadata = replace(scene.metadata, bands=bands, nodata=None, valid_range=None)
    origin = scene.origin
    if origin is not None and origin.variable is not None:
        origin = replace(origin, layout=None, others=())
    dtype = result_dtype(scene.dtype)
    return replace(scene, dtype=dtype, metadata=metadata, mask=None, origin=origin)
