"""What the core's quantile solver is given."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hetreg._util.arrays import Floats
from hetreg._util.memory import memory_limit
from hetreg.serving.schema import is_sparse


def core_matrix(matrix: Any) -> Any:
    """A dense or sparse matrix in the form that the core reads."""
    if is_sparse(matrix):
        return matrix.shape[0], matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data
    return matrix


@dataclass
class Problem:
    matrix: Any
    """A `core_matrix`, or packed genotypes with their covariates."""
    response: Floats
    weights: Floats | None
    penalty_factors: Floats
    penalty: str
    standardize: bool = True
    solver: str = "auto"
    memory: float = field(default_factory=memory_limit)


@dataclass
class Tuning:
    quantiles: list[float]
    alpha: float | str
    null_entries: float | None
    folds: int
    prior_columns: list[int]
    prior_scores: list[Floats]
    """One for each quantile, if the prior brings effects or a model."""
    prior_weights: list[float]
    seed: int
