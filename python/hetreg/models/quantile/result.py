"""What a quantile fit leaves beside its weights. All of it is saved."""

from dataclasses import dataclass

from hetreg._util.arrays import Floats, Integers
from hetreg.models.fit import RegressionFit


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
    standard_errors: Floats | None
    """Of the intercept and then `QuantileResult.unpenalized`, if nothing was penalised."""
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


QuantileFit = RegressionFit[QuantileResult, None]


def converged(fit: QuantileFit) -> bool:
    return max(estimate.duality_gap for estimate in fit.result.estimates) <= (
        0.1 if fit.settings["solver"] == "cd" else 1e-6
    )
