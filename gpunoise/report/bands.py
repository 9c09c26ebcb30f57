"""What the page says of each band, with the header's gains and offsets applied."""

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io import Scene
from gpunoise.io import metadata as names
from gpunoise.noise.model import NoiseModel
from gpunoise.report import charts


class Bands:
    def __init__(self, scene: Scene, noise: NoiseModel) -> None:
        metadata = scene.metadata
        gains, offsets = metadata.numbers(names.GAINS), metadata.numbers(names.OFFSETS)
        self.gains = 1 if gains is None else np.nan_to_num(gains, nan=1)
        self.offsets = 0 if offsets is None else np.nan_to_num(offsets)
        self.numbers = np.array(scene.band_numbers)
        self.sigma = noise.sigma * np.abs(self.gains)
        self.idle = self.sigma == 0
        signal = self.physical(noise.signal_mean)
        self.snr = np.divide(signal, self.sigma, out=np.full(len(signal), np.nan), where=~self.idle)
        units = set(metadata.bands.get(names.UNITS, ()))
        stored = "stored units" if gains is None else "after gains"
        self.unit = _label(units.pop()) if len(units) == 1 else stored
        self.centres, unit = metadata.spectral_axis()
        self.centre_unit = _label(unit)
        if self.centres is None or not np.isfinite(self.centres).all():
            self.centres = None
            self.spectrum = charts.Spectrum(self.numbers.astype(float), "Band", self.idle)
        else:
            label = f"Wavelength ({self.centre_unit})" if unit else "Wavelength"
            self.spectrum = charts.Spectrum(self.centres, label, self.idle)

    def physical(self, values: HostArray) -> HostArray:
        return values * self.gains + self.offsets

    def name(self, band: int) -> str:
        at = "" if self.centres is None else f" ({self.centres[band]:.5g} {self.centre_unit})"
        return f"{self.numbers[band]}{at}"


def _label(text: str) -> str:
    """Header text, in the letters that a chart's font is sure to have."""
    return "".join(c if c.isprintable() and c < "\u0500" else "?" for c in text[:40])
