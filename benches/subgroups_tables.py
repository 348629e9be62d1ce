"""The simulations of "Information-incorporated sparse hierarchical cancer heterogeneity analysis", with baselines."""

from collections.abc import Iterator

import numpy as np
from sklearn.cluster import KMeans
from sklearn.linear_model import LassoLarsIC

from benches.common import print_table
from benches.subgroups_measures import average, mean_measures, measures
from hetreg._util.arrays import Floats, Integers
from hetreg.simulate.subgroups import CORRELATIONS, PRIORS, SubgroupStudy, subgroup_study

FIRST_SEED = 50_000
RECIPE = {"start": "paper", "criterion": "paper"}
COLUMNS = ("right count", "Rand index", "TPR", "FPR", "RMSE of β", "RMSE of γ")
BASELINES = ("oracle", "sparse FMR", "K-means 1", "K-means 2", "K-means 3")
PUBLISHED = {
    "ar1": {
        "oracle": (None, 1.000, 0.984, 0.030, 0.103, 0.129),
        "sparse FMR": (None, 0.795, 0.915, 0.350, 0.311, 0.607),
        "K-means 1": (None, 0.758, 0.924, 0.198, 0.311, 0.609),
        "K-means 2": (None, 0.766, 0.846, 0.175, 0.311, 0.668),
        "K-means 3": (None, 0.755, 0.959, 0.086, 0.311, 0.554),
        "no": (0.51, 0.790, 0.998, 0.295, 0.229, 0.475),
        "right": (0.72, 0.790, 0.997, 0.085, 0.228, 0.475),
        "mostly right": (0.72, 0.790, 0.990, 0.106, 0.232, 0.480),
        "half right": (0.72, 0.790, 0.983, 0.129, 0.234, 0.483),
        "mostly wrong": (0.72, 0.790, 0.977, 0.153, 0.236, 0.486),
    },
    "ar2": {
        "oracle": (None, 1.000, 0.984, 0.035, 0.094, 0.124),
        "sparse FMR": (None, 0.831, 0.855, 0.376, 0.354, 0.756),
        "K-means 1": (None, 0.758, 0.861, 0.211, 0.354, 0.651),
        "K-means 2": (None, 0.767, 0.838, 0.177, 0.354, 0.660),
        "K-means 3": (None, 0.753, 0.922, 0.133, 0.354, 0.600),
        "no": (0.82, 0.809, 0.913, 0.191, 0.223, 0.490),
        "right": (0.92, 0.809, 0.915, 0.057, 0.224, 0.490),
        "mostly right": (0.92, 0.809, 0.872, 0.061, 0.226, 0.500),
        "half right": (0.92, 0.809, 0.870, 0.073, 0.224, 0.501),
        "mostly wrong": (0.92, 0.809, 0.866, 0.085, 0.226, 0.502),
    },
    "banded": {
        "oracle": (None, 1.000, 0.969, 0.027, 0.105, 0.148),
        "sparse FMR": (None, 0.793, 0.833, 0.563, 0.311, 0.974),
        "K-means 1": (None, 0.756, 0.878, 0.188, 0.311, 0.624),
        "K-means 2": (None, 0.766, 0.805, 0.168, 0.311, 0.669),
        "K-means 3": (None, 0.755, 0.935, 0.084, 0.311, 0.579),
        "no": (0.53, 0.794, 0.971, 0.289, 0.218, 0.509),
        "right": (0.80, 0.794, 0.984, 0.098, 0.219, 0.504),
        "mostly right": (0.79, 0.794, 0.963, 0.105, 0.222, 0.512),
        "half right": (0.79, 0.794, 0.954, 0.130, 0.221, 0.515),
        "mostly wrong": (0.81, 0.794, 0.939, 0.148, 0.223, 0.522),
    },
}
"""The paper's Tables 1 and 2, by baseline or prior. What it calls MSE has the size of a root mean square."""


def lasso(X: Floats, Z: Floats, y: Floats) -> Floats:
    """Coefficients of X, which is not penalised, and of Z, chosen by BIC."""
    solver = np.linalg.pinv(X)
    sparse = LassoLarsIC("bic", fit_intercept=False, noise_variance=_noise_variance(np.hstack([X, Z]), y))
    alpha = sparse.fit(Z - X @ (solver @ Z), y - X @ (solver @ y)).coef_ if len(y) > 2 else np.zeros(Z.shape[1])
    return np.r_[solver @ (y - Z @ alpha), alpha]


def _noise_variance(design: Floats, y: Floats) -> float:
    """From the full least-squares fit, or from no fit if the rows are too few for that."""
    if (freedom := len(y) - design.shape[1]) < 5:
        return float(np.mean(y**2))
    residuals = y - design @ np.linalg.lstsq(design, y)[0]
    return float(residuals @ residuals / freedom)


