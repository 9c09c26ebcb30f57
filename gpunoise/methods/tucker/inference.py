"""Coordinate ascent on the ELBO, over the tiles that the shared parameters are learnt from."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from gpunoise.backend.arrays import Array, namespace, to_host
from gpunoise.backend.threads import map_chunks
from gpunoise.methods.tucker import factors
from gpunoise.methods.tucker.block import Block, Shared
from gpunoise.methods.tucker.factors import SPECTRAL, Basis, BasisEquations
from gpunoise.methods.tucker.spectral import SpectralModel
from gpunoise.noise.mixture import MixturePosterior

Result = TypeVar("Result")

UNSOLVABLE = (
    "A posterior precision is not positive definite, as the data's range is too wide for the "
    "arithmetic. Mark extreme values as missing, or give lower ranks or precision='float64'."
)


class Inference:
    """The variational posterior of `blocks`, improved by one sweep with each call of `step`."""

    def __init__(
        self,
        blocks: Sequence[Block],
        model: SpectralModel,
        weights: Sequence[float] | None,
        coupling: float,
    ) -> None:
        self.blocks, self.model, self._chooses_weights = blocks, model, weights is None
        self.xp = namespace(model.basis.mean)
        self.mixtures = [model.mixture] * 3
        self.elbo: list[float] = []
        self.columns: list[int] = []
        """The number of unpruned columns, in all modes and tiles, at each value of `elbo`."""
        pixels = sum(block.data.size for block in blocks) // model.basis.mean.shape[2]
        # Until the weights are chosen, the modes are not tied.
        weights = (0, 0, 0) if weights is None else weights
        self.shared = Shared(
            model.basis.balanced(pixels), (), tuple(map(float, weights)), float(coupling), ()
        )
        self._limits = None
        if model.bounds.any:
            self._limits = self.xp.asarray(model.standard_bounds.limits)
        self._share_mixtures()
        self._spectral_update: factors.BasisUpdate | None = None
        self._narrow_bases()

    def step(self) -> float:
        """Update every factor once. Returns X's mean squared change over the noise variance."""
        if self.elbo:
            self._prune()
        equations = functools.reduce(BasisEquations.plus, self._each(self._update_factors))
        self._spectral_update = factors.update_basis(self.shared.spectral_basis, equations)
        self.shared = self.shared._replace(spectral_basis=self._spectral_update.basis)
        if not self.elbo:
            self._each(lambda block: block.predict_spectra(self.shared))
            if self._chooses_weights:
                self._choose_weights()
        return self._update_noise(self._each(self._update_estimate))

    def spatial_ranks(self) -> tuple[int, int]:
        """The most columns that any tile's row and column bases hold."""
        rows, cols = (max(block.bases[axis].rank for block in self.blocks) for axis in (0, 1))
        return rows, cols

    def _each(self, function: Callable[[Block], Result]) -> list[Result]:
        return map_chunks(self.xp, function, self.blocks)

    def _share_mixtures(self) -> None:
        self.shared = self.shared._replace(
            tables=tuple(map(self.model.table, self.mixtures)),
            noise_precisions=tuple(mixture.typical_precision for mixture in self.mixtures),
        )

    def _update_factors(self, block: Block) -> BasisEquations:
        block.update_spatial_modes(self.shared)
        return block.spectral_equations(block.update_spectral_coefficients(self.shared))

    def _update_estimate(self, block: Block) -> tuple[Array, Array]:
        """Update X. Returns the mixtures' sums, and the block's share of three totals."""
        if self.elbo:
            block.predict_spectra(self.shared)
        before = block.estimate
        block.update_estimate(self.shared)
        assigned = [mode.assign(self.shared, block.estimate) for mode in block.modes]
        step = self._within_bounds(block.estimate) - self._within_bounds(before)
        step *= step
        step *= assigned[SPECTRAL.axis].weight
        totals = [
            step.sum(),
            sum(update.divergence for update in block.spatial_updates),
            sum(basis.alive.sum() for basis in block.bases),
        ]
        return self.xp.stack([each.sums for each in assigned]), self.xp.stack(totals)

    def _within_bounds(self, estimate: Array) -> Array:
        # Beyond a bound the data hardly holds the estimate, and the output is cut there anyway.
        return estimate if self._limits is None else self.xp.clip(estimate, *self._limits)

    def _update_noise(self, results: list[tuple[Array, Array]]) -> float:
        """Record the ELBO, then update q(τ) and q(π). Here the host waits for the device."""
        assert self._spectral_update is not None
        sums, totals = (to_host(sum(part)) for part in zip(*results, strict=True))
        change, divergence, columns = totals
        divergence += float(self._spectral_update.divergence)
        divergence += sum(mixture.divergence() for mixture in self.mixtures)
        self.elbo.append(float(sums[:, -1].sum() - divergence))
        if not np.isfinite(self.elbo[-1]):
            raise FloatingPointError(UNSOLVABLE)
        self.columns.append(int(columns) + int(self.shared.spectral_basis.alive.sum()))
        if not self.model.holds_noise:
            self.mixtures = [MixturePosterior.from_sums(*np.split(mode[:-1], 2)) for mode in sums]
            self._share_mixtures()
        return float(change / max(sums[SPECTRAL.axis, : len(self.mixtures[0].shape)].sum(), 1))

    def _choose_weights(self) -> None:
        """Set w, once, from how each mode's first fit went.

        A mode's error is its posterior variance plus the residual it leaves beyond the spectral
        mode's. The modes err on the same noise, so weights fall faster than 1 / error.
        """
        totals = to_host(sum(self._each(lambda block: block.mode_errors(self.shared))))
        variances, squares = totals.T
        errors = np.maximum(variances + np.maximum(squares - squares[SPECTRAL.axis], 0), 1e-30)
        weights = (errors.min() / errors) ** 2
        self.shared = self.shared._replace(weights=tuple((weights / weights.sum()).tolist()))

    def _prune(self) -> None:
        assert self._spectral_update is not None
        precision = self.shared.observation_precision(SPECTRAL.axis)
        basis = factors.pruned(self._spectral_update, precision)
        self.shared = self.shared._replace(spectral_basis=basis)
        for block in self.blocks:
            block.prune(self.shared)
        self._narrow_bases()

    def _narrow_bases(self) -> None:
        """Drop the trailing columns that no tile of a block uses, with one trip to the host."""
        bases: list[Basis] = [basis for block in self.blocks for basis in block.bases]
        bases.append(self.shared.spectral_basis)
        widths = to_host(self.xp.stack([basis.width() for basis in bases])).tolist()
        narrowed = map(Basis.leading, bases, widths)
        for block in self.blocks:
            block.bases = [next(narrowed), next(narrowed)]
        self.shared = self.shared._replace(spectral_basis=next(narrowed))
