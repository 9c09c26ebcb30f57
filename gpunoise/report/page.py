"""The page itself. It has no script, loads nothing, and escapes every piece of text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files

import numpy as np

from gpunoise import __version__
from gpunoise.backend.arrays import HostArray
from gpunoise.io import metadata as names
from gpunoise.report import sections
from gpunoise.report.bands import Bands
from gpunoise.report.markup import Markup, table, tag
from gpunoise.report.recording import Recording
from gpunoise.report.verdict import Verdict

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


@dataclass(frozen=True)
class Run:
    title: str
    summary: str
    recording: Recording
    findings: Sequence[str]
    cautions: Sequence[str]
    facts: Mapping[str, str]
    seconds: float


def render(run: Run) -> str:
    recording = run.recording
    bands = Bands(recording.scene, recording.noise)
    verdict = Verdict.of(recording, bands)
    findings = run.findings or ["no outliers, stripes, dead lines or clipping"]
    look = "verdict" + " caution" * (not verdict.test.passes)
    body = [
        tag("h1", run.title),
        tag("p", run.summary),
        tag("div", (tag("p", sentence) for sentence in verdict.sentences), class_=look),
        _headline(run, bands, verdict.gain),
        *(tag("p", caution, class_="caution") for caution in run.cautions),
        tag("h2", "What was detected"),
        tag("ul", (tag("li", finding[0].upper() + finding[1:]) for finding in findings)),
        *sections.scene(recording, bands),
        *sections.removed(recording, bands),
        *sections.repairs(recording, bands),
        *sections.levels(recording, bands),
        *sections.components(recording, bands),
        *sections.spectra(recording.samples.detail, bands),
        *_tables(run, bands, verdict),
        tag(
            "p", f"gpunoise {__version__}. Rows, columns, bands and components are counted from 0."
        ),
    ]
    style = files(__package__).joinpath("style.css").read_text("utf-8")
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        + tag("title", f"{run.title}: noise report")
        + tag("style", Markup(style))
        + tag("body", body)
        + "</html>\n"
    )


def _headline(run: Run, bands: Bands, gain: float | None) -> Markup:
    def median(values: HostArray, form: str) -> str:
        return "–" if bands.idle.all() else format(np.median(values[~bands.idle]), form)

    figures = {
        "Rows × columns × bands": " × ".join(map(str, run.recording.scene.shape)),
        f"Median σ ({bands.unit})": median(bands.sigma, ".3g"),
        "Median SNR before": median(bands.snr, ",.1f"),
        "Gain, by the error bars": "–" if gain is None else f"{gain:.1f} dB",
        "Time": f"{run.seconds:,.1f} s",
    }
    boxes = (tag("div", tag("dt", name), tag("dd", text)) for name, text in figures.items())
    return tag("dl", boxes, class_="figures")


def _tables(run: Run, bands: Bands, verdict: Verdict) -> list[Markup]:
    noise, metadata, test = run.recording.noise, run.recording.scene.metadata, verdict.test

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
        "What was removed": [
            ", ".join(words for words, failed in test.failures.items() if failed[band])
            or ("passes for noise" if judged else "–")
            for band, judged in enumerate(test.judged)
        ],
    }
    header = [(key, text[:2000]) for key, text in metadata.fields.items()]
    tables = {
        "The file": table((), run.facts.items()),
        "Every band": table(columns, zip(*columns.values(), strict=True)),
        "Other header fields": table((), header) if header else None,
    }
    return [
        tag("h2", "Details"),
        tag("p", f"What was removed was tested on {run.recording.samples.detail.place}."),
        *(tag("details", tag("summary", name), rows) for name, rows in tables.items() if rows),
    ]
