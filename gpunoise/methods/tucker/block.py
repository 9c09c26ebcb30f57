"""The part of the posterior that belongs to one batch of tiles, and its updates.

Between iterations a mode keeps only the mean and variance of each element. The covariances of
V's rows are formed, used and dropped within one update, and Z is never formed at all.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, namespace
from gpunoise.methods.tucker import factors
from gpunoise.methods.tucker.factors import SPECTRAL, UNFOLDINGS, Basis, BasisEquations, Unfolding
from gpunoise.ops.responsibilities import MixtureTable, Responsibilities, responsibilities
from gpunoise.ops.row_posteriors import RowPosteriors


class Shared(NamedTuple):
    """What all tiles have in common. Tuples run over the modes: rows, columns, bands."""

    spectral_basis: Basis
    tables: tuple[MixtureTable, ...]
    weights: tuple[float, ...]
    """w"""
    coupling: float
    """ξ"""
    noise_precisions: tuple[float, ...]
    """The typical ⟨τ⟩, against which columns are judged."""

    def observation_precision(self, axis: int) -> float:
        return self.noise_precisions[axis] + self.weights[axis] * self.coupling


@dataclass
class Mode:
    """One mode's data and fit, arranged for its unfolding."""

    unfolding: Unfolding
    data: Array
    fit: Array
    variance: Array

    def assign(self, shared: Shared, estimate: Array) -> Responsibilities:
        """q(Z), with the pull towards the coupled `estimate` added to each element."""
        axis = self.unfolding.axis
        return responsibilities(
            self.data,
            self.fit,
            self.variance,
            shared.tables[axis],
            self.unfolding.arrange(estimate),
            shared.weights[axis] * shared.coupling,
        )

    def predict(self, basis: Basis, coefficients: RowPosteriors) -> None:
        shape = self.data.shape
        self.fit, self.variance = factors.predict(self.unfolding, basis, coefficients, shape)


def _blend(arranged: Sequence[Array], weights: Sequence[float]) -> Array:
    """The weighted sum of one array from each mode, as (tiles, height, width, bands)."""
    rows, cols, bands = arranged
    total = weights[0] * rows
    total += (weights[1] * cols).swapaxes(1, 2)
    total += weights[2] * bands
    return total


