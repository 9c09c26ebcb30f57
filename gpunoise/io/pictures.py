"""PNG and JPEG, through Pillow."""

import contextlib
import functools
import math
import re
import struct
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageMode, PngImagePlugin

from gpunoise.backend.arrays import HostArray
from gpunoise.io.embedded import Embedded
from gpunoise.io.lazy import STRIP_BYTES, Buffers, LazyArray, LoadedWhole, Window, strips
from gpunoise.io.metadata import COLOURS, Metadata, as_unicode, history_key, holds
from gpunoise.io.palettes import is_grey_ramp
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
_COMMENT, _XMP = "comment", "XML:com.adobe.xmp"
_OF_PNG_COLOURS = {"srgb", "gamma", "chromaticity"}
_LATE_CHUNKS = (b"tEXt", b"zTXt", b"iTXt", b"eXIf")
_MOST_IN_A_MARKER = 65500
"""Of the bytes of a JPEG's EXIF, XMP or comment."""


def _world_file(path: Path) -> Path:
    return path.with_suffix(".pgw" if path.suffix.lower() == ".png" else ".jgw")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with Image.open(path, formats=("PNG", "JPEG")) as picture:
            yield picture
    except (OSError, ValueError, SyntaxError, struct.error, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read the picture {path}: {error}.") from None


def read(path: Path, variable: str | None, channel_axis: int | None) -> Scene:
    with _opened(path) as picture:
        greys = _greys(picture)
        # Pillow would keep only the high byte of each value.
        if picture.mode != "I;16" and ";16" in str(picture.tile[0][3]):
            raise ValueError("it has 16 bits in several channels; save it as a TIFF")
        if picture.format == "PNG" and getattr(picture, "n_frames", 1) > 1:
            raise ValueError("it is animated; save its frames as a TIFF stack")
        info, fields = _notes(picture, path)
        mode, place = ImageMode.getmode(picture.mode), None
        if (world := _world_file(path)).is_file():
            a, d, b, e, x, y = map(float, world.read_text("utf-8-sig").split())
            place = Place(transform=(a, b, x - (a + b) / 2, d, e, y - (d + e) / 2))
    shape, dtype = (picture.height, picture.width, len(mode.bands)), np.dtype(mode.typestr)
    load = functools.partial(_load, path.absolute(), shape, dtype)
    scratch = _pillow_bytes(shape, dtype, picture.format == "JPEG" and "progressive" in info)
    pixels = LoadedWhole(
        load, shape, dtype, scratch, "Convert it to a TIFF, which is read in parts."
    )
    key = info.get("transparency")
    key = greys[key] if greys and isinstance(key, int) and key < len(greys) else key
    bands = {COLOURS: _COLOURS[picture.mode]} if picture.mode in _COLOURS else {}
    return scene_of_file(
        pixels,
        Metadata(fields, bands, key if isinstance(key, int) else None, None, place, "bip"),
        mask=_OfColour(pixels, key) if isinstance(key, tuple) else None,
        format="picture",
        files=(path, world) if place else (path,),
        layout={name: info[name] for name in ("exif", *_OF_PNG_COLOURS) if name in info}
        | {"transparency": key},
        embedded=Embedded.of_picture(info),
    )


def _greys(picture: Any) -> list[int]:
    """The grey of each index, if the picture has a palette."""
    if picture.mode != "P":
        return []
    colours = np.frombuffer(picture.palette.palette if picture.palette else b"", "u1").reshape(
        -1, 3
    )
    translucent = isinstance(picture.info.get("transparency"), bytes)
    if translucent or not is_grey_ramp(colours):
        raise ValueError("it holds palette indices; convert it to RGB")
    return colours[:, 1].tolist()


def _notes(picture: Any, path: Path) -> tuple[dict[Any, Any], dict[str, str]]:
    """Pillow's `info`, and the texts. Pillow would decode a PNG to reach those after its pixels."""
    info = dict(picture.info)
    if picture.format != "PNG":
        comment = info.get(_COMMENT, b"").decode(errors="surrogateescape")
        return info, {_COMMENT: comment} if comment else {}
    with path.open("rb") as file:
        file.seek(8)
        chunks = PngImagePlugin.PngStream(file)
        while (chunk := chunks.read())[0] != b"IEND":
            if chunk[0] in _LATE_CHUNKS:
                chunks.call(*chunk)
            file.seek(chunk[1] + chunk[2] + 4)
    texts = {key: str(text) for key, text in chunks.im_text.items() if key != _XMP}
    # A text may have any name, even one that Pillow uses for something else.
    info = {
        key: value for key, value in (info | chunks.im_info).items() if not isinstance(value, str)
    }
    return info, texts


def _load(path: Path, shape: tuple[int, int, int], dtype: np.dtype[Any]) -> HostArray:
    """In strips, since Pillow makes two more copies of whatever it hands to NumPy."""
    values = np.empty(shape, dtype)
    with _opened(path) as picture:
        for rows in strips(shape, dtype.itemsize, STRIP_BYTES // 4):
            strip = picture.crop((0, rows.start, shape[1], rows.stop))
            values[rows] = np.atleast_3d(
                np.asarray(strip.convert("L") if strip.mode == "P" else strip)
            )
    return values


def _pillow_bytes(shape: tuple[int, int, int], dtype: np.dtype[Any], progressive: bool) -> int:
    """Pillow has four bytes for a pixel of several bands, and libjpeg two for a coefficient."""
    per_pixel = (4 if shape[2] > 1 else dtype.itemsize) + 2 * shape[2] * progressive
    return STRIP_BYTES + shape[0] * shape[1] * per_pixel


class _OfColour(LazyArray):
    """True in the pixels that have a PNG's transparent colour."""

    def __init__(self, pixels: LoadedWhole, colour: tuple[int, ...]) -> None:
        self.pixels, self.colour = pixels, colour
        self.shape, self.dtype = (*pixels.shape[:2], 1), np.dtype(bool)

    @property
    def buffers(self) -> Buffers:
        return self.pixels.buffers.plus(copies=2)

    def read(self, window: Window) -> HostArray:
        return np.all(self.pixels[window[:2]] == self.colour, axis=2, keepdims=True)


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
        scene, source = self.scene, self.scene.layout_of("picture") or {}
        self.embedded = scene.embedded
        options = self.embedded.for_pillow()
        # The source's own bytes keep the offsets within a camera maker's notes true. Only a JPEG
        # needs more, to take what a PNG has in chunks.
        if source and (self.is_png or not source.keys() & _OF_PNG_COLOURS):
            options["exif"] = source.get("exif", b"")
        if not self.is_png:
            return self._fitting_jpeg(options)
        key = source.get("transparency") if scene.has_all_bands else None
        if scene.nodata is not None and holds(scene.dtype, scene.nodata):
            key = {1: int(scene.nodata), 3: (int(scene.nodata),) * 3}.get(scene.shape[2])
        return options if key is None else options | {"transparency": key}

    def _fitting_jpeg(self, options: dict[str, Any]) -> dict[str, Any]:
        while max(len(options.get(key, b"")) for key in ("exif", "xmp")) > _MOST_IN_A_MARKER:
            self.embedded = self.embedded.without_largest()
            options = self.embedded.for_pillow()
        comment = "\n".join(self._texts().values()).encode(errors="surrogateescape")
        return options | {_COMMENT: comment[-_MOST_IN_A_MARKER:]}

    def _texts(self) -> dict[str, str]:
        """A JPEG has one comment, which takes the history too."""
        fields = self.scene.metadata.fields
        keys = fields if self.is_png else (_COMMENT, history_key(fields))
        return {key: fields[key] for key in keys if key in fields}

    def finishing_bytes(self) -> int:
        shape, dtype = self.scene.shape, self.scene.dtype
        return math.prod(shape) * dtype.itemsize + _pillow_bytes(shape, dtype, False)

    def lost(self) -> list[str]:
        held = [*self._texts()]
        if self.embedded.tags:  # GDAL repeats these as fields, and they go into the EXIF
            held += [
                key for key in self.scene.metadata.fields if re.match("TIFFTAG_(?!IMAGED)", key)
            ]
        held += ["no-data value", "mask"] * ("transparency" in self.options)
        held += ["map coordinates"] * bool(self.place.transform)
        lost = [name for name in self.lost_without_metadata() if name not in held]
        return lost + ["the coordinate system"] * bool(self.place.transform and self.place.crs)

    def _png_info(self) -> Any:
        chunks, source = PngImagePlugin.PngInfo(), self.scene.layout_of("picture") or {}
        for name, data in self.embedded.png_chunks().items():
            chunks.add(name, data)
        if "srgb" in source:
            chunks.add(b"sRGB", bytes([source["srgb"]]))
        if "xmp" in self.options:
            chunks.add_itxt(_XMP, self.options["xmp"].decode(errors="replace"))
        for key, text in self._texts().items():
            chunks.add_text(key.encode("latin-1", "replace")[:79], as_unicode(text))
        return chunks

    def finish(self, files: Sequence[Path], scene: Scene) -> None:
        pixels = np.ascontiguousarray(scene.data[...], scene.dtype.newbyteorder("<"))
        picture = Image.frombytes(self.mode, pixels.shape[1::-1], pixels.data)
        if self.is_png:
            picture.save(files[-1], "PNG", pnginfo=self._png_info(), **self.options)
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
