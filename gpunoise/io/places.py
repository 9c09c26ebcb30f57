"""Where a scene lies on the ground. GDAL translates to and from ENVI's way of saying it."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpunoise.io.gdal import gdal

ENVI_KEYS = ("map info", "projection info", "coordinate system string", "geo points", "rpc info")

_TINY_HEADER = "ENVI\nsamples = 2\nlines = 2\nbands = 1\ndata type = 1\ninterleave = bsq\n"


@dataclass(frozen=True)
class Place:
    """Either in GDAL's terms, or as the `envi` fields of a header, which `resolved` translates."""

    crs: str | None = None
    """WKT, or a code such as "EPSG:4326". It overrules the one that `envi` implies."""
    transform: tuple[float, ...] | None = None
    """(a, b, c, d, e, f): a pixel's corner is at x = a col + b row + c, y = d col + e row + f."""
    points: tuple[tuple[float, ...], ...] = ()
    """Ground control points, as (row, col, x, y, z)."""
    rpcs: Mapping[str, str] = field(default_factory=dict)
    envi: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of_dataset(cls, dataset: Any) -> "Place | None":
        points, points_crs = dataset.gcps
        crs = dataset.crs or points_crs
        place = cls(
            crs.to_wkt() if crs else None,
            None if dataset.transform.is_identity else tuple(dataset.transform)[:6],
            tuple((point.row, point.col, point.x, point.y, point.z or 0.0) for point in points),
            dataset.tags(ns="RPC"),
        )
        return None if place == cls() else place

    def apply_to(self, dataset: Any) -> None:
        """Give this place to a rasterio dataset that is being written."""
        place = self.resolved()
        with gdal() as rasterio:
            crs = rasterio.CRS.from_user_input(place.crs) if place.crs else rasterio.CRS()
            if place.transform:
                dataset.transform = rasterio.Affine(*place.transform)
            if place.points and not place.transform:
                point = rasterio.control.GroundControlPoint
                dataset.gcps = [point(*numbers) for numbers in place.points], crs
            elif place.crs:
                dataset.crs = crs
            if place.rpcs:
                dataset.update_tags(ns="RPC", **place.rpcs)

    def resolved(self) -> "Place":
        if not self.envi:
            return self
        text = _TINY_HEADER + "".join(f"{key} = {value}\n" for key, value in self.envi.items())
        with _envi_in_memory(text) as (rasterio, data, _), rasterio.open(data.name) as dataset:
            place = Place.of_dataset(dataset) or Place()
        return replace(place, crs=self.crs or place.crs)

    def envi_fields(self) -> Mapping[str, str]:
        if self.envi:
            return self.envi
        with _envi_in_memory(_TINY_HEADER) as (rasterio, data, header):
            with rasterio.open(data.name, "r+") as dataset:
                replace(self, rpcs={}).apply_to(dataset)
            lines = header.read().decode(errors="replace").replace(",\n", ",").replace("{\n", "{")
        pairs = (line.partition(" = ")[::2] for line in lines.splitlines())
        fields = {key: value for key, value in pairs if key in ENVI_KEYS}
        if self.rpcs:
            numbers = " ".join(self.rpcs[key] for key in _RPC_ORDER).split()
            fields["rpc info"] = "{" + ", ".join([*numbers, "0", "0", "1"]) + "}"
        if self.transform:
            kept = Place(envi=fields).resolved().transform or (1, 0, 0, 0, 1, 0)
            if not np.allclose(kept, self.transform, rtol=1e-9, atol=1e-6 * abs(kept[0])):
                warnings.warn(
                    "An ENVI header cannot hold this sheared or mirrored grid, so its map "
                    "coordinates are left out. Write a GeoTIFF to keep them.",
                    stacklevel=2,
                )
                fields.pop("map info", None)
        return fields

    def in_words(self) -> str:
        if self.envi:
            return self.envi.get("map info", ", ".join(self.envi)).strip("{}")
        name = self.crs and (self.crs.split('"')[1] if '"' in self.crs else self.crs)
        a, b, _, d, e, _ = self.transform or (0,) * 6
        pixels = self.transform and f"pixels of {np.hypot(a, d):g} x {np.hypot(b, e):g}"
        points = self.points and f"{len(self.points)} control points"
        return ", ".join(str(part) for part in (name, pixels, points, self.rpcs and "RPCs") if part)

    def shifted(self, top: int, left: int) -> "Place":
        """The place of a window that begins at row `top` and column `left`."""
        if self.envi:
            return replace(self, envi=self._shifted_fields(top, left))
        transform = self.transform
        if transform:
            a, b, c, d, e, f = transform
            transform = a, b, c + a * left + b * top, d, e, f + d * left + e * top
        rpcs = dict(self.rpcs)
        for key, shift in (("LINE_OFF", top), ("SAMP_OFF", left)) if rpcs else ():
            rpcs[key] = repr(float(rpcs[key].split()[0]) - shift)
        points = tuple((row - top, col - left, *ground) for row, col, *ground in self.points)
        return replace(self, transform=transform, points=points, rpcs=rpcs)

    def _shifted_fields(self, top: int, left: int) -> dict[str, str]:
        """Only the numbers that move are changed, so the header keeps its own names for things."""
        fields = dict(self.envi)
        moves = {"rpc info": {0: -top, 1: -left}}
        if "map info" in fields:
            a, b, _, d, e, _ = self.resolved().transform or (1, 0, 0, 0, 1, 0)
            moves["map info"] = {3: a * left + b * top, 4: d * left + e * top}  # type: ignore[dict-item]
        count = fields.get("geo points", "").count(",")
        moves["geo points"] = {at: -(left, top)[at % 4] for at in range(count) if at % 4 < 2}
        for key in moves.keys() & fields.keys():
            entries = fields[key].strip("{}").split(",")
            for at, move in moves[key].items():
                if at < len(entries):
                    entries[at] = f" {float(entries[at]) + move!r}"
            fields[key] = "{" + ",".join(entries).strip() + "}"
        return fields


_RPC_ORDER = [
    *(
        f"{axis}_{kind}"
        for kind in ("OFF", "SCALE")
        for axis in ("LINE", "SAMP", "LAT", "LONG", "HEIGHT")
    ),
    *(f"{axis}_{part}_COEFF" for axis in ("LINE", "SAMP") for part in ("NUM", "DEN")),
]


@contextlib.contextmanager
def _envi_in_memory(header: str) -> Iterator[tuple[Any, Any, Any]]:
    with gdal() as rasterio, rasterio.MemoryFile(filename="place.img") as data:
        data.write(bytes(4))
        folder = data.name.split("/")[-2]
        with rasterio.MemoryFile(dirname=folder, filename="place.hdr") as text:
            text.write(header.encode(errors="replace"))
            text.seek(0)
            yield rasterio, data, text
