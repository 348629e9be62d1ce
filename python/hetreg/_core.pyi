from collections.abc import Callable
from os import PathLike
from typing import Any, TypeAlias, TypedDict, final

import numpy as np
from numpy.typing import NDArray

from hetreg._util.arrays import Floats, Integers
from hetreg._util.runtime import Run
from hetreg.data.matrix import Matrix
from hetreg.data.problem import Grid, Problem, Tuning
from hetreg.data.storage import Copies, Packed

__version__: str

# Checks of input
def largest_magnitude(values: Floats) -> float: ...
def column_ranges(matrix: Floats) -> Floats: ...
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
    loadings: Floats

class VariantSums(TypedDict):
    copies: Floats
    gaps: Floats

class VcfReader:
    def __init__(self, path: PathLike[str]) -> None: ...
    def read(self, offsets: Integers, alleles: Integers, copies: Copies, is_stopped: Callable[[], bool]) -> None: ...

def vcf_list(path: PathLike[str], run: Run) -> tuple[list[str], bytes, bool]: ...
def genotype_encode(copies: Copies, samples: Integers | None, target: Any) -> tuple[int | None, bool]: ...
def genotype_missing_by_sample(genotypes: Packed, run: Run) -> Integers: ...
def check_genotypes(genotypes: Packed) -> None: ...
def genotype_dosages(genotypes: Packed, run: Run) -> Floats: ...
def genotype_statistics(genotypes: Packed, equilibrium: bool, run: Run) -> VariantStatistics: ...
def genotype_components(genotypes: Packed, count: int, run: Run) -> Components: ...
def genotype_sums(genotypes: Packed, per_copy: Floats, per_gap: Floats, run: Run) -> VariantSums: ...
def clump(
    matrix: Matrix, ranked: Integers, chromosomes: Integers, places: Integers, reach: int, r2: float, run: Run
) -> list[int]: ...

# The polygenic model, the scan and fine-mapping
class Heritability(TypedDict):
    estimate: float
    std_error: float
    mixed: bool

class RidgeFits(TypedDict):
    heritability: Heritability
    effects: Floats
    fitted: Floats
    means: Floats
    response: Floats

@final
class NullModel:
    def __new__(cls, bytes: bytes) -> NullModel: ...
    def heritabilities(self) -> list[Heritability | None]: ...

class VariantTests(TypedDict):
    samples: Floats
    frequencies: Floats
    too_rare: NDArray[np.bool_]
    effects: Floats
    std_errors: Floats
    p_values: Floats
    student_p: Floats
    combined_p: Floats
    heterogeneity_p: Floats
    overall_p: Floats

class Signal(TypedDict):
    probability: float
    columns: Integers
    members: NDArray[np.bool_]
    correlations: Floats
    z: Floats
    probabilities: Floats
    effects: Floats
    std_errors: Floats

class QuantileSignals(TypedDict):
    signals: list[Signal]
    enrichment: float
    complete: bool

class FineMapping(TypedDict):
    heritability: Heritability | None
    quantiles: list[QuantileSignals]

def polygenic_ridge(
    background: Any, covariates: Floats, response: Floats, ridges: list[Any], run: Run
) -> RidgeFits: ...
def scan_fit_null(
    covariates: Floats, responses: Floats, quantiles: list[float], background: Any, run: Run
) -> NullModel: ...
def scan_test(null: NullModel, genotypes: Packed, request: Any, run: Run) -> list[VariantTests]: ...
def scan_exact_ratios(
    null: NullModel, number: int, genotypes: Packed, left_out: Integers, background: Any, run: Run
) -> Floats: ...
def scan_distant_inflation(genotypes: Packed, split: int, covariates: Floats, run: Run) -> float: ...
def finemap_fit(problem: Any, run: Run) -> FineMapping: ...

# Quantile regression
class QuantileTrace(TypedDict):
    alphas: Floats
    intercepts: Floats
    duality_gaps: Floats
    terms: Integers
    effects: Floats

class QuantileErrors(TypedDict):
    estimates: Floats
    ties_spread: bool
    steps: Floats
    root: Floats
    by_unit: bool
    degrees_of_freedom: Floats
    nearest: Floats
    scores: Floats
    level_scores: Floats

