"""How bounds move the mean of noisy values inward, so that residuals can be judged without it."""

from collections.abc import Callable

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace
from gpunoise.noise.bounds import INWARD, Bounds
from gpunoise.noise.variance import VarianceLaw

_PULLS = np.array([(0.399, 2.45), (0.798, 3.45)])
"""The height and reach of clipping, then of truncation.

A bound that is d deviations away moves the mean inward by about height · (1 − d / reach)³.
"""


class InwardPull:
    """Of `bounds` on noise of this `law`. `send` puts a table of bands on the device."""

    def __init__(
        self, bounds: Bounds, law: VarianceLaw, send: Callable[[HostArray], Array]
    ) -> None:
        self._sides = []
        for inward, limit, clipped in zip(INWARD, bounds.limits, bounds.clipped_at, strict=True):
            if (bounded := np.isfinite(limit)).any():
                limit = np.where(bounded, limit, 0)
                deviation = np.sqrt(law.at(limit))
                height, reach = np.where(np.isfinite(clipped), *_PULLS[:, :, None])
                rate = bounded * np.cbrt(height) / (reach * deviation)
                self._sides.append((send(np.stack([limit, reach * deviation, rate])), inward[0]))

    def remove(self, scores: Array, signal: Array) -> Array:
        """Take it off `scores`, in place.

        They are residuals in deviations, from the `signal` as the bounds would limit it.
        """
        xp = namespace(scores)
        for (limit, reach, rate), inward in self._sides:
            root = reach - xp.abs(signal - limit)
            xp.maximum(root, 0, out=root)
            root *= rate * float(inward)
            scores -= root * root * root
        return scores
