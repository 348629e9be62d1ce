"""False hits, credible sets and prediction in relatives, for traits with known causes.

The genotypes are simulated sibships, or the PLINK files whose prefix is given. They need at least nine chromosomes.
"""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.stats import chi2
from sklearn.linear_model import RidgeCV

import hetreg as hr
from benches.common import print_table

SCANS, MAPS = 20, 60
"""The traits for each row of the first two tables."""
NOISES = {
    "Normal": lambda rng, rows: rng.standard_normal(rows),
    "Skewed": lambda rng, rows: rng.exponential(size=rows),
}


@dataclass
class Genome:
    panel: hr.Genotypes
    standardised: np.ndarray
    roles: np.ndarray
    """By chromosome, in turn: 0 for small effects, 1 for a few large ones, and 2 for none."""

    def trait(self, seed: int, noise: str, small: float = 0.35, large: float = 0.12) -> tuple[np.ndarray, np.ndarray]:
        """A trait of unit variance with those shares from small effects and from four large ones, and those four."""
        rng = np.random.default_rng(seed)
        many = self.standardised @ (rng.standard_normal(len(self.roles)) * (self.roles == 0)).astype(np.float32)
        causes = rng.choice(np.flatnonzero((self.roles == 1) & self.standardised.any(axis=0)), 4, replace=False)
        genetic = many * np.sqrt(small) / many.std() + self.standardised[:, causes].sum(axis=1) * np.sqrt(large / 4)
        return genetic + NOISES[noise](rng, len(many)) * np.sqrt(1 - small - large), causes


def scans(genome: Genome) -> Iterator[list[object]]:
    tests = ["p_mean", "p_q0.1", "p_q0.5", "p_q0.9"]
    for noise, mixed_model in (("Normal", False), ("Normal", "auto"), ("Skewed", "auto")):
        null, causal, hits = [], [], 0
        for y, causes in (genome.trait(seed, noise) for seed in range(SCANS)):
            table = hr.scan(genome.panel, y, [0.1, 0.5, 0.9], mixed_model, refits=0).table
            squares = chi2.isf(table[tests].to_numpy(), 1)
            null.append(squares[genome.roles == 2])
            causal.append(squares[causes])
            hits += (table.filter(genome.roles == 2)["p_value"] < 5e-8).sum()
        inflation, power = np.nanmedian(np.vstack(null), axis=0) / chi2.median(1), np.vstack(causal).mean(axis=0)
        yield [noise, mixed_model, *(f"{a:.2f}, {b:.0f}" for a, b in zip(inflation, power, strict=True)), hits]


def signals(genome: Genome) -> Iterator[list[object]]:
    role_of = dict(zip(genome.panel.variants["name"], genome.roles, strict=True))
    for noise, quantile in (("Normal", 0.5), ("Normal", 0.9), ("Skewed", 0.5)):
        sizes, right, stray = [], [], 0
        for y, causes in (genome.trait(seed, noise) for seed in range(MAPS)):
            table = hr.fine_map(genome.panel, y, quantile).table
            for members in table.group_by("signal").agg(pl.col("term"))["term"]:
                stray += role_of[members[0]] == 2
                if role_of[members[0]] == 1:
                    sizes.append(len(members))
                    right.append(not set(members).isdisjoint(genome.panel.variants["name"][causes]))
        yield [noise, quantile, np.mean(right), sum(right) / (4 * MAPS), np.median(sizes), int(stray)]


def predictions(genome: Genome) -> Iterator[list[object]]:
    ridge = RidgeCV(len(genome.roles) * np.geomspace(0.1, 100, 13))
    for small, large in ((0.5, 0), (0.3, 0.2), (0, 0.3)):
        figures = []
        for seed in range(5):
            y, new = genome.trait(seed, "Normal", small, large)[0], np.arange(len(genome.panel)) % 5 == seed
            models = hr.QuantileRegressor(), hr.QuantileRegressor([0.05, 0.5, 0.95], polygenic=True)
            sparse, both = (model.fit(genome.panel[~new], y[~new]).predict(genome.panel[new]) for model in models)
            dense = ridge.fit(genome.standardised[~new], y[~new]).predict(genome.standardised[new])
            errors = np.column_stack([sparse, dense, both[:, 1]]) - y[new, None]
            covered = (both[:, 0] < y[new]) & (y[new] < both[:, 2])
            figures.append([*(1 - np.mean(errors**2, axis=0) / y[new].var()), covered.mean()])
        yield [small, large, *np.mean(figures, axis=0)]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        panel = hr.read_plink(sys.argv[1] if sys.argv[1:] else hr.simulate.family_study(folder, seed=2027).prefix)
        copies = panel.to_numpy()
        copies = np.nan_to_num(copies - np.nanmean(copies, axis=0)).astype(np.float32)
        roles = panel.variants["chromosome"].rank("dense").to_numpy() % 3
        genome = Genome(panel, copies / np.maximum(copies.std(axis=0), 1e-9), roles)
        headers = ["Noise", "Mixed model", "Mean", "Quantile 0.1", "0.5", "0.9", "False hits"]
        print_table("Inflation without a cause, and mean χ² at the causes", headers, scans(genome))
        headers = ["Noise", "Quantile", "Right sets", "Causes found", "Median size", "Stray signals"]
        print_table("Credible sets", headers, signals(genome))
        headers = ["Small effects", "Large effects", "Sparse", "Ridge", "Polygenic", "Between 0.05 and 0.95"]
        print_table("R² in new samples", headers, predictions(genome))


if __name__ == "__main__":
    main()
