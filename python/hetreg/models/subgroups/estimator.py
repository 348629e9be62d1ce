"""The estimator's public face."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.errors import InputError, option, require_choice
from hetreg.models.base import Regressor
from hetreg.models.subgroups import wording
from hetreg.models.subgroups.result import Result, Rows
from hetreg.serving.encoder import Encoder

if TYPE_CHECKING:
    import polars as pl

MOST_SUBGROUPS = 20
"""The most that may be asked for in one group. The search's cost grows with the cube of this."""


class SubgroupRegressor(Regressor[Result, Rows]):
    """Finds hidden subgroups of subjects, each with sparse effects of its own, inside rough groups.

    The method is that of "Information-incorporated sparse hierarchical cancer heterogeneity analysis".

    Parameters
    ----------
    group
        The column of known rough groups. With None, all rows are one group.
    rough
        Columns with one dense effect in each rough group. All other columns have sparse effects in each subgroup.
    prior
        Columns that earlier work suggests: names, 0-based numbers, a `Prior`, or a mapping of name to literature count.
    min_count
        The count that a column needs in such a mapping. By default, the median of the columns' positive counts.
    n_subgroups
        "auto", or the number of subgroups in each rough group; with `find_groups`, the number in all.
    find_groups
        Find the rough groups too, as sets of subgroups that share the effects of the `rough` columns.
    penalty
        "mcp" or "scad".
    solver
        "collapsed", or "admm", which fuses pairs of subjects, so its memory grows with the square of a group's size.
    start
        "mixture", or "paper" for ridge fusion and a split at quantiles, which has no guard against false splits.
    criterion
        What chooses the penalties: "bic", or "paper" for the paper's modified BIC.
    missing
        What to do with missing features: "error", "drop" or "impute".
    """

    kind = "subgroups"
    title = "Subgroup discovery"

    def __init__(
        self,
        *,
        group: str | int | None = None,
        rough: Sequence[str | int] = (),
        prior: Any = None,
        min_count: float | None = None,
        n_subgroups: int | str = "auto",
        find_groups: bool = False,
        penalty: str = "mcp",
        solver: str = "collapsed",
        start: str = "mixture",
        criterion: str = "bic",
        missing: str = "error",
        n_jobs: int | None = None,
        random_state: int = 0,
        progress: bool = True,
    ) -> None:
        self.group = group
        self.rough = rough
        self.prior = prior
        self.min_count = min_count
        self.n_subgroups = n_subgroups
        self.find_groups = find_groups
        self.penalty = penalty
        self.solver = solver
        self.start = start
        self.criterion = criterion
        self.missing = missing
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: Any) -> Self:
        """Find the subgroups. `y` is an array or the name of a column of `X`."""
        from hetreg.data.inputs import prepare
        from hetreg.models.subgroups import fitting
        from hetreg.models.subgroups.prior import prior_terms

        self._check_parameters()
        data = prepare(X, y, labels=() if self.group is None else [self.group], missing=self.missing, sparse=False)
        schema = data.schema
        if not schema.terms:
            raise InputError("X has no feature that varies apart from the grouping column; add one")
        rough = schema.terms_of(() if self.rough is None else self.rough, "rough").tolist()
        if self.find_groups and not rough:
            raise InputError(
                f"{option('find_groups', True)} needs rough columns to define the groups; give {option('rough')}"
            )
        plan = fitting.Plan(
            rough=rough,
            sparse=np.delete(np.arange(len(schema.terms)), rough).tolist(),
            prior=prior_terms(self.prior, self.min_count, data, rough),
            subgroups=None if isinstance(self.n_subgroups, str) else int(self.n_subgroups),
            find_groups=bool(self.find_groups),
            penalty=self.penalty,
            solver=self.solver,
            start=self.start,
            criterion=self.criterion,
            seed=self._seed(),
        )
        with self._running() as run:
            result, rows = fitting.fit(data, plan, run)
        suggested = list(dict.fromkeys(schema.columns[schema.term_columns[term]] for term in plan.prior)) or None
        weights = result.subgroups.weights(schema.labels[0] if schema.labels else None)
        vars(self).pop("_encoder", None)
        self._keep_regression(data, weights, result, rows, prior=suggested, min_count=None)
        return self

    def _check_parameters(self) -> None:
        require_choice("penalty", self.penalty, ("mcp", "scad"))
        require_choice("solver", self.solver, ("collapsed", "admm"))
        require_choice("start", self.start, ("mixture", "paper"))
        require_choice("criterion", self.criterion, ("bic", "paper"))
        count = self.n_subgroups
        is_count = isinstance(count, Integral) and not isinstance(count, bool) and 1 <= int(count) <= MOST_SUBGROUPS
        if not is_count and not (isinstance(count, str) and count == "auto"):
            name = option("n_subgroups").rstrip("=")
            raise InputError(f"{name} must be 'auto' or a whole number from 1 to {MOST_SUBGROUPS}, not {count!r}")
        if not self.find_groups:
            return
        finding = option("find_groups", True)
        if self.group is not None:
            raise InputError(f"give the rough groups with {option('group')} or look for them with {finding}, not both")
        if self.start == "paper":
            raise InputError(f"{finding} needs {option('start', 'mixture')}: the paper's start takes groups as known")

    # ---- Results

    @property
    def labels_(self) -> Integers:
        """Each row's subgroup, numbered from 0 by rough group and then by size; -1 for a row that was dropped."""
        return self._fit.rows("labels_").labels

    @property
    def outliers_(self) -> Flags:
        """Which rows fit no subgroup. They keep their best label."""
        return self._fit.rows("outliers_").outliers

    @property
    def n_subgroups_(self) -> int:
        """The number of subgroups over all rough groups. A group that did not split counts as one."""
        return len(self._result.subgroups)

    @property
    def groups_(self) -> list[str]:
        """Each subgroup's rough group."""
        return [self._result.groups[group].name for group in self._result.subgroups.groups]

    @property
    def coef_(self) -> Floats:
        """subgroups × `terms_`. The subgroups of a rough group repeat its rough effects."""
        return self._result.subgroups.slopes

    @property
    def intercept_(self) -> Floats:
        """One for each subgroup."""
        return self._result.subgroups.intercepts

    @property
    def selected_(self) -> list[str]:
        """The sparse terms with an effect in at least one subgroup."""
        sparse = np.setdiff1d(self._result.subgroups.used_terms(), self._result.rough_terms)
        return [self.terms_[term] for term in sparse]

    @property
    def prior_weight_(self) -> dict[str, float]:
        """For each rough group, the weight τ of the fit that trusts the prior."""
        return {group.name: group.prior_weight for group in self._result.groups}

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._schema, self._result.subgroups.needed_terms(), self._scorer.weights.group)

    def membership(self, X: Any, y: Any = None) -> Floats:
        """rows × subgroups: the probability that each row belongs to each subgroup.

        A row without a response gets its group's shares, which may follow its columns.
        """
        from hetreg.data.inputs import values_beside

        subgroups = self._result.subgroups
        X = X.collect() if hasattr(type(X), "collect") else X
        values, searches = self._encoder.read(X)
        response = np.full(len(values), np.nan)
        if y is not None:
            response = values_beside(X, [y] if isinstance(y, int | float | np.number) else y, "y", len(values))
        if len(infinite := np.flatnonzero(np.isinf(response))):
            raise InputError(f"y is infinite in row {infinite[0] + 1}; correct it or leave it empty")
        searches = np.zeros(len(values), np.int64) if searches is None else searches
        probabilities = np.zeros((len(values), len(subgroups)))
        for search in np.flatnonzero(np.bincount(searches)).tolist():
            rows = np.flatnonzero(searches == search)
            own, membership = subgroups.membership(search, values[rows], response[rows])
            probabilities[rows[:, None], own] = membership
        return probabilities

    def _skill(self, response: Floats, predictions: Floats, weights: Floats) -> float:
        error = np.average((response - predictions) ** 2, weights=weights)
        variance = np.average((response - np.average(response, weights=weights)) ** 2, weights=weights)
        return float(1 - error / variance) if variance > 0 else float(error == 0)

    # ---- Tables

    def coefficients(self) -> pl.DataFrame:
        """Every subgroup's effects, zeros and the intercept included, with 95% intervals for those in use."""
        from hetreg.models.subgroups import tables

        return tables.coefficients(self._fit)

    def subgroups(self) -> pl.DataFrame:
        """One row for each subgroup: its group, size, share, noise and the terms that it uses."""
        from hetreg.models.subgroups import tables

        return tables.subgroups(self._fit)

    def criteria(self) -> pl.DataFrame:
        """For each group and number of subgroups, the gain over the best model with fewer, and its margin."""
        from hetreg.models.subgroups import tables

        return tables.criteria(self._fit)

    def shares(self) -> pl.DataFrame:
        """How the shares follow the columns: the change in a subgroup's log odds against its group's first one."""
        from hetreg.models.subgroups import tables

        return tables.shares(self._fit)

    def compare(self, table: Any) -> pl.DataFrame:
        """Test whether each column of `table`, which has the rows given to `fit`, differs between the subgroups."""
        from hetreg.models.subgroups.comparison import compare

        rows = self._fit.rows("compare")
        labels = np.where(rows.outliers, -1, rows.labels)
        used = {*self._schema.columns, self.response_name_}
        return compare(table, labels, self._result.subgroups.groups, used, self.settings_["random_state"])

    def tables(self) -> dict[str, pl.DataFrame]:
        tables = {"subgroups": self.subgroups(), "coefficients": self.coefficients(), "criteria": self.criteria()}
        return tables if self._result.subgroups.gates is None else tables | {"shares": self.shares()}

    def highlights(self) -> dict[str, pl.DataFrame]:
        from hetreg.models.subgroups import tables

        caption = f"Change in {self.response_name_} for one unit of each feature, by subgroup"
        shown = {"The subgroups": self.subgroups(), caption: tables.effects_side_by_side(self._fit)}
        if (intervals := tables.effects_with_intervals(self._fit)).height:
            shown["The effects in use, with 95% intervals"] = intervals
        if self._result.subgroups.gates is not None:
            shown["Change in a subgroup's log odds, against its group's first, for one unit"] = self.shares()
        return shown

    def row_table(self) -> pl.DataFrame:
        """Each row's group, subgroup, its probability, whether it is an outlier, and its fitted value and residual."""
        from hetreg.models.subgroups import tables

        return tables.rows(self._fit)

    # ---- Words and pictures

    def finding(self) -> str:
        return wording.finding(self._fit)

    def details(self) -> list[str]:
        return wording.details(self._fit)

    def plot_kinds(self) -> list[str]:
        searched = any(search.mixtures() for search in self._result.searches)
        return ["coefficients", *["fits"] * (self._fit.per_row is not None), *["criterion"] * searched]
