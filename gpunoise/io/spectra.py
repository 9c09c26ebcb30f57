"""A file of spectra, brought onto a scene's bands and into its stored units."""

import os
import warnings
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from gpunoise.backend.arrays import HostArray
from gpunoise.io import envi, envi_names
from gpunoise.io.metadata import FWHM, GAINS, OFFSETS, SCALE_FACTOR, WAVELENGTH, Metadata, as_number
from gpunoise.io.scene import Scene, equals
from gpunoise.io.spectra_table import read_spectra_table

_DELETED = 1e30
"""The USGS libraries mark a deleted sample with −1.23e34."""
_RESPONSE = ndtri((np.arange(41) + 0.5) / 41) / np.sqrt(8 * np.log(2))
"""Equally likely offsets under a Gaussian response, in units of its FWHM."""
_PLAUSIBLE = 10
"""The factor by which a material may be brighter or darker than the scene."""
_PROBE_SIDE = 8


def read_spectra(path: str | os.PathLike[str], scene: Scene | None = None) -> HostArray:
    """The spectra in a file, as (spectra, bands) of float64, such as `denoise` takes as `keep`.

    Args:
        path: An ENVI spectral library or ASCII plot file, or a text or CSV table. That may have
            its spectra in rows or in columns, and may have names and wavelengths.
        scene: If it is given, the spectra come on its bands and in its stored units. They are
            resampled if both state wavelengths. Otherwise they need a value for each band of
            the scene, or of the file that it was selected from.
    """
    path, *_ = files = files_of_spectra(Path(path))
    if files[1:]:
        spectra, metadata = envi.read_library(*files)
    else:
        counts = {scene.shape[2], (scene.origin or scene).shape[2]} if scene else set()
        centres = (scene.origin or scene).metadata.spectral_axis()[0] if scene else None
        spectra, metadata = read_spectra_table(path, counts, centres)
    gaps = ~(np.abs(spectra) < _DELETED) | metadata.bad_bands(spectra.shape[1])
    gaps |= metadata.nodata is not None and equals(spectra, metadata.nodata)
    spectra = np.where(gaps, np.nan, spectra.astype(np.float64))
    if scene is None:
        return spectra
    return _in_stored_units(_on_bands(spectra, metadata, scene, path), metadata, scene, path)


