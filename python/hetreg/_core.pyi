from typing import Any, TypeAlias, TypedDict, final

import numpy as np
from numpy.typing import NDArray

from hetreg._util.arrays import Floats, Integers
from hetreg._util.runtime import Run
from hetreg.data.genotypes import Packed
from hetreg.data.matrix import Matrix
from hetreg.data.problem import Problem, Tuning

__version__: str

# Checks of input
def largest_magnitude(values: Floats) -> float: ...
def dependent_columns(matrix: Floats) -> list[int]: ...

# Products with a matrix
def matrix_times(matrix: Matrix, columns: Integers, effects: Floats, run: Run) -> Floats: ...

# Genetics
class VariantStatistics(TypedDict):
    means: Floats
    squares: Floats
    missing: Integers
    equilibrium_p_values: Floats

class Components(TypedDict):
    eigenvalues: Floats
    scores: Floats

def check_genotypes(genotypes: Packed) -> None: ...
def genotype_dosages(genotypes: Packed, run: Run) -> Floats: ...
def genotype_statistics(genotypes: Packed, equilibrium: bool, run: Run) -> VariantStatistics: ...
def genotype_components(genotypes: Packed, count: int, run: Run) -> Components: ...
def genotype_scan(genotypes: Packed, covariates: Floats, outcomes: Floats, run: Run) -> list[Floats]: ...
def clump(
    matrix: Matrix, ranked: Integers, chromosomes: Integers, places: Integers, reach: int, r2: float, run: Run
) -> list[int]: ...

# Quantile regression
def quantile_fit(problem: Problem, tuning: Tuning, run: Run) -> dict[str, Any]: ...
def quantile_path(
    problem: Problem, level: float, alphas: list[float], relative: bool, run: Run
) -> list[dict[str, Any]]: ...
def quantile_rank_scores(problem: Problem, level: float, run: Run) -> tuple[list[float], list[bool]]: ...

# Several cohorts
class CohortFit(TypedDict):
    intercepts: Floats
    estimates: Floats
    predictive: tuple[Floats, Floats] | None
    estimable: NDArray[np.bool_]
    probabilities: Floats
    if_added: Floats
    errors: Floats
    active: list[int]
    alternatives: list[tuple[int, int, float]]
    scales: Floats
    residuals: Floats
    fitted_sds: Floats
    case_influence: Floats
    prior_influence: Floats
    source_influence: Floats
    elbo: Floats
    converged: bool

def multisource_fit(matrix: Matrix, response: Floats, cohort: Integers, settings: Any, run: Run) -> list[CohortFit]: ...

# Subgroups
def fit_subgroups(
    run: Run, matrix: Floats, response: Floats, groups: list[Integers], plan: Any
) -> list[dict[str, Any]]: ...
def admm_bytes(rows: int, rough: int, sparse: int) -> float: ...

@final
class FusionProblem:
    def __new__(
        cls,
        design: Floats,
        response: Floats,
        rough: int,
        start: tuple[Integers, Floats],
        levels: tuple[str, float, float],
    ) -> FusionProblem: ...
    def solve(self, run: Run, solver: str) -> tuple[list[int], list[list[float]], bool]: ...
    def iterate(self, run: Run, iterations: int) -> tuple[list[float], list[float]]: ...

# Spatial networks
_Expression: TypeAlias = Floats | tuple[Integers, NDArray[np.int32], Floats, int]

class Network(TypedDict):
    field: Integers
    genes: Integers
    probability: Floats
    summary: Floats
    coefficients: Floats
    adjustments: list[tuple[int, int, NDArray[np.bool_]] | None]
    density: float
    local_correlation: float
    global_correlation: float
    rounds: int
    converged: bool

def network_reassign_types(
    matrix: _Expression, cells: Integers, labels: Integers, depths: Floats | None, run: Run
) -> Integers: ...
def network_fit(tissue: Any, settings: Any, run: Run) -> Network: ...
def network_basis(x: Floats, y: Floats, basis: str) -> Floats: ...
