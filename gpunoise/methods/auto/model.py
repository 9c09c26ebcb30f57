"""What the default method learns: the noise, and the spectra that the scene is made of."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular

from gpunoise.backend.arrays import HostArray, to_host
from gpunoise.engine.bands import Measurements
from gpunoise.engine.line_table import NO_LINES, LineTable
from gpunoise.inputs import as_stored
from gpunoise.methods.auto.first_look import FirstLook, FittedNoise
from gpunoise.methods.auto.pixels import PixelModel
from gpunoise.methods.auto.standard import KnownFaults, StandardCube, on_lines
from gpunoise.methods.interface import Model, stored_array
from gpunoise.noise import grain
from gpunoise.noise.bounds import Bounds
from gpunoise.noise.elements import LEAST_SHARE, ElementNoise
from gpunoise.noise.factors import colouring
from gpunoise.noise.levels import FLOAT32_RANGE, BandUnits
from gpunoise.noise.model import NoiseModel
from gpunoise.noise.variance import VarianceLaw
from gpunoise.progress import Progress, silently

_NOISELESS = 1e-3


class PrincipalSpectra(NamedTuple):
    """A pixel is about the model's mean + `spectra` · components, each of whose noise is 1."""

    spectra: HostArray
    """(active bands, components), in the data's units."""
    projector: HostArray
    """What takes a pixel less the mean to its components."""
    signal_to_noise: HostArray
    """Each component's standard deviation over the scene, without its noise."""


def _is_too_sparse(information: HostArray, pixels: int) -> bool:
    few = information.sum() < 8 or information.mean() * pixels < 50
    return bool(information.mean() < 0.3 and few)


