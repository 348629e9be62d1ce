"""The result tables of a multi-source fit."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from scipy.special import stdtr

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.errors import InputError, option
from hetreg.models import wald
from hetreg.models.multisource.result import (
    MEASURES,
    MultiSourceFit,
    QuantileFit,
    above_benchmark,
    half_widths,
    source_labels,
)

UNSEEN = "(unseen)"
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
    """Source labels: null for the code -1, and one past the last stands for any other source."""
    return pl.Series("source", [*source_labels(fit.scorer.schema), UNSEEN, None], pl.String).gather(codes)


def _effects(fit: MultiSourceFit) -> pl.DataFrame:
    terms = pl.Series("term", fit.scorer.schema.terms, pl.String).gather(fit.result.effect_terms)
    return pl.DataFrame([terms, _sources(fit, fit.result.effect_sources)])


def _measures(measures: Floats, flagged: Flags) -> pl.DataFrame:
    return _unknown_as_null(dict(zip(MEASURES, measures.T, strict=True)) | {"flagged": flagged})


def _unknown_as_null(columns: dict[str, Any]) -> pl.DataFrame:
    """Without NaN, and without a p-value that has rounded to zero."""
    p_values = {name: np.maximum(values, wald.SMALLEST_P) for name, values in columns.items() if name.startswith("p_")}
    return pl.DataFrame(columns | p_values, nan_to_null=True)


def coefficients(fit: MultiSourceFit, level: float) -> pl.DataFrame:
    result, effects = fit.result, _effects(fit)

    def table(at: QuantileFit) -> pl.DataFrame:
        estimates, (lower, upper) = result.reported(at), result.intervals(at, level)
        columns = {"estimate": estimates, "lower": lower, "upper": upper, "probability": at.probabilities}
        selected = result.in_model(at)
        columns = {name: np.where(at.estimable, values, np.nan) for name, values in columns.items()}
        columns["probability"][: result.unpenalized] = np.nan
        heterogeneity = np.full(len(selected), np.nan)
        heterogeneity[result.compared(at)] = at.p_heterogeneity
        # A selected effect has no p-value, since the same rows chose it.
        p_values, tested = np.full(len(selected), np.nan), result.always_kept & np.isfinite(lower) & (at.errors > 0)
        p_values[tested] = 2 * stdtr(at.degrees_of_freedom[tested], -abs(estimates[tested]) / at.errors[tested])
        columns |= {"selected": selected, "p_value": p_values, "p_heterogeneity": heterogeneity}
        table, genome = effects.hstack(_unknown_as_null(columns)), fit.scorer.schema.genome
        return table.hstack(genome.facts(result.effect_terms)) if genome else table

    return _by_quantile(fit, map(table, result.fits))


def by_source(fit: MultiSourceFit, level: float) -> pl.DataFrame:
    result, sources = fit.result, np.arange(len(fit.result.source_rows))

    def table(at: QuantileFit) -> pl.DataFrame:
        terms = pl.Series("term", result.effect_names(fit.scorer.schema, result.compared(at)), pl.String)
        effect, source = np.divmod(np.arange(len(terms) * len(sources)), len(sources))
        estimates = at.source_estimates[source, effect]
        reach = half_widths(at.source_errors[source, effect], at.source_degrees[source, effect], level)
        columns = {
            "rows": result.source_rows[source],
            "estimate": estimates,
            "lower": estimates - reach,
            "upper": estimates + reach,
        }
        return pl.DataFrame([terms.gather(effect), _sources(fit, source)]).hstack(_unknown_as_null(columns))

    return _by_quantile(fit, map(table, result.fits))


def compared_quantiles(fit: MultiSourceFit) -> pl.DataFrame:
    return wald.quantile_table(fit.result.comparison, len(fit.result.fits))


def compared_levels(fit: MultiSourceFit) -> pl.DataFrame:
    if not fit.result.fits[0].levels.names:
        raise InputError(
            f"selected effects have no tests; list the text column in {option('unpenalized')} and fit again"
        )
    return wald.level_table({at.quantile: at.levels for at in fit.result.fits})


def comparisons(fit: MultiSourceFit) -> dict[str, pl.DataFrame]:
    """Those that the fit has made, by name."""
    made = {"compare_quantiles": compared_quantiles(fit)} if fit.result.comparison else {}
    return made | ({"compare_levels": compared_levels(fit)} if fit.result.fits[0].levels.names else {})


def predictive_coefficients(fit: MultiSourceFit) -> pl.DataFrame:
    weights = fit.scorer.weights
    sources = np.arange(len(weights.intercepts))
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


def confounders(fit: MultiSourceFit) -> pl.DataFrame:
    """The unselected terms that the unpenalised effects are adjusted for."""
    names = (fit.result.effect_names(fit.scorer.schema, at.confounders) for at in fit.result.fits)
    return _by_quantile(fit, (pl.DataFrame([pl.Series("term", own, pl.String)]) for own in names))


def sources(fit: MultiSourceFit) -> pl.DataFrame:
    known = {"source": source_labels(fit.scorer.schema), "rows": fit.result.source_rows}
    tables = (
        _unknown_as_null(known | {"intercept": at.intercepts, "residual_scale": at.scales, "weight": at.source_weights})
        for at in fit.result.fits
    )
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
    for at in cases.fits:
        table = _unknown_as_null({"residual": at.residuals, "fitted_sd": at.fitted_sds})
        table = table.insert_column(0, _sources(fit, cases.sources)).hstack(_measures(at.influence, at.flagged))
        tables.append(table.select(pl.all().gather(used)))
    return tables


def case_influence(fit: MultiSourceFit) -> pl.DataFrame:
    return _by_quantile(fit, cases_by_quantile(fit))


def influential_rows(fit: MultiSourceFit) -> pl.DataFrame:
    """The flagged rows, numbered from 1, the most influential first."""
    rows = _by_quantile(fit, (table.with_row_index("row", 1) for table in cases_by_quantile(fit)))
    flagged = rows.filter("flagged").sort("bayes_factor", descending=True, maintain_order=True)
    return flagged.drop("fitted_sd", "score", "p_nominal", "flagged")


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


def shown_effects(fit: MultiSourceFit) -> pl.DataFrame:
    """The rows of `coefficients` that have an estimate, or are in the model without a pooled one."""
    return coefficients(fit, 0.95).filter(pl.col("estimate").is_not_null() | pl.col("selected"))


def by_clarity(effects: pl.DataFrame) -> pl.DataFrame:
    """Rows of `coefficients`: those in the model first, then by probability, then by size against the interval.

    The unpenalised ones have no probability, and lead.
    """
    size = (pl.col("estimate").abs() / (pl.col("upper") - pl.col("lower"))).fill_nan(0)
    return effects.sort(
        "selected",
        pl.col("probability").fill_null(np.inf).round(6),
        size,
        descending=True,
        nulls_last=True,
        maintain_order=True,
    )


def highlights(fit: MultiSourceFit) -> dict[str, pl.DataFrame]:
    """The report's tables by caption. Those without rows are left out."""
    effects, is_shared = by_clarity(shown_effects(fit)), pl.col("source").is_null()
    shared = effects.filter(is_shared).drop("source")
    specific = effects.filter(~is_shared, "selected").drop("selected", "p_heterogeneity")
    selected, cohorts, about_cohorts = int(shared["selected"].sum()), sources(fit), "Sources"
    if selected:
        cohorts = cohorts.hstack(source_influence(fit).select(p_value="p_nominal", differs="flagged"))
        about_cohorts += ", and whether the shared effects differ in each"
    shared = shared.head(selected + NEAR_MISSES)
    if fit.result.several:
        shared = shared.sort(pl.int_range(pl.len()).min().over("term"), "quantile")
    misses = ", then the nearest misses" if shared.height > selected else ""
    tables = {
        f"Shared effects with 95% intervals{misses}": shared,
        "Each source's own estimates of those effects": by_source(fit, 0.95),
        **{wald.CAPTIONS[name]: table for name, table in comparisons(fit).items()},
        "Columns so alike that either could carry the effect": alternatives(fit),
        "Effects within single sources, the clearest first": specific
        if fit.result.select_specific
        else specific.drop("probability"),
        about_cohorts: cohorts,
    }
    if fit.per_row is not None:
        tables[INFLUENTIAL_ROWS] = influential_rows(fit)
    return {caption: _without_empty_columns(table) for caption, table in tables.items() if table.height}


def _without_empty_columns(table: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([column for column in table if column.count()])
