"""Intervals and p-values from the sign score of an estimate as it is moved, which need no density."""

from dataclasses import dataclass

import numpy as np

from hetreg._util.arrays import Floats
from hetreg.serving.modelfile import Layout


@dataclass
class ScoreCurves:
    """One for each estimate, linear between distances of which each is √2 times the last."""

    nearest: Floats
    """The first distance."""
    scores: Floats
    """Falling and rising × estimates × distances, in standard deviations of the score. The first is at no distance."""

    def reach(self, critical: Floats) -> Floats:
        """How far each estimate can fall and rise until its score is `critical`; infinitely far if it never is."""
        steps = self._steps()
        last = np.maximum(np.count_nonzero(self.scores < critical[:, None], axis=2) - 1, 0)
        following = np.minimum(last + 1, len(steps) - 1)
        before, after = (np.take_along_axis(self.scores, at[..., None], 2)[..., 0] for at in (last, following))
        with np.errstate(divide="ignore", invalid="ignore"):
            between = steps[last] + (critical - before) / (after - before) * (steps[following] - steps[last])
        return np.asarray(np.where(last == following, np.inf, between) * self.nearest)

    def after(self, moves: Floats) -> Floats:
        """Each estimate's score after a move."""
        return np.array([self.along(term, move) for term, move in enumerate(moves)])

    def along(self, term: int, moves: Floats) -> Floats:
        """One estimate's score, with the sign of the move."""
        steps, (falling, rising) = self._steps() * self.nearest[term], self.scores[:, term]
        return np.asarray(np.interp(moves, steps, rising) - np.interp(-moves, steps, falling))

    def _steps(self) -> Floats:
        return np.append(0, np.sqrt(2) ** np.arange(self.scores.shape[2] - 1))


def least_distance(curves: list[ScoreCurves], term: int, estimates: Floats, covariance: Floats) -> float:
    """Hansen's J: the squared distance from zero of several fits' scores of one term, at its best common value."""
    errors, spread = np.sqrt(covariance.diagonal()), np.ptp(estimates)
    precision = np.linalg.pinv(covariance / errors / errors[:, None])
    least, most = estimates.min() - spread, estimates.max() + spread
    for _ in range(3):
        values = np.linspace(least, most, 41)
        scores = np.array([own.along(term, values - estimate) for own, estimate in zip(curves, estimates, strict=True)])
        best = int(np.argmin(distances := np.sum(scores * (precision @ scores), axis=0)))
        least, most = values[max(best - 1, 0)], values[min(best + 1, len(values) - 1)]
    return float(distances[best])


CURVES = Layout(ScoreCurves, nearest=Floats, scores=Floats)
