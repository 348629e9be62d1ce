"""The designs of "Information-incorporated sparse hierarchical cancer heterogeneity analysis"."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from hetreg._util.arrays import Floats, Integers
from hetreg.errors import InputError, require_choice
from hetreg.simulate.features import autoregressive, numbered

ROUGH_COLUMNS = 3
ACTIVE_COLUMNS = 4
NOISE_SCALE = 0.5
CORRELATIONS = {"ar1": 0.3, "ar2": 0.7, "banded": 0.5}
PRIORS = {"right": (0, 1, 2, 3), "mostly right": (0, 1, 2, 4), "half right": (0, 1, 4, 5), "mostly wrong": (0, 4, 5, 6)}
"""The paper's sets S1 to S4."""


@dataclass
class SubgroupStudy:
    table: pl.DataFrame
    """The rough columns x0, x1, x2, the sparse columns z0, z1, …, `group` ("A" or "B") and `y`."""
    rough: list[str]
    labels: Integers
    """Each row's true subgroup."""
    rough_effects: Floats
    """subgroups × rough columns."""
    sparse_effects: Floats
    """subgroups × sparse columns."""
    priors: dict[str, list[str]]
    """The paper's four priors, from "right" to "mostly wrong"."""


def subgroup_study(
    n: int = 120,
    p: int = 12,
    *,
    correlation: str = "ar1",
    signal: float = 1.0,
    strengths: Sequence[float] = (0.5, 2.0),
    shares: Sequence[float] | None = None,
    noise: str = "normal",
    seed: int = 0,
) -> SubgroupStudy:
    """Two rough groups with opposite effects, each with one subgroup for every entry of `strengths`.

    In group A the rough columns have the effect `signal` (μ), and z0 to z3 have `signal` times the subgroup's strength.
    `correlation` is the paper's "ar1" (0.3), "ar2" (0.7) or "banded". `shares` are the subgroups' relative sizes, group
    A's first; the paper's imbalanced design has (0.2, 0.2, 0.3, 0.3). `noise` is "normal", "t3", "skewed" or
    "heteroscedastic". With one strength there are no subgroups to find.
    """
    require_choice("correlation", correlation, CORRELATIONS)
    require_choice("noise", noise, ("normal", "t3", "skewed", "heteroscedastic"))
    signs = np.repeat([signal, -signal], len(strengths))
    sizes = np.ones(len(signs)) if shares is None else np.asarray(shares, float)
    if p < ACTIVE_COLUMNS or n < 1 or not len(signs):
        raise InputError(f"the design needs a row, a strength and p of {ACTIVE_COLUMNS} or more")
    if sizes.shape != signs.shape or not (sizes > 0).all():
        raise InputError(f"shares must be {len(signs)} positive numbers, one for each subgroup of both groups")
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.searchsorted(np.cumsum(sizes) / sizes.sum(), (np.arange(n) + 0.5) / n))
    rough = np.sqrt(0.7) * rng.standard_normal((n, ROUGH_COLUMNS)) + np.sqrt(0.3) * rng.standard_normal((n, 1))
    if correlation == "banded":
        draws = rng.standard_normal((n, p + 1))
        sparse = (draws[:, 1:] + draws[:, :-1]) * np.sqrt(CORRELATIONS[correlation])
    else:
        sparse = autoregressive(rng, n, p, CORRELATIONS[correlation])
    rough_effects = np.outer(signs, np.ones(ROUGH_COLUMNS))
    sparse_effects = np.outer(signs * np.tile(strengths, 2), np.arange(p) < ACTIVE_COLUMNS) + 0.0
    y = signs[labels] * rough.sum(axis=1) + sparse_effects[labels, 0] * sparse[:, :ACTIVE_COLUMNS].sum(axis=1)
    y += NOISE_SCALE * _errors(rng, noise, sparse[:, 0])
    group = pl.Series("group", ["A", "B"]).gather(labels // len(strengths))
    table = numbered("x", rough).hstack(numbered("z", sparse)).hstack([group, pl.Series("y", y)])
    priors = {name: [f"z{column}" for column in columns if column < p] for name, columns in PRIORS.items()}
    return SubgroupStudy(table, table.columns[:ROUGH_COLUMNS], labels, rough_effects, sparse_effects, priors)


def _errors(rng: np.random.Generator, noise: str, driver: Floats) -> Floats:
    if noise == "t3":
        return rng.standard_t(3, len(driver)) / 3**0.5
    if noise == "skewed":
        return rng.exponential(size=len(driver)) - 1
    return rng.standard_normal(len(driver)) * (np.exp(driver / 2) if noise == "heteroscedastic" else 1)
