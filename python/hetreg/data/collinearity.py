"""The check that unpenalised terms can be told apart."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hetreg import _core
from hetreg._util.arrays import Floats, Integers
from hetreg._util.memory import require_memory
from hetreg.data.matrix import Matrix
from hetreg.errors import InputError, counted, listing
from hetreg.serving.schema import is_sparse

LEAST_PIVOT = 1e-12
"""The least share of a column's variance that the others must leave. Rounding in a Gram matrix stays well below it."""


def dependent_terms(X: Matrix) -> Integers:
    """One set of terms that are collinear with each other or the intercept, ascending; empty if there is none."""
    return _dependent_by_gram(X) if any(map(is_sparse, X.parts)) else _dependent_by_rows(X.dense())


def require_independent(X: Matrix, names: Sequence[str], remedy: str = "leave one of them out") -> None:
    """Refuse terms that are collinear with each other or the intercept. Constant ones are passed over."""
    if len(involved := dependent_terms(X)):
        shown = listing((names[term] for term in involved), 10)
        raise InputError(f"the unpenalised columns {shown} are collinear; {remedy}")


def _require_rows(columns: int, rows: int) -> None:
    if columns >= rows:
        raise InputError(
            f"{columns:,} unpenalised columns need more than {counted(rows, 'sample')}; use fewer, or a penalty"
        )


def _centred(values: Floats) -> Floats:
    """Constant columns become zero, and the others are scaled so that their squares cannot underflow."""
    spans = np.ptp(values, axis=0)
    centred: Floats = values - values.mean(axis=0)
    centred /= np.where(spans > 0, spans, np.inf)
    return centred


def _dependent_by_rows(values: Floats) -> Integers:
    # Independence in a few rows proves it for all, which spares tall data a full pass.
    for rows in (values[:: max(1, len(values) // (2000 + 4 * values.shape[1]))], values):
        varies = np.flatnonzero(np.ptp(rows, axis=0) > 0)
        if len(varies) < values.shape[1] and len(rows) < len(values):
            continue
        _require_rows(len(varies), len(values))
        require_memory(24.0 * rows.size, "checking the unpenalised columns", "penalise them")
        centred = _centred(rows[:, varies])
        centred /= np.linalg.norm(centred, axis=0)
        if not (involved := _core.dependent_columns(centred if centred.flags.forc else centred.copy())):
            break
    return varies[involved]


def _dependent_by_gram(X: Matrix) -> Integers:
    """By a pivoted Cholesky factor of the correlations, for which sparse columns need not be expanded."""
    from scipy import linalg, sparse

    def scaled(part: Any) -> Any:
        if not is_sparse(part):
            return sparse.csc_array(_centred(Matrix([part]).dense()))
        spans = (part.max(axis=0) - part.min(axis=0)).toarray().ravel()
        return part @ sparse.diags_array(1 / np.where(spans > 0, spans, np.inf))

    values = sparse.hstack([scaled(part) for part in X.parts], "csc")
    values = values if X.order is None else values[:, X.order]
    varies = np.flatnonzero(abs(values).sum(axis=0))
    _require_rows(len(varies), X.shape[0])
    if not len(varies):
        return varies
    require_memory(32.0 * len(varies) ** 2, "checking the unpenalised columns", "penalise them")
    values = values[:, varies]
    sums = np.ravel(values.sum(axis=0))
    gram = (values.T @ values).toarray() - np.outer(sums, sums / X.shape[0])
    lengths = np.sqrt(np.maximum(gram.diagonal(), np.finfo(float).tiny))
    upper, pivots, rank, _ = linalg.lapack.dpstrf(gram / lengths / lengths[:, None], tol=LEAST_PIVOT)
    if rank == len(varies):
        return varies[:0]
    combination = np.append(linalg.solve_triangular(upper[:rank, :rank], upper[:rank, rank]), 1)
    return np.sort(varies[pivots[: rank + 1] - 1][abs(combination) > np.sqrt(LEAST_PIVOT)])
