"""A quantile fit in tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from hetreg.errors import InputError

if TYPE_CHECKING:
    from hetreg.models.quantile.estimator import QuantileRegressor

INTERCEPT = "(intercept)"


def coefficients(model: QuantileRegressor, confidence: float) -> pl.DataFrame:
    if not 0 < confidence < 1:
        raise InputError(f"level must be between 0 and 1, not {confidence!r}")
    result, weights = model._result, model._scorer.weights
    terms = np.union1d(weights.terms, result.unpenalized)
    names, used = [model.terms_[term] for term in terms], np.searchsorted(terms, weights.terms)
    facts = pl.DataFrame({"penalized": [False, *(~np.isin(terms, result.unpenalized)).tolist()]})
    if len(result.prior_terms):
        facts = facts.with_columns(in_prior=pl.Series([False, *np.isin(terms, result.prior_terms).tolist()]))
    if result.chromosome_lengths:
        variants = [None, *map(result.variants.get, names)]
        fields = {"chromosome": pl.String, "position": pl.Int64, "allele1": pl.String, "allele2": pl.String}
        facts = facts.hstack(
            [pl.Series(key, [getattr(v, key, None) for v in variants], dtype) for key, dtype in fields.items()]
        )
    if result.rule != "none":
        facts = facts.with_columns(
            twins=pl.Series([[], *(result.twins.get(name, []) for name in names)], dtype=pl.List(pl.String))
        )
    parts = []
    for level, intercept, slopes in zip(result.levels, weights.intercepts[0], weights.slopes.T, strict=True):
        effects, per_sd = np.zeros((2, len(terms)))
        effects[used], per_sd[used] = slopes, slopes * result.spreads
        part = pl.DataFrame(
            {"quantile": level.quantile, "term": [INTERCEPT, *names], "estimate": np.r_[intercept, effects]}
        )
        if result.rule == "none":
            part = part.hstack(
                _intervals(part["estimate"], level.standard_errors, model.account_.rows_used, confidence)
            )
        parts.append(part.with_columns(per_sd=pl.Series([None, *per_sd.tolist()], dtype=pl.Float64)).hstack(facts))
    return pl.concat(parts).filter((pl.col("estimate") != 0) | ~pl.col("penalized"))


def _intervals(estimates: pl.Series, errors: object, rows: int, confidence: float) -> pl.DataFrame:
    from scipy.special import stdtr, stdtrit

    values, freedom = estimates.to_numpy(), max(rows - len(estimates), 1)
    error = np.full(len(values), np.nan) if errors is None else np.maximum(np.asarray(errors), np.finfo(float).tiny)
    reach = stdtrit(freedom, 0.5 + confidence / 2) * error
    columns = {"std_error": error, "lower": values - reach, "upper": values + reach}
    return pl.DataFrame(columns | {"p_value": 2 * stdtr(freedom, -abs(values / error))}, nan_to_null=True)


def tuning(model: QuantileRegressor) -> pl.DataFrame:
    """Every setting that was tried. The criterion is the log of the mean loss, held out or with a price on size."""
    parts = []
    for level in model._result.levels:
        trials = pl.DataFrame(level.trials, schema=["alpha", "prior_weight", "criterion", "effects"], orient="row")
        chosen = (pl.col("alpha") == level.alpha) & (pl.col("prior_weight") == level.prior_weight)
        parts.append(trials.select(pl.lit(level.quantile).alias("quantile"), pl.all(), chosen=chosen))
    return pl.concat(parts)


def highlights(model: QuantileRegressor) -> dict[str, pl.DataFrame]:
    table = model.coefficients().sort(pl.col("per_sd").abs(), descending=True, nulls_last=True, maintain_order=True)
    if model._result.rule == "none":
        return {"Effects, with 95% intervals": table.drop("penalized")}
    selected = table.filter("penalized").drop("penalized")
    selected = selected if selected["twins"].list.len().sum() else selected.drop("twins")
    shown = {
        f"Selected at quantile {level.quantile:g}, strongest first": selected.filter(quantile=level.quantile).drop(
            "quantile"
        )
        for level in model._result.levels
    }
    unpenalised = table.filter(~pl.col("penalized")).select("quantile", "term", "estimate")
    return shown | {"Intercept and covariates": unpenalised.sort("quantile", maintain_order=True)}
