"""What is learnt of a scene, whatever the method."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, as_array, device_of, namespace
from gpunoise.engine.rounding import RoundingHarm
from gpunoise.inputs import result_dtype
from gpunoise.methods.coverage import Coverage
from gpunoise.methods.interface import Model
from gpunoise.noise.model import NoiseModel


class Decomposition(NamedTuple):
    """The minimum noise fraction transform: a pixel is about `mean` + components · `spectra`.

    The arrays are in the data's units, and are 0 in the bands that are not denoised.
    """

    mean: HostArray
    spectra: HostArray
    """(components, bands), strongest first."""
    signal_to_noise: HostArray
    """Each component's standard deviation over the fitted scene, in units of the input's noise."""
    projector: HostArray
    """(bands, components): what takes a pixel less the mean to its components."""

    def project(self, spectra: Array) -> Array:
        """The components of `spectra` whose last axis is the bands, with no further denoising."""
        spectra = as_array(spectra)
        if spectra.shape[-1:] != self.mean.shape:
            raise ValueError(
                f"The spectra have shape {spectra.shape}. Give them with the model's "
                f"{len(self.mean)} bands last."
            )
        xp, dtype = namespace(spectra), result_dtype(spectra.dtype)
        used = np.flatnonzero(self.projector.any(axis=1))  # the others may hold anything
        with device_of(spectra):
            mean, projector = (
                xp.asarray(a[used].astype(dtype)) for a in (self.mean, self.projector)
            )
            centred = spectra.reshape(-1, len(self.mean)).take(xp.asarray(used), axis=1) - mean
            return (centred @ projector).reshape(*spectra.shape[:-1], len(self.spectra))


@dataclass(frozen=True)
class Fitted:
    """What a method learnt of a scene."""

    coverage: Coverage
    model: Model | None
    """None if the scene had no noise to tell, so that everything passes through."""

    @property
    def bands(self) -> int:
        return len(self.coverage.wavelengths)

    @property
    def noise(self) -> NoiseModel:
        if self.model is None:
            return NoiseModel.of_bands(self.bands, np.arange(0))
        return self.model.noise

    @functools.cached_property
    def decomposition(self) -> Decomposition:
        """It has no components if the model has no principal spectra."""
        model: Any = self.model
        principal = getattr(model, "principal_spectra", None)
        ratios = np.zeros(0) if principal is None else principal.signal_to_noise
        mean, (spectra, projector) = np.zeros(self.bands), np.zeros((2, self.bands, len(ratios)))
        if principal is not None:
            active = self.coverage.active_bands
            mean[active], spectra[active] = model.mean, principal.spectra
            projector[active] = principal.projector
        return Decomposition(mean, spectra.T, ratios, projector)


class Findings(NamedTuple):
    """What `denoise` found in a scene."""

    noise: NoiseModel | None
    """Only the method "auto" has one."""
    fill_pixels: int
    """How many pixels were taken for undeclared fill, and left as they were."""
    tiles: int
    """How many parts the scene is denoised in."""
    rounding: RoundingHarm = RoundingHarm()
    """What integers would do to the result. If it `needs_floats`, a file gets them by default."""
    history: str = ""
    """The line by which outputs name the version, the method and its settings."""
    decomposition: Decomposition | None = None
    """The scene's principal spectra. Only the method "auto" finds any."""
