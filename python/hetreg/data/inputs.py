"""From what users pass to `fit` to checked arrays. Every regression goes through `prepare`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg._util.memory import require_memory
from hetreg.data import clusters, features, missing_codes
from hetreg.data.account import Account
from hetreg.data.features import LARGEST_VALUE
from hetreg.data.limits import censored, checked
from hetreg.data.matrix import Matrix
from hetreg.errors import InputError, counted, listing, require_choice
from hetreg.serving.schema import Names, Schema, as_table_array, has_named_columns, is_frame, is_genotypes, is_sparse

if TYPE_CHECKING:
    from hetreg.data.genotypes import Genotypes


@dataclass
class Dataset:
    """The rows that a fit uses, as finite numbers."""

    X: Matrix
    response: Floats
    weights: Floats | None
    """Positive: rows of weight zero are dropped."""
    labels: dict[str, Integers]
    """Each row's level in `schema.levels[name]`. Every level occurs."""
    rows: Integers
    """The rows' positions in the input."""
    response_name: str
    schema: Schema
    account: Account
    clusters: Integers | None = None
    """Each row's cluster, from 0 without gaps; None if all rows are independent."""
    limits: tuple[float, float] = (-np.inf, np.inf)
    """The detection limits. A censored response equals its limit."""

    def of_rows(self, rows: Integers) -> Dataset:
        """Some of the rows, with the same terms and an account of their own."""
        return replace(
            self,
            X=self.X.take_rows(rows),
            response=self.response[rows],
            weights=None if self.weights is None else self.weights[rows],
            clusters=None if self.clusters is None else np.unique(self.clusters[rows], return_inverse=True)[1],
            labels={name: codes[rows] for name, codes in self.labels.items()},
            rows=self.rows[rows],
            account=Account(len(rows), len(rows)),
        )


@dataclass(frozen=True)
class _Roles:
    """The arguments of `prepare` that say what the columns are for."""

    y: Any
    labels: Sequence[str | int]
    sample_weight: Any
    cluster: Any
    baseline_for: Sequence[Any] | None


def prepare(
    X: Any,
    y: Any,
    *,
    labels: Sequence[str | int] = (),
    sample_weight: Any = None,
    cluster: Any = None,
    limits: tuple[Any, Any] = (None, None),
    baseline_for: Sequence[Any] | None = None,
    missing: str = "error",
    sparse: bool = False,
) -> Dataset:
    """Check and encode `X` and `y`. `labels` are columns that name groups; they become `schema.labels`, in order.

    `sparse` says whether the method takes sparse matrices and genotypes. The terms of genotypes are the variants and
    then the covariates; `y`, `sample_weight`, `cluster` and `labels` may name columns of their samples.

    A penalty treats the levels of a text column alike only if each has an indicator. With `baseline_for`, they do, but
    for the columns that it lists by name or number, and a panel's covariates.
    """
    require_choice("missing", missing, ("error", "drop", "impute"))
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None; give a column's name or an array")
    if not sparse and is_sparse(X):
        raise InputError("this model does not take sparse matrices; pass X.toarray()")
    roles, bounds = _Roles(y, labels, sample_weight, cluster, baseline_for), checked(limits)
    data = _prepare_panel(X, roles, missing) if sparse and is_genotypes(X) else _prepare_table(X, roles, missing, 1)
    data.response, data.limits = censored(data.response, bounds, data.account), bounds
    return data


def _prepare_panel(panel: Genotypes, roles: _Roles, missing: str) -> Dataset:
    y, labels = roles.y, roles.labels
    if isinstance(roles.cluster, int | np.integer):
        raise InputError("with genotypes, cluster must name a column of the samples")
    named = [given for given in (y, roles.sample_weight, roles.cluster) if isinstance(given, str)]
    table, notes = panel.sample_columns([*panel.covariates, *map(str, labels), *named], "the samples' table")
    with panel.naming_samples():
        data = _prepare_table(table, replace(roles, baseline_for=None), missing, 0)
    if isinstance(y, str):
        panel.require_quantitative(y, data.response)
    if covariates := [name for name in data.schema.columns if name not in data.schema.labels]:
        notes.append(f"Covariates: {listing(covariates, 30)}.")
    data.account.notes[:0] = [*panel.notes, *notes]
    data.X = data.X.behind(replace(panel[data.rows], covariates=()).decoded())
    data.schema = replace(data.schema, columns=Names(panel.variants["name"], data.schema.columns))
    return data


