"""GeoTIFF, and any other TIFF whose bands are the samples of one page."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.backend.threads import thread_count
from gpunoise.io import tiff_tags
from gpunoise.io.axes import INTERLEAVES
from gpunoise.io.embedded import Embedded
from gpunoise.io.envi_fields import metadata_of
from gpunoise.io.envi_header import Header
from gpunoise.io.envi_names import header_beside
from gpunoise.io.gdal import CACHE_BYTES, gdal
from gpunoise.io.lazy import STRIP_BYTES, blocks, reordered
from gpunoise.io.libraries import reading
from gpunoise.io.metadata import HISTORY, Metadata, history_key, holds
from gpunoise.io.palettes import is_grey_ramp
from gpunoise.io.places import Place
from gpunoise.io.rasters import RasterArray
from gpunoise.io.scene import Scene, scene_of_file
from gpunoise.io.tiff_directory import Tag, add_to_pages, read_directory
from gpunoise.io.writer import Writer, sidecars

_LOSSLESS = ("LZW", "DEFLATE", "ZSTD", "LZMA", "PACKBITS")
_SUBFILE_TYPE = 254
_THREADS_BYTES = 16 << 20
"""For the blocks that are compressed at once, each of which GDAL holds several times."""


@dataclass(frozen=True)
class _Layout:
    options: dict[str, Any]
    tags: tiff_tags.Tags


def read(path: Path, variable: str | None, channel_axis: int | None) -> Scene:
    with gdal() as rasterio:
        with reading(path):
            dataset = rasterio.open(path.absolute(), driver="GTiff")
        with dataset:
            _check_palette(path, dataset)
            _check_complete(path, dataset)
            # ImageJ writes only the first page's header for a large stack.
            imagej = re.search(
                r"^images=", dataset.tags().get("TIFFTAG_IMAGEDESCRIPTION", ""), re.M
            )
            several = _has_more_pages(dataset) or _begins_with_thumbnail(path)
            if not several and not (imagej and dataset.count == 1):
                return _scene(path, dataset)
            place, shape = Place.of_dataset(dataset), dataset.shape
            history = {key: text for key, text in dataset.tags().items() if key == HISTORY}
    from gpunoise.io import tiff_stack

    scene = tiff_stack.read(path, channel_axis)
    place = place if shape == scene.shape[:2] else None
    fields = {**scene.metadata.fields, **history}
    return replace(scene, metadata=replace(scene.metadata, fields=fields, place=place))


def _check_palette(path: Path, dataset: Any) -> None:
    # GDAL also makes up a palette for a grey picture in which zero is white.
    if dataset.colorinterp[0].name != "palette" or "MINISWHITE" in dataset.tags(
        ns="IMAGE_STRUCTURE"
    ):
        return
    if not is_grey_ramp([colour[:3] for colour in dataset.colormap(1).values()]):
        raise ValueError(f"{path} holds palette indices. Convert it to RGB.")


def _begins_with_thumbnail(path: Path) -> bool:
    """GDAL opens the first page, even if that is marked as a reduced copy of another."""
    with path.open("rb") as stream, reading(path):
        kind = read_directory(stream, range(_SUBFILE_TYPE + 1, 1 << 16)).get(_SUBFILE_TYPE)
    return isinstance(kind, Tag) and any(int(flags) & 1 for flags in kind.numbers())


def _has_more_pages(dataset: Any) -> bool:
    """Other than thumbnails. GDAL describes a page as in "Page 2 (640P x 480L x 1B)"."""
    widths = re.findall(r"\((\d+)P x", " ".join(dataset.tags(ns="SUBDATASETS").values()))
    return sum(int(width) >= dataset.width for width in widths) > 1


def _scene(path: Path, dataset: Any) -> Scene:
    tags = tiff_tags.Tags.of_dataset(dataset)
    shape = dataset.height, dataset.width, dataset.count
    interleave = "bip" if dataset.profile.get("interleave") == "pixel" else "bsq"
    fields, bands = tags.as_metadata()
    metadata = Metadata(fields, bands, dataset.nodata, None, Place.of_dataset(dataset), interleave)
    files: tuple[Path, ...] = path, *map(Path, dataset.files[1:])
    if (beside := header_beside(path)) and (notes := _envi_notes(beside, dataset.count)):
        nodata = notes.nodata if dataset.nodata is None else dataset.nodata
        metadata = replace(
            metadata,
            fields={**fields, **notes.fields},
            bands={**bands, **notes.bands},
            nodata=nodata,
            place=metadata.place or notes.place,
        )
        files = *files, beside
    masked = [flag.name for flag in dataset.mask_flag_enums[0]] == ["per_dataset"]
    values = RasterArray(path, shape, dataset.dtypes[0].replace("complex_int16", "complex64"))
    block = *dataset.block_shapes[0], dataset.count if interleave == "bip" else 1
    values.block_bytes = math.prod(block) * values.dtype.itemsize
    if "COMPRESSION" in dataset.tags(ns="IMAGE_STRUCTURE"):
        values.chunk_shape = block
    with path.open("rb") as stream, reading(path):
        embedded = Embedded.of_tiff(stream)
    return scene_of_file(
        values,
        metadata,
        mask=RasterArray(path, (*shape[:2], 1), bool, mask=True) if masked else None,
        format="TIFF",
        files=files,
        layout=_Layout(_options(dataset), tags),
        embedded=embedded,
    )


def _envi_notes(path: Path, bands: int) -> Metadata | None:
    try:
        header = Header.load(path)
    except ValueError:
        return None  # other programs have headers of that name too
    return metadata_of(header, path, bands) if header.describes_tiff else None


def _check_complete(path: Path, dataset: Any) -> None:
    """Find a cut file now, and not after an hour's work: its last block is nearly always last."""
    height, width = dataset.block_shapes[0]
    block = f"{(dataset.width - 1) // width}_{(dataset.height - 1) // height}"
    needed = sum(
        int(dataset.get_tag_item(f"BLOCK_{part}_{block}", "TIFF", bidx=dataset.count) or 0)
        for part in ("OFFSET", "SIZE")
    )
    if needed > (held := path.stat().st_size):
        raise ValueError(
            f"{path} holds {held:,} bytes, but its header describes {needed:,}. The file is cut "
            "short: copy the complete file again."
        )


