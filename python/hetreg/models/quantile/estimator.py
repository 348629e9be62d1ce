"""`QuantileRegressor`."""

from __future__ import annotations

import warnings
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hetreg import _core
from hetreg._util.arrays import Floats
from hetreg._util.files import PathLike
from hetreg.data.pinball import pinball_skill, quantile_levels
from hetreg.data.problem import Tuning
from hetreg.errors import InputError, counted
from hetreg.models.base import Regressor
from hetreg.models.quantile import knowledge, wording
from hetreg.models.quantile.design import Design
from hetreg.models.quantile.result import Level, QuantileResult, Trace, Variant
from hetreg.serving.schema import is_genotypes
from hetreg.serving.scorer import Weights

if TYPE_CHECKING:
    import polars as pl

PRIOR_WEIGHTS = [0.0, 0.1, 0.2, 0.3, 0.5, 0.75]


class QuantileRegressor(Regressor[QuantileResult, None]):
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
        The prior's share ξ of the loss, from 0 to 1, or "auto" to choose it from the data.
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
        unpenalized: Any = (),
        penalty_factor: Any = None,
        standardize: bool = True,
        solver: str = "auto",
        null_entries: float | None = None,
        folds: int = 5,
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
        self.unpenalized = unpenalized
        self.penalty_factor = penalty_factor
        self.standardize = standardize
        self.solver = solver
        self.null_entries = null_entries
        self.folds = folds
        self.missing = missing
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a frame, an array, a sparse matrix or `Genotypes`. `y` and `sample_weight` may name columns."""
        tuning = self._tuning()
        design = Design.of(X, y, sample_weight, self.missing)
        problem = design.problem(self.penalty, self.unpenalized, self.penalty_factor, self.standardize, self.solver)
        with self._running() as run:
            prior = knowledge.resolve(self.prior, design, X, tuning.quantiles, run)
            tuning.prior_columns, tuning.prior_scores = prior.terms.tolist(), prior.scores
            output = _core.quantile_fit(problem, tuning, run)
        data, fits = design.data, output["fits"]
        names, chosen = data.schema.terms, Trace.of([fit["point"] for fit in fits])
        free = problem.penalty_factors == 0
        free[output["constant"]] = False
        data.account.note_columns([names[term] for term in output["constant"]], "with one value, so without effect")
        if count := output["spare_twins"]:
            data.account.notes.append(f"Set aside {counted(count, 'column')} identical to another; see `twins`.")
        means, spreads = np.array(output["moments"]).reshape(-1, 3)[:, 1:].T
        variants, lengths = _variants_of(design, chosen)
        data.schema.fills |= {
            names[term]: mean for term, mean in zip(chosen.terms, means, strict=True) if names[term] in variants
        }
        data.schema.allele_counts = list(variants)
        result = QuantileResult(
            levels=[_level(quantile, fit) for quantile, fit in zip(tuning.quantiles, fits, strict=True)],
            rule="none"
            if not problem.penalty_factors.any()
            else self.alpha
            if isinstance(self.alpha, str)
            else "fixed",
            null_entries=fits[0]["null_entries"],
            unpenalized=np.flatnonzero(free),
            prior_terms=prior.terms,
            spreads=spreads,
            twins={names[first]: [names[twin] for twin in twins] for first, *twins in output["twins"]},
            variants=variants,
            chromosome_lengths=lengths,
        )
        weights = Weights.shared(
            chosen.intercepts, chosen.terms, chosen.effects.T, tuning.quantiles if np.ndim(self.quantile) else None
        )
        self._keep_regression(
            data, weights, result, None, prior=prior.saved, penalty_factor=design.by_name(self.penalty_factor)
        )
        if not self.converged_:
            warnings.warn(f"the fit stopped at a duality gap of {np.max(self.duality_gap_):.1g}", stacklevel=2)
        return self

    def _tuning(self) -> Tuning:
        def is_number(value: Any, low: float, high: float) -> bool:
            return isinstance(value, Real) and low <= float(value) <= high

        is_rule = isinstance(self.alpha, str) and self.alpha in ("select", "cv", "hbic")
        is_auto = isinstance(self.prior_weight, str) and self.prior_weight == "auto"
        for option, valid, wanted in (
            ("alpha", is_rule or is_number(self.alpha, 0, 1e200), "'select', 'cv', 'hbic' or a number from 0 up"),
            ("prior_weight", is_auto or is_number(self.prior_weight, 0, 1), "'auto' or a number from 0 to 1"),
            (
                "null_entries",
                self.null_entries is None or is_number(self.null_entries, 0.01, 1e4),
                "from 0.01 to 10,000",
            ),
            (
                "folds",
                isinstance(self.folds, Integral) and is_number(self.folds, 2, 100),
                "a whole number from 2 to 100",
            ),
        ):
            if not valid:
                raise InputError(f"{option} must be {wanted}, not {getattr(self, option)!r}")
        prior_weights = PRIOR_WEIGHTS if is_auto else [float(self.prior_weight)]
        alpha = self.alpha if is_rule else float(self.alpha)
        return Tuning(
            quantile_levels(self.quantile), alpha, self.null_entries, self.folds, [], [], prior_weights, self._seed()
        )

    # ---- Results

    @property
    def coef_(self) -> Floats:
        """The effect of each of `terms_`."""
        weights = self._scorer.weights
        effects = np.zeros((weights.slopes.shape[1], len(self.terms_)))
        effects[:, weights.terms] = weights.slopes.T
        return np.asarray(self._by_quantile(effects))

    @property
    def intercept_(self) -> Any:
        return self._by_quantile(self._scorer.weights.intercepts[0])

    @property
    def selected_(self) -> Any:
        """The names of the penalised terms that have an effect."""
        return self._by_quantile(self._selected())

    def _selected(self) -> list[list[str]]:
        weights, names = self._scorer.weights, self.terms_
        penalised = ~np.isin(weights.terms, self._result.unpenalized)
        return [[names[term] for term in weights.terms[penalised & (slopes != 0)]] for slopes in weights.slopes.T]

    @property
    def required_variants_(self) -> list[str]:
        """The names of the variants that `predict` needs in other genotypes."""
        return list(self._result.variants)

    @property
    def alpha_(self) -> Any:
        return self._by_quantile(np.array([level.alpha for level in self._result.levels]))

    @property
    def prior_weight_(self) -> Any:
        return self._by_quantile(np.array([level.prior_weight for level in self._result.levels]))

    @property
    def duality_gap_(self) -> Any:
        """How far below the objective the optimum can be, as a share of it; for SCAD and MCP, in the last step."""
        return self._by_quantile(np.array([level.duality_gap for level in self._result.levels]))

    @property
    def converged_(self) -> bool:
        return bool(np.max(self.duality_gap_) <= (0.1 if self._fit.settings["solver"] == "cd" else 1e-6))

    def coefficients(self, level: float = 0.95) -> pl.DataFrame:
        """The intercept and each effect that is not zero, by quantile; with intervals if there was no penalty."""
        from hetreg.models.quantile import tables

        return tables.coefficients(self, level)

    def predict(self, X: Any) -> Floats:
        """As for every regression. `Genotypes` are matched to the model's variants by id and alleles."""
        if is_genotypes(X):
            from hetreg.models.quantile.variants import predict_genotypes

            return predict_genotypes(self, X)
        return self._scorer.predict(X)

    def write_score(self, path: PathLike) -> None:
        """Write the effects as a file for `plink2 --score`, and beside it the allele frequencies for `--read-freq`."""
        from hetreg.models.quantile.variants import write_score

        write_score(self, path)

    def _skill(self, response: Floats, predictions: Floats, weights: Floats) -> float:
        return pinball_skill(response, predictions, weights, [level.quantile for level in self._result.levels])

    # ---- Showing

    def finding(self) -> str:
        return wording.finding(self)

    def details(self) -> list[str]:
        return wording.details(self)

    def tables(self) -> dict[str, pl.DataFrame]:
        from hetreg.models.quantile import tables

        return {"coefficients": self.coefficients(), "tuning": tables.tuning(self)}

    def highlights(self) -> dict[str, pl.DataFrame]:
        from hetreg.models.quantile import tables

        return tables.highlights(self)

    def plot_kinds(self) -> list[str]:
        first = self._result.levels[0]
        available = {
            "genome": bool(self._result.chromosome_lengths),
            "effects": True,
            "quantiles": len(self._result.levels) > 1,
            "path": len(first.path.alphas) > 0,
            "tuning": len(first.trials) > 1,
        }
        return [kind for kind, can_draw in available.items() if can_draw]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _level(quantile: float, fit: dict[str, Any]) -> Level:
    point, errors = fit["point"], fit["standard_errors"]
    trials, path = np.array(fit["trials"]), Trace.of(fit["path"])
    return Level(
        quantile,
        point["alpha"],
        fit["prior_weight"],
        point["gap"],
        trials,
        path,
        None if errors is None else np.array(errors),
    )


def _variants_of(design: Design, chosen: Trace) -> tuple[dict[str, Variant], dict[str, int]]:
    """The variants that have an effect, and the last position on each chromosome."""
    if design.panel is None:
        return {}, {}
    variants = design.panel.variants
    rows = variants[chosen.terms[chosen.terms < design.variant_count]].to_dicts()
    lengths = variants.select("chromosome", "position").group_by("chromosome", maintain_order=True).max()
    return {row.pop("name"): Variant(**row) for row in rows}, dict(lengths.iter_rows())
