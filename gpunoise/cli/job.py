"""Denoising one file or product into another, with its residual and its report."""

import contextlib
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import gpunoise
from gpunoise import io
from gpunoise.cli import describe, residual, terminal
from gpunoise.cli.failures import printable
from gpunoise.cli.settings import Settings
from gpunoise.io import Scene, Target
from gpunoise.io.formats import format_to_write, is_picture
from gpunoise.io.writing import plan
from gpunoise.outputs import check_output, replacing
from gpunoise.pipeline import Findings
from gpunoise.progress import Progress
from gpunoise.report.samples import Samples


@dataclass(frozen=True)
class Job:
    source: Path
    output: Path
    residual: Path | None
    report: Path | None


class _Cube(NamedTuple):
    """One cube of a job's source, with its own outputs and settings."""

    name: str
    """What tells it from the product's other cubes, if there are any."""
    scene: Scene
    job: Job
    settings: Settings


class _Done(NamedTuple):
    found: Findings
    target: Target
    samples: Samples | None
    seconds: float


def denoise_file(
    job: Job, settings: Settings, taken: Sequence[Path], choose_device: bool = False
) -> list[Path]:
    """Returns the files that were written, none of which may be among those `taken`."""
    started, cubes = time.perf_counter(), _cubes(job, settings)
    files = _check_outputs(cubes, settings, taken)
    device = settings.on_chosen_device().device if choose_device else settings.device
    cubes = [cube._replace(settings=replace(cube.settings, device=device)) for cube in cubes]
    cautions = []
    for cube, done in zip(cubes, _denoise_all(cubes, settings), strict=True):
        cautions += (own := describe.rounding_cautions(done.found.rounding, done.target))
        _tell(cube, done)
        if cube.job.report is not None:
            _write_report(cube, cube.job.report, done, own)
    print(f"Time:   {time.perf_counter() - started:.2f} s", flush=True)
    for caution in cautions:
        print(f"Warning: {caution}", file=sys.stderr)
    return files


def _cubes(job: Job, settings: Settings) -> list[_Cube]:
    """Several go into one output if that can hold them, and else each into a file of its own."""
    scenes = settings.selection.read_product(job.source)
    scenes = [replace(scene, sources=settings.files) for scene in scenes]
    if len(scenes) == 1:
        return [_Cube("", scenes[0], job, settings.for_scene(scenes[0]))]
    names = _names(scenes)
    if settings.model is not None or "noise" in settings.keywords:
        raise ValueError(
            f"A model describes one cube, and {job.source} has {', '.join(names)}. Give each its "
            "own command, with --variable or the name of its image."
        )
    in_one_file = len({scene.files[0] for scene in scenes}) == 1
    together = in_one_file and format_to_write(job.output, scenes[0]).holds_several
    cubes = []
    for name, scene in zip(names, scenes, strict=True):
        output, removed, report = (
            path and path.with_stem(f"{path.stem}_{name}")
            for path in (job.output, job.residual, job.report)
        )
        own = Job(job.source, job.output if together or not output else output, removed, report)
        cubes.append(_Cube(name, scene, own, settings.for_scene(scene)))
    return cubes


def _names(scenes: Sequence[Scene]) -> list[str]:
    """The words of each cube's variable or file that not all of them have, such as VNIR."""
    paths = [(scene.origin and scene.origin.variable) or scene.files[0].name for scene in scenes]
    words = [re.findall("[A-Za-z0-9]+", path) for path in paths]
    common = set(words[0]).intersection(*words)
    return ["_".join(word for word in own if word not in common) for own in words]


def _by_output(cubes: Sequence[_Cube]) -> dict[Path, list[Scene]]:
    likes: dict[Path, list[Scene]] = {}
    for _, scene, job, settings in cubes:
        like = replace(scene, mask=None) if settings.configured.fills_gaps else scene
        likes.setdefault(job.output, []).append(like)
    return likes


