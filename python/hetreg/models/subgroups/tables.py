"""A subgroup fit's tables."""

from typing import Any

import numpy as np
import polars as pl
from scipy import special

from hetreg._util.arrays import Integers
from hetreg.models.subgroups.result import Result, SubgroupFit

INTERCEPT = "(intercept)"


def _group_names(result: Result, subgroups: Integers | pl.Series) -> pl.Series:
    return pl.Series([result.groups[group].name for group in result.subgroups.groups]).gather(subgroups)


def coefficients(fit: SubgroupFit) -> pl.DataFrame:
    result, found = fit.result, fit.result.subgroups
    estimates = np.column_stack([found.intercepts, found.slopes])
    errors = np.full(estimates.shape, np.nan) if found.standard_errors is None else found.standard_errors
    degrees = np.maximum(result.sizes - np.count_nonzero(estimates, axis=1), 1)
    reach = special.stdtrit(degrees, 0.975)[:, None] * errors
    subgroup, term = np.divmod(np.arange(estimates.size), estimates.shape[1])
    numbers = {"estimate": estimates, "std_error": errors, "lower": estimates - reach, "upper": estimates + reach}
    names = pl.Series([INTERCEPT, *fit.scorer.schema.terms]).gather(term)
    return pl.DataFrame(
        {"group": _group_names(result, subgroup), "subgroup": subgroup, "term": names}
        | {name: values.ravel() for name, values in numbers.items()},
        nan_to_null=True,
    )


def effects_with_intervals(fit: SubgroupFit) -> pl.DataFrame:
    return coefficients(fit).filter(pl.col("std_error").is_not_null(), pl.col("term") != INTERCEPT).drop("std_error")


def shares(fit: SubgroupFit) -> pl.DataFrame:
    found, terms, records = fit.result.subgroups, fit.scorer.schema.terms, []
    for subgroup, search in enumerate(found.searches):
        own = np.flatnonzero(found.searches == search)
        if found.gates is not None and subgroup != own[0]:
            name, log_odds = fit.result.groups[found.groups[subgroup]].name, found.gates[subgroup] - found.gates[own[0]]
            records += [(name, subgroup, terms[term], log_odds[1 + term]) for term in found.gate_terms(own)]
    return pl.DataFrame(records, {"group": str, "subgroup": int, "term": str, "log_odds": float}, orient="row")


def subgroups(fit: SubgroupFit) -> pl.DataFrame:
    result, terms = fit.result, fit.scorer.schema.terms
    found, numbers = result.subgroups, np.arange(len(result.subgroups))
    selected = [[terms[t] for t in np.setdiff1d(np.flatnonzero(slopes), result.rough_terms)] for slopes in found.slopes]
    return pl.DataFrame(
        {
            "group": _group_names(result, numbers),
            "subgroup": numbers,
            "size": result.sizes,
            "outliers": result.outliers,
            "share": found.shares,
            "noise": found.scales,
            "offset": found.offsets,
            "selected": pl.Series(selected, dtype=pl.List(pl.String)),
        }
    )


def effects_side_by_side(fit: SubgroupFit) -> pl.DataFrame:
    """The terms in use, those that differ most between subgroups first, with a column for each subgroup."""
    found, order, terms = fit.result.subgroups, fit.result.ranked_terms(), fit.scorer.schema.terms
    estimates = np.column_stack([found.intercepts, found.slopes[:, order]])
    columns = {f"subgroup {number}": column for number, column in enumerate(estimates)}
    return pl.DataFrame({"term": [INTERCEPT, *(terms[term] for term in order)], **columns})


def criteria(fit: SubgroupFit) -> pl.DataFrame:
    records = [
        vars(trial)
        | {"group": search.name, "rows": search.rows, "margin": None if trial.gain is None else search.margin}
        | {"decided_by": [fit.scorer.schema.terms[term] for term in trial.decided_by]}
        for search in fit.result.searches
        for trial in search.trials
    ]
    schema: dict[str, Any] = {"group": str, "model": str, "components": int, "score": float, "distinct": bool}
    schema |= {"null_model": str, "gain": float, "gain_error": float, "margin": float, "decided_by": pl.List(str)}
    return pl.DataFrame(records, schema | {"rows": int})


def rows(fit: SubgroupFit) -> pl.DataFrame:
    result, per_row = fit.result, fit.rows("row_table")
    used = pl.Series(per_row.labels >= 0)
    labels = pl.Series(per_row.labels).set(~used, None)
    return pl.DataFrame(
        {
            "group": _group_names(result, labels),
            "subgroup": labels,
            "probability": per_row.probabilities,
            "outlier": pl.Series(per_row.outliers).set(~used, None),
            "fitted": per_row.fitted,
            "residual": per_row.response - per_row.fitted,
        },
        nan_to_null=True,
    )
