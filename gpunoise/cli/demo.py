"""The demo's scene and picture."""

import numpy as np
from matplotlib.figure import Figure

from gpunoise.backend.arrays import HostArray

_FALSE_COLOUR = [50, 27, 17]  # near infrared, red and green
_NOISY_BAND = 198  # at the end of the spectrum, where little light arrives


def indian_pines() -> HostArray:
    """The 145 × 145 × 200 AVIRIS scene that TensorLy ships (Purdue University, CC BY 3.0)."""
    from tensorly.datasets import load_indian_pines

    return np.asarray(load_indian_pines().tensor, dtype=np.float32, order="C")


def draw(
    recorded: HostArray,
    restored: HostArray,
    clean: HostArray,
    noisy: HostArray,
    denoised: HostArray,
    decibels: tuple[float, float],
) -> Figure:
    """A band with the sensor's own noise, over the scene with added noise in false colour."""
    figure = Figure(figsize=(8.4, 6), dpi=100, layout="constrained")
    own, added = figure.subplots(2, 3)
    before, after = recorded[:, :, _NOISY_BAND], restored[:, :, _NOISY_BAND]
    low, high = np.percentile(before, [1, 99])
    titles = f"Band {_NOISY_BAND + 1} as recorded", "Denoised", "Removed"
    for axes, band, title in zip(
        own, (before, after, before - after + (low + high) / 2), titles, strict=True
    ):
        axes.imshow(band, cmap="gray", vmin=low, vmax=high, interpolation="nearest")
        axes.set_title(title)
    low, high = np.nanpercentile(clean[:, :, _FALSE_COLOUR], [1, 99], axis=(0, 1))
    titles = f"Noise added, {decibels[0]:.1f} dB", f"Denoised, {decibels[1]:.1f} dB", "As recorded"
    for axes, cube, title in zip(added, (noisy, denoised, clean), titles, strict=True):
        colours = np.nan_to_num((cube[:, :, _FALSE_COLOUR] - low) / (high - low)).clip(0, 1)
        axes.imshow(colours, interpolation="nearest")
        axes.set_title(title)
    for axes in figure.axes:
        axes.set_axis_off()
    return figure
