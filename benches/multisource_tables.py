"""The multi-source paper's simulation tables, with baselines.

Run as `python -m benches.multisource_tables [REPLICATES [FILE]]`.
FILE is an optional table of real data with the columns patient, cohort, age and sex, and features in the others.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl
from scipy import stats

from benches.common import print_table
from hetreg import MultiSourceQuantileRegressor, QuantileRegressor, read_table
from hetreg.simulate.multisource import NOISES, CohortStudy, cohort_study, influence_study
from tests.reference.multisource import check_loss

PAPER = {"spike_variance": 0.01, "slab_variance": 1, "specific_variance": 1, "scale_shape": 4, "scale_rate": 1}
PUBLISHED = {
    "constant": (
        [0.260, 0.202, 0.065, 0.297, 0.352],
        [0.217, 0.167, 0.053, 0.237, 0.295],
        [2.195, 1.962, 1.576, 2.274, 2.717],
    ),
    "equation22": (
        [0.236, 0.209, 0.061, 0.250, 0.308],
        [0.190, 0.172, 0.046, 0.200, 0.260],
        [2.191, 2.101, 1.546, 2.273, 2.544],
    ),
}
"""The ℓ1 errors of VB_SSL, LR_SSL and the lasso in Tables 1 and 2, for each noise."""
PUBLISHED_BOTH = [(0.270, 0.494), (0.175, 0.365), (0.057, 0.118), (0.304, 0.609), (0.282, 0.833)]
"""LR_SSL's shared and specific ℓ1 errors in Tables 3 and 4."""
PUBLISHED_COVERAGE = {
    0.3: [0.949, 0.947, 0.945, 0.941, 0.940],
    0.5: [0.958, 0.955, 0.941, 0.943, 0.942],
    0.7: [0.954, 0.948, 0.938, 0.944, 0.943],
}
"""LR_SSL in Table 5."""
SLOW_SHARE = 5
"""The cross-validated lasso is slow, so it gets one replicate in this many."""


def fit(study: CohortStudy, quantile: float = 0.5, **options: Any) -> MultiSourceQuantileRegressor:
    return MultiSourceQuantileRegressor(quantile, source="source", specific=study.specific, **options).fit(
        study.table, "y"
    )


def pooled(study: CohortStudy, columns: list[str], **options: Any) -> np.ndarray:
    """The shared effects of one quantile regression on `columns`, beside unpenalised effects for each source."""
    table = study.table
    own = [
        (table[z] * (table["source"] == s)).alias(f"{z} {s}")
        for s in table["source"].unique().sort()
        for z in study.specific
    ]
    model = QuantileRegressor(unpenalized=["source", *(column.name for column in own)], **options)
    effects = np.zeros(len(study.shared_effects))
    effects[: len(columns)] = model.fit(table[[*columns, "source"]].hstack(own), table["y"]).coef_[: len(columns)]
    return effects


def mean_over(replicates: int, measure: Callable[[int], Any]) -> list[float]:
    return np.mean([measure(seed) for seed in range(replicates)], axis=0).tolist()