def _prepare_table(X: Any, roles: _Roles, missing: str, least_columns: int) -> Dataset:
    y, labels, sample_weight, cluster = roles.y, roles.labels, roles.sample_weight, roles.cluster
    named = has_named_columns(X)
    X = X if named else as_table_array(X)
    if named or X.dtype.kind not in "fiub":
        from hetreg.serving import frames

        X = frames.to_polars(X if named else _object_columns(X, [*labels, *[cluster] * clusters.is_column(cluster)]))
    response_name = y if isinstance(y, str) else "y"
    X, response = _take_vector(X, y, "y")
    X, weights = _take_vector(X, sample_weight, "sample_weight") if sample_weight is not None else (X, None)
    given_clusters = None if cluster is None else clusters.codes(X, cluster)
    X, idle = _without_cluster(X, cluster, labels, named)
    if X.shape[1] < least_columns:
        raise InputError(f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")
    if not is_sparse(X):
        require_memory(8.0 * X.shape[0] * X.shape[1], "X as 64-bit numbers", "use fewer rows or columns")

    account = Account(len(response), len(response))
    keep = _rows_with_response(response, weights, response_name, account)
    if given_clusters is not None:
        clusters.require_known(given_clusters, keep, missing, account)
    matrix, schema, codes = features.encode(X, keep, [*labels, *idle], roles.baseline_for, missing, account)
    schema.named = named
    for name in idle:
        schema.levels[name] = []
        del codes[name]
    if account.rows_used < 2:
        raise InputError(
            f"a fit needs two rows or more, and has {counted(account.rows_used, 'sample')}. " + " ".join(account.notes)
        )
    missing_codes.refuse_in_features(matrix, schema.terms)
    matrix = features.imputed(matrix, schema, account) if missing == "impute" else matrix
    features.require_finite(matrix, schema)
    if weights is not None:
        weights = weights[keep]
    rows = np.flatnonzero(keep)
    data = Dataset(
        matrix, response if keep.all() else response[keep], weights, codes, rows, response_name, schema, account
    )
    data.clusters = None if given_clusters is None else clusters.renumbered(given_clusters[keep], cluster, account)
    return data


def _without_cluster(X: Any, cluster: Any, labels: Sequence[str | int], named: bool) -> tuple[Any, list[str]]:
    """`X` less the cluster's column. An array is read by position at `predict`, so there it stays as an idle label."""
    if not clusters.is_column(cluster):
        return X, []
    at = clusters.position(X, cluster)
    name = X.columns[at] if is_frame(X) else f"x{at}"
    if {at, name} & {*labels}:
        return X, []
    if not named:
        return X, [name]
    from hetreg.serving import frames

    return frames.without(X, [name]), []


def quantile_levels(quantile: Any) -> list[float]:
    """The one or several levels of a `quantile` parameter, in the order given."""
    try:
        levels = [float(level) for level in np.atleast_1d(quantile)]
    except (TypeError, ValueError):
        levels = []
    if not levels or not all(1e-6 <= level <= 1 - 1e-6 for level in levels) or len(set(levels)) < len(levels):
        raise InputError(f"quantile must be one or several different levels between 0 and 1, not {quantile!r}")
    return levels


def vector(values: Any, name: str, rows: int) -> Floats:
    """One float per row, NaN where missing, from an array, a list or a series."""
    try:
        array = np.ma.filled(values.astype(float), np.nan) if hasattr(values, "filled") else np.asarray(values)
    except ValueError:
        raise InputError(f"{name} must hold one number for each row") from None
    array = array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array
    if array.shape != (rows,):
        raise InputError(f"{name} must hold one number for each of X's {rows:,} rows, but has shape {array.shape}")
    if array.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} must hold real numbers")
    if array.dtype.kind not in "fiub":
        import polars as pl

        from hetreg.serving import frames

        array = frames.numbers(pl.Series(name, [None if x is None else str(x) for x in array], pl.String)).to_numpy()
    return np.require(array, np.float64, ["C", "A"])


