"""The paper's ADMM with every matrix written out, for a few subjects."""

from itertools import combinations

import numpy as np


def shrink(size, level, penalty):
    """The minimiser of (x − size)²/2 + penalty(x), in the textbook's three pieces."""
    soft = np.maximum(size - level, 0)
    if penalty == "mcp":
        return np.where(size > 3 * level, size, soft / (1 - 1 / 3))
    middle = np.maximum(size - 3.7 * level / 2.7, 0) / (1 - 1 / 2.7)
    return np.where(size > 3.7 * level, size, np.where(size > 2 * level, middle, soft))


def dense_admm(X, Z, y, gamma, penalty, sparsity, fusion, iterations):
    """ξ and γ after some iterations. The first column of Z is the intercept's, which has no sparsity penalty."""
    (n, p), q = Z.shape, X.shape[1]
    differences = np.array([np.eye(n)[a] - np.eye(n)[b] for a, b in combinations(range(n), 2)])
    design = np.hstack([X, (np.eye(n)[:, :, None] * Z[:, None]).reshape(n, n * p)])
    system = design.T @ design
    system[q:, q:] += np.kron(np.eye(n) + differences.T @ differences, np.eye(p))
    inverse = np.linalg.inv(system)
    levels = np.r_[0, np.full(p - 1, sparsity)]
    delta, eta = gamma, differences @ gamma
    v, u = np.zeros_like(delta), np.zeros_like(eta)
    for _ in range(iterations):
        pull = np.r_[np.zeros(q), (delta - v + differences.T @ (eta - u)).ravel()]
        solution = inverse @ (design.T @ y + pull)
        xi, gamma = solution[:q], solution[q:].reshape(n, p)
        delta = np.sign(gamma + v) * shrink(abs(gamma + v), levels, penalty)
        shifted = differences @ gamma + u
        sizes = np.linalg.norm(shifted, axis=1, keepdims=True)
        eta = shifted * shrink(sizes, fusion, penalty) / np.maximum(sizes, 1e-300)
        v, u = v + gamma - delta, shifted - eta
    return xi, gamma
