"""One field's node-wise variational regressions in plain NumPy, sweeping every pair."""

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.special import expit, logit

POWERS = [(a, degree - a) for degree in range(4) for a in range(degree + 1)]
DEGREES = np.sum(POWERS, axis=1)


def legendre_products(places):
    square = 2 * (places - places.min(axis=0)) / np.ptp(places, axis=0) - 1
    x, y = (legvander(axis, 3) * np.sqrt([1, 3, 5, 7]) for axis in square.T)
    return np.column_stack([x[:, a] * y[:, b] for a, b in POWERS])


def regress(target, blocks, variances, density, sweeps=10):
    """The noise precision, and each block's inclusion probability, mean and second moments if it is included."""
    count, precision = len(blocks), 1.0
    inclusion, means, moments = np.zeros(count), np.zeros((count, 10)), np.zeros((count, 10))
    residual = target.copy()
    for _ in range(sweeps):
        doubt = 0.0
        for j, block in enumerate(blocks):
            residual += inclusion[j] * block @ means[j]
            gram = block.T @ block
            covariance = np.linalg.inv(precision * gram + np.diag(1 / variances))
            means[j] = precision * covariance @ block.T @ residual
            volume = np.linalg.slogdet(covariance)[1] - np.log(variances).sum()
            inclusion[j] = expit(logit(density) + (volume + means[j] @ np.linalg.solve(covariance, means[j])) / 2)
            moments[j] = means[j] ** 2 + np.diag(covariance)
            residual -= inclusion[j] * block @ means[j]
            doubt += inclusion[j] * (np.sum(gram * covariance) + (1 - inclusion[j]) * means[j] @ gram @ means[j])
        precision = (len(target) - 1 + 0.02) / (residual @ residual + doubt + 0.02)
    return precision, inclusion, means, moments


def fit_field(values, places, density, rounds=4):
    """For each pair, the lesser of its two inclusion probabilities, and its partial correlation at each cell."""
    values = (values - values.mean(axis=0)) / values.std(axis=0, ddof=1)
    basis, genes = legendre_products(places), values.shape[1]
    variances = 0.04 * 0.25**DEGREES / (DEGREES + 1)
    for _ in range(rounds):
        precision, inclusion = np.zeros(genes), np.zeros((genes, genes))
        means, moments = np.zeros((2, genes, genes, 10))
        for i in range(genes):
            others = np.arange(genes) != i
            blocks = [column[:, None] * basis for column in values.T[others]]
            fitted = regress(values[:, i], blocks, variances, density)
            precision[i], inclusion[i, others], means[i, others], moments[i, others] = fitted
        of_term = np.tensordot(inclusion, moments) / inclusion.sum()
        variances = np.array([of_term[degree == DEGREES].mean() for degree in DEGREES])
    directed = (means * np.sqrt(precision[:, None] / precision)[..., None]) @ basis.T
    return np.minimum(inclusion, inclusion.T), (directed + directed.swapaxes(0, 1)) / 2
