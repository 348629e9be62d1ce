"""Quantile levels and the pinball score, shared by the two quantile models."""

from typing import Any

import numpy as np

from hetreg._util.arrays import Floats
from hetreg.errors import InputError


def quantile_levels(quantile: Any) -> list[float]:
    """The one or several levels of a `quantile` parameter, in the order given."""
    try:
        levels = [float(level) for level in np.atleast_1d(quantile)]
    except (TypeError, ValueError):
        levels = []
    if not levels or not all(1e-6 <= level <= 1 - 1e-6 for level in levels) or len(set(levels)) < len(levels):
        raise InputError(f"quantile must be one or several different levels between 0 and 1, not {quantile!r}")
    return levels


def pinball_skill(response: Floats, predictions: Floats, weights: Floats, levels: list[float]) -> float:
    """D²: one less the check loss over that of the best constant, averaged over the levels."""
    skills = []
    for level, predicted in zip(levels, predictions.reshape(len(response), -1).T, strict=True):
        constant = np.quantile(response, level, weights=weights, method="inverted_cdf")
        loss, null = (np.sum(weights * r * (level - (r < 0))) for r in (response - predicted, response - constant))
        skills.append(1 - loss / null if null > 0 else float(loss == 0))
    return float(np.mean(skills))
