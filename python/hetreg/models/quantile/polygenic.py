"""The sparse effects beside a ridge over all columns, weighed and placed on held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hetreg import _core
from hetreg._util.arrays import Floats, Integers
from hetreg._util.runtime import Run
from hetreg.data import clusters
from hetreg.data.inputs import Dataset
from hetreg.data.matrix import Matrix
from hetreg.data.problem import Problem, Tuning
from hetreg.errors import InputError, option
from hetreg.genetics.background import Background
from hetreg.models.quantile import fitting
from hetreg.models.quantile.prior import ResolvedPrior
from hetreg.models.quantile.result import PolygenicTerm, QuantileResult, Trace

SHARES = (0.0, 0.1, 0.3)
"""The shares of the ridge's prior variance that are tried for the selected columns. The gain is flat between them."""
ENOUGH_HELD_OUT = 1500
"""Folds are added until this many rows are held out, which places a quantile to about a hundredth."""
MOST_WEIGHT = 2.0
"""No part of the prediction is stretched further: a weight beyond it means that the part hardly varies."""


@dataclass(frozen=True)
class Ridge:
    rows: Floats
    share: float
    favour: Floats


def fit(
    data: Dataset, problem_of: Callable[[Dataset], Problem], tuning: Tuning, prior: ResolvedPrior, run: Run
) -> tuple[Trace, QuantileResult, Floats]:
    """As `fitting.fit`, with an effect of every column in what predicts."""

    def refit(rows: Integers) -> tuple[Trace, QuantileResult]:
        part = data.of_rows(rows)
        own = replace(prior, scores=[each[rows] for each in prior.scores])
        return fitting.fit(part, problem_of(part), tuning, own, run, compare=False)[:2]

    problem, tuning = problem_of(data), replace(tuning, shifts=False)
    if np.isfinite(data.limits).any():
        raise InputError(f"{option('polygenic', True)} does not take detection limits; leave out one or the other")
    count, penalised = len(data.response), problem.penalty_factors > 0
    if not penalised.any() or count < 4 * tuning.folds:
        raise InputError(f"{option('polygenic', True)} needs a penalty, and at least {4 * tuning.folds} rows")
    terms, X = np.flatnonzero(penalised), data.X.take_terms(np.flatnonzero(penalised))
    weights = np.ones(count) if data.weights is None else data.weights / data.weights.mean()
    covariates = _Covariates(data.X.dense(np.flatnonzero(~penalised)), weights)
    order = np.argsort(data.response, kind="stable")
    folds = clusters.folds(data.clusters, count, tuning.folds, tuning.seed)
    folds = folds if data.clusters is not None else folds[np.argsort(order)]
    used = min(int(np.searchsorted(np.bincount(folds).cumsum(), ENOUGH_HELD_OUT)), folds.max()) + 1
    trainings = [folds != fold for fold in range(used)]
    whole = fitting.fit(data, problem, tuning, prior, run)[:2]
    fits = [*(refit(np.flatnonzero(rows)) for rows in trainings), whole]

    ridges = [
        Ridge(np.sqrt(weights * rows), share, _favour(result, len(penalised))[terms])
        for rows, (_, result) in zip([*trainings, True], fits, strict=True)
        for share in SHARES
    ]
    background = Background(X, np.zeros(len(terms), np.int64), np.argsort(order), np.array([False]))
    found = _core.polygenic_ridge(background, covariates.columns, data.response, ridges, run)
    held, quantiles = np.flatnonzero(folds < used), len(tuning.quantiles)
    ridge = found["fitted"].reshape(count, len(fits), len(SHARES))[held, folds[held]]
    effects = [_effects(trace, len(penalised))[terms] for trace, _ in fits]
    sparse = np.stack([covariates.residuals(_times(X, each, run)) for each in effects[:-1]])[folds[held], held]

    target, root = found["response"][held], np.sqrt(weights[held])
    mixes = [_mix(np.column_stack([column, sparse.mean(axis=1)]), target, root) for column in ridge.T]
    best = int(np.argmin([loss for _, loss in mixes]))
    (ridge_weight, sparse_weight), loss = mixes[best]
    location = ridge_weight * ridge[:, best] + sparse_weight * sparse.mean(axis=1)
    shared = ridge_weight * found["effects"][:, best - len(SHARES)] + sparse_weight * effects[-1].mean(axis=1)

    total, intercepts = np.zeros((quantiles, len(penalised))), np.zeros(quantiles)
    for k, quantile in enumerate(tuning.quantiles):
        _, slopes = _quantile_fit(covariates.columns, data.response, weights, quantile, tuning, run)
        left = (data.response - covariates.columns @ slopes)[held] - location
        intercepts[k], (more, own) = _place(
            np.column_stack([location, sparse[:, k]]), left, weights[held], quantile, tuning, run
        )
        total[k, terms], total[k, ~penalised] = (1 + more) * shared + own * effects[-1][:, k], slopes
    # So far the penalised columns have entered with the covariates regressed out.
    explained = covariates.fit(centred := _times(X, total[:, terms].T, run))
    total[:, ~penalised] -= explained[1:].T
    fitted = centred + covariates.columns @ total[:, ~penalised].T + intercepts - explained[0]
    intercepts -= explained[0] + total[:, terms] @ found["means"]
    kept = np.flatnonzero(total.any(axis=0))
    spread = _mix(np.empty((len(held), 0)), target, root)[1]
    term = PolygenicTerm(
        found["heritability"]["estimate"], SHARES[best], len(held), 1 - loss / spread if spread else 0.0
    )
    chosen = replace(whole[0], intercepts=intercepts, terms=kept, effects=total[:, kept])
    return chosen, replace(whole[1], polygenic=term), data.response - fitted[:, fitting.middle(tuning)]


