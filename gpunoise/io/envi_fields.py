"""The fields of an ENVI header as metadata, and back."""

import math
import warnings
from pathlib import Path

from gpunoise.io import metadata as names
from gpunoise.io.envi_header import Header, safe_key, safe_list, safe_value
from gpunoise.io.metadata import Metadata, as_number, spelled, split_list
from gpunoise.io.places import ENVI_KEYS, Place

_NODATA = "data ignore value"
UNSUPPORTED = ("file compression", "major frame offsets", "minor frame offsets")
_LAYOUT = (
    *("samples", "lines", "bands", "header offset", "file type", "data type", "interleave"),
    *("byte order", _NODATA, *UNSUPPORTED),
)
_PROSE = ("description", names.HISTORY)
_NOT_OF_BANDS = (*_PROSE, names.DEFAULT_BANDS, "pixel size", "z plot range", "z plot titles")


def metadata_of(header: Header, path: Path, count: int) -> Metadata:
    fields, bands = {}, {}
    for key, value in header.fields.items():
        if key in _LAYOUT or key in ENVI_KEYS:
            continue
        entries = split_list(value)
        entries = entries[:-1] if len(entries) == count + 1 and not entries[-1] else entries
        known = key in names.OF_EACH_BAND and any(entries)
        # Four or fewer entries may well be something else, such as a box.
        likely = count > 4 and key not in _NOT_OF_BANDS and not names.is_of_extent(key)
        if len(entries) == count and (known or likely):
            bands[key] = entries
        elif known and key == names.GOOD:
            raise ValueError(
                f"{path} has {len(entries)} entries in bbl for {count} bands. Mend it."
            )
        else:
            if known:
                message = f"{path} has {len(entries)} entries in {key!r} for {count} bands."
                warnings.warn(f"{message} They are copied, but not used.", stacklevel=4)
            fields[key] = value.strip("{}").strip() if key in _PROSE else value
    text = header.fields.get(_NODATA, "").partition(";")[0].strip("{} \n")
    if text and math.isnan(as_number(text)) and text.lower().strip("+-") not in ("nan", "none"):
        raise ValueError(f"{path} has {_NODATA} = {text!r}. It must be one number, such as -9999.")
    place = {key: value for key in ENVI_KEYS if (value := header.fields.get(key, "")).strip("{} ")}
    nodata = as_number(text) if text and text.lower() != "none" else None
    return Metadata(fields, bands, nodata, None, Place(envi=place) if place else None)


def fields_of(metadata: Metadata) -> dict[str, str]:
    entries = {
        key: safe_value(value, key.lower() in _PROSE) for key, value in metadata.fields.items()
    }
    neutral = {names.GAINS: "1", names.OFFSETS: "0", names.GOOD: "1"}
    for key, values in metadata.bands.items():
        entries[key] = safe_list(tuple(value or neutral.get(key, "") for value in values))
    fields = {}
    for key, value in entries.items():
        key = safe_key(key)
        fields[f"source {key}" if key in _LAYOUT or key in ENVI_KEYS else key] = value
    if metadata.nodata is not None:
        fields[_NODATA] = spelled(metadata.nodata)
    return fields | dict(metadata.place.envi_fields() if metadata.place else {})
