"""From what users pass to `fit` to checked arrays. Every regression goes through `prepare`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hetreg import _core
from hetreg._util.arrays import Flags, Floats, Integers
from hetreg._util.memory import require_memory
from hetreg.data import features
from hetreg.data.account import Account
from hetreg.data.features import LARGEST_VALUE
from hetreg.errors import InputError, counted, listing, require_choice
from hetreg.serving.schema import Schema, as_table_array, has_named_columns, is_frame, is_genotypes, is_sparse

if TYPE_CHECKING:
    from hetreg.data.genotypes import Genotypes


@dataclass
class Dataset:
    """The rows that a fit uses, as finite numbers."""

    matrix: Any
    """rows × terms: float64, contiguous in either order and perhaps the user's own, or CSC if `sparse` was allowed."""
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


def prepare(
    X: Any,
    y: Any,
    *,
    labels: Sequence[str | int] = (),
    sample_weight: Any = None,
    missing: str = "error",
    sparse: bool = False,
    least_columns: int = 1,
) -> Dataset:
    """Check and encode `X` and `y`. `labels` are columns that name groups; they become `schema.labels`, in order."""
    require_choice("missing", missing, ("error", "drop", "impute"))
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None; give a column's name or an array")
    named = has_named_columns(X)
    if not named:
        X = as_table_array(X)
        if is_sparse(X) and not sparse:
            raise InputError("this model does not take sparse matrices; pass X.toarray()")
    if named or X.dtype.kind not in "fiub":
        from hetreg.serving import frames

        X = frames.to_polars(X if named else _object_columns(X))
    response_name = y if isinstance(y, str) else "y"
    X, response = _take_vector(X, y, "y")
    X, weights = _take_vector(X, sample_weight, "sample_weight") if sample_weight is not None else (X, None)
    if X.shape[1] < least_columns:
        raise InputError(f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")
    if not is_sparse(X):
        require_memory(8.0 * X.shape[0] * X.shape[1], "X as 64-bit numbers", "use fewer rows or columns")

    account = Account(len(response), len(response))
    keep = _rows_with_response(response, weights, response_name, account)
    matrix, schema, codes = features.encode(X, keep, labels, missing, account)
    schema.named = named
    if account.rows_used < 2:
        raise InputError(
            f"a fit needs two rows or more, and has {counted(account.rows_used, 'sample')}. " + " ".join(account.notes)
        )
    features.settle_missing(matrix, schema, missing, account)
    if weights is not None:
        weights = weights[keep]
    rows = np.flatnonzero(keep)
    return Dataset(
        matrix, response if keep.all() else response[keep], weights, codes, rows, response_name, schema, account
    )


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
    return np.ascontiguousarray(array, np.float64)


def _object_columns(array: Any) -> dict[str, Any]:
    if array.dtype.kind in "OUS":
        try:
            array = array.astype(np.float64)
        except ValueError:
            return {f"x{number}": values.tolist() for number, values in enumerate(array.T)}
    return {f"x{number}": values for number, values in enumerate(array.T)}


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
    if weights is not None:
        _require_weights(weights, keep)
        account.drop_where(keep, weights == 0, "of weight zero")
    return keep


def _require_weights(weights: Floats, rows: Flags) -> None:
    if len(bad := np.flatnonzero(rows & ~((weights >= 0) & (weights <= LARGEST_VALUE)))):
        raise InputError(f"sample_weight is {weights[bad[0]]} in row {bad[0] + 1}; it must be finite and not negative")


def require_independent(matrix: Floats, names: Sequence[str], remedy: str = "leave one of them out") -> None:
    """Refuse unpenalised columns that are collinear with each other or the intercept. Constant ones are passed over."""
    # Independence in a few rows proves it for all, which spares tall data a full pass.
    for rows in (matrix[:: max(1, len(matrix) // (2000 + 4 * len(names)))], matrix):
        varies = np.flatnonzero(np.ptp(rows, axis=0) > 0)
        if len(varies) < len(names) and len(rows) < len(matrix):
            continue
        if len(varies) >= len(matrix):
            raise InputError(
                f"{len(varies):,} unpenalised columns need more than {counted(len(matrix), 'sample')}; "
                "use fewer, or a penalty"
            )
        centred = rows[:, varies] - rows[:, varies].mean(axis=0)
        centred /= np.abs(centred).max(axis=0, initial=0)
        centred /= np.linalg.norm(centred, axis=0)
        involved = _core.dependent_columns(centred if centred.flags.forc else centred.copy())
        if not involved:
            return
    raise InputError(
        f"the unpenalised columns {listing((names[varies[j]] for j in involved), 10)} are collinear; {remedy}"
    )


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


def prepare_genotypes(
    panel: Genotypes, y: Any, *, sample_weight: Any = None, missing: str = "error"
) -> tuple[Genotypes, Dataset]:
    """The samples of a panel that a fit uses, and `prepare` of their covariates."""
    if not is_genotypes(panel):
        raise InputError(f"this needs the genotypes that read_plink gives, not {type(panel).__name__}")
    named = [given for given in (y, sample_weight) if isinstance(given, str)]
    table, notes = panel.sample_columns([*panel.covariates, *named], "the samples' table")
    with panel.naming_samples():
        data = prepare(table, y, sample_weight=sample_weight, missing=missing, least_columns=0)
    if isinstance(y, str):
        panel.require_quantitative(y, data.response)
    if data.schema.columns:
        notes.append(f"Covariates: {listing(data.schema.columns, 30)}.")
    data.account.notes[:0] = [*panel.notes, *notes]
    return panel[data.rows], data
