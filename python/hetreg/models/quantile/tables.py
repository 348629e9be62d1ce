"""A quantile fit in tables."""

import numpy as np
import polars as pl

from hetreg.errors import InputError, option
from hetreg.models import wald
from hetreg.models.quantile.prior_use import with_score
from hetreg.models.quantile.result import QuantileFit, free_effects

INTERCEPT = "(intercept)"
MOST_TABLES = 3
"""With more quantiles, the report lists the selected terms in one table."""
CHECKS = wald.CAPTIONS | {"far_rows": "Rows with a value far outside its column"}


def coefficients(fit: QuantileFit, confidence: float = 0.95) -> pl.DataFrame:
    if not 0 < confidence < 1:
        raise InputError(f"level must be between 0 and 1, not {confidence!r}")
    result = fit.result
    terms = np.union1d(result.terms, result.unpenalized)
    names, used = [fit.scorer.schema.terms[term] for term in terms], np.searchsorted(terms, result.terms)
    facts = pl.DataFrame({"penalized": [False, *(~np.isin(terms, result.unpenalized)).tolist()]})
    if len(result.prior_terms):
        facts = facts.with_columns(in_prior=pl.Series([False, *np.isin(terms, result.prior_terms).tolist()]))
    if genome := fit.scorer.schema.genome:
        facts = facts.hstack(genome.facts(np.r_[-1, terms]))
    if result.rule != "none":
        facts = facts.with_columns(
            twins=pl.Series([[], *(result.duplicates.get(name, []) for name in names)], dtype=pl.List(pl.String))
        )
    parts = []
    for number, estimate in enumerate(result.estimates):
        intercept, slopes = fit.scorer.weights.intercepts[0, number], result.slopes[:, number]
        effects, per_sd = np.zeros((2, len(terms)))
        effects[used], per_sd[used] = slopes, slopes * result.standard_deviations
        part = pl.DataFrame(
            {"quantile": estimate.quantile, "term": [INTERCEPT, *names], "estimate": np.r_[intercept, effects]}
        )
        if result.rule == "none":
            part = part.with_columns(pl.DataFrame(free_effects(fit, number, confidence), nan_to_null=True))
        per_sd = np.where(part["estimate"].is_null().to_numpy(), np.nan, np.append(np.nan, per_sd))
        part = part.with_columns(per_sd=pl.Series(per_sd, nan_to_null=True)).hstack(facts)
        parts.append(with_score(part, estimate))
    return pl.concat(parts).filter((pl.col("estimate") != 0) | ~pl.col("penalized"))


def compared_quantiles(fit: QuantileFit) -> pl.DataFrame:
    return wald.quantile_table(fit.result.comparison, len(fit.result.estimates))


def compared_levels(fit: QuantileFit) -> pl.DataFrame:
    if fit.result.rule != "none":
        raise InputError(f"selected effects have no errors; to compare levels, fit with {option('penalty', 'none')}")
    return wald.level_table(
        {at.quantile: at.inference.levels if at.inference else wald.Tests.empty() for at in fit.result.estimates}
    )


def influence(fit: QuantileFit) -> pl.DataFrame:
    rows, count = fit.rows("influence"), fit.account.rows_given
    residuals, flagged = np.full(count, np.nan), np.zeros(count, bool)
    residuals[rows.positions], flagged[rows.positions] = rows.residuals, rows.far
    return pl.DataFrame({"row": 1 + np.arange(count), "residual": residuals, "flagged": flagged}, nan_to_null=True)


def checks(fit: QuantileFit) -> dict[str, pl.DataFrame]:
    """Those of `CHECKS` that have something to show."""
    found = {}
    if fit.result.comparison:
        found["compare_quantiles"] = compared_quantiles(fit)
    if fit.result.rule == "none" and (levels := compared_levels(fit)).height:
        found["compare_levels"] = levels
    if fit.per_row is not None and fit.per_row.far.any():
        found["far_rows"] = influence(fit).filter("flagged").drop("flagged")
    return found


def tuning(fit: QuantileFit) -> pl.DataFrame:
    """Every setting that was tried. The criterion is the log of the mean loss, held out or with a price on size."""
    parts = []
    for estimate in fit.result.estimates:
        trials = pl.DataFrame(estimate.trials, schema=["alpha", "prior_weight", "criterion", "effects"], orient="row")
        chosen = (pl.col("alpha") == estimate.alpha) & (pl.col("prior_weight") == estimate.prior_weight)
        parts.append(trials.select(pl.lit(estimate.quantile).alias("quantile"), pl.all(), chosen=chosen))
    return pl.concat(parts)


def highlights(fit: QuantileFit) -> dict[str, pl.DataFrame]:
    table = coefficients(fit).sort(pl.col("per_sd").abs(), descending=True, nulls_last=True, maintain_order=True)
    tests = {
        CHECKS[name]: found.sort("p_value", nulls_last=True, maintain_order=True) if "compare" in name else found
        for name, found in checks(fit).items()
    }
    if fit.result.rule == "none":
        by_term = table.with_row_index().sort(pl.col("index").min().over("term"), "quantile")
        return {"Effects, with 95% intervals": by_term.drop("index", "penalized")} | tests
    selected = table.filter("penalized").drop("penalized")
    selected = selected if selected["twins"].list.len().sum() else selected.drop("twins")
    quantiles = [estimate.quantile for estimate in fit.result.estimates]
    if len(quantiles) > MOST_TABLES:
        once = selected.with_columns(times_selected=pl.len().over("term")).unique(
            "term", keep="first", maintain_order=True
        )
        shown = {"Selected terms, each at the quantile where it is strongest": once}
    else:
        shown = {
            f"Selected at quantile {quantile:g}, strongest first": selected.filter(quantile=quantile).drop("quantile")
            for quantile in quantiles
        }
    unpenalised = table.filter(~pl.col("penalized")).select("quantile", "term", "estimate")
    return shown | tests | {"Intercept and covariates": unpenalised.sort("quantile", maintain_order=True)}
