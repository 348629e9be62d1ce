"""`QuantileRegressor`."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hetreg._util.arrays import Floats
from hetreg.data import cautions, clusters
from hetreg.data.inputs import Dataset, prepare
from hetreg.data.problem import Problem
from hetreg.models.base import Regressor
from hetreg.models.quantile import fitting, options, wording
from hetreg.models.quantile.prior import resolve
from hetreg.models.quantile.result import QuantileResult, QuantileRows, converged
from hetreg.models.skill import pinball_skill
from hetreg.serving.scorer import Weights

if TYPE_CHECKING:
    import polars as pl


class QuantileRegressor(Regressor[QuantileResult, QuantileRows]):
    """Sparse quantile regression on a table or a whole genome, solved exactly, with optional prior knowledge.

    Parameters
    ----------
    quantile
        One level or several. With several, results gain a leading axis, and predictions never cross.
    penalty
        "scad", "mcp", "lasso", or "none", which also gives standard errors.
    alpha
        The penalty level: "select" (few false picks), "cv" (best prediction), "hbic", or a number.
    prior
        Names or 0-based column numbers, a mapping of name to effect, a `Prior`, or a fitted model.
    prior_weight
        "auto" tests the prior, and uses it as far as the data support; see `prior_use_`. A number from 0 to 1 is the
        paper's fusion alone, with that share ξ of the loss.
    polygenic
        Predict with a ridge over all columns beside the sparse effects. This is the best predictor for most traits.
    unpenalized
        Columns that bear no penalty. A panel's covariates never do.
    penalty_factor
        Each column's share of the penalty: one number for each, or a mapping for some.
    standardize
        Whether the penalty is on the effects of one standard deviation, or on the effects as they are.
    solver
        "auto" is exact; "cd" is Huber coordinate descent, to a duality gap between 0.002% and 10% that grows with the
        model's size.
    null_entries
        Under "select", how many columns without an effect may be expected to enter; by default min(2, 0.05 p).
    folds
        The folds of "cv".
    cluster
        The column, such as the patient or family, whose rows are not independent; or a value for each row.
    lower_limit, upper_limit
        Detection limits: a response at or beyond one is known only to lie there.
    missing
        For missing features: "error", "drop" the rows, or "impute" the mean. Missing genotypes take their mean.
    """

    kind = "quantile"
    title = "Quantile regression"

    def __init__(
        self,
        quantile: Any = 0.5,
        *,
        penalty: str = "scad",
        alpha: float | str = "select",
        prior: Any = None,
        prior_weight: float | str = "auto",
        polygenic: bool = False,
        unpenalized: Any = (),
        penalty_factor: Any = None,
        standardize: bool = True,
        solver: str = "auto",
        null_entries: float | None = None,
        folds: int = 5,
        cluster: Any = None,
        lower_limit: float | None = None,
        upper_limit: float | None = None,
        missing: str = "error",
        n_jobs: int | None = None,
        random_state: int = 0,
        progress: bool = True,
    ) -> None:
        self.quantile = quantile
        self.penalty = penalty
        self.alpha = alpha
        self.prior = prior
        self.prior_weight = prior_weight
        self.polygenic = polygenic
        self.unpenalized = unpenalized
        self.penalty_factor = penalty_factor
        self.standardize = standardize
        self.solver = solver
        self.null_entries = null_entries
        self.folds = folds
        self.cluster = cluster
        self.lower_limit = lower_limit
        self.upper_limit = upper_limit
        self.missing = missing
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a frame, an array, a sparse matrix or `Genotypes`. `y` and `sample_weight` may name columns."""
        tuning = options.tuning_of(self.get_params(), self._seed())
        data = prepare(
            X,
            y,
            sample_weight=sample_weight,
            cluster=self.cluster,
            limits=(self.lower_limit, self.upper_limit),
            baseline_for=options.with_baseline(self.penalty, self.alpha, self.unpenalized, self.penalty_factor),
            missing=self.missing,
            sparse=True,
        )
        far = cautions.far_rows(data)

        def problem_of(rows: Dataset) -> Problem:
            return options.problem_of(
                rows, self.penalty, self.unpenalized, self.penalty_factor, self.standardize, self.solver
            )

        with self._running() as run:
            prior = resolve(self.prior, data, X, tuning.quantiles, run)
            if self.polygenic:
                from hetreg.models.quantile import polygenic

                chosen, result, residuals = polygenic.fit(data, problem_of, tuning, prior, run)
            else:
                chosen, result, residuals = fitting.fit(data, problem_of(data), tuning, prior, run)
        weights = Weights.shared(
            chosen.intercepts, chosen.terms, chosen.effects.T, tuning.quantiles if np.ndim(self.quantile) else None
        )
        factors = options.factors_by_name(self.penalty_factor, data.schema)
        saved = {"prior": prior.saved, "penalty_factor": factors, "cluster": clusters.setting(self.cluster)}
        self._keep_regression(data, weights, result, QuantileRows(data.rows, residuals, far), **saved)
        if not self.converged_:
            warnings.warn(f"the fit stopped at a duality gap of {np.max(self.duality_gap_):.1g}", stacklevel=2)
        return self

    # ---- Results

    @property
    def coef_(self) -> Floats:
        """The effect of each of `terms_`, with its part in a prior's score or the polygenic term."""
        weights = self._scorer.weights
        effects = np.zeros((weights.slopes.shape[1], len(self.terms_)))
        effects[:, weights.terms] = weights.slopes.T
        return np.asarray(self._by_quantile(effects))

    @property
    def intercept_(self) -> Any:
        return self._by_quantile(self._scorer.weights.intercepts[0])

    @property
    def shift_(self) -> Any:
        """The part of `intercept_` that held-out rows added, so that new rows fall below the fit as often as asked."""
        return self._by_quantile(np.array([estimate.shift for estimate in self._result.estimates]))

    @property
    def selected_(self) -> Any:
        """The names of the penalised terms that have an effect of their own."""
        return self._by_quantile(self._selected())

    def _selected(self) -> list[list[str]]:
        result, names = self._result, self.terms_
        penalised = ~np.isin(result.terms, result.unpenalized)
        return [[names[term] for term in result.terms[penalised & (slopes != 0)]] for slopes in result.slopes.T]

    @property
    def alpha_(self) -> Any:
        return self._by_quantile(np.array([estimate.alpha for estimate in self._result.estimates]))

    @property
    def prior_weight_(self) -> Any:
        """Zero if the prior is not used. Else its share: of the loss in fusion, ½ of a budget, and 1 for a score."""
        shares = {"budget": 0.5, "score": 1.0}
        return self._by_quantile(np.array([shares.get(e.prior_use, e.prior_weight) for e in self._result.estimates]))

    @property
    def prior_use_(self) -> Any:
        """How the prior was used: "budget", "score", "fusion" or "none"."""
        return self._by_quantile([estimate.prior_use for estimate in self._result.estimates])

    @property
    def prior_p_value_(self) -> Any:
        """Of the test that a list beats a random one, or that a score has an effect; NaN if there was none."""
        return self._by_quantile(np.array([estimate.prior_p_value for estimate in self._result.estimates], float))

    @property
    def duality_gap_(self) -> Any:
        """How far below the objective the optimum can be, as a share of it; for SCAD and MCP, in the last step."""
        return self._by_quantile(np.array([estimate.duality_gap for estimate in self._result.estimates]))

    @property
    def converged_(self) -> bool:
        return converged(self._fit)

    def coefficients(self, level: float = 0.95) -> pl.DataFrame:
        """The intercept and each effect that is not zero, by quantile; with intervals if there was no penalty."""
        from hetreg.models.quantile import tables

        return tables.coefficients(self._fit, level)

    def compare_quantiles(self) -> pl.DataFrame:
        """Wald tests that each term's effect is the same at the fitted quantiles, or at nine of them.

        After a penalty, the covariates and the 20 strongest terms are refitted without one; quote their `p_adjusted`.
        """
        from hetreg.models.quantile import tables

        return tables.compared_quantiles(self._fit)

    def compare_levels(self) -> pl.DataFrame:
        """For each quantile and text column of a fit without a penalty, the Wald test that all levels are alike."""
        from hetreg.models.quantile import tables

        return tables.compared_levels(self._fit)

    def influence(self) -> pl.DataFrame:
        """For each `row` given to `fit`, from 1: its `residual`, and whether it is `flagged` for a far value."""
        from hetreg.models.quantile import tables

        return tables.influence(self._fit)

    def _skill(self, response: Floats, predictions: Floats, weights: Floats) -> float:
        levels = [estimate.quantile for estimate in self._result.estimates]
        return pinball_skill(response, predictions, weights, levels, self._fit.settings)

    # ---- Showing

    def finding(self) -> str:
        return wording.finding(self._fit)

    def details(self) -> list[str]:
        return wording.details(self._fit)

    def tables(self) -> dict[str, pl.DataFrame]:
        from hetreg.models.quantile import tables

        return {"coefficients": self.coefficients(), "tuning": tables.tuning(self._fit)} | tables.checks(self._fit)

    def highlights(self) -> dict[str, pl.DataFrame]:
        from hetreg.models.quantile import tables

        return tables.highlights(self._fit)

    def plot_kinds(self) -> list[str]:
        first = self._result.estimates[0]
        available = {
            "genome": self._schema.genome is not None,
            "effects": True,
            "quantiles": len(self._result.estimates) > 1,
            "path": len(first.path.alphas) > 0,
            "tuning": len(first.trials) > 1,
        }
        return [kind for kind, can_draw in available.items() if can_draw]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
