"""The estimator's options, checked and put as the core takes them."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from hetreg._util.arrays import Floats
from hetreg.data.collinearity import require_independent
from hetreg.data.inputs import Dataset, quantile_levels, vector
from hetreg.data.problem import Problem, Tuning
from hetreg.errors import InputError, option, require_choice, require_columns
from hetreg.serving.schema import Schema


def tuning_of(settings: dict[str, Any], seed: int) -> Tuning:
    """The checked options that say how alpha and the prior's weight are chosen."""

    def is_number(value: Any, low: float, high: float) -> bool:
        return isinstance(value, Real) and low <= float(value) <= high

    alpha, weight, entries, folds = (settings[name] for name in ("alpha", "prior_weight", "null_entries", "folds"))
    is_rule = isinstance(alpha, str) and alpha in ("select", "cv", "hbic")
    is_auto = isinstance(weight, str) and weight == "auto"
    for name, valid, wanted in (
        ("alpha", is_rule or is_number(alpha, 0, 1e200), "'select', 'cv', 'hbic' or a number from 0 up"),
        ("prior_weight", is_auto or is_number(weight, 0, 1), "'auto' or a number from 0 to 1"),
        ("null_entries", entries is None or is_number(entries, 0.01, 1e4), "from 0.01 to 10,000"),
        ("folds", isinstance(folds, Integral) and is_number(folds, 2, 100), "a whole number from 2 to 100"),
    ):
        if not valid:
            raise InputError(f"{option(name).rstrip('=')} must be {wanted}, not {settings[name]!r}")
    weight = None if is_auto else float(weight)
    quantiles = quantile_levels(settings["quantile"])
    return Tuning(quantiles, alpha if is_rule else float(alpha), entries, folds, [], [], weight, seed)


def problem_of(data: Dataset, penalty: str, unpenalized: Any, factor: Any, standardize: bool, solver: str) -> Problem:
    require_choice("penalty", penalty, ("scad", "mcp", "lasso", "none"))
    require_choice("solver", solver, ("auto", "cd"))
    schema, factors = data.schema, _factors(factor, data.schema)
    factors[schema.terms_of(() if unpenalized is None else unpenalized, option("unpenalized").rstrip("="))] = 0
    if penalty == "none" or data.X.panel is not None:
        factors[0 if penalty == "none" else data.X.variant_count :] = 0
    free = np.flatnonzero(factors == 0)
    require_independent(data.X.take_terms(free), [schema.terms[term] for term in free])
    problem = Problem(data.X, data.response, data.weights, factors, penalty, bool(standardize), solver)
    problem.clusters, problem.limits = data.clusters, data.limits
    if schema.text_positions and not factors.any():
        columns, texts = schema.term_columns, list(schema.text_positions.values())
        problem.levels = list(
            zip(np.searchsorted(columns, texts), np.searchsorted(columns, texts, "right"), strict=True)
        )
    return problem


def with_baseline(penalty: str, alpha: Any, unpenalized: Any, factors: Any) -> list[Any] | None:
    """The columns that bear no penalty, by name or number, since their levels need a baseline; None if all do."""
    if penalty == "none" or np.any(np.asarray(alpha, object) == 0):
        return None
    named = [] if unpenalized is None else [unpenalized] if isinstance(unpenalized, str | Integral) else [*unpenalized]
    pairs = factors.items() if hasattr(factors, "items") else enumerate(np.ravel(np.asarray(factors, object)))
    return named + [column for column, factor in pairs if isinstance(factor, Real) and factor == 0]


def factors_by_name(factors: Any, schema: Schema) -> Any:
    """Penalty factors that come as a mapping or a pandas series, keyed by column name; others as they are."""
    if not hasattr(factors, "items"):
        return factors
    given = dict(factors.items())
    require_columns([key for key in given if isinstance(key, str)], schema.columns, "penalty_factor")
    schema.terms_of([key for key in given if not isinstance(key, str)], "penalty_factor")
    return {key if isinstance(key, str) else schema.columns[key]: factor for key, factor in given.items()}


def _factors(given: Any, schema: Schema) -> Floats:
    if given is None:
        return np.ones(len(schema.terms))
    if isinstance(given := factors_by_name(given, schema), Mapping):
        given = [given.get(name, 1.0) for name in schema.columns]
    if np.shape(given) != (len(schema.columns),):
        raise InputError(f"penalty_factor must map names to numbers, or list {len(schema.columns):,} numbers")
    factors = vector(given, "penalty_factor", len(schema.columns))
    if not ((factors == 0) | ((factors >= 1e-12) & (factors <= 1e12))).all():
        raise InputError("each penalty_factor must be zero, or a number between 1e-12 and 1e12")
    return factors[schema.term_columns]
