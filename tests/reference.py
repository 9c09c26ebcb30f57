"""The model of docs/model.md in plain float64 NumPy: the oracle, and the benchmarks' baseline.

It stores Z and a full covariance for every row, and shares no code with the product. Matrices
may carry a leading axis of tiles.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, gammaln, log_ndtr, logsumexp

A0 = B0 = C0 = D0 = 1e-6
ALPHA0 = 1e-3
LOG_SQRT_2PI = np.log(2 * np.pi) / 2


def row_posteriors(precision, information):
    """Mean, covariance and its log-determinant, from (..., R, R) and (..., R)."""
    covariance = np.linalg.inv(precision)
    mean = (covariance @ information[..., None])[..., 0]
    return mean, covariance, np.linalg.slogdet(covariance)[1]


def _log_density(z):
    return -(z**2) / 2 - LOG_SQRT_2PI


def e_step(y, fit, variance, tau, log_coefficient, clipped_at=None, truncated_at=None):
    """Z, the expected residual and e, each (L, *y.shape), and each element's log evidence.

    `log_coefficient` is ⟨ln π⟩ + ⟨ln τ⟩/2 − ln √2π. It and the (low, high) bounds broadcast.
    """
    tau = tau.reshape(-1, *[1] * y.ndim)
    s, observed = tau**-0.5, ~np.isnan(y)
    r = np.where(observed, y - fit, 0)
    residual, square, log_likelihood = r, r**2, -tau * r**2 / 2
    if clipped_at is not None:
        for sign, hit in ((-1, y <= clipped_at[0]), (1, y >= clipped_at[1])):
            z = -sign * r / s
            hazard = np.exp(_log_density(z) - log_ndtr(z))
            residual = np.where(hit, sign * s * hazard, residual)
            square = np.where(hit, s**2 * (1 - z * hazard), square)
            log_likelihood = np.where(hit, log_ndtr(z) + np.log(s) + LOG_SQRT_2PI, log_likelihood)
    if truncated_at is not None:
        alpha, beta = (np.clip((bound - fit) / s, -1e6, 1e6) for bound in truncated_at)
        low, high = np.where(alpha > 0, -beta, alpha), np.where(alpha > 0, -alpha, beta)
        log_mass = log_ndtr(high) + np.log(-np.expm1(log_ndtr(low) - log_ndtr(high)))
        at_alpha, at_beta = (np.exp(_log_density(z) - log_mass) for z in (alpha, beta))
        residual = residual - s * (at_alpha - at_beta)
        square = square - s**2 * (alpha * at_alpha - beta * at_beta)
        log_likelihood = log_likelihood - log_mass
    log_joint = log_coefficient + log_likelihood - tau * variance / 2
    evidence = logsumexp(log_joint, axis=0)
    z = np.exp(log_joint - evidence) * observed
    return z, residual, square + variance, evidence * observed


def gamma_divergence(shape, rate, prior_shape, prior_rate):
    return np.sum(
        (shape - prior_shape) * digamma(shape)
        - gammaln(shape)
        + gammaln(prior_shape)
        + prior_shape * np.log(rate / prior_rate)
        + shape * (prior_rate - rate) / rate
    )


def unfold(tiles, axis):
    """(tiles, h, w, K) as a matrix for each tile, or for the bands as one matrix."""
    if axis == 2:
        return tiles.reshape(1, -1, tiles.shape[3]).swapaxes(1, 2)
    return np.moveaxis(tiles, axis + 1, 1).reshape(len(tiles), tiles.shape[axis + 1], -1)


def fold(matrices, axis, shape):
    if axis == 2:
        return matrices.swapaxes(1, 2).reshape(shape)
    return np.moveaxis(matrices.reshape(shape[0], shape[axis + 1], -1, shape[3]), 1, axis + 1)


@dataclass
class Factor:
    mean: np.ndarray
    covariance: np.ndarray
    log_determinant: np.ndarray = None

    @property
    def outer(self):
        return self.mean[..., :, None] * self.mean[..., None, :]

    @property
    def column_squares(self):
        return (self.mean**2 + np.einsum("...rr->...r", self.covariance)).sum(axis=1)

    def solve_other(self, weight, target, gamma):
        """The other factor's rows, which are the rows of `weight` and `target`."""
        tiles, count, rank = self.mean.shape
        moments = (self.outer + self.covariance).reshape(tiles, count, -1)
        precision = (weight @ moments).reshape(tiles, -1, rank, rank)
        precision += gamma[:, None, :, None] * np.eye(rank)
        return Factor(*row_posteriors(precision, target @ self.mean))