@dataclass(frozen=True, eq=False)
class AutoModel(Model):
    """Arrays are in the data's own units. Spectra times their transpose are a covariance."""

    active: HostArray = stored_array("bands", kinds="i")
    offset: HostArray = stored_array("bands")
    scale: HostArray = stored_array("bands")
    """With `offset`, the standard units: the mean is about 0, and the screening noise about 1."""
    spread: HostArray = stored_array("bands")
    """Each band's standard deviation, noise included."""
    shares_spectra: bool = stored_array(kinds="b")
    """Whether the other bands predict each band. If not, its neighbouring pixels must."""
    too_sparse: bool = stored_array(kinds="b")
    """Whether so little was present that the model can fill gaps, but not improve on a value."""
    screening_mean: HostArray = stored_array("bands")
    screening_spectra: HostArray = stored_array("bands", "screening rank")
    """What values are judged against, to weigh them and to find stripes."""
    screening_law: HostArray = stored_array(4, "bands")
    """The dark level and the terms a, b and c of the variance that those predictions leave."""
    screening_outliers: HostArray = stored_array(2, "bands")
    """The shares of values that they cannot explain: between the bounds, and on them."""
    information: HostArray = stored_array("bands")
    """How much an average value tells, relative to one that is present, sound and not bounded."""
    clarity: HostArray = stored_array("bands")
    """The share of a sound value's information that is left, given that it may be an outlier."""
    noise_share: HostArray = stored_array("bands")
    """How much of the screening variance is noise."""
    repairable: HostArray = stored_array("bands", kinds="b")
    """Whether a lone value far from its prediction is an impulse, and not a part of the scene."""
    stuck_within: HostArray = stored_array(2, "bands")
    """How far from each of the noise's stuck values a faulty reading may lie."""
    mean: HostArray = stored_array("bands")
    spectra: HostArray = stored_array("bands", "rank")
    """What the scene is projected on."""
    refined_spectra: HostArray = stored_array("bands", "rank")
    """What the filtered pictures are turned back into bands with."""
    group: int = stored_array(kinds="i")
    """How many neighbouring bands are filtered together, if they share no spectra."""
    pixel_freedom: float = stored_array()
    """How many independent values the energy of a pixel's noise varies like."""
    width: int = stored_array(kinds="i")
    """How many columns the scene had."""
    faulty_columns: HostArray = stored_array("faulty columns", kinds="i")
    column_offsets: HostArray = stored_array("faulty columns", "bands")
    dead_readings: HostArray = stored_array("faulty columns", "bands", finite=False)
    """What a dead column reads, infinity if that varies, and NaN for a live one."""

    @classmethod
    def of(
        cls,
        look: FirstLook,
        fitted: FittedNoise,
        mean: HostArray,
        loadings: HostArray,
        group: int = 0,
    ) -> Self:
        """From what was learnt in the standard units of `look`. Pictures have a `group`."""
        cube, noise, measured = look.cube, fitted.elements, look.cube.measured
        offset, scale, within = cube.units.offset, cube.units.scale, cube.faults.stuck_within
        screening, law = (
            each.in_units(-offset / scale, 1 / scale)
            for each in (noise.law, look.given_law(fitted.law))
        )
        signal = noise.signal_mean * scale + offset, noise.signal_variance * scale**2
        # Salt and pepper lie on the ends of a picture's range, which then count as bounds.
        on_ends = np.isfinite(noise.bounds.clipped_at) & np.isinf(look.bounds.clipped_at)
        described = NoiseModel.of_bands(
            measured.cube.shape[2],
            measured.active,
            cube.bands if group else loadings.shape[1],
            sigma=np.sqrt(law.mean(*signal)),
            variance_curve=law.curve(signal[0]).T,
            signal_mean=signal[0],
            dark_level=np.where(law.terms[1:].any(axis=0), law.dark, np.nan),
            outlier_share=np.where(fitted.fault_share > 2 * LEAST_SHARE, fitted.fault_share, 0),
            outlier_range=(noise.box * scale + offset).T,
            stuck_share=look.stuck_share,
            stuck_at=np.nan if cube.faults.stuck is None else to_host(cube.faults.stuck).T,
            stripes=fitted.stripes * scale[:, None],
            clipped_at=np.where(on_ends, measured.extremes, look.bounds.clipped_at).T,
            truncated_at=(noise.bounds.truncated_at * scale + offset).T,
            band_correlation=fitted.lags.T,
            pixel_correlation=fitted.pixel_correlation,
            grain=fitted.grain,
        )
        # The loadings of pictures are in units of their noise, which may follow the signal.
        mean, spectra = mean * scale + offset, loadings if group else loadings * scale[:, None]
        return cls(
            noise=described,
            active=measured.active,
            offset=signal[0],
            scale=np.sqrt(noise.variance) * scale,
            spread=np.sqrt(signal[1] + noise.variance * scale**2),
            shares_spectra=not group,
            too_sparse=not group and _is_too_sparse(noise.information, measured.occupied.sum()),
            screening_mean=mean,
            screening_spectra=spectra,
            screening_law=np.vstack([screening.dark, screening.terms]),
            screening_outliers=np.stack([noise.share, noise.share_at_clip]),
            information=noise.information,
            clarity=noise.clarity,
            noise_share=replace(noise, law=fitted.law).variance / noise.variance,
            repairable=fitted.repairable,
            stuck_within=np.zeros((2, cube.bands))
            if within is None
            else to_host(within).astype(float),
            mean=mean,
            spectra=spectra,
            refined_spectra=spectra,
            group=group,
            pixel_freedom=float(min(fitted.pixel_freedom, cube.bands)),
            width=0,
            faulty_columns=np.zeros(0, np.int64),
            column_offsets=np.zeros((0, cube.bands)),
            dead_readings=np.zeros((0, cube.bands)),
        )

    def with_columns(self, width: int, stripes: LineTable, dead: LineTable) -> Self:
        """With the faults of a scene's columns, the `stripes` in standard units."""
        columns = np.union1d(stripes.lines, dead.lines)
        offsets, readings = (
            np.full((len(columns), len(self.active)), blank)
            if (found := table.at(columns, blank)) is None
            else found.astype(np.float64)
            for table, blank in ((stripes, 0.0), (dead, np.nan))
        )
        return replace(
            self,
            width=width,
            faulty_columns=columns,
            column_offsets=offsets * self.scale,
            dead_readings=readings,
        )

    def column_faults(self, width: int, stored: np.dtype[Any]) -> tuple[LineTable, LineTable]:
        """The stripes and the dead columns that were fitted, for rows of this `width`."""
        if len(self.faulty_columns) and width != self.width:
            raise ValueError(
                f"The rows have {width} columns, and the model knows the stripes of {self.width}. "
                "Fit it on rows of the same width."
            )
        offsets = (self.column_offsets / self.scale).astype(self.dtype)
        return (
            LineTable.of(self.faulty_columns, offsets, 0),
            LineTable.of(self.faulty_columns, self.dead_readings.astype(stored), np.nan),
        )

    @property
    def principal_spectra(self) -> PrincipalSpectra:
        """Those of the minimum noise fraction transform, strongest first."""
        levels = np.maximum(self.noise.sigma[self.active], self.scale * 1e-3)[:, None]
        loadings = self.refined_spectra / (levels if self.shares_spectra else 1)
        root = colouring(self.lags)
        whitened = solve_triangular(root, loadings, lower=True)
        axes, deviations, _ = np.linalg.svd(whitened, full_matrices=False)
        axes *= np.where((root @ axes).sum(axis=0) < 0, -1, 1)
        # The loadings of pictures have the noise in them.
        ratios = np.sqrt(np.maximum(deviations**2 - (not self.shares_spectra), 0))
        return PrincipalSpectra(
            levels * (root @ axes), solve_triangular(root.T, axes) / levels, ratios
        )

    @property
    def is_predicted(self) -> HostArray:
        """False for a band with a picture of its own, whose faults the others cannot vouch for."""
        return self.noise_share > 0.5

    @property
    def units(self) -> BandUnits:
        return BandUnits(self.offset, self.scale)

    @property
    def dtype(self) -> np.dtype[Any]:
        """What the arithmetic is done in."""
        faintest = np.sqrt(self.screening_law[1] * self.noise_share)
        is_wide = (self.spread / self.scale).max() >= FLOAT32_RANGE or (
            self.spread / faintest
        ).max() > 10 * FLOAT32_RANGE
        return np.dtype(np.float64 if is_wide else np.float32)

    @property
    def law(self) -> VarianceLaw:
        """Of the noise, in standard units."""
        return self.noise.law(self.active).in_units(self.offset, self.scale)

    @property
    def lags(self) -> HostArray:
        return self.noise.band_correlation[self.active].T

    @property
    def band_freedom(self) -> float:
        """How many independent bands the noise of a pixel is worth."""
        if len(self.noise.grain) > 1:
            return 1.0
        bands = len(self.active)
        return min(bands / (1 + 2 * float(np.sum(self.lags**2)) / bands), self.pixel_freedom)

    @property
    def channel_tables(self) -> HostArray:
        """The noise's covariance between pixels: for all bands, or for each opponent colour."""
        if self.noise.grain[:, 1:].any():
            return grain.correlation_table(self.noise.grain)
        return grain.separable_table(self.noise.pixel_correlation)

    @property
    def band_tables(self) -> HostArray:
        """`channel_tables`, for all bands or for each."""
        tables = self.channel_tables
        return tables if len(tables) == 1 else np.tensordot(grain.OPPONENT.T**2, tables, 1)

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
        values, stuck = (
            as_stored(self.noise.stuck_at[self.active].T, measured.cube.values.dtype),
            None,
        )
        values = np.where((self.stuck_within > 0) & ~self.is_predicted, np.nan, values)
        if np.isfinite(values).any():
            stuck = measured.xp.asarray(values.astype(measured.cube.dtype))
        lines = on_lines(dead_lines, measured, np.nan)
        if not self.shares_spectra:  # no other band can vouch that a quiet line is dead
            where = measured.xp.where
            lines = [
                None if each is None else where(each == np.inf, np.nan, each) for each in lines
            ]
        # In a picture without noise, a constant line has been drawn.
        if not self.shares_spectra and (clean := self.scale < _NOISELESS * self.spread).any():
            blank = measured.xp.asarray(np.where(clean, np.nan, 0).astype(measured.cube.dtype))
            lines = [None if table is None else table + blank for table in lines]
        within = self.stuck_within.astype(measured.cube.dtype)
        faults = KnownFaults(stuck, lines, measured.xp.asarray(within) if within.any() else None)
        offsets = on_lines(stripes, measured, 0)
        return StandardCube(measured, self.units, self.dtype, faults, progress, offsets)

    def element_noise(self, cube: StandardCube, screening: bool = True) -> ElementNoise:
        """What the values of `cube` are weighed by, against the screening or final spectra."""
        law = VarianceLaw(self.screening_law[0], self.screening_law[1:]).in_units(
            self.offset, self.scale
        )
        spread, (share, on_bounds) = self.spread / self.scale, self.screening_outliers
        box = (self.noise.outlier_range[self.active].T - self.offset) / self.scale
        # A trace of outliers may lie anywhere in this scene's own range.
        box = np.where(share > 0.01, box, cube.limits + np.array([[-1e-3], [1e-3]]))
        return ElementNoise(
            law if screening else law.scaled(self.noise_share),
            spread,
            0 * spread,
            np.maximum(spread**2 - 1, 0),
            share,
            on_bounds,
            box,
            cube.standard(self.bounds(cube.measured)),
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
        root = colouring(self.lags) if self.lags.any() else None
        mean, loadings = (mean - self.offset) / self.scale, spectra / self.scale[:, None]
        return PixelModel(cube, mean, loadings, self.element_noise(cube, screening), root)
