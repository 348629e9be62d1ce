"""Quantile regression beside conquer, quantreg, scikit-learn and skglm, with each one's distance from the optimum.

Needs R with conquer and quantreg (Debian: r-cran-conquer, r-cran-quantreg). Each peer runs on one thread and on all,
and the faster counts. The optimum is hetreg's, which its duality gap certifies.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import hetreg as hr
from benches.common import peer_seconds, print_table, r_seconds, seconds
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
    result = fit()  # the first call also compiles skglm
    return peer_seconds(lambda _: fit(), runs), result


def paths() -> Iterator[list[object]]:
    for shape in [*PATHS, DENSE_PATH]:
        X, y, alphas = problem(*shape)
        peer, fits = in_r("conquer", "conquer.reg(X, y, lambda = a, tau = 0.5)", "fit$coeff", X=X, y=y, a=alphas)
        theirs, best = objectives(X, y, 0.5, alphas, fits.reshape(50, -1)[::-1]), None
        for solver in ("auto", "cd") if shape == DENSE_PATH else ("auto",):
            solve = partial(hr.quantile_path, X, y, alphas=alphas, standardize=False, solver=solver)
            path, ours = solve(), seconds(solve)
            reached = objectives(X, y, 0.5, alphas, [np.r_[path.intercepts[i], path.coef(i)] for i in range(50)])
            best = reached if best is None else best
            excess = path.duality_gaps.max() if solver == "auto" else (reached / best - 1).max()
            name = f"{shape[0]:,} × {shape[1]:,}" + (', `solver="cd"`' if solver == "cd" else "")
            size = np.count_nonzero(path.coef(49))
            yield [name, size, ours, f"{excess:.0e}", peer, f"{(theirs / best - 1).max():.1%}", peer / ours]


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

    for shape in (PATHS[0], (5000, 200, 20, 0.3, 0.02)):
        X, y, alphas = problem(*shape)
        alpha, arrays = alphas[25], {"X": X, "y": y, "a": alphas[25:26]}
        ours = hr.QuantileRegressor(penalty="lasso", alpha=alpha, standardize=False)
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
        "hetreg": in_python(partial(with_intercept, hr.QuantileRegressor(0.8, penalty="none"), X, y)),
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


def main() -> None:
    headers = ["Rows × columns", "Last size", "hetreg, s", "Excess", "conquer, s", "Excess", "Times faster"]
    print_table("A lasso path of 50 penalties at the median", headers, paths())
    print_table("One fit", ["Problem", "Solver", "Seconds", "Excess", "Time over hetreg's"], single_fits())


if __name__ == "__main__":
    main()
