"""The multi-source paper's algorithms in plain NumPy, one equation at a time, with Bessel functions and sampling."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats


def robust_scale(values):
    deviations = np.abs(values - np.median(values))
    return max(1.4826 * np.median(deviations), 0.5 * np.quantile(deviations, 0.9) / 1.645)


def check_loss(residuals, quantile):
    return residuals * (quantile - (residuals < 0))


def gig_moments(chi, psi):
    """E ξ and E 1/ξ of the generalised inverse Gaussian of order ½."""
    argument = np.sqrt(chi * psi)
    above, below = (special.kve(order, argument) / special.kve(0.5, argument) for order in (1.5, -0.5))
    return np.sqrt(chi / psi) * above, np.sqrt(psi / chi) * below


@dataclass
class Normal:
    """N(mean, Σ) with Σ = (XᵀWX + D)⁻¹, by what the updates need of it."""

    mean: np.ndarray
    variances: np.ndarray
    fitted_variances: np.ndarray
    log_determinant: float

    @classmethod
    def update(cls, X, weights, precisions, target):
        if X.shape[1] <= len(X):
            covariance = np.linalg.inv(X.T * weights @ X + np.diag(precisions))
            fitted = np.sum(X @ covariance * X, axis=1)
            return cls(covariance @ (X.T @ target), np.diag(covariance), fitted, np.linalg.slogdet(covariance)[1])
        scaled = X / precisions  # Woodbury's identity
        inner = np.linalg.inv(np.diag(1 / weights) + scaled @ X.T)
        variances = 1 / precisions - np.sum(scaled * (inner @ scaled), axis=0)
        log_determinant = np.linalg.slogdet(inner)[1] - np.log(weights).sum() - np.log(precisions).sum()
        fitted = 1 / weights - np.diag(inner) / weights**2
        return cls(scaled.T @ (inner @ (target / weights)), variances, fitted, log_determinant)


class MeanField:
    """Algorithm 1 on standardised data, from the effects `start`. Given variances are in the data's units."""

    def __init__(self, X, Z, source, y, quantile, start, spike=None, slab=None, tolerance=1e-4):
        self.groups = [np.flatnonzero(source == label) for label in np.unique(source)]
        self.quantile = quantile
        self._standardise(X, Z, y)
        width = X.shape[1]
        self.spike = np.full(width, 0.01 / width) if spike is None else spike / self.units**2
        self.slab = np.ones(width) if slab is None else slab / self.units**2
        self.inclusion = (start != 0).astype(float)
        self.residuals, self.dense_fit = self.y - self.X @ (start / self.units), np.zeros(len(y))
        for rows, block in zip(self.groups, self.blocks, strict=True):
            self.dense_fit[rows] = block @ np.linalg.lstsq(block, self.residuals[rows])[0]
        self.residuals -= self.dense_fit
        self.precision = 1 / check_loss(self.residuals, quantile).mean()
        self.reciprocals = 1 / (quantile * (1 - quantile) * np.hypot(self.residuals, 0.3 * self.residuals.std()))
        self.elbo = [self._sweep(), self._sweep()]
        while self.elbo[-1] - self.elbo[-2] > tolerance:
            self.elbo.append(self._sweep())

    def _standardise(self, X, Z, y):
        self.X, self.y, self.blocks, self.dense_precisions = X.copy(), y.copy(), [], []
        for rows in self.groups:
            self.X[rows] -= X[rows].mean(axis=0)
            self.y[rows] -= np.median(y[rows])
        scale = np.quantile([robust_scale(self.y[rows]) for rows in self.groups], 0.5, method="higher")
        sds = self.X.std(axis=0)
        self.X, self.y, self.units = self.X / sds, self.y / scale, scale / sds
        for rows in self.groups:
            block = np.column_stack([np.ones(len(rows)), stats.zscore(Z[rows])])
            self.X[rows] -= block @ np.linalg.lstsq(block, self.X[rows])[0]
            self.blocks.append(block)
            self.dense_precisions.append(np.full(block.shape[1], 0.01 / max(1, robust_scale(self.y[rows])) ** 2))

    @property
    def precisions(self):
        return self.inclusion / self.slab + (1 - self.inclusion) / self.spike

    def _sweep(self):
        tau, count = self.quantile, len(self.y)
        skew, stretch = (1 - 2 * tau) / (tau * (1 - tau)), 2 / (tau * (1 - tau))
        weights, tilt = self.precision * self.reciprocals / stretch, self.precision * skew / stretch

        self.weights = weights  # equation 12
        self.theta = Normal.update(self.X, weights, self.precisions, weights * (self.y - self.dense_fit) - tilt)
        shared_fit, self.fitted_variances = self.X @ self.theta.mean, self.theta.fitted_variances.copy()
        elbo = self._update_inclusion()
        for rows, block, precisions in zip(self.groups, self.blocks, self.dense_precisions, strict=True):  # equation 9
            beta = Normal.update(block, weights[rows], precisions, weights[rows] * (self.y - shared_fit)[rows] - tilt)
            self.dense_fit[rows] = block @ beta.mean
            self.fitted_variances[rows] += beta.fitted_variances
            elbo += (
                np.sum(1 + np.log(precisions) - precisions * (beta.mean**2 + beta.variances)) + beta.log_determinant
            ) / 2

        self.residuals = self.y - shared_fit - self.dense_fit  # equation 10
        squares = self.residuals**2 + self.fitted_variances
        chi, psi = self.precision * squares / stretch, self.precision * (2 + skew**2 / stretch)
        means, self.reciprocals = gig_moments(chi, psi)
        argument = np.sqrt(chi * psi)
        log_normalisers = np.log(2 * special.kve(0.5, argument)) - argument + np.log(chi / psi) / 4
        elbo += np.sum(log_normalisers + (chi * self.reciprocals + psi * means) / 2) - count / 2 * np.log(
            2 * np.pi * stretch
        )

        total = np.sum((skew**2 * means - 2 * skew * self.residuals + squares * self.reciprocals) / stretch + 2 * means)
        shape, rate = (4 + 3 * count) / 2, (1 + total) / 2  # equation 11, with r₀ = 4 and s₀ = 1
        self.precision, log_scale = shape / rate, np.log(rate) - special.digamma(shape)
        elbo += -1.5 * count * log_scale - self.precision * total / 2
        return elbo + 2 * np.log(0.5) - 3 * log_scale - self.precision / 2 + stats.invgamma.entropy(shape, scale=rate)

    def _update_inclusion(self):
        """Equations 8 and 13. Returns the ELBO's terms in θ, γ and π."""
        a, b = 1 + self.inclusion.sum(), 1 + np.sum(1 - self.inclusion)
        log_in, log_out = special.digamma([a, b]) - special.digamma(a + b)
        squares = self.theta.mean**2 + self.theta.variances
        inside = log_in - (np.log(self.slab) + squares / self.slab) / 2
        outside = log_out - (np.log(self.spike) + squares / self.spike) / 2
        gamma = self.inclusion = special.expit(inside - outside)
        terms = gamma * inside + (1 - gamma) * outside + special.entr(gamma) + special.entr(1 - gamma) + 0.5
        return terms.sum() + self.theta.log_determinant / 2 + stats.beta.entropy(a, b)

    @property
    def estimates(self):
        """γ∘μ where γ > ½, in the data's units."""
        return np.where(self.inclusion > 0.5, self.inclusion * self.theta.mean * self.units, 0)

    def printed_correction(self):
        """Equations 14 and 15 as printed: the mean moves along the selected columns of Σ."""
        chosen, sds = self.inclusion > 0.5, np.sqrt(self.fitted_variances)
        directions = np.linalg.inv(self.X.T * self.weights @ self.X + np.diag(self.precisions))[:, chosen]
        directions /= np.linalg.norm(directions, axis=0)

        def objective(lengths):
            shift = directions @ lengths
            residuals = self.residuals - self.X @ shift
            losses = residuals * (self.quantile - special.ndtr(-residuals / sds)) + sds * stats.norm.pdf(
                residuals / sds
            )
            return self.precision * losses.sum() + self.precisions @ (self.theta.mean + shift) ** 2 / 2

        lengths = optimize.minimize(objective, np.zeros(chosen.sum())).x
        return np.where(chosen, (self.theta.mean + directions @ lengths) * self.units, 0)


def sampled_influence(gradients, parameters, metric=1.0):
    """Equations 17 to 19 for one perturbation, from draws of ∂ℓ/∂ω and of the parameters (draws × parameters)."""
    covariance = np.cov(np.column_stack([gradients, parameters]).T)
    derivative = covariance[0, 1:]
    distance = derivative @ np.linalg.solve(covariance[1:, 1:], derivative)
    return np.array([gradients.mean() ** 2, covariance[0, 0], distance]) / metric