def mixture_labels(Z: Floats, y: Floats, starts: int = 10) -> Integers:
    """Two dense regressions with one variance, by EM from random starts."""
    posterior = np.random.default_rng(0).dirichlet([1, 1], (starts, len(y))).transpose(0, 2, 1)
    for _ in range(50):
        weighted = Z.T * posterior[:, :, None]
        fits = np.linalg.solve(weighted @ Z + 1e-6 * np.eye(Z.shape[1]), weighted @ y[:, None])
        squares = (y - (Z @ fits)[..., 0]) ** 2
        variance = (posterior * squares).sum((1, 2), keepdims=True) / len(y)
        joint = posterior.mean(2, keepdims=True) * np.exp(-squares / variance / 2) / np.sqrt(variance) + 1e-300
        posterior = joint / joint.sum(1, keepdims=True)
    return posterior[np.log(joint.sum(1)).sum(1).argmax()].argmax(0)


def baseline(study: SubgroupStudy, name: str) -> dict[str, float]:
    """One of the paper's alternatives. Each is told that every rough group has two subgroups."""
    labels, effects = np.empty_like(study.labels), []
    for group in (0, 1):
        rows = study.labels // 2 == group
        X, Z, y = np.split(study.table.drop("group").to_numpy()[rows], [len(study.rough), -1], axis=1)
        y, truth = y[:, 0], study.labels[rows] % 2
        design = np.hstack([Z * (truth[:, None] == k) for k in (0, 1)]) if name == "oracle" else Z
        rough, pooled = np.split(lasso(X, design, y), [X.shape[1]])
        adjusted = y - X @ rough
        if name in ("oracle", "sparse FMR"):
            own = truth if name == "oracle" else mixture_labels(Z, adjusted)
        else:
            clustered = {"K-means 1": y, "K-means 2": adjusted, "K-means 3": adjusted - Z @ pooled}[name]
            own = KMeans(2, n_init=1, random_state=0).fit_predict(clustered[:, None])
        labels[rows] = 2 * group + own
        effects += [np.r_[rough, lasso(X[own == k, :0], Z[own == k], adjusted[own == k])] for k in (0, 1)]
    return measures(study, labels, np.array(effects))


def draw(replicates: int, **design: object) -> list[SubgroupStudy]:
    return [subgroup_study(seed=FIRST_SEED + number, **design) for number in range(replicates)]


def beside(name: str, ours: dict[str, float], published: tuple[float | None, ...] = (None,) * 6) -> list[str]:
    pairs = zip((ours[column] for column in COLUMNS), published, strict=True)
    return [name, *(f"{own:.3f}" + ("" if theirs is None else f" ({theirs:.3f})") for own, theirs in pairs)]


def table_2(correlation: str, replicates: int) -> Iterator[list[str]]:
    studies, published = draw(replicates, correlation=correlation), PUBLISHED[correlation]
    for name in BASELINES:
        row = beside(name, average([baseline(study, name) for study in studies]), published[name])
        yield [row[0], "given", *row[2:]]
    for prior in (None, "right"):
        yield beside(
            f"paper's recipe, {prior or 'no'} prior", mean_measures(studies, prior, **RECIPE), published[prior or "no"]
        )
    for prior in (None, *PRIORS):
        yield beside(f"default, {prior or 'no'} prior", mean_measures(studies, prior), published[prior or "no"])


def other_designs(replicates: int) -> Iterator[list[str]]:
    for name, design, options in (
        ("imbalanced", {"shares": (0.2, 0.2, 0.3, 0.3)}, {}),
        ("μ = 2", {"signal": 2.0}, {}),
        ("n = 60", {"n": 60}, {}),
        ("p = 100", {"p": 100}, {}),
        ("p = 1,000", {"p": 1000}, {}),
        ("p = 1,000, right prior", {"p": 1000}, {"prior": "right"}),
        ("p = 1,000, n = 240", {"p": 1000, "n": 240}, {}),
        ("rough groups found", {}, {"find_groups": True}),
        ("rough groups found, n = 480", {"n": 480}, {"find_groups": True}),
    ):
        yield beside(name, mean_measures(draw(replicates, **design), **options))


def main(replicates: int = 20) -> None:
    for correlation in CORRELATIONS:
        title = f"Subgroups, {correlation}, {replicates} replicates (published figures in brackets)"
        print_table(title, ["Method", *COLUMNS], table_2(correlation, replicates))
    fewer = -(-replicates // 2)
    print_table(f"Subgroups, other designs, {fewer} replicates", ["Design", *COLUMNS], other_designs(fewer))


if __name__ == "__main__":
    main()
