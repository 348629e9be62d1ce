"""Fine-mapping one region beside susieR (Debian: r-cran-susier): the time, and the credible sets."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import hetreg as hr
from benches.common import clock, print_table, r_seconds
from hetreg.simulate.features import autoregressive

CAUSES = 3
NOISES = {
    "normal": lambda rng, rows: rng.standard_normal(rows),
    "t with 2 degrees of freedom": lambda rng, rows: 0.8 * rng.standard_t(2, rows),
}
SUSIE = "lapply(seq_len(ncol(Y)), function(k) susie(X, Y[, k])$sets$cs)"
MEMBERS = "unlist(lapply(seq_along(fit), function(k) lapply(fit[[k]], function(set) c(-k, set - 1))))"
"""Each set as minus its trait's number, and then its columns."""


def judged(sets: list[tuple[int, set[int]]], causes: np.ndarray) -> list[object]:
    """The share of sets that hold a cause of their trait, the share of causes in a set, and the median size."""
    if not sets:
        return ["–", 0, "–"]
    found = {(trait, cause) for trait, members in sets for cause in members.intersection(causes[trait])}
    right = [not members.isdisjoint(causes[trait]) for trait, members in sets]
    return [np.mean(right), len(found) / causes.size, np.median([len(members) for _, members in sets])]


def region(folder: Path, rows: int, columns: int, traits: int) -> Iterator[list[object]]:
    rng = np.random.default_rng(2027)
    cuts = rng.uniform(-1.3, 0, columns)
    copies = sum((autoregressive(rng, rows, columns, 0.995) < cuts).astype(float) for _ in range(2))
    variants = pl.DataFrame({"id": [str(j) for j in range(columns)], "position": 1 + 200 * np.arange(columns)})
    variants = variants.with_columns(chromosome=pl.lit("1"), allele1=pl.lit("A"), allele2=pl.lit("C"))
    hr.simulate.write_plink(folder / "region", copies, variants, [f"p{i}" for i in range(rows)])
    causes = np.array([rng.choice(columns, CAUSES, replace=False) for _ in range(traits)])
    # Each cause has a z-score of about 9 on its own.
    signals = (copies / copies.std(axis=0))[:, causes] @ np.resize([9, -9], CAUSES) / np.sqrt(rows)
    for noise, draw in NOISES.items():
        Y, label = signals + np.column_stack([draw(rng, rows) for _ in causes]), [f"{rows:,} × {columns:,}", noise]
        time, numbers = r_seconds("library(susieR)", SUSIE, result=MEMBERS, X=copies, Y=Y)
        runs = np.split(numbers.astype(int), np.flatnonzero(numbers < 0))[1:]
        yield [*label, "susieR", time / traits, 1, *judged([(-run[0] - 1, set(run[1:])) for run in runs], causes)]
        panel, names = hr.read_plink(folder / "region"), variants["id"].to_list()
        for name, X in (("genotypes", panel), ("frame", pl.DataFrame(copies, names, orient="row"))):
            start = clock()
            tables = [hr.fine_map(X, y).table for y in Y.T]
            ours = clock() - start
            members = [table.group_by("signal").agg(pl.col("term").cast(int))["term"] for table in tables]
            sets = [(trait, set(terms)) for trait, each in enumerate(members) for terms in each]
            yield [*label, f"hetreg, {name}", ours / traits, time / ours, *judged(sets, causes)]


def main() -> None:
    headers = ["People × variants", "Noise", "", "Seconds", "Times faster", "Right sets", "Causes found", "Size"]
    with tempfile.TemporaryDirectory() as name:
        sizes = (1000, 1000, 20), (10_000, 2000, 4)
        print_table("Fine-mapping a region", headers, (row for size in sizes for row in region(Path(name), *size)))


if __name__ == "__main__":
    main()
