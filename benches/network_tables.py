"""Accuracy of the spatial network beside the graphical lasso, and its false discovery rate on awkward data.

Give the path of a slide, the column of its cell types and perhaps a table of those, to fit that tissue instead, and
then independent genes on its cells.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

import hetreg as hr
from benches.common import print_table
from hetreg.simulate.network import TissueStudy, tissue_study

DESIGNS: dict[str, dict[str, Any]] = {
    "1,500 cells, ρ = 0.6": {"cells": 1500},
    "500 cells, ρ = 0.3": {"rho": 0.3},
    "500 cells, ρ = 0.6": {},
    "500 cells, ρ = 0.9": {"rho": 0.9},
    "150 cells, ρ = 0.9": {"cells": 150, "rho": 0.9},
    "100 cells, ρ = 0.3": {"cells": 100, "rho": 0.3},
    "100 cells, one graph everywhere": {"cells": 100, "shared": 1.0},
    "500 cells, constant strengths": {"varying": False},
}
PENALTIES = (0.05, 0.08, 0.11, 0.14, 0.18, 0.23, 0.3)


def fit(study: TissueStudy, **options: Any) -> Any:
    counts = "total" in study.table
    settings = {
        "cell_type": "cell_type" if "cell_type" in study.table else None,
        "values": "counts" if counts else "continuous",
        "total": "total" if counts else None,
    }
    return hr.SpatialNetwork(fov="fov", region="region", genes=study.genes, **settings | options).fit(study.table)


def lasso_edges(study: TissueStudy, penalty: float, by: list[str]) -> pl.DataFrame:
    """The graphical lasso of each group of cells, as edges of each of the group's fields."""
    from sklearn.covariance import graphical_lasso

    found = []
    for cells in study.table.partition_by(by) if by else [study.table]:
        correlations = np.corrcoef(cells.select(study.genes).to_numpy().T)
        with warnings.catch_warnings(action="ignore"):
            precision = graphical_lasso(correlations, penalty)[1]
        a, b = np.array(study.genes)[np.argwhere(np.triu(abs(precision) > 1e-8, 1)).T]
        found.append(cells.select("fov").unique().join(pl.DataFrame({"gene_a": a, "gene_b": b}), how="cross"))
    return pl.concat(found)


def accuracy_rows(replicates: int) -> Iterator[list[object]]:
    for name, design in DESIGNS.items():
        studies = [tissue_study(**design, seed=seed) for seed in range(replicates)]

        def mean(measure: str, edges: list[pl.DataFrame], studies: list[TissueStudy] = studies) -> float:
            return float(
                np.mean([study.accuracy(called)[measure] for study, called in zip(studies, edges, strict=True)])
            )

        ours, alone, hermite = (
            [fit(study, **options).edges() for study in studies]
            for options in ({}, {"borrow": False}, {"basis": "hermite"})
        )
        # The lasso gets the penalty that is best in hindsight.
        lassos = [
            max(mean("mcc", [lasso_edges(study, penalty, by) for study in studies]) for penalty in PENALTIES)
            for by in (["fov"], ["region"], [])
        ]
        figures = [mean("mcc", ours), mean("fdr", ours), mean("mcc", alone), mean("mcc", hermite), *lassos]
        yield [name, *(f"{figure:.3f}" for figure in figures)]


def with_values(study: TissueStudy, change: Callable[[np.ndarray], np.ndarray]) -> TissueStudy:
    values = change(study.table.select(study.genes).to_numpy())
    return replace(study, table=study.table.with_columns(pl.DataFrame(values, study.genes, orient="row")))


def heavy_tails(seed: int) -> TissueStudy:
    """Each cell has its own noise level, which makes its values multivariate t with five degrees of freedom."""
    rng = np.random.default_rng([seed, 1])
    return with_values(tissue_study(seed=seed), lambda values: values / np.sqrt(rng.chisquare(5, (len(values), 1)) / 5))


def mean_field(seed: int, wavelength: float, cells: int) -> TissueStudy:
    """A random pattern, `wavelength` fields long, that every gene follows with a loading of standard deviation 0.5."""
    rng, study = np.random.default_rng([seed, 2]), tissue_study(cells=cells, seed=seed)
    angles, phases = rng.uniform(0, 2 * np.pi, (2, 20))
    waves = 2 * np.pi / wavelength * np.array([np.cos(angles), np.sin(angles)])
    pattern = np.cos(study.table.select("x", "y").to_numpy() @ waves + phases).sum(axis=1) / np.sqrt(10)
    return with_values(study, lambda values: values + np.outer(pattern, rng.normal(0, 0.5, len(study.genes))))


