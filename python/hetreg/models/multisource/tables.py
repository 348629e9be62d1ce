"""The result tables of a multi-source fit."""

from __future__ import annotations

from collections.abc import Iterable
from statistics import NormalDist

import numpy as np
import polars as pl

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.models.multisource.result import MEASURES, MultiSourceFit, QuantileFit, above_benchmark, source_labels

NEAR_MISSES = 5
"""How many unselected effects a report shows."""
INFLUENTIAL_ROWS = "Influential rows (the residual is the observed value less the fitted one)"


def _by_quantile(fit: MultiSourceFit, tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """One table for each quantile, stacked behind a `quantile` column if there are several."""
    labelled = (
        table.insert_column(0, pl.Series("quantile", np.full(table.height, at.quantile)))
        if fit.result.several
        else table
        for at, table in zip(fit.result.fits, tables, strict=True)
    )
    return pl.concat(labelled)


def _sources(fit: MultiSourceFit, codes: Integers) -> pl.Series:
    """Source labels, null for the code -1."""
    return pl.Series("source", [*source_labels(fit.scorer.schema), None], pl.String).gather(codes)


def _effects(fit: MultiSourceFit) -> pl.DataFrame:
    terms = pl.Series("term", fit.scorer.schema.terms, pl.String).gather(fit.result.effect_terms)
    return pl.DataFrame([terms, _sources(fit, fit.result.effect_sources)])


def _measures(measures: Floats, flagged: Flags) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(MEASURES, measures.T, strict=True)) | {"flagged": flagged})


def coefficients(fit: MultiSourceFit, level: float) -> pl.DataFrame:
    effects, width = _effects(fit), NormalDist().inv_cdf(0.5 + level / 2)

    def table(at: QuantileFit) -> pl.DataFrame:
        centres, selected = at.estimates + at.if_added, fit.result.in_model(at)
        lower, upper = centres - width * at.errors, centres + width * at.errors
        may_be_zero = ~selected | (at.probabilities < level)
        columns = {
            "estimate": at.estimates,
            "lower": np.where(may_be_zero, np.minimum(lower, 0), lower),
            "upper": np.where(may_be_zero, np.maximum(upper, 0), upper),
            "probability": at.probabilities,
            "selected": selected,
        }
        return effects.hstack(pl.DataFrame(columns))

    return _by_quantile(fit, map(table, fit.result.fits))


def predictive_coefficients(fit: MultiSourceFit) -> pl.DataFrame:
    weights = fit.scorer.weights
    sources = np.arange(len(fit.result.source_rows))
    terms = np.concatenate([np.full(len(sources), -1), weights.terms, np.tile(weights.group_terms, len(sources))])
    codes = np.concatenate([sources, np.full(len(weights.terms), -1), np.repeat(sources, len(weights.group_terms))])
    labels = pl.DataFrame(
        [pl.Series("term", [*fit.scorer.schema.terms, "(intercept)"]).gather(terms), _sources(fit, codes)]
    )
    values = np.vstack([weights.intercepts, weights.slopes, weights.group_slopes.reshape(-1, len(fit.result.fits))])
    return _by_quantile(fit, (labels.with_columns(weight=pl.Series(column)) for column in values.T))


def alternatives(fit: MultiSourceFit) -> pl.DataFrame:
    def table(at: QuantileFit) -> pl.DataFrame:
        selected, others = [pair.selected for pair in at.alternatives], [pair.effect for pair in at.alternatives]
        return pl.DataFrame(
            [
                pl.Series("selected", fit.result.effect_names(fit.scorer.schema, selected), pl.String),
                pl.Series("alternative", fit.result.effect_names(fit.scorer.schema, others), pl.String),
                pl.Series("correlation", [pair.correlation for pair in at.alternatives], pl.Float64),
                pl.Series("selected_probability", at.probabilities[selected]),
                pl.Series("alternative_probability", at.probabilities[others]),
            ]
        )

    return _by_quantile(fit, map(table, fit.result.fits))


def sources(fit: MultiSourceFit) -> pl.DataFrame:
    known = {"source": source_labels(fit.scorer.schema), "rows": fit.result.source_rows}
    tables = (pl.DataFrame(known | {"intercept": at.intercepts, "residual_scale": at.scales}) for at in fit.result.fits)
    return _by_quantile(fit, tables)


