"""Denoising one file or product into another, with all that is asked for besides."""

import contextlib
import re
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import gpunoise
from gpunoise import io
from gpunoise.cli import besides, describe, terminal
from gpunoise.cli.failures import printable
from gpunoise.cli.settings import Settings
from gpunoise.io import Scene, Target
from gpunoise.io.formats import format_to_write
from gpunoise.io.writing import plan
from gpunoise.outputs import check_output, replacing
from gpunoise.pipeline import Findings
from gpunoise.progress import Progress
from gpunoise.report.recording import Recording


@dataclass(frozen=True)
class Job:
    source: Path
    output: Path
    besides: Mapping[str, Path]
    """The further outputs, by the names of their options."""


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
    recording: Recording | None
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
        if done.recording is not None:
            _write_report(cube, done, done.recording, own)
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
        output = job.output if together else _named(job.output, name)
        own = Job(job.source, output, {key: _named(at, name) for key, at in job.besides.items()})
        cubes.append(_Cube(name, scene, own, settings.for_scene(scene)))
    return cubes


def _named(path: Path, cube: str) -> Path:
    return path.with_stem(f"{path.stem}_{cube}")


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
        for option, path in job.besides.items():
            if option in besides.CUBES:
                files += plan(path, besides.scene_like(option, path, scene), None, overwrite).files
                continue
            if path.suffix.lower() not in (".html", ".htm"):
                raise ValueError(f"The report is a web page. End {path} in .html.")
            check_output(path, overwrite, scene.files)
            files.append(path)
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
        further = [
            besides.create(cube.job.besides, cube.scene, settings.overwrite, stack)
            for cube in cubes
        ]
        targets = []
        for path, likes in _by_output(cubes).items():
            targets += stack.enter_context(
                io.create_all(path, likes, settings.dtype, settings.overwrite)
            )
        done = [_denoise(*each, progress) for each in zip(cubes, targets, further, strict=True)]
        progress("Saving", 0, 0)
    return done


def _denoise(cube: _Cube, target: Target, files: dict[str, Target], progress: Progress) -> _Done:
    scene, settings, method = cube.scene, cube.settings, cube.settings.configured
    started, found, recording = time.perf_counter(), list[Findings](), None
    if "report" in cube.job.besides:
        recording = Recording(scene, method.fills_gaps)
        if not method.reports_noise:
            model = gpunoise.fit(scene, progress=progress, **settings.where)
            recording.begin(model.noise, model.decomposition)

    def on_fit(findings: Findings) -> None:
        found.append(findings)
        if recording is not None and findings.noise and findings.decomposition:
            recording.begin(findings.noise, findings.decomposition)

    if (removed := files.get("residual")) is not None:
        besides.follow_with_residual(removed, target, scene)
    outputs = besides.outputs(target, files, recording, method.extras)
    settings.denoise(scene, progress=progress, on_fit=on_fit, **outputs)
    if removed is not None:
        removed.revise(f"{found[0].history}: {besides.CUBES['residual']}")
    return _Done(found[0], target, recording, time.perf_counter() - started)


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
    for option, path in cube.job.besides.items():
        if option in besides.CUBES:
            _say_saved(path, f", {besides.CUBES[option]}")


def _write_report(cube: _Cube, done: _Done, recording: Recording, cautions: list[str]) -> None:
    from gpunoise.report import page

    (name, scene, job, settings), (found, target, _, seconds) = cube, done
    path = job.besides["report"]
    method = settings.method + f" in {found.tiles} tiles" * (found.tiles > 1)
    run = page.Run(
        title=f"{job.source.name} {name}".strip(),
        summary=f"Denoised by {method}, into {job.output.name} ({target.dtype}).",
        recording=recording,
        findings=describe.findings(scene, found._replace(noise=recording.noise)),
        cautions=cautions,
        facts=describe.scene(scene, values=False) | {"Made by": found.history},
        seconds=seconds,
    )
    with replacing(path, settings.overwrite) as stand_in:
        stand_in.write_text(page.render(run), encoding="utf-8")
    _say_saved(path)


def _say_saved(path: Path, remark: str = "") -> None:
    print(f"Saved:  {printable(str(path))}{remark}")
