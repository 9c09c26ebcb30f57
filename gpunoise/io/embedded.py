"""What a TIFF or a picture embeds beside its metadata: EXIF, its colours and private tags.

TIFF has a tag for each, so that is the form in which they pass between the formats.
"""

import io
import struct
from dataclasses import dataclass, field
from typing import IO, Any

from gpunoise.io.tiff_directory import (
    BYTE,
    EXIF,
    GPS,
    RATIONAL,
    SHORT,
    UNDEFINED,
    Directory,
    Tag,
    as_exif,
    read_directory,
)

DESCRIPTION, _ORIENTATION, _XMP, _PROFILE = 270, 274, 700, 34675
_X_RESOLUTION, _Y_RESOLUTION, _UNIT = 282, 283, 296
_TRANSFER, _WHITE, _PRIMARIES = 301, 318, 319
_COLOUR_SPACE, _GAMMA = 40961, 42240
"""These two lie in the EXIF directory."""
_FIRST_PRIVATE, _COPYRIGHT = 32768, 33432

OF_LAYOUT = frozenset(
    [
        *range(254, 267), 273, *range(277, 282), 284, *range(288, 294), 297, 317,
        *range(320, 348), *range(512, 522), *range(529, 533), 32997, 32998, 50674,
        33550, 33922, 34264, 34735, 34736, 34737, 42112, 42113, 50844,
    ]
)  # fmt: skip
"""The tags that tell how values are stored, and GeoTIFF's and GDAL's. An output has its own."""
_POINTING = frozenset(
    [33560, *range(33628, 33632), 34361, 34362, 34412, 50740, *range(65420, 65460)]
)
"""Those of Olympus SIS, MetaMorph, FluoView, Zeiss LSM, DNG and NDPI, which hold offsets into
their own file or describe its pages, and would mislead a reader of another."""
_NAMES = {
    _ORIENTATION: "the orientation",
    _PROFILE: "the colour profile",
    _XMP: "XMP",
    GPS: "the GPS position",
    EXIF: "EXIF",
    _TRANSFER: "the transfer function",
    _WHITE: "the chromaticities",
    _PRIMARIES: "the chromaticities",
}
_PNG_UNIT = 100_000
"""PNG gives gamma and chromaticities in parts of this."""


