"""Prior knowledge as a set of terms."""

import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from pathlib import PurePath
from statistics import median
from typing import Any

from hetreg.errors import InputError, counted, listing
from hetreg.inputs import Dataset


def prior_terms(prior: Any, min_count: float | None, data: Dataset, rough: list[int]) -> list[int]:
    """The sparse terms that `prior` suggests. What it names in vain is recorded in the account."""
    if min_count is not None and not isinstance(prior, Mapping):
        raise InputError("min_count applies to a mapping of names to counts; for a file, pass it to read_prior")
    if prior is None:
        return []
    if isinstance(prior, PurePath) or hasattr(prior, "columns"):
        raise InputError("prior must be names, a mapping of names to counts, or what hetreg.read_prior(path) returns")
    from hetreg.io.priors import Prior

    if isinstance(prior, Prior):
        match = prior.match(data.schema.columns, signed=False)
        data.account.notes += [*prior.notes, match.describe()]
        prior = match.columns.tolist()
    entries = list(prior) if isinstance(prior, Iterable) and not isinstance(prior, str) else [prior]
    if not entries:
        raise InputError("the prior names no column; pass prior=None to fit without one")
    columns = _matching_columns(entries, data)
    if absent := [entry for entry in entries if entry not in columns]:
        if not columns:
            raise InputError(
                f"none of the prior's {counted(len(absent), 'name')} ({listing(absent)}) is a column of X "
                f"({listing(data.schema.columns)}); use the same kind of name in both"
            )
        data.account.notes.append(
            f"{len(absent):,} of the prior's {len(entries):,} names match no column: {listing(absent)}."
        )
    if isinstance(prior, Mapping):
        columns = _frequent(prior, columns, min_count, data)
    suggested = set(data.schema.terms_of(list(columns.values()), "prior").tolist())
    if not suggested - set(rough):
        raise InputError("the prior suggests only rough or grouping columns, which are never penalised; leave it out")
    data.account.note_columns(
        [data.schema.terms[term] for term in rough if term in suggested], "of the prior left rough"
    )
    return sorted(suggested - set(rough))


def _matching_columns(entries: list[Any], data: Dataset) -> dict[Any, str | int]:
    """The column of each entry that has one. Case is ignored where only one column fits, as in EGFR and Egfr."""
    exact, folded = set(data.schema.columns), dict[str, list[str]]()
    for name in data.schema.columns:
        folded.setdefault(name.strip().casefold(), []).append(name)
    matches: dict[Any, str | int] = {}
    for entry in entries:
        if isinstance(entry, bool) or not isinstance(entry, str | Integral):
            raise InputError(f"prior must list column names or 0-based column numbers, not {entry!r}")
        if not isinstance(entry, str):
            matches[entry] = int(entry)
        elif entry in exact:
            matches[entry] = entry
        elif len(similar := folded.get(entry.strip().casefold(), [])) == 1:
            matches[entry] = similar[0]
    respelled = [column for entry, column in matches.items() if isinstance(entry, str) and entry != column]
    data.account.note_columns([str(column) for column in respelled], "matched to the prior regardless of case")
    return matches


def _frequent(
    counts: Mapping[Any, Any], columns: dict[Any, str | int], min_count: float | None, data: Dataset
) -> dict[Any, str | int]:
    """The columns with at least `min_count` mentions; by default, the median count of those that have any."""
    for entry, count in [("min_count", 0 if min_count is None else min_count), *counts.items()]:
        if not isinstance(count, Real) or not 0 <= float(count) < math.inf:
            raise InputError(f"the prior's count for {entry!r} is {count!r}; counts must be numbers from 0 up")
    if min_count is None:
        min_count = median([float(counts[entry]) for entry in columns if counts[entry] > 0] or [1.0])
    if not (kept := {entry: column for entry, column in columns.items() if counts[entry] >= min_count}):
        highest = max(counts[entry] for entry in columns)
        raise InputError(f"no column's count reaches min_count={min_count:g}; the highest is {highest:g}")
    data.account.notes.append(
        f"The prior keeps the {len(kept):,} of {counted(len(columns), 'column')} with a count of {min_count:g} or more."
    )
    return kept
