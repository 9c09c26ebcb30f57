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
def curve(spectrum: Spectrum, values: HostArray, label: str) -> str:
    figure = Figure(figsize=(5.6, 3), layout="constrained")
    axes = figure.subplots()
    spectrum.draw(axes, values, color=_AFTER, linewidth=1.2)
    spectrum.frame(axes)
    shown = values[~spectrum.idle & np.isfinite(values)]
    if shown.size and shown.min() > 0 and shown.max() > 20 * np.median(shown):
        axes.set_yscale("log")
        axes.yaxis.set(major_formatter="{x:g}", minor_formatter="")
    elif not (shown < 0).any():
        axes.set_ylim(0, 1.08 * shown.max() if shown.any() else 1)
    axes.set(xlabel=spectrum.label, ylabel=label)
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


def _svg(figure: Figure) -> str:
    stream = io.BytesIO()
    figure.savefig(stream, format="svg", metadata={"Date": None})
    return data_url(stream.getvalue(), "svg+xml")