def _check_outputs(cubes: Sequence[_Cube], settings: Settings, taken: Sequence[Path]) -> list[Path]:
    files, overwrite = list[Path](), settings.overwrite
    for path, likes in _by_output(cubes).items():
        files += plan(path, likes, settings.dtype, overwrite).files
    for _, scene, job, _ in cubes:
        if job.residual is not None:
            if is_picture(job.residual):
                raise ValueError("A picture cannot hold what was removed. End --residual in .tif.")
            files += plan(job.residual, residual.residual_of(scene), None, overwrite).files
        if job.report is not None:
            if job.report.suffix.lower() not in (".html", ".htm"):
                raise ValueError(f"The report is a web page. End {job.report} in .html.")
            check_output(job.report, overwrite, scene.files)
            files.append(job.report)
    inputs = (file for cube in cubes for file in cube.scene.files)
    used = {file.resolve() for file in (*taken, *inputs)}
    for file in files[::-1]:
        if file.resolve() in used:
            raise ValueError(f"{file} is also another input or output. Choose another name.")
        used.add(file.resolve())
    return files


def _denoise_all(cubes: Sequence[_Cube], settings: Settings) -> list[_Done]:
    """No output appears until every cube is done."""
    with terminal.progress_bar() as progress, contextlib.ExitStack() as stack:
        residuals: list[Target | None] = [None] * len(cubes)
        for at, (_, scene, job, _) in enumerate(cubes):
            if job.residual is not None:
                removed = io.create(
                    job.residual, residual.residual_of(scene), None, settings.overwrite
                )
                residuals[at] = stack.enter_context(removed)
        targets = []
        for path, likes in _by_output(cubes).items():
            targets += stack.enter_context(
                io.create_all(path, likes, settings.dtype, settings.overwrite)
            )
        done = [_denoise(*each, progress) for each in zip(cubes, targets, residuals, strict=True)]
        progress("Saving", 0, 0)
    return done


def _denoise(cube: _Cube, target: Target, removed: Target | None, progress: Progress) -> _Done:
    started, found, samples = time.perf_counter(), list[Findings](), None
    if removed is not None:
        residual.follow(removed, target, cube.scene)
    if cube.job.report is not None:
        samples = Samples(cube.scene, cube.settings.configured.fills_gaps)
        target.watchers.append(lambda window, values, stored: samples.record(window, values))
    cube.settings.denoise(cube.scene, out=target, progress=progress, on_fit=found.append)
    if removed is not None:
        removed.revise(f"{found[0].history}: what was removed")
    return _Done(found[0], target, samples, time.perf_counter() - started)


def _tell(cube: _Cube, done: _Done) -> None:
    scene, found, dtype = cube.scene, done.found, done.target.dtype
    if cube.name:
        print(f"Cube:   {cube.name}")
    if found.noise is not None:
        print(describe.sigma(found.noise))
    for finding in describe.findings(scene, found):
        print(f"Found:  {finding}")
    if cube.settings.dtype is None and scene.dtype.kind in "iu" and dtype.kind == "f":
        print(
            f"Type:   {dtype}, since rounding would bias the result or undo much of the gain. "
            f"Pass --dtype {scene.dtype} to round."
        )
    _say_saved(cube.job.output, f", {terminal.describe_shape(scene.shape)} {dtype}")
    if cube.job.residual is not None:
        _say_saved(cube.job.residual, ", what was removed")


def _write_report(cube: _Cube, path: Path, done: _Done, cautions: list[str]) -> None:
    from gpunoise.report import page

    (name, scene, job, settings), (found, target, samples, seconds) = cube, done
    assert samples is not None
    noise = found.noise or gpunoise.fit(scene, **settings.where).noise
    method = settings.method + f" in {found.tiles} tiles" * (found.tiles > 1)
    run = page.Run(
        title=f"{job.source.name} {name}".strip(),
        summary=f"Denoised by {method}, into {job.output.name} ({target.dtype}).",
        scene=scene,
        samples=samples,
        noise=noise,
        findings=describe.findings(scene, found._replace(noise=noise)),
        cautions=cautions,
        facts=describe.scene(scene, values=False) | {"Made by": found.history},
        seconds=seconds,
    )
    with replacing(path, settings.overwrite) as stand_in:
        stand_in.write_text(page.render(run), encoding="utf-8")
    _say_saved(path)


def _say_saved(path: Path, remark: str = "") -> None:
    print(f"Saved:  {printable(str(path))}{remark}")
