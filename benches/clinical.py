"""Error rates of QuantileRegressor under clusters, limits and ties: python -m benches.clinical [SEED] [REPEATS]."""

import sys

import numpy as np
import polars as pl

import hetreg as hr

SEED, REPEATS = (int(word) for word in [*sys.argv[1:], *["0", "400"][len(sys.argv) - 1 :]])
rng = np.random.default_rng(SEED)


def plain(quantile=0.5, **options):
    return hr.QuantileRegressor(quantile, penalty="none", n_jobs=1, **options)


def report(label, draw):
    """`draw` gives p-values of true nulls."""
    p_values = np.concatenate([np.array(draw(), float) for _ in range(REPEATS)])
    known = p_values[~np.isnan(p_values)]
    shares = " | ".join(f"{100 * np.mean(known < level):.1f}%" for level in (0.05, 0.01))
    print(f"| {label} | {shares} | {100 * np.isnan(p_values).mean():.0f}% |", flush=True)


def slopes(model):
    return model.coefficients()["p_value"][1:]


def mixed(rows):
    return np.c_[rng.random(rows) < 0.5, rng.standard_normal(rows)]


def visits(patients, sizes):
    ids = np.repeat(np.arange(patients), sizes)
    X = np.c_[mixed(patients)[ids], np.arange(len(ids)) - np.searchsorted(ids, ids)]
    return ids, X, rng.standard_normal(patients)[ids] + 0.5 * rng.standard_normal(len(ids))


def clustered(quantile, patients, uneven=False):
    ids, X, y = visits(patients, rng.geometric(1 / 6, patients) if uneven else 6)
    return plain(quantile, cluster=ids).fit(X, y)


def censored(quantile, share):
    X = np.c_[mixed(1000), rng.standard_normal(1000)]
    y = X[:, 2] + rng.standard_normal(1000)
    return plain(quantile, lower_limit=np.quantile(y, share)).fit(X, y)


def sites(rows, levels, quantile=0.5, each=1, link=np.positive):
    ids = np.arange(rows * each) // each
    table = pl.DataFrame({"site": [f"s{k}" for k in rng.integers(0, levels, rows)[ids]]})
    y = rng.standard_normal(rows)[ids] + 0.5 * rng.standard_normal(len(ids))
    return plain(quantile, cluster=ids).fit(table, link(y)).compare_levels()["p_value"]


def shifts(rows, columns, quantiles, noise=rng.standard_normal):
    X = rng.standard_normal((rows, columns))
    return plain(quantiles).fit(X, X[:, 0] + noise(rows)).compare_quantiles()["p_value"]


def tail(rows, columns, noise):
    return slopes(plain(0.9).fit(rng.standard_normal((rows, columns)), noise(size=rows)))


def inside(rows, columns):
    """The share of new rows between the 0.05 and 0.95 fits, with and without the shift."""
    X = rng.standard_normal((rows + 1000, columns))
    y = X[:, :4].sum(axis=1) + rng.standard_normal(len(X))
    model = hr.QuantileRegressor([0.05, 0.95], n_jobs=1).fit(X[:rows], y[:rows])
    fits = model.predict(X[rows:])
    return [np.mean((low < y[rows:]) & (y[rows:] < high)) for low, high in (fits.T, (fits - model.shift_).T)]


def noise_selected():
    """Of 50 null columns, with and without the clusters."""
    ids, _, y = visits(400, 6)
    X = rng.standard_normal((400, 50))[ids]
    return [len(hr.QuantileRegressor(cluster=given, n_jobs=1).fit(X, y).selected_) for given in (ids, None)]


def slope_under_a_limit():
    """Its true value is 1. With and without the limit."""
    x = rng.standard_normal((500, 1))
    y = np.maximum(x[:, 0] + rng.standard_normal(500), -0.35)
    return [plain(lower_limit=limit).fit(x, y).coef_[0] for limit in (-0.35, None)]


def after_selection():
    X = rng.standard_normal((300, 50))
    tests = hr.QuantileRegressor(THREE, n_jobs=1).fit(X, X[:, 0] + rng.standard_normal(300)).compare_quantiles()
    return [tests["p_adjusted"].min()]


def rare(count):
    return slopes(plain().fit(np.c_[np.arange(2000) < count, mixed(2000)], rng.standard_normal(2000)))[:1]


