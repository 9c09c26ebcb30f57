"""What a file says about its values, in a form that belongs to no format."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io.places import Place

# ENVI has a name for nearly everything, so its names serve for all formats.
WAVELENGTH, FWHM, NAMES, GOOD = "wavelength", "fwhm", "band names", "bbl"
GAINS, OFFSETS = "data gain values", "data offset values"
UNITS, COLOURS = "band units", "color interpretation"
WAVELENGTH_UNITS, DEFAULT_BANDS = "wavelength units", "default bands"
HISTORY, SCALE_FACTOR = "history", "reflectance scale factor"
FLAG_MASKS, FLAG_MEANINGS = "flag_masks", "flag_meanings"  # as in CF
NUMERIC = (WAVELENGTH, FWHM, GOOD, GAINS, OFFSETS)
OF_EACH_BAND = (*NUMERIC, NAMES, UNITS, COLOURS)

NO_MEASUREMENT = re.compile(
    r"(?<![a-z])(f?masks?|cloudmask|qa|qc|bqa|quality|flags?|scl)(?![a-z])", re.IGNORECASE
)
_OF_EXTENT = re.compile(
    r"geo_?transform|geospatial_(l(at|on)_m(in|ax)|bounds$)|(north|south|east|west)(ernmost|_?bound)"
    r"|spatial_extent|(corner|cent(er|re))_(lat|lon|easting|northing)|gringpoint|ortho_framing"
    r"|bounding_?box|^(bbox|bounds|extent|footprint|transform|map_info)$",
    re.IGNORECASE,
)
"""Found in the name of an entry that says where the whole scene lies, and is false of a window."""
_NANOMETRES_IN = {"nm": 1, "nano": 1, "um": 1e3, "µm": 1e3, "μm": 1e3, "micro": 1e3}


@dataclass(frozen=True)
class Metadata:
    """Entries are text, spelled as the file spelled them."""

    fields: Mapping[str, str] = field(default_factory=dict)
    """Of the whole scene."""
    bands: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each has an entry for every band."""
    nodata: float | None = None
    valid_range: tuple[float, float] | None = None
    """A value outside it is missing."""
    place: Place | None = None
    interleave: str | None = None
    """bsq, bil or bip."""

    def numbers(self, key: str) -> HostArray | None:
        """The entries of `bands[key]` as floats, NaN where they are no number."""
        if key not in self.bands:
            return None
        return np.array([as_number(entry) for entry in self.bands[key]], np.float64)

    def spectral_axis(self) -> tuple[HostArray | None, str]:
        """The wavelengths, in nm if they are lengths, and their unit.

        Without a unit they are taken for nanometres, or for micrometres if all are under 30.
        """
        wavelengths, unit = self.numbers(WAVELENGTH), self.fields.get(WAVELENGTH_UNITS, "")
        if wavelengths is None or np.isnan(wavelengths).all():
            return None, ""
        if unit.lower() in ("", "unknown", "<unspecified>"):  # the last is Spectral Python's
            unit = "um" if np.nanmax(wavelengths) < 30 else "nm"
        return (
            (wavelengths * factor, "nm") if (factor := nanometres_in(unit)) else (wavelengths, unit)
        )

    def bad_bands(self, count: int) -> HostArray:
        good = self.numbers(GOOD)
        return np.zeros(count, bool) if good is None else good == 0

    def alpha_bands(self) -> list[int]:
        named = (self.bands.get(key, ()) for key in (COLOURS, NAMES))
        return sorted(
            {band for names in named for band, name in enumerate(names) if name.lower() == "alpha"}
        )

    def kept_bands(self, count: int) -> HostArray:
        kept = self.bad_bands(count)
        kept[self.alpha_bands()] = True
        # ENVI names a processed band as in "Mask (Band 1:scene.img)".
        names = (name * (":" not in name.partition("(")[2]) for name in self.bands.get(NAMES, ()))
        named = [bool(NO_MEASUREMENT.search(name)) for name in names]
        if not all(named):  # or else the word is part of the product's name
            kept |= named
        return kept

    def with_history(self, line: str) -> "Metadata":
        """With one more line in the record of what was done to the values."""
        key = history_key(self.fields)
        return replace(self, fields={**self.fields, key: appended(self.fields.get(key), line)})

    def selected(self, top: int, left: int, bands: tuple[int, ...], cropped: bool) -> "Metadata":
        """For these `bands`, and if `cropped` for a window whose corner is at (`top`, `left`)."""
        fields = {k: text for k, text in self.fields.items() if not (cropped and is_of_extent(k))}
        if DEFAULT_BANDS in fields:
            shown = [as_number(entry) - 1 for entry in split_list(fields[DEFAULT_BANDS])]
            if not all(band in bands for band in shown):
                del fields[DEFAULT_BANDS]
            elif (moved := [bands.index(int(band)) for band in shown]) != shown:
                fields[DEFAULT_BANDS] = join_list(str(band + 1) for band in moved)
        for key, shift in (("x start", left), ("y start", top)):
            if shift and np.isfinite(start := as_number(fields.get(key, ""))):
                fields[key] = spelled(start + shift)
        return replace(
            self,
            fields=fields,
            bands={
                key: tuple(all_of[band] for band in bands) for key, all_of in self.bands.items()
            },
            place=self.place.shifted(top, left) if self.place and (top or left) else self.place,
        )

    def contents(self) -> list[str]:
        """The name of everything here, for a format that can hold none of it."""
        others = {"no-data value": self.nodata, "map coordinates": self.place}
        named = [key for key in (*self.bands, *self.fields) if key != COLOURS]
        return [name for name, value in others.items() if value is not None] + named


