"""Tests of outside columns, such as clinical measurements, across subgroups."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from hetreg._util.arrays import Floats, Integers
from hetreg.data.columns import is_text
from hetreg.errors import InputError, counted
from hetreg.models.wald import SMALLEST_P
from hetreg.serving import frames
from hetreg.serving.schema import is_frame

LEAST_EXPECTED = 5
"""With a smaller expected count in some cell, the chi-square statistic is compared with random tables."""
RANDOM_TABLES = 9999
MOST_RANDOM_CELLS = 2000
"""The statistic of a larger table is close enough to chi-square, and its random copies would fill the memory."""
SCHEMA: dict[str, Any] = {
    "column": pl.String,
    "test": pl.String,
    "rows": pl.Int64,
    "statistic": pl.Float64,
    "p_value": pl.Float64,
    "p_within_groups": pl.Float64,
    "used_in_fit": pl.Boolean,
    "by_subgroup": pl.List(pl.String),
}

Outcome = tuple[float | None, float | None]
"""A statistic and its p-value, or None twice if there is nothing to test."""


def compare(table: Any, labels: Integers, groups: Integers, used: Collection[str], seed: int) -> pl.DataFrame:
    """One row for each column, the smallest p-value first. Rows labelled -1 are left out.

    `groups` has each subgroup's rough group, and `used` the columns that the fit saw.
    """
    if not is_frame(table) and not isinstance(table, Mapping | pl.Series):
        raise InputError(f"compare takes a frame or a dict of columns, not {type(table).__name__}")
    frame = table.to_frame() if isinstance(table, pl.Series) else frames.to_polars(table)
    if frame.height != len(labels):
        raise InputError(
            f"the table has {counted(frame.height, 'row')}, but fit was given {len(labels):,}; "
            "pass the same rows in the same order, joining by id first if need be"
        )
    rng, records = np.random.default_rng(seed), []
    for series in frame.get_columns():
        if series.dtype == pl.Boolean or is_text(series):
            record = _compare_categories(series, labels, groups, rng)
        else:
            record = _compare_numbers(series, labels, groups)
        records.append({"column": series.name, "used_in_fit": series.name in used, **record})
    tests = pl.DataFrame(records, SCHEMA).sort("p_value", nulls_last=True, maintain_order=True)
    tests = tests.with_columns(pl.col("p_value", "p_within_groups").clip(SMALLEST_P))
    # Benjamini and Hochberg's adjustment, over the columns that could be tested.
    scaled = pl.col("p_value") * pl.col("p_value").count() / pl.int_range(1, pl.len() + 1)
    return tests.insert_column(5, scaled.cum_min(reverse=True).clip(upper_bound=1).alias("q_value"))


def _compare_numbers(series: pl.Series, labels: Integers, groups: Integers) -> dict[str, Any]:
    values = frames.numbers(series).to_numpy()
    if len(infinite := np.flatnonzero(np.isinf(values))):
        raise InputError(f"column {series.name!r} is infinite in row {infinite[0] + 1}; correct it or leave it empty")
    known = (labels >= 0) & ~np.isnan(values)
    values, labels = values[known], labels[known]
    sizes, sums = np.bincount(labels, minlength=len(groups)), np.bincount(labels, values, len(groups))
    statistic, p_value = _anova(values, labels, np.zeros_like(labels))
    return {
        "test": "ANOVA",
        "rows": len(values),
        "statistic": statistic,
        "p_value": p_value,
        "p_within_groups": _anova(values, labels, groups[labels])[1],
        "by_subgroup": [f"{total / size:.4g}" if size else "–" for total, size in zip(sums, sizes, strict=True)],
    }


def _anova(values: Floats, labels: Integers, strata: Integers) -> Outcome:
    """The F test of one mean for each label against one for each stratum."""

    def fit(classes: Integers) -> tuple[float, int]:
        sizes = np.bincount(classes)
        residuals = values - (np.bincount(classes, values) / np.maximum(sizes, 1))[classes]
        return float(residuals @ residuals), len(values) - int(np.count_nonzero(sizes))

    if not len(values) or (values == values[0]).all():
        return None, None
    values = (values - values.mean()) / np.ptp(values)
    (squares, freedom), (null_squares, null_freedom) = fit(labels), fit(strata)
    rounding = 1e-24 * len(values)
    if not 0 < freedom < null_freedom or null_squares <= rounding:
        return None, None
    statistic = max(null_squares - squares, 0) / (null_freedom - freedom) / (max(squares, rounding) / freedom)
    return statistic, float(special.fdtrc(null_freedom - freedom, freedom, statistic))


def _compare_categories(
    series: pl.Series, labels: Integers, groups: Integers, rng: np.random.Generator
) -> dict[str, Any]:
    codes, levels, _ = frames.encode_labels(series)
    known = (labels >= 0) & (codes >= 0)
    counts = np.zeros((len(groups), len(levels)), np.int64)
    np.add.at(counts, (labels[known], codes[known]), 1)
    statistic, p_value = overall = _chi_square([counts], rng)
    within = _chi_square([counts[groups == group] for group in np.unique(groups)], rng) if groups.any() else overall
    return {
        "test": "chi-square",
        "rows": int(known.sum()),
        "statistic": statistic,
        "p_value": p_value,
        "p_within_groups": within[1],
        "by_subgroup": [f"{row.max() / row.sum():.0%} {levels[row.argmax()]}" if row.any() else "–" for row in counts],
    }


def _chi_square(tables: list[Integers], rng: np.random.Generator) -> Outcome:
    """Pearson's test of independence, summed over tables of subgroups × levels."""
    tables = [table[table.any(axis=1)][:, table.any(axis=0)] for table in tables]
    if not (tables := [table for table in tables if min(table.shape) > 1]):
        return None, None
    pairs = [(table, np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()) for table in tables]

    def pearson(observed: Integers, expected: Floats) -> Any:
        return ((observed - expected) ** 2 / expected).sum(axis=(-2, -1))

    statistic = float(sum(pearson(*pair) for pair in pairs))
    is_sparse = min(expected.min() for _, expected in pairs) < LEAST_EXPECTED
    if not is_sparse or max(table.size for table in tables) > MOST_RANDOM_CELLS:
        freedom = sum((table.shape[0] - 1) * (table.shape[1] - 1) for table in tables)
        return statistic, float(special.chdtrc(freedom, statistic))
    from scipy.stats import random_table

    by_chance = sum(
        pearson(random_table.rvs(table.sum(axis=1), table.sum(axis=0), size=RANDOM_TABLES, random_state=rng), expected)
        for table, expected in pairs
    )
    return statistic, (1 + int(np.count_nonzero(by_chance >= statistic * (1 - 1e-12)))) / (1 + RANDOM_TABLES)