def errors(spread: str, replicates: int) -> Iterator[list[object]]:
    for noise, *published in zip(NOISES, *PUBLISHED[spread], strict=True):

        def ours(seed: int, noise: str = noise) -> list[float]:
            study = cohort_study(noise=noise, spread=spread, seed=seed)
            cavi = (fit(study, method="cavi", hyperparameters=PAPER, correction=on) for on in (False, True))
            estimates = [model.coef_[:200] for model in (fit(study), *cavi)]
            estimates.append(pooled(study, study.signals, penalty="none"))
            found = estimates[0] != 0
            return [*np.abs(estimates - study.shared_effects).sum(axis=1), found[:5].mean(), found[5:].mean()]

        def lasso(seed: int, noise: str = noise) -> list[float]:
            study = cohort_study(noise=noise, spread=spread, seed=seed)
            estimates = pooled(study, study.table.columns[:200], penalty="lasso", alpha="cv")
            return [np.abs(estimates - study.shared_effects).sum()]

        search, plain, corrected, oracle, found, false = mean_over(replicates, ours)
        baseline = mean_over(max(1, replicates // SLOW_SHARE), lasso)[0]
        beside = (
            f"{own:.3f} ({theirs:.3f})" for own, theirs in zip((plain, corrected, baseline), published, strict=True)
        )
        yield [noise, f"{search:.3f}", f"{found:.3f}", f"{false:.4f}", *beside, f"{oracle:.3f}"]


def both_blocks(replicates: int) -> Iterator[list[object]]:
    for noise, published in zip(NOISES, PUBLISHED_BOTH, strict=True):

        def measure(seed: int, noise: str = noise) -> list[float]:
            study = cohort_study(specific=100, specific_signals=1, noise=noise, seed=seed)
            model = fit(study, select="both")
            specific, truth = model.specific_coef_, study.specific_effects
            shared_error = np.abs(model.coef_[:200] - study.shared_effects).sum()
            return [
                shared_error,
                np.abs(specific - truth).sum(),
                *(np.mean(specific[(truth != 0) == real] != 0) for real in (True, False)),
            ]

        *own, found, false = mean_over(replicates, measure)
        yield [
            noise,
            *(f"{a:.3f} ({b:.3f})" for a, b in zip(own, published, strict=True)),
            f"{found:.3f}",
            f"{false:.4f}",
        ]


def coverage(replicates: int, quantile: float, effects: slice, shift: float = 0, **design: Any) -> float:
    def measure(seed: int) -> list[float]:
        study = cohort_study(seed=seed, **design)
        truth = np.r_[study.shared_effects, study.specific_effects.ravel()] + shift
        table = fit(study, quantile).coefficients()
        return [np.mean(((table["lower"].to_numpy() <= truth) & (truth <= table["upper"].to_numpy()))[effects])]

    return mean_over(replicates, measure)[0]


def coverages(replicates: int) -> Iterator[list[object]]:
    for quantile, published in PUBLISHED_COVERAGE.items():
        own = (coverage(replicates, quantile, slice(5), noise=noise) for noise in NOISES)
        yield [quantile, *(f"{a:.3f} ({b:.3f})" for a, b in zip(own, published, strict=True))]


def hard_coverages(replicates: int) -> Iterator[list[object]]:
    many = {"sources": 100, "rows": 20}
    yield ["Shared effects at τ = 0.1", coverage(replicates, 0.1, slice(5))]
    yield [
        "The slope that also scales the noise, at τ = 0.1",
        coverage(replicates, 0.1, slice(1), stats.norm.ppf(0.1), spread="growing"),
    ]
    yield ["Shared effects, 100 sources of 20 rows", coverage(replicates, 0.5, slice(5), **many)]
    yield ["Specific effects, 100 sources of 20 rows", coverage(replicates, 0.5, slice(200, None), **many)]


def outliers(replicates: int) -> Iterator[list[object]]:
    for name, design in (
        ("Equation 23, trimodal", {}),
        ("Constant, normal", {"noise": "normal", "spread": "constant"}),
    ):

        def measure(seed: int, design: dict[str, Any] = design) -> list[float]:
            rates = []
            for study in (influence_study(case, seed=seed, **design) for case in (1, 2, 3, 4)):
                flagged = fit(study).influence()["flagged"].to_numpy()
                rates.append([flagged[list(study.outliers)].mean(), np.delete(flagged, study.outliers).mean()])
            return np.mean(rates, axis=0)

        yield [name, *mean_over(replicates, measure)]


def crowds(replicates: int) -> Iterator[list[object]]:
    signs = np.random.default_rng(0).choice([-1.0, 1.0], 60)
    spaced = np.kron(signs, np.arange(20) == 0)
    designs = {
        "±1, apart": spaced,
        "±0.5, apart": spaced / 2,
        "±0.3, apart": spaced * 0.3,
        "±1, in neighbouring columns": signs,
        "±1, alternating in neighbouring columns": np.tile([1.0, -1.0], 30),
    }
    for name, effects in designs.items():

        def measure(seed: int, effects: Any = effects) -> list[float]:
            study = cohort_study(features=2000, effects=effects, seed=seed)
            selected = set(fit(study).selected_)
            return [
                selected >= set(study.signals),
                len(selected & set(study.signals)),
                len(selected - set(study.signals)),
            ]

        yield [name, *mean_over(replicates, measure)]


def cross_validation(path: str) -> Iterator[list[object]]:
    table = read_table(path).drop("patient")
    fold = pl.Series(np.random.default_rng(0).permutation(table.height) % 5)
    for quantile in (0.3, 0.5, 0.7):
        models = (
            MultiSourceQuantileRegressor(quantile, source="cohort", specific=["sex"]),
            QuantileRegressor(quantile, penalty="lasso", alpha="cv", unpenalized=["cohort", "sex"]),
        )
        losses = np.zeros(2)
        for train, test in ((table.filter(fold != k), table.filter(fold == k)) for k in range(5)):
            losses += [
                check_loss(test["age"].to_numpy() - m.fit(train, "age").predict(test), quantile).sum() for m in models
            ]
        yield [quantile, len(models[0].fit(table, "age").selected_), *(f"{loss / table.height:.3f}" for loss in losses)]


def main(replicates: int = 200, real_data: str | None = None) -> None:
    print(f"{replicates} replicates; the lasso has {max(1, replicates // SLOW_SHARE)}. In brackets: the paper.")
    headers = ["Noise", "search", "TPR", "FPR", "cavi (VB_SSL)", "cavi, corrected (LR_SSL)", "Lasso", "Oracle"]
    print_table("Table 1: ℓ1 error with constant noise", headers, errors("constant", replicates))
    print_table("Table 2: ℓ1 error with the noise of equation 22", headers, errors("equation22", replicates))
    headers = ["Noise", "Shared ℓ1 (LR_SSL)", "Specific ℓ1 (LR_SSL)", "Specific TPR", "Specific FPR"]
    print_table("Tables 3 and 4: selection in both blocks", headers, both_blocks(replicates))
    print_table("Table 5: coverage of the nonzero effects (LR_SSL)", ["Quantile", *NOISES], coverages(replicates))
    print_table("Coverage in harder cases", ["Effects", "Coverage"], hard_coverages(replicates))
    print_table("Simulation 2: rows flagged", ["Noise", "Planted", "Clean"], outliers(replicates))
    headers = ["Effects", "Runs that find all", "Found", "False picks"]
    print_table("Sixty effects among 2,000 columns", headers, crowds(replicates))
    if real_data is not None:
        print_table(
            "Five-fold check loss", ["Quantile", "Selected", "Multi-source", "Lasso"], cross_validation(real_data)
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *sys.argv[2:3])
