"""The page itself. It has no script, loads nothing, and escapes every piece of text."""

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files

import numpy as np

from gpunoise import __version__
from gpunoise.backend.arrays import HostArray
from gpunoise.io import Scene
from gpunoise.io import metadata as names
from gpunoise.noise.model import NoiseModel
from gpunoise.report import charts
from gpunoise.report.pictures import three_views
from gpunoise.report.samples import Sample, Samples

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


@dataclass(frozen=True)
class Run:
    title: str
    summary: str
    scene: Scene
    samples: Samples
    noise: NoiseModel
    findings: Sequence[str]
    cautions: Sequence[str]
    facts: Mapping[str, str]
    seconds: float


class _Markup(str):
    """Text that is already HTML."""


def _tag(name: str, *content: str | Iterable[str], **attributes: str) -> _Markup:
    pieces = [p for part in content for p in ([part] if isinstance(part, str) else part)]
    inside = "".join(p if isinstance(p, _Markup) else _escaped(p) for p in pieces)
    given = "".join(f' {key.rstrip("_")}="{_escaped(text)}"' for key, text in attributes.items())
    return _Markup(f"<{name}{given}>" + ("" if name == "img" else f"{inside}</{name}>") + "\n")


def _escaped(text: str) -> str:
    return html.escape(names.as_unicode(text))


class _Bands:
    """What the page says of each band, with the header's gains and offsets applied."""

    def __init__(self, run: Run) -> None:
        scene, metadata = run.scene, run.scene.metadata
        gains, offsets = metadata.numbers(names.GAINS), metadata.numbers(names.OFFSETS)
        self.gains = 1 if gains is None else np.nan_to_num(gains, nan=1)
        self.offsets = 0 if offsets is None else np.nan_to_num(offsets)
        self.numbers = np.array(scene.band_numbers)
        self.sigma = run.noise.sigma * np.abs(self.gains)
        self.idle = self.sigma == 0
        signal = self.physical(run.noise.signal_mean)
        self.snr = np.divide(signal, self.sigma, out=np.full(len(signal), np.nan), where=~self.idle)
        units = set(metadata.bands.get(names.UNITS, ()))
        stored = "stored units" if gains is None else "after gains"
        self.unit = _label(units.pop()) if len(units) == 1 else stored
        self.centres, unit = metadata.spectral_axis()
        self.centre_unit = _label(unit)
        if self.centres is None or not np.isfinite(self.centres).all():
            self.centres = None
            self.spectrum = charts.Spectrum(self.numbers.astype(float), "Band", self.idle)
        else:
            label = f"Wavelength ({self.centre_unit})" if unit else "Wavelength"
            self.spectrum = charts.Spectrum(self.centres, label, self.idle)

    def physical(self, values: HostArray) -> HostArray:
        return values * self.gains + self.offsets

    def name(self, band: int) -> str:
        at = "" if self.centres is None else f" ({self.centres[band]:.5g} {self.centre_unit})"
        return f"{self.numbers[band]}{at}"


def _label(text: str) -> str:
    """Header text, in the letters that a chart's font is sure to have."""
    return "".join(c if c.isprintable() and c < "\u0500" else "?" for c in text[:40])


def render(run: Run) -> str:
    bands = _Bands(run)
    findings = run.findings or ["no outliers, stripes, dead lines or clipping"]
    body = [
        _tag("h1", run.title),
        _tag("p", run.summary),
        _headline(run, bands),
        *(_tag("p", caution, class_="caution") for caution in run.cautions),
        _tag("h2", "What was detected"),
        _tag("ul", (_tag("li", finding[0].upper() + finding[1:]) for finding in findings)),
        *_scene(run, bands),
        *_levels(bands),
        *_spectra(run.samples.detail, bands),
        *_tables(run, bands),
        _tag("p", f"gpunoise {__version__}. Rows, columns and bands are counted from 0."),
    ]
    style = files(__package__).joinpath("style.css").read_text("utf-8")
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        + _tag("title", f"{run.title}: noise report")
        + _tag("style", _Markup(style))
        + _tag("body", body)
        + "</html>\n"
    )


def _headline(run: Run, bands: _Bands) -> _Markup:
    active = ~bands.idle
    figures = {
        "Rows × columns × bands": " × ".join(map(str, run.scene.shape)),
        f"Median σ ({bands.unit})": f"{np.median(bands.sigma[active]):.3g}"
        if active.any()
        else "–",
        "Median SNR before": f"{np.median(bands.snr[active]):,.1f}" if active.any() else "–",
        "Time": f"{run.seconds:,.1f} s",
    }
    boxes = (_tag("div", _tag("dt", name), _tag("dd", text)) for name, text in figures.items())
    return _tag("dl", boxes, class_="figures")