def wrong_labels(seed: int, values: str) -> TissueStudy:
    """A tenth of the cells are labelled as another of four types."""
    rng, study = np.random.default_rng([seed, 3]), tissue_study(cell_types=4, values=values, seed=seed)
    names, codes = np.unique(study.table["cell_type"].to_numpy(), return_inverse=True)
    codes += (rng.random(len(codes)) < 0.1) * rng.integers(1, 4, len(codes))
    return replace(study, table=study.table.with_columns(cell_type=pl.Series(names[codes % 4].tolist())))


AWKWARD: dict[str, tuple[Callable[[int], TissueStudy], dict[str, Any]]] = {
    "60 cells a field": (lambda seed: tissue_study(cells=60, rho=0.9, seed=seed), {}),
    "Multivariate t₅": (heavy_tails, {}),
    "Counts, four cell types": (lambda seed: tissue_study(cell_types=4, values="counts", seed=seed), {}),
    "10% wrong labels": (lambda seed: wrong_labels(seed, "continuous"), {}),
    "10% wrong labels, `recheck_types=False`": (
        lambda seed: wrong_labels(seed, "continuous"),
        {"recheck_types": False},
    ),
    "10% wrong labels, counts": (lambda seed: wrong_labels(seed, "counts"), {}),
    "Mean field 11 cells long": (lambda seed: mean_field(seed, 1 / 2, 500), {}),
    "Mean field 8 cells long, 1,500 cells": (lambda seed: mean_field(seed, 1 / 5, 1500), {}),
    "Mean field 6 cells long": (lambda seed: mean_field(seed, 1 / 4, 500), {}),
    "Mean field 4 cells long": (lambda seed: mean_field(seed, 1 / 6, 500), {}),
    "Mean field 3 cells long": (lambda seed: mean_field(seed, 1 / 8, 500), {}),
}


def awkward_rows(replicates: int) -> Iterator[list[object]]:
    for name, (simulate, options) in AWKWARD.items():
        scores = pl.DataFrame(
            [study.accuracy(fit(study, **options).edges()) for study in map(simulate, range(replicates))]
        )
        yield [name, *(f"{score:.3f}" for score in scores.select("fdr", "mcc").mean().row(0))]


def calibration_rows(replicates: int) -> Iterator[list[object]]:
    for name, design in DESIGNS.items():
        studies = [tissue_study(**design, seed=seed) for seed in range(replicates)]
        rates = [
            np.mean([s.accuracy(fit(s, fdr=fdr).edges())["fdr"] for s in studies]) for fdr in (0.01, 0.05, 0.1, 0.2)
        ]
        yield [name, *(f"{rate:.3f}" for rate in rates)]


def shuffled(slide: hr.Slide, cell_type: str, seed: int) -> hr.Slide:
    """The slide with each gene shuffled among about eight cells of one type and like depth."""
    counts, types = slide.matrix.toarray(), slide.cells[cell_type].cast(pl.String).fill_null("").to_numpy()
    rng, by_depth = np.random.default_rng(seed), np.argsort(counts.sum(axis=1), kind="stable")
    for cells in (by_depth[types[by_depth] == name] for name in np.unique(types)):
        for alike in np.array_split(cells, max(1, len(cells) // 8)):
            counts[alike] = rng.permuted(counts[alike], axis=0)
    return replace(slide, matrix=sparse.csr_array(counts))


def real_tissue(path: str, cell_type: str, labels: str | None = None, replicates: int = 10) -> None:
    def calls(slide: hr.Slide) -> list[int]:
        model = hr.SpatialNetwork(cell_type=cell_type).fit(slide)
        return [model.pairs().height, model.edges().height]

    slide = hr.read_slide(path).join(labels) if labels else hr.read_slide(path)
    false = np.mean([calls(shuffled(slide, cell_type, seed)) for seed in range(replicates)], axis=0)
    print_table(
        Path(path).name, ["Pairs", "Edges", "Pairs if shuffled", "Edges if shuffled"], [[*calls(slide), *false]]
    )


def main(replicates: int = 5) -> None:
    headers = ["Design", "MCC", "FDR", "MCC, no borrowing", "MCC, Hermite", "Lasso by field", "By region", "Pooled"]
    print_table(f"24 fields, 30 genes, {replicates} replicates", headers, accuracy_rows(replicates))
    headers = ["Design", "`fdr=0.01`", "`0.05`", "`0.1`", "`0.2`"]
    print_table(f"False discovery rate, {2 * replicates} replicates", headers, calibration_rows(2 * replicates))
    print_table(f"Awkward data at fdr=0.05, {replicates} replicates", ["Data", "FDR", "MCC"], awkward_rows(replicates))


if __name__ == "__main__":
    if len(sys.argv) > 2:
        real_tissue(sys.argv[1], sys.argv[2], *sys.argv[3:4])
    else:
        main()