class Block:
    """Standard data as (tiles, height, width, bands), with its three fits and their blend."""

    def __init__(self, data: Array, fit: Array, variance: Array) -> None:
        self.modes = [
            Mode(unfolding, *map(unfolding.arrange, (data, fit, variance)))
            for unfolding in UNFOLDINGS
        ]
        self.estimate = fit
        """X"""
        self.bases: list[Basis] = []
        """Of the row and the column mode."""
        self.spatial_updates: list[factors.BasisUpdate] = []
        self._spectral_coefficients: RowPosteriors | None = None

    @property
    def data(self) -> Array:
        return self.modes[SPECTRAL.axis].data

    def start_bases(self, ranks: tuple[int, int], least_energy: float) -> None:
        """Start each tile's spatial bases from the singular vectors of its first fit.

        Columns with less than `least_energy` for each row of V start out pruned.
        """
        xp = namespace(self.estimate)
        for mode, most in zip(self.modes, ranks, strict=False):
            matrices = mode.unfolding.matrices(mode.fit)
            _, n, m = matrices.shape
            grams = matrices @ matrices.swapaxes(1, 2)
            # CuPy's batched solver is meant for small matrices, and a whole scene's is not.
            energies, directions = xp.linalg.eigh(grams[0] if len(grams) == 1 else grams)
            energies, directions = energies.reshape(-1, n), directions.reshape(-1, n, n)
            rank = min(most, n, m)
            energies = energies[:, ::-1][:, :rank]
            directions = xp.ascontiguousarray(directions.swapaxes(1, 2)[:, ::-1][:, :rank])
            alive = energies >= least_energy * m
            self.bases.append(Basis.from_spectrum(directions, energies, m, alive))

    def update_spatial_modes(self, shared: Shared) -> None:
        """q(Z), q(V), q(U) and q(γ) of the row and the column mode."""
        self.spatial_updates = []
        for axis, (mode, basis) in enumerate(zip(self.modes, self.bases, strict=False)):
            assigned = mode.assign(shared, self.estimate)
            coefficients = factors.update_coefficients(mode.unfolding, basis, assigned)
            equations = factors.basis_equations(mode.unfolding, coefficients, assigned)
            self.spatial_updates.append(factors.update_basis(basis, equations))
            self.bases[axis] = self.spatial_updates[axis].basis
            mode.predict(self.bases[axis], coefficients)

    def update_spectral_coefficients(self, shared: Shared) -> Responsibilities:
        """q(Z) and q(V) of the spectral mode. `predict_spectra` completes the update."""
        assigned = self.modes[SPECTRAL.axis].assign(shared, self.estimate)
        basis = shared.spectral_basis
        self._spectral_coefficients = factors.update_coefficients(SPECTRAL, basis, assigned)
        return assigned

    def spectral_equations(self, assigned: Responsibilities) -> BasisEquations:
        """This block's share of the update of the spectral basis."""
        assert self._spectral_coefficients is not None
        return factors.basis_equations(SPECTRAL, self._spectral_coefficients, assigned)

    def predict_spectra(self, shared: Shared) -> None:
        assert self._spectral_coefficients is not None
        self.modes[SPECTRAL.axis].predict(shared.spectral_basis, self._spectral_coefficients)
        self._spectral_coefficients = None

    def update_estimate(self, shared: Shared) -> None:
        """X = Σ w_d fold(⟨U_d⟩⟨V_d⟩ᵀ)"""
        self.estimate = _blend([mode.fit for mode in self.modes], shared.weights)

    def deviations(self, shared: Shared) -> Array:
        """The posterior deviation of X. The modes err on the same noise, so theirs add up."""
        xp, shares = namespace(self.estimate), []
        for axis, weight in enumerate(shared.weights):
            # The part of X that is a mode's own fit tells it nothing new.
            counted = shared.observation_precision(axis)
            shares.append(weight * math.sqrt(counted / (counted - weight**2 * shared.coupling)))
        return _blend([xp.sqrt(xp.maximum(mode.variance, 0)) for mode in self.modes], shares)

    def data_weights(self, shared: Shared) -> Array:
        """Each value's precision at the estimate, under the spectral mode's mixture."""
        return self.modes[SPECTRAL.axis].assign(shared._replace(coupling=0.0), self.estimate).weight

    def sweep(self, shared: Shared) -> None:
        """Update all that is this block's own, with the shared parameters held."""
        self.prune(shared)
        self.update_spatial_modes(shared)
        self.update_spectral_coefficients(shared)
        self.predict_spectra(shared)
        self.update_estimate(shared)

    def prune(self, shared: Shared) -> None:
        for axis, update in enumerate(self.spatial_updates):
            self.bases[axis] = factors.pruned(update, shared.observation_precision(axis))

    def finish(self, shared: Shared, with_variances: bool = False) -> Array:
        """A last sweep, without the bases, and by default the variances, that nothing will read.

        Returns a number that is finite unless a solve has failed.
        """
        self.prune(shared)
        failures = sum(update.divergence for update in self.spatial_updates)
        for mode, basis in zip(self.modes, [*self.bases, shared.spectral_basis], strict=True):
            assigned = mode.assign(shared, self.estimate)
            rows = factors.update_coefficients(mode.unfolding, basis, assigned)
            if with_variances:
                mode.predict(basis, rows)
            else:
                mode.fit = mode.unfolding.product(basis.mean, rows.mean, mode.data.shape)
            failures = failures + namespace(rows.mean).where(rows.failed.any(), np.nan, 0.0)
        self.update_estimate(shared)
        return failures

    def mode_errors(self, shared: Shared) -> Array:
        """(3, 2): each mode's Σ t Var(u·v) and Σ t e, under the spectral mode's weights t."""
        xp, spectral = namespace(self.estimate), self.modes[SPECTRAL.axis]
        assigned = spectral.assign(shared._replace(coupling=0.0), self.estimate)
        seen = assigned.target / xp.maximum(assigned.weight, 1e-30)
        sums = []
        for mode in self.modes:
            fit, variance = map(mode.unfolding.arrange, (mode.fit, mode.variance))
            for term in (variance, variance + (seen - fit) ** 2):
                sums.append((assigned.weight * term).sum().astype(np.float64))
        return xp.stack(sums).reshape(3, 2)
