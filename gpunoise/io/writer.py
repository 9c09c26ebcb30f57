"""What each format's writer provides."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from gpunoise.io.embedded import Embedded
from gpunoise.io.lazy import STRIP_BYTES, Buffers
from gpunoise.io.metadata import FLAG_MASKS, FLAG_MEANINGS, history_key, is_of_extent
from gpunoise.io.raw import RawArray
from gpunoise.io.scene import Scene

INTEGERS = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64")
NUMBERS = (*INTEGERS, "float32", "float64")
ALL_TYPES = ("bool", *NUMBERS, "float16")
OF_ONE_ARRAY = (".npy", "DataArray")
"""The origins whose order of axes is the user's own choice, and is kept in any bare array."""


class Writer:
    """Made before any work is done, so that it can refuse a scene that it cannot hold."""

    dtypes: ClassVar[Sequence[str]] = NUMBERS
    """The types that the format has, narrowest first."""
    other_bytes = 1 << 18
    """About what the file takes beside the scene's values."""
    gathering_order: tuple[int, ...] = (0, 1, 2)
    """The order of the axes in which `finish` reads values fastest, if they have no place."""
    embedded = Embedded()
    """The EXIF, colours and private tags that this output will have."""

    def __init__(self, path: Path, scene: Scene) -> None:
        self.path, self.scene, self.scenes = path, scene, [scene]
        self.files = [path]
        """All that is written or goes stale. The last one makes the others readable."""

    def join(self, others: Sequence[Scene]) -> None:
        """Take further cubes of the same file into this output."""
        raise ValueError(
            f"{self.path.name} can hold only one of the {len(others) + 1} cubes. End its name in "
            ".h5, .nc, .zarr, .mat or .npz, or pick one with variable=."
        )

    @property
    def history(self) -> str:
        """The lines that the scenes' histories have gained since they were read."""
        first, *others = (_new_history(scene).splitlines() for scene in self.scenes)
        further = dict.fromkeys(line for lines in others for line in lines if line not in first)
        return "\n".join([*first, *further])

    @property
    def buffers(self) -> Buffers:
        """Storing a window rounds it, turns it and compares it with the input's no-data."""
        return Buffers(self.finishing_bytes(), copies=3)

    def finishing_bytes(self) -> int:
        """An upper estimate of the memory that `finish` takes."""
        return STRIP_BYTES

    def lost(self) -> list[str]:
        """What the scene has and this file cannot hold."""
        origin = self.scene.origin
        return [*origin.others, *self.lost_tags()] if origin else []

    def lost_tags(self) -> list[str]:
        """The part of `lost` that is embedded in a TIFF or a picture."""
        return self.scene.origin.embedded.beyond(self.embedded) if self.scene.origin else []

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
        # The legend of the flags of repairs is ours, and the manual has it too.
        names = [name for name in metadata.contents() if name not in (FLAG_MASKS, FLAG_MEANINGS)]
        if self.history and metadata.fields[key := history_key(metadata.fields)] == self.history:
            names.remove(key)  # the input had none to lose
        return names + Writer.lost(self) + ["mask"] * (scene.mask is not None)

    def cautions(self) -> list[str]:
        """What the user is to be warned of, before the work."""
        scene, lost = self.scene, self.lost()
        before = scene.origin.metadata.fields if scene.origin and scene.is_cropped else ()
        return self.caution("cannot hold", lost) + self.stale([*filter(is_of_extent, before)])

    def stale(self, names: Sequence[str]) -> list[str]:
        return self.caution("is a window, and leaves out what locates the whole scene", names)

    def caution(self, statement: str, names: Sequence[str]) -> list[str]:
        """One sentence about this file that lists the `names`, if there are any."""
        more = f" and {len(names) - 8} more" * (len(names) > 8)
        return [f"{self.path.name} {statement}: {', '.join(names[:8])}{more}."] * bool(names)

    def place_for_values(self, files: Sequence[Path]) -> RawArray | None:
        """Where the values lie in the stand-ins `files`, if they can go there in any order."""
        return None

    def finish(self, files: Sequence[Path], scene: Scene) -> None:
        """Write everything, or all but the values if they had a place. `scene.data` has them."""
        raise NotImplementedError

    def finish_all(self, files: Sequence[Path], scenes: Sequence[Scene]) -> None:
        """`finish` for each of `self.scenes`, with its values."""
        self.finish(files, *scenes)


def _new_history(scene: Scene) -> str:
    fields, origin = scene.metadata.fields, scene.origin
    key = history_key(fields)
    before = origin.metadata.fields.get(key, "") if origin else ""
    return fields.get(key, "").removeprefix(before.rstrip()).strip()


def sidecars(path: Path) -> list[Path]:
    """The statistics, overviews and mask that GDAL would take from beside `path`."""
    return [path.with_name(path.name + suffix) for suffix in (".aux.xml", ".ovr", ".msk")]