@dataclass
class Mode:
    """One mode's posterior. `fit` and `variance` are tiles, like the data."""

    axis: int
    u: Factor
    gamma: np.ndarray
    tau_shape: np.ndarray
    tau_rate: np.ndarray
    alpha: np.ndarray
    fit: np.ndarray
    variance: np.ndarray
    v: Factor = None

    @property
    def tau(self):
        return self.tau_shape / self.tau_rate

    @property
    def log_pi(self):
        return digamma(self.alpha) - digamma(self.alpha.sum(axis=0))

    def e_step(self, y, bounds):
        log_tau = digamma(self.tau_shape) - np.log(self.tau_rate)
        coefficient = (self.log_pi + log_tau[:, None] / 2 - LOG_SQRT_2PI)[:, None, None, None]
        return e_step(y, self.fit, self.variance, self.tau, coefficient, *bounds)

    def update_factors(self, y, x, tie, bounds):
        z, residual, _, _ = self.e_step(y, bounds)
        z_tau, tie = z * self.tau[:, None, None, None, None], tie * ~np.isnan(y)
        weight = unfold(tie + z_tau.sum(axis=0), self.axis)
        target = unfold(tie * x + (z_tau * (self.fit + residual)).sum(axis=0), self.axis)
        self.v = self.u.solve_other(weight.swapaxes(1, 2), target.swapaxes(1, 2), self.gamma)
        self.u = self.v.solve_other(weight, target, self.gamma)
        self.gamma_shape = C0 + sum(weight.shape[1:]) / 2
        self.gamma_rate = D0 + (self.u.column_squares + self.v.column_squares) / 2
        self.gamma = self.gamma_shape / self.gamma_rate

        def traces(left, right):
            return left.reshape(*left.shape[:2], -1) @ right.reshape(*right.shape[:2], -1).mT

        variance = traces(self.u.covariance, self.v.outer + self.v.covariance)
        variance += traces(self.u.outer, self.v.covariance)
        self.fit = fold(self.u.mean @ self.v.mean.mT, self.axis, y.shape)
        self.variance = fold(variance, self.axis, y.shape)

    def divergence(self):
        total = gamma_divergence(self.gamma_shape, self.gamma_rate, C0, D0)
        log_gamma = digamma(self.gamma_shape) - np.log(self.gamma_rate)
        for factor in (self.u, self.v):
            total += np.sum(self.gamma * factor.column_squares) / 2
            total -= (
                factor.mean.shape[1] * np.sum(log_gamma + 1) + factor.log_determinant.sum()
            ) / 2
        total += gamma_divergence(self.tau_shape, self.tau_rate, A0, B0)
        total += np.sum(gammaln(self.alpha.sum(axis=0)) - gammaln(len(self.alpha) * ALPHA0))
        return total + np.sum(
            gammaln(ALPHA0) - gammaln(self.alpha) + (self.alpha - ALPHA0) * self.log_pi
        )

    def update_noise(self, y, x, tie, bounds):
        """Returns this mode's share of the ELBO, taken before τ and π move."""
        z, _, e, evidence = self.e_step(y, bounds)
        strain = ((x - self.fit) ** 2 + self.variance) * ~np.isnan(y)
        elbo = evidence.sum() - tie / 2 * strain.sum() - self.divergence()
        counts = z.sum(axis=(1, 2, 3))
        self.tau_shape = A0 + counts.sum(axis=1) / 2
        self.tau_rate = B0 + (z * e).sum(axis=(1, 2, 3, 4)) / 2
        self.alpha = ALPHA0 + counts
        return elbo


def sweep(y, x, modes, weights, coupling, bounds=(None, None)):
    """One iteration over tiles `y`. Returns the new X and the ELBO."""
    for mode, weight in zip(modes, weights, strict=True):
        mode.update_factors(y, x, weight * coupling, bounds)
    x = sum(weight * mode.fit for mode, weight in zip(modes, weights, strict=True))
    shares = [
        mode.update_noise(y, x, weight * coupling, bounds)
        for mode, weight in zip(modes, weights, strict=True)
    ]
    return x, sum(shares)


def fit(y, ranks, components, weights, coupling, iterations):
    """The whole fit from an SVD start, for tiles `y` whose noise is about 1."""
    modes, pixels = [], y.size / y.shape[3]
    for axis, rank in enumerate(ranks):
        matrices = unfold(y, axis)
        energies, vectors = np.linalg.eigh(matrices @ matrices.mT)
        energies, vectors = energies[:, -rank:], vectors[:, :, -rank:]
        gamma = np.sqrt(matrices[0].size / energies)
        mean = vectors * np.sqrt(matrices.shape[1] / gamma)[:, None]
        shape = np.full(components, y.size / components / 2)
        modes.append(
            Mode(
                axis,
                Factor(mean, np.zeros((*mean.shape, rank))),
                gamma,
                shape,
                shape * np.geomspace(1, 4, components),
                np.full((components, y.shape[3]), pixels / components),
                fold(vectors @ (vectors.mT @ matrices), axis, y.shape),
                np.zeros(y.shape),
            )
        )
    x = modes[2].fit
    for _ in range(iterations):
        x, _ = sweep(y, x, modes, weights, coupling)
    return x
