"""A prior's score: whether the data support it, and the way into a fit as one term and out again."""

from dataclasses import dataclass, replace

import numpy as np

from hetreg import _core
from hetreg._util.arrays import Floats, Integers
from hetreg._util.runtime import Run
from hetreg.data.matrix import Matrix
from hetreg.data.problem import Problem, Tuning
from hetreg.models.quantile import inference
from hetreg.models.quantile.prior import ResolvedPrior
from hetreg.models.quantile.result import Trace

TEST_LEVEL = 0.05


def _beside(X: Matrix, score: Floats) -> Matrix:
    order = None if X.order is None else np.append(X.order, len(X.order))
    return Matrix([*X.parts, np.ascontiguousarray(score[:, None])], order)


def _p_value(problem: Problem, tuning: Tuning, scores: list[Floats], run: Run) -> float | None:
    """Wald's test of the score's effect beside the unpenalised terms, at the median and the outermost quantiles.

    The least p-value is multiplied by their number. None if there are too few rows for a test.
    """
    free, p_values = problem.matrix.take_terms(np.flatnonzero(problem.penalty_factors == 0)), []
    for quantile in {min(tuning.quantiles), 0.5, max(tuning.quantiles)}:
        score = scores[np.argmin(abs(np.array(tuning.quantiles) - quantile))]
        (errors,) = inference.refit(problem, _beside(free, score), [quantile], tuning, run)
        if np.ptp(score) == 0:
            p_values.append(1.0)
        elif errors is not None and np.isfinite(p_value := errors.intervals(0.95)["p_value"][-1]):
            p_values.append(p_value)
    return float(np.clip(len(p_values) * min(p_values), np.finfo(float).tiny, 1)) if p_values else None


@dataclass(frozen=True)
class ScoreTerm:
    """Σ effect · (term − its mean), as a last, unpenalised column."""

    terms: Integers
    effects: Floats
    values: Floats
    column: int

    def added_to(self, problem: Problem) -> Problem:
        factors = np.append(problem.penalty_factors, 0.0)
        return replace(problem, matrix=_beside(problem.matrix, self.values), penalty_factors=factors)

    def taken_from(self, fits: Trace, means: Floats) -> tuple[Trace, Floats]:
        """The fits of the other terms, with intercepts for the uncentred score, and the score's slope in each."""
        own = fits.terms != self.column
        slopes = fits.effects[:, ~own].sum(axis=1)
        intercepts = fits.intercepts - slopes * (self.effects @ means[self.terms])
        return replace(fits, intercepts=intercepts, terms=fits.terms[own], effects=fits.effects[:, own]), slopes

    def spread_over(self, fits: Trace, slopes: Floats) -> Trace:
        """`fits` with the score's part of the effect added to each of its terms."""
        terms = np.union1d(fits.terms, self.terms)
        effects = np.zeros((len(slopes), len(terms)))
        effects[:, np.searchsorted(terms, fits.terms)] = fits.effects
        np.add.at(effects.T, np.searchsorted(terms, self.terms), np.outer(self.effects, slopes))
        return replace(fits, terms=terms, effects=effects)


def weigh(
    problem: Problem, tuning: Tuning, prior: ResolvedPrior, run: Run
) -> tuple[Tuning, ScoreTerm | None, float | None]:
    """What is left of the prior for the core to fuse, the score as a term, and its p-value.

    Effects that pass the test become a term. A model's predictions cannot be saved as one, so they are fused.
    """
    if not prior.scores or tuning.prior_weight is not None:
        return tuning, None, None
    term, scores, without = None, prior.scores, replace(tuning, prior_columns=[], prior_scores=[])
    if prior.effects is not None:
        kept = problem.penalty_factors[prior.terms] > 0  # the other terms are fitted freely anyway
        terms, effects = prior.terms[kept], prior.effects[kept]
        values = scores[0] if kept.all() else _core.matrix_times(problem.matrix, terms, effects[:, None], run)[:, 0]
        term, scores = ScoreTerm(terms, effects, values, len(problem.penalty_factors)), [values] * len(scores)
    if not problem.penalty_factors.any():
        return without, None, None
    p_value = _p_value(problem, tuning, scores, run)
    if p_value is None or p_value > TEST_LEVEL:
        return without, None, p_value
    return tuning if term is None else without, term, p_value
