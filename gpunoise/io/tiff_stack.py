"""A TIFF with a page for each band, as ImageJ, OME and tifffile write them."""

import itertools
import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io import metadata as names
from gpunoise.io.axes import Axes, find_band_axis
from gpunoise.io.embedded import Embedded
from gpunoise.io.lazy import Buffers, LazyArray, Window, as_range, window_shape
from gpunoise.io.libraries import reading, require
from gpunoise.io.metadata import HISTORY, Metadata, as_unicode, spelled
from gpunoise.io.rasters import RasterArray, gdal_buffers
from gpunoise.io.raw import RawArray, check_length
from gpunoise.io.scene import Scene, scene_of_file
from gpunoise.io.tiff_directory import add_to_pages

tifffile = require("tifffile", "TIFF stacks")

_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
_OF_IMAGEJ = (50838, 50839)
"""The tags with its labels, which are written anew."""
_IMAGEJ_OWN = (
    "ImageJ",
    "images",
    "channels",
    "slices",
    "frames",
    "hyperstack",
    "Labels",
    "min",
    "max",
)


@dataclass(frozen=True)
class StackLayout:
    options: dict[str, Any]
    """For tifffile's `imwrite`."""
    kind: str
    axes: str
    """tifffile's letters for what the pages, their rows and their columns are."""
    offsets: list[int]
    """Of the pages' directories. ImageJ writes only the first for a large stack."""


class _Pages(LazyArray):
    """Compressed pages, which GDAL decodes a block at a time."""

    def __init__(self, path: Path, offsets: list[int], first: Any, axes: Axes) -> None:
        self.path, self.offsets, self.axes = path.absolute(), offsets, axes
        self.page_shape = first.shape[0], first.shape[1], 1
        self.shape = axes.scene_shape((len(offsets), *first.shape))
        self.chunk_shape = axes.scene_shape((1, *first.chunks[-2:]))
        self.dtype = np.dtype(first.dtype).newbyteorder("=")

    @property
    def buffers(self) -> Buffers:
        return gdal_buffers(self.chunk_bytes).plus(copies=2)

    def read(self, window: Window) -> HostArray:
        pages, down, across = block = self.axes.stored(window, slice(None))
        values = np.empty(window_shape(block), self.dtype)
        for plane, page in zip(values, as_range(pages), strict=True):
            array = RasterArray(self.path, self.page_shape, self.dtype, page=self.offsets[page])
            plane[...] = array[down, across, 0]
        return np.ascontiguousarray(self.axes.to_scene(values))


class _Complaints(logging.Handler):
    """tifffile only logs that pages are missing, and goes on without them."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.errors: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            self.errors.append(record.getMessage())


def read(path: Path, channel_axis: int | None) -> Scene:
    complaints = _Complaints()
    tifffile.logger().addHandler(complaints)
    try:
        with reading(path):
            file = tifffile.TiffFile(path)
        with file:
            with reading(path):
                series = _without_thumbnails(file.series)
                pages = [page for part in series for page in part.pages]
                if complaints.errors or None in pages:
                    raise ValueError([*complaints.errors, "pages are missing"][0])
            return _scene(path, file, series, pages, channel_axis)
    finally:
        tifffile.logger().removeHandler(complaints)


def _without_thumbnails(series: list[Any]) -> list[Any]:
    """Pages of at most half the largest one's height and width are previews."""
    sides = [np.array([part.keyframe.imagelength, part.keyframe.imagewidth]) for part in series]
    largest = max(sides, key=math.prod)
    return [part for part, own in zip(series, sides, strict=True) if (2 * own > largest).any()]


