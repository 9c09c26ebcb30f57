"""An opening without its cube, so that every part of a scene can be seen in the same way."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.denoisers import Progress
from gpunoise.denoisers.auto.opening import Opening
from gpunoise.denoisers.auto.scene import Faults, Scene
from gpunoise.noise.levels import BandUnits
from gpunoise.noise.line_table import LineTable
from gpunoise.noise.survey import BandSurvey, Survey


@dataclass(frozen=True)
class Frame:
    """It holds only host arrays, and so can go to any device or process."""

    bands: BandSurvey
    units: BandUnits
    dtype: np.dtype[Any]
    repeated: tuple[HostArray | None, ...]
    """The stuck values, and the scattered ones."""
    dead_lines: tuple[LineTable, ...]
    stripes: tuple[LineTable, ...]
    """In standard units. Like `dead_lines`, for the rows and for the columns."""
    settled: dict[str, Any]
    """The fields of `Opening` other than its scene."""

    @classmethod
    def of(
        cls, opening: Opening, lines: tuple[HostArray, ...], dead_lines: tuple[LineTable, ...]
    ) -> "Frame":
        """From the opening of an excerpt that has these `lines` of the scene."""
        scene, faults = opening.scene, opening.scene.faults
        stuck, scattered, *offsets = (
            None if array is None else to_host(array)
            for array in (faults.stuck, faults.scattered, *scene.offsets)
        )
        stripes = tuple(LineTable.of(*pair, 0) for pair in zip(lines, offsets, strict=True))
        settled = {name: value for name, value in vars(opening).items() if name != "scene"}
        return cls(
            scene.found.of_bands(),
            scene.units,
            scene.dtype,
            (stuck, scattered),
            dead_lines,
            stripes,
            settled,
        )

    def open(self, found: Survey, lines: tuple[HostArray, ...], progress: Progress) -> Opening:
        """The opening of the part of the scene where these `lines` cross."""

        def send(array: HostArray | None) -> Array | None:
            return None if array is None else found.cube.xp.asarray(array)

        rows, cols = (
            send(table.at(at, np.nan)) for table, at in zip(self.dead_lines, lines, strict=True)
        )
        offsets = [send(table.at(at, 0)) for table, at in zip(self.stripes, lines, strict=True)]
        faults = Faults(send(self.repeated[0]), send(self.repeated[1]), (rows, cols))
        scene = Scene(found, self.units, self.dtype, faults, progress, offsets)
        return Opening(scene, **self.settled)
