"""The result tables of a multi-source fit."""

from __future__ import annotations

from collections.abc import Iterable
from statistics import NormalDist

import numpy as np
import polars as pl

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.models.multisource.result import MEASURES, Cases, QuantileFit, Result, above_benchmark, source_labels
from hetreg.serving.schema import Schema
from hetreg.serving.scorer import Weights

NEAR_MISSES = 5
"""How many unselected effects a report shows."""
INFLUENTIAL_ROWS = "Influential rows (the residual is the observed value less the fitted one)"


def _by_quantile(result: Result, tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """One table for each quantile, stacked behind a `quantile` column if there are several."""
    labelled = (
        table.insert_column(0, pl.Series("quantile", np.full(table.height, fit.quantile))) if result.several else table
        for fit, table in zip(result.fits, tables, strict=True)
    )
    return pl.concat(labelled)


def _sources(schema: Schema, codes: Integers) -> pl.Series:
    """Source labels, null for the code -1."""
    return pl.Series("source", [*source_labels(schema), None], pl.String).gather(codes)


def _effects(schema: Schema, result: Result) -> pl.DataFrame:
    terms = pl.Series("term", schema.terms, pl.String).gather(result.effect_terms)
    return pl.DataFrame([terms, _sources(schema, result.effect_sources)])


def _measures(measures: Floats, flagged: Flags) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(MEASURES, measures.T, strict=True)) | {"flagged": flagged})


def coefficients(schema: Schema, result: Result, level: float) -> pl.DataFrame:
    effects, width = _effects(schema, result), NormalDist().inv_cdf(0.5 + level / 2)

    def table(fit: QuantileFit) -> pl.DataFrame:
        centres, selected = fit.estimates + fit.if_added, result.in_model(fit)
        lower, upper = centres - width * fit.errors, centres + width * fit.errors
        may_be_zero = ~selected | (fit.probabilities < level)
        columns = {
            "estimate": fit.estimates,
            "lower": np.where(may_be_zero, np.minimum(lower, 0), lower),
            "upper": np.where(may_be_zero, np.maximum(upper, 0), upper),
            "probability": fit.probabilities,
            "selected": selected,
        }
        return effects.hstack(pl.DataFrame(columns))

    return _by_quantile(result, map(table, result.fits))


def predictive_coefficients(schema: Schema, result: Result, weights: Weights) -> pl.DataFrame:
    sources = np.arange(len(result.source_rows))
    terms = np.concatenate([np.full(len(sources), -1), weights.terms, np.tile(weights.group_terms, len(sources))])
    codes = np.concatenate([sources, np.full(len(weights.terms), -1), np.repeat(sources, len(weights.group_terms))])
    labels = pl.DataFrame([pl.Series("term", [*schema.terms, "(intercept)"]).gather(terms), _sources(schema, codes)])
    values = np.vstack([weights.intercepts, weights.slopes, weights.group_slopes.reshape(-1, len(result.fits))])
    return _by_quantile(result, (labels.with_columns(weight=pl.Series(column)) for column in values.T))


def alternatives(schema: Schema, result: Result) -> pl.DataFrame:
    def table(fit: QuantileFit) -> pl.DataFrame:
        selected, others = [pair.selected for pair in fit.alternatives], [pair.effect for pair in fit.alternatives]
        return pl.DataFrame(
            [
                pl.Series("selected", result.effect_names(schema, selected), pl.String),
                pl.Series("alternative", result.effect_names(schema, others), pl.String),
                pl.Series("correlation", [pair.correlation for pair in fit.alternatives], pl.Float64),
                pl.Series("selected_probability", fit.probabilities[selected]),
                pl.Series("alternative_probability", fit.probabilities[others]),
            ]
        )

    return _by_quantile(result, map(table, result.fits))


def sources(schema: Schema, result: Result) -> pl.DataFrame:
    known = {"source": source_labels(schema), "rows": result.source_rows}
    tables = (pl.DataFrame(known | {"intercept": fit.intercepts, "residual_scale": fit.spreads}) for fit in result.fits)
    return _by_quantile(result, tables)


