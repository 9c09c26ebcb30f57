"""Whether a result can be rounded to integers, judged from the noise before any of it exists."""

from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import HostArray

_ROUNDING_VARIANCE = 1 / 12
_ERROR_LEFT = 1 / 10, 1 / 4
"""The share of the noise's variance that denoising leaves: of many bands, and of a picture."""
_LEAST_SIGMA = 0.02
"""With less noise the result rounds back to the input, and there was no gain to keep."""
_FAINT_SIGMA = 4
"""Up to 16 counts, whose σ this is, half a step is over 3% of the signal."""
_MOST_IN_A_PICTURE = 4


class RoundingHarm(NamedTuple):
    """In how many of the denoised `bands` integers would spoil the result."""

    bands: int = 0
    harmed: int = 0
    """Those that are `biased`, or to whose remaining error rounding adds over half."""
    biased: int = 0
    """Those with faint counts. Once they are smooth, whole regions round the same way."""
    needs_floats: bool = False

    @classmethod
    def of(cls, sigma: HostArray, means: HostArray, dtype: np.dtype[np.generic]) -> "RoundingHarm":
        """From each band's noise and mean, in the units of the stored `dtype`."""
        denoised = (sigma > _LEAST_SIGMA) & np.isfinite(means)
        sigma, means, bands = sigma[denoised], means[denoised], int(denoised.sum())
        left = np.clip(1 / max(bands, 1), *_ERROR_LEFT) * sigma**2
        biased = (sigma < _FAINT_SIGMA) & (np.abs(means) < _FAINT_SIGMA * sigma)
        harm = cls(bands, int((biased | (left / 2 < _ROUNDING_VARIANCE)).sum()), int(biased.sum()))
        # Most photographs have under one step of noise, and viewers expect their 8 bits.
        is_photograph = dtype == np.uint8 and len(denoised) <= _MOST_IN_A_PICTURE
        return harm._replace(
            needs_floats=harm.is_wide(harm.biased if is_photograph else harm.harmed)
        )

    def is_wide(self, count: int) -> bool:
        """Whether `count` is over a quarter of the bands. Ordinary cubes have a few dark ones."""
        return 4 * count > self.bands