def _object_columns(array: Any, labels: Sequence[str | int]) -> dict[str, Any]:
    """The columns of an array of text or objects: all as numbers if they can be, but for the labels."""
    try:
        numbers = array.astype(np.float64) if array.dtype.kind in "OUS" else array
    except ValueError:
        numbers = array
    return {f"x{at}": (array if {at, f"x{at}"} & {*labels} else numbers)[:, at] for at in range(array.shape[1])}


def _take_vector(X: Any, given: Any, role: str) -> tuple[Any, Floats]:
    """`X` and a vector that is either given itself or named among the columns, which then leaves `X`."""
    if not isinstance(given, str):
        return X, vector(given, role, X.shape[0])
    if not is_frame(X):
        raise InputError(f"{role}={given!r} names a column, but X is an array; pass a frame, or {role} as an array")
    from hetreg.serving import frames

    rest = frames.without(X, [given], role)
    return rest, np.ascontiguousarray(frames.numbers(X.get_column(given)).to_numpy())


def _rows_with_response(response: Floats, weights: Floats | None, name: str, account: Account) -> Flags:
    keep = ~np.isnan(response)
    account.drop_rows(len(keep) - np.count_nonzero(keep), f"without a value of {name!r}")
    features.require_bounded(response, name)
    missing_codes.refuse(response, name)
    if weights is not None:
        _require_weights(weights, keep)
        account.drop_where(keep, weights == 0, "of weight zero")
    return keep


def _require_weights(weights: Floats, rows: Flags) -> None:
    if len(bad := np.flatnonzero(rows & ~((weights >= 0) & (weights <= LARGEST_VALUE)))):
        raise InputError(f"sample_weight is {weights[bad[0]]} in row {bad[0] + 1}; it must be finite and not negative")


def values_beside(X: Any, given: Any, role: str, rows: int) -> Floats:
    """A vector that is given itself, or by its name among the columns of `X` or of the samples of genotypes."""
    if not isinstance(given, str):
        return vector(given, role, rows)
    if is_genotypes(X):
        X = X.sample_columns([given], role)[0]
    elif has_named_columns(X):
        from hetreg.serving import frames

        X = frames.to_polars(X, [given])
    return _take_vector(X, given, role)[1]


def weights_beside(X: Any, given: Any, rows: int) -> Floats:
    """`values_beside` for checked weights, which are equal if none are given."""
    weights = np.ones(rows) if given is None else values_beside(X, given, "sample_weight", rows)
    _require_weights(weights, np.ones(rows, bool))
    return weights


def as_rows(X: Any) -> Any:
    """`X` as a polars frame, an array or genotypes: something with a shape, whose rows can be taken."""
    is_records = isinstance(X, list) and len(X) > 0 and isinstance(X[0], Mapping)
    if not is_records and not has_named_columns(X):
        return X if is_genotypes(X) else as_table_array(X)
    from hetreg.serving import frames

    return frames.to_polars({name: [row.get(name) for row in X] for name in X[0]} if is_records else X)


def take_rows(X: Any, rows: Integers) -> Any:
    """Some rows of a table, an array, a vector or genotypes, in the form they came in."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    if has_named_columns(X):
        from hetreg.serving import frames

        return frames.to_polars(X)[rows]
    return X.tocsr()[rows] if is_sparse(X) else X[rows] if is_genotypes(X) else np.asanyarray(X)[rows]
