"""The multi-source estimator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hetreg._util.arrays import Floats
from hetreg.data.inputs import quantile_levels
from hetreg.errors import InputError, NotFittedError, require_choice
from hetreg.models.base import Regressor
from hetreg.models.multisource import wording
from hetreg.models.multisource.result import Cases, QuantileFit, Result, Settings, source_labels
from hetreg.models.skill import pinball_skill
from hetreg.serving.schema import is_frame

if TYPE_CHECKING:
    import polars as pl

    from hetreg.data.inputs import Dataset


class MultiSourceQuantileRegressor(Regressor[Result, Cases]):
    """Sparse Bayesian quantile regression on several cohorts: Q(y) = a_k + x·θ + z·β_k in source k.

    Parameters
    ----------
    quantile
        One level, or several. With several, results gain a leading axis and predictions never cross.
    source
        The column that names each row's cohort.
    specific
        The columns with one effect in each source.
    shared
        The candidates for one effect across all sources. By default, all other columns.
    select
        "shared" selects among the shared effects and keeps every specific one; "both" selects among both.
    method
        "search" finds the most probable set of effects; "cavi" goes on with the paper's mean-field algorithm.
    correction
        Refit the selected effects with the others at zero.
    hyperparameters
        The priors of "cavi", in the data's units: any of `spike_variance`, `slab_variance`,
        `specific_variance`, `scale_shape`, `scale_rate`, `prior_included` and `prior_excluded`.
    missing
        What to do with missing features: "error", "drop" those rows, or "impute" the column's mean.
    n_jobs
        Threads; by default, one for each core.
    random_state
        Has no effect, as the fit draws no random numbers.
    progress
        Show a bar on a terminal once a fit proves slow.
    """

    kind = "multisource"
    title = "Multi-source quantile regression"

    def __init__(
        self,
        quantile: float | Sequence[float] = 0.5,
        *,
        source: str | int,
        specific: Sequence[str | int] = (),
        shared: Sequence[str | int] | None = None,
        select: str = "shared",
        method: str = "search",
        correction: bool = True,
        hyperparameters: Mapping[str, float] | None = None,
        missing: str = "error",
        n_jobs: int | None = None,
        random_state: int = 0,
        progress: bool = True,
    ) -> None:
        self.quantile = quantile
        self.source = source
        self.specific = specific
        self.shared = shared
        self.select = select
        self.method = method
        self.correction = correction
        self.hyperparameters = hyperparameters
        self.missing = missing
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to one table, or to a dict from each cohort's name to its frame. `y` is an array or a column's name."""
        from hetreg import _core
        from hetreg.models.multisource import options

        levels = quantile_levels(self.quantile)
        require_choice("select", self.select, ("shared", "both"))
        hyperparameters = options.checked_hyperparameters(self.hyperparameters, self.method)
        shared = None if self.shared is None else options.as_list(self.shared, "shared")
        specific = options.as_list(() if self.specific is None else self.specific, "specific")
        data = self._dataset(X, y, shared, specific)
        sources = data.labels[data.schema.labels[0]]
        several = np.ndim(self.quantile) > 0
        result = Result(
            *options.term_roles(data, shared, specific), self.select == "both", np.bincount(sources), several, []
        )
        options.require_feasible(data, result, hyperparameters is not None, len(levels))
        settings = Settings(
            result.shared, result.specific, levels, result.select_specific, bool(self.correction), hyperparameters
        )
        with self._running() as run:
            fits = _core.multisource_fit(data.X, data.response, sources, settings, run)
        result.fits = list(map(QuantileFit.from_core, levels, fits))
        options.note_gaps(data, result)
        per_row = [(fit["residuals"], fit["fitted_sds"], fit["case_influence"]) for fit in fits]
        cases = Cases(data.rows, data.account.rows_given, sources, per_row)
        self._keep_regression(data, result.weights(data.schema, fits), result, cases)
        return self

    def _dataset(self, X: Any, y: Any, shared: list[Any] | None, specific: list[Any]) -> Dataset:
        from hetreg.data.inputs import prepare
        from hetreg.models.multisource import options
        from hetreg.serving import frames

        if not isinstance(self.source, str | int | np.integer):
            raise InputError(f"source must be the name or 0-based number of the cohort column, not {self.source!r}")
        response, notes, unused = [y] if isinstance(y, str) else [], list[str](), list[str]()
        if _is_cohorts(X):
            X, notes = self._stack(X, [name for name in response + specific if isinstance(name, str)])
        wanted = [self.source, *response, *specific, *(shared or ())]
        if shared is not None and is_frame(X) and all(isinstance(name, str) for name in wanted):
            # Columns without a role may hold anything, such as ids or gaps.
            X, used = frames.to_polars(X), set(wanted)
            unused = [name for name in X.columns if name not in used] if used <= set(X.columns) else []
            X = frames.without(X, unused)
        data = prepare(X, y, labels=[self.source], missing=self.missing, sparse=True)
        data.account.notes[:0] = notes
        options.note_unused(data.account, unused)
        return data

    def _stack(self, tables: Mapping[Any, Any], required: Sequence[str] = ()) -> tuple[pl.DataFrame, list[str]]:
        from hetreg.models.multisource.cohorts import stack

        if not isinstance(self.source, str):
            raise InputError("with one frame for each cohort, source must be a name for the column of cohorts")
        return stack(tables, self.source, required, self.missing == "impute")

    def _stacked(self, X: Any) -> Any:
        return self._stack(X)[0] if _is_cohorts(X) else X

    def _skill(self, response: Floats, predictions: Floats, weights: Floats) -> float:
        return pinball_skill(response, predictions, weights, [fit.quantile for fit in self._result.fits])

    # ---- Results

    @property
    def sources_(self) -> list[str]:
        """The sources' labels, in the order of every per-source result."""
        return source_labels(self._schema)

    @property
    def selected_(self) -> Any:
        """The names of the selected effects: `term` if shared, `term in source` if specific."""
        return self._by_quantile([self._result.effect_names(self._schema, fit.active) for fit in self._result.fits])

    @property
    def intercept_(self) -> Any:
        """Each source's intercept in the sparse fit."""
        return self._by_quantile(np.array([fit.intercepts for fit in self._result.fits]))

    @property
    def coef_(self) -> Any:
        """The sparse fit's shared effect for each of `terms_`."""
        result = self._result
        effects = np.zeros((len(result.fits), len(self.terms_)))
        effects[:, result.shared] = [result.split(fit.estimates)[0] for fit in result.fits]
        return self._by_quantile(effects)

    @property
    def specific_terms_(self) -> list[str]:
        """The names of the terms with one effect in each source."""
        return [self.terms_[term] for term in self._result.specific]

    @property
    def specific_coef_(self) -> Any:
        """The sparse fit's specific effects, as `sources_` × `specific_terms_`."""
        return self._by_quantile(np.array([self._result.split(fit.estimates)[1] for fit in self._result.fits]))

    @property
    def elbo_(self) -> Any:
        """The evidence lower bound after each sweep of `method="cavi"`."""
        if not len(self._result.fits[0].elbo):
            raise NotFittedError("elbo_ exists only after a fit with method='cavi'")
        return self._by_quantile([fit.elbo for fit in self._result.fits])

    @property
    def converged_(self) -> bool:
        """Whether every quantile's fit converged."""
        return all(fit.converged for fit in self._result.fits)

    def coefficients(self, level: float = 0.95) -> pl.DataFrame:
        """The sparse fit: one row for every candidate effect, with its interval and its probability of being real.

        The interval of an unselected effect holds zero and the sizes that the data do not rule out.
        `predict` may also weigh unselected columns: see `predictive_coefficients`.
        """
        from hetreg.models.multisource import tables

        if not isinstance(level, Real) or not 0 < level < 1 - 1e-12:
            raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
        return tables.coefficients(self._fit, level)

    def predictive_coefficients(self) -> pl.DataFrame:
        """The intercepts and weights that `predict` applies."""
        from hetreg.models.multisource import tables

        return tables.predictive_coefficients(self._fit)

    def alternatives(self) -> pl.DataFrame:
        """The columns that could take a selected one's place, and so share its probability."""
        from hetreg.models.multisource import tables

        return tables.alternatives(self._fit)

    def sources(self) -> pl.DataFrame:
        """Each source's rows, intercept and residual scale."""
        from hetreg.models.multisource import tables

        return tables.sources(self._fit)

    def influence(self, perturb: str = "case") -> pl.DataFrame:
        """Local influence of each "case" (in input order), of the "prior" of each effect, or of each "source"."""
        from hetreg.models.multisource import tables

        makers = {"case": tables.case_influence, "prior": tables.prior_influence, "source": tables.source_influence}
        require_choice("perturb", perturb, makers)
        return makers[perturb](self._fit)

    # ---- Showing

    def finding(self) -> str:
        return wording.finding(self._fit)

    def details(self) -> list[str]:
        return wording.details(self._fit)

    def tables(self) -> dict[str, pl.DataFrame]:
        return {
            "coefficients": self.coefficients(),
            "predictive_coefficients": self.predictive_coefficients(),
            "alternatives": self.alternatives(),
            "sources": self.sources(),
            "source_influence": self.influence("source"),
            "prior_influence": self.influence("prior"),
        }

    def row_table(self) -> pl.DataFrame:
        from hetreg.models.multisource import tables

        return tables.cases_side_by_side(self._fit)

    def highlights(self) -> dict[str, pl.DataFrame]:
        from hetreg.models.multisource import tables

        return tables.highlights(self._fit)

    def plot_kinds(self) -> list[str]:
        available = {
            "effects": True,
            "sources": len(self._result.specific) > 0,
            "influence": self._fit.per_row is not None,
            "elbo": len(self._result.fits[0].elbo) > 0,
        }
        return [kind for kind, can_draw in available.items() if can_draw]


def _is_cohorts(X: Any) -> bool:
    """Whether `X` maps cohorts to their frames, and not columns to their values."""
    return isinstance(X, Mapping) and all(map(is_frame, X.values())) and len(X) > 0
