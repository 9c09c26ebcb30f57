"""Residuals in deviations of a noise law, less the inward pull that bounds have on their mean."""

from collections.abc import Callable

import numpy as np

from gpunoise.backend.arrays import Array, HostArray
from gpunoise.noise.bounds import INWARD, Bounds
from gpunoise.noise.variance import VarianceLaw
from gpunoise.ops.residual_scores import Scored, ScoreParameters, score_residuals

_PULLS = np.array([(0.399, 2.45), (0.798, 3.45)])
"""The height and reach of clipping, then of truncation.

A bound that is d deviations away moves the mean inward by about height · (1 − d / reach)³.
"""


class Scorer:
    """For noise of this `law` within `bounds`, on a signal that has yet to get its `mean`.

    Under bounds, the signal keeps to its (2, bands) `limits`. A value that scores beyond its band's
    `far_out` is outlying. `lay_out` makes rows of bands into a table on the device.
    """

    def __init__(
        self,
        law: VarianceLaw,
        bounds: Bounds,
        mean: HostArray,
        limits: HostArray,
        far_out: HostArray,
        lay_out: Callable[..., Array],
    ) -> None:
        pulls = []
        for inward, limit, clipped in zip(INWARD, bounds.limits, bounds.clipped_at, strict=True):
            limit = np.where(bounded := np.isfinite(limit), limit, 0)
            height, reach = np.where(np.isfinite(clipped), *_PULLS[:, :, None])
            reach = reach * np.sqrt(law.at(limit))
            pulls += [limit, reach, inward * bounded * np.cbrt(height) / reach]
        self._table = lay_out(
            *ScoreParameters._make([mean, *limits, law.dark, *law.terms, *pulls, far_out])
        )
        self._kind = law.depends_on_signal, bounds.any

    def __call__(self, values: Array, signal: Array) -> Scored:
        """Of contiguous `values`, NaN where unknown. The result overwrites them and `signal`."""
        return score_residuals(values, signal, self._table, *self._kind)
