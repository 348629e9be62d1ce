"""What a quantile fit leaves beside its weights. All but the rows' results is saved."""

from dataclasses import dataclass

import numpy as np

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.data import limits
from hetreg.models import wald
from hetreg.models.fit import RegressionFit
from hetreg.models.inversion import ScoreCurves


@dataclass
class Trace:
    """Fits at several values of alpha."""

    alphas: Floats
    intercepts: Floats
    duality_gaps: Floats
    terms: Integers
    """The terms that have an effect in some fit."""
    effects: Floats
    """`alphas` × `terms`."""


@dataclass
class Inference:
    """For the intercept and then `QuantileResult.unpenalized`, at one quantile of a fit without a penalty."""

    standard_errors: Floats
    degrees_of_freedom: Floats
    """NaN where a detection limit hides the effect itself."""
    smoothed: Floats | None
    """Where responses tie: the estimates with the ties spread out, to which the errors belong."""
    steps: Floats | None
    """Where responses tie on the fit, a row for each other exact fit that chance leaves possible."""
    curves: ScoreCurves | None
    """They give the intervals. Without them, as in a file of version 1, the errors do."""
    levels: wald.Tests
    """For each text column."""


@dataclass
class Estimate:
    """The fit of one quantile."""

    quantile: float
    alpha: float
    prior_weight: float
    duality_gap: float
    trials: Floats
    """For each setting tried: alpha, the prior's weight, the criterion and the number of effects."""
    path: Trace
    """Empty unless alpha was searched for."""
    inference: Inference | None
    shift: float = 0.0
    """What held-out rows added to the intercept."""
    prior_p_value: float | None = None
    """Of the test of the prior, if there was one."""
    prior_alpha: float | None = None
    """The level of the prior's columns, if they shared the budget of chance entries."""
    score_slope: float | None = None
    """The effect of the prior's score, if that is a term."""

    @property
    def prior_use(self) -> str:
        if self.score_slope is not None:
            return "score"
        return "budget" if self.prior_alpha is not None else "fusion" if self.prior_weight else "none"


@dataclass
class PolygenicTerm:
    heritability: float
    selected_share: float
    """The share of the ridge's prior variance that went to the selected columns."""
    held_out_rows: int
    held_out_r2: float
    """The share of what the unpenalised columns leave that the rest predicts in those rows."""


@dataclass
class QuantileResult:
    estimates: list[Estimate]
    """One for each quantile."""
    rule: str
    """How alpha was set: "select", "cv", "hbic", "fixed", or "none" without a penalty."""
    null_entries: float
    unpenalized: Integers
    """The terms without a penalty, less the constant ones."""
    prior_terms: Integers
    terms: Integers
    """The terms with an effect of their own, which tables list. The weights may add a score over many more."""
    slopes: Floats
    """`terms` × quantiles."""
    standard_deviations: Floats
    """Of each of `terms`."""
    duplicates: dict[str, list[str]]
    """For terms with an effect, the columns identical to them."""
    polygenic: PolygenicTerm | None = None
    comparison: wald.Comparison | None = None
    """With several quantiles, if the rows allow."""


@dataclass
class QuantileRows:
    """For each row that the fit used."""

    positions: Integers
    residuals: Floats
    """From the quantile nearest the median."""
    far: Flags
    """Whether it holds a column's single far value."""


QuantileFit = RegressionFit[QuantileResult, QuantileRows]


def strongest(result: QuantileResult, most: int | None = None) -> Integers:
    """Places among the terms with an effect, strongest first. Covariates are left out if there was a penalty."""
    order = np.argsort(-abs(result.slopes).max(axis=1) * result.standard_deviations, kind="stable")
    return order[:most] if result.rule == "none" else order[~np.isin(result.terms[order], result.unpenalized)][:most]


def is_hidden(fit: QuantileFit, number: int) -> bool:
    """Whether a quantile is fitted as a constant at a detection limit, which says only that it lies there or beyond."""
    on_limit = np.isclose(fit.scorer.weights.intercepts[0, number], limits.of_settings(fit.settings), atol=0)
    return bool(on_limit.any()) and not fit.result.slopes[:, number].any()


def free_effects(fit: QuantileFit, number: int, level: float = 0.95) -> dict[str, Floats]:
    """Without a penalty: the columns from `estimate` to `p_value` at one quantile, for the intercept and each term."""
    result, inference = fit.result, fit.result.estimates[number].inference
    estimates = np.append(fit.scorer.weights.intercepts[0, number], np.zeros(len(result.unpenalized)))
    estimates[1 + np.searchsorted(result.unpenalized, result.terms)] = result.slopes[:, number]
    if inference is None:
        unknown = np.full(len(estimates), np.nan)
        estimates = unknown if is_hidden(fit, number) else estimates
        return {"estimate": estimates} | wald.intervals(estimates, estimates, unknown, unknown, level)
    centres, degrees = estimates if inference.smoothed is None else inference.smoothed, inference.degrees_of_freedom
    exact = estimates if inference.steps is None else np.vstack([estimates, inference.steps])
    bounds = wald.intervals(exact, centres, inference.standard_errors, degrees, level, inference.curves)
    return {"estimate": np.where(np.isnan(degrees), np.nan, estimates)} | bounds


def converged(fit: QuantileFit) -> bool:
    return max(estimate.duality_gap for estimate in fit.result.estimates) <= (
        0.1 if fit.settings["solver"] == "cd" else 1e-6
    )
