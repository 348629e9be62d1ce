"""The whole penalty path of one quantile."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from hetreg import _core
from hetreg._util.arrays import Floats
from hetreg._util.runtime import running
from hetreg.data.inputs import prepare, quantile_levels
from hetreg.data.problem import Grid
from hetreg.errors import InputError, require_choice
from hetreg.models.quantile.options import problem_of, with_baseline
from hetreg.models.quantile.result import Trace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_LEVELS = 10_000


@dataclass
class QuantilePath:
    """The result of `quantile_path`, with one entry for each of `alphas` in the order given."""

    trace: Trace
    terms: list[str]

    @property
    def alphas(self) -> Floats:
        return self.trace.alphas

    @property
    def intercepts(self) -> Floats:
        return self.trace.intercepts

    @property
    def duality_gaps(self) -> Floats:
        """How far below each fit's objective the optimum can be, as a share of it."""
        return self.trace.duality_gaps

    def coef(self, index: int) -> Floats:
        """The effects of all `terms` at `alphas[index]`."""
        effects = np.zeros(len(self.terms))
        effects[self.trace.terms] = self.trace.effects[index]
        return effects

    def plot(self) -> Figure:
        """Each effect against the penalty level."""
        from hetreg.models.quantile.plots import draw_traces

        return draw_traces({"": self.trace}, self.terms)


def quantile_path(
    X: Any,
    y: Any,
    quantile: float = 0.5,
    *,
    alphas: Any = 50,
    penalty: str = "lasso",
    standardize: bool = True,
    solver: str = "auto",
    unpenalized: Any = (),
    penalty_factor: Any = None,
    sample_weight: Any = None,
    missing: str = "error",
    n_jobs: int | None = None,
    progress: bool = True,
) -> QuantilePath:
    """Fit at each penalty level, each from the last. The options are those of `QuantileRegressor`.

    `alphas` lists the levels, or counts them: from the least that selects nothing down to a tenth of that, or to a
    hundredth if there are more rows than columns.
    """
    require_choice("a path's penalty", penalty, ("lasso", "scad", "mcp"))
    level, *others = quantile_levels(quantile)
    if others:
        raise InputError("a path is for one quantile; call quantile_path once for each")
    baseline_for = with_baseline(penalty, alphas, unpenalized, penalty_factor)
    data = prepare(X, y, sample_weight=sample_weight, baseline_for=baseline_for, missing=missing, sparse=True)
    terms, relative = list(data.schema.terms), isinstance(alphas, Integral)
    if relative and 0 < alphas <= MOST_LEVELS:
        alphas = np.geomspace(1, 0.01 if len(data.response) > len(terms) else 0.1, alphas)
    levels = np.asarray(alphas)
    if (
        levels.dtype.kind not in "fiu"
        or levels.ndim != 1
        or not 0 < len(levels) <= MOST_LEVELS
        or not ((levels >= 0) & (levels < 1e200)).all()
    ):
        raise InputError(f"alphas must be a count, or a list of up to {MOST_LEVELS:,} numbers that are not negative")
    problem = problem_of(data, penalty, unpenalized, penalty_factor, standardize, solver)
    with running(n_jobs, progress) as run:
        return QuantilePath(Trace(**_core.quantile_path(problem, Grid(level, levels.tolist(), relative), run)), terms)
