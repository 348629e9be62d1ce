"""The simulations of "Identifying Genetic Variants for Obesity Incorporating Prior Insights", beside its tables."""

import sys
from collections.abc import Iterator

import numpy as np
from scipy.special import stdtr

import hetreg as hr
from benches.common import THREADS, print_table
from hetreg._util.arrays import Flags
from hetreg.simulate.quantile import PriorStudy

SCENARIOS = ("S1", "S2", "S3", "S4")
PUBLISHED = {
    (2000, 0.1): [(9.83, 8.165), (9.50, 0.18), (9.50, 0.28), (9.37, 0.67), (9.83, 8.17)],
    (2000, 0.5): [(10.0, 1.01), (10.0, 0.03), (10.0, 2.46), (10.0, 0.00), (10.0, 0.00)],
    (2000, 0.9): [(10.0, 2.23), (10.0, 0.24), (10.0, 0.27), (10.0, 0.27), (10.0, 0.98)],
    (100_000, 0.1): [(6.67, 12.82), (9.69, 4.30), (9.67, 7.08), (6.78, 1.73), (6.67, 12.82)],
    (100_000, 0.5): [(8.81, 3.75), (8.73, 1.30), (8.74, 1.30), (8.73, 1.33), (8.81, 3.75)],
    (100_000, 0.9): [(7.91, 9.01), (9.88, 0.34), (9.86, 3.31), (8.75, 3.08), (7.91, 9.01)],
}
"""Tables 3 and 4: true and false positives without a prior and under S1 to S4, over 200 replicates."""


def picks(study: PriorStudy, quantile: float, prior: list[int] | None = None, trusted: bool = False) -> Flags:
    """What is selected with the prior as a prior or, if it is `trusted`, left unpenalised."""
    free = [*study.covariates, *(prior or [])] if trusted else study.covariates
    model = hr.QuantileRegressor(quantile, prior=None if trusted else prior, unpenalized=free, n_jobs=THREADS[-1])
    return model.fit(study.X, study.y).coef_ != 0


def marginal_picks(study: PriorStudy) -> Flags:
    """The one-column-at-a-time baseline: correlation with the response, at a Bonferroni 5%."""
    X, y = study.X - study.X.mean(axis=0), study.y - study.y.mean()
    r = y @ X / np.sqrt((y @ y) * np.einsum("ij,ij->j", X, X))
    return 2 * stdtr(len(y) - 2, -abs(r) * np.sqrt((len(y) - 2) / (1 - r * r))) < 0.05 / len(r)


def counts(study: PriorStudy, chosen: Flags) -> tuple[float, float, float]:
    """True positives, false positives and F1, among the columns that are not covariates."""
    chosen, truth = np.delete(chosen, study.covariates), np.delete(study.effects != 0, study.covariates)
    hits = (chosen & truth).sum()
    return hits, chosen.sum() - hits, 2 * hits / (chosen.sum() + truth.sum())


def mimic(replicates: int) -> Iterator[list[object]]:
    for columns, runs in ((2000, replicates), (100_000, max(1, replicates // 10))):
        results: dict[float, list[object]] = {0.1: [], 0.5: [], 0.9: []}
        for seed in range(runs):
            study = hr.simulate.prior_study("genotypes", p=columns, seed=seed)
            for quantile, rows in results.items():
                rows.append(
                    [counts(study, picks(study, quantile, study.priors.get(name))) for name in ("", *SCENARIOS)]
                )
        for quantile, rows in results.items():
            pairs = zip(np.mean(rows, axis=0), PUBLISHED[columns, quantile], strict=True)
            yield [
                f"{columns:,}",
                quantile,
                runs,
                *(f"{a:.1f}, {b:.1f} ({c:.1f}, {d:.1f})" for (a, b, _), (c, d) in pairs),
            ]


def examples(replicates: int) -> Iterator[list[object]]:
    for design in ("cauchy", "heteroscedastic", "genotypes"):
        for quantile in (0.5, 0.8, 0.9):
            scores = []
            for seed in range(replicates):
                study = hr.simulate.prior_study(design, quantile, seed=seed)
                chosen = [marginal_picks(study), picks(study, quantile)]
                chosen += [
                    picks(study, quantile, study.priors[s], trusted) for s in SCENARIOS for trusted in (False, True)
                ]
                scores.append([counts(study, each)[2] for each in chosen])
            marginal, alone, *rest = np.mean(scores, axis=0)
            pairs = [f"{fused:.2f} / {trusted:.2f}" for fused, trusted in np.reshape(rest, (4, 2))]
            yield [design, quantile, f"{marginal:.2f}", f"{alone:.2f}", *pairs]


def main(replicates: int = 50) -> None:
    headers = ["Variants", "Quantile", "Replicates", "No prior", *SCENARIOS]
    print_table("True and false positives, with the paper's in brackets", headers, mimic(replicates))
    headers = ["Design", "Quantile", "Marginal", "No prior", *SCENARIOS]
    print_table(f"F1 over {replicates} replicates: prior tested / prior trusted", headers, examples(replicates))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