def _scene(run: Run, bands: _Bands) -> list[_Markup]:
    overview, detail = run.samples.overview or run.samples.detail, run.samples.detail
    shown = ", ".join(map(bands.name, overview.bands))
    shown = f"Bands {shown} as red, green and blue" if len(overview.bands) == 3 else f"Band {shown}"
    thinned = f", one pixel in {overview.rows.step} each way" * (overview.rows.step > 1)
    thinned += ", turned so that the first row is at the left" * _is_long(overview.before)
    parts = [
        _tag("h2", "The scene"),
        _tag("p", f"{shown}{thinned}. What was removed should show little of the scene."),
        _views(overview.before, overview.after),
    ]
    # A band of nothing but noise shows nothing, so this takes one from the noisiest twentieth.
    removed = np.sqrt(np.nansum(detail.removed**2, axis=(0, 1)))
    changed = np.flatnonzero(removed > 0)
    if len(changed) and (len(overview.bands) > 1 or detail.before.size < np.prod(run.scene.shape)):
        spread = np.nanstd(detail.before[:, :, changed], axis=(0, 1))
        ranked = changed[np.argsort(spread / removed[changed])]
        band = int(ranked[len(ranked) // 20])
        (top, left), (rows, cols, _) = detail.corner, detail.before.shape
        where = f"rows {top} to {top + rows - 1} and columns {left} to {left + cols - 1}"
        parts += [
            _tag("h2", "A noisy band, pixel for pixel"),
            _tag("p", f"Band {bands.name(band)}, {where}."),
            _views(detail.before[:, :, [band]], detail.after[:, :, [band]]),
        ]
    return parts


def _is_long(picture: HostArray) -> bool:
    """A flight line is laid across the page."""
    return bool(picture.shape[0] > 3 * picture.shape[1])


def _views(before: HostArray, after: HostArray) -> _Markup:
    if _is_long(before):
        before, after = np.rot90(before), np.rot90(after)
    pictures, gain = three_views(before, after)
    rows, cols = before.shape[:2]
    captions = "Before", "After", "Removed" + f", contrast ×{gain:g}" * (gain > 1)
    look = {"class_": "pixels" + " coarse" * (cols < 400), "style": f"--aspect: {cols / rows:.4f}"}
    figures = (
        _tag("figure", _tag("figcaption", caption), _tag("img", src=picture, alt=caption, **look))
        for caption, picture in zip(captions, pictures, strict=True)
    )
    return _tag("div", figures, class_="row" + " wide" * (cols > 3 * rows))


def _levels(bands: _Bands) -> list[_Markup]:
    curves = {f"σ ({bands.unit})": bands.sigma, "SNR (mean signal / σ)": bands.snr}
    shaded = " Shaded bands were left as they were." * bool(bands.idle.any())
    pictures = (
        _tag("img", src=charts.curve(bands.spectrum, values, label), alt=f"{label} of each band")
        for label, values in curves.items()
    )
    return [
        _tag("h2", "Noise and SNR"),
        _tag("p", f"Of the input, without outliers and stripes.{shaded}"),
        _tag("div", pictures, class_="row"),
    ]


def _spectra(detail: Sample, bands: _Bands) -> list[_Markup]:
    # Not pixels that hardly changed, such as saturated ones.
    change = np.nansum(abs(detail.removed), axis=2)
    rows, cols = np.nonzero(change > 0.1 * change.mean())
    if len(bands.numbers) < 2 or not len(rows):
        return []
    order = np.argsort(np.nanmean(detail.before[rows, cols][:, ~bands.idle], axis=1))
    pictures = []
    for name, share in {"A dark": 0.05, "A typical": 0.5, "A bright": 0.95}.items():
        pixel = order[int(share * len(order))]
        before, after = (v[rows[pixel], cols[pixel]] for v in (detail.before, detail.after))
        row, col = detail.corner[0] + rows[pixel], detail.corner[1] + cols[pixel]
        labels = f"{name} pixel: row {row}, column {col}", f"Value ({bands.unit})"
        chart = charts.spectra(
            bands.spectrum, bands.physical(before), bands.physical(after), labels
        )
        pictures.append(_tag("img", src=chart, alt=labels[0]))
    return [_tag("h2", "Sample spectra"), _tag("div", pictures, class_="row")]


def _tables(run: Run, bands: _Bands) -> list[_Markup]:
    noise, metadata = run.noise, run.scene.metadata

    def figures(values: HostArray, form: str) -> list[str]:
        pairs = zip(values, bands.idle, strict=True)
        return ["–" if idle else format(value, form) for value, idle in pairs]

    columns: dict[str, Sequence[str]] = {"Band": [bands.name(b) for b in range(len(bands.idle))]}
    if names.NAMES in metadata.bands:
        columns["Name"] = metadata.bands[names.NAMES]
    columns |= {
        "σ": figures(bands.sigma, ".4g"),
        "SNR": figures(bands.snr, ",.1f"),
        "Outliers": figures(noise.outlier_share, ".2%"),
        "Stuck or dead": figures(noise.stuck_share, ".2%"),
        "Stripes": figures(np.hypot(*noise.stripes.T) * np.abs(bands.gains), ".3g"),
    }
    header = [(key, text[:2000]) for key, text in metadata.fields.items()]
    tables = {
        "The file": _table((), run.facts.items()),
        "Every band": _table(columns, zip(*columns.values(), strict=True)),
        "Other header fields": _table((), header) if header else None,
    }
    sections = (_tag("details", _tag("summary", n), table) for n, table in tables.items() if table)
    return [_tag("h2", "Details"), *sections]


def _table(heads: Iterable[str], rows: Iterable[Iterable[str]]) -> _Markup:
    lines = [_tag("tr", (_tag("td", cell) for cell in row)) for row in rows]
    return _tag("table", _tag("tr", (_tag("th", head) for head in heads)) if heads else "", lines)
