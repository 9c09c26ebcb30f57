"""The demo's scene and picture."""

import numpy as np
from matplotlib.figure import Figure

from gpunoise.backend.arrays import HostArray

_FALSE_COLOUR = [50, 27, 17]  # near infrared, red and green


def indian_pines() -> HostArray:
    """The 145 × 145 × 200 AVIRIS scene that TensorLy ships (Purdue University, CC BY 3.0)."""
    from tensorly.datasets import load_indian_pines

    return np.asarray(load_indian_pines().tensor, dtype=np.float32, order="C")


def draw(
    clean: HostArray, noisy: HostArray, denoised: HostArray, before: HostArray, after: HostArray
) -> Figure:
    """The three cubes in false colour, over the PSNR of each band `before` and `after`."""
    figure = Figure(figsize=(10, 5.6), dpi=100, layout="constrained")
    axes = figure.subplot_mosaic("abc;ppp", height_ratios=[2, 1])
    low, high = np.nanpercentile(clean[:, :, _FALSE_COLOUR], [1, 99], axis=(0, 1))
    titles = f"Noisy, {before.mean():.1f} dB", f"Denoised, {after.mean():.1f} dB", "Original"
    for name, cube, title in zip("abc", (noisy, denoised, clean), titles, strict=True):
        colours = np.nan_to_num((cube[:, :, _FALSE_COLOUR] - low) / (high - low)).clip(0, 1)
        axes[name].imshow(colours, interpolation="nearest")
        axes[name].set_title(title)
        axes[name].set_axis_off()
    axes["p"].plot(after, label="Denoised")
    axes["p"].plot(before, label="Noisy", color="gray")
    axes["p"].set(xlabel="Band", ylabel="PSNR (dB)", xlim=(0, len(after) - 1))
    axes["p"].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure
