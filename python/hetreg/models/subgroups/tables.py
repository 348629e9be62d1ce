"""A subgroup fit's tables."""

import numpy as np
import polars as pl

from hetreg._util.arrays import Integers
from hetreg.models.subgroups.result import Result, SubgroupFit

INTERCEPT = "(intercept)"


def _group_names(result: Result, subgroups: Integers | pl.Series) -> pl.Series:
    return pl.Series([result.groups[group].name for group in result.subgroups.groups]).gather(subgroups)


def coefficients(fit: SubgroupFit) -> pl.DataFrame:
    result, terms = fit.result, fit.scorer.schema.terms
    estimates = np.column_stack([result.subgroups.intercepts, result.subgroups.slopes])
    subgroup, term = np.divmod(np.arange(estimates.size), estimates.shape[1])
    return pl.DataFrame(
        {
            "group": _group_names(result, subgroup),
            "subgroup": subgroup,
            "term": pl.Series([INTERCEPT, *terms]).gather(term),
            "estimate": estimates.ravel(),
        }
    )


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
    records: list[tuple[str, str, int, float, bool]] = []
    for search in fit.result.searches:
        for trial in search.trials:
            model = "mixture" if trial.components > 1 else "one regression"
            records.append((search.name, model, trial.components, trial.score, trial.distinct))
        if search.null_model is not None and search.null_score is not None:
            records.append((search.name, f"one regression with {search.null_model}", 1, search.null_score, True))
    schema = {"group": str, "model": str, "components": int, "score": float, "distinct": bool}
    return pl.DataFrame(records, schema, orient="row")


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
