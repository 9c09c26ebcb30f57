"""HDF-EOS5's StructMetadata: a text with the dimensions and corners of each grid and swath."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gpunoise.io.axes import Axes
from gpunoise.io.containers.geo.edits import Cut, Edits, Found, crs_near
from gpunoise.io.containers.tree import Tree, base_name
from gpunoise.io.places import Place

_PART_LENGTH = 32000
"""A longer text goes on in StructMetadata.1 and so on."""
_STRUCTURE = re.compile(r"\bGROUP=((?:GRID|SWATH)_\d+)\b.*?END_GROUP=\1\b", re.DOTALL)
_FIELD = re.compile(r'FieldName="([^"]*)"(?:(?!FieldName).)*?\bDimList=\(([^)]*)\)', re.DOTALL)
_CORNERS = ("UpperLeftPointMtrs", "LowerRightMtrs")
_NUMBER = r" *(-?\d+\.?\d*(?:[eE][-+]?\d+)?) *"


class _Structure(NamedTuple):
    """One grid or swath."""

    text: str

    def value(self, key: str) -> str:
        found = re.search(rf'\b{key}="?([^"\n]*)', self.text)
        return found[1].strip() if found else ""

    def holds(self, name: str) -> bool:
        own = self.value("(?:Grid|Swath)Name")
        return re.match(rf"HDFEOS/\w+/{re.escape(own)}" + "/" * bool(own), name) is not None

    def fields(self, tree: Tree) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Its variables with their dimensions, where the sizes that it states are theirs."""
        listed = {name: re.findall(r'"([^"]*)"', dims) for name, dims in _FIELD.findall(self.text)}
        for name, variable in tree.variables.items():
            dims = tuple(listed.get(base_name(name), ()))
            if dims and self.holds(name) and tuple(map(self.size, dims)) == variable.shape:
                yield name, dims

    def size(self, dim: str) -> int | None:
        found = re.search(_size_of(dim), self.text)
        return int(found[2]) if found else None

    @property
    def in_degrees(self) -> bool:
        return self.value("Projection").endswith("GCTP_GEO")

    def transform(self) -> tuple[float, ...] | None:
        """The corners are the outer ones of the first pixel and of the last."""
        corners = [re.fullmatch(rf"\({_NUMBER},{_NUMBER}\)", self.value(key)) for key in _CORNERS]
        rows, cols = self.size("YDim"), self.size("XDim")
        if not (all(corners) and rows and cols) or self.value("GridOrigin")[-2:] not in ("", "UL"):
            return None
        numbers = [float(number) for corner in corners if corner for number in corner.groups()]
        left, top, right, bottom = map(_unpacked, numbers) if self.in_degrees else numbers
        return (right - left) / cols, 0.0, left, 0.0, (bottom - top) / rows, top

    def crs(self) -> str | None:
        zone = self.value("ZoneCode")
        utm = self.value("Projection").endswith("UTM") and re.fullmatch(r"-?\d+", zone)
        if utm and self.value("SphereCode") == "12":  # WGS 84; a southern zone is negative
            return f"EPSG:{32600 + 100 * (int(zone) < 0) + abs(int(zone))}"
        return "EPSG:4326" if self.in_degrees else None


def _size_of(dim: str) -> str:
    """Stated in a dimension's own object, or as in XDim=846."""
    return rf'(DimensionName="{re.escape(dim)}"\s+Size=|\b{re.escape(dim)}=)(\d+)'


def _unpacked(angle: float) -> float:
    """Degrees from DDDMMMSSS.SS."""
    degrees, rest = divmod(abs(angle), 1e6)
    return math.copysign(degrees + rest // 1e3 / 60 + rest % 1e3 / 3600, angle)


def _packed(angle: float) -> float:
    minutes, seconds = divmod(round(abs(angle) * 3600, 6), 60)
    return math.copysign(minutes // 60 * 1e6 + minutes % 60 * 1e3 + seconds, angle)


def _parts(tree: Tree) -> list[str]:
    found = (name for name in tree.variables if re.search(r"StructMetadata.\d+$", name))
    return sorted((n for n in found if tree.variables[n].is_text), key=lambda n: (len(n), n))


def _text(tree: Tree) -> str:
    return "".join(tree.variables[name].text() for name in _parts(tree))


def _structures(text: str) -> list[_Structure]:
    return [_Structure(found[0]) for found in _STRUCTURE.finditer(text)] or [_Structure(text)]


def with_names(tree: Tree) -> Tree:
    """`tree` with the dimensions that the text lists for its variables."""
    for structure in _structures(_text(tree)):
        fields = [(name, tree.variables[name], dims) for name, dims in structure.fields(tree)]
        tree = tree.with_variables(
            {n: replace(v, dims=dims) for n, v, dims in fields if not any(v.dims)}
        )
    return tree


def place_of(tree: Tree, name: str, axes: Axes) -> Found:
    shape = axes.spatial(tree.variables[name].shape)
    for structure in _structures(_text(tree)):
        fits = structure.holds(name) and (structure.size("YDim"), structure.size("XDim")) == shape
        if fits and (transform := structure.transform()):
            return Place(crs_near(tree, name) or structure.crs(), transform), set(_parts(tree))
    return Place(), set()


def moved(cut: Cut) -> Edits:
    text, edits = _text(cut.source), Edits()
    for structure in _structures(text) if text else ():
        resized, lost = _resized(structure, cut)
        text = text.replace(structure.text, resized)
        if lost:
            edits[_parts(cut.source)[0], _CORNERS[0]] = None
    for number, name in enumerate(parts := _parts(cut.source), 1):
        piece = text[
            (number - 1) * _PART_LENGTH : number * _PART_LENGTH if number < len(parts) else None
        ]
        edits = {(name, None): cut.source.variables[name].with_value(piece)} | edits
    return edits


def _resized(structure: _Structure, cut: Cut) -> tuple[str, bool]:
    """Its text for the window, and whether that has lost its corners."""
    whole = cut.axes.spatial(cut.source.variables[cut.name].shape)
    before, sizes = (structure.size("YDim"), structure.size("XDim")), {}
    if structure.holds(cut.name) and before == whole:
        sizes = {"YDim": len(cut.rows), "XDim": len(cut.cols)}
    for name, dims in structure.fields(cut.source):
        shapes = zip(
            dims, cut.source.variables[name].shape, cut.tree.variables[name].shape, strict=True
        )
        sizes |= {dim: new for dim, old, new in shapes if new != old}
    text = structure.text
    for dim, size in sizes.items():
        text = re.sub(_size_of(dim), rf"\g<1>{size}", text)
    if not (cut.is_cropped and sizes.keys() & {"YDim", "XDim"} and structure.value(_CORNERS[0])):
        return text, False
    corners = ["DEFAULT"] * 2  # the format's word for none
    if transform := structure.transform():
        # A finer grid of the same ground was cut at a multiple of the window.
        width, height = (
            transform[at] * (before[axis] or 0) / whole[axis] for at, axis in ((0, 1), (4, 0))
        )
        for at, (row, col) in enumerate((cut.corner, (cut.rows.stop, cut.cols.stop))):
            point = transform[2] + width * col, transform[5] + height * row
            x, y = map(_packed, point) if structure.in_degrees else point
            corners[at] = f"({x:.6f},{y:.6f})"
    for key, corner in zip(_CORNERS, corners, strict=True):
        text = re.sub(rf"(\b{key}=)[^\n]*", rf"\g<1>{corner}", text)
    return text, transform is None
