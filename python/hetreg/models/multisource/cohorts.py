"""One table from one for each cohort, and from a clinical table beside them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import polars as pl

from hetreg.data.join import id_listing, match_ids
from hetreg.errors import InputError, counted, listing, option, require_columns
from hetreg.serving import frames
from hetreg.serving.labels import label_key


def stack(
    tables: Mapping[Any, Any],
    source: str | None,
    required: Collection[str] = (),
    keep_all: bool = False,
    optional: Collection[str] = (),
) -> tuple[pl.DataFrame, list[str]]:
    """The cohorts' rows, with their names in a new column `source`, and notes on the columns that were left out.

    A column that some cohorts lack is left out, unless it is `optional` or `keep_all` is set: then it is missing there.
    """
    keys = [label_key(name) for name in tables]
    if None in keys or len(set(keys)) < len(keys):
        raise InputError(f"the cohorts need different, non-empty names, not {listing(tables, 10)}")
    parts = {str(name): frames.to_polars(table) for name, table in tables.items()}
    cohorts_with: Counter[str] = Counter()
    for name, part in parts.items():
        if source in part.columns:
            raise InputError(f"cohort {name!r} already has a column {source!r}; name it as the source, or rename it")
        if not part.height or not part.width:
            raise InputError(f"cohort {name!r} is empty; leave it out")
        require_columns(required, part.columns, f"cohort {name!r}")
        cohorts_with.update({series.name: int(_has_values(series)) for series in part.get_columns()})
    spared, least = {*required, *optional}, 1 if keep_all else len(parts)
    features = [column for column in cohorts_with if column not in spared]
    lacking = [column for column in features if cohorts_with[column] < least]
    if lacking and len(lacking) == len(features):
        raise InputError(
            f"the cohorts {listing(parts)} have no feature in common; check the columns' names, "
            f"and read them with {option('transpose', True)} if the features are in rows"
        )
    reason = "without values" if keep_all else f"that some cohorts lack ({option('missing', 'impute')} keeps them)"
    notes = [f"Left out {counted(len(lacking), 'column')} {reason}: {listing(lacking)}."] if lacking else []
    return _concatenate(parts, source, set(lacking), optional), notes


def _concatenate(
    parts: dict[str, pl.DataFrame], source: str | None, left_out: set[str], unused: Collection[str]
) -> pl.DataFrame:
    """The cohorts' rows, with one type for each column."""
    kept = {name: [s for s in part.get_columns() if s.name not in left_out] for name, part in parts.items()}
    others = {name: [s for s in columns if not isinstance(s.dtype, pl.Float64)] for name, columns in kept.items()}
    categories = {s.name for columns in others.values() for s in columns if s.dtype in (pl.Categorical, pl.Enum)}
    kinds = {name: _levels([part.get_column(name) for part in parts.values() if name in part]) for name in categories}
    texts = {s.name for columns in others.values() for s in columns if s.dtype == pl.String and s.count()}
    maybe_numbers = texts - categories - set(unused)
    numbers = {
        s.name for c in kept.values() for s in c if s.name in maybe_numbers and s.dtype.is_numeric() and s.count()
    }

    def aligned(series: pl.Series) -> pl.Series:
        if series.name in categories:
            return series.cast(pl.String).cast(kinds[series.name])
        if series.name in numbers:
            return frames.numbers(series, f"correct it, or read the column with {option('categorical')}")
        return series if series.count() else pl.Series(series.name, [None] * len(series))

    pieces = []
    for name, columns in kept.items():
        labels = [] if source is None else [pl.Series(source, [name] * parts[name].height)]
        try:
            pieces.append(pl.DataFrame([*labels, *map(aligned, columns)]))
        except InputError as error:
            raise InputError(f"cohort {name!r}: {error}") from None
    try:
        return pl.concat(pieces, how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(f"a column holds different kinds of values in different cohorts ({error})") from None


def _levels(columns: list[pl.Series]) -> pl.DataType:
    """The type of a column of categories. Levels that a cohort declares keep their order, ahead of any others."""
    if not (declared := [level for s in columns if isinstance(s.dtype, pl.Enum) for level in s.dtype.categories]):
        return pl.Categorical()
    seen = [level for s in columns for level in frames.unnamed(s).cast(pl.String).drop_nulls().unique().sort()]
    return pl.Enum(list(dict.fromkeys(declared + seen)))


def _has_values(series: pl.Series) -> bool:
    if isinstance(first := series.item(0), float) and math.isnan(first):
        series = series.fill_nan(None)
    return series.null_count() < len(series)


def join_clinical(
    rows: pl.DataFrame,
    clinical: pl.DataFrame,
    ids: tuple[str, str],
    id_length: int | None,
    first_sample: bool,
    notes: list[str],
) -> pl.DataFrame:
    """`rows` with the columns of `clinical`, matched by the `ids` column of each. What is unmatched goes to `notes`.

    No row is removed: one without a match, or passed over for `first_sample`, has no clinical values.
    """
    if id_length is not None and id_length < 1:
        raise InputError(f"--id-length must be 1 or more, not {id_length}")
    own, added = frames.pick(rows, ids[:1]), frames.without(clinical, ids[1:], "--clinical-id")
    if clashes := sorted(set(added.columns) & set(rows.columns)):
        raise InputError(f"the clinical table and the features both have {listing(clashes)}; rename or remove one")
    ours, theirs = (_shortened(key, id_length) for key in (own, frames.pick(clinical, ids[1:])))
    remedy = "check --id and --clinical-id, or compare the ids' first characters with --id-length"
    match = match_ids(ours, theirs, "the clinical table", remedy)
    order = frames.unnamed(own.to_series()).arg_sort()
    later = (~match.rows.gather(order).is_first_distinct()).gather(order.arg_sort()) & match.rows.is_not_null()
    if later.any() and not first_sample:
        raise InputError(
            f"several rows belong to the clinical id {id_listing(ours.filter(later))}; "
            "keep one row for each, or the first with --first-sample"
        )
    for count, fate in (
        (match.unmatched, "had no match in the clinical table"),
        (int(later.sum()), "came after another of the same clinical id, and got no clinical values"),
        (match.unused, "of the clinical table had no features"),
    ):
        notes += [f"{counted(count, 'row')} {fate}."] if count else []
    return rows.hstack(added[match.rows.set(later, None)].get_columns())


def _shortened(ids: pl.DataFrame, length: int | None) -> pl.DataFrame:
    return ids if length is None else ids.select(pl.first().cast(pl.String).str.strip_chars().str.slice(0, length))
