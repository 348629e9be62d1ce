"""Error rates of the multi-source model on awkward tables: `python -m benches.multisource_error_rates [REPLICATES]`."""

import sys
from dataclasses import dataclass

import numpy as np
import polars as pl

from benches.common import print_table
from hetreg import MultiSourceQuantileRegressor
from hetreg.simulate.features import numbered

ROWS, CANDIDATES = 600, 20
COMPARED = [0.25, 0.5, 0.9]


@dataclass(frozen=True)
class Design:
    """An exposure with one `effect` in all sources, beside candidates without any."""

    quantile: float = 0.5
    sources: int = 3
    effect: float = 0.5
    noise: str = "normal"
    exposed: int | None = None
    """The rows of a rare category; otherwise the exposure is normal."""
    clusters: int | None = None
    random_slopes: bool = False
    weighted: bool = False
    censored: float = 0
    confounding: float = 0
    """The effect of a candidate whose correlation with the exposure is 0.8."""
    skewed_exposure: bool = False
    rounded_from: float | None = None
    """The median of the unexposed rows before the response is rounded to whole numbers."""

    @property
    def truth(self) -> float:
        start = self.rounded_from
        return self.effect if start is None else round(start + self.effect) - round(start)

    @property
    def is_parallel(self) -> bool:
        """Whether the exposure has the same effect at all quantiles."""
        return (
            self.noise not in ("uneven", "exposed", "proportional") and not self.random_slopes and not self.rounded_from
        )


DESIGNS = {
    "Normal noise": Design(),
    "At the 0.9 quantile": Design(0.9),
    "Skewed noise, at 0.9": Design(0.9, noise="skewed"),
    "Noise that grows with the exposure": Design(noise="uneven"),
    "Noise in proportion to a log-normal exposure": Design(noise="proportional", skewed_exposure=True),
    "The same in 12 sources": Design(noise="proportional", skewed_exposure=True, sources=12),
    "30 sources of 20 rows": Design(sources=30),
    "24 exposed rows": Design(exposed=24),
    "60 exposed rows with three times the noise": Design(exposed=60, noise="exposed"),
    "90 exposed rows, at 0.9": Design(0.9, exposed=90),
    "6 exposed rows": Design(exposed=6),
    "A weak confounder among the candidates": Design(confounding=0.15),
    "Log-normal weights": Design(weighted=True),
    "100 patients with 6 visits": Design(clusters=100),
    "The same, each with a slope of their own": Design(clusters=100, random_slopes=True),
    "15 families of 40": Design(clusters=15),
    "40% below a detection limit": Design(censored=0.4),
    "Ratings from 1 to 4, no effect": Design(effect=0, noise="ratings"),
    "Counts, no effect": Design(effect=0, noise="counts"),
    "Whole numbers, half a step that leaves the median": Design(exposed=300, rounded_from=2.75),
    "Whole numbers, half a step that just moves it": Design(exposed=300, rounded_from=2.45),
}


def noise_of(kind: str, exposure: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    draws = {
        "normal": lambda: rng.normal(size=ROWS),
        "skewed": lambda: rng.lognormal(size=ROWS),
        "uneven": lambda: np.exp(0.6 * exposure) * rng.standard_t(4, ROWS),
        "exposed": lambda: (1 + 2 * exposure) * rng.normal(size=ROWS),
        "proportional": lambda: (0.3 + exposure) * rng.normal(size=ROWS),
        "ratings": lambda: rng.integers(1, 5, ROWS),
        "counts": lambda: rng.poisson(rng.uniform(1, 6), ROWS),
    }
    return 1.0 * draws[kind]()


def fit(design: Design, quantile: float | list[float], seed: int) -> MultiSourceQuantileRegressor:
    rng, units = np.random.default_rng(seed), design.clusters or ROWS
    unit = np.arange(ROWS) % units
    X = rng.normal(size=(units, CANDIDATES))[unit]
    exposure = rng.normal(size=ROWS) if design.random_slopes else rng.normal(size=units)[unit]
    if design.exposed:
        exposure = 1.0 * (np.arange(ROWS) < design.exposed)
    if design.skewed_exposure:
        exposure = np.exp(exposure)
    if design.confounding:
        X[:, 0] = 0.8 * exposure + 0.6 * X[:, 0]
    y = design.effect * exposure + design.confounding * X[:, 0] + noise_of(design.noise, exposure, rng)
    if design.clusters:
        y += rng.normal(size=units)[unit] * (exposure if design.random_slopes else 1)
    if design.rounded_from:
        y = np.round(design.rounded_from + y)
    table = numbered("x", X).with_columns(exposure=exposure, source=unit % design.sources)
    model = MultiSourceQuantileRegressor(
        quantile,
        source="source",
        unpenalized=["exposure"],
        cluster=unit if design.clusters else None,
        lower_limit=np.quantile(y, design.censored) if design.censored else None,
        n_jobs=1,
    )
    return model.fit(table, y, rng.lognormal(size=ROWS) if design.weighted else None)


def rates(name: str, replicates: int) -> list[object]:
    design, outcomes = DESIGNS[name], []
    for seed in range(replicates):
        model = fit(design, design.quantile, seed)
        exposure = model.coefficients().head(1)
        holds = pl.lit(design.truth).is_between("lower", "upper").mean()
        outcomes.append(
            [
                exposure.select(holds).item(),
                model.by_source().filter(term="exposure").select(holds).item(),
                (exposure["p_heterogeneity"] < 0.05).mean(),
                (model.influence("source")["p_nominal"] < 0.05).mean(),
                (fit(design, COMPARED, seed).compare_quantiles().head(1)["p_value"] < 0.05).mean()
                if design.is_parallel
                else None,
                len(set(model.selected_) - {"x0"} if design.confounding else model.selected_),
            ]
        )
    means = pl.DataFrame(np.array(outcomes, float), nan_to_null=True).mean().row(0)
    return [name, *("–" if mean is None else f"{mean:.3f}" for mean in means)]


def main(replicates: int = 400) -> None:
    headers = [
        "Design",
        "Coverage",
        "In each source",
        "Heterogeneity",
        "Source's influence",
        "Across quantiles",
        "False picks",
    ]
    print_table(f"Error rates in {replicates} replicates", headers, (rates(name, replicates) for name in DESIGNS))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
