"""From what the user typed to the part of a file that is meant."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpunoise import io
from gpunoise.backend.arrays import HostArray
from gpunoise.io import Scene
from gpunoise.io.formats import cubes_of_product

_NUMBER = r"\d+\.?\d*"


@dataclass(frozen=True)
class Selection:
    variable: str | None = None
    channel_axis: int | None = None
    nodata: float | None = None
    window: str | None = None
    bands: str | None = None
    wavelengths: str | None = None

    def __post_init__(self) -> None:
        """A slip in typing is told once, and not for each file."""
        if self.window is not None and len(_slices(self.window, "--window")) != 2:
            raise ValueError("--window takes rows and columns, as in 1000:1500,0:600.")
        if self.bands is not None:
            _slices(self.bands, "--bands")
        if self.wavelengths is not None:
            _ranges(self.wavelengths)

    def read_product(self, path: Path) -> list[Scene]:
        """Every cube of a product that has several, unless `variable` picks one."""
        cubes = [(path, self.variable)] if self.variable else cubes_of_product(path)
        try:
            return [replace(self, variable=name).read(file) for file, name in cubes]
        except ValueError as error:
            if len(cubes) == 1:
                raise
            names = ", ".join(Path(name or file).name for file, name in cubes)
            raise ValueError(
                f"{error} The options apply to each of {names}. Pick one with variable= or by its "
                "file."
            ) from None

    def read(self, path: Path) -> Scene:
        scene = io.read(path, self.variable, self.channel_axis, self.nodata)
        window = _slices(self.window or ":,:", "--window")
        for part, size, name in zip(window, scene.shape, ("rows", "columns"), strict=False):
            if not range(size)[part] or part.step:
                raise ValueError(
                    f"--window {self.window} must take a run of the {size} {name} of {path}."
                )
        chosen = self._numbered(path, scene.shape[2]) & self._in_ranges(path, scene)
        if not chosen.any():
            raise ValueError(f"No band of {path} is in both --bands and --wavelengths.")
        return scene.select(window[0], window[1], chosen)

    def _numbered(self, path: Path, count: int) -> HostArray:
        chosen = np.zeros(count, bool)
        for part in _slices(self.bands or ":", "--bands"):
            if not range(count)[part]:
                raise ValueError(
                    f"--bands {self.bands} does not fit {path}, which has bands 0 to {count - 1}."
                )
            chosen[part] = True
        return chosen

    def _in_ranges(self, path: Path, scene: Scene) -> HostArray:
        if self.wavelengths is None:
            return np.ones(scene.shape[2], bool)
        centres, unit = scene.metadata.spectral_axis()
        if centres is None:
            raise ValueError(f"{path} gives no wavelengths. Use --bands.")
        centres = centres.round(6)  # 0.55 µm is not quite 550 nm
        inside = [(centres >= low) & (centres <= high) for low, high in _ranges(self.wavelengths)]
        if not np.any(inside):
            raise ValueError(
                f"{path} has no band within --wavelengths {self.wavelengths}. Its own run from "
                f"{np.nanmin(centres):g} to {np.nanmax(centres):g} {unit}."
            )
        return np.any(inside, axis=0)


def _slices(text: str, option: str) -> list[slice]:
    """Python's slices and single indices, and FIRST-LAST, which includes its end."""
    slices = []
    for part in "".join(text.split()).split(","):
        if found := re.fullmatch(r"(\d+)(?:-(\d+))?", part):
            slices.append(slice(int(found[1]), int(found[2] or found[1]) + 1))
        elif found := re.fullmatch(r"(-?\d+)?:(-?\d+)?(?::([1-9]\d*)?)?", part):
            start, stop, step = (int(number) if number else None for number in found.groups())
            slices.append(slice(start, stop, step))
        else:
            raise ValueError(f"Cannot read {part!r} in {option}. Write START:STOP, as in 100:200.")
    return slices


def _ranges(text: str) -> list[tuple[float, float]]:
    ranges = []
    for part in "".join(text.split()).split(","):
        if not (found := re.fullmatch(rf"({_NUMBER})?[:-]({_NUMBER})?(nm)?", part)):
            raise ValueError(
                f"Cannot read {part!r} in --wavelengths. Write LOW:HIGH, as in 400:1000."
            )
        ranges.append((float(found[1] or 0), float(found[2] or "inf")))
    return ranges