def source_influence(fit: MultiSourceFit) -> pl.DataFrame:
    labels = pl.DataFrame({"source": source_labels(fit.scorer.schema)})
    return _by_quantile(
        fit, (labels.hstack(_measures(at.source_influence, at.deviant_sources)) for at in fit.result.fits)
    )


def prior_influence(fit: MultiSourceFit) -> pl.DataFrame:
    def table(at: QuantileFit) -> pl.DataFrame:
        names = ["(all)", *fit.result.effect_names(fit.scorer.schema, at.active)] if at.active else []
        flagged = np.zeros(len(names), bool)
        flagged[1:] = above_benchmark(at.prior_influence[1:])
        return _measures(at.prior_influence, flagged).insert_column(0, pl.Series("effect", names, pl.String))

    return _by_quantile(fit, map(table, fit.result.fits))


def cases_by_quantile(fit: MultiSourceFit) -> list[pl.DataFrame]:
    """For each quantile, one row for each row given to `fit`; null where it was dropped."""
    cases = fit.rows("the influence of cases")
    positions = np.full(cases.rows_given, -1)
    positions[cases.rows] = np.arange(len(cases.rows))
    used = pl.Series(positions).replace(-1, None)
    tables = []
    for residuals, sds, measures in cases.fits:
        table = pl.DataFrame({"source": _sources(fit, cases.sources), "residual": residuals, "fitted_sd": sds})
        tables.append(table.hstack(_measures(measures, above_benchmark(measures))).select(pl.all().gather(used)))
    return tables


def case_influence(fit: MultiSourceFit) -> pl.DataFrame:
    return _by_quantile(fit, cases_by_quantile(fit))


def cases_side_by_side(fit: MultiSourceFit) -> pl.DataFrame:
    """One row for each row given to `fit`, with columns such as `score_q0.5` if there are several quantiles."""
    tables = cases_by_quantile(fit)
    if not fit.result.several:
        return tables[0]
    named = zip(fit.result.fits, tables, strict=True)
    columns = [
        column.alias(f"{column.name}_q{at.quantile:g}") for at, table in named for column in table.drop("source")
    ]
    return pl.DataFrame([tables[0]["source"], *columns])


def by_clarity(effects: pl.DataFrame) -> pl.DataFrame:
    """Rows of `coefficients`: the selected first, then by probability, then by size against the interval."""
    size = (pl.col("estimate").abs() / (pl.col("upper") - pl.col("lower"))).fill_nan(0)
    return effects.sort("selected", pl.col("probability").round(6), size, descending=True, maintain_order=True)


def highlights(fit: MultiSourceFit) -> dict[str, pl.DataFrame]:
    """The report's tables by caption. Those without rows are left out."""
    effects, is_shared = by_clarity(coefficients(fit, 0.95)), pl.col("source").is_null()
    shared = effects.filter(is_shared).drop("source")
    specific = effects.filter(~is_shared, "selected").drop("selected")
    selected, cohorts, about_cohorts = int(shared["selected"].sum()), sources(fit), "Sources"
    if selected:
        cohorts = cohorts.hstack(source_influence(fit).select(p_value="p_nominal", differs="flagged"))
        about_cohorts += ", and whether the shared effects differ in each"
    tables = {
        "Shared effects with 95% intervals, then the nearest misses": shared.head(selected + NEAR_MISSES),
        "Columns so alike that either could carry the effect": alternatives(fit),
        "Effects within single sources, the clearest first": specific
        if fit.result.select_specific
        else specific.drop("probability"),
        about_cohorts: cohorts,
    }
    if fit.per_row is not None:
        rows = _by_quantile(fit, (table.with_row_index("row", 1) for table in cases_by_quantile(fit)))
        flagged = rows.filter("flagged").sort("bayes_factor", descending=True, maintain_order=True)
        tables[INFLUENTIAL_ROWS] = flagged.drop("fitted_sd", "score", "p_nominal", "flagged")
    return {caption: table for caption, table in tables.items() if table.height}
