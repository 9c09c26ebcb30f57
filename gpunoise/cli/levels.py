"""How `gpunoise estimate` shows noise levels: as a table, as JSON and as a plot."""

import json
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from gpunoise.api.measuring import NoiseReport
from gpunoise.cli.failures import printable
from gpunoise.io import Scene
from gpunoise.noise.diagonal_detail import WaveletMixture

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def as_table(report: NoiseReport, method: str, scene: Scene) -> str:
    centres, unit = scene.metadata.spectral_axis()
    lines = [f"Method: {method}", f"Peak:   {report.peak:g}"]
    last = "" if centres is None else f" {printable(unit):>10}"
    lines.append(f"{'Band':>5} {'Sigma':>12} {'PSNR (dB)':>10} {'SNR':>10}{last}")
    rows = zip(scene.band_numbers, report.sigma, report.psnr, report.snr, strict=True)
    for at, (band, sigma, psnr, snr) in enumerate(rows):
        last = "" if centres is None else f" {centres[at]:>10.2f}"
        lines.append(f"{band:>5} {sigma:>12.5g} {psnr:>10.2f} {snr:>10.4g}{last}")
    return "\n".join(lines)


def as_json(report: NoiseReport, method: str, scene: Scene) -> str:
    """JSON has no infinity or NaN, so those become null."""
    columns = {"sigma": report.sigma, "psnr_db": report.psnr, "snr": report.snr}
    content: dict[str, Any] = {"method": method, "peak": report.peak}
    centres, unit = scene.metadata.spectral_axis()
    if centres is not None:
        columns["wavelength"], content["wavelength_units"] = centres, unit
    content["bands"] = [
        {"band": band}
        | {
            name: values[at] if math.isfinite(values[at]) else None
            for name, values in columns.items()
        }
        for at, band in enumerate(scene.band_numbers)
    ]
    return json.dumps(content, indent=1)


def plot(report: NoiseReport, mixture: WaveletMixture | None, scene: Scene) -> "Figure":
    """A picture's histogram of diagonal detail with its `mixture`, or else σ against band."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    if mixture is None:
        wavelengths, unit = scene.metadata.spectral_axis()
        known = wavelengths is not None and unit == "nm"
        axes.plot(np.array(wavelengths if known else scene.band_numbers), report.sigma, marker=".")
        axes.set(xlabel="Wavelength (nm)" if known else "Band", ylabel="σ", ylim=(0, None))
        axes.set_title("Noise level of each band")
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
