"""Variational updates of one mode's factorisation Y₍d₎ ≈ U Vᵀ, for a batch of matrices.

With G matrices of n × m at rank R, factors are (G, R, n) and (G, R, m): a row of U or V is a
slice along the last axis, as `row_posteriors` lays it out.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, Namespace, device_key, namespace
from gpunoise.ops.matmul import matmul
from gpunoise.ops.responsibilities import Responsibilities
from gpunoise.ops.row_posteriors import RowPosteriors, packed_size, row_posteriors

COLUMN_PRIOR = 1e-6
"""Shape c₀ and rate d₀ of the Gamma prior on each column precision γ."""
# A pruned column keeps its place in the batch. This precision holds it at zero.
_PRUNED_PRECISION = 2.0**40


class Unfolding(NamedTuple):
    """One mode's view of a stack of tiles, (tiles, rows, cols, bands).

    A spatial mode has a matrix for each tile. The spectral mode has one for the whole stack.
    """

    axis: int

    def arrange(self, tiles: Array) -> Array:
        """To or from the memory order in which `matrices` is a view. The bands stay last."""
        if self.axis == 1:
            return namespace(tiles).ascontiguousarray(tiles.swapaxes(1, 2))
        return tiles

    def matrices(self, arranged: Array) -> Array:
        """(G, n, m)"""
        if self.axis == 2:
            return arranged.reshape(1, -1, arranged.shape[-1]).swapaxes(1, 2)
        return arranged.reshape(*arranged.shape[:2], -1)

    def product(self, left: Array, right: Array, shape: tuple[int, ...]) -> Array:
        """The arranged array of `shape` whose matrices are leftᵀ · right."""
        if self.axis == 2:
            left, right = right, left
        return matmul(left.swapaxes(1, 2), right).reshape(shape)


SPECTRAL = Unfolding(2)
UNFOLDINGS = (Unfolding(0), Unfolding(1), SPECTRAL)


class _Triangle(NamedTuple):
    row: Array
    col: Array
    diagonal: Array
    multiplicity: Array
    """How often each packed entry occurs in the full matrix, as a column."""


@functools.cache
def _cached_triangle(xp: Namespace, device: int | None, rank: int) -> _Triangle:
    row, col = np.tril_indices(rank)
    multiplicity = np.where(row == col, 1, 2).astype(np.float32)[:, None]
    return _Triangle(*map(xp.asarray, (row, col, np.flatnonzero(row == col), multiplicity)))


def _triangle(factor: Array) -> _Triangle:
    return _cached_triangle(namespace(factor), device_key(factor), factor.shape[1])


def _outer(mean: Array) -> Array:
    """μ μᵀ of each row, packed."""
    triangle = _triangle(mean)
    return mean.take(triangle.row, axis=1) * mean.take(triangle.col, axis=1)


@dataclass(frozen=True)
class Basis:
    """q(U) and ⟨γ⟩: the short factor, whose columns span the mode."""

    mean: Array
    """(G, R, n)"""
    covariance: Array
    """(G, packed, n)"""
    column_precisions: Array
    """(G, R)"""
    alive: Array
    """(G, R): False for pruned columns."""

    @classmethod
    def certain(cls, mean: Array) -> "Basis":
        """Columns known exactly, for coefficients of unit variance."""
        xp, (groups, rank, n) = namespace(mean), mean.shape
        covariance = xp.zeros((groups, packed_size(rank), n), mean.dtype)
        ones = xp.ones((groups, rank), mean.dtype)
        return cls(mean, covariance, ones, ones > 0)

    @classmethod
    def from_spectrum(cls, directions: Array, energies: Array, m: int, alive: Array) -> "Basis":
        """Unit `directions` (G, R, n), scaled as the prior would share `energies` with V."""
        xp, (groups, rank, n) = namespace(directions), directions.shape
        variances = xp.sqrt(xp.maximum(energies, 1e-6) / (n * m))
        mean = directions * xp.sqrt(n * variances)[:, :, None]
        covariance = xp.zeros((groups, packed_size(rank), n), mean.dtype)
        return cls(mean, covariance, 1 / variances, alive).without(~alive)

    @property
    def rank(self) -> int:
        """The number of columns held, pruned ones included."""
        return int(self.mean.shape[1])

    @functools.cached_property
    def second_moment(self) -> Array:
        return _outer(self.mean) + self.covariance

    @functools.cached_property
    def variance_terms(self) -> Array:
        """What multiplies V's moments to give Var(u·v) = tr(Σ_u ⟨v vᵀ⟩) + μ_uᵀ Σ_v μ_u."""
        twice = _triangle(self.mean).multiplicity
        terms = [self.covariance * twice, _outer(self.mean) * twice]
        return namespace(self.mean).concatenate(terms, axis=1)

    def balanced(self, m: int) -> "Basis":
        """A `certain` basis rescaled so that the same γ suits it and its `m` coefficients."""
        lengths = namespace(self.mean).sqrt((self.mean * self.mean).sum(axis=2))
        return self.from_spectrum(self.mean / lengths[:, :, None], m * lengths**2, m, self.alive)

    def width(self) -> Array:
        """The fewest leading columns, and at least one, that hold every live one."""
        xp = namespace(self.mean)
        return xp.maximum((self.alive * xp.arange(1, self.rank + 1)).max(), 1)

    def without(self, pruned: Array) -> "Basis":
        """The basis with the columns `pruned` (G, R) held at zero."""
        xp, triangle, alive = namespace(self.mean), _triangle(self.mean), self.alive & ~pruned
        both = alive.take(triangle.row, axis=1) & alive.take(triangle.col, axis=1)
        return Basis(
            self.mean * alive[:, :, None],
            self.covariance * both[:, :, None],
            xp.where(alive, self.column_precisions, _PRUNED_PRECISION),
            alive,
        )

    def leading(self, rank: int) -> "Basis":
        """The first `rank` columns. A packed triangle starts with its leading submatrices."""
        return Basis(
            self.mean[:, :rank],
            self.covariance[:, : packed_size(rank)],
            self.column_precisions[:, :rank],
            self.alive[:, :rank],
        )


