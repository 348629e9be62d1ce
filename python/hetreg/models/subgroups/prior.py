"""Prior knowledge as a set of terms."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import PurePath
from statistics import median
from typing import Any

from hetreg.data.inputs import Dataset
from hetreg.errors import InputError, counted
from hetreg.models.priors import matching_names


def prior_terms(prior: Any, min_count: float | None, data: Dataset, rough: list[int]) -> list[int]:
    """The sparse terms that `prior` suggests. What it names in vain is recorded in the account."""
    if min_count is not None and not isinstance(prior, Mapping):
        raise InputError("min_count applies to a mapping of names to counts; for a file, pass it to read_prior")
    if prior is None:
        return []
    if isinstance(prior, PurePath) or hasattr(prior, "columns"):
        raise InputError("prior must be names, a mapping of names to counts, or what hetreg.read_prior(path) returns")
    from hetreg.io.priors.prior import Prior

    if isinstance(prior, Prior):
        match = prior.match(data.schema.columns, signed=False)
        data.account.notes += [*prior.notes, match.describe()]
        prior = match.columns.tolist()
    entries = list(prior) if isinstance(prior, Iterable) and not isinstance(prior, str) else [prior]
    columns = matching_names(entries, data.schema.columns, data.account)
    if isinstance(prior, Mapping):
        columns = _frequent(prior, columns, min_count, data)
    suggested = set(data.schema.terms_of(list(columns.values()), "prior").tolist())
    if not suggested - set(rough):
        raise InputError("the prior suggests only rough or grouping columns, which are never penalised; leave it out")
    data.account.note_columns(
        [data.schema.terms[term] for term in rough if term in suggested], "of the prior left rough"
    )
    return sorted(suggested - set(rough))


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
