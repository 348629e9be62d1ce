"""Testing variants block by block against fitted null models, here or on a cluster."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from hetreg import _core
from hetreg._util.arrays import Flags, Floats, Integers
from hetreg._util.executors import run_tasks
from hetreg._util.runtime import running
from hetreg.data.genotypes import Genotypes
from hetreg.genetics.association.result import GENOME_WIDE
from hetreg.genetics.background import Background

BLOCK_VARIANTS = 2**16
"""The most that a block has, however few the samples."""
NEAR_SIGNIFICANCE = 2e-6
"""Variants below this in any test get exact variances: one a quarter smaller would make them significant."""
VARIANCE_WORK, FEWEST_VARIANCES = 6e9, 24
"""The genotypes of the background, times the variants that get exact variances: about as much as the model took."""

Columns: TypeAlias = dict[str, Any]
"""The arrays of `_core.VariantTests`."""


@dataclass(frozen=True)
class Request:
    group: int | None
    traits: list[int]
    ratios: Floats = field(default_factory=lambda: np.empty(0))
    refitted: Flags = field(default_factory=lambda: np.empty(0, bool))


@dataclass(frozen=True)
class Null:
    """The null model of some traits, for the variants on some kinds of chromosome."""

    model: _core.NullModel
    traits: list[int]
    kinds: list[int]
    rows: Integers


@dataclass(frozen=True)
class Job:
    """All that a worker needs."""

    panel: Genotypes
    nulls: list[Null]
    kinds: Integers
    groups: Integers
    """For each variant, the background's group to leave out, or -1."""
    n_jobs: int | None

    def blocks(self, variants: Integers) -> Iterator[Integers]:
        """Runs of `variants` that have one kind and one group."""
        labels, size = 3 * self.groups[variants] + self.kinds[variants], self.panel.packed.block_variants
        for label in np.unique(labels):
            own = variants[labels == label]
            yield from np.array_split(own, -(-len(own) // min(size, BLOCK_VARIANTS)))

    def test(self, null: Null, block: Genotypes, first: int, traits: list[int], **exact: Any) -> list[Any]:
        request = Request(None if self.groups[first] < 0 else int(self.groups[first]), traits, **exact)
        with running(self.n_jobs, progress=False) as run:
            return _core.scan_test(null.model, block[null.rows].for_core(), request, run)


def _test_block(job: Job, variants: Integers) -> dict[int, Columns]:
    block, found = job.panel.at_variants(variants).decoded(), dict[int, Columns]()
    for null in job.nulls:
        if job.kinds[variants[0]] in null.kinds:
            found |= zip(null.traits, job.test(null, block, variants[0], list(range(len(null.traits)))), strict=True)
    return found


def test_all(job: Job, traits: int, quantiles: int, executor: Any, progress: bool) -> list[Columns]:
    """Each trait's results for every variant. The genotypes are read once for all traits."""
    count = len(job.kinds)
    blocks = list(job.blocks(np.arange(count)))
    results = [
        {
            name: np.full(count, np.nan)
            for name in ("frequencies", "student_p", "combined_p", "heterogeneity_p", "overall_p")
        }
        | {name: np.full((count, 1 + quantiles), np.nan, order="F") for name in ("effects", "std_errors", "p_values")}
        | {"samples": np.zeros(count), "too_rare": np.zeros(count, bool), "refitted": np.zeros(count, bool)}
        for _ in range(traits)
    ]
    for variants, found in zip(blocks, run_tasks(_test_block, job, blocks, executor, "Testing", progress), strict=True):
        for number, columns in found.items():
            _store(results[number], variants, columns)
    return results


def refine(
    job: Job, null: Null, slot: int, results: Columns, background: Background | None, refits: int, progress: bool
) -> None:
    """Test one trait's strongest variants again, with exact variances and exact quantile regressions."""

    def least_p() -> Floats:
        return np.where(np.isin(job.kinds, null.kinds), np.fmin.reduce(results["p_values"], axis=1), np.nan)

    ratios, fitted = np.full(len(job.kinds), np.nan), null.model.heritabilities()[slot]
    if background is not None and fitted is not None and fitted["mixed"]:
        most = max(FEWEST_VARIANCES, int(VARIANCE_WORK / (len(null.rows) * len(background.groups))))
        if len(chosen := _by_priority(job.panel, least_p(), NEAR_SIGNIFICANCE)[:most]):
            strongest, among = job.panel.at_variants(chosen)[null.rows], background.of_rows(null.rows)
            with running(job.n_jobs, progress) as run:
                packed = strongest.for_core()
                ratios[chosen] = _core.scan_exact_ratios(null.model, slot, packed, job.groups[chosen], among, run)
    refitted = np.zeros(len(job.kinds), bool)

    def test_again(wanted: Flags) -> None:
        for variants in job.blocks(np.flatnonzero(wanted)):
            exact = {"ratios": ratios[variants], "refitted": refitted[variants]}
            _store(results, variants, job.test(null, job.panel.at_variants(variants), variants[0], [slot], **exact)[0])

    test_again(np.isfinite(ratios))
    if results["p_values"].shape[1] > 1:
        refitted[_by_priority(job.panel, least_p(), GENOME_WIDE)[:refits]] = True
        test_again(refitted)
    results["refitted"] |= refitted


def _by_priority(panel: Genotypes, p_values: Floats, threshold: float) -> Integers:
    """The variants below `threshold`: the strongest of each megabase first, then each one's second, and so on."""
    below = np.flatnonzero(p_values < threshold)
    ranked = panel.variants[below].with_columns(at=below, p=p_values[below]).sort("p", maintain_order=True)
    turn = pl.int_range(pl.len()).over("chromosome", pl.col("position") // 1_000_000)
    return ranked.sort(turn, maintain_order=True)["at"].to_numpy()


def _store(results: Columns, variants: Integers, columns: Columns) -> None:
    for name, values in columns.items():
        results[name][variants] = values