class ColumnSums(NamedTuple):
    """Sums over the rows of one factor, in float64."""

    expected_squares: Array
    """(G, R): ⟨‖column‖²⟩"""
    mean_squares: Array
    """(G, R): ‖⟨column⟩‖²"""
    log_determinant: Array
    """(G,): Σ ln |Σ_row|, NaN if any row's precision was not positive definite."""
    rows: int


class BasisEquations(NamedTuple):
    """All that the update of U and γ needs from the data and V. Pieces of V add up."""

    precision: Array
    information: Array
    coefficients: ColumnSums

    def plus(self, other: "BasisEquations") -> "BasisEquations":
        sums = (a + b for a, b in zip(self.coefficients, other.coefficients, strict=True))
        return BasisEquations(
            self.precision.astype(np.float64, copy=False) + other.precision,
            self.information.astype(np.float64, copy=False) + other.information,
            ColumnSums(*sums),
        )


class BasisUpdate(NamedTuple):
    """A new basis, with what the update learnt about it."""

    basis: Basis
    strength: Array
    """(G, R): ‖⟨U_:r⟩‖² ‖⟨V_:r⟩‖², the energy that each column puts into the fit."""
    divergence: Array
    """KL(q(U, V, γ) ‖ p(U, V, γ)), summed over the batch. NaN if a solve failed."""
    coefficient_rows: int


def _column_sums(factor: RowPosteriors) -> ColumnSums:
    xp = namespace(factor.mean)
    variances = factor.covariance.take(_triangle(factor.mean).diagonal, axis=1)
    mean_squares = (factor.mean * factor.mean).sum(axis=2).astype(np.float64)
    log_determinant = factor.log_determinant.sum(axis=1, dtype=np.float64)
    return ColumnSums(
        mean_squares + variances.sum(axis=2),
        mean_squares,
        xp.where(factor.failed.any(axis=1), np.nan, log_determinant),
        factor.mean.shape[2],
    )


