"""The Tucker methods with all that they fitted, for a scene that fits in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpunoise import methods
from gpunoise.backend.arrays import Array, HostArray
from gpunoise.engine.placement import Placement
from gpunoise.engine.source import Source
from gpunoise.engine.survey import Survey
from gpunoise.engine.target import InMemory
from gpunoise.methods.tucker.factors import SPECTRAL
from gpunoise.methods.tucker.method import PICTURES
from gpunoise.methods.tucker.model import History, TuckerModel
from gpunoise.methods.tucker.result import NoiseMixture, TuckerFit
from gpunoise.methods.tucker.settings import Settings
from gpunoise.methods.tucker.tucker_form import Projection
from gpunoise.noise.levels import BandUnits
from gpunoise.noise.planes import ABSURD
from gpunoise.pipeline import Pipeline, denoise_tiles
from gpunoise.progress import Progress

_IN_TILES = "A whole fit needs the scene in one piece. `gpunoise.denoise` works in tiles."


def bgmm_tucker(
    cube: Any,
    *,
    bounds: Any = "auto",
    repair_stuck: bool = True,
    ranks: Sequence[int | None] | None = None,
    components: int | None = None,
    mode_weights: Sequence[float] | None = None,
    coupling: float | None = None,
    tile: int | None = None,
    max_iterations: int = Settings.max_iterations,
    tolerance: float = Settings.tolerance,
    precision: str | None = None,
    channel_axis: int | str | None = None,
    missing: Any = None,
    nodata: float | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> TuckerFit:
    """Fit a Bayesian Tucker model with bounded Gaussian-mixture noise.

    Every setting that is None is chosen from the data.

    Args:
        cube: (rows, cols, bands) or (rows, cols): anything that `denoise` takes.
        bounds: "auto" finds clipping and truncation, and None ignores both. Or (low, high),
            each side a number, one number per band, or None.
        repair_stuck: Whether dead lines and impulses that repeat one exact value get zero
            weight and are replaced by the fit.
        ranks: The most columns along rows, columns and bands; any of them may be None.
            Pruning starts from these.
        components: The number of Gaussians in the noise mixture, 1 to 6.
        mode_weights: w, the three modes' shares of the estimate, which sum to 1.
        coupling: ξ, how tightly the modes are tied, in units of the noise precision.
        tile: The side of the tiles that the row and column modes factorise. With spatial
            `ranks` and no `tile`, they factorise the whole scene.
        max_iterations: The most sweeps over all factors.
        tolerance: Stop once a sweep moves the estimate by less than this share of the noise
            variance.
        precision: "float32" or "float64" for the arithmetic. The result's type is unaffected.
        channel_axis, missing, nodata, device, progress: As for `denoise`.
    """
    settings = {
        "bounds": bounds,
        "repair_stuck": repair_stuck,
        "ranks": ranks,
        "components": components,
        "mode_weights": mode_weights,
        "coupling": coupling,
        "tile": tile,
        "max_iterations": max_iterations,
        "tolerance": tolerance,
        "precision": precision,
    }
    source = Source.of(cube, channel_axis, missing, nodata)
    method = methods.configure("bgmm-tucker", settings)
    pipeline, result = (
        Pipeline(method, source, Placement(device, progress=progress)),
        InMemory(source),
    )
    with pipeline.executor(source.result_bytes, _IN_TILES) as executor:
        fitted = pipeline.fit(survey := pipeline.survey(executor), executor)
        model, whole = fitted.model, executor.tile
        assert whole is not None
        assert model is None or isinstance(model, TuckerModel)
        rank, dtype = (0, float) if model is None else (model.span.shape[1], model.spectra.dtype)
        whole.buffers[PICTURES] = pictures = whole.cube.xp.zeros((*source.shape[:2], rank), dtype)
        denoise_tiles(pipeline.prepare(fitted, survey, executor), executor, result.put)
    history = (model and model.history) or History(np.empty(0), np.empty(0), True)
    return TuckerFit(
        source.restore(result.cube),
        _noise_mixture(survey, model),
        history.elbo,
        history.columns,
        history.converged,
        (0.0, 0.0, 1.0) if model is None else tuple(model.mode_weights.tolist()),
        0.0 if model is None else model.coupling,
        max(source.shape[:2]) if model is None else model.tile,
        source,
        whole.cube,
        result.cube,
        _projection(survey, model, pictures, ranks),
    )


def nmog_tucker(cube: Any, **settings: Any) -> TuckerFit:
    """Fit the model of `bgmm_tucker` without bounds. It takes all its other settings."""
    if "bounds" in settings:
        raise TypeError("NMoG-Tucker has no bounds. Use BGMM-Tucker to give them.")
    return bgmm_tucker(cube, bounds=None, **settings)


def _noise_mixture(survey: Survey, model: TuckerModel | None) -> NoiseMixture:
    if model is None:
        return NoiseMixture.none(survey.shape[2])
    mixture, active, found = model.mixtures[SPECTRAL.axis], survey.bands.indices, model.noise
    order = np.argsort(-mixture.precisions)
    blank = NoiseMixture.none(survey.shape[2], len(order))
    blank.weights[active] = mixture.weights[order].T
    blank.deviations[active] = model.scale[:, None] / np.sqrt(mixture.precisions[order])
    return NoiseMixture(
        blank.weights, blank.deviations, found.clipped_at, found.truncated_at, found.stuck_at
    )


def _projection(
    survey: Survey, model: TuckerModel | None, pictures: Array, ranks: Sequence[int | None] | None
) -> Projection:
    """The estimate in the model's span, with the constant bands put back."""
    lows, highs = survey.statistics.extremes
    offset: HostArray = np.where((lows == highs) & (np.abs(lows) < ABSURD), lows, 0)
    # A constant band has no noise of its own, so it borrows a scale that keeps it accurate.
    scale = np.where(offset != 0, np.abs(offset) / 1e3, 1.0)
    span, active = np.zeros((len(offset), pictures.shape[2])), survey.bands.indices
    if model is not None:
        offset[active], scale[active], span[active] = model.offset, model.scale, model.span
    in_one_piece = model is not None and model.tile >= max(survey.shape[:2])
    return Projection(pictures, span, BandUnits(offset, scale), ranks, in_one_piece)
