"""PNG and JPEG, through Pillow."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from gpunoise.io.metadata import COLOURS, Metadata, as_unicode
from gpunoise.io.places import Place
from gpunoise.io.scene import Scene, scene_of_file
from gpunoise.io.writer import Writer, sidecars

_COLOURS = {
    "LA": ("gray", "alpha"),
    "RGB": ("red", "green", "blue"),
    "RGBA": ("red", "green", "blue", "alpha"),
    "CMYK": ("cyan", "magenta", "yellow", "black"),
}
_CARRIED = ("exif", "icc_profile", "dpi", "xmp", "comment", "transparency")


def _world_file(path: Path) -> Path:
    return path.with_suffix(".pgw" if path.suffix.lower() == ".png" else ".jgw")


def read(path: Path, variable: str | None, channel_axis: int | None) -> Scene:
    try:
        with Image.open(path, formats=("PNG", "JPEG")) as picture:
            if picture.mode in ("P", "PA"):
                raise ValueError("it holds palette indices; convert it to RGB")
            # Pillow would keep only the high byte of each value.
            if picture.mode != "I;16" and ";16" in str(picture.tile[0][3]):
                raise ValueError("it has 16 bits in several channels; save it as a TIFF")
            if picture.format == "PNG" and getattr(picture, "n_frames", 1) > 1:
                raise ValueError("it is animated; save its frames as a TIFF stack")
            pixels = np.atleast_3d(np.asarray(picture))
            fields = {key: str(text) for key, text in getattr(picture, "text", {}).items()}
            carried = {key: picture.info[key] for key in _CARRIED if key in picture.info}
            bands = {COLOURS: _COLOURS[picture.mode]} if picture.mode in _COLOURS else {}
        files, place = (path,), None
        if (world := _world_file(path)).is_file():
            a, d, b, e, x, y = map(float, world.read_text("utf-8-sig").split())
            place = Place(transform=(a, b, x - (a + b) / 2, d, e, y - (d + e) / 2))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read the picture {path}: {error}.") from None
    key = carried.get("transparency")
    mask = (pixels == key).all(axis=2, keepdims=True) if isinstance(key, tuple) else None
    metadata = Metadata(fields, bands, key if isinstance(key, int) else None, None, place, "bip")
    return scene_of_file(
        pixels,
        metadata,
        mask=mask,
        format="picture",
        files=(*files, world) if place else files,
        layout=carried,
    )


class PictureWriter(Writer):
    dtypes = ("uint8", "uint16")

    def __init__(self, path: Path, scene: Scene) -> None:
        super().__init__(path, scene)
        self.files = [*sidecars(path), _world_file(path), path]
        self.is_png, bands = path.suffix.lower() == ".png", scene.shape[2]
        cmyk = scene.metadata.bands.get(COLOURS) == _COLOURS["CMYK"]
        self.mode = "CMYK" if cmyk else {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}.get(bands)
        if scene.dtype != np.uint8:
            self.mode = "I;16" if bands == 1 else None
        if self.mode not in (
            ("L", "I;16", "LA", "RGB", "RGBA") if self.is_png else ("L", "RGB", "CMYK")
        ):
            kinds = "1 to 4 bands of uint8, or 1 of uint16" if self.is_png else "1 or 3 of uint8"
            raise ValueError(
                f"{path.name} cannot hold {bands} {'CMYK ' * cmyk}bands of {scene.dtype}, only "
                f"{kinds}. Choose another format, such as .tif."
            )
        self.place = scene.metadata.place.resolved() if scene.metadata.place else Place()
        self.options: dict[str, Any] = dict(scene.layout_of("picture") or {})
        if scene.origin and scene.origin.shape[2] != bands:
            self.options = {
                key: self.options[key] for key in ("exif", "dpi") if key in self.options
            }
        if not self.is_png:
            self.options.pop("transparency", None)
        elif (
            scene.nodata is not None
            and bands == 1
            and scene.nodata in range(1 << 8 * scene.dtype.itemsize)
        ):
            self.options["transparency"] = int(scene.nodata)

    def lost(self) -> list[str]:
        held = [*self.scene.metadata.fields] if self.is_png else []
        held += ["no-data value", "mask"] * ("transparency" in self.options)
        held += ["map coordinates"] * bool(self.place.transform)
        lost = [name for name in self.lost_without_metadata() if name not in held]
        return lost + ["the coordinate system"] * bool(self.place.transform and self.place.crs)

    def finish(self, files: Sequence[Path], scene: Scene) -> None:
        pixels = np.ascontiguousarray(scene.data[...], scene.dtype.newbyteorder("<"))
        picture = Image.frombytes(self.mode or "", pixels.shape[1::-1], pixels.tobytes())
        if self.is_png:
            texts = PngImagePlugin.PngInfo()
            for key, text in scene.metadata.fields.items():
                texts.add_text(key.encode("latin-1", "replace")[:79], as_unicode(text))
            picture.save(files[-1], "PNG", pnginfo=texts, **self.options)
        else:
            warnings.warn(
                f"JPEG is lossy, so {self.path.name} has small errors of its own. PNG has none.",
                stacklevel=2,
            )
            picture.save(files[-1], "JPEG", quality=100, subsampling=0, **self.options)
        if self.place.transform:
            a, b, c, d, e, f = self.place.transform
            numbers = a, d, b, e, c + (a + b) / 2, f + (d + e) / 2
            files[-2].write_text("".join(f"{number!r}\n" for number in numbers))


WRITER = PictureWriter
