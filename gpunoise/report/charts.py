"""The report's charts, as SVG."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gpunoise.backend.arrays import HostArray
from gpunoise.report.pictures import data_url

_AFTER, _BEFORE, _REMOVED, _KEPT = "#0b62a4", "#a3a9b0", "#c2571a", "#eceef0"
_LEFT = "#2b8a57"
_STYLE: Any = {
    "font.size": 9,
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e8eb",
    "text.parse_math": False,  # a unit may have dollar signs in it
    "text.usetex": False,
    "svg.hashsalt": "gpunoise",
}


@dataclass(frozen=True)
class Spectrum:
    """The horizontal axis of every chart."""

    positions: HostArray
    label: str
    idle: HostArray
    """True for the bands that were left as they were, which are shaded and have no point."""

    def draw(self, axes: Any, values: HostArray, **style: Any) -> None:
        order = np.argsort(self.positions, kind="stable")
        positions, shown = self.positions[order], np.where(self.idle, np.nan, values)[order]
        # No line crosses a stretch without bands.
        steps = np.diff(positions)
        gaps: Any = np.flatnonzero(steps > 5 * np.median(steps)) + 1 if len(steps) > 30 else []
        positions, shown = (np.insert(line, gaps, np.nan) for line in (positions, shown))
        # Markers are for few bands, and for a band that has no neighbour to be joined to.
        present = np.pad(np.isfinite(shown), 1)
        marked = (len(order) <= 30) | ~(present[:-2] | present[2:])
        axes.plot(positions, shown, marker="o", markersize=3.5, markevery=marked.tolist(), **style)

    def frame(self, axes: Any) -> None:
        order = np.argsort(self.positions, kind="stable")
        positions = self.positions[order]
        edges = np.concatenate(
            [positions[:1], (positions[1:] + positions[:-1]) / 2, positions[-1:]]
        )
        changes = np.flatnonzero(np.diff(self.idle[order], prepend=False, append=False))
        for first, last in changes.reshape(-1, 2):
            axes.axvspan(edges[first], edges[last], color=_KEPT, zorder=0, linewidth=0)
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=self.label == "Band", min_n_ticks=1))


@matplotlib.rc_context(_STYLE)
def curve(spectrum: Spectrum, values: HostArray, label: str, left: HostArray | None = None) -> str:
    """A value for each band, and the error that is `left` if they are the noise."""
    figure, axes = _one_chart(spectrum.label, label)
    spectrum.draw(axes, values, color=_AFTER, linewidth=1.2, label="Noise")
    if left is not None:
        spectrum.draw(axes, left, color=_LEFT, linewidth=1.2, label="Error left")
        axes.legend(frameon=False)
    spectrum.frame(axes)
    shown = np.stack([values, values if left is None else left])[:, ~spectrum.idle]
    shown = shown[np.isfinite(shown)]
    if shown.size and shown.min() > 0 and shown.max() > 20 * np.median(shown):
        _logarithmic(axes)
    elif not (shown < 0).any():
        axes.set_ylim(0, 1.08 * shown.max() if shown.any() else 1)
    return _svg(figure)


@matplotlib.rc_context(_STYLE)
def bias(spectrum: Spectrum, means: HostArray, sigma: HostArray, label: str) -> str:
    """The `means` of what was removed, between lines that give them a scale."""
    figure, axes = _one_chart(spectrum.label, label)
    for share, name in ((0.1, "±0.1 σ"), (-0.1, None)):
        spectrum.draw(axes, share * sigma, color=_BEFORE, linewidth=0.9, label=name)
    spectrum.draw(axes, means, color=_REMOVED, linewidth=1.1, label="Mean removed")
    spectrum.frame(axes)
    axes.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return _svg(figure)


@matplotlib.rc_context(_STYLE)
def scree(ratios: HostArray) -> str:
    """Each component's signal-to-noise ratio."""
    figure, axes = _one_chart("Component", "SNR (standard deviation / σ)")
    axes.plot(np.where(ratios > 0, ratios, np.nan), "o-", color=_AFTER, linewidth=1, markersize=3.5)
    axes.axhline(1, color=_BEFORE, linewidth=1, linestyle="--", label="The noise of one pixel")
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
    axes.legend(frameon=False)
    _logarithmic(axes)
    return _svg(figure)


@matplotlib.rc_context(_STYLE)
def shapes(spectrum: Spectrum, spectra: HostArray) -> str:
    """Up to three principal `spectra`, each scaled to a peak of 1."""
    figure, axes = _one_chart(spectrum.label, "Spectrum, scaled to its peak")
    for at, (values, colour) in enumerate(zip(spectra, (_AFTER, _REMOVED, _LEFT), strict=False)):
        scaled = values / (np.abs(values).max() or 1)
        spectrum.draw(axes, scaled, color=colour, linewidth=1.1, label=f"Component {at}")
    spectrum.frame(axes)
    axes.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return _svg(figure)


@matplotlib.rc_context(_STYLE)
def spectra(spectrum: Spectrum, before: HostArray, after: HostArray, labels: Sequence[str]) -> str:
    """One pixel before and after, over what was removed. `labels` are the title and the unit."""
    figure = Figure(figsize=(3.9, 3.6), layout="constrained")
    upper, lower = figure.subplots(2, 1, sharex=True, height_ratios=(5, 2))
    spectrum.draw(upper, before, color=_BEFORE, linewidth=1.6, label="Before")
    spectrum.draw(upper, after, color=_AFTER, linewidth=0.9, label="After")
    spectrum.draw(lower, before - after, color=_REMOVED, linewidth=0.7)
    for axes in (upper, lower):
        spectrum.frame(axes)
    upper.set_title(labels[0], fontsize=9)
    upper.set_ylabel(labels[1])
    upper.legend(frameon=False)
    lower.set(xlabel=spectrum.label, ylabel="Removed")
    return _svg(figure)


def _one_chart(across: str, up: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(5.6, 3), layout="constrained")
    return figure, figure.add_subplot(xlabel=across, ylabel=up)


def _logarithmic(axes: Any) -> None:
    axes.set_yscale("log")
    axes.yaxis.set(major_formatter="{x:g}", minor_formatter="")


def _svg(figure: Figure) -> str:
    stream = io.BytesIO()
    figure.savefig(stream, format="svg", metadata={"Date": None})
    return data_url(stream.getvalue(), "svg+xml")
