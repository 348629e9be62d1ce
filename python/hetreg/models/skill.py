"""The score of the two quantile models."""

from typing import Any

import numpy as np

from hetreg._util.arrays import Floats
from hetreg.data import limits


def pinball_skill(
    response: Floats, predictions: Floats, weights: Floats, levels: list[float], settings: dict[str, Any] | None = None
) -> float:
    """D²: one less the check loss over that of the best constant, averaged over the levels.

    It is taken within the detection limits among the fit's `settings`.
    """
    response, predictions = (np.clip(values, *limits.of_settings(settings or {})) for values in (response, predictions))
    skills = []
    for level, predicted in zip(levels, predictions.reshape(len(response), -1).T, strict=True):
        constant = np.quantile(response, level, weights=weights, method="inverted_cdf")
        loss, null = (np.sum(weights * r * (level - (r < 0))) for r in (response - predicted, response - constant))
        skills.append(1 - loss / null if null > 0 else float(loss == 0))
    return float(np.mean(skills))
