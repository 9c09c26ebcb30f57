"""How `gpunoise estimate` shows noise levels: as a table, as JSON and as a plot."""

import json
import math
from typing import TYPE_CHECKING

import numpy as np

from gpunoise.estimate import NoiseReport
from gpunoise.noise.diagonal_detail import WaveletMixture

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def as_table(report: NoiseReport, method: str) -> str:
    lines = [f"Method: {method}", f"Peak:   {report.peak:g}"]
    lines.append(f"{'Band':>5} {'Sigma':>12} {'PSNR (dB)':>10} {'SNR':>10}")
    for band, (sigma, psnr, snr) in enumerate(
        zip(report.sigma, report.psnr, report.snr, strict=True)
    ):
        lines.append(f"{band:>5} {sigma:>12.5g} {psnr:>10.2f} {snr:>10.4g}")
    return "\n".join(lines)


def as_json(report: NoiseReport, method: str) -> str:
    """JSON has no infinity or NaN, so those become null."""
    columns = {"sigma": report.sigma, "psnr_db": report.psnr, "snr": report.snr}
    bands = [
        {"band": band}
        | {
            name: values[band] if math.isfinite(values[band]) else None
            for name, values in columns.items()
        }
        for band in range(len(report.sigma))
    ]
    return json.dumps({"method": method, "peak": report.peak, "bands": bands}, indent=1)


def plot(report: NoiseReport, mixture: WaveletMixture | None) -> "Figure":
    """A picture's histogram of diagonal detail with its `mixture`, or else σ against band."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    if mixture is None:
        axes.plot(report.sigma, marker=".")
        axes.set(xlabel="Band", ylabel="σ", ylim=(0, None), title="Noise level of each band")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return figure
    centres, width = (mixture.edges[1:] + mixture.edges[:-1]) / 2, np.diff(mixture.edges)[0]
    axes.stairs(
        mixture.histogram, mixture.edges, fill=True, color="lightgray", label="Coefficients"
    )
    axes.plot(
        centres, mixture.probabilities, "k", label=f"Mixture, ΔH {mixture.relative_entropy:.4f}"
    )
    for weight, deviation in zip(mixture.weights, mixture.deviations, strict=True):
        density = np.exp(-0.5 * (centres / deviation) ** 2) / (deviation * math.sqrt(2 * math.pi))
        axes.plot(
            centres, weight * width * density, "--", label=f"{weight:.1%} at σ {deviation:.3g}"
        )
    seen = mixture.histogram[mixture.histogram > 0]
    axes.set(yscale="log", ylim=(seen.min() / 2, seen.max() * 2), ylabel="Share of coefficients")
    axes.set(xlabel="Diagonal wavelet detail", title=f"Estimated σ {report.sigma[0]:.4g}")
    axes.legend()
    return figure
