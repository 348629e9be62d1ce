"""Errors and tests, from the core's fits without a penalty."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hetreg import _core
from hetreg._util.arrays import Integers
from hetreg._util.runtime import Run
from hetreg.data.collinearity import dependent_terms
from hetreg.data.matrix import Matrix
from hetreg.data.problem import Problem, Tuning
from hetreg.models import wald
from hetreg.models.inversion import ScoreCurves
from hetreg.models.quantile.result import Inference, QuantileResult, strongest
from hetreg.serving.schema import Schema

if TYPE_CHECKING:
    from hetreg._core import QuantileFits


def errors_of(output: QuantileFits, problem: Problem, quantiles: list[float]) -> list[wald.Errors | None]:
    """For each quantile, of the intercept and then the terms that vary."""
    chosen, (rows, width) = output["chosen"], problem.matrix.shape
    clusters = None if problem.clusters is None else int(problem.clusters.max()) + 1

    def errors(number: int) -> wald.Errors | None:
        if (found := output["searches"][number]["errors"]) is None:
            return None
        effects = np.zeros(width)
        effects[chosen["terms"]] = chosen["effects"][number]
        estimates = np.append(chosen["intercepts"][number], np.delete(effects, output["constant"]))
        smoothed = found["estimates"] if found["ties_spread"] else None
        root, degrees = found["root"], found["degrees_of_freedom"]
        scores = found["scores"].reshape(len(estimates), 2, -1).swapaxes(0, 1)
        curves = ScoreCurves(found["nearest"], np.insert(scores, 0, 0, axis=2))
        errors = wald.Errors(quantiles[number], estimates, root, degrees, rows, clusters, found["by_unit"], smoothed)
        return replace(errors, steps=found["steps"].T, curves=curves, level_scores=found["level_scores"])

    return [errors(number) for number in range(len(quantiles))]


def kept(errors: wald.Errors | None, schema: Schema, terms: Integers) -> Inference | None:
    """What is saved of the errors of the intercept and `terms`."""
    if errors is None:
        return None
    levels = wald.of_levels(errors, schema, np.append(-1, terms))
    return Inference(
        errors.standard_errors, errors.degrees_of_freedom, errors.smoothed, errors.steps, errors.curves, levels
    )


def refit(
    problem: Problem, matrix: Matrix, quantiles: list[float], tuning: Tuning, run: Run
) -> list[wald.Errors | None]:
    """The errors of the columns of `matrix` in place of the problem's, fitted without a penalty or a prior."""
    alone = replace(problem, matrix=matrix, penalty_factors=np.zeros(matrix.shape[1]), penalty="none", solver="auto")
    alone.levels = ()
    output = _core.quantile_fit(alone, replace(tuning, quantiles=quantiles, prior_columns=[], prior_scores=[]), run)
    return errors_of(output, alone, quantiles)


def compare(
    result: QuantileResult, found: list[wald.Errors | None], problem: Problem, tuning: Tuning, schema: Schema, run: Run
) -> wald.Comparison | None:
    """The effects across quantiles. A penalised fit has no errors, so its strongest terms are refitted without."""
    terms, (rows, width), named = result.unpenalized, problem.matrix.shape, len(schema.terms)
    if len(tuning.quantiles) > 1 and result.rule != "none":
        # A column beyond the named ones is a prior's score, which the refit adjusts for.
        terms = np.concatenate([terms, np.arange(named, width), result.terms[strongest(result, wald.MOST_REFITTED)]])
        if not 0 < len(terms) < rows / 2:
            return None
        while len(involved := dependent_terms(problem.matrix.take_terms(terms))):
            terms = np.delete(terms, involved[-1])
        terms, quantiles = np.sort(terms), _testable(tuning.quantiles, rows)
        found = refit(problem, problem.matrix.take_terms(terms), quantiles, tuning, run) if len(quantiles) > 1 else []
    known, terms = [errors for errors in found if errors is not None], terms[terms < named]
    if len(known) < 2 or not len(terms):
        return None
    fits, names = [known[at] for at in wald.spaced([fit.quantile for fit in known])], [schema.terms[k] for k in terms]
    return wald.Comparison.of(fits, terms, names, ~np.isin(terms, result.unpenalized), named - len(result.unpenalized))


def _testable(quantiles: list[float], rows: int) -> list[float]:
    """A few of those that are not too far out for errors."""
    inner = [quantile for quantile in quantiles if _core.quantile_has_errors(rows, quantile)]
    return [inner[at] for at in wald.spaced(inner)]