THREE, HEAPS = [0.25, 0.5, 0.75], [0, 0, 0, 1, 2, 4, 6, 12, 12, 24, 52, 52, 104, 156, 260, 364]
NULLS = {
    "Normal noise, 500 rows": lambda: slopes(plain().fit(mixed(500), rng.standard_normal(500))),
    "Normal noise, 500 rows, quantile 0.9": lambda: tail(500, 3, rng.normal),
    "Log-normal noise, 500 rows, quantile 0.9": lambda: tail(500, 10, rng.lognormal),
    "Log-normal noise, 150 rows, quantile 0.9": lambda: tail(150, 3, rng.lognormal),
    "Log-normal noise, 150 rows, quantile 0.1": lambda: slopes(plain(0.1).fit(mixed(150), rng.lognormal(size=150))),
    "Cauchy noise, 250 rows, quantile 0.9": lambda: tail(250, 3, rng.standard_cauchy),
    "Noise with two modes, 200 rows": lambda: slopes(plain().fit(mixed(200), rng.normal(rng.choice([-2, 2], 200)))),
    "Noise that grows with a log-normal column": lambda: slopes(
        plain().fit(X := rng.lognormal(size=(300, 3)), X[:, 0] * rng.standard_normal(300))
    ),
    "Normal noise, 200 rows, 40 columns": lambda: slopes(
        plain().fit(rng.standard_normal((200, 40)), rng.standard_normal(200))
    ),
    "Log-normal columns and noise, 300 rows, quantile 0.9": lambda: slopes(
        plain(0.9).fit(rng.lognormal(size=(300, 3)), rng.lognormal(size=300))
    ),
    "Ratings 1 to 4, 1,000 rows": lambda: slopes(plain().fit(mixed(1000), rng.integers(1, 5, 1000))),
    "Ratings 1 to 4, 100 rows": lambda: slopes(plain().fit(mixed(100), rng.integers(1, 5, 100))),
    "Ratings beside a real effect": lambda: slopes(
        plain().fit(X := mixed(2000), np.round(0.7 * X[:, 1] + rng.standard_normal(2000)))
    )[:1],
    "Counts, quantile 0.9": lambda: slopes(plain(0.9).fit(mixed(1000), rng.poisson(rng.uniform(1, 6), 1000))),
    "Heaped answers": lambda: slopes(plain(rng.choice(THREE)).fit(mixed(1000), rng.choice(HEAPS, 1000))),
    "Half zeros": lambda: slopes(plain().fit(mixed(1000), rng.lognormal(size=1000) * (rng.random(1000) < 0.5))),
    "A category of 5 rows in 2,000": lambda: rare(5),
    "A category of 20 rows in 2,000": lambda: rare(20),
    "100 patients, 6 visits": lambda: slopes(clustered(0.5, 100)),
    "15 patients, 6 visits": lambda: slopes(clustered(0.5, 15)),
    "60 patients, uneven visits": lambda: slopes(clustered(0.5, 60, True)),
    "100 patients, quantile 0.9": lambda: slopes(clustered(0.9, 100)),
    "40% censored": lambda: slopes(censored(0.5, 0.4))[:2],
    "70% censored": lambda: slopes(censored(0.5, 0.7))[:2],
    "40% censored, quantile 0.25": lambda: slopes(censored(0.25, 0.4))[:2],
    "Levels: 6 in 300 rows": lambda: sites(300, 6),
    "Levels: 30 in 600 rows": lambda: sites(600, 30),
    "Levels: 6 in 600 rows, quantile 0.9": lambda: sites(600, 6, 0.9),
    "Levels: 6 in 300 rows, log-normal noise, quantile 0.9": lambda: sites(300, 6, 0.9, link=np.exp),
    "Levels: 6 in 300 rows, noise with two modes": lambda: sites(300, 6, link=lambda y: y + np.sign(y)),
    "Levels: 6 in 90 patients": lambda: sites(90, 6, each=4),
    "Quantiles: 3, each term": lambda: shifts(300, 3, THREE)[:-1],
    "Quantiles: 3, all terms": lambda: shifts(300, 10, THREE)[-1:],
    "Quantiles: 9, each term": lambda: shifts(500, 3, np.arange(1, 10) / 10)[:-1],
    "Quantiles: 0.1 and 0.9, skewed noise": lambda: shifts(500, 3, [0.1, 0.9], lambda n: rng.lognormal(size=n))[:-1],
    "Quantiles: 3, 100 patients": lambda: clustered(THREE, 100).compare_quantiles()["p_value"],
    "Quantiles: 3, 40% censored": lambda: censored(THREE, 0.4).compare_quantiles()["p_value"],
    "Quantiles: least adjusted p after selection": after_selection,
}

if __name__ == "__main__":
    print("| True null | p < 0.05 | p < 0.01 | Withheld |\n|---|---|---|---|")
    for label, draw in NULLS.items():
        report(label, draw)
    print("\n| Mean of | With | Without |\n|---|---|---|")
    for label, draw in {
        "New rows between the 0.05 and 0.95 fits, 100 × 150: the shift": lambda: inside(100, 150),
        "The same, 500 × 150": lambda: inside(500, 150),
        "Null columns selected of 50, six visits each: `cluster`": noise_selected,
        "A slope of 1, 40% censored: `lower_limit`": slope_under_a_limit,
    }.items():
        means = np.mean([draw() for _ in range(REPEATS // 4)], axis=0)
        print(f"| {label} | {means[0]:.3g} | {means[1]:.3g} |", flush=True)
