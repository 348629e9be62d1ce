"""Quantile regression beside conquer, glmnet, quantreg, scikit-learn and skglm. Arguments name some of `TABLES`.

Needs R with those packages (Debian: r-cran-conquer, r-cran-glmnet, r-cran-quantreg). The excess is the distance from
the optimum, which is hetreg's, as its duality gap certifies. glmnet solves the far easier least-squares problem.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

import hetreg as hr
from benches.common import THREADS, peer_seconds, print_table, r_seconds
from hetreg._util.arrays import Floats
from hetreg.simulate.features import autoregressive
from hetreg.simulate.quantile import genotypes

PATHS = [
    (200, 2000, 20, 1.0, 0.05),
    (2000, 4000, 40, 0.3, 0.2),
    (400, 100_000, 10, 0.5, 0.3),
    (50_000, 200, 20, 0.3, 0.02),
]
"""Rows, columns, effects, their size, and the last penalty as a share of the first."""
DENSE_PATH = (2000, 4000, 40, 0.3, 0.035)
Regressor = partial(hr.QuantileRegressor, n_jobs=THREADS[-1], progress=False)


def problem(rows: int, columns: int, signals: int, effect: float, last: float) -> tuple[Floats, Floats, Floats]:
    """Standardised columns, a response and 50 penalties. The smallest has Cauchy noise, the others are genotypes."""
    rng = np.random.default_rng(2027)
    small = rows <= 200
    X = autoregressive(rng, rows, columns) if small else genotypes(rng, rows, columns).astype(float)
    y = effect * X[:, rng.choice(columns, signals, replace=False)].sum(axis=1)
    y += rng.standard_cauchy(rows) if small else rng.standard_normal(rows)
    X = np.asfortranarray((X - X.mean(axis=0)) / X.std(axis=0))
    return X, y, hr.quantile_path(X, y, alphas=1).alphas[0] * np.geomspace(1, last, 50)


def objectives(X: Floats, y: Floats, quantile: float, alphas: Any, fits: Any) -> Floats:
    """`fits` has a row for each penalty: the intercept, then the effects."""
    fits = np.reshape(fits, (np.size(alphas), -1))
    residuals = y - fits[:, :1] - fits[:, 1:] @ X.T
    return (residuals * (quantile - (residuals < 0))).mean(axis=1) + alphas * abs(fits[:, 1:]).sum(axis=1)


def in_r(package: str, call: str, result: str, **arrays: Any) -> tuple[float, Floats]:
    return r_seconds(f"library({package})", call, result=result, **arrays)


def in_python(fit: Callable[[], Any], runs: int = 3) -> tuple[float, Any]:
    results: list[Any] = []
    return peer_seconds(lambda _: results.append(fit()), runs), results[0]


def paths() -> Iterator[list[object]]:
    for shape in [*PATHS, DENSE_PATH]:
        X, y, alphas = problem(*shape)
        conquer, fits = in_r("conquer", "conquer.reg(X, y, lambda = a, tau = 0.5)", "fit$coeff", X=X, y=y, a=alphas)
        call = f"glmnet(X, y, nlambda = 50, lambda.min.ratio = {shape[-1]}, standardize = FALSE)"
        glmnet = r_seconds("library(glmnet)", call, runs=3, X=X, y=y)[0]
        theirs, best = objectives(X, y, 0.5, alphas, fits.reshape(50, -1)[::-1]), None
        for solver in ("auto", "cd") if shape == DENSE_PATH else ("auto",):
            solve = partial(hr.quantile_path, X, y, alphas=alphas, standardize=False, solver=solver, n_jobs=THREADS[-1])
            ours, path = in_python(solve, 1 if shape == DENSE_PATH else 5)
            reached = objectives(X, y, 0.5, alphas, [np.r_[path.intercepts[i], path.coef(i)] for i in range(50)])
            best = reached if best is None else best
            excess = path.duality_gaps.max() if solver == "auto" else (reached / best - 1).max()
            name = f"{shape[0]:,} × {shape[1]:,}" + (', `solver="cd"`' if solver == "cd" else "")
            own = [name, np.count_nonzero(path.coef(49)), ours, f"{excess:.0e}"]
            yield [*own, conquer, f"{(theirs / best - 1).max():.1%}", conquer / ours, glmnet, glmnet / ours]


def polygenic(rows: int, columns: int, linkage: float = 0.6) -> tuple[Floats, Floats]:
    """Standardised genotypes, and a trait that owes half of its variance to every sixth variant."""
    rng = np.random.default_rng(2027)
    X = np.asfortranarray(genotypes(rng, rows, columns, linkage), float)
    X -= X.mean(axis=0)
    X /= X.std(axis=0)
    signal = X[:, ::6] @ rng.standard_normal(X[:, ::6].shape[1])
    return X, signal / signal.std() + rng.standard_normal(rows)


def cross_validation() -> Iterator[list[object]]:
    for rows, columns, linkage in ((5000, 4000, 0.6), (3000, 3000, 0.98), (10_000, 6000, 0.6)):
        X, y = polygenic(rows, columns, linkage)
        ours, model = in_python(partial(Regressor(penalty="lasso", alpha="cv").fit, X, y), 1)
        peer = in_r("glmnet", "cv.glmnet(X, y, nfolds = 5, nlambda = 50, lambda.min.ratio = 0.03)", "0", X=X, y=y)[0]
        yield [f"{rows:,} × {columns:,}", linkage, len(model.selected_), ours, peer, peer / ours]


def harder_work() -> Iterator[list[object]]:
    rng, (X, y) = np.random.default_rng(2027), polygenic(2000, 3000)
    tuned, path = partial(Regressor, alpha="cv"), partial(hr.quantile_path, n_jobs=THREADS[-1])
    shared = np.asfortranarray(X + 3 * rng.standard_normal((2000, 1)))
    zeros = np.maximum(y - np.quantile(y, 0.8), 0)
    rare = sparse.random_array((10_000, 3000), density=0.005, format="csc", rng=rng)
    trait = rare @ rng.standard_normal(3000) + rng.standard_normal(10_000)
    levels = path(rare, trait, alphas=1).alphas[0] * np.geomspace(1, 0.2, 20)
    calls = pl.Series(["AA", "AG", "GG"])
    text = pl.DataFrame({f"c{j}": calls.gather(column) for j, column in enumerate(genotypes(rng, 1000, 4000).T)})
    work: dict[str, Callable[[], Any]] = {
        "Cross-validated lasso, 2,000 × 3,000": lambda: tuned(penalty="lasso").fit(X, y),
        "The same with SCAD": lambda: tuned().fit(X, y),
        "The lasso with a right prior": lambda: tuned(penalty="lasso", prior=range(0, 1200, 6)).fit(X, y),
        "The lasso with all columns correlated at 0.9": lambda: tuned(penalty="lasso").fit(shared, y),
        "A path of 50 penalties, 2,000 × 3,000": lambda: path(X, y),
        "The same on a response with 80% zeros": lambda: path(X, zeros),
        "A path of 20 penalties, 10,000 × 3,000 with 0.5% nonzero": lambda: path(rare, trait, alphas=levels),
        "The default fit, 1,000 rows × 4,000 text columns": lambda: Regressor().fit(text, y[:1000]),
    }
    for name, call in work.items():
        time, fit = in_python(call, 1)
        yield [name, np.count_nonzero(fit.coef_ if hasattr(fit, "coef_") else fit.coef(-1)), time]


def single_fits() -> Iterator[list[object]]:
    from skglm import GeneralizedLinearEstimator
    from skglm.experimental import PDCD_WS, Pinball
    from skglm.penalties import WeightedL1
    from sklearn.linear_model import QuantileRegressor

    def with_intercept(model: Any, X: Floats, y: Floats) -> Floats:
        return np.r_[model.fit(X, y).intercept_, model.coef_]

    def skglm(X: Floats, y: Floats, alpha: float) -> Floats:
        penalty = WeightedL1(len(y) * alpha, np.r_[0, np.ones(X.shape[1])])
        model = GeneralizedLinearEstimator(Pinball(0.5), penalty, PDCD_WS(tol=1e-4))
        with warnings.catch_warnings(action="ignore"):
            return model.fit(np.c_[np.ones(len(y)), X], y).coef_

    skglm(*problem(50, 20, 2, 1.0, 0.1)[:2], 0.1)  # compiles it
    for shape in (PATHS[0], (5000, 200, 20, 0.3, 0.02)):
        X, y, alphas = problem(*shape)
        alpha, arrays = alphas[25], {"X": X, "y": y, "a": alphas[25:26]}
        ours = Regressor(penalty="lasso", alpha=alpha, standardize=False)
        lasso = "rq.fit.lasso(cbind(1, X), y, 0.5, lambda = c(0, rep(2 * nrow(X) * a, ncol(X))))"
        runs = {
            "hetreg": in_python(partial(with_intercept, ours, X, y)),
            "conquer": in_r("conquer", "conquer.reg(X, y, lambda = a, tau = 0.5)", "fit$coeff", **arrays),
            "quantreg": in_r("quantreg", lasso, "fit$coefficients", **arrays),
            "scikit-learn": in_python(partial(with_intercept, QuantileRegressor(alpha=alpha), X, y), 1),
            "skglm": in_python(partial(skglm, X, y, alpha), 1),
        }
        yield from compared(f"{shape[0]:,} × {shape[1]:,}, lasso", runs, partial(objectives, X, y, 0.5, alpha))
    rng = np.random.default_rng(2027)
    X = rng.standard_normal((1_000_000, 20))
    y = X.sum(axis=1) + rng.standard_t(3, len(X))
    runs = {
        "hetreg": in_python(partial(with_intercept, Regressor(0.8, penalty="none"), X, y)),
        "quantreg (pfn)": in_r("quantreg", "rq.fit.pfn(cbind(1, X), y, 0.8)", "fit$coefficients", X=X, y=y),
        "conquer": in_r("conquer", "conquer(X, y, 0.8)", "fit$coeff", X=X, y=y),
    }
    yield from compared("1,000,000 × 20, no penalty", runs, partial(objectives, X, y, 0.8, 0.0))


def compared(
    name: str, runs: dict[str, tuple[float, Any]], objective: Callable[[Any], Floats]
) -> Iterator[list[object]]:
    ours, best = runs["hetreg"][0], min(objective(fit)[0] for _, fit in runs.values())
    for solver, (time, fit) in runs.items():
        yield [name, solver, time, f"{objective(fit)[0] / best - 1:.0e}", time / ours]


TABLES = {
    "paths": (
        "A lasso path of 50 penalties at the median",
        ["Rows × columns", "Effects", "hetreg", "Excess", "conquer", "Excess", "Ratio", "glmnet", "Ratio"],
        paths,
    ),
    "cv": (
        "The cross-validated lasso on a polygenic trait",
        ["Rows × columns", "Linkage", "Effects", "hetreg", "cv.glmnet", "Ratio"],
        cross_validation,
    ),
    "fits": ("One fit", ["Problem", "Solver", "Seconds", "Excess", "Ratio"], single_fits),
    "harder": ("Harder work", ["Work", "Effects", "Seconds"], harder_work),
}

if __name__ == "__main__":
    for title, headers, measure in (TABLES[name] for name in sys.argv[1:] or TABLES):
        print_table(title, headers, measure())