def source_influence(schema: Schema, result: Result) -> pl.DataFrame:
    labels = pl.DataFrame({"source": source_labels(schema)})
    return _by_quantile(
        result, (labels.hstack(_measures(fit.source_influence, fit.deviant_sources)) for fit in result.fits)
    )


def prior_influence(schema: Schema, result: Result) -> pl.DataFrame:
    def table(fit: QuantileFit) -> pl.DataFrame:
        names = ["(all)", *result.effect_names(schema, fit.active)] if fit.active else []
        flagged = np.zeros(len(names), bool)
        flagged[1:] = above_benchmark(fit.prior_influence[1:])
        return _measures(fit.prior_influence, flagged).insert_column(0, pl.Series("effect", names, pl.String))

    return _by_quantile(result, map(table, result.fits))


def cases_by_quantile(schema: Schema, cases: Cases) -> list[pl.DataFrame]:
    """For each quantile, one row for each row given to `fit`; null where it was dropped."""
    positions = np.full(cases.rows_given, -1)
    positions[cases.rows] = np.arange(len(cases.rows))
    used = pl.Series(positions).replace(-1, None)
    tables = []
    for residuals, sds, measures in zip(cases.residuals, cases.fitted_sds, cases.influence, strict=True):
        table = pl.DataFrame({"source": _sources(schema, cases.sources), "residual": residuals, "fitted_sd": sds})
        tables.append(table.hstack(_measures(measures, above_benchmark(measures))).select(pl.all().gather(used)))
    return tables


def case_influence(schema: Schema, result: Result, cases: Cases) -> pl.DataFrame:
    return _by_quantile(result, cases_by_quantile(schema, cases))


def cases_side_by_side(schema: Schema, result: Result, cases: Cases) -> pl.DataFrame:
    """One row for each row given to `fit`, with columns such as `score_q0.5` if there are several quantiles."""
    tables = cases_by_quantile(schema, cases)
    if not result.several:
        return tables[0]
    named = zip(result.fits, tables, strict=True)
    columns = [
        column.alias(f"{column.name}_q{fit.quantile:g}") for fit, table in named for column in table.drop("source")
    ]
    return pl.DataFrame([tables[0]["source"], *columns])


def by_clarity(effects: pl.DataFrame) -> pl.DataFrame:
    """Rows of `coefficients`: the selected first, then by probability, then by size against the interval."""
    size = (pl.col("estimate").abs() / (pl.col("upper") - pl.col("lower"))).fill_nan(0)
    return effects.sort("selected", pl.col("probability").round(6), size, descending=True, maintain_order=True)


def highlights(schema: Schema, result: Result, cases: Cases | None) -> dict[str, pl.DataFrame]:
    """The report's tables by caption. Those without rows are left out."""
    effects, is_shared = by_clarity(coefficients(schema, result, 0.95)), pl.col("source").is_null()
    shared = effects.filter(is_shared).drop("source")
    specific = effects.filter(~is_shared, "selected").drop("selected")
    selected, cohorts, about_cohorts = int(shared["selected"].sum()), sources(schema, result), "Sources"
    if selected:
        cohorts = cohorts.hstack(source_influence(schema, result).select(p_value="p_nominal", differs="flagged"))
        about_cohorts += ", and whether the shared effects differ in each"
    tables = {
        "Shared effects with 95% intervals, then the nearest misses": shared.head(selected + NEAR_MISSES),
        "Columns so alike that either could carry the effect": alternatives(schema, result),
        "Effects within single sources, the clearest first": specific
        if result.select_specific
        else specific.drop("probability"),
        about_cohorts: cohorts,
    }
    if cases is not None:
        rows = _by_quantile(result, (table.with_row_index("row", 1) for table in cases_by_quantile(schema, cases)))
        flagged = rows.filter("flagged").sort("bayes_factor", descending=True, maintain_order=True)
        tables[INFLUENTIAL_ROWS] = flagged.drop("fitted_sd", "score", "p_nominal", "flagged")
    return {caption: table for caption, table in tables.items() if table.height}
