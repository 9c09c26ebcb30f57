"""Several methods on one draw of noise: their scores as a table, as CSV and as a figure."""

import csv
import io
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

import gpunoise
from gpunoise.backend.arrays import HostArray
from gpunoise.engine.source import Source
from gpunoise.engine.survey import read_whole
from gpunoise.io import Scene
from gpunoise.progress import Progress

NOISY = "noisy"
HEADER = f"{'Method':<13}{'MPSNR, dB':>10}{'MSSIM':>9}{'SAM, deg':>10}{'Time, s':>10}"
_WARM_UP = 48
_CUBES_HELD = 5
"""The file's, the clean one, the noisy one, a result, and the scores' own."""
_MOST_PANELS_IN_A_ROW = 5


@dataclass(frozen=True)
class Score:
    method: str
    band_psnr: HostArray
    mssim: float
    sam: float
    """NaN for a single band, which has no angle."""
    seconds: float
    """NaN for the noisy cube."""
    picture: HostArray
    """The band to show. Whole results are not kept."""

    @property
    def mpsnr(self) -> float:
        return float(np.nanmean(self.band_psnr))

    def as_row(self) -> str:
        """Its line under `HEADER`."""
        cells = (self.mpsnr, 10, 2), (self.mssim, 9, 4), (self.sam, 10, 2), (self.seconds, 10, 3)
        return f"{self.method:<13}" + "".join(
            "-".rjust(width) if np.isnan(value) else f"{value:{width}.{digits}f}"
            for value, width, digits in cells
        )


def measurements(scene: Scene) -> HostArray:
    """The scene in memory, with NaN for all that is missing, kept or undeclared fill."""
    remedy = "Compare on a part of the scene, with --window or --bands."
    return read_whole(Source.of(scene), _CUBES_HELD, remedy).read()


def score(
    name: str, clean: HostArray, result: HostArray, band: int, seconds: float = np.nan
) -> Score:
    """How near `result` is to `clean`, both (rows, cols, bands)."""
    metrics = gpunoise.metrics
    angle = metrics.sam(clean, result, channel_axis=2) if clean.shape[2] > 1 else np.nan
    similarity = metrics.mssim(clean, result, channel_axis=2)
    decibels = metrics.band_psnr(clean, result, channel_axis=2)
    return Score(name, decibels, similarity, angle, seconds, result[:, :, band].copy())


def run(
    method: str, clean: HostArray, noisy: HostArray, band: int, device: str, progress: Progress
) -> Score:
    """Score and time `method`, blind. A small part goes first, so that compiling is not timed."""
    row, col = np.argwhere(np.isfinite(noisy[:, :, band])).mean(axis=0).astype(int) - _WARM_UP // 2
    part = noisy[max(row, 0) :, max(col, 0) :][:_WARM_UP, :_WARM_UP]
    progress(f"{method}: starting", 0, 1)
    if np.isfinite(part).any():
        gpunoise.denoise(part, method, channel_axis=2, device=device)
    started = time.perf_counter()
    denoised = gpunoise.denoise(
        noisy,
        method,
        channel_axis=2,
        device=device,
        progress=lambda stage, done, total: progress(f"{method}: {stage.lower()}", done, total),
    )
    return score(method, clean, denoised, band, time.perf_counter() - started)


def choose_band(clean: HostArray, number: int | None, numbers: Sequence[int]) -> int:
    """Where band `number` is among the file's `numbers`, or the middle one of those that vary."""
    varied = np.flatnonzero((clean > 0).any(axis=(0, 1)))
    if not len(varied):
        raise ValueError("Every band is constant or missing, so there is nothing to compare on.")
    if number is not None and number not in np.take(numbers, varied):
        raise ValueError(
            f"Band {number} is constant, missing, or not among {numbers[0]} to {numbers[-1]}. "
            "Choose another with --band."
        )
    return int(varied[len(varied) // 2]) if number is None else numbers.index(number)


def as_csv(scores: Sequence[Score]) -> str:
    """With an empty cell for what does not apply."""
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(["method", "mpsnr_db", "mssim", "sam_degrees", "seconds"])
    for each in scores:
        values = each.mpsnr, each.mssim, each.sam, each.seconds
        table.writerow(
            [each.method, *("" if np.isnan(value) else f"{value:.6g}" for value in values)]
        )
    return text.getvalue()


def draw(clean: HostArray, scores: Sequence[Score], band: int, numbers: Sequence[int]) -> Figure:
    """One band of each result side by side, over PSNR against band."""
    panels = [("clean", clean[:, :, band])]
    panels += [(f"{each.method}, {each.band_psnr[band]:.1f} dB", each.picture) for each in scores]
    rows = -(-len(panels) // _MOST_PANELS_IN_A_ROW)
    across = -(-len(panels) // rows)
    side = 12 / max(across, 4) * np.clip(clean.shape[0] / clean.shape[1], 0.4, 2) + 0.35
    figure = Figure(figsize=(12, rows * side + 4), dpi=100, layout="constrained")
    grid = figure.add_gridspec(2, 1, height_ratios=[rows * side + 0.4, 3.6])
    upper, lower = (figure.add_subfigure(grid[row]) for row in range(2))
    upper.suptitle(f"Band {numbers[band]}")
    low, high = np.nanpercentile(clean[:, :, band], [0.5, 99.5])
    for index, (title, picture) in enumerate(panels):
        axes = upper.add_subplot(rows, across, index + 1)
        axes.imshow(picture, cmap="gray", vmin=low, vmax=high, interpolation="antialiased")
        axes.set_title(title)
        axes.set_axis_off()
    axes, bands = lower.add_subplot(), np.array(numbers)
    for index, each in enumerate(scores):
        # Methods often coincide, so each line is thinner than the one it may cover.
        width = 0.8 + 0.3 * (len(scores) - 1 - index)
        colour, marker = "gray" if each.method == NOISY else None, "o" if len(bands) <= 32 else None
        axes.plot(bands, each.band_psnr, color=colour, marker=marker, lw=width, label=each.method)
    axes.axvline(numbers[band], color="black", linewidth=0.5)
    axes.set(xlabel="Band", ylabel="PSNR, dB")
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure
