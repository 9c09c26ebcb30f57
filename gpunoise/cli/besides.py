"""What a run makes besides its result: the residual, error bars, repairs and a report's figures."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise import io
from gpunoise.backend.arrays import HostArray
from gpunoise.engine.source import Source
from gpunoise.io import Scene, Target, derived
from gpunoise.io.lazy import Window
from gpunoise.pipeline.layers import EXTRAS
from gpunoise.report.recording import Recording

CUBES = {"residual": "what was removed"} | {name: kind.contents for name, kind in EXTRAS.items()}
"""The options that name a further cube, and what each holds."""

Taker = Callable[[Window, HostArray], None]


def scene_like(option: str, path: Path, scene: Scene) -> Scene:
    """What the file of one of the `CUBES` is to be like."""
    if option in EXTRAS:
        return EXTRAS[option](Source.of(scene)).file_at(path)
    derived.refuse_picture(path, CUBES[option])
    return derived.differences_like(scene)


def create(
    paths: Mapping[str, Path], scene: Scene, overwrite: bool, stack: contextlib.ExitStack
) -> dict[str, Target]:
    """Begin those of the `paths` that are `CUBES`. They appear once `stack` is left."""
    return {
        option: stack.enter_context(
            io.create(path, scene_like(option, path, scene), None, overwrite)
        )
        for option, path in paths.items()
        if option in CUBES
    }


def follow_with_residual(residual: Target, target: Target, scene: Scene) -> None:
    """Make `residual` receive what each window that is stored in `target` lacks of `scene`."""

    def store(window: Window, values: HostArray, stored: HostArray) -> None:
        before = np.asarray(scene.data[window])
        removed = np.full(before.shape, np.nan, residual.dtype)
        present = ~scene.missing_in(window, before)
        np.subtract(before, stored, out=removed, where=present, dtype=removed.dtype)
        residual[window] = removed

    target.watchers.append(store)
    target.watching = residual.buffers


def outputs(
    result: Target, files: Mapping[str, Target], recording: Recording | None, given: tuple[str, ...]
) -> dict[str, Any]:
    """The arguments of `denoise` that fill the `files`, and record the extras that are `given`."""
    outs: dict[str, Any] = {name: files[name] for name in EXTRAS if name in files}
    if recording is not None:
        _watch(result, recording.take_result)
        takers = {"std": recording.take_std, "repairs": recording.take_repairs}
        for name in given:
            if name in outs:
                _watch(outs[name], takers[name])
            else:
                outs[name] = _Unsaved(result.shape, takers[name])
    wanted = {f"return_{name}": True for name in outs}
    further = [outs[name] for name in EXTRAS if name in outs]
    return wanted | {"out": (result, *further) if further else result}


def _watch(target: Target, take: Taker) -> None:
    target.watchers.append(lambda window, values, stored: take(window, values))


@dataclass(frozen=True)
class _Unsaved:
    """An `out=` that hands each window on, and keeps none."""

    shape: tuple[int, int, int]
    take: Taker

    def __setitem__(self, window: Window, values: HostArray) -> None:
        self.take((window[0], window[1], slice(0, self.shape[2])), values)