class QuantileSearch(TypedDict):
    prior_p_value: float | None
    prior_alpha: float | None
    prior_weight: float
    trials: Floats
    path: QuantileTrace
    shift: float
    residuals: Floats
    ties: tuple[float, float | None]
    errors: QuantileErrors | None

class QuantileFits(TypedDict):
    chosen: QuantileTrace
    searches: list[QuantileSearch]
    null_entries: float
    means: Floats
    standard_deviations: Floats
    constant: list[int]
    imputed_calls: int
    spare_duplicates: int
    duplicates: list[list[int]]

def quantile_fit(problem: Problem, tuning: Tuning, run: Run) -> QuantileFits: ...
def quantile_has_errors(rows: int, quantile: float) -> bool: ...
def quantile_path(problem: Problem, grid: Grid, run: Run) -> QuantileTrace: ...

# Several cohorts
class CohortFit(TypedDict):
    intercepts: Floats
    estimates: Floats
    predictive: tuple[Floats, Floats] | None
    estimable: NDArray[np.bool_]
    probabilities: Floats
    if_added: Floats
    errors: Floats
    degrees_of_freedom: Floats
    active: list[int]
    confounders: list[int]
    alternatives: list[tuple[int, int, float]]
    scales: Floats
    unseen: tuple[float, Floats]
    source_estimates: Floats
    source_errors: Floats
    source_degrees: Floats
    p_heterogeneity: Floats
    source_weights: Floats
    source_units: Floats
    unsuited: NDArray[np.bool_]
    ties: tuple[float, float | None]
    beyond_limit: bool
    sds: Floats
    influence: Floats
    fitted: Floats
    fitted_sds: Floats
    case_influence: Floats
    prior_influence: Floats
    source_influence: Floats
    elbo: Floats
    converged: bool

def multisource_fit(matrix: Matrix, rows: Any, settings: Any, run: Run) -> list[CohortFit]: ...

# Subgroups
class SubgroupEstimates(TypedDict):
    group: int
    coefficients: Floats
    offset: float
    standard_errors: Floats
    gate: Floats
    share: float
    scale: float

class SubgroupTuning(TypedDict):
    sparsity: float
    fusion: float
    prior_weight: float
    converged: bool

class SubgroupTrial(TypedDict):
    components: int
    score: float
    gain: float
    gain_error: float
    null_populations: int
    null_is_flexible: bool
    distinct: bool
    decided_by: list[int]

class SubgroupSearch(TypedDict):
    subgroups: list[SubgroupEstimates]
    tunings: list[SubgroupTuning]
    labels: Integers
    bounds: Floats
    set_aside: NDArray[np.bool_]
    heavy_tails: bool
    trials: list[SubgroupTrial]
    tested_rows: int
    margin: float

def subgroups_fit(
    matrix: Floats, response: Floats, groups: list[Integers], plan: Any, run: Run
) -> list[SubgroupSearch]: ...
def subgroups_admm_bytes(rows: int, rough: int, sparse: int) -> float: ...

# Spatial networks
_Expression: TypeAlias = Floats | tuple[Integers, NDArray[np.int32], Floats, int]

class Network(TypedDict):
    estimates: NDArray[np.float32]
    standard_errors: NDArray[np.float32]
    log_p: NDArray[np.float32]
    log_q: NDArray[np.float32]
    levels: NDArray[np.float32]
    sections: Integers
    candidates: Integers
    edge_fields: Integers
    edge_candidates: Integers
    variation: Floats
    by_section: Floats
    by_type: Floats
    probabilities: Floats
    summaries: Floats
    shapes: Floats
    shaped: NDArray[np.bool_]
    adjustments: list[tuple[int, int, NDArray[np.bool_]] | None]
    has_spillover: bool
    density: float
    local_correlation: float
    global_correlation: float
    rounds: int
    converged: bool

class Contrast(TypedDict):
    replicates: str
    estimates: Floats
    bounds: Floats
    p_values: Floats
    q_values: Floats

def network_reassign_types(
    matrix: _Expression, cells: Integers, labels: Integers, depths: Floats | None, run: Run
) -> Integers: ...
def network_fit(tissue: Any, settings: Any, run: Run) -> Network: ...
def network_compare(by_section: Floats, sides: Any, run: Run) -> Contrast: ...
def network_basis(x: Floats, y: Floats, basis: str) -> Floats: ...