def _scene(
    path: Path, file: Any, parts: list[Any], pages: list[Any], channel_axis: int | None
) -> Scene:
    series, first, whole = parts[0], parts[0].keyframe, len(parts) == 1
    alike = all((page.shape, page.dtype) == (first.shape, first.dtype) for page in pages)
    long = "".join(name for name, size in zip(series.axes, series.shape, strict=True) if size > 1)
    if not alike or first.samplesperpixel > 1 or len(long) > 1 + sum(n > 1 for n in first.shape):
        shapes = ", ".join(f"{part.shape} {part.axes} {part.dtype}" for part in parts[:5])
        raise ValueError(
            f"The pages of {path} make no cube: they have the shape {shapes}. Save one grey page "
            "for each band."
        )
    shape = (series.size // first.size if whole else len(pages), *first.shape)
    letters = long if whole and len(long) == 3 else "IYX"
    # tifffile makes a page of each row, when it is given (rows, cols, bands).
    if channel_axis is None and letters[0] == "Q" and shape[0] > min(shape[1:]):
        raise ValueError(
            f"{path} has the shape {shape}, and does not say which axis has the bands. Pass "
            "channel_axis=0 if its pages are the bands, or channel_axis=-1 if these come last."
        )
    if channel_axis is None:
        channel_axis = find_band_axis(shape, letters) or 0
    axes, offsets = Axes.of_shape(shape, channel_axis), [page.offset for page in pages]
    values: LazyArray
    if whole and series.dataoffset is not None:
        stored = np.dtype(series.dtype).newbyteorder(file.byteorder)
        raw = RawArray(path, axes.scene_shape(shape), stored, axes.order, series.dataoffset)
        values = check_length(raw, path, "its header")
    else:
        values = _Pages(path, offsets, first, axes)
    notes = dict(file.imagej_metadata or {})
    labels = notes.get("Labels")
    if file.is_ome:
        channels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"].get("Channel")
        labels = [c.get("Name", "") for c in channels] if isinstance(channels, list) else None
    named = isinstance(labels, list) and len(labels) == values.shape[2] and any(labels)
    bands = {names.NAMES: tuple(map(str, labels or ()))} if named else {}
    fields = {k: spelled(v) for k, v in notes.items() if k not in _IMAGEJ_OWN and np.isscalar(v)}
    if first.description and series.kind in ("generic", "uniform"):
        fields["description"] = first.description
    nodata = names.as_number(first.tags.valueof("GDAL_NODATA", "")) if 42113 in first.tags else None
    options = {"resolution": first.resolution, "resolutionunit": first.resolutionunit}
    options["compression"] = None if first.compression == 1 else "zlib"
    if file.is_ome:
        options["description"] = file.ome_metadata.encode()
    layout = StackLayout(options, series.kind, letters, offsets)
    metadata = Metadata(fields, bands, nodata, interleave=axes.interleave)
    with path.open("rb") as stream, reading(path):
        embedded = Embedded.of_tiff(stream, first.offset).without(*_OF_IMAGEJ)
    return scene_of_file(
        values, metadata, axes, format="TIFF", files=(path,), layout=layout, embedded=embedded
    )


def save(path: Path, scene: Scene, layout: StackLayout) -> None:
    axes, metadata = scene.axes, scene.metadata
    shape = axes.stored(scene.shape, 1)
    options, fields, tags = dict(layout.options), dict(metadata.fields), []
    if history := fields.pop(HISTORY, None):
        # The description belongs to ImageJ or OME. GDAL's tag is free, and GDAL escapes twice.
        item = f'<Item name="{HISTORY}">{escape(escape(as_unicode(history)))}</Item>'
        tags.append(
            ("GDAL_METADATA", "s", 0, f"<GDALMetadata>{item}</GDALMetadata>".encode(), True)
        )
    if layout.kind == "imagej" and scene.dtype.name in _IMAGEJ_TYPES:
        labels = {"Labels": metadata.bands[names.NAMES]} if names.NAMES in metadata.bands else {}
        notes = {**fields, **labels, "axes": layout.axes[0].replace("I", "Z") + "YX"}
        options |= {"imagej": True, "metadata": notes}
    elif (
        layout.kind == "ome"
        and scene.cut is None
        and scene.origin
        and scene.dtype == scene.origin.dtype
    ):
        options |= {"metadata": None, "ome": False}
    elif layout.kind == "ome":
        channels = {"Channel": {"Name": metadata.bands[names.NAMES]}} if metadata.bands else {}
        options |= {"description": None, "ome": True, "metadata": {"axes": "CYX", **channels}}
    else:
        options["description"] = metadata.fields.get("description", "").encode() or None
        options["metadata"] = {"axes": layout.axes} if layout.kind == "shaped" else None
    if scene.nodata is not None:
        tags.append(("GDAL_NODATA", "s", 0, spelled(scene.nodata).encode(), False))
    if not options.get("imagej"):
        options["bigtiff"] = math.prod(shape) * scene.dtype.itemsize > 2**32 - 2**26

    def page(number: int) -> HostArray:
        window = [slice(None)] * 3
        window[axes.order[0]] = slice(number, number + 1)
        return np.ascontiguousarray(axes.to_stored(scene.data[tuple(window)])[0])

    pages = map(page, range(shape[0]))
    tifffile.imwrite(
        path,
        pages,
        shape=shape,
        dtype=scene.dtype,
        photometric="minisblack",
        extratags=tags,
        **options,
    )
    numbers = scene.cut[axes.order[0]] if scene.cut else range(shape[0])
    with scene.files[0].open("rb") as source:
        offsets = (layout.offsets[min(number, len(layout.offsets) - 1)] for number in numbers)
        own = (Embedded.of_tiff(source, offset).without(*_OF_IMAGEJ).tags for offset in offsets)
        # What describes the whole stack is on its first page, which may not have been selected.
        add_to_pages(path, itertools.chain([scene.embedded.tags | next(own)], own))
