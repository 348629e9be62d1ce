"""One table from one table for each cohort."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import polars as pl

from hetreg import frames
from hetreg.errors import InputError, counted, listing, require_columns
from hetreg.labels import label_key


def stack(
    tables: Mapping[Any, Any], source: str, required: Collection[str] = (), keep_all: bool = False
) -> tuple[pl.DataFrame, list[str]]:
    """The cohorts' rows under a `source` column of their names, and notes on the columns that some of them lack.

    Those columns are left out, or with `keep_all` are missing where they were not measured.
    """
    keys = [label_key(name) for name in tables]
    if None in keys or len(set(keys)) < len(keys):
        raise InputError(f"the cohorts need different, non-empty names, not {listing(tables, 10)}")
    parts = {str(name): frames.to_polars(table) for name, table in tables.items()}
    measured: dict[str, dict[str, pl.Series]] = {}
    for name, part in parts.items():
        if source in part.columns:
            raise InputError(f"cohort {name!r} already has a column {source!r}; give the source another name")
        require_columns(required, part.columns, f"cohort {name!r}")
        empty = [count == part.height for count in part.null_count().row(0)]
        measured[name] = {
            series.name: series
            for series, is_empty in zip(part.get_columns(), empty, strict=True)
            if not is_empty or series.name in required
        }
    everywhere = set.intersection(*map(set, measured.values()))
    columns = list(dict.fromkeys(column for part in parts.values() for column in part.columns))
    partial = [column for column in columns if column not in everywhere]
    if partial and not keep_all and everywhere <= set(required):
        raise InputError(
            f"the cohorts {listing(parts)} have no feature in common; check the columns' names, "
            "and use --transpose if the features are in rows"
        )
    notes = []
    if partial and not keep_all:
        notes.append(
            f"Left out {counted(len(partial), 'column')} that some cohorts lack (missing='impute' keeps them): "
            f"{listing(partial)}."
        )
    elif empty_columns := [column for column in partial if not any(column in own for own in measured.values())]:
        notes.append(f"Left out {counted(len(empty_columns), 'empty column')}: {listing(empty_columns)}.")
    kept = [
        pl.DataFrame(
            [pl.repeat(name, parts[name].height, eager=True).alias(source)]
            + [series for column, series in own.items() if keep_all or column in everywhere]
        )
        for name, own in measured.items()
    ]
    try:
        return pl.concat(kept, how="diagonal_relaxed"), notes
    except pl.exceptions.PolarsError as error:
        raise InputError(f"a column holds different kinds of values in different cohorts ({error})") from None