def update_coefficients(
    unfolding: Unfolding, basis: Basis, assigned: Responsibilities
) -> RowPosteriors:
    """q(V), given q(U), q(γ) and q(Z)."""
    return row_posteriors(
        matmul(basis.second_moment, unfolding.matrices(assigned.weight)),
        matmul(basis.mean, unfolding.matrices(assigned.target)),
        basis.column_precisions,
    )


def basis_equations(
    unfolding: Unfolding, coefficients: RowPosteriors, assigned: Responsibilities
) -> BasisEquations:
    """The normal equations of U's rows, given q(V) and q(Z)."""
    return BasisEquations(
        matmul(coefficients.second_moment, unfolding.matrices(assigned.weight).swapaxes(1, 2)),
        matmul(coefficients.mean, unfolding.matrices(assigned.target).swapaxes(1, 2)),
        _column_sums(coefficients),
    )


def update_basis(old: Basis, equations: BasisEquations) -> BasisUpdate:
    """q(U), and then the column precisions q(γ)."""
    xp, dtype = namespace(old.mean), old.mean.dtype
    information = equations.information.astype(dtype, copy=False)
    rows = row_posteriors(equations.precision, information, old.column_precisions)
    u, v = _column_sums(rows), equations.coefficients
    half_count = (u.rows + v.rows) / 2
    shape = COLUMN_PRIOR + half_count
    rate = COLUMN_PRIOR + (u.expected_squares + v.expected_squares) / 2
    precisions = xp.where(old.alive, shape / rate, _PRUNED_PRECISION).astype(dtype)

    # With q(γ) at its optimum, the terms in ⟨γ⟩ and ⟨ln γ⟩ cancel. A pruned column's term
    # takes its own share back out of the determinants.
    normaliser = COLUMN_PRIOR * math.log(COLUMN_PRIOR) - math.lgamma(COLUMN_PRIOR)
    per_column = xp.where(
        old.alive,
        shape * xp.log(rate) - (math.lgamma(shape) + normaliser + half_count),
        -half_count * math.log(_PRUNED_PRECISION),
    )
    return BasisUpdate(
        Basis(rows.mean, rows.covariance, precisions, old.alive),
        u.mean_squares * v.mean_squares,
        per_column.sum() - (u.log_determinant + v.log_determinant).sum() / 2,
        v.rows,
    )


def noise_edge(n: int, m: int) -> float:
    """An energy that no singular value of n × m unit noise reaches."""
    return 1.1 * (math.sqrt(n) + math.sqrt(m) + 1) ** 2


def pruning_threshold(n: int, m: int) -> float:
    """The energy that the posterior's shrinkage leaves of the strongest direction of unit noise."""
    short, long = sorted((n, m))
    return 5 * short / (1 + math.sqrt(short / long)) ** 2


def pruned(update: BasisUpdate, precision: float) -> Basis:
    """The new basis without the columns that noise of this `precision` alone would produce.

    γ grows only slowly for a dead column, so columns are judged by their energy.
    """
    threshold = pruning_threshold(update.basis.mean.shape[2], update.coefficient_rows)
    return update.basis.without(update.strength * precision < threshold)


def predict(
    unfolding: Unfolding, basis: Basis, coefficients: RowPosteriors, shape: tuple[int, ...]
) -> tuple[Array, Array]:
    """The posterior mean and variance of each element of U Vᵀ, as arranged arrays."""
    groups, _, rows = coefficients.mean.shape
    moments = coefficients.moments.reshape(groups, -1, rows)
    return (
        unfolding.product(basis.mean, coefficients.mean, shape),
        unfolding.product(basis.variance_terms, moments, shape),
    )
