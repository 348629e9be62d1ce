"""The multi-source estimator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hetreg._util.arrays import Floats
from hetreg.data import clusters
from hetreg.data.inputs import Dataset, prepare, quantile_levels
from hetreg.errors import InputError, NotFittedError, require_choice
from hetreg.models.base import Regressor
from hetreg.models.multisource import wording
from hetreg.models.multisource.result import Cases, Result, source_labels
from hetreg.models.skill import pinball_skill
from hetreg.serving.schema import is_frame

if TYPE_CHECKING:
    import polars as pl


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
    unpenalized
        The columns, such as an exposure or a confounder, whose shared effect is always in the model.
    cluster
        The column, such as the patient or family, whose rows are not independent; or each row's cluster.
    lower_limit, upper_limit
        Detection limits: a response at or beyond one is known only to lie beyond it.
    unseen_source
        What `predict` does with a source that `fit` did not see: "error", or "pool" to treat it like all rows together.
    select
        "shared" selects among the shared effects and keeps every specific one; "both" selects among both.
    method
        "search" keeps the effects that are likelier than not; "cavi" goes on with the paper's mean-field algorithm.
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
        unpenalized: Sequence[str | int] = (),
        cluster: Any = None,
        lower_limit: float | None = None,
        upper_limit: float | None = None,
        unseen_source: str = "error",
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
        self.unpenalized = unpenalized
        self.cluster = cluster
        self.lower_limit = lower_limit
        self.upper_limit = upper_limit
        self.unseen_source = unseen_source
        self.select = select
        self.method = method
        self.correction = correction
        self.hyperparameters = hyperparameters
        self.missing = missing
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to one table, or to a dict from each cohort's name to its frame. `y` is an array or a column's name."""
        from hetreg.models.multisource import fitting, options

        levels = quantile_levels(self.quantile)
        require_choice("select", self.select, ("shared", "both"))
        require_choice("unseen_source", self.unseen_source, ("error", "pool"))
        hyperparameters = options.checked_hyperparameters(self.hyperparameters, self.method)
        shared = None if self.shared is None else options.as_list(self.shared, "shared")
        unpenalized, specific = (options.as_list(getattr(self, role), role) for role in ("unpenalized", "specific"))
        data = self._dataset(X, y, sample_weight, shared, unpenalized, specific)
        roles = options.term_roles(data, shared, unpenalized, specific)
        settings = options.Settings(
            *roles, self.select == "both", levels, data.limits, bool(self.correction), hyperparameters
        )
        with self._running() as run:
            options.require_feasible(data, settings, run.threads)
            result, weights, cases = fitting.fit(
                data, settings, np.ndim(self.quantile) > 0, self.unseen_source == "pool", run
            )
        self._keep_regression(data, weights, result, cases, cluster=clusters.setting(self.cluster))
        return self

    def _dataset(
        self, X: Any, y: Any, weights: Any, shared: list[Any] | None, unpenalized: list[Any], specific: list[Any]
    ) -> Dataset:
        from hetreg.models.multisource import options
        from hetreg.serving import frames

        if not isinstance(self.source, str | int | np.integer):
            raise InputError(f"source must be the name or 0-based number of the cohort column, not {self.source!r}")
        needed = [name for name in (y, weights, self.cluster) if clusters.is_column(name)] + unpenalized + specific
        notes, unused = list[str](), list[str]()
        if _is_cohorts(X):
            X, notes = self._stack(X, [name for name in needed if isinstance(name, str)])
        wanted = [self.source, *needed, *(shared or ())]
        if shared is not None and is_frame(X) and all(isinstance(name, str) for name in wanted):
            # Columns without a role may hold anything, such as ids or gaps.
            X, used = frames.to_polars(X), set(wanted)
            unused = [name for name in X.columns if name not in used] if used <= set(X.columns) else []
            X = frames.without(X, unused)
        data = prepare(
            X,
            y,
            labels=[self.source],
            sample_weight=weights,
            cluster=self.cluster,
            limits=(self.lower_limit, self.upper_limit),
            baseline_for=unpenalized + ([] if self.select == "both" else specific),
            missing=self.missing,
            sparse=True,
        )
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
        return pinball_skill(
            response, predictions, weights, [fit.quantile for fit in self._result.fits], self._fit.settings
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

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

        return tables.coefficients(self._fit, level)

    def by_source(self, level: float = 0.95) -> pl.DataFrame:
        """Each source's own estimate of every shared effect in the model, with its interval."""
        from hetreg.models.multisource import tables

        return tables.by_source(self._fit, level)

    def compare_quantiles(self) -> pl.DataFrame:
        """Wald tests that each shared effect is the same at the fitted quantiles, or at nine of them.

        The unpenalised terms and the 20 clearest selected ones are refitted at each; quote their `p_adjusted`.
        """
        from hetreg.models.multisource import tables

        return tables.compared_quantiles(self._fit)

    def compare_levels(self) -> pl.DataFrame:
        """For each quantile and text column in `unpenalized`, the Wald test that all levels are alike."""
        from hetreg.models.multisource import tables

        return tables.compared_levels(self._fit)

    def predictive_coefficients(self) -> pl.DataFrame:
        """The intercepts and weights that `predict` applies."""
        from hetreg.models.multisource import tables

        return tables.predictive_coefficients(self._fit)

    def alternatives(self) -> pl.DataFrame:
        """The columns that could take a selected one's place, and so share its probability."""
        from hetreg.models.multisource import tables

        return tables.alternatives(self._fit)

    def sources(self) -> pl.DataFrame:
        """Each source's rows, intercept and residual scale, and the share of its weight that it kept."""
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
        from hetreg.models.multisource import tables

        return {
            "coefficients": self.coefficients(),
            "by_source": self.by_source(),
            "predictive_coefficients": self.predictive_coefficients(),
            "alternatives": self.alternatives(),
            "confounders": tables.confounders(self._fit),
            "sources": self.sources(),
            "source_influence": self.influence("source"),
            "prior_influence": self.influence("prior"),
        } | tables.comparisons(self._fit)

    def row_table(self) -> pl.DataFrame:
        from hetreg.models.multisource import tables

        return tables.cases_side_by_side(self._fit)

    def highlights(self) -> dict[str, pl.DataFrame]:
        from hetreg.models.multisource import tables

        return tables.highlights(self._fit)

    def plot_kinds(self) -> list[str]:
        available = {
            "effects": True,
            "forest": any(np.isfinite(at.source_estimates).any() for at in self._result.fits),
            "sources": len(self._result.specific) > 0,
            "influence": self._fit.per_row is not None,
            "elbo": len(self._result.fits[0].elbo) > 0,
        }
        return [kind for kind, can_draw in available.items() if can_draw]


def _is_cohorts(X: Any) -> bool:
    """Whether `X` maps cohorts to their frames, and not columns to their values."""
    return isinstance(X, Mapping) and all(map(is_frame, X.values())) and len(X) > 0
