"""Tests of one variant at a time, for the mean and for quantiles."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from hetreg import _core
from hetreg._util.arrays import Floats
from hetreg._util.runtime import Run, running
from hetreg.data.account import Account
from hetreg.data.collinearity import require_independent
from hetreg.data.genotypes import Genotypes
from hetreg.data.inputs import prepare, quantile_levels
from hetreg.data.matrix import Matrix
from hetreg.data.problem import Problem
from hetreg.errors import InputError, counted
from hetreg.genetics.strata import strata

if TYPE_CHECKING:
    from matplotlib.figure import Figure

GENOME_WIDE = 5e-8
CHI_SQUARE_MEDIAN = 0.4549364231195724


@dataclass
class Scan:
    """The result of `scan`."""

    table: pl.DataFrame
    """The variants with `n`, the mean test's `beta`, `std_error` and `p_mean`, and a `p_q…` for each quantile."""
    inflation: dict[str, float]
    """For each column of p-values, the genomic inflation factor λ."""
    trait: str
    account: Account

    def finding(self) -> str:
        best = {test: self.table[test].arg_min() for test in self.inflation}
        hits = self.table.select(pl.any_horizontal(pl.col(list(best)) < GENOME_WIDE).sum()).item()
        found = f"{hits:,} of {counted(self.table.height, 'variant')} reach p < 5e-8 for {self.trait} in some test."
        if not (leads := [(self.table[test][row], test, row) for test, row in best.items() if row is not None]):
            return found
        p_value, test, row = min(leads)
        lead = self.table.row(row, named=True)
        return f"{found} The strongest is {lead['name']} on chromosome {lead['chromosome']} ({test} = {p_value:.2g})."

    def details(self) -> list[str]:
        factors = ", ".join(f"{factor:.2f} for {test}" for test, factor in self.inflation.items())
        return [
            "The mean is tested by least squares, and each quantile by the rank-score test.",
            f"Genomic inflation is {factors}. Well above 1, it points to many small effects, ancestry or relatives.",
        ]

    def plot(self, kind: str = "manhattan") -> "Figure":
        """Draw "manhattan" or "qq"."""
        from hetreg.genetics.plots import draw

        return draw(self, kind)


def scan(panel: Genotypes, y: Any, quantile: Any = (), *, missing: str = "error", n_jobs: int | None = None) -> Scan:
    """Test each variant, adjusted for the panel's covariates, on the samples that have a call for it.

    The mean test is that of `plink2 --glm`; each `quantile` adds the rank-score test of quantreg's `anova.rq`.
    """
    from scipy.special import erfcinv

    levels = quantile_levels(quantile) if np.size(quantile) else []
    if not isinstance(panel, Genotypes):
        raise InputError(f"this needs the genotypes that read_plink gives, not {type(panel).__name__}")
    data = prepare(panel, y, missing=missing, sparse=True)
    panel, given = data.X.panel or panel, data.X.take_terms(slice(data.X.variant_count, None))
    require_independent(given, data.schema.terms[data.X.variant_count :])
    if not np.ptp(data.response):
        raise InputError(f"{data.response_name!r} is the same for every sample, so there is nothing to test")
    found = {name: np.full(panel.variants.height, np.nan) for name in ("n", "beta", "std_error", "p_mean")}
    found |= {f"p_q{level:g}": found["n"].copy() for level in levels}
    for stratum in strata(panel, given.dense(), data.account.notes):
        if np.ptp(response := data.response[stratum.samples]) and len(response) > stratum.covariates.shape[1] + 1:
            part = panel[stratum.samples].at_variants(stratum.variants)
            for name, values in _test(part, stratum.covariates, response, levels, n_jobs).items():
                found[name][stratum.variants] = values
    samples, beta, error, tests = np.nan_to_num(found.pop("n")), found.pop("beta"), found.pop("std_error"), found
    untested = np.isnan(beta)
    if untested.any():
        data.account.notes.append(f"{counted(untested.sum(), 'variant')} did not vary beyond the covariates: no test.")
    medians = {name: 0.5 if untested.all() else np.median(values[~untested]) for name, values in tests.items()}
    inflation = {name: float(2 * erfcinv(median) ** 2 / CHI_SQUARE_MEDIAN) for name, median in medians.items()}
    tests = {name: np.maximum(values, np.finfo(float).tiny) for name, values in tests.items()}
    columns = pl.DataFrame({"n": samples.astype(np.int64), "beta": beta, "std_error": error, **tests}, nan_to_null=True)
    return Scan(panel.variants.hstack(columns), inflation, data.response_name, data.account)


def _test(
    panel: Genotypes, adjusted: Floats, response: Floats, levels: list[float], n_jobs: int | None
) -> dict[str, Floats]:
    """The columns of the scan's table, for variants that share their samples and covariates."""
    from scipy.special import erfc, stdtr

    covariates = np.column_stack([np.ones(len(panel)), adjusted])
    with running(n_jobs) as run:
        null_model = Problem(Matrix([adjusted]), response, None, np.zeros(adjusted.shape[1]), "none")
        scores = [_rank_scores(null_model, covariates, level, run) for level in levels]
        outcomes = np.column_stack([response - response.mean(), *(values for values, _ in scores)])
        samples, rank, squares, products, totals = _core.genotype_scan(panel.for_core(), covariates, outcomes, run)
    products, totals = products.reshape(len(samples), -1), totals.reshape(len(samples), -1)
    freedom = samples - rank - 1
    squares[(squares == 0) | (freedom < 1)] = np.nan
    beta = products[:, 0] / squares
    error = np.sqrt(np.maximum(totals[:, 0] - beta * products[:, 0], 1e-300) / (np.maximum(freedom, 1) * squares))
    tests: dict[str, Floats] = {"p_mean": 2 * stdtr(freedom, -abs(beta / error))}
    for level, (_, variance), product in zip(levels, scores, products.T[1:], strict=True):
        tests[f"p_q{level:g}"] = erfc(abs(product) / np.sqrt(2 * variance * squares))
    return {"n": samples, "beta": beta, "std_error": error, **tests}


def _rank_scores(null_model: Problem, covariates: Floats, level: float, run: Run) -> tuple[Floats, float]:
    """The centred rank scores of the null fit, and their variance."""
    scores, on_fit = map(np.array, _core.quantile_rank_scores(null_model, level, run))
    if np.count_nonzero(on_fit) <= covariates.shape[1]:
        return scores, level * (1 - level)
    # Any of the tied rows could lie above or below the fit. Spreading their scores evenly, while keeping them
    # orthogonal to the covariates, frees the test from the order of the rows.
    tied = covariates[on_fit]
    scores[on_fit] = tied @ np.linalg.lstsq(tied, scores[on_fit])[0]
    return scores, max(float(np.mean(scores**2)), 1e-12)
