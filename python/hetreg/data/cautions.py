"""What in the data can make a fit mislead. Each is told in a sentence that ends the finding."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hetreg import _core
from hetreg._util.arrays import Flags, Floats
from hetreg.data.missing_codes import FAR
from hetreg.errors import counted, option

if TYPE_CHECKING:
    from hetreg.data.inputs import Dataset

LEAST_ROWS = 20
"""Among fewer rows, chance alone leaves one far from the rest."""
SAMPLED_ROWS = 64
"""So many rows clear most columns, which spares the others a pass."""
TIED_SHARE = 0.05
"""With this share of the rows on it, a fitted quantile is also that of clearly different levels."""


def far_rows(data: Dataset) -> Flags:
    """The rows that hold a column's single far value. The farthest few go to the account's cautions."""
    X, found, start = data.X, [], 0
    for part in X.parts:
        if isinstance(part, np.ndarray) and len(part) >= LEAST_ROWS:
            found += [(start + column, *rest) for column, *rest in _far_values(part)]
        start += part.shape[1]
    flags = np.zeros(X.shape[0], bool)
    if not found:
        return flags
    flags[[row for _, row, *_ in found]] = True
    column, row, value, low, high = max(found, key=lambda far: abs(far[2] - far[3]) / (far[4] - far[3]))
    name = data.schema.terms[column if X.order is None else np.argsort(X.order)[column]]
    others = f", as does one value in {counted(len(found) - 1, 'more column')}," if len(found) > 1 else ""
    data.account.cautions.append(
        f"In {name!r}, the value {value:.10g} (row {data.rows[row] + 1}) lies far outside the others "
        f"({low:.4g} to {high:.4g}){others} and can hide or invent an effect; correct it, or transform the column."
    )
    return flags


def _far_values(values: Floats) -> Iterator[tuple[Any, ...]]:
    """The column, row and value, and the least and greatest of the column's other values."""
    low, high = _core.column_ranges(values)
    reach, sample = (high - low) / (1 + FAR), values[:: max(1, len(values) // SAMPLED_ROWS)]
    for edge, is_beyond in ((low + reach, np.greater), (high - reach, np.less)):
        for column in np.flatnonzero((is_beyond(sample, edge).sum(axis=0) < 2) & (reach > 0)):
            if len(rows := np.flatnonzero(is_beyond(values[:, column], edge[column]))) == 1:
                others = np.delete(values[:, column], rows)
                if others.min() < others.max():  # else it marks a rare category
                    yield column, rows[0], values[rows[0], column], others.min(), others.max()


def note_ties(data: Dataset, ties: Mapping[float, tuple[float, float | None]]) -> None:
    """Tell of the quantile with the most ties, given each one's share of rows tied on the fit and their one value."""
    many = {quantile: tied for quantile, tied in ties.items() if tied[0] >= TIED_SHARE}
    if not many:
        return
    quantile, (share, value) = max(many.items(), key=lambda item: item[1][0])
    is_lowest, is_highest = value == data.response.min(), value == data.response.max()
    if is_lowest == is_highest:
        remedy = "compare several quantiles, or use a model for ratings or counts"
    else:
        remedy = f"fit a {'higher' if is_lowest else 'lower'} quantile"
        if value not in data.limits:
            remedy += (
                f", or set {option('lower_limit' if is_lowest else 'upper_limit', value)} if that is a detection limit"
            )
    where = "" if value is None else f" at {value:g}"
    others = f" (and many on {counted(len(many) - 1, 'other')})" if len(many) > 1 else ""
    data.account.cautions.append(
        f"{share:.0%} of the responses tie{where} on the fitted quantile {quantile:g}{others}, "
        f"so it can miss an effect; {remedy}."
    )
