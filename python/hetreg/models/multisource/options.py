"""From the estimator's parameters to what the core needs, with the checks on the way."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from hetreg._util.arrays import Integers
from hetreg._util.memory import require_memory
from hetreg.data.account import Account
from hetreg.data.collinearity import require_independent
from hetreg.data.inputs import Dataset
from hetreg.errors import InputError, counted, listing, option, require_choice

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


@dataclass(frozen=True)
class Settings:
    """What the core is told."""

    shared: Integers
    """The terms with one effect for all sources, of which the first `unpenalized` are in every model."""
    unpenalized: int
    specific: Integers
    select_specific: bool
    quantiles: list[float]
    limits: tuple[float, float]
    correction: bool
    hyperparameters: dict[str, float] | None
    """None for the search."""
    effects_only: bool = False


def source_codes(data: Dataset) -> Integers:
    return data.labels[data.schema.labels[0]]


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
    if columns is None:
        return []
    if isinstance(columns, str | int | np.integer):
        return [columns]
    if not hasattr(columns, "__iter__"):
        raise InputError(f"{role} must list column names or 0-based column numbers, not {columns!r}")
    return list(columns)


def term_roles(
    data: Dataset, shared: list[Any] | None, unpenalized: list[Any], specific: list[Any]
) -> tuple[Integers, int, Integers]:
    """The shared terms, of which the unpenalised come first; the number of those; and the specific terms."""
    schema, source = data.schema, data.schema.labels[0]
    if any(column in (source, schema.columns.index(source)) for column in [*(shared or ()), *unpenalized, *specific]):
        raise InputError(f"{source!r} is the source, which always has its own intercepts; do not list it as an effect")
    kept, specific_terms = (
        schema.terms_of(columns, role) if columns else np.empty(0, np.int64)
        for columns, role in ((unpenalized, "unpenalized"), (specific, "specific"))
    )
    if len(both := np.intersect1d(kept, specific_terms)):
        raise InputError(f"{listing(schema.terms[term] for term in both)} is both unpenalized and specific; choose one")
    candidates = others = np.delete(np.arange(len(schema.terms)), np.concatenate([kept, specific_terms]))
    if shared is not None:
        candidates = np.setdiff1d(schema.terms_of(shared, "shared"), kept)
        note_unused(data.account, [schema.terms[term] for term in np.setdiff1d(others, candidates)])
    return np.concatenate([kept, candidates]), len(kept), specific_terms


def note_unused(account: Account, names: list[str]) -> None:
    account.note_columns(names, "neither shared nor specific, so left out")


def require_feasible(data: Dataset, settings: Settings, threads: int) -> None:
    """Refuse unselected effects that cannot be told apart, and fits that are too large."""
    source_rows, mean_field = np.bincount(source_codes(data)), settings.hyperparameters is not None
    rows, sources, specific = len(data.response), len(source_rows), len(settings.specific)
    dense_terms = settings.specific[: 0 if settings.select_specific else specific]
    kept = np.concatenate([settings.shared[: settings.unpenalized], dense_terms])
    remedy = f"select among them with {option('select', 'both')}, or list fewer" if len(dense_terms) else "list fewer"
    if len(kept) > MOST_DENSE_COLUMNS:
        raise InputError(
            f"{len(kept):,} specific or unpenalized columns are more than the {MOST_DENSE_COLUMNS:,} kept whole; "
            + remedy
        )
    if len(kept) and np.maximum(source_rows - len(dense_terms) - 1, 0).sum() <= settings.unpenalized:
        raise InputError(
            f"{counted(len(kept), 'specific or unpenalized column')} and an intercept leave no rows to spare in any "
            f"source (the largest has {counted(source_rows.max(), 'row')}); {remedy}"
        )
    if len(kept):
        require_independent(data.X.take_terms(kept), [data.schema.terms[term] for term in kept])
    if mean_field and (data.clusters is not None or data.weights is not None):
        raise InputError(
            f"{option('method', 'cavi')} takes the rows as independent and alike, so it has no clusters or weights; "
            f"use the default, {option('method', 'search')}"
        )
    side = max(min(rows, len(settings.shared)), min(source_rows.max(), specific)) if mean_field else 0
    if side > LARGEST_COVARIANCE:
        raise InputError(
            f"{option('method', 'cavi')} factors a matrix of side {side:,} in every sweep, and its limit is "
            f"{LARGEST_COVARIANCE:,}; use the default, {option('method', 'search')}"
        )
    # The candidates in single precision; then for each quantile the dense blocks, results and covariances.
    copy = 4.0 * rows * (len(settings.shared) + specific)
    size = copy + 4.0 * sources * len(settings.shared)
    dense = 8.0 * specific * (rows if settings.select_specific else 4 * (rows + sources * specific))
    if mean_field:  # a prior on the specific effects takes a copy of its own
        dense += copy
    size += len(settings.quantiles) * (dense + 200.0 * (rows + sources * specific) + 40.0 * side**2)
    # Tails and detection limits refit some of the rows, with a copy for each quantile that runs at once.
    refitted = [level for level in settings.quantiles if level != 0.5 or np.isfinite(settings.limits).any()]
    size += copy * min(len(refitted), threads)
    require_memory(size, "this fit", "use fewer rows, columns or quantiles")
