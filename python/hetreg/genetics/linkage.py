"""Clumping of variants in linkage disequilibrium."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from hetreg import _core
from hetreg._util.arrays import Integers
from hetreg._util.runtime import Run, running
from hetreg.data.genotypes import Genotypes
from hetreg.data.matrix import Matrix
from hetreg.errors import InputError, require_columns
from hetreg.serving import frames


def lead_variants(panel: Genotypes, ranked: Integers, r2: float, kilobases: float | None, run: Run) -> Integers:
    """For each of the `ranked` variants, most significant first, the place in `ranked` of its clump's lead."""
    if not 0 < r2 <= 1 or (kilobases is not None and not 0 <= kilobases < 1e12):
        raise InputError("clumping needs an r² above 0 and up to 1, and a window that is not negative")
    chosen = panel.at_variants(ranked)
    chromosomes = chosen.variants["chromosome"].rank("dense").to_numpy().astype(np.int64)
    positions = np.ascontiguousarray(chosen.variants["position"].to_numpy())
    reach = 2**62 if kilobases is None else round(1000 * kilobases)
    matrix = Matrix([replace(chosen, covariates=())])
    return np.array(_core.clump(matrix, np.arange(len(ranked)), chromosomes, positions, reach, r2, run), np.int64)


def clump(
    panel: Genotypes,
    results: Any,
    p_value: str | None = None,
    *,
    threshold: float = 5e-8,
    r2: float = 0.2,
    kilobases: float | None = 1000,
    n_jobs: int | None = None,
) -> pl.DataFrame:
    """The rows of `results` that lead a clump, most significant first, each with the names of its `members`.

    `results` is a `Scan`, or a table with the variants' `name` and p-values: by default `p_value`, or else `p_mean`.
    A variant below `threshold` joins the clump of a more significant one within `kilobases` whose squared correlation
    with it reaches `r2`.
    """
    results = frames.to_polars(getattr(results, "table", results))
    p_value = p_value or ("p_value" if "p_value" in results.columns else "p_mean")
    require_columns(["name", p_value], results.columns, "the results to clump")
    hits: pl.DataFrame = results.filter(frames.column(p_value) <= threshold).sort(
        frames.column(p_value), maintain_order=True
    )
    places = hits.select("name").join(panel.variants.with_row_index("at"), on="name", how="left", maintain_order="left")
    if places["at"].has_nulls():
        raise InputError(f"the variant {places.filter(pl.col('at').is_null())['name'][0]!r} is not in the genotypes")
    with running(n_jobs) as run:
        leads = lead_variants(panel, places["at"].to_numpy().astype(np.int64), r2, kilobases, run)
    members = pl.col("name").filter(pl.col("row") != pl.col("lead")).alias("members")
    clumps = hits.select("name", lead=leads, row=np.arange(len(leads))).group_by("lead").agg(members).sort("lead")
    return hits[clumps["lead"]].with_columns(clumps["members"])
