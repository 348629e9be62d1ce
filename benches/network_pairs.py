"""The tissue-wide test of pairs under depth, spillover and other nuisances, and the comparison of patients."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from scipy.spatial import KDTree

import hetreg as hr
from benches.common import print_table

Pairs = set[frozenset[str]]


def planted_counts(
    seed: int,
    *,
    cells: int = 6000,
    genes: int = 200,
    types: int = 1,
    depth: float = 200,
    dominant: float = 0.0,
    spillover: float = 0.0,
    donors: int | None = None,
    patches: float = 0.0,
    modules: int = 0,
    pairs: int = 15,
    strength: float = 0.3,
) -> tuple[hr.Slide, Pairs]:
    """Overdispersed counts, independent but for the last genes, which share a factor in `pairs` or `modules` of eight.

    The first gene holds the `dominant` share of the counts. Each type has five markers. A cell takes a share of its
    transcripts, `spillover` on average, from one close neighbour, if that is of the first `donors` types. Each gene's
    log rate has its own `patches`.
    """
    rng, side = np.random.default_rng(seed), np.sqrt(cells)
    places, kinds = side * rng.random((cells, 2)), rng.integers(types, size=cells)
    groups = np.split(np.arange(genes)[::-1], np.cumsum([2] * pairs + [8] * modules, dtype=int))[:-1]
    profiles = np.tile(rng.lognormal(0, 0.7, genes), (types, 1))
    profiles[:, genes - sum(map(len, groups)) :] = 1.5
    profiles[np.repeat(range(types), 5), np.arange(5 * types)] *= 20 if types > 1 else 1
    profiles[:, 0] += dominant / (1 - dominant) * profiles.sum(axis=1)
    rates = (profiles / profiles.sum(axis=1, keepdims=True)).astype(np.float32)[kinds]
    rates *= rng.standard_gamma(4, rates.shape, np.float32) / 4
    for group in groups:
        rates[:, group] *= rng.gamma(1 / strength, strength, (cells, 1))
    if patches:
        squares = (places // 3).astype(int)
        rates *= rng.gamma(1 / patches, patches, (*squares.max(axis=0) + 1, genes))[*squares.T]
    if spillover:
        near = KDTree(places).query(places, 4)[1][np.arange(cells), rng.integers(1, 4, cells)]
        shares = rng.beta(1.5, 1.5 / spillover - 1.5, (cells, 1)).astype(np.float32)
        rates += shares * (kinds[near, None] < (donors or types)) * (rates[near] - rates)
    depths = rng.lognormal(np.log(depth), 0.5, (cells, 1))
    parts = np.array_split(np.arange(cells), 1 + cells // 20_000)
    matrix = sparse.vstack(
        [sparse.csr_array(rng.poisson(depths[rows] * rates[rows])) for rows in parts], "csr", np.float32
    )
    table = pl.DataFrame({"x": places[:, 0], "y": places[:, 1], "cell_type": kinds})
    truth = {frozenset((f"g{a}", f"g{b}")) for group in groups for a in group for b in group if a < b}
    return hr.Slide(table, [f"g{gene}" for gene in range(genes)], matrix), truth


def patients(rng: np.random.Generator, slopes: Any, cells: int = 600) -> dict[str, pl.DataFrame]:
    """A slide for each row of `slopes`, whose entries link genes 0 and 1, 2 and 3, and so on."""
    slides = {}
    for number, row in enumerate(np.asarray(slopes)):
        values = rng.standard_normal((cells, 2 * len(row)))
        values[:, 1::2] += row * values[:, ::2]
        genes = pl.DataFrame(values, [f"g{gene}" for gene in range(values.shape[1])], orient="row")
        slides[f"P{number}"] = genes.with_columns(x=rng.random(cells), y=rng.random(cells))
    return slides


def pairs_in(table: pl.DataFrame) -> Pairs:
    return set(map(frozenset, table.select("gene_a", "gene_b").rows()))


DESIGNS: dict[str, dict[str, Any]] = {
    "One gene holds a third of the counts": {"cells": 24_000, "dominant": 1 / 3},
    "40 counts a cell": {"cells": 24_000, "depth": 40},
    "Six types, 20% spillover": {"types": 6, "spillover": 0.2},
    "One of four types spills 30%": {"cells": 24_000, "types": 4, "spillover": 0.3, "donors": 1},
    "Each gene has its own patches": {"patches": 0.5},
    "Ten modules of eight genes besides": {"cells": 24_000, "modules": 10},
}


def pair_rows(seeds: range) -> Iterator[list[object]]:
    for name, design in DESIGNS.items():
        scores = []
        for slide, truth in (planted_counts(seed, **design) for seed in seeds):
            model = hr.SpatialNetwork(cell_type="cell_type").fit(slide)
            called, edges = model.pairs(), model.edges()["gene_a", "gene_b"].rows()
            lone = {frozenset(slide.genes[-2 - 2 * pair :][:2]) for pair in range(15)}
            false_edges = sum(frozenset(edge) not in truth for edge in edges) / max(len(edges), 1)
            varying = (called["variation_q_value"] <= 0.05).sum()
            scores.append(
                [len(pairs_in(called) & lone), called.height, len(pairs_in(called) - truth), false_edges, varying]
            )
        yield [name, *(f"{score:.3g}" for score in np.mean(scores, axis=0))]


def patient_rows(seeds: range) -> Iterator[list[object]]:
    for each, shift in (3, 0.0), (6, 0.0), (3, 0.3), (6, 0.3):
        scores, real = [], {frozenset((f"g{2 * pair}", f"g{2 * pair + 1}")) for pair in range(5 if shift else 0)}
        for rng in map(np.random.default_rng, seeds):
            slopes = rng.normal(0.3, 0.1, (2 * each, 20))
            slopes[:each, :5] += shift
            groups = {f"P{number}": "case" if number < each else "control" for number in range(2 * each)}
            model = hr.SpatialNetwork(cell_type=None, values="continuous", region=groups).fit(patients(rng, slopes))
            called = pairs_in(model.differences().filter(pl.col("q_value") <= 0.05))
            scores.append([len(called & real), len(called - real) / max(len(called), 1)])
        yield [f"{each} against {each}", len(real), *(f"{score:.2f}" for score in np.mean(scores, axis=0))]


def depth_rows(seeds: range) -> Iterator[list[object]]:
    """Five cases against five controls, who lack the last two of the cases' 15 pairs."""
    groups = {f"P{number}": "case" if number < 5 else "control" for number in range(10)}
    real = {frozenset(("g170", "g171")), frozenset(("g172", "g173"))}
    for depth in 75, 150, 300:
        scores, designs = [], [{"depth": depth, "pairs": 15}] * 5 + [{"depth": 150, "pairs": 13}] * 5
        for seed in seeds:
            slides = [
                planted_counts(10 * seed + number, cells=1000, strength=0.5, **design)[0]
                for number, design in enumerate(designs)
            ]
            model = hr.SpatialNetwork(cell_type=None, region=groups).fit(dict(zip(groups, slides, strict=True)))
            called = pairs_in(model.differences().filter(pl.col("q_value") <= 0.05))
            scores.append([len(called & real), len(called - real)])
        yield [depth, *(f"{score:.1f}" for score in np.mean(scores, axis=0))]


def main(first: int = 500) -> None:
    headers = ["Cells", "Found, of 15", "Pairs called", "False pairs", "Share of edges false", "Said to vary"]
    print_table("Pairs, means of 30 tissues", headers, pair_rows(range(first, first + 30)))
    headers = ["Patients", "Pairs that differ", "Found", "FDR"]
    print_table("Differences, means of 40 studies", headers, patient_rows(range(first, first + 40)))
    headers = ["Counts a cell in cases; controls have 150", "Found, of 2", "False differences"]
    print_table("Differences in counts, means of ten studies", headers, depth_rows(range(first, first + 10)))


if __name__ == "__main__":
    main()
