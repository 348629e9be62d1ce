"""What SubgroupRegressor's test and intervals are worth: false splits, power and coverage."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_diabetes

import hetreg as hr
from benches.common import print_table
from hetreg._util.arrays import Floats

SEED = 90_000
Generator = np.random.Generator


def single_populations(rng: Generator, X: Floats) -> dict[str, Floats]:
    """Responses without hidden subgroups, which depend on the first three columns."""
    a, b, c = ((X - X.mean(axis=0)) / X.std(axis=0))[:, :3].T
    n, noise, rate = len(X), rng.standard_normal(len(X)), np.exp(0.7 * np.clip(a, -4, 4))
    pressure, level = 120 + 8 * a + 12 * noise, rate * np.exp(0.5 * noise)
    return {
        "normal noise": a + b + noise,
        "Cauchy noise": a + rng.standard_cauchy(n),
        "lognormal noise": a + rng.lognormal(size=n),
        "uniform noise": a + rng.uniform(-1, 1, n),
        "noise that follows a column": a + np.where(b > 0, 3, 0.4) * noise,
        "a slope that varies smoothly": a + b * noise + 0.3 * rng.standard_normal(n),
        "a lognormal response": rate * np.exp(0.3 * noise),
        "a proportion": expit(2 * a + noise),
        "overdispersed counts": 1.0 * rng.negative_binomial(1, 1 / (1 + 3 * rate)),
        "a score from 1 to 5": np.clip(np.round(3 + a + 0.7 * noise), 1, 5),
        "yes or no": 1.0 * (a + noise > 0),
        "a detection limit": np.maximum(a + b + 0.5 * noise, 0),
        "half the limit for values below it": np.where(level < 0.7, 0.35, level),
        "a rank": 1.0 * np.argsort(np.argsort(a + 0.7 * noise)),
        "a preference for round numbers": np.where(rng.random(n) < 0.5, pressure.round(-1), pressure.round()),
        "a parabola": a**2 + 0.3 * noise,
        "a wave": np.sin(2 * a) + 0.2 * noise,
        "an oblique step": 2.0 * (a + b > c) + 0.3 * noise,
        "a product": a * b + 0.3 * noise,
        "the sign of a product": np.sign(a * b) + 0.3 * noise,
        "a ratio": a / (0.5 + np.abs(b)) + 0.2 * noise,
    }


def two_subgroups(rng: Generator, X: Floats, kind: str, distance: float) -> tuple[Floats, Floats]:
    """A response in which two rows in five have another "slope" of the second column or another "level", and which."""
    a, b = ((X - X.mean(axis=0)) / X.std(axis=0))[:, :2].T
    members = 1.0 * (rng.random(len(X)) < 0.4)
    return a + distance * members * (b if kind == "slope" else 1) + rng.standard_normal(len(X)), members


def _shuffled(columns: Floats) -> Callable[[Generator], Floats]:
    return lambda rng: rng.permutation(columns, axis=1)


def _normal(rows: int, columns: int) -> Callable[[Generator], Floats]:
    return lambda rng: rng.standard_normal((rows, columns))


FEATURES = {
    "normal, 100 × 5": _normal(100, 5),
    "normal, 400 × 5": _normal(400, 5),
    "normal, 400 × 200": _normal(400, 200),
    "normal, 2,000 × 5": _normal(2000, 5),
    "diabetes, 442 × 10": _shuffled(load_diabetes().data),
    "breast cancer, 569 × 30": _shuffled(load_breast_cancer().data),
}


def _draws(features: str, replicates: int) -> Iterator[tuple[Generator, Floats]]:
    for replicate in range(replicates):
        rng = np.random.default_rng(SEED + replicate)
        yield rng, FEATURES[features](rng)


def _count(X: Floats, y: Floats) -> int:
    return hr.SubgroupRegressor(progress=False).fit(X, y).n_subgroups_


def false_splits(replicates: int) -> Iterator[list[object]]:
    for features in FEATURES:
        splits = pl.DataFrame(
            {name: _count(X, y) > 1 for name, y in single_populations(rng, X).items()}
            for rng, X in _draws(features, replicates)
        ).sum()
        counts = splits.row(0, named=True)
        worst = max(counts, key=counts.__getitem__)
        commonest = f"{worst}, {counts[worst]} of {replicates}" if counts[worst] else ""
        yield [features, f"{sum(counts.values())} of {replicates * len(counts)}", commonest]


DIFFERENCES = (("slope", 1.5), ("slope", 2), ("slope", 3), ("level", 3), ("level", 4), ("level", 5))


def power(replicates: int) -> Iterator[list[object]]:
    def found(features: str, kind: str, distance: float) -> str:
        counts = [_count(X, two_subgroups(rng, X, kind, distance)[0]) for rng, X in _draws(features, replicates)]
        return f"{counts.count(2) / replicates:.0%}"

    for features in FEATURES:
        yield [features, *(found(features, *difference) for difference in DIFFERENCES)]


def coverage(rows: int, distance: float, replicates: int) -> tuple[float, float]:
    """How often the intervals hold the true slopes, and how often those of least squares on the fitted labels do."""
    ours, naive = [], []
    for replicate in range(replicates):
        rng = np.random.default_rng(SEED + replicate)
        X, second = rng.standard_normal((rows, 3)), rng.random(rows) < 0.4
        y = X[:, 0] + X[:, 1] * (1 + distance * second) + rng.standard_normal(rows)
        model = hr.SubgroupRegressor(n_subgroups=2, progress=False).fit(X, y)
        for subgroup, slope in zip(np.argsort(model.coef_[:, 1]), (1, 1 + distance), strict=True):
            own = model.coefficients().filter(pl.col("term").is_in(["x0", "x1"]), subgroup=subgroup)
            ours += ((own["lower"] < pl.Series([1.0, slope])) & (pl.Series([1.0, slope]) < own["upper"])).to_list()
            design, response = np.c_[X[:, :2], np.ones(rows)][model.labels_ == subgroup], y[model.labels_ == subgroup]
            fit, squares = np.linalg.lstsq(design, response)[:2]
            errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / (len(design) - 3))
            naive += list(np.abs(fit[:2] - [1, slope]) < 1.96 * errors[:2])
    return ours.count(True) / len(ours), float(np.mean(naive))


NOISES: dict[str, Callable[[Generator, int], Floats]] = {
    "normal": lambda rng, rows: rng.standard_normal(rows),
    "t with 3 degrees of freedom": lambda rng, rows: rng.standard_t(3, rows) / 3**0.5,
    "gamma with shape 4": lambda rng, rows: rng.gamma(4, 0.5, rows) - 2,
    "exponential": lambda rng, rows: rng.exponential(size=rows) - 1,
    "lognormal": lambda rng, rows: (rng.lognormal(size=rows) / np.e**0.5 - 1) / (np.e - 1) ** 0.5,
}
"""Each has mean 0 and variance 1."""


def intercept_coverage(noise: str, distance: float, replicates: int, rows: int = 400) -> float:
    """How often the intercepts' intervals hold the mean's, for one population or two whose levels differ."""
    truth, covered = np.unique([0, distance]), []
    for replicate in range(replicates):
        rng = np.random.default_rng(SEED + replicate)
        X = rng.standard_normal((rows, 2))
        y = X[:, 0] + distance * (rng.random(rows) < 0.4) + NOISES[noise](rng, rows)
        table = hr.SubgroupRegressor(n_subgroups=len(truth), progress=False).fit(X, y).coefficients()
        lower, upper = table.filter(term="(intercept)").sort("estimate")["lower", "upper"].to_numpy().T
        covered.append((lower < truth) & (truth < upper))
    return float(np.mean(covered))


def main(replicates: int = 10) -> None:
    print_table("False splits", ["Features", "Split", "Most often"], false_splits(replicates))
    headers = ["Features", *(f"{kind.capitalize()}s {distance} apart" for kind, distance in DIFFERENCES)]
    print_table(f"Two subgroups found, {replicates} replicates", headers, power(replicates))
    designs = ((200, 3), (400, 2), (2000, 2))
    rows = ([f"{n:,}", gap, *(f"{share:.1%}" for share in coverage(n, gap, 10 * replicates))] for n, gap in designs)
    headers = ["Rows", "Slopes apart", "hetreg", "Least squares on the labels"]
    print_table(f"Coverage of 95% intervals, {10 * replicates} replicates", headers, rows)
    rows = ([noise, *(f"{intercept_coverage(noise, gap, 20 * replicates):.1%}" for gap in (0, 6))] for noise in NOISES)
    print_table(f"Intercepts, {20 * replicates} replicates", ["Noise", "One population", "Levels 6 apart"], rows)


if __name__ == "__main__":
    main()
