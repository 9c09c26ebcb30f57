"""PNG and JPEG, through Pillow."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from gpunoise.io.metadata import COLOURS, Metadata, as_unicode, holds
from gpunoise.io.places import Place
from gpunoise.io.scene import Scene, scene_of_file
from gpunoise.io.writer import Writer, sidecars

_COLOURS = {
    "LA": ("gray", "alpha"),
    "RGB": ("red", "green", "blue"),
    "RGBA": ("red", "green", "blue", "alpha"),
    "CMYK": ("cyan", "magenta", "yellow", "black"),
}
_PNG_MODES = {(1, "uint16"): "I;16"} | {(len(m), "uint8"): m for m in ("L", "LA", "RGB", "RGBA")}
_JPEG_MODES = {(len(mode), "uint8"): mode for mode in ("L", "RGB", "CMYK")}
_OF_COLOURS = ("icc_profile", "transparency")
_CARRIED = ("exif", "dpi", "xmp", "comment", *_OF_COLOURS)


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
        self.is_png = path.suffix.lower() == ".png"
        self.mode, self.options = self._mode(), self._options()
        self.place = scene.metadata.place.resolved() if scene.metadata.place else Place()

    def _mode(self) -> str:
        bands, dtype = self.scene.shape[2], self.scene.dtype
        cmyk = self.scene.metadata.bands.get(COLOURS) == _COLOURS["CMYK"]
        modes = _PNG_MODES if self.is_png else _JPEG_MODES
        mode = modes.get((bands, dtype.name), "")
        if not mode or cmyk != (mode == "CMYK"):
            kinds = "1 to 4 bands of uint8, or 1 of uint16" if self.is_png else "1 or 3 of uint8"
            raise ValueError(
                f"{self.path.name} cannot hold {bands} {'CMYK ' * cmyk}bands of {dtype}, only "
                f"{kinds}. Choose another format, such as .tif."
            )
        return mode

    def _options(self) -> dict[str, Any]:
        scene, options = self.scene, dict(self.scene.layout_of("picture") or {})
        if scene.origin and scene.band_numbers != tuple(range(scene.origin.shape[2])):
            options = {key: options[key] for key in options if key not in _OF_COLOURS}
        if not self.is_png:
            options.pop("transparency", None)
        elif scene.nodata is not None and holds(scene.dtype, scene.nodata):
            keys = {1: int(scene.nodata), 3: (int(scene.nodata),) * 3}
            options |= {"transparency": keys[scene.shape[2]]} if scene.shape[2] in keys else {}
        return options

    def lost(self) -> list[str]:
        held = [*self.scene.metadata.fields] if self.is_png else []
        held += ["no-data value", "mask"] * ("transparency" in self.options)
        held += ["map coordinates"] * bool(self.place.transform)
        lost = [name for name in self.lost_without_metadata() if name not in held]
        return lost + ["the coordinate system"] * bool(self.place.transform and self.place.crs)

    def finish(self, files: Sequence[Path], scene: Scene) -> None:
        pixels = np.ascontiguousarray(scene.data[...], scene.dtype.newbyteorder("<"))
        picture = Image.frombytes(self.mode, pixels.shape[1::-1], pixels.tobytes())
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
