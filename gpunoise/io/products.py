"""What missions' products do not say about themselves: the one table of that knowledge."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io.metadata import (
    FWHM,
    GAINS,
    GOOD,
    OFFSETS,
    WAVELENGTH,
    WAVELENGTH_UNITS,
    Metadata,
    as_number,
    spelled,
)

Lookup = Callable[[str], HostArray | None]
"""The values of an attribute, a variable or an XML path, as a vector. None if there is none."""


class Scaling(NamedTuple):
    """`formula` takes the numbers under `keys`, and gives the gain and the offset."""

    formula: Callable[..., tuple[float, float]]
    keys: tuple[str, ...]


@dataclass(frozen=True)
class Product:
    """In a key, {name} stands for that group of `cubes`. Wavelengths are in nanometres."""

    name: str
    cubes: str
    """A pattern for the path of each cube of measurements or, with a `sidecar`, for its file."""
    marker: str | None = None
    """A variable that must be there too, where `cubes` alone could be anybody's."""
    dims: tuple[str, ...] = ()
    """The order of the axes, if the file does not name them."""
    bands: Mapping[str, str] = field(default_factory=dict)
    """The key of each list with an entry for every band."""
    bad_ranges: tuple[str, ...] = ()
    """The keys of pairs of wavelengths between which the bands are bad."""
    scaling: Scaling | None = None
    nodata: float | str | None = None
    """The value, or its key."""
    mask: str | None = None
    """A variable that is 1 in pixels without data, for a cube that has no no-data value."""
    sidecar: str | None = None
    """The XML file that the keys refer to."""
    refusal: str | None = None
    """Why no variable can be denoised as it stands."""


def _prisma(level: str, scaling: Scaling, nodata: float | None = None) -> Product:
    return Product(
        "PRISMA",
        rf"HDFEOS/SWATHS/PRS_{level}_H(CO|RC)/Data.Fields/(?P<part>VNIR|SWIR)_Cube",
        dims=("y", "band", "x"),
        bands={
            WAVELENGTH: "List_Cw_{part}",
            FWHM: "List_Fwhm_{part}",
            GOOD: "List_Cw_{part}_Flags",
        },
        scaling=scaling,
        nodata=nodata,
    )


_PRISMA_1 = Scaling(lambda scale, less: (1 / scale, -less), ("ScaleFactor_{part}", "Offset_{part}"))
_PRISMA_2 = Scaling(
    lambda low, high: ((high - low) / 65535, low), ("L2Scale{part}Min", "L2Scale{part}Max")
)
_ENMAP_BAND = "specific/bandCharacterisation/bandID/"

PRODUCTS = (
    Product("EMIT", "radiance|reflectance", marker="location/glt_x"),
    _prisma("L1", _PRISMA_1),
    _prisma("L2[BC]", _PRISMA_2),
    _prisma("L2D", _PRISMA_2, nodata=0),
    Product(
        "NEON",
        r"\w+/Reflectance/Reflectance_Data",
        dims=("y", "x", "band"),
        bad_ranges=("Band_Window_1_Nanometers", "Band_Window_2_Nanometers"),
        scaling=Scaling(lambda scale: (1 / scale, 0), ("Scale_Factor",)),
    ),
    Product(
        "NEON",
        r"\w+/Radiance/Radiance(Integer|Decimal)Part",
        refusal="it splits each radiance into an integer and a decimal part. Save their sum",
    ),
    Product(
        "Tanager",
        r"HDFEOS/(GRIDS|SWATHS)/HYP/Data.Fields/(toa_radiance|surface_reflectance)",
        dims=("band", "y", "x"),
        mask="nodata_pixels",
    ),
    Product(
        "PACE OCI",
        r"observation_data/(rhot|Lt)_(?P<part>blue|red|SWIR)",
        bands={FWHM: "{part}_bandpass"},
    ),
    Product("PACE OCI", r"geophysical_data/(Rrs|rhos)"),
    Product(
        "EnMAP",
        r"(?P<id>ENMAP.+)-SPECTRAL_IMAGE((?P<first>_VNIR)|(?P<last>_SWIR))?(_COG)?"
        r"\.(TIFF?|BSQ|BIL|BIP|JP2)",
        sidecar="{id}-METADATA.XML",
        bands={
            WAVELENGTH: _ENMAP_BAND + "wavelengthCenterOfBand",
            FWHM: _ENMAP_BAND + "FWHMOfBand",
            GAINS: _ENMAP_BAND + "GainOfBand",
            OFFSETS: _ENMAP_BAND + "OffsetOfBand",
        },
        nodata="specific/backgroundValue",
    ),
)


