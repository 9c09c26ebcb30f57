"""The directories of tags in a TIFF, which is also the form of a picture's EXIF.

GDAL neither shows nor writes tags that it does not know, so they are read and added here.
"""

import io
import struct
from collections.abc import Container, Iterable
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED = 1, 2, 3, 4, 5, 7
EXIF, GPS, _INTEROPERABILITY = 34665, 34853, 40965
_WIDTHS = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 1, 7: 1, 8: 2, 9: 4, 10: 4, 11: 4, 12: 8, 16: 8, 17: 8}
"""Of one number of each type. A rational has two."""
_RATIONALS = (5, 10)
_MOST_BYTES = 16 << 20


class Tag(NamedTuple):
    kind: int
    data: bytes
    """Little-endian."""

    @classmethod
    def of_numbers(cls, kind: int, *numbers: int) -> "Tag":
        return cls(kind, np.array(numbers, f"<u{_WIDTHS[kind]}").tobytes())

    def numbers(self) -> list[float]:
        """Of an unsigned type. A rational is one number, and 0 if it has no denominator."""
        values = np.frombuffer(self.data, f"<u{_WIDTHS[self.kind]}").tolist()
        pairs = zip(values[::2], values[1::2], strict=False)
        return (
            [top / (below or np.inf) for top, below in pairs] if self.kind == RATIONAL else values
        )


Directory = dict[int, "Tag | Directory | None"]
"""By code. None stands for a tag that is damaged, very large, or points elsewhere in its file."""


class _Form(NamedTuple):
    """A file's byte order, and whether it is a BigTIFF."""

    order: str
    big: bool

    @classmethod
    def of(cls, stream: IO[bytes]) -> "_Form":
        stream.seek(0)
        start = stream.read(4)
        return cls("<" if start[:2] == b"II" else ">", b"+" in start)

    @property
    def word(self) -> struct.Struct:
        """An offset. The one of the first directory lies a word into the file."""
        return struct.Struct(self.order + "IQ"[self.big])

    @property
    def tally(self) -> struct.Struct:
        """The number of a directory's entries."""
        return struct.Struct(self.order + "HQ"[self.big])

    @property
    def entry(self) -> struct.Struct:
        """Code, type, count, and the value or its offset."""
        return struct.Struct(self.order + ("HHI4s", "HHQ8s")[self.big])

    def swapped(self, kind: int, data: bytes) -> bytes:
        """Between this order and little-endian."""
        if self.order == "<":
            return data
        return np.frombuffer(data, f"u{_WIDTHS[kind]}").byteswap().tobytes()

    def follow(self, stream: IO[bytes], pointer: int) -> int:
        stream.seek(pointer)
        return self.word.unpack(stream.read(self.word.size))[0]

    def entries(self, stream: IO[bytes], offset: int) -> list[tuple[int, int, int, bytes]]:
        """Leaves `stream` at the pointer to the next directory."""
        stream.seek(offset)
        (count,) = self.tally.unpack(stream.read(self.tally.size))
        return [*self.entry.iter_unpack(stream.read(min(count, 0xFFFF) * self.entry.size))]


def read_directory(stream: IO[bytes], skipped: Container[int], offset: int = 0) -> Directory:
    """The tags but the `skipped` ones, of the first directory or of the one at `offset`."""
    form = _Form.of(stream)
    return _read(stream, form, offset or form.follow(stream, form.word.size), skipped, 0)


def _read(
    stream: IO[bytes], form: _Form, offset: int, skipped: Container[int], depth: int
) -> Directory:
    tags: Directory = {}
    for code, kind, count, value in form.entries(stream, offset):
        if code in skipped:
            continue
        tags[code], size = None, count * _WIDTHS.get(kind, 0) * (1 + (kind in _RATIONALS))
        try:
            if code in (EXIF, GPS, _INTEROPERABILITY) and depth < 2:
                inner = struct.unpack_from(form.order + "IQ"[kind > 13], value)[0]
                tags[code] = _read(stream, form, inner, (), depth + 1)
            elif kind in _WIDTHS and size <= _MOST_BYTES:
                if size > len(value):
                    stream.seek(form.word.unpack(value)[0])
                    value = stream.read(size)
                if len(value) >= size:
                    tags[code] = Tag(kind, form.swapped(kind, value[:size]))
        except (struct.error, OSError, ValueError, OverflowError):
            continue  # cameras write wrong offsets, which must not make the picture unreadable
    return tags


def _append(
    stream: IO[bytes], form: _Form, tags: Directory, entries: list[tuple[int, int, int, bytes]]
) -> int:
    """Write a directory of `entries` and `tags` at the end, without a next one, and tell where."""

    def end() -> int:
        stream.write(bytes(stream.seek(0, io.SEEK_END) % 2))  # offsets are even
        return stream.tell()

    known = {entry[0]: entry for entry in entries}
    for code, tag in tags.items():
        if isinstance(tag, dict) and code not in known:
            known[code] = (
                code,
                (LONG, 16)[form.big],
                1,
                form.word.pack(_append(stream, form, tag, [])),
            )
        elif isinstance(tag, Tag) and code not in known:
            value = form.swapped(tag.kind, tag.data)
            count = len(value) // (_WIDTHS[tag.kind] * (1 + (tag.kind in _RATIONALS)))
            if len(value) > form.word.size:
                value, data = form.word.pack(end()), value
                stream.write(data)
            known[code] = code, tag.kind, count, value
    offset = end()
    stream.write(form.tally.pack(len(known)))
    stream.writelines(form.entry.pack(*known[code]) for code in sorted(known))
    stream.write(form.word.pack(0))
    return offset


def add_to_pages(path: Path, directories: Iterable[Directory]) -> None:
    """Give each page of a TIFF the tags that it lacks. Its directory moves to the file's end."""
    with path.open("r+b") as stream:
        form = _Form.of(stream)
        pointer = form.word.size
        for tags in directories:
            if not (offset := form.follow(stream, pointer)):
                return
            entries, after = form.entries(stream, offset), stream.tell()
            if {code for code in tags if tags[code]} - {entry[0] for entry in entries}:
                following = form.follow(stream, after)
                offset = _append(stream, form, tags, entries)
                after = stream.tell() - form.word.size
                for position, value in ((after, following), (pointer, offset)):
                    stream.seek(position)
                    stream.write(form.word.pack(value))
            pointer = after


def as_exif(tags: Directory) -> bytes:
    """A TIFF with no picture, as PNG and JPEG carry it."""
    stream, form = io.BytesIO(b"II*\0\0\0\0\0"), _Form("<", False)
    offset = form.word.pack(_append(stream, form, tags, []))
    return b"Exif\0\0II*\0" + offset + stream.getvalue()[8:]
