"""`fine_map`: from the user's data to the core's signals, and on to tables."""

import math
import os
from dataclasses import dataclass
from numbers import Integral, Real
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

from hetreg import _core
from hetreg._util.arrays import Flags, Floats, Integers
from hetreg._util.runtime import running
from hetreg.data.collinearity import require_independent
from hetreg.data.genotypes import Genotypes
from hetreg.data.inputs import Dataset, prepare, quantile_levels
from hetreg.data.matrix import Matrix
from hetreg.errors import InputError
from hetreg.genetics.background import Background, choose_background, require_mode
from hetreg.models.finemap.mapping import FineMap
from hetreg.models.priors import matching_names


class NothingToMapError(InputError):
    """The data are valid, but cannot hold a signal."""


@dataclass(frozen=True)
class Problem:
    matrix: Matrix
    covariates: Floats
    response: Floats
    chromosomes: Integers
    """Each column's, numbered from zero. A table is one chromosome."""
    groups: Integers
    """For each chromosome, the group of the background to leave out, or -1."""
    in_prior: Flags
    clusters: Integers | None
    background: Background | None
    quantiles: list[float]
    level: float


def fine_map(
    X: Any,
    y: Any,
    quantile: Any = 0.5,
    *,
    prior: Any = None,
    level: float = 0.95,
    mixed_model: bool | str = "auto",
    cluster: Any = None,
    background: Genotypes | None = None,
    unpenalized: Any = (),
    missing: str = "error",
    n_jobs: int | None = None,
    progress: bool = True,
) -> FineMap:
    """Find the independent signals for a quantile, each with a credible set of the variants or columns behind it.

    Parameters
    ----------
    X
        `Genotypes`, a frame, an array or a sparse matrix.
    quantile
        One level or several.
    prior
        Names or 0-based column numbers, a mapping with them as keys, a `Prior`, or a fitted model with `selected_`.
        How much likelier they are to hold a signal is learned from the data.
    level
        The probability that a real signal's set holds its cause, and the coverage of the intervals.
    mixed_model, background
        For genotypes, as in `scan`.
    cluster
        A column, or labels, that mark rows which are not independent, such as one patient's visits.
    unpenalized
        Columns to adjust for, which are not candidates. A panel's covariates never are.
    missing
        For missing features: "error", "drop" the rows, or "impute" the mean. Missing genotypes take their mean.
    """
    levels = quantile_levels(quantile)
    require_mode(mixed_model)
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, not {level!r}")
    fixed = (
        [] if unpenalized is None else [unpenalized] if isinstance(unpenalized, str | Integral) else list(unpenalized)
    )
    data = prepare(X, y, cluster=cluster, baseline_for=fixed, missing=missing, sparse=True)
    if not np.ptp(data.response):
        raise NothingToMapError(f"{data.response_name!r} is the same in every row, so there is nothing to map")
    panel, is_candidate = data.X.panel, np.ones(data.X.shape[1], bool)
    is_candidate[data.schema.terms_of(fixed, "unpenalized")] = False
    if panel is not None:
        is_candidate[data.X.variant_count :] = False
    elif background is not None or (mixed_model and mixed_model != "auto"):
        raise InputError("a mixed model needs genotypes; for related rows of a table, give cluster")
    terms, adjusted = np.flatnonzero(is_candidate), np.flatnonzero(~is_candidate)
    if not len(terms) or len(data.response) <= len(adjusted) + 3:
        raise NothingToMapError(
            "fine-mapping needs a column that is not unpenalized, and more rows than those that are"
        )
    require_independent(data.X.take_terms(adjusted), [data.schema.terms[term] for term in adjusted])
    covariates, chromosomes, groups = data.X.dense(adjusted), np.zeros(len(terms), np.int64), np.array([-1])
    choice = None if panel is None else choose_background(panel, background, mixed_model, n_jobs)
    if panel is not None and choice is not None:
        variants = panel.variants[terms]
        chromosomes = variants["chromosome"].rank("dense").to_numpy().astype(np.int64) - 1
        firsts = variants[np.unique(chromosomes, return_index=True)[1]]
        groups = np.full(firsts.height, -1) if choice.background is None else choice.background.groups_of(firsts)
    in_prior = np.isin(terms, _prior_terms(prior, data))
    matrix, among = data.X.take_terms(terms), choice and choice.background
    problem = Problem(
        matrix, covariates, data.response, chromosomes, groups, in_prior, data.clusters, among, levels, level
    )
    with running(n_jobs, progress) as run:
        found = _core.finemap_fit(problem, run)
    linked = _linked(found["quantiles"], levels, terms, data)
    if prior is not None:
        linked = linked.with_columns(in_prior=pl.col("column").is_in(terms[in_prior].tolist()))
    reach = NormalDist().inv_cdf(0.5 + level / 2) * pl.col("std_error")
    members = linked.filter("member").drop("member", "r2", "p_value", "column")
    after = members.get_column_index("std_error") + 1
    bounds = members.select(lower=pl.col("estimate") - reach, upper=pl.col("estimate") + reach)
    return FineMap(
        table=members[:, :after].hstack(bounds).hstack(members[:, after:].get_columns()),
        linked=linked.drop("estimate", "std_error"),
        response=data.response_name,
        quantiles=levels,
        level=float(level),
        enrichment={
            q: each["enrichment"] for q, each in zip(levels, found["quantiles"], strict=True) if in_prior.any()
        },
        is_complete=all(each["complete"] for each in found["quantiles"]),
        adjustment=None
        if panel is None or choice is None
        else choice.adjustment(found["heritability"], panel, covariates, n_jobs),
        account=data.account,
        settings={"quantile": levels, "level": level, "mixed_model": mixed_model},
    )


