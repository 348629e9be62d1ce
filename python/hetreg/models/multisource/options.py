"""From the estimator's parameters to what the core needs, with the checks on the way."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from hetreg._util.arrays import Integers
from hetreg._util.memory import require_memory
from hetreg.data.account import Account
from hetreg.data.collinearity import require_independent
from hetreg.data.inputs import Dataset
from hetreg.errors import InputError, counted, listing, option, require_choice
from hetreg.models.multisource.result import Result, source_labels

HYPERPARAMETERS = (
    "spike_variance",
    "slab_variance",
    "specific_variance",
    "scale_shape",
    "scale_rate",
    "prior_included",
    "prior_excluded",
)
LARGEST_COVARIANCE = 5000
"""The side of the matrix that the mean-field method factors in every sweep."""
MOST_DENSE_COLUMNS = 1000
"""Each source factors a matrix of this side in every Newton step."""


def checked_hyperparameters(given: Any, method: str) -> dict[str, float] | None:
    """The priors of the mean-field method, or None for the search."""
    require_choice("method", method, ("search", "cavi"))
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"hyperparameters must be a dict with some of the keys {listing(HYPERPARAMETERS, 7)}")
    if method == "search":
        if given:
            raise InputError(f"hyperparameters apply to {option('method', 'cavi')}; the search sets its own")
        return None
    values = dict(given or {})
    for name, value in values.items():
        require_choice("a key of hyperparameters", name, HYPERPARAMETERS)
        if not isinstance(value, Real) or not 1e-100 <= float(value) <= 1e100:
            raise InputError(f"the hyperparameter {name} must be a positive number, not {value!r}")
    if ("spike_variance" in values) != ("slab_variance" in values):
        raise InputError("give both spike_variance and slab_variance, in the units of the effects, or neither")
    if values.get("spike_variance", 0) >= values.get("slab_variance", 1):
        raise InputError("spike_variance must be less than slab_variance")
    return {name: float(value) for name, value in values.items()}


def as_list(columns: Any, role: str) -> list[Any]:
    """One column or several, as a list."""
    if isinstance(columns, str | int | np.integer):
        return [columns]
    if not hasattr(columns, "__iter__"):
        raise InputError(f"{role} must list column names or 0-based column numbers, not {columns!r}")
    return list(columns)


def term_roles(data: Dataset, shared: list[Any] | None, specific: list[Any]) -> tuple[Integers, Integers]:
    """The shared terms and the specific ones."""
    schema, source = data.schema, data.schema.labels[0]
    if any(column in (source, schema.columns.index(source)) for column in [*(shared or ()), *specific]):
        raise InputError(f"{source!r} is the source, which always has its own intercepts; do not list it as an effect")
    specific_terms = schema.terms_of(specific, "specific") if specific else np.empty(0, np.int64)
    others = np.delete(np.arange(len(schema.terms)), specific_terms)
    if shared is None:
        return others, specific_terms
    shared_terms = schema.terms_of(shared, "shared")
    note_unused(data.account, [schema.terms[term] for term in np.setdiff1d(others, shared_terms)])
    return shared_terms, specific_terms


def note_unused(account: Account, names: list[str]) -> None:
    account.note_columns(names, "neither shared nor specific, so left out")


def require_feasible(data: Dataset, layout: Result, mean_field: bool, quantiles: int) -> None:
    """Refuse dense effects that cannot be told apart, and fits that are too large."""
    rows, sources, specific = len(data.response), len(layout.source_rows), len(layout.specific)
    remedy = f"select among them with {option('select', 'both')}, or list fewer"
    if specific and not layout.select_specific:
        if specific > MOST_DENSE_COLUMNS:
            raise InputError(
                f"{specific:,} specific columns are more than the {MOST_DENSE_COLUMNS:,} kept whole; {remedy}"
            )
        if layout.source_rows.max() <= specific + 1:
            raise InputError(
                f"{counted(specific, 'specific column')} and an intercept leave no rows to spare in any source "
                f"(the largest has {counted(layout.source_rows.max(), 'row')}); {remedy}"
            )
        require_independent(data.X.take_terms(layout.specific), [data.schema.terms[term] for term in layout.specific])
    side = max(min(rows, len(layout.shared)), min(layout.source_rows.max(), specific)) if mean_field else 0
    if side > LARGEST_COVARIANCE:
        raise InputError(
            f"{option('method', 'cavi')} factors a matrix of side {side:,} in every sweep, and its limit is "
            f"{LARGEST_COVARIANCE:,}; use the default, {option('method', 'search')}"
        )
    # The candidates in single precision; then for each quantile the dense blocks, results and covariances.
    copy = 4.0 * rows * (len(layout.shared) + specific)
    size = copy + 4.0 * sources * len(layout.shared)
    dense = 8.0 * specific * (rows if layout.select_specific else 4 * (rows + sources * specific))
    if mean_field:  # a prior on the specific effects takes a copy of its own
        dense += copy
    size += quantiles * (dense + 200.0 * (rows + sources * specific) + 40.0 * side**2)
    require_memory(size, "this fit", "use fewer rows, columns or quantiles")


def note_gaps(data: Dataset, result: Result) -> None:
    """Account for the effects that the rows cannot show."""
    schema, account, estimable = data.schema, data.account, result.fits[0].estimable
    shared, specific = result.split(estimable)
    cause = "constant within every source"
    if len(result.specific) and not result.select_specific:
        cause += " or explained by the specific columns"
    account.note_columns([schema.terms[t] for t in result.shared[~shared]], f"{cause}, so without a shared effect")
    if gaps := (len(result.shared) + np.flatnonzero(~specific)).tolist():
        account.notes.append(
            f"{counted(len(gaps), 'specific effect')} set to zero, as the column is constant in that source: "
            f"{listing(result.effect_names(schema, gaps))}."
        )
    own = 1 + (0 if result.select_specific else specific.sum(axis=1))
    if small := [source_labels(schema)[source] for source in np.flatnonzero(result.source_rows <= own)]:
        account.notes.append(
            f"{counted(len(small), 'source')} with no more rows than effects of its own, "
            f"so with no say in the shared effects: {listing(small)}."
        )
