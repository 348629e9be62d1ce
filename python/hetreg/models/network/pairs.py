"""The tables of the pairs' tests."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.errors import InputError, listing, require_columns
from hetreg.models.network import tables
from hetreg.models.network.result import NetworkFit, Tests
from hetreg.models.network.tables import PAIR, named, of_pairs

LEAST_P = 1e-300
"""Smaller p-values and q-values are given as this."""
CARRIED_SHARE = 0.75
"""A pair is carried by the fewest cell types that hold this much of its covariance."""
MOST_CARRIERS = 3


def require_tests(fit: NetworkFit) -> Tests:
    if fit.result.tests is None:
        raise InputError("this model was saved in format version 1, which holds no tests of pairs; fit it again")
    return fit.result.tests


def is_called(fit: NetworkFit, log_q: Any) -> Flags:
    return np.asarray(log_q <= np.float32(np.log(fit.settings["fdr"])))


def estimated(estimates: Any, errors: Any) -> dict[str, Floats]:
    """Correlations with their 95% intervals, which are symmetric on Fisher's scale."""
    estimates = np.asarray(estimates, np.float64)
    inner = estimates.clip(-0.999999, 0.999999)
    centre, margin = np.arctanh(inner), NormalDist().inv_cdf(0.975) * errors / (1 - inner**2)
    lower, upper = np.minimum(np.tanh(centre - margin), estimates), np.maximum(np.tanh(centre + margin), estimates)
    return {"partial_correlation": estimates, "lower": lower, "upper": upper}


def gene_numbers(fit: NetworkFit, genes: Sequence[str], role: str) -> Integers:
    names = [str(gene) for gene in np.atleast_1d(list(genes) if isinstance(genes, set) else genes)]
    require_columns(names, fit.result.genes, role)
    return np.flatnonzero(np.isin(fit.result.genes, names))


def pairs(fit: NetworkFit, region: Any = None, fov: Any = None, genes: Sequence[str] | None = None) -> pl.DataFrame:
    result, chosen = fit.result, pl.lit(True)
    if region is not None:
        region = tables.one_of(region, tables.region_names(fit), "region")
        chosen = pl.col("region") == region
    if fov is not None:
        names = tables.fields(fit).filter("analysed", chosen)["fov"].to_list()
        chosen = pl.col("fov") == tables.one_of(fov, names, "fov")
    in_fields = tables.edges_by_pair(fit, chosen)
    if genes is None and (fov is not None or result.tests is None):
        return in_fields
    if fov is not None:
        raise InputError("pairs are tested in the tissue or a region, not in one field; give genes or fov, not both")

    tests = require_tests(fit)
    scope = 1 + tests.regions.index(region) if region in tests.regions else 0
    if genes is None:
        numbers = np.flatnonzero(is_called(fit, tests.log_q[scope]))
    elif len(wanted := gene_numbers(fit, genes, "genes")) < 2:
        raise InputError(f"a pair takes two different genes, and only {listing(np.atleast_1d(genes))} was given")
    else:
        numbers = result.pair_numbers(wanted[np.column_stack(np.triu_indices(len(wanted), 1))])
    numbers = numbers[np.argsort(tests.log_p[scope, numbers], kind="stable")]
    columns = of_pairs(result, result.pair_genes(numbers))
    columns |= estimated(tests.estimates[scope, numbers], tests.standard_errors[scope, numbers])
    for name, logs in ("p_value", tests.log_p), ("q_value", tests.log_q):
        columns[name] = np.exp(logs[scope, numbers].astype(np.float64)).clip(LEAST_P)
    candidates = of_pairs(result, tests.candidates) | {"variation_q_value": tests.variation.clip(LEAST_P)}
    if len(tests.types) > 1:
        candidates["carried_by"] = _carriers(tests)
    table = pl.DataFrame(columns, nan_to_null=True)
    for more in pl.DataFrame(candidates), in_fields.drop("partial_correlation"):
        table = table.join(more, on=PAIR, how="left", maintain_order="left")
    return table.with_columns(pl.col("fields", "share").fill_null(0))


def _covariances(tests: Tests) -> Floats:
    """Candidates by types, with the sign that makes each candidate's sum positive."""
    covariances = np.nan_to_num(tests.by_type[..., 0] * tests.by_type[..., 2])
    return np.asarray(covariances * np.sign(covariances.sum(axis=1, keepdims=True)))


def _carriers(tests: Tests) -> pl.Series:
    parts = _covariances(tests).clip(0)
    order = np.argsort(-parts, axis=1, kind="stable")
    held = np.take_along_axis(parts, order, axis=1).cumsum(axis=1)
    counts = 1 + (held < CARRIED_SHARE * held[:, -1:]).sum(axis=1)

    def words(types: list[int], count: int) -> str:
        shown = ", ".join(tests.types[kind] for kind in types[:count])
        return shown if count <= MOST_CARRIERS else f"{shown} and {count - MOST_CARRIERS} more"

    return pl.Series(map(words, order[:, :MOST_CARRIERS].tolist(), counts.tolist()), dtype=pl.String)


def called_candidates(fit: NetworkFit) -> Integers:
    """The candidates that are called in the tissue or some region, the clearest in the tissue first."""
    tests = require_tests(fit)
    numbers = fit.result.pair_numbers(tests.candidates)
    called = np.flatnonzero(is_called(fit, tests.log_q[:, numbers]).any(axis=0))
    return called[np.argsort(tests.log_p[0, numbers[called]], kind="stable")]


def _long(fit: NetworkFit, parts: int) -> tuple[Integers, Integers, dict[str, Any]]:
    """A row for each called candidate and part: their numbers, and the columns of the genes."""
    called = called_candidates(fit)
    candidate, part = np.repeat(called, parts), np.tile(np.arange(parts), len(called))
    return candidate, part, of_pairs(fit.result, require_tests(fit).candidates[candidate])


def by_region(fit: NetworkFit) -> pl.DataFrame:
    parts = (pairs(fit, name).insert_column(0, pl.lit(name).alias("region")) for name in tables.region_names(fit))
    return pl.concat(parts)


def by_cell_type(fit: NetworkFit) -> pl.DataFrame:
    if not (tests := require_tests(fit)).types:
        raise InputError("the fit was given no cell types; name their column with cell_type=")
    candidate, kind, columns = _long(fit, len(tests.types))
    covariances = _covariances(tests)
    shares = covariances / abs(covariances).sum(axis=1, keepdims=True).clip(LEAST_P)
    columns |= {"cell_type": named(tests.types, kind), "cells": tests.type_cells[kind]}
    columns |= estimated(*tests.by_type[candidate, kind].T[:2]) | {"share": shares[candidate, kind]}
    return pl.DataFrame(columns, nan_to_null=True)


def by_slide(fit: NetworkFit) -> pl.DataFrame:
    tests = require_tests(fit)
    if not fit.result.has_slides:
        raise InputError("the fit was given one slide; give a list of them, or name their column with slide=")
    candidate, section, columns = _long(fit, len(tests.section_regions))
    columns["slide"] = named(fit.result.fields.slide_names, tests.section_slides[section])
    columns["region"] = named(tests.section_regions, section)
    weight, weighted, *_, variance = tests.by_section[candidate, section, 0].T
    weight = np.where(weight > 0, weight, np.nan)
    return pl.DataFrame(columns | estimated(weighted / weight, np.sqrt(variance) / weight), nan_to_null=True)
