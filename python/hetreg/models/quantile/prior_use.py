"""What became of the prior, in words and in the table."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hetreg.errors import counted
from hetreg.models.quantile.result import Estimate, QuantileFit

if TYPE_CHECKING:
    import polars as pl

SCORE = "(prior score)"


def score_finding(fit: QuantileFit) -> list[str]:
    """The sentence that goes before the selected columns, if the prior's score is a term."""
    if (estimate := fit.result.estimates[0]).score_slope is None:
        return []
    size = counted(len(fit.result.prior_terms), "effect")
    return [f"The prior's score of {size} predicts {fit.response} ({_p(estimate)}); what follows is beyond the score."]


def describe(fit: QuantileFit, estimate: Estimate) -> str:
    """A sentence on one quantile."""
    use = {
        "none": "",
        "score": f": its score is one term, with slope {estimate.score_slope or 0:.3g}",
        "budget": f": its columns share the chance entries with the rest, at alpha {estimate.prior_alpha or 0:.4g}",
        "fusion": f": its fit is fused in, with weight {estimate.prior_weight:g}",
    }[estimate.prior_use]
    is_list = isinstance(fit.settings["prior"], list)
    test = (
        ""
        if estimate.prior_p_value is None
        else f" ({_p(estimate)} against {'a random list' if is_list else 'no effect'})"
    )
    return f"The prior is {'used' if use else 'not used'}{test}{use}."


def _p(estimate: Estimate) -> str:
    return f"p = {estimate.prior_p_value:.2g}" if (estimate.prior_p_value or 0) > 1e-300 else "p < 1e-300"


def with_score(table: pl.DataFrame, estimate: Estimate) -> pl.DataFrame:
    """One quantile's coefficients, with a row after the intercept for the prior's score if that is a term."""
    import polars as pl

    if estimate.score_slope is None:
        return table
    row = table.head(1).with_columns(term=pl.lit(SCORE), estimate=pl.lit(estimate.score_slope), in_prior=True)
    return pl.concat([table.head(1), row, table.slice(1)])