def _options(dataset: Any) -> dict[str, Any]:
    """How the file is laid out. Lossy compression gives way to one that loses nothing."""
    structure, options = dataset.tags(ns="IMAGE_STRUCTURE"), dict[str, Any]()
    if dataset.profile.get("tiled"):
        height, width = dataset.block_shapes[0]
        if height % 16 == 0 and width % 16 == 0:
            options |= {"tiled": True, "blockysize": height, "blockxsize": width}
    if "MINISWHITE" in structure:
        options["photometric"] = "MINISWHITE"
    if compression := structure.get("COMPRESSION"):
        options["compress"] = compression if compression in _LOSSLESS else "DEFLATE"
        options["predictor"] = int(structure.get("PREDICTOR", 1))
    return options


class TiffWriter(Writer):
    def __init__(self, path: Path, scene: Scene) -> None:
        super().__init__(path, scene)
        with gdal():
            self.files = [*sidecars(path), path]
        layout = scene.layout_of("TIFF")
        self.source = layout if isinstance(layout, _Layout) else None
        self.stack = layout if self.source is None and scene.metadata.place is None else None
        self.gathering_order = scene.axes.order if self.stack else INTERLEAVES["bsq"]
        self.embedded = scene.embedded
        self.options = dict(self.source.options) if self.source else {}
        if self.options.get("predictor") == 3 and scene.dtype.kind != "f":
            self.options["predictor"] = 2
        if scene.shape[2] > 65535:
            raise ValueError(f"A TIFF cannot hold {scene.shape[2]} bands. Choose another format.")

    def _block_bytes(self) -> int:
        """Of a tile, or of a strip of one row."""
        scene = self.scene
        pixels = self.options.get("blockysize", 1) * self.options.get("blockxsize", scene.shape[1])
        return pixels * _bands_in_block(scene) * scene.dtype.itemsize

    def finishing_bytes(self) -> int:
        if self.stack:
            page = math.prod(self.scene.axes.stored(self.scene.shape, 1)[1:])
            return STRIP_BYTES + 3 * page * self.scene.dtype.itemsize
        return CACHE_BYTES + 3 * _THREADS_BYTES + 6 * max(self._block_bytes(), STRIP_BYTES // 2)

    def _tags(self) -> tiff_tags.Tags:
        """The source's own, if nothing but the history has changed."""
        scene, source = self.scene, self.source
        tags = tiff_tags.Tags.of_metadata(scene.metadata, scene.shape[2])
        if source is None:
            return tags
        before, key = Metadata(*source.tags.as_metadata()), history_key(scene.metadata.fields)
        before = before.with_history(self.history) if self.history else before
        if (scene.metadata.fields, scene.metadata.bands) == (
            before.fields,
            before.bands,
        ) and not scene.cut:
            history = {key: before.fields[key]} if self.history else {}
            return replace(
                source.tags, scene=source.tags.scene | {None: source.tags.scene[None] | history}
            )
        top, left = (scene.cut[0].start, scene.cut[1].start) if scene.cut else (0, 0)
        tags.add_domains(source.tags, top, left, scene.band_numbers)
        return tags

    def finish(self, files: Sequence[Path], scene: Scene) -> None:
        if self.stack:
            from gpunoise.io import tiff_stack

            return tiff_stack.save(files[-1], scene, self.stack)
        metadata, (rows, cols, bands), tags = scene.metadata, scene.shape, self._tags()
        usable = scene.nodata is not None and holds(scene.dtype, scene.nodata)
        profile = {
            "interleave": "pixel" if metadata.interleave == "bip" else "band",
            "photometric": "RGB" if tags.colours[:3] == ("red", "green", "blue") else "MINISBLACK",
            "nodata": scene.nodata if usable else None,
            "bigtiff": "IF_SAFER",
            "num_threads": max(1, min(thread_count(), _THREADS_BYTES // self._block_bytes())),
        } | self.options
        with gdal() as rasterio:
            with rasterio.open(
                files[-1], "w", "GTiff", cols, rows, bands, dtype=scene.dtype.name, **profile
            ) as dataset:
                tags.apply_to(dataset, rasterio)
                if metadata.place:
                    metadata.place.apply_to(dataset)
                _write_values(dataset, scene)
            # GDAL only logs a failure to flush.
            try:
                with rasterio.open(files[-1], driver="GTiff") as dataset:
                    _check_complete(files[-1], dataset)
            except ValueError:
                raise OSError("it came out incomplete") from None
        add_to_pages(files[-1], [self.embedded.tags])
        # What a TIFF cannot hold, such as an unusual projection, GDAL puts beside it.
        if (extra := sidecars(files[-1])[0]).exists():
            extra.rename(files[0])


def _bands_in_block(scene: Scene) -> int:
    return scene.shape[2] if scene.metadata.interleave == "bip" else 1


def _write_values(dataset: Any, scene: Scene) -> None:
    # A block that came in two parts would be compressed and stored twice.
    block = *dataset.block_shapes[0], _bands_in_block(scene)
    for rows, cols, bands in blocks(scene.shape, scene.dtype.itemsize, block):
        box = (rows.start, rows.stop), (cols.start, cols.stop)
        planes = reordered(scene.data[rows, cols, bands], (2, 0, 1), scene.dtype)
        dataset.write(planes, [*range(bands.start + 1, bands.stop + 1)], window=box)
        if scene.mask is not None and bands.start == 0:
            dataset.write_mask(~np.any(scene.mask[rows, cols], axis=2), window=box)


WRITER = TiffWriter
