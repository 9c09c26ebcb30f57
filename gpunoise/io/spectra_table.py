"""Which way the spectra lie in a table of numbers, and whether it has their wavelengths."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io.axes import WAVELENGTHS
from gpunoise.io.metadata import SCALE_FACTOR, WAVELENGTH, WAVELENGTH_UNITS, Metadata
from gpunoise.io.text_table import read_table

_PLOT_COLUMN = re.compile(r"^Column \d+: *(.*)", re.MULTILINE)
"""How ENVI's ASCII plot files name their columns."""
_PERCENT = re.compile(r"percent|[(\[] ?% ?[)\]]", re.IGNORECASE)
_LENGTH = re.compile(r"[nuµμ]m|(nano|micro)met(er|re)s?|microns?|λ", re.IGNORECASE)
_NO_LENGTH = re.compile(r"wave ?number|cm\W+1|^(energy|k?ev)\b", re.IGNORECASE)
_NO_SPECTRUM = re.compile(r"(fwhm|bandwidth)\b.*|bbl|index|id|total|sum", re.IGNORECASE)
_IN_A_NAME = re.compile(r"[A-Za-z_ ]*(\d+\.\d+|\d{3,}) ?(?:[nuµμ]m)?")
"""A wavelength as the name of a column, as in R_550."""
_LONG = 8
"""So many values do not rise in even steps by chance."""


class _Reading(NamedTuple):
    """One of the two ways to read a table."""

    spectra: HostArray
    wavelengths: HostArray | None
    unit: str
    evidence: tuple[bool | int, ...]
    """For this way: the strongest kind first."""
    doubt: str = ""
    """What is still unclear if this way is the right one, with the remedy."""


def read_spectra_table(
    path: Path, counts: Collection[int], centres: HostArray | None
) -> tuple[HostArray, Metadata]:
    """(spectra, samples) and their wavelengths. A scene's band `counts` and `centres` are clues."""
    values, row_names, column_names, preamble = read_table(path)
    if len(plotted := _PLOT_COLUMN.findall(preamble)) == values.shape[1]:
        column_names = plotted
    in_percent = _PERCENT.search(preamble) and np.nanmedian(values[:, -1]) > 1
    scale = {SCALE_FACTOR: "100"} if in_percent else {}
    rows, columns = _of_spectra(values, row_names), _of_spectra(values.T, column_names)
    values = values[rows][:, columns]
    row_names, column_names = row_names[rows], column_names[columns]
    worse, best = sorted(
        (
            _by_rows(values, row_names, column_names, counts, centres),
            _by_rows(values.T, column_names, row_names, counts, centres),
        ),
        key=lambda reading: reading.evidence,
    )
    if worse.evidence == best.evidence and values.size > 1:
        raise ValueError(
            f"The spectra in {path} may be its rows or its columns. Name them, or add their "
            "wavelengths under the name 'wavelength'."
        )
    if best.doubt:
        raise ValueError(f"{path} {best.doubt}")
    if best.wavelengths is None:
        return best.spectra, Metadata(scale)
    bands = {WAVELENGTH: tuple(map(repr, best.wavelengths.tolist()))}
    return best.spectra, Metadata({WAVELENGTH_UNITS: best.unit} | scale, bands)


def _of_spectra(values: HostArray, names: list[str]) -> slice:
    """All rows but a first one that only numbers the columns, as a data frame's header does."""
    first = values[0, np.isnan(values[0, 0]) * 1 :]
    counts = len(first) > 0 and first[0] in (0, 1) and bool((np.diff(first) == 1).all())
    is_sure = len(first) > 2 or np.isnan(values[0, 0]) or (first[0] == 0 and not names[0])
    return slice(int(len(values) > 1 and counts and is_sure), None)


def _by_rows(
    values: HostArray,
    names: list[str],
    heads: list[str],
    counts: Collection[int],
    centres: HostArray | None,
) -> _Reading:
    """With a spectrum in each row. The rows have `names`, and the columns `heads`."""
    wanted = [at for at, name in enumerate(names) if not _NO_SPECTRUM.fullmatch(name)] or [0]
    values, names = values[wanted], [names[at] for at in wanted]
    if (listed := _wavelengths_in(heads)) is not None:
        values, names = np.vstack([listed, values]), ["", *names]
    plain = _Reading(values, None, "", (False, False, len(heads) in counts, len(heads), any(names)))
    named = [at for at, name in enumerate(names) if _is_axis(name)]
    line = values[named[0] if named else 0]
    axis, repeats = line[np.isfinite(line)], np.isclose(values, line, 1e-9, 0, True).all(axis=1)
    if repeats.all() or not len(axis) or not (named or _could_be_wavelengths(axis)):
        return plain
    is_sure, fits = bool(named) or _is_even(axis) or _are_among(axis, centres), len(axis) in counts
    if not is_sure and (fits or not counts):
        doubt = (
            f"begins with a series from {axis[0]:g} to {axis[-1]:g}, which may be wavelengths or a "
            "spectrum. Name it 'wavelength', or give each spectrum a name."
        )
        return plain if names[0] else plain._replace(doubt=doubt)
    unit = _NO_LENGTH.search(names[named[0]]) if named else None  # lengths tell theirs by size
    return _Reading(
        values[~repeats][:, np.isfinite(line)],
        axis,
        unit[0] if unit else "",
        (bool(named), is_sure, fits, len(axis), True),
        "has several lists of wavelengths. Give all spectra the same." * (not repeats[named].all()),
    )


def _wavelengths_in(heads: list[str]) -> HostArray | None:
    """Those in the names of most columns, with NaN for the other columns."""
    listed = np.array([float(at[1]) if (at := _IN_A_NAME.fullmatch(h)) else np.nan for h in heads])
    known = listed[np.isfinite(listed)]
    return listed if len(known) > len(heads) / 2 and _could_be_wavelengths(known) else None


def _is_axis(name: str) -> bool:
    """Whether `name` is that of wavelengths, wavenumbers or energies."""
    word = re.split(r"[\s(\[/]", name)[0]
    return bool(WAVELENGTHS.fullmatch(word) or _LENGTH.fullmatch(word) or _NO_LENGTH.search(name))


def _could_be_wavelengths(series: HostArray) -> bool:
    """Of light, in order but for the overlaps of a sensor's spectrometers."""
    if len(series) < 2:
        return False
    low, high, steps = series.min(), series.max(), np.sign(np.diff(series))
    return bool(((low >= 0.1 and high < 30) or low >= 100) and abs(steps.mean()) >= 0.8)


def _is_even(series: HostArray) -> bool:
    steps = np.diff(series)
    usual = np.median(steps)
    return len(series) >= _LONG and bool(np.mean(np.abs(steps - usual) < 0.35 * abs(usual)) > 0.75)


def _are_among(series: HostArray, centres: HostArray | None) -> bool:
    if centres is None:
        return False
    nanometres = series * (1e3 if series.max() < 30 else 1)
    return bool(np.isclose(nanometres[:, None], centres, 0.005).any(axis=1).all())