class Match(NamedTuple):
    """One cube of a product."""

    product: Product
    groups: Mapping[str, Any]
    """Of its pattern. With `first` or `last`, the cube has that end of the lists of bands."""

    def key(self, template: str) -> str:
        return template.format(**self.groups)

    def column(self, lookup: Lookup, column: str, count: int) -> tuple[str, ...] | None:
        """The product's list of this kind, if it has one for `count` bands."""
        template = self.product.bands.get(column)
        values = lookup(self.key(template)) if template else None
        if values is not None and (self.groups.get("first") or self.groups.get("last")):
            values = values[:count] if self.groups["first"] else values[-count:]
        return None if values is None or len(values) != count else tuple(map(spelled, values))

    def numbers(self, lookup: Lookup, template: str) -> list[float]:
        values = lookup(self.key(template))
        return [] if values is None else [as_number(spelled(value)) for value in values]

    def completed(self, metadata: Metadata, count: int, lookup: Lookup) -> Metadata:
        """`metadata` of `count` bands, with what the product knows wherever the file is silent."""
        product = self.product
        taken = {self.key(template).lower() for template in product.bands.values()}
        bands = {key: texts for key, texts in metadata.bands.items() if key.lower() not in taken}
        for column in product.bands:
            if column not in bands and (texts := self.column(lookup, column, count)):
                bands[column] = texts
        if product.scaling and GAINS not in bands:
            given = [n for key in product.scaling.keys for n in self.numbers(lookup, key)[:1]]
            if len(given) == len(product.scaling.keys) and any(given):
                for column, number in zip(
                    (GAINS, OFFSETS), product.scaling.formula(*given), strict=True
                ):
                    bands[column] = (spelled(number + 0.0),) * count
        metadata = replace(metadata, bands=bands)
        if metadata.nodata is None and product.nodata is not None:
            own = product.nodata
            values = self.numbers(lookup, own) if isinstance(own, str) else [own]
            metadata = replace(metadata, nodata=values[0] if values else None)
        return self._with_bad_bands(metadata, lookup) if WAVELENGTH in bands else metadata

    def _with_bad_bands(self, metadata: Metadata, lookup: Lookup) -> Metadata:
        metadata = replace(metadata, fields={WAVELENGTH_UNITS: "nm", **metadata.fields})
        if (centres := metadata.spectral_axis()[0]) is None:
            return metadata
        bad = metadata.bad_bands(len(centres)) | (centres == 0)  # 0: the band was not recorded
        for key in self.product.bad_ranges:
            if len(ends := self.numbers(lookup, key)) == 2:
                bad |= (centres >= ends[0]) & (centres <= ends[1])
        flags = {GOOD: tuple(np.where(bad, "0", "1").tolist())} if bad.any() else {}
        return replace(metadata, bands={**metadata.bands, **flags})


def recognise(name: str, variables: Iterable[str] | None = None) -> Match | None:
    """The product of which `name` is a cube: one of a container's `variables`, or else a file."""
    for product in PRODUCTS:
        if (product.sidecar is None) == (variables is None):
            continue
        found = re.fullmatch(product.cubes, name, re.IGNORECASE)
        if found and (product.marker is None or product.marker in (variables or ())):
            return Match(product, found.groupdict())
    return None
