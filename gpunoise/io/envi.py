"""ENVI: raw values in BSQ, BIL or BIP order, and a header of text beside them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io import envi_names, tiff
from gpunoise.io.axes import INTERLEAVES
from gpunoise.io.envi_fields import UNSUPPORTED, fields_of, metadata_of
from gpunoise.io.envi_header import Header
from gpunoise.io.lazy import STRIP_BYTES
from gpunoise.io.metadata import NAMES, Metadata, as_number, split_list
from gpunoise.io.raw import RawArray, check_length
from gpunoise.io.scene import Scene, check_band_count, scene_of_file
from gpunoise.io.writer import Writer, sidecars

_CODES = {
    **{"uint8": 1, "int16": 2, "uint16": 12, "int32": 3, "uint32": 13},
    **{"int64": 14, "uint64": 15, "float32": 4, "float64": 5},
}
_TYPES = {code: name for name, code in _CODES.items()} | {6: "complex64", 9: "complex128"}


@dataclass(frozen=True)
class _Layout:
    header: Header
    values: RawArray


def read(path: Path, variable: str | None, channel_axis: int | None) -> Scene:
    """The header gives the axes, so `channel_axis` plays no part."""
    header_path = path if envi_names.is_header(path) else envi_names.header_beside(path)
    if header_path is None:
        raise FileNotFoundError(
            f"{path} has no ENVI header. Put {path.with_suffix('.hdr').name} beside it."
        )
    header = Header.load(header_path)
    if header.describes_tiff and (picture := envi_names.tiff_beside(header_path)):
        return tiff.read(picture, variable, channel_axis)
    _check_kind(header, header_path)
    values, interleave = _values(header, header_path)
    data_path = _data_of(path, values) if path == header_path else path
    values.path = data_path.absolute()
    check_length(values, data_path, header_path.name)
    check_band_count(values.shape[2], header_path)
    spare = data_path.stat().st_size - values.offset - values.nbytes
    if spare >= max(values.nbytes // max(values.shape), 1024):
        warnings.warn(
            f"{data_path} holds {spare:,} bytes more than its header describes, which are left "
            "out. Check the header's sizes and data type.",
            stacklevel=3,
        )
    return scene_of_file(
        values,
        replace(metadata_of(header, header_path, values.shape[2]), interleave=interleave),
        format="ENVI",
        files=(data_path, header_path),
        layout=_Layout(header, values),
    )


def read_library(data: Path, header_path: Path) -> tuple[HostArray, Metadata]:
    """(spectra, samples) of a spectral library, which has them as its lines and its samples."""
    header = Header.load(header_path)
    values = _values(header, header_path)[0]
    if values.shape[2] != 1 or values.dtype.kind == "c":
        raise ValueError(f"{header_path} describes an image. Give a spectral library, or a table.")
    values.path = data
    check_length(values, data, header_path.name)
    # Its one "band name" is the library's title.
    header = Header({key: value for key, value in header.fields.items() if key != NAMES})
    return values[:, :, 0], metadata_of(header, header_path, values.shape[1])


def _check_kind(header: Header, path: Path) -> None:
    kind = header.fields.get("file type", "").lower()
    if "classification" in kind:
        raise ValueError(f"{path} holds classes with a palette, not measurements. Give the cube.")
    if "library" in kind or "meta" in kind or "tif" in kind:
        raise ValueError(f"{path} describes a file of type {kind!r}. Give the image file itself.")
    for key in UNSUPPORTED:
        if any(entry not in ("", "0") for entry in split_list(header.fields.get(key, ""))):
            raise ValueError(f"{path} has {key}. Convert it with `gdal_translate -of ENVI` first.")


def _values(header: Header, path: Path) -> tuple[RawArray, str]:
    def integer(key: str, least: int, default: str = "") -> int:
        text = header.fields.get(key, "").partition(";")[0].strip("{} \n") or default
        if not text:
            raise ValueError(f"{path} lacks {key!r}. Add it, or copy the complete header again.")
        if not least <= (number := as_number(text)) < 2**63 or number != int(number):
            raise ValueError(f"{path} has {key} = {text!r}. It must be an integer from {least} up.")
        return int(number)

    shape = integer("lines", 1), integer("samples", 1), integer("bands", 1)
    code, byte_order = integer("data type", 1), integer("byte order", 0, "0")
    if code not in _TYPES:
        raise ValueError(f"{path} has data type = {code}. ENVI's are {sorted(_TYPES)}.")
    if byte_order > 1:
        raise ValueError(f"{path} has byte order = {byte_order}. It must be 0 or 1.")
    interleave = header.fields.get("interleave", "").partition(";")[0].strip("{} \n").lower()
    interleave = interleave or "bsq" * (shape[2] == 1)
    if interleave not in INTERLEAVES:
        raise ValueError(f"{path} has interleave = {interleave!r}. It must be bsq, bil or bip.")
    stored = np.dtype(_TYPES[code]).newbyteorder(">" if byte_order else "<")
    offset = integer("header offset", 0, "0")
    return RawArray(path, shape, stored, INTERLEAVES[interleave], offset), interleave


def _data_of(header: Path, values: RawArray) -> Path:
    found = envi_names.data_beside(header, values.offset + values.nbytes)
    if not found:
        raise FileNotFoundError(
            f"{header} has no data file, such as {header.with_suffix('.img').name}, beside it. "
            "Give the data file's name, or copy it there."
        )
    if len(found) > 1:
        raise ValueError(f"{header} fits {' and '.join(map(str, found))}. Give one of them.")
    return found[0]


class EnviWriter(Writer):
    dtypes = tuple(_CODES)

    def __init__(self, path: Path, scene: Scene) -> None:
        super().__init__(path, scene)
        self.source: _Layout | None = scene.layout_of("ENVI")
        inputs = scene.files
        self.interleave = scene.metadata.interleave or "bsq"
        if path.suffix[1:].lower() in INTERLEAVES:
            self.interleave = path.suffix[1:].lower()
        suffix = ".img"
        if self.source and inputs[0].suffix.lower() in envi_names.DATA_SUFFIXES:
            suffix = inputs[0].suffix
        elif self.source and inputs[0].name == inputs[1].stem:
            suffix = ""
        *old, data, header = envi_names.names_to_write(path, suffix, inputs)
        statistics = Path(f"{data}.enp"), Path(f"{data}.sta")
        self.files = [*old, *sidecars(data), *statistics, data, header]
        # A header inside the data file may describe the layout, so it stays only with that.
        self.offset = 0
        if self.source and scene.cut is None:
            before = self.source.values
            if (before.dtype, before.order) == (scene.dtype, INTERLEAVES[self.interleave]):
                self.offset = before.offset
        self.big_endian = bool(self.source and self.source.header.fields.get("byte order") == "1")
        self.header = self._header()

    def lost(self) -> list[str]:
        return super().lost() + ["mask"] * (self.scene.mask is not None)

    def place_for_values(self, files: Sequence[Path]) -> RawArray:
        stored = self.scene.dtype.newbyteorder(">" if self.big_endian else "<")
        order = INTERLEAVES[self.interleave]
        return RawArray(files[-2], self.scene.shape, stored, order, self.offset)

    def finish(self, files: Sequence[Path], scene: Scene) -> None:
        if self.source and self.offset:
            with self.source.values.path.open("rb") as source, files[-2].open("r+b") as target:
                for start in range(0, self.offset, STRIP_BYTES):
                    target.write(source.read(min(STRIP_BYTES, self.offset - start)))
        self.header.save(files[-1])

    def _header(self) -> Header:
        rows, cols, bands = self.scene.shape
        layout = {
            "samples": cols,
            "lines": rows,
            "bands": bands,
            "header offset": self.offset,
            "file type": "ENVI Standard",
            "data type": _CODES[self.scene.dtype.name],
            "interleave": self.interleave,
            "byte order": int(self.big_endian),
        }
        fields = {key: str(value) for key, value in layout.items()} | fields_of(self.scene.metadata)
        if not (self.source and self.scene.origin):
            return Header(fields)
        # What has not changed keeps its place and its spelling.
        own, before = self.source.header, fields_of(self.scene.origin.metadata)
        kept = {key: own.fields[key] for key in before if fields.get(key) == before[key]}
        ordered = {key: fields[key] for key in own.fields if key in fields}
        return Header(ordered | fields | kept, own.comments)


WRITER = EnviWriter
