"""A TIFF with a page for each band, as ImageJ, OME and tifffile write them."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io import metadata as names
from gpunoise.io.axes import Axes
from gpunoise.io.lazy import LazyArray, Window, as_range, window_shape
from gpunoise.io.libraries import reading, require
from gpunoise.io.metadata import Metadata, spelled
from gpunoise.io.rasters import RasterArray
from gpunoise.io.raw import RawArray, check_length
from gpunoise.io.scene import Scene, scene_of_file

tifffile = require("tifffile", "TIFF stacks")

_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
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
    axis: str
    """tifffile's letter for what the pages are."""


class _Pages(LazyArray):
    """Compressed pages, which GDAL decodes a block at a time."""

    def __init__(self, path: Path, offsets: list[int], series: Any, axes: Axes) -> None:
        self.path, self.offsets, self.axes = path.absolute(), offsets, axes
        self.page_shape = series.shape[-2], series.shape[-1], 1
        self.shape = axes.scene_shape((len(offsets), *series.shape[-2:]))
        self.chunk_shape = axes.scene_shape((1, *series.keyframe.chunks[-2:]))
        self.dtype = np.dtype(series.dtype).newbyteorder("=")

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
                series = file.series
                pages = [page for part in series for page in part.pages]
                if complaints.errors or None in pages:
                    raise ValueError([*complaints.errors, "pages are missing"][0])
            return _scene(path, file, pages, channel_axis)
    finally:
        tifffile.logger().removeHandler(complaints)


def _scene(path: Path, file: Any, pages: list[Any], channel_axis: int | None) -> Scene:
    series, first = file.series[0], file.pages.first
    alike = all((page.shape, page.dtype) == (first.shape, first.dtype) for page in pages)
    if not alike or first.samplesperpixel > 1 or len(series.shape) > 3:
        shapes = ", ".join(f"{part.shape} {part.dtype}" for part in file.series[:5])
        raise ValueError(
            f"The pages of {path} make no cube: they have the shape {shapes}. Save one grey page "
            "for each band."
        )
    whole = len(file.series) == 1
    shape = (math.prod(series.shape[:-2]) if whole else len(pages), *first.shape)
    # tifffile makes a page of each row, when it is given (rows, cols, bands).
    if channel_axis is None and series.axes[0] == "Q" and shape[0] > min(shape[1:]):
        raise ValueError(
            f"{path} has the shape {shape}, and does not say which axis has the bands. Pass "
            "channel_axis=0 if its pages are the bands, or channel_axis=-1 if these come last."
        )
    axes = Axes.of_shape(shape, channel_axis or 0)
    values: LazyArray
    if whole and series.dataoffset is not None:
        stored = np.dtype(series.dtype).newbyteorder(file.byteorder)
        raw = RawArray(path, axes.scene_shape(shape), stored, axes.order, series.dataoffset)
        values = check_length(raw, path, "its header")
    else:
        values = _Pages(path, [page.offset for page in pages], series, axes)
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
    layout = StackLayout(options, series.kind, series.axes[0] if whole else "I")
    metadata = Metadata(fields, bands, nodata, interleave=axes.interleave)
    return scene_of_file(values, metadata, axes, format="TIFF", files=(path,), layout=layout)


def save(path: Path, scene: Scene, layout: StackLayout) -> None:
    axes, metadata = scene.axes, scene.metadata
    shape = axes.stored(scene.shape, 1)
    options = dict(layout.options)
    if layout.kind == "imagej" and scene.dtype.name in _IMAGEJ_TYPES:
        labels = {"Labels": metadata.bands[names.NAMES]} if names.NAMES in metadata.bands else {}
        notes = {**metadata.fields, **labels, "axes": layout.axis.replace("I", "Z") + "YX"}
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
        options["metadata"] = {} if layout.kind == "shaped" else None
    if scene.nodata is not None:
        options["extratags"] = [("GDAL_NODATA", "s", 0, spelled(scene.nodata), False)]
    if not options.get("imagej"):
        options["bigtiff"] = math.prod(shape) * scene.dtype.itemsize > 2**32 - 2**26

    def page(number: int) -> HostArray:
        window = [slice(None)] * 3
        window[axes.order[0]] = slice(number, number + 1)
        return np.ascontiguousarray(axes.to_stored(scene.data[tuple(window)])[0])

    pages = map(page, range(shape[0]))
    tifffile.imwrite(
        path, pages, shape=shape, dtype=scene.dtype, photometric="minisblack", **options
    )