def files_of_spectra(path: Path) -> list[Path]:
    """The file itself, or a spectral library's data and then its header."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file. Check the name.")
    if envi_names.is_header(path):
        beside = (path.with_name(path.stem + suffix) for suffix in (".sli", ".SLI", ""))
        data, header = next(filter(Path.is_file, beside), None), path
    elif path.suffix.lower() == ".sli":
        data, header = path, envi_names.header_beside(path) or path.with_suffix(".hdr")
    else:
        return [path]
    if data is None or not header.is_file():
        raise FileNotFoundError(
            f"A spectral library is a .sli with its .hdr, and {path} lacks the other. Put it there."
        )
    return [data, header]


def _on_bands(spectra: HostArray, metadata: Metadata, scene: Scene, path: Path) -> HostArray:
    (own, own_unit), (centres, unit) = metadata.spectral_axis(), scene.metadata.spectral_axis()
    if own is None or centres is None:
        if spectra.shape[1] == (scene.origin or scene).shape[2]:
            return spectra[:, list(scene.band_numbers)] if scene.origin else spectra
        if spectra.shape[1] == scene.shape[2]:
            return spectra
        raise ValueError(
            f"The spectra in {path} have {spectra.shape[1]} values, and the scene has "
            f"{scene.shape[2]} bands. Give a value for each band, or wavelengths to the "
            f"{'spectra' if own is None else 'scene'}, so that they can be resampled."
        )
    if (own_unit == "nm") != (unit == "nm"):
        raise ValueError(
            f"The spectra in {path} are given against {own_unit}, and the scene's bands in {unit}. "
            "Convert the spectra's axis to the scene's."
        )
    widths, stated = scene.metadata.numbers(FWHM), scene.metadata.numbers(WAVELENGTH)
    if widths is None or stated is None:
        widths = np.zeros(len(centres))
    else:
        widths = np.nan_to_num(widths) * np.nanmax(centres) / np.nanmax(stated)
    result = np.array([_resampled(own, spectrum, centres, widths) for spectrum in spectra])
    for number, band in np.argwhere(np.isnan(result) & ~scene.kept_bands)[:1]:
        known = own[np.isfinite(spectra[number])]
        reach = f"runs from {known.min():g} to {known.max():g} {unit}" if len(known) else "is empty"
        raise ValueError(
            f"Spectrum {number + 1} in {path} {reach}, and the scene has a band at "
            f"{centres[band]:g} {unit}. Extend the spectrum, or select the bands that it covers."
        )
    return result


def _resampled(
    wavelengths: HostArray, spectrum: HostArray, centres: HostArray, widths: HostArray
) -> HostArray:
    """`spectrum` as bands of these `centres` and FWHM see it, and NaN beyond its ends."""
    present = np.isfinite(spectrum + wavelengths)
    if not present.any():
        return np.full(len(centres), np.nan)
    order = np.argsort(wavelengths[present])
    known, values = wavelengths[present][order], spectrum[present][order]
    step = np.median(np.diff(known)) if len(known) > 1 else 0
    # A spectrum from the scene's own sensor has its samples at the centres, and its blur already.
    nearest = np.abs(known[:, None] - centres).argmin(axis=0)
    hit = np.abs(known[nearest] - centres) <= 0.05 * step
    if hit.sum() > len(centres) / 2 and step > np.median(widths) / 2:
        widths = 0 * widths
    blur = np.sqrt(np.maximum(widths**2 - step**2, 0))
    seen = np.interp(centres[:, None] + blur[:, None] * _RESPONSE, known, values).mean(axis=1)
    seen = np.where(hit & (blur == 0), values[nearest], seen)
    reach = np.maximum(step, widths) / 2
    return np.where((centres >= known[0] - reach) & (centres <= known[-1] + reach), seen, np.nan)


def _in_stored_units(spectra: HostArray, metadata: Metadata, scene: Scene, path: Path) -> HostArray:
    """A file does not say whether it holds physical or stored values, so their level decides."""
    physical, candidates = spectra / (_scale_factor(metadata) or 1), {}
    if factor := _scale_factor(scene.metadata):
        candidates["reflectances from 0 to 1"] = physical * factor
    gains, offsets = (scene.metadata.numbers(key) for key in (GAINS, OFFSETS))
    if gains is not None or offsets is not None:
        shifted = physical if offsets is None else physical - np.nan_to_num(offsets)
        usable = 1 if gains is None else np.where(np.abs(gains) > 0, gains, 1)
        candidates["values after the scene's gains"] = shifted / usable
    if not candidates:
        candidates["fractions"] = physical
    candidates["the scene's stored values"] = spectra
    level = _level_of(scene)
    with np.errstate(all="ignore"):
        ratios = {
            key: _level(each[:, ~scene.kept_bands]) / level for key, each in candidates.items()
        }
        off = {
            key: np.nan_to_num(abs(np.log(ratio)), nan=0, posinf=0) for key, ratio in ratios.items()
        }
    plausible = [key for key in candidates if off[key] <= np.log(_PLAUSIBLE)]
    chosen = plausible[0] if plausible else min(off, key=off.__getitem__)
    rivals = [
        k for k in plausible if not np.allclose(candidates[k], candidates[chosen], 1e-3, 0, True)
    ]
    if not plausible:
        warnings.warn(
            f"The spectra in {path} are {ratios[chosen]:.2g} times as bright as the scene, and no "
            "gain or scale factor explains that. Give them in the scene's units.",
            stacklevel=3,
        )
    elif rivals:
        warnings.warn(
            f"The spectra in {path} are taken for {chosen}, but could be {rivals[0]}. If they "
            "are, convert them.",
            stacklevel=3,
        )
    return candidates[chosen]


def _scale_factor(metadata: Metadata) -> float | None:
    """The stored value of a reflectance of 1."""
    fields = {key.lower().replace("_", " "): text for key, text in metadata.fields.items()}
    factor = as_number(fields.get(SCALE_FACTOR, "").strip("{} "))
    return factor if 0 < factor < np.inf else None


def _level_of(scene: Scene) -> float:
    """From a coarse grid of its pixels."""
    rows, cols = (
        slice(size // (2 * _PROBE_SIDE), None, -(-size // _PROBE_SIDE)) for size in scene.shape[:2]
    )
    values = np.asarray(scene.data[rows, cols])
    return _level(values[~(scene.missing_in((rows, cols), values) | scene.kept_bands)])


def _level(values: HostArray) -> float:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)].astype(np.float64))
    return np.median(sizes) if sizes.size else np.float64(np.nan)
