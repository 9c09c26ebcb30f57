"""The parts of the page that have pictures and charts."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.ndimage import uniform_filter

from gpunoise.backend.arrays import HostArray
from gpunoise.methods.interface import Repair
from gpunoise.report import charts, pictures
from gpunoise.report.bands import Bands
from gpunoise.report.markup import Markup, table, tag
from gpunoise.report.pictures import Scale
from gpunoise.report.recording import Recording
from gpunoise.report.samples import Sample
from gpunoise.report.totals import ratio

_VALUES_IN_A_POINT = 48
"""With fewer, the map of removed energy would show little but its own speckle."""
_REPAIRS = {
    Repair.IMPULSE: "Spikes, and hot or dark pixels",
    Repair.STUCK: "Stuck values",
    Repair.DEAD_LINE: "Dead lines",
    Repair.STRIPE: "Shifted, as part of a stripe",
    Repair.FILLED: "Missing, and inpainted",
}


def scene(recording: Recording, bands: Bands) -> list[Markup]:
    overview, detail = recording.samples.overview, recording.samples.detail
    shown = ", ".join(map(bands.name, overview.bands))
    shown = f"Bands {shown} as red, green and blue" if len(overview.bands) == 3 else f"Band {shown}"
    thinned = f", one pixel in {overview.rows.step} each way" * (overview.rows.step > 1)
    thinned += ", turned so that the first row is at the left" * _is_long(overview.before)
    parts = [
        tag("h2", "The scene"),
        tag("p", f"{shown}{thinned}. What was removed should show little of the scene."),
        _views(overview.before, overview.after),
    ]
    # A band of nothing but noise shows nothing, so this takes one from the noisiest twentieth.
    removed = np.sqrt(np.nansum(detail.removed**2, axis=(0, 1)))
    changed = np.flatnonzero(removed > 0)
    is_part = detail.before.size < np.prod(recording.scene.shape)
    if len(changed) and (len(overview.bands) > 1 or is_part):
        spread = np.nanstd(detail.before[:, :, changed], axis=(0, 1))
        ranked = changed[np.argsort(spread / removed[changed])]
        band = int(ranked[len(ranked) // 20])
        parts += [
            tag(
                "h2", "A noisy band, pixel for pixel" if len(bands.idle) > 1 else "Pixel for pixel"
            ),
            tag("p", f"Band {bands.name(band)}, {detail.place}."),
            _views(detail.before[:, :, [band]], detail.after[:, :, [band]]),
        ]
    return parts


def removed(recording: Recording, bands: Bands) -> list[Markup]:
    if np.isnan(recording.energy.by_band).all():
        return []
    sums, counts = recording.energy.cells
    side = math.ceil(math.sqrt(_VALUES_IN_A_POINT / counts.max())) // 2 * 2 + 1
    energy = ratio(*(uniform_filter(each, side).clip(0) * (counts > 0) for each in (sums, counts)))
    about = (
        "The map has the root mean square over all bands. Noise alone gives up to 1 σ. Red marks "
        "faults, or scene that was lost, and blue marks where noise was left in."
    )
    about = "Repaired values do not count here. " * (recording.repairs is not None) + about
    figures = [_map("Removed energy", np.sqrt(energy), Scale("RdBu_r", 2, "{:g} σ"))]
    means, label = recording.removed.by_band * bands.gains, f"Mean removed ({bands.unit})"
    if len(bands.idle) > 1:
        about += " The mean removed spectrum should stay near zero, and show none of the scene's."
        chart = charts.bias(bands.spectrum, means, bands.sigma, label)
        figures.append(_chart("Mean removed spectrum", chart))
    else:
        about += f" {label}: {means[0]:.2g}."
    return [tag("h2", "What was removed"), tag("p", about), _row(figures, energy)]


def repairs(recording: Recording, bands: Bands) -> list[Markup]:
    if (found := recording.repairs) is None:
        return []
    values = math.prod(recording.scene.shape)
    rows = [
        (_REPAIRS[kind], f"{n.sum():,}", f"{100 * n.sum() / values:.2g}%", f"{(n > 0).sum()}")
        for kind, n in found.by_kind.items()
        if n.any()
    ]
    if not rows:
        return [tag("h2", "Repairs"), tag("p", "No value was replaced or shifted.")]
    shares = 100 * found.shares.by_cell
    most = np.percentile(shares[shares > 0], 99)
    digit = 10.0 ** math.floor(math.log10(most))
    scale = Scale("Oranges", math.ceil(most / digit) * digit, "{:g}%")
    figures = [_map("Share of each pixel's values", shares, scale)]
    if len(bands.idle) > 1:
        chart = charts.curve(bands.spectrum, 100 * found.shares.by_band, "Repaired (%)")
        figures.append(_chart("Share of each band's values", chart))
    return [
        tag("h2", "Repairs"),
        tag("p", "These values were replaced or shifted, and not just denoised."),
        table(("Kind", "Values", "Share", "Bands"), rows),
        _row(figures, shares),
    ]


def levels(recording: Recording, bands: Bands) -> list[Markup]:
    if len(bands.idle) < 2:
        return []
    left, about = None, "Of the input, without outliers and stripes."
    if recording.error_variance is not None:
        left = np.sqrt(recording.error_variance.by_band) * np.abs(bands.gains)
        about += " The error left is the root mean square of the result's error bars."
    about += " Shaded bands were left as they were." * bool(bands.idle.any())
    curves = {
        "σ of each band": charts.curve(bands.spectrum, bands.sigma, f"σ ({bands.unit})", left),
        "SNR of each band": charts.curve(bands.spectrum, bands.snr, "SNR (mean signal / σ)"),
    }
    return [tag("h2", "Noise and SNR"), tag("p", about), _charts(curves)]


def components(recording: Recording, bands: Bands) -> list[Markup]:
    decomposition, images = recording.decomposition, recording.components
    if len(bands.idle) < 2 or not len(ratios := decomposition.signal_to_noise):
        return []
    about = (
        f"The scene is made of {len(ratios)} spectra, as in a minimum noise fraction transform, "
        f"and {(ratios > 1).sum()} of them are stronger than the noise of one pixel. The pictures "
        "show how much of each the result has, with a stretch of their own."
    )
    curves = {
        "Scree plot": charts.scree(ratios),
        "The first spectra": charts.shapes(bands.spectrum, decomposition.spectra[:3] * bands.gains),
    }
    figures = [
        _picture(f"Component {at}, SNR {ratios[at]:,.1f}", pictures.stretched(images[:, :, [at]]))
        for at in range(images.shape[2])
    ]
    return [tag("h2", "Components"), tag("p", about), _charts(curves), _row(figures, images)]


def spectra(detail: Sample, bands: Bands) -> list[Markup]:
    # Not pixels that hardly changed, such as saturated ones.
    change = np.nansum(abs(detail.removed), axis=2)
    rows, cols = np.nonzero(change > 0.1 * change.mean())
    if len(bands.numbers) < 2 or not len(rows):
        return []
    order = np.argsort(np.nanmean(detail.before[rows, cols][:, ~bands.idle], axis=1))
    drawn = {}
    for name, share in {"A dark": 0.05, "A typical": 0.5, "A bright": 0.95}.items():
        pixel = order[int(share * len(order))]
        before, after = (v[rows[pixel], cols[pixel]] for v in (detail.before, detail.after))
        row, col = detail.corner[0] + rows[pixel], detail.corner[1] + cols[pixel]
        labels = f"{name} pixel: row {row}, column {col}", f"Value ({bands.unit})"
        drawn[labels[0]] = charts.spectra(
            bands.spectrum, bands.physical(before), bands.physical(after), labels
        )
    return [tag("h2", "Sample spectra"), _charts(drawn)]


def _is_long(picture: HostArray) -> bool:
    """A flight line is laid across the page."""
    return bool(picture.shape[0] > 3 * picture.shape[1])


def _views(before: HostArray, after: HostArray) -> Markup:
    views, gain = pictures.three_views(before, after)
    captions = "Before", "After", "Removed" + f", contrast ×{gain:g}" * (gain != 1)
    return _row([_picture(*each) for each in zip(captions, views, strict=True)], before)


def _row(figures: list[Markup], picture: HostArray) -> Markup:
    """Figures side by side, or one below the other if they have the shape of a long `picture`."""
    is_wide = _is_long(picture) or _is_long(picture.swapaxes(0, 1))
    return tag("div", figures, class_="row" + " wide" * is_wide)


def _picture(caption: str, colours: HostArray, *below: Markup) -> Markup:
    colours = np.rot90(colours) if _is_long(colours) else colours
    rows, cols = colours.shape[:2]
    look = "pixels" + " coarse" * (cols < 400)
    image = tag("img", src=pictures.png(colours), alt=caption, class_=look)
    aspect = f"--aspect: {cols / rows:.4f}"
    return tag("figure", tag("figcaption", caption), image, below, style=aspect)


def _map(caption: str, values: HostArray, scale: Scale) -> Markup:
    labels = (tag("span", label) for label in scale.labels)
    legend = tag("div", labels, class_="legend", style=f"background-image: {scale.gradient}")
    return _picture(caption, scale.paint(values), legend)


def _chart(caption: str, svg: str) -> Markup:
    return tag(
        "figure", tag("figcaption", caption), tag("img", src=svg, alt=caption, class_="chart")
    )


def _charts(by_name: Mapping[str, str]) -> Markup:
    return tag(
        "div", (tag("img", src=svg, alt=name) for name, svg in by_name.items()), class_="row"
    )
