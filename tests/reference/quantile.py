"""Quantile regression as a linear programme, solved by HiGHS."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog


def objective(X, y, quantile, charges, intercept, coef, weights=None):
    residuals = y - intercept - X @ coef
    return np.average(residuals * (quantile - (residuals < 0)), weights=weights) + np.sum(charges * np.abs(coef))


def solve(X, y, quantile, charges, weights=None):
    """The intercept and coefficients that minimise `objective`."""
    rows, columns = X.shape
    weights = np.ones(rows) if weights is None else weights
    charges = np.broadcast_to(charges, columns) * weights.sum()
    costs = np.r_[0, charges, charges, weights * quantile, weights * (1 - quantile)]
    identity = sparse.eye(rows)
    constraints = sparse.hstack([np.ones((rows, 1)), X, -X, identity, -identity])
    bounds = [(None, None)] + [(0, None)] * (len(costs) - 1)
    tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    answer = linprog(costs, A_eq=constraints, b_eq=y, bounds=bounds, method="highs-ds", options=tight)
    assert answer.success, answer.message
    return answer.x[0], answer.x[1 : columns + 1] - answer.x[columns + 1 : 2 * columns + 1]


def optimum(X, y, quantile, charges, weights=None):
    return objective(X, y, quantile, charges, *solve(X, y, quantile, charges, weights), weights)


def kernel_standard_errors(X, residuals, quantile, clusters=None):
    """Powell's sandwich with Hall and Sheather's bandwidth, intercept first."""
    from scipy.stats import iqr, norm

    z, X = norm.ppf(quantile), np.column_stack([np.ones(len(X)), X])
    span = (norm.ppf(0.975) ** 2 * 1.5 * norm.pdf(z) ** 2 / (2 * z**2 + 1) / len(X)) ** (1 / 3)
    width = (norm.ppf(quantile + span) - norm.ppf(quantile - span)) * min(residuals.std(ddof=1), iqr(residuals) / 1.34)
    bread = np.linalg.inv(X.T * norm.pdf(residuals, scale=width) @ X)
    if clusters is not None:
        scores = X * np.where(abs(residuals) < 1e-9, 0, quantile - (residuals < 0))[:, None]
        return np.linalg.norm([scores[clusters == each].sum(axis=0) @ bread for each in set(clusters)], axis=0)
    return np.sqrt(quantile * (1 - quantile) * np.diag(bread @ X.T @ X @ bread))