@dataclass(frozen=True)
class Embedded:
    tags: Directory = field(default_factory=dict)

    @classmethod
    def of_tiff(cls, stream: IO[bytes], page: int = 0) -> "Embedded":
        """Of the first page, or of the one at the offset `page`. Its description is metadata."""
        tags = read_directory(stream, OF_LAYOUT | {DESCRIPTION}, page)
        return cls({code: None if code in _POINTING else tag for code, tag in tags.items()})

    @classmethod
    def of_picture(cls, info: dict[Any, Any]) -> "Embedded":
        """From Pillow's `info`."""
        tags: Directory = {}
        if exif := info.get("exif", b"").removeprefix(b"Exif\0\0"):
            try:
                tags = read_directory(io.BytesIO(exif), OF_LAYOUT)
            except (struct.error, ValueError, OverflowError):
                tags = {EXIF: None}
        for key, code, kind in (("icc_profile", _PROFILE, UNDEFINED), ("xmp", _XMP, BYTE)):
            if info.get(key):
                tags[code] = Tag(kind, info[key])
        if all(0 < dots < 4e6 for dots in info.get("dpi", (0,))):
            across, down = (_rationals(1000, dots) for dots in info["dpi"])
            tags |= {_X_RESOLUTION: across, _Y_RESOLUTION: down, _UNIT: Tag.of_numbers(SHORT, 2)}
        if len(points := info.get("chromaticity", ())) == 8:
            tags[_WHITE] = _rationals(_PNG_UNIT, *points[:2])
            tags[_PRIMARIES] = _rationals(_PNG_UNIT, *points[2:])
        colours: Directory = {_COLOUR_SPACE: Tag.of_numbers(SHORT, 1)} if "srgb" in info else {}
        if info.get("gamma"):  # EXIF has the display's exponent, and PNG its inverse
            colours[_GAMMA] = Tag.of_numbers(RATIONAL, _PNG_UNIT, round(info["gamma"] * _PNG_UNIT))
        return cls(tags | {EXIF: cls(tags)._exif | colours} if colours else tags)

    @property
    def _exif(self) -> Directory:
        inner = self.tags.get(EXIF)
        return inner if isinstance(inner, dict) else {}

    def _numbers(self, code: int) -> list[float]:
        tag = self.tags.get(code) or self._exif.get(code)
        return tag.numbers() if isinstance(tag, Tag) else []

    def beyond(self, kept: "Embedded") -> list[str]:
        """The names of what is here, matters to the picture and is not in `kept`."""
        codes = [code for code in self.tags if kept.tags.get(code) is None]
        if self._numbers(_ORIENTATION) == [1] and _ORIENTATION in codes:
            codes.remove(_ORIENTATION)
        if EXIF in codes and self._exif and self._exif.keys() <= {_GAMMA, _COLOUR_SPACE}:
            codes.remove(EXIF)
        names = [_NAMES[code] for code in codes if code in _NAMES]
        names += ["gamma"] * (_GAMMA in self._exif and _GAMMA not in kept._exif)
        private = [str(code) for code in codes if _is_private(code)]
        return [*dict.fromkeys(names)] + [f"the private tags {' '.join(private)}"] * bool(private)

    def without(self, *codes: int) -> "Embedded":
        return Embedded({code: tag for code, tag in self.tags.items() if code not in codes})

    def without_largest(self) -> "Embedded":
        """The colour profile does not count, since every format has room for it."""
        sizes = {
            code: len(as_exif({code: tag})) for code, tag in self.without(_PROFILE).tags.items()
        }
        return self.without(*sorted(sizes, key=sizes.__getitem__)[-1:])

    def still_true(self, same_bands: bool, same_type: bool) -> "Embedded":
        """Colours are those of all the bands in their order, and a transfer function has an entry
        for each value of the type."""
        kept = self if same_bands else self.without(_PROFILE, _WHITE, _PRIMARIES)
        return kept if same_bands and same_type else kept.without(_TRANSFER)

    def for_pillow(self) -> dict[str, Any]:
        """The options with which Pillow saves all of this in a PNG or a JPEG."""
        options: dict[str, Any] = {}
        for key, code in (("icc_profile", _PROFILE), ("xmp", _XMP)):
            if isinstance(tag := self.tags.get(code), Tag):
                options[key] = tag.data
        dots = self._numbers(_X_RESOLUTION) + self._numbers(_Y_RESOLUTION)
        per_inch = {2: 1, 3: 2.54}.get(int([*self._numbers(_UNIT), 2][0]))
        if per_inch and len(dots) == 2 and all(1 <= each * per_inch < 0xFFFF for each in dots):
            options["dpi"] = tuple(each * per_inch for each in dots)
        rest = self.without(_PROFILE, _XMP)
        if rest.tags.keys() - {_X_RESOLUTION, _Y_RESOLUTION, _UNIT}:
            options["exif"] = as_exif(rest.tags)
        return options

    def png_chunks(self) -> dict[bytes, bytes]:
        """PNG's own chunks for gamma and chromaticities, since its viewers look in no EXIF."""
        gamma = [1 / exponent for exponent in self._numbers(_GAMMA) if exponent]
        points = self._numbers(_WHITE) + self._numbers(_PRIMARIES)
        return {
            name: b"".join(min(round(n * _PNG_UNIT), 2**31 - 1).to_bytes(4) for n in numbers)
            for name, numbers, count in ((b"gAMA", gamma, 1), (b"cHRM", points, 8))
            if len(numbers) == count
        }


def _is_private(code: int) -> bool:
    return code >= _FIRST_PRIVATE and code not in _NAMES and code != _COPYRIGHT


def _rationals(below: int, *numbers: float) -> Tag:
    return Tag.of_numbers(RATIONAL, *(n for each in numbers for n in (round(each * below), below)))