def is_of_extent(key: str) -> bool:
    return bool(_OF_EXTENT.search(key.replace(" ", "_")))


def history_key(entries: Iterable[str]) -> str:
    """The name under which `entries` have their history, in their own spelling."""
    return next((key for key in entries if key.lower() == HISTORY), HISTORY)


def appended(history: Any, line: str) -> str:
    """The text of `history`, which may be absent or a list of lines, with `line` after it."""
    lines = [] if history is None else [spelled(entry).rstrip() for entry in np.ravel(history)]
    return "\n".join(filter(None, [*lines, line]))


def nanometres_in(unit: str) -> float | None:
    factors = (factor for name, factor in _NANOMETRES_IN.items() if unit.lower().startswith(name))
    return next(factors, None)


def as_number(text: str) -> float:
    """NaN for what is no number. An integer too long for a float stays exact."""
    try:
        number = float(text)
        return int(text) if abs(number) > 2**53 and text.strip("+- ").isdecimal() else number
    except ValueError:
        return np.nan


def spelled(value: Any) -> str:
    """Any attribute's value as text, with lists as ENVI writes them."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | tuple | np.ndarray):
        entries = [spelled(entry) for entry in np.ravel(np.asarray(value, object))]
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            entries = [spelled(entry) for entry in value.ravel()]
        return entries[0] if len(entries) == 1 else join_list(entries)
    return str(value).removesuffix(".0") if isinstance(value, float | np.floating) else str(value)


def split_list(text: str) -> tuple[str, ...]:
    inside = text.strip().removeprefix("{").removesuffix("}")
    return tuple(entry.strip() for entry in inside.split(","))


def join_list(entries: Iterable[str]) -> str:
    return "{" + ", ".join(entries) + "}"


def as_unicode(text: str) -> str:
    """`text` for a format that takes only valid UTF-8, which an old header need not be."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def holds(dtype: np.dtype[Any], number: float) -> bool:
    """Whether `dtype` has a value for `number`."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return bool(np.isfinite(dtype.type(number)) == np.isfinite(float(number)))
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bool(low <= number <= high and number == int(number))
