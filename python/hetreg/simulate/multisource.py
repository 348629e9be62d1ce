"""The designs of "Low-Rank Variational Correction Estimation for Multi-Source Heterogeneous Quantile Linear
Regression Models"."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from hetreg._util.arrays import Floats
from hetreg.errors import InputError, require_choice
from hetreg.simulate.features import autoregressive, numbered

Noise = Callable[[np.random.Generator, int], Floats]


def _mixture(shares: list[float], means: list[float], sds: list[float]) -> Noise:
    def draw(rng: np.random.Generator, rows: int) -> Floats:
        component = rng.choice(len(shares), rows, p=shares)
        return rng.normal(np.take(means, component), np.take(sds, component))

    return draw


NOISES: dict[str, Noise] = {
    "normal": lambda rng, rows: rng.standard_normal(rows),
    "skewed": _mixture([0.75, 0.25], [-0.43, 1.07], [1, 1 / 3]),
    "trimodal": _mixture([0.45, 0.45, 0.1], [-1.2, 1.2, 0], [0.6, 0.6, 0.25]),
    "laplace": lambda rng, rows: rng.laplace(size=rows),
    "t2": lambda rng, rows: rng.standard_t(2, rows),
}
"""The paper's errors 1 to 5."""
_NOISE_COLUMN = {"equation22": 1, "equation23": -1, "growing": 0}


@dataclass(frozen=True)
class CohortStudy:
    table: pl.DataFrame
    """The shared candidates x0, x1, …, the specific columns z0, z1, …, `source` and `y`."""
    shared_effects: Floats
    """θ, for each x column."""
    specific_effects: Floats
    """β, as sources × z columns."""
    outliers: tuple[int, ...] = ()
    """The rows, from 0, whose response was moved."""

    @property
    def specific(self) -> list[str]:
        """The names of the z columns."""
        return [f"z{number}" for number in range(self.specific_effects.shape[1])]

    @property
    def signals(self) -> list[str]:
        """The names of the x columns that shift the response."""
        return [f"x{number}" for number in np.flatnonzero(self.shared_effects)]


def cohort_study(
    *,
    sources: int = 5,
    rows: int | Sequence[int] = 100,
    features: int = 200,
    specific: int = 5,
    effects: Sequence[float] = (-1, 2, 1, -2, 1),
    specific_signals: int | None = None,
    noise: str = "normal",
    spread: str = "constant",
    seed: int = 0,
) -> CohortStudy:
    """Simulation 1: neighbouring columns correlate at 0.5, and each specific effect in source k is log k.

    Parameters
    ----------
    sources
        The number of sources, labelled cohort1, cohort2, …, with leading zeros from ten sources on.
    rows
        The rows in each source; a list gives one number for each, and overrides `sources`.
    features
        The number of shared candidates.
    specific
        The number of specific columns.
    effects
        The shared effects of the first columns. The others have none.
    specific_signals
        Give only this many specific columns an effect, of log(k + 1). The paper's Tables 3 and 4
        have 1.
    noise
        "normal", "skewed", "trimodal", "laplace" or "t2".
    spread
        "constant", or one of three ways in which the noise varies. "equation22" replaces x0 by its square
        plus 0.5 and multiplies the noise by 1 + x1. "equation23" makes that replacement for the k-th x column in
        the k-th source, and multiplies the noise by 1 plus the last. Those factors change sign, so only the
        median is linear. "growing" makes the replacement for x0 and multiplies by 1 + x0: then every quantile is
        linear, and x0's effect on one exceeds its `shared_effects` by that quantile of the noise.
    seed
        Seed of the random numbers.
    """
    require_choice("noise", noise, NOISES)
    require_choice("spread", spread, ("constant", *_NOISE_COLUMN))
    sizes = np.full(sources, rows) if np.ndim(rows) == 0 else np.asarray(rows)
    if features < max(len(effects), len(sizes) if spread == "equation23" else 1 + (spread == "equation22")):
        raise InputError(f"{features} features are too few for these effects and sources; ask for more")
    rng, source = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    X, Z = autoregressive(rng, len(source), features), autoregressive(rng, len(source), specific)
    errors = NOISES[noise](rng, len(source))
    if spread != "constant":
        cells = np.arange(len(source)), source * (spread == "equation23")
        X[cells] = X[cells] ** 2 + 0.5
        errors *= 1 + X[:, _NOISE_COLUMN[spread]]
    theta = np.zeros(features)
    theta[: len(effects)] = effects
    beta = np.zeros((len(sizes), specific))
    beta[:, :specific_signals] = np.log(np.arange(len(sizes)) + (1 if specific_signals is None else 2))[:, None]
    labels = pl.Series([f"cohort{number + 1:0{len(str(len(sizes)))}}" for number in range(len(sizes))]).gather(source)
    table = numbered("x", X).hstack(numbered("z", Z).get_columns())
    return CohortStudy(
        table.with_columns(source=labels, y=X @ theta + (Z * beta[source]).sum(axis=1) + errors), theta, beta
    )


def influence_study(
    case: int = 1, *, noise: str = "trimodal", spread: str = "equation23", seed: int = 0
) -> CohortStudy:
    """Simulation 2: two sources of 100 rows and 500 candidates, with three responses moved by 5.

    In case 1 all three move up, and in case 2 the second moves down. Case 3 is case 1 with 0.2 added to every
    response, and case 4 makes the changes of case 3 in the first source alone.
    """
    if case not in (1, 2, 3, 4):
        raise InputError(f"case must be 1, 2, 3 or 4, not {case!r}")
    study = cohort_study(sources=2, features=500, noise=noise, spread=spread, seed=seed)
    shifts = np.full(200, 0.2 if case > 2 else 0.0)
    shifts[[24, 74, 149]] += [5, -5 if case == 2 else 5, 5]
    if case == 4:
        shifts[100:] = 0
    outliers = (24, 74) if case == 4 else (24, 74, 149)
    return replace(study, table=study.table.with_columns(y=pl.col("y") + shifts), outliers=outliers)
