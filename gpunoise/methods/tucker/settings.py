"""The Tucker model's settings, checked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from gpunoise.ops.responsibilities import MAX_COMPONENTS

_AXES = ("rows", "columns", "bands")


@dataclass(frozen=True, eq=False)
class Settings:
    """What a caller may set. None leaves a choice to the data. `bgmm_tucker` explains each."""

    bounds: Any = "auto"
    repair_stuck: bool = True
    ranks: Sequence[int | None] | None = None
    components: int | None = None
    mode_weights: Sequence[float] | None = None
    coupling: float | None = None
    tile: int | None = None
    max_iterations: int = 30
    tolerance: float = 1e-3
    precision: str | None = None

    @property
    def bounds_are_found(self) -> bool:
        return isinstance(self.bounds, str) and self.bounds == "auto"

    @property
    def spatial_ranks(self) -> tuple[int | None, int | None]:
        return (None, None) if self.ranks is None else (self.ranks[0], self.ranks[1])

    @property
    def spans_scene(self) -> bool:
        """Whether the caller has the row and column modes factorise the scene in one piece."""
        return self.tile is None and self.spatial_ranks != (None, None)

    @property
    def spectral_rank(self) -> int | None:
        return None if self.ranks is None else self.ranks[2]

    def check(self, shape: tuple[int, int, int]) -> None:
        """Raise a ValueError if a cube of this `shape` cannot have the given ranks."""
        for axis, size, rank in zip(_AXES, shape, self.ranks or (), strict=False):
            if rank is not None:
                most = min(size, math.prod(shape) // size)
                _check_integer(f"For a cube of shape {shape}, the rank along {axis}", rank, 1, most)

    def __post_init__(self) -> None:
        if self.ranks is not None:
            object.__setattr__(self, "ranks", tuple(_triple("ranks", self.ranks)))
        _check_integer("max_iterations", self.max_iterations, 1)
        _check_number("tolerance", self.tolerance)
        if self.components is not None:
            _check_integer("components", self.components, 1, MAX_COMPONENTS)
        if self.tile is not None:
            _check_integer("tile", self.tile, 2)
        if self.coupling is not None:
            _check_number("coupling", self.coupling)
        if self.mode_weights is not None:
            for weight in _triple("mode_weights", self.mode_weights):
                _check_number("Each of mode_weights", weight)
            if not math.isclose(sum(self.mode_weights), 1, abs_tol=1e-6):
                raise ValueError(f"mode_weights is {self.mode_weights!r}, but must sum to 1.")
        if self.precision not in (None, "float32", "float64"):
            raise ValueError(f"precision is {self.precision!r}. Choose 'float32' or 'float64'.")


def _triple(name: str, value: Any) -> Any:
    if isinstance(value, str) or not hasattr(value, "__len__") or len(value) != 3:
        raise ValueError(f"{name} is {value!r}. Give three values: for rows, columns and bands.")
    return value


def _check_integer(name: str, value: Any, least: int, most: float = math.inf) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        allowed = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be an integer {allowed}, not {value!r}.")


def _check_number(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, not {value!r}.")
