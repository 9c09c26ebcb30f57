"""What a model was fitted on, and whether another scene is enough like that."""

from dataclasses import dataclass

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.engine.bands import ActiveBands, Measurements
from gpunoise.engine.source import Source
from gpunoise.engine.survey import Survey
from gpunoise.methods.interface import stored_array
from gpunoise.noise.model import NoiseModel
from gpunoise.ops.quantiles import order_statistics

_FAR_SPANS = 4
"""How many spans of the fitted range a band may lie outside it, for a brighter or darker scene."""
_FIT_AGAIN = "Check that the units, gains and bands are the same, or fit a model on this scene."


@dataclass(frozen=True, eq=False)
class Coverage:
    """The bands of the scene that a model was fitted on."""

    wavelengths: HostArray = stored_array("all bands", finite=False)
    """In nanometres, or NaN."""
    active_bands: HostArray = stored_array("bands", kinds="i")
    value_range: HostArray = stored_array(2, "bands")

    @classmethod
    def of(cls, source: Source, bands: ActiveBands) -> "Coverage":
        known = source.wavelengths
        wavelengths = np.full(source.shape[2], np.nan) if known is None else known
        return cls(wavelengths.astype(np.float64), bands.indices, bands.limits)

    def check_bands(self, source: Source) -> None:
        """Refuse, before anything is read, a scene that has other bands."""
        if source.shape[2] != len(self.wavelengths):
            raise ValueError(
                f"The model was fitted on {len(self.wavelengths)} bands, and the data has "
                f"{source.shape[2]}. Select the same bands, check channel_axis, or fit a model on "
                "this scene."
            )
        if (theirs := source.wavelengths) is None:
            return
        # A sensor's calibration drifts by less than the step from one band to the next.
        steps = np.abs(np.gradient(theirs)) if len(theirs) > 1 else 0.05 * theirs
        if len(moved := np.flatnonzero(np.abs(theirs - self.wavelengths) > steps / 2)):
            band = moved[0]
            raise ValueError(
                f"Band {band} lies at {theirs[band]:g} nm, and the model's at "
                f"{self.wavelengths[band]:g} nm. Select the same bands, or fit a new model."
            )

    def check_values(self, survey: Survey, noise: NoiseModel) -> None:
        """Refuse a scene whose values lie far outside what the model saw, in most bands."""
        shared = np.isin(self.active_bands, survey.bands.indices)
        if not shared.any():
            return
        bands = survey.bands.among(self.active_bands[shared], self.value_range[:, shared])
        sample = Measurements(survey.excerpts[0], bands).sample().thinned(2000).read()
        low, high = order_statistics(sample, sample == sample, (0.001, 0.999))
        (least, most), span = self.value_range[:, shared], np.ptp(self.value_range, axis=0)[shared]
        outside = (low < least - _FAR_SPANS * span) | (high > most + _FAR_SPANS * span)
        # Noise alone would spread the values over several deviations.
        too_narrow = high - low < np.sqrt(noise.law(bands.indices).at(low)) / 2
        for unlike, how in (
            (outside, "lie far outside"),
            (too_narrow, "vary less than the noise of"),
        ):
            if unlike.mean() > 0.5:
                at = np.flatnonzero(unlike)[unlike.sum() // 2]
                raise ValueError(
                    f"The values {how} the scene that the model was fitted on: band "
                    f"{bands.indices[at]} runs from {low[at]:.4g} to {high[at]:.4g}, and there "
                    f"from {least[at]:.4g} to {most[at]:.4g}. {_FIT_AGAIN}"
                )
