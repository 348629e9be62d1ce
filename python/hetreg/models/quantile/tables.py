"""A quantile fit in tables."""

import numpy as np
import polars as pl

from hetreg.errors import InputError
from hetreg.models.quantile.prior_use import with_score
from hetreg.models.quantile.result import QuantileFit

INTERCEPT = "(intercept)"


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
    for estimate, intercept, slopes in zip(
        result.estimates, fit.scorer.weights.intercepts[0], result.slopes.T, strict=True
    ):
        effects, per_sd = np.zeros((2, len(terms)))
        effects[used], per_sd[used] = slopes, slopes * result.standard_deviations
        part = pl.DataFrame(
            {"quantile": estimate.quantile, "term": [INTERCEPT, *names], "estimate": np.r_[intercept, effects]}
        )
        if result.rule == "none":
            part = part.hstack(
                _intervals(part["estimate"], estimate.standard_errors, fit.account.rows_used, confidence)
            )
        part = part.with_columns(per_sd=pl.Series([None, *per_sd.tolist()], dtype=pl.Float64)).hstack(facts)
        parts.append(with_score(part, estimate))
    return pl.concat(parts).filter((pl.col("estimate") != 0) | ~pl.col("penalized"))


def _intervals(estimates: pl.Series, errors: object, rows: int, confidence: float) -> pl.DataFrame:
    from scipy.special import stdtr, stdtrit

    values, degrees = estimates.to_numpy(), max(rows - len(estimates), 1)
    error = np.full(len(values), np.nan) if errors is None else np.maximum(np.asarray(errors), np.finfo(float).tiny)
    reach = stdtrit(degrees, 0.5 + confidence / 2) * error
    columns = {"std_error": error, "lower": values - reach, "upper": values + reach}
    return pl.DataFrame(columns | {"p_value": 2 * stdtr(degrees, -abs(values / error))}, nan_to_null=True)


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
    if fit.result.rule == "none":
        return {"Effects, with 95% intervals": table.drop("penalized")}
    selected = table.filter("penalized").drop("penalized")
    selected = selected if selected["twins"].list.len().sum() else selected.drop("twins")
    shown = {
        f"Selected at quantile {quantile:g}, strongest first": selected.filter(quantile=quantile).drop("quantile")
        for quantile in (estimate.quantile for estimate in fit.result.estimates)
    }
    unpenalised = table.filter(~pl.col("penalized")).select("quantile", "term", "estimate")
    return shown | {"Intercept and covariates": unpenalised.sort("quantile", maintain_order=True)}
