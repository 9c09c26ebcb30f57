"""What the default method learns: the noise, and the spectra that the scene is made of."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gpunoise.backend.arrays import HostArray, to_host
from gpunoise.engine.bands import Measurements
from gpunoise.engine.line_table import NO_LINES, LineTable
from gpunoise.inputs import as_stored
from gpunoise.methods.auto.first_look import FirstLook, FittedNoise
from gpunoise.methods.auto.pixels import PixelModel
from gpunoise.methods.auto.standard import KnownFaults, StandardCube, on_lines
from gpunoise.methods.interface import Model, stored_array
from gpunoise.noise.bounds import Bounds
from gpunoise.noise.elements import LEAST_SHARE, ElementNoise
from gpunoise.noise.factors import colouring
from gpunoise.noise.levels import FLOAT32_RANGE, BandUnits
from gpunoise.noise.model import NoiseModel
from gpunoise.progress import Progress, silently


@dataclass(frozen=True, eq=False)
class AutoModel(Model):
    """Arrays are in the data's own units. Spectra times their transpose are a covariance."""

    active: HostArray = stored_array("bands", kinds="i")
    spread: HostArray = stored_array("bands")
    """Each band's standard deviation, noise included."""
    share_on_bounds: HostArray = stored_array("bands")
    """The part of `noise.outlier_share` that lies on a clipping bound."""
    stuck_is_scattered: HostArray = stored_array(2, "bands", kinds="b")
    """Whether each of `noise.stuck_at` strikes lone pixels, and so is never a flat object."""
    information: HostArray = stored_array("bands")
    """How much an average value tells, relative to one that is present, sound and not bounded."""
    clarity: HostArray = stored_array("bands")
    """The share of a sound value's information that is left, given that it may be an outlier."""
    variance_ratio: HostArray = stored_array("bands")
    """The variance that the caller gave over the one in `noise`, which sets how much is removed."""
    shares_spectra: bool = stored_array(kinds="b")
    """Whether the other bands predict each band. If not, its neighbouring pixels must."""
    screening_mean: HostArray = stored_array("bands")
    screening_spectra: HostArray = stored_array("bands", "screening rank")
    """What values are judged against, to weigh them and to find stripes."""
    mean: HostArray = stored_array("bands")
    spectra: HostArray = stored_array("bands", "rank")
    """What the scene is projected on."""
    refined_spectra: HostArray = stored_array("bands", "rank")
    """What the filtered pictures are turned back into bands with."""

    @classmethod
    def of(cls, look: FirstLook, fitted: FittedNoise, mean: HostArray, loadings: HostArray) -> Self:
        """From what was learnt in the standard units of `look`."""
        cube, noise = look.cube, fitted.elements
        offset, scale = cube.units.offset, cube.units.scale
        stuck, scattered = (
            np.full((2, cube.bands), np.nan) if values is None else to_host(values)
            for values in (cube.faults.stuck, cube.faults.scattered)
        )
        share = noise.share + noise.share_at_clip
        described = NoiseModel.of_bands(
            cube.measured.cube.shape[2],
            cube.measured.active,
            fitted.subspace_size,
            sigma=np.sqrt(noise.variance) * scale,
            variance_curve=(noise.curve * scale**2 / (noise.spread * scale) ** np.c_[0:3]).T,
            signal_mean=offset,
            outlier_share=np.where(share > 2 * LEAST_SHARE, share, 0),
            outlier_range=(noise.box * scale + offset).T,
            stuck_share=look.stuck_share,
            stuck_at=np.fmin(stuck, scattered).T,
            stripes=fitted.stripes * scale[:, None],
            clipped_at=np.where(
                np.isfinite(noise.bounds.clipped_at) & np.isinf(look.bounds.clipped_at),
                cube.measured.extremes,
                look.bounds.clipped_at,
            ).T,
            truncated_at=(noise.bounds.truncated_at * scale + offset).T,
            band_correlation=fitted.lags.T,
            pixel_correlation=fitted.pixel_correlation,
        )
        given = noise.with_given_curve(look.given_curve()).variance
        mean, spectra = mean * scale + offset, loadings * scale[:, None]
        return cls(
            noise=described,
            active=cube.measured.active,
            spread=noise.spread * scale,
            share_on_bounds=noise.share_at_clip,
            stuck_is_scattered=np.isfinite(scattered),
            information=noise.information,
            clarity=noise.clarity,
            variance_ratio=np.nan_to_num(given / noise.variance, nan=1.0),
            shares_spectra=look.shares_spectra,
            screening_mean=mean,
            screening_spectra=spectra,
            mean=mean,
            spectra=spectra,
            refined_spectra=spectra,
        )

    @property
    def units(self) -> BandUnits:
        """Those in which the mean signal is about 0, and the noise has a mean square of 1."""
        return BandUnits(self.noise.signal_mean[self.active], self.noise.sigma[self.active])

    @property
    def dtype(self) -> np.dtype[Any]:
        """What the arithmetic is done in."""
        is_wide = (self.spread / self.units.scale).max() >= FLOAT32_RANGE
        return np.dtype(np.float64 if is_wide else np.float32)

    @property
    def lags(self) -> HostArray:
        return self.noise.band_correlation[self.active].T

    def bounds(self, measured: Measurements) -> Bounds:
        noise, active = self.noise, self.active
        return Bounds(noise.clipped_at[active].T, noise.truncated_at[active].T).kept_by(measured)

    def standardise(
        self,
        measured: Measurements,
        dead_lines: tuple[LineTable, LineTable],
        stripes: tuple[LineTable, LineTable] = NO_LINES,
        progress: Progress = silently,
    ) -> StandardCube:
        """A tile in the model's units, given its scene's faulty lines."""
        values = as_stored(self.noise.stuck_at[self.active].T, measured.cube.values.dtype)
        stuck, scattered = (
            measured.xp.asarray(np.where(kind, values, np.nan).astype(measured.cube.dtype))
            if (kind & np.isfinite(values)).any()
            else None
            for kind in (~self.stuck_is_scattered, self.stuck_is_scattered)
        )
        faults = KnownFaults(stuck, scattered, on_lines(dead_lines, measured, np.nan))
        offsets = on_lines(stripes, measured, 0)
        return StandardCube(measured, self.units, self.dtype, faults, progress, offsets)

    def element_noise(self, cube: StandardCube) -> ElementNoise:
        """The noise of single values of `cube`."""
        noise, active, units = self.noise, self.active, self.units
        spread, ones = self.spread / units.scale, np.ones(len(active))
        share = np.maximum(noise.outlier_share[active] - self.share_on_bounds, LEAST_SHARE)
        curve = noise.variance_curve[active].T * self.spread ** np.c_[0:3] / units.scale**2
        box = (noise.outlier_range[active].T - units.offset) / units.scale
        # A trace of outliers may lie anywhere in this scene's own range.
        box = np.where(share > 0.01, box, cube.limits + np.array([[-1e-3], [1e-3]]))
        bounds = cube.standard(self.bounds(cube.measured))
        return ElementNoise(
            curve,
            spread,
            ones,
            share,
            self.share_on_bounds,
            box,
            bounds,
            self.clarity,
            self.information,
        )

    def pixel_model(self, cube: StandardCube, screening: bool = False) -> PixelModel:
        """Each pixel's posterior under the screening spectra, or else under the final ones."""
        mean, spectra = (
            (self.screening_mean, self.screening_spectra)
            if screening
            else (self.mean, self.spectra)
        )
        units, root = self.units, colouring(self.lags) if self.lags.any() else None
        mean, loadings = (mean - units.offset) / units.scale, spectra / units.scale[:, None]
        return PixelModel(cube, mean, loadings, self.element_noise(cube), root)
