"""What the estimators share: parameters, saving, summaries, plots, reports and prediction."""

from __future__ import annotations

import inspect
import warnings
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from importlib import import_module
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, cast

import numpy as np

from hetreg._util.arrays import Flags, Floats
from hetreg._util.files import PathLike
from hetreg._util.runtime import Run, running
from hetreg.data.account import Account
from hetreg.errors import InputError, listing, require_choice
from hetreg.models.fit import Fit, RegressionFit, Result, Rows
from hetreg.models.scikit import Routing, not_fitted
from hetreg.models.storage import ACCOUNT, SCHEMA, SETTINGS, WEIGHTS, upgrade_defaults, upgrade_variants
from hetreg.report.findings import Findings
from hetreg.serving import modelfile
from hetreg.serving.genome import MAX_IMPUTED
from hetreg.serving.modelfile import Document
from hetreg.serving.schema import Schema, is_genotypes
from hetreg.serving.scorer import Scorer, Weights

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from hetreg.data.genotypes import Genotypes
    from hetreg.data.inputs import Dataset
    from hetreg.models.genotypes import GenotypePredictions
    from hetreg.report.page import Section


class Estimator(Routing, Findings, Generic[Result, Rows]):
    """A fit leaves a `Result`, which the method's `storage` saves, and per-row results, which it does not."""

    kind: ClassVar[str]
    """The name of the method's command, of its modules and of its model files' kind."""

    n_jobs: int | None
    random_state: int
    progress: bool

    # ---- What each method supplies

    @abstractmethod
    def tables(self) -> dict[str, pl.DataFrame]:
        """The result tables by name, as the command line writes them."""

    @abstractmethod
    def highlights(self) -> dict[str, pl.DataFrame]:
        """The report's tables by caption, with the rows that matter most first."""

    @abstractmethod
    def plot_kinds(self) -> list[str]:
        """The plots that this fit can draw. The first is the default."""

    def row_table(self) -> pl.DataFrame | None:
        """Results with one row for each row given to `fit`, if the method has any."""
        return None

    @classmethod
    def _module(cls, name: str) -> Any:
        """The method's `storage`, with `RESULT` and `upgrade`, or its `plots`, whose `PLOTS` each draw a `Fit`."""
        return import_module(f"hetreg.models.{cls.kind}.{name}")

    # ---- Parameters

    @classmethod
    def _parameters(cls) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(cls).parameters

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in self._parameters()}

    def set_params(self, **params: Any) -> Self:
        """Change constructor arguments. They take effect at the next `fit`."""
        if unknown := params.keys() - self._parameters().keys():
            raise InputError(f"{type(self).__name__} has no parameter {listing(sorted(unknown))}")
        vars(self).update(params)
        return self

    def __sklearn_clone__(self) -> Self:
        # scikit-learn's own cloning would strip the fit from a model that serves as a prior.
        return self._with_requests(type(self)(**self.get_params()))

    def __repr__(self) -> str:
        defaults = self._parameters()
        shown = {name: repr(value) for name, value in self.get_params().items()}
        changed = [
            f"{k}={v if len(v) < 70 else v[:66] + '…'}" for k, v in shown.items() if v != repr(defaults[k].default)
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    # ---- Fitting

    def _running(self) -> AbstractContextManager[Run]:
        return running(self.n_jobs, self.progress)

    def _seed(self) -> int:
        if not isinstance(self.random_state, Integral) or not 0 <= self.random_state < 2**63:
            raise InputError(f"random_state must be a whole number from 0 up, not {self.random_state!r}")
        return int(self.random_state)

    def _keep(self, result: Result, rows: Rows | None, account: Account, **resolved: Any) -> None:
        """End a fit. `resolved` gives plain values to save in place of parameters that are objects."""
        self._fitted = Fit(result, rows, account, self.get_params() | resolved)

    @property
    def _fit(self) -> Fit[Result, Rows]:
        try:
            return self._fitted
        except AttributeError:
            raise not_fitted(f"this {type(self).__name__} is not fitted yet; call fit first") from None

    @property
    def _result(self) -> Result:
        return self._fit.result

    @property
    def account_(self) -> Account:
        """What became of the rows and columns given to `fit`."""
        return self._fit.account

    @property
    def settings_(self) -> dict[str, Any]:
        """The parameters that the fit used, as plain values."""
        return {name: _plain(value) for name, value in self._fit.settings.items()}

    # ---- Saving

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, which `hetreg.load` reads."""
        modelfile.write(path, self.kind, self._parts())

    def _parts(self) -> dict[str, Any]:
        result = self._module("storage").RESULT.fields(self._result)
        return {"settings": self.settings_, "account": ACCOUNT.fields(self.account_), "result": result}

    @classmethod
    def _restore(cls, document: Document) -> Self:
        storage = cls._module("storage")
        if document.get("version", int) == 1:
            storage.upgrade(document)
            upgrade_defaults(document)
        model = cls(**document.get("settings", SETTINGS))
        model._keep(document.get("result", storage.RESULT), None, document.get("account", ACCOUNT))
        return model

    # ---- Showing

    def _account_lines(self) -> list[str]:
        return self.account_.lines()

    def plot(self, kind: str | None = None, **options: Any) -> Figure:
        """Draw one of `plot_kinds()`, by default the first."""
        kinds = self.plot_kinds()
        require_choice("the plot's kind", kind := kind or kinds[0], kinds)
        figure: Figure = self._module("plots").PLOTS[kind](self._fit, **options)
        return figure

    def report_section(self, figures: bool = True) -> Section:
        """The report's content, for a page of several analyses."""
        from hetreg.report.page import Section, drawn

        images = drawn(self._fit, [self._module("plots").PLOTS[kind] for kind in self.plot_kinds()]) if figures else {}
        account = self.account_.lines()
        return Section(self.title, self.finding(), self.details(), images, self.highlights(), account, self.settings_)


class Regressor(Estimator[Result, Rows]):
    """An estimator that predicts, through the one `Scorer`."""

    missing: str

    def _keep_regression(
        self, data: Dataset, weights: Weights, result: Result, rows: Rows | None, **resolved: Any
    ) -> None:
        """End a fit; see `_keep`."""
        if data.X.panel is not None:
            from hetreg.models.genotypes import genome_of

            with running(self.n_jobs) as run:
                data.schema.genome = genome_of(data.X.panel, data.schema, weights, run)
        settings, scorer = self.get_params() | resolved, Scorer(data.schema, weights)
        self._fitted = RegressionFit(result, rows, data.account, settings, scorer, data.response_name)

    @property
    def _fit(self) -> RegressionFit[Result, Rows]:
        return cast("RegressionFit[Result, Rows]", super()._fit)

    @property
    def _scorer(self) -> Scorer:
        return self._fit.scorer

    @property
    def _schema(self) -> Schema:
        return self._scorer.schema

    def _by_quantile(self, values: Any) -> Any:
        """`values`, which has an entry for each quantile, without that axis if `quantile` was a single number."""
        return values[0] if self._scorer.weights.quantiles is None else values

    @property
    def response_name_(self) -> str:
        """The name of the response column, or "y"."""
        return self._fit.response

    @property
    def n_features_in_(self) -> int:
        return len(self._schema.columns)

    @property
    def feature_names_in_(self) -> np.ndarray[Any, Any]:
        if not self._schema.named:
            raise AttributeError("feature_names_in_ exists only after a fit on named columns")
        return np.array(list(self._schema.columns), object)

    @property
    def terms_(self) -> list[str]:
        """The names of the effects: number columns, and `column=level` for each indicator."""
        return list(self._schema.terms)

    @property
    def required_columns_(self) -> list[str]:
        """The columns that `predict` needs in a frame or dict."""
        return list(self._scorer.encoder.columns)

    def predict(self, X: Any) -> Floats:
        """One prediction for each row, with a trailing axis if there are several quantiles.

        `X` is a full-width array, or a frame, a dict or a list of dicts with `required_columns_`, or `Genotypes`,
        which are scored as by `predict_genotypes`.
        """
        if not is_genotypes(X := self._stacked(X)):
            return self._scorer.predict(X)
        result = self.predict_genotypes(X)
        for caution in result.cautions:
            warnings.warn(caution, stacklevel=2)
        return result.predictions

    @property
    def required_variants_(self) -> list[str]:
        """The names of the variants that `predict` needs in other genotypes, for their effects and for components."""
        if (genome := self._schema.genome) is None:
            return []
        projected = genome.components.variants.names() if genome.components else []
        return list(dict.fromkeys(genome.variants.names() + projected))

    def predict_genotypes(
        self, panel: Genotypes, *, max_imputed: float = MAX_IMPUTED, check_frequencies: bool = True
    ) -> GenotypePredictions:
        """Predictions for any cohort, with an account of each sample and each of the model's variants.

        Parameters
        ----------
        max_imputed
            Variants that are absent, without calls or in doubt take their training means, while together they hold at
            most this share of the variance that the model's variants give. Beyond it, they are an error.
        check_frequencies
            Whether allele frequencies may put a variant in doubt, as when they show that an A/T variant is reversed.
        """
        from hetreg.models import genotypes

        if not is_genotypes(panel):
            raise InputError(f"predict_genotypes takes Genotypes, not {type(panel).__name__}; use predict")
        with running(self.n_jobs) as run:
            return genotypes.predict(self._scorer, panel, max_imputed, check_frequencies, run)

    def write_score(self, path: PathLike) -> None:
        """Write the variants' effects for PLINK's `--score`, and beside them their frequencies for `--read-freq`."""
        from hetreg.models.scorefile import write_score

        write_score(self._fit, path)

    def _stacked(self, X: Any) -> Any:
        """`X` as one table, for a model that also takes it in parts."""
        return X

    def expr(self) -> pl.Expr:
        """A polars expression equal to `predict`: a float, or a struct with a field for each of several quantiles.

        It is null for a row that cannot be scored.
        """
        from hetreg.serving.expression import prediction

        return prediction(self._scorer)

    @abstractmethod
    def _skill(self, response: Floats, predictions: Floats, weights: Floats) -> float:
        """The value of `score`."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of a constant model's loss that this one removes: pinball D² for quantiles, else R²."""
        from hetreg.data import inputs

        X = inputs.as_rows(self._stacked(X))
        response, rows = inputs.values_beside(X, y, "y", X.shape[0]), X.shape[0]
        weights = inputs.weights_beside(X, sample_weight, rows)
        kept = np.flatnonzero(np.isfinite(response) & (weights > 0) & (self.missing != "drop" or self.can_predict(X)))
        if not len(kept):
            raise InputError("no row has a value of y and a weight above zero, so there is nothing to score")
        return self._skill(
            response[kept], self.predict(inputs.take_rows(X, kept) if len(kept) < rows else X), weights[kept]
        )

    def can_predict(self, X: Any) -> Flags:
        """Which rows have every value that `predict` needs, and only labels that the model has seen."""
        if not is_genotypes(X := self._stacked(X)):
            return self._scorer.encoder.readable(X)
        from hetreg.models import genotypes

        return genotypes.can_predict(self._scorer, X)

    def _parts(self) -> dict[str, Any]:
        schema, weights = SCHEMA.fields(self._schema), WEIGHTS.fields(self._scorer.weights)
        return super()._parts() | {"response": self._fit.response, "schema": schema, "weights": weights}

    @classmethod
    def _restore(cls, document: Document) -> Self:
        if document.get("version", int) == 1:
            upgrade_variants(document)
        model = super()._restore(document)
        fit, scorer = model._fitted, Scorer(document.get("schema", SCHEMA), document.get("weights", WEIGHTS))
        model._fitted = RegressionFit(
            fit.result, None, fit.account, fit.settings, scorer, document.get("response", str)
        )
        return model

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags, tags.target_tags.required = "regressor", RegressorTags(), True
        tags.input_tags.allow_nan = self.missing != "error"
        return tags


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return [_plain(item) for item in value] if hasattr(value, "__iter__") and not isinstance(value, str) else value
