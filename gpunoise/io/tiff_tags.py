"""GDAL's tags of a TIFF and of its bands, and the metadata that they stand for."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpunoise.io import metadata as names
from gpunoise.io.metadata import Metadata, as_number, as_unicode, spelled, split_list

_STALE = re.compile(r"STATISTICS_|TIFFTAG_(MIN|MAX)SAMPLEVALUE")
_REPEATED = re.compile(r"Band_\d+|DEFAULT_BANDS")
_OF_LAYOUT = re.compile(r'\{"shape":|ImageJ=|<\?xml[^>]*>.*?<OME ', re.DOTALL)
"""Descriptions that tell other readers the shape, and would mislead them about another file."""
_OTHER_DOMAINS = (
    "IMAGE_STRUCTURE",
    "DERIVED_SUBDATASETS",
    "SUBDATASETS",
    "RPC",
    "EXIF",
    "COLOR_PROFILE",
)
_SYNONYMS = {
    **dict.fromkeys(("wavelength", "wavelengths", "central_wavelength"), names.WAVELENGTH),
    **dict.fromkeys(("bbl", "bad_bands"), names.GOOD),
    **dict.fromkeys(("wavelength_units", "wavelength_unit"), names.WAVELENGTH_UNITS),
    "fwhm": names.FWHM,
}
_IMAGERY = {"CENTRAL_WAVELENGTH_UM": names.WAVELENGTH, "FWHM_UM": names.FWHM}
_DESCRIBED = re.compile(r"(?:.*\()?([\d.]++) ?(Nanometers|Micrometers|nm|um)\)?")

Domains = dict[str | None, dict[str, str]]


@dataclass
class Tags:
    scene: Domains = field(default_factory=dict)
    bands: list[Domains] = field(default_factory=list)
    descriptions: tuple[str, ...] = ()
    units: tuple[str, ...] = ()
    colours: tuple[str, ...] = ()
    scales: tuple[float, ...] = ()
    offsets: tuple[float, ...] = ()

    @classmethod
    def of_dataset(cls, dataset: Any) -> "Tags":
        def domains(band: int) -> Domains:
            return {
                domain: {k: v for k, v in dataset.tags(band, domain).items() if not _STALE.match(k)}
                for domain in (None, *dataset.tag_namespaces(band))
                if domain not in _OTHER_DOMAINS
            }

        return cls(
            domains(0),
            [domains(band) for band in dataset.indexes],
            tuple(text or "" for text in dataset.descriptions),
            tuple(text or "" for text in dataset.units),
            tuple(colour.name.replace("palette", "gray") for colour in dataset.colorinterp),
            dataset.scales,
            dataset.offsets,
        )

    def apply_to(self, dataset: Any, rasterio: Any) -> None:
        if self.colours:
            kinds = rasterio.enums.ColorInterp
            unknown = kinds.undefined
            dataset.colorinterp = [kinds.__members__.get(name, unknown) for name in self.colours]
        for band, domains in enumerate([self.scene, *self.bands]):
            for domain, tags in domains.items():
                pairs = {_key(key): as_unicode(text) for key, text in tags.items()}
                if domain and domain.startswith("xml:"):
                    # It is one document, and rasterio can only write "key=value".
                    pairs = dict(text.split("=", 1) for text in pairs.values() if "=" in text)
                dataset.update_tags(band, domain, **pairs)
        for name in ("descriptions", "units"):
            if any(texts := getattr(self, name)):
                setattr(dataset, name, [as_unicode(text) for text in texts])
        if any(scale != 1 for scale in self.scales) or any(self.offsets):
            dataset.scales, dataset.offsets = self.scales, self.offsets

    def add_domains(self, source: "Tags", top: int, left: int, bands: tuple[int, ...]) -> None:
        """Take what no `Metadata` holds from `source`, of which a window and `bands` remain."""
        owners = [source.scene, *(source.bands[band] for band in bands)]
        for own, theirs in zip([self.scene, *self.bands], owners, strict=True):
            own.update({domain: tags for domain, tags in theirs.items() if domain is not None})
        if (top or left) and (arrays := self.scene.get("GEOLOCATION")):
            shifts = {"LINE_OFFSET": top, "PIXEL_OFFSET": left}
            moved = {key: spelled(as_number(arrays.get(key, "0")) - shifts[key]) for key in shifts}
            self.scene["GEOLOCATION"] = arrays | moved

    def as_metadata(self) -> tuple[dict[str, str], dict[str, tuple[str, ...]]]:
        """The fields and the bands of a `Metadata`."""
        fields, bands = {}, {}
        for key, value in self.scene[None].items():
            name = _SYNONYMS.get(key.lower(), key)
            if name in names.NUMERIC and len(split_list(value.strip("[]"))) == len(self.bands):
                bands[name] = split_list(value.strip("[]"))
            elif (key, value) == ("AREA_OR_POINT", "Area"):
                continue  # which goes without saying
            elif not _REPEATED.fullmatch(key) and not _OF_LAYOUT.match(value):
                fields[name if name == names.WAVELENGTH_UNITS else key] = value
        for key in dict.fromkeys(key for domains in self.bands for key in domains[None]):
            bands[_SYNONYMS.get(key.lower(), key)] = self._column(None, key)
        if units := bands.pop(names.WAVELENGTH_UNITS, None):
            fields[names.WAVELENGTH_UNITS] = max(units)
        if names.WAVELENGTH not in bands:
            self._find_wavelengths(fields, bands)
        own = {names.NAMES: self.descriptions, names.UNITS: self.units}
        bands |= {key: texts for key, texts in own.items() if any(texts)}
        if set(self.colours) - {"gray", "undefined"}:
            bands[names.COLOURS] = self.colours
        if any(scale != 1 for scale in self.scales) or any(self.offsets):
            bands[names.GAINS] = tuple(map(spelled, self.scales))
            bands[names.OFFSETS] = tuple(map(spelled, self.offsets))
        return fields, bands

    def _column(self, domain: str | None, key: str) -> tuple[str, ...]:
        return tuple(domains.get(domain, {}).get(key, "") for domains in self.bands)

    def _find_wavelengths(self, fields: dict[str, str], bands: dict[str, tuple[str, ...]]) -> None:
        """From GDAL's own domain for them, or from descriptions such as "472.0 Nanometers"."""
        described = [found for text in self.descriptions if (found := _DESCRIBED.fullmatch(text))]
        if len(described) == len(self.bands):
            bands[names.WAVELENGTH] = tuple(found[1] for found in described)
            fields[names.WAVELENGTH_UNITS] = described[0][2]
            return
        for key, name in _IMAGERY.items():
            if any(column := self._column("IMAGERY", key)):
                bands[name], fields[names.WAVELENGTH_UNITS] = column, "Micrometers"

    @classmethod
    def of_metadata(cls, metadata: Metadata, count: int) -> "Tags":
        fields, columns = dict(metadata.fields), dict(metadata.bands)
        if unit := fields.pop(names.WAVELENGTH_UNITS, None):
            fields["wavelength_units"] = unit
            if names.WAVELENGTH in columns:
                columns["wavelength_units"] = (unit,) * count
        own = [columns.pop(key, ()) for key in (names.NAMES, names.UNITS, names.COLOURS)]
        scaling = []
        for key, neutral in ((names.GAINS, 1.0), (names.OFFSETS, 0.0)):
            numbers = metadata.numbers(key) if columns.pop(key, None) else np.full(count, neutral)
            scaling.append(tuple(np.nan_to_num(np.asarray(numbers), nan=neutral).tolist()))
        bands: list[Domains] = [
            {None: {key: column[band] for key, column in columns.items() if column[band]}}
            for band in range(count)
        ]
        nanometres, unit = metadata.spectral_axis()
        if nanometres is not None and unit == "nm":
            for domains, wavelength in zip(bands, nanometres, strict=True):
                if np.isfinite(wavelength):
                    domains["IMAGERY"] = {"CENTRAL_WAVELENGTH_UM": f"{wavelength / 1e3:.9g}"}
        return cls({None: fields}, bands, own[0], own[1], own[2], scaling[0], scaling[1])


def _key(key: str) -> str:
    """GDAL ends a key at = or :, and two names are arguments of rasterio's."""
    return key.upper() if key in ("ns", "bidx") else re.sub("[=:]", "_", as_unicode(key))