@dataclass(frozen=True)
class _Covariates:
    columns: Floats
    weights: Floats

    def fit(self, values: Floats) -> Floats:
        """The least squares intercept and slopes."""
        design, root = np.column_stack([np.ones(len(values)), self.columns]), np.sqrt(self.weights)
        scales = np.maximum(abs(design).max(axis=0), np.finfo(float).tiny)
        coefficients = np.linalg.lstsq(design / scales * root[:, None], (values.T * root).T)[0]
        return np.asarray((coefficients.T / scales).T)

    def residuals(self, values: Floats) -> Floats:
        coefficients = self.fit(values)
        return np.asarray(values - coefficients[0] - self.columns @ coefficients[1:])


def _favour(result: QuantileResult, width: int) -> Floats:
    favour = np.zeros(width)
    favour[result.terms] = abs(result.slopes).sum(axis=1) * result.standard_deviations
    return favour


def _effects(trace: Trace, width: int) -> Floats:
    effects = np.zeros((width, len(trace.effects)))
    effects[trace.terms] = trace.effects.T
    return effects


def _times(X: Matrix, effects: Floats, run: Run) -> Floats:
    """The centred columns times `effects`, reading only those that have one."""
    if not len(used := np.flatnonzero(effects.any(axis=1))):
        return np.zeros((X.shape[0], effects.shape[1]))
    return _core.matrix_times(X.take_terms(used), np.arange(len(used)), effects[used], run)


def _mix(parts: Floats, target: Floats, root: Floats) -> tuple[Floats, float]:
    """The weights of `parts`, none negative, that predict `target` best by least squares, and the squared error."""
    columns = np.column_stack([parts, target])
    columns = (columns - np.average(columns, axis=0, weights=root**2)) * root[:, None]
    gram, mix = columns.T @ columns, np.zeros(parts.shape[1])
    # Coordinate descent: with two parts that costs less than importing a solver.
    for k in [*np.flatnonzero(gram.diagonal()[:-1])] * 200:
        mix[k] = np.clip(mix[k] + (gram[k, -1] - gram[k, :-1] @ mix) / gram[k, k], 0, MOST_WEIGHT)
    return mix, float(np.sum((columns[:, -1] - columns[:, :-1] @ mix) ** 2))


def _quantile_fit(
    columns: Floats, response: Floats, weights: Floats, quantile: float, tuning: Tuning, run: Run
) -> tuple[float, Floats]:
    problem = Problem(Matrix([columns]), response, weights, np.zeros(columns.shape[1]), "none")
    alone = replace(tuning, quantiles=[quantile], prior_columns=[], prior_scores=[])
    fit = Trace(**_core.quantile_fit(problem, alone, run)["chosen"])
    return float(fit.intercepts[0]), _effects(fit, columns.shape[1])[:, 0]


def _place(
    parts: Floats, residuals: Floats, weights: Floats, quantile: float, tuning: Tuning, run: Run
) -> tuple[float, Floats]:
    """The quantile of held-out residuals: a constant, or a line in `parts` where Schwarz's criterion prefers that."""
    fits, rows = [], len(residuals)
    varying = np.array([np.ptp(part) > 0 for part in parts.T])
    if varying.all() and abs(np.min(np.corrcoef(parts.T))) > 1 - 1e-9:
        varying[0] = False
    for chosen in (np.zeros_like(varying), varying):
        slopes = np.zeros(parts.shape[1])
        columns = np.ascontiguousarray(parts[:, chosen])
        intercept, slopes[chosen] = _quantile_fit(columns, residuals, weights, quantile, tuning, run)
        left = residuals - intercept - parts @ slopes
        loss = np.sum(weights * left * (quantile - (left < 0)))
        fits.append((loss * rows ** (chosen.sum() / (2 * rows)), intercept, slopes))
    return min(fits, key=lambda fit: fit[0])[1:]