def _prior_terms(prior: Any, data: Dataset) -> Integers:
    if prior is None:
        return np.empty(0, np.int64)
    if isinstance(prior, str | os.PathLike):
        raise InputError(f"prior={prior!r} is text; pass read_prior(path) for a file, or a list of names")
    if hasattr(prior, "match"):
        # Linked hits are all kept: which of them is the cause is the very question.
        match = prior.match(data.schema.terms if data.X.panel is None else data.X.panel.variants, signed=False)
        data.account.notes += [*prior.notes, match.describe()]
        return np.asarray(match.columns)
    if hasattr(prior, "selected_"):
        prior = [name for each in prior.selected_ for name in ([each] if isinstance(each, str) else each)]
    elif hasattr(prior, "items") and not (hasattr(prior, "iloc") and prior.dtype.kind == "O"):
        prior = [name for name, effect in prior.items() if effect]
    elif not hasattr(prior, "__iter__"):
        raise InputError(
            "prior must be names or column numbers, a mapping of name to effect, a Prior or a fitted model"
        )
    matches = matching_names(list(prior), [*data.schema.terms, *data.schema.levels], data.account)
    return data.schema.terms_of(matches.values(), "prior")


def _linked(found: list[Any], levels: list[float], terms: Integers, data: Dataset) -> pl.DataFrame:
    """Every signal's columns, likeliest first."""
    signals = [(level, signal) for level, each in zip(levels, found, strict=True) for signal in each["signals"]]
    sizes = np.array([len(signal["columns"]) for _, signal in signals], np.int64)

    def joined(key: str, dtype: type = float) -> Any:
        return np.concatenate([np.empty(0, dtype), *(signal[key] for _, signal in signals)])

    columns = terms[joined("columns", np.int64)]
    table = pl.DataFrame(
        {
            "quantile": np.repeat([level for level, _ in signals], sizes),
            "signal": np.repeat(np.arange(1, len(signals) + 1), sizes),
            "term": pl.Series([data.schema.terms[column] for column in columns], dtype=pl.String),
            "probability": joined("probabilities"),
            "signal_probability": np.repeat([signal["probability"] for _, signal in signals], sizes),
            "estimate": joined("effects"),
            "std_error": joined("std_errors"),
            "column": columns,
            "member": joined("members", bool),
            "r2": np.minimum(joined("correlations") ** 2, 1),
            "p_value": np.array([max(math.erfc(abs(z) / math.sqrt(2)), 1e-300) for z in joined("z")]),
        },
        nan_to_null=True,
    )
    if data.X.panel is not None:
        table = table.hstack(data.X.panel.variants[columns]["chromosome", "position", "allele1", "allele2"])
    return table.sort("signal", "probability", descending=[False, True], maintain_order=True)
