"""What each format's writer provides."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from gpunoise.io.raw import RawArray
from gpunoise.io.scene import Scene

INTEGERS = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64")
NUMBERS = (*INTEGERS, "float32", "float64")
ALL_TYPES = ("bool", *NUMBERS, "float16")


class Writer:
    """Made before any work is done, so that it can refuse a scene that it cannot hold."""

    dtypes: ClassVar[Sequence[str]] = NUMBERS
    """The types that the format has, narrowest first."""
    other_bytes = 1 << 18
    """About what the file takes beside the scene's values."""
    gathering_order: tuple[int, ...] = (0, 1, 2)
    """The order of the axes in which `finish` reads values fastest, if they have no place."""

    def __init__(self, path: Path, scene: Scene) -> None:
        self.path, self.scene = path, scene
        self.files = [path]
        """All that is written or goes stale. The last one makes the others readable."""

    def lost(self) -> list[str]:
        """What the scene has and this file cannot hold."""
        return list(self.scene.origin.others) if self.scene.origin else []

    def lost_without_metadata(self) -> list[str]:
        """`lost` for a file of bare values. No-data that the caller gave is known to them."""
        scene = self.scene
        metadata = scene.metadata
        if (
            scene.origin
            and scene.origin.metadata.nodata is None
            and scene.dtype == scene.data.dtype
        ):
            metadata = replace(metadata, nodata=None)
        return metadata.contents() + Writer.lost(self) + ["mask"] * (scene.mask is not None)

    def place_for_values(self, files: Sequence[Path]) -> RawArray | None:
        """Where the values lie in the stand-ins `files`, if they can go there in any order."""
        return None

    def finish(self, files: Sequence[Path], scene: Scene) -> None:
        """Write everything, or all but the values if they had a place. `scene.data` has them."""
        raise NotImplementedError


def sidecars(path: Path) -> list[Path]:
    """The statistics, overviews and mask that GDAL would take from beside `path`."""
    return [path.with_name(path.name + suffix) for suffix in (".aux.xml", ".ovr", ".msk")]
