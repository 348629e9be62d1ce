"""What the core's quantile solver is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from hetreg._util.arrays import Floats, Integers
from hetreg.data.matrix import Matrix


@dataclass
class Problem:
    matrix: Matrix
    response: Floats
    weights: Floats | None
    penalty_factors: Floats
    penalty: str
    standardize: bool = True
    solver: str = "auto"
    clusters: Integers | None = None
    limits: tuple[float, float] = (-inf, inf)
    levels: Sequence[tuple[int, int]] = ()
    """The first and the end of the terms of each text column whose levels are to be tested together."""


@dataclass
class Grid:
    quantile: float
    alphas: list[float]
    relative: bool
    """Whether `alphas` are shares of the least that selects nothing."""


@dataclass
class Tuning:
    quantiles: list[float]
    alpha: float | str
    null_entries: float | None
    folds: int
    prior_columns: list[int]
    prior_scores: list[Floats]
    """One for each quantile, if the prior brings effects or a model."""
    prior_weight: float | None
    """None to let the data choose."""
    seed: int
    shifts: bool = True
    """Whether held-out rows may move the intercepts."""
