"""The feature matrix of a fit: built with one copy at most, and checked."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from hetreg import _core
from hetreg._util.arrays import Flags, Floats, Integers
from hetreg._util.memory import require_memory
from hetreg.data.account import Account
from hetreg.data.matrix import Matrix, Part
from hetreg.errors import InputError, counted, listing, option, require_columns
from hetreg.serving.schema import Schema, array_column, is_frame, is_sparse

LARGEST_VALUE = 1e100
"""Sums of squares of larger numbers come near overflow."""
BLOCK_ENTRIES = 2**21
"""Columns are copied this many cells at a time, so that no second copy of the whole is held."""
MANY_LEVELS = 20
"""With more levels, under a twentieth of the indicators' cells are not zero, and they are kept sparse."""


def encode(
    X: Any, keep: Flags, labels: Sequence[str | int], baseline_for: Sequence[Any] | None, missing: str, account: Account
) -> tuple[Matrix, Schema, dict[str, Integers]]:
    """The terms of the kept rows of a polars frame or a matrix, their schema, and the levels of the label columns.

    Rows that are dropped for missing values leave `keep`.
    """
    columns = X.columns if is_frame(X) else [f"x{number}" for number in range(X.shape[1])]
    schema = Schema(columns, named=True)
    if not is_frame(X) and not labels:
        if missing == "drop":
            account.drop_where(keep, _gaps(X), "with a missing feature")
        return Matrix([_kept_rows(X, keep)]), schema, {}
    for name in labels:
        is_number = isinstance(name, int | np.integer) and 0 <= name < len(columns)
        schema.labels.append(columns[int(name)] if is_number else str(name))
    require_columns(schema.labels, columns, "the grouping column")
    texts, numbers = _parted(X, schema)
    if missing == "drop":
        account.drop_where(keep, numbers.gaps(), "with a missing feature")
    codes = _level_codes(texts, keep, schema, missing, account)
    if baseline_for is not None:
        listed = {column for column in baseline_for if isinstance(column, str | int | np.integer)} | {*schema.labels}
        # Of two levels, the second's indicator would only mirror the first's.
        schema.every_level = [
            name
            for name, at in schema.text_positions.items()
            if len(schema.levels[name]) > 2 and not {name, at} & listed
        ]
    if not keep.any():
        return Matrix([np.empty((0, 0))]), schema, codes
    matrix = _assembled(numbers, codes, keep, schema, account)
    return matrix, schema, {name: codes[name] for name in schema.labels}


def _gaps(X: Any) -> Flags:
    """The rows of an array that have a missing value."""
    gaps: Flags = np.isin(np.arange(X.shape[0]), X.indices[np.isnan(X.data)]) if is_sparse(X) else np.isnan(X).any(1)
    return gaps


def _kept_rows(X: Any, keep: Flags) -> Any:
    """The kept rows of an array as floats, without a copy if possible."""
    if is_sparse(X):
        X = X.astype(np.float64)[keep].tocsc()
        X.sum_duplicates()
        return X
    X = X if keep.all() else X[keep]
    return np.require(X, np.float64, ["A", "E", "F" if X.flags.f_contiguous else "C"])


class _Numbers:
    """The number columns of a frame or an array, by their positions in it."""

    def __init__(self, table: Any, positions: Integers) -> None:
        self.table, self.positions = table, positions

    @cached_property
    def _series(self) -> Any:
        return self.table.get_columns() if is_frame(self.table) else None

    def read(self, positions: Integers) -> Floats:
        if self._series is None:
            return np.asfortranarray(self.table[:, positions], np.float64)
        from hetreg.serving import frames

        series = [self._series[position] for position in positions.tolist()]
        return frames.number_matrix(frames.side_by_side(series, len(self.table)))

    def blocks(self) -> Iterator[tuple[Integers, Floats]]:
        width = max(8, BLOCK_ENTRIES // max(len(self.table), 1))
        for start in range(0, len(self.positions), width):
            yield (positions := self.positions[start : start + width]), self.read(positions)

    def gaps(self) -> Flags:
        """The rows that have a missing value."""
        blocks = [self.table[:, self.positions]] if is_sparse(self.table) else (block for _, block in self.blocks())
        return reduce(np.logical_or, map(_gaps, blocks), np.zeros(self.table.shape[0], bool))


def _parted(X: Any, schema: Schema) -> tuple[list[Any], _Numbers]:
    """The text and label columns as polars series, and the rest."""
    from hetreg.data.columns import is_text
    from hetreg.serving import frames

    texts = {schema.columns.index(name): name for name in schema.labels}
    if is_frame(X):
        others = list(map(X.get_column_index, frames.not_floats(X)))
        texts |= {at: schema.columns[at] for at in others if at not in texts and is_text(X.to_series(at))}
        series = list(map(X.to_series, texts))
    else:
        series = frames.to_polars({name: array_column(X, at) for at, name in texts.items()}).get_columns()
    return series, _Numbers(X, np.delete(np.arange(len(schema.columns)), list(texts)))


def _level_codes(texts: list[Any], keep: Flags, schema: Schema, missing: str, account: Account) -> dict[str, Integers]:
    """Each kept row's level in each column, or -1. The levels that occur in those rows go to the schema."""
    from hetreg.serving import frames

    encoded = {series.name: frames.encode_labels(series) for series in texts}
    for name, (codes, _, folded) in encoded.items():
        account.note_folded(name, folded)
        if missing == "drop":
            account.drop_where(keep, codes < 0, f"without a value of {name!r}")
        elif name in schema.labels and (count := np.count_nonzero(keep & (codes < 0))):
            remedy = f"drop them with {option('missing', 'drop')}"
            raise InputError(f"column {name!r} is missing in {counted(count, 'row')}; {remedy}")
    level_codes = {}
    for name, (codes, levels, _) in encoded.items():
        present = np.flatnonzero(np.bincount(codes[keep] + 1, minlength=len(levels) + 1)[1:])
        schema.levels[name] = [levels[code] for code in present]
        level_codes[name] = np.where(codes[keep] < 0, -1, np.searchsorted(present, codes[keep]))
        if not len(present) and keep.any():
            raise InputError(f"column {name!r} is empty; leave it out")
    return level_codes


def _assembled(numbers: _Numbers, codes: dict[str, Integers], keep: Flags, schema: Schema, account: Account) -> Matrix:
    """The numbers and the indicators of the kept rows, in column-major order."""
    if is_sparse(numbers.table):
        return Matrix([_kept_rows(numbers.table[:, numbers.positions], keep)])
    categories = [name for name in schema.levels if name not in schema.labels]
    if not categories and keep.all() and is_frame(numbers.table):
        from hetreg.serving import frames

        return Matrix([frames.number_matrix(frames.without(numbers.table, schema.labels))])
    terms, rows = schema.terms, int(keep.sum())
    if categories and len(set(terms)) < len(terms):
        clashes = [name for name, count in Counter(terms).items() if count > 1]
        raise InputError(f"{listing(clashes)} names both a column and a level of another; rename the column")
    many = [name for name in categories if len(schema.levels[name]) > MANY_LEVELS]
    sparse_terms = schema.terms_of(many, "X")
    dense_terms = np.delete(np.arange(len(terms)), sparse_terms)
    sources = schema.term_columns[dense_terms]
    require_memory(8.0 * rows * len(sources), "X with its indicators", "use fewer rows or columns")
    values = np.empty((rows, len(sources)), order="F")
    for positions, block in numbers.blocks():
        values[:, np.searchsorted(sources, positions)] = block if rows == len(keep) else block[keep]
    for name in categories:
        levels, code, first = schema.levels[name], codes[name], schema.first_level(name)
        for level, slot in enumerate(np.flatnonzero(sources == schema.text_positions[name]), first):
            values[:, slot] = np.where(code < 0, np.nan, code == level)
        baseline = f"the baseline is {levels[0]!r}" if first else "each is set against those that are not selected"
        account.notes.append(f"{name!r} has {counted(len(levels), 'level')}; {baseline}.")
    if not many:
        return Matrix([values])
    from scipy import sparse

    blocks = [_indicators(codes[name], len(schema.levels[name]))[:, schema.first_level(name) :] for name in many]
    indicators = sparse.hstack(blocks, "csc")
    return Matrix.of([values, indicators], [dense_terms, sparse_terms]) if len(sources) else Matrix([indicators])


def _indicators(codes: Integers, levels: int) -> Any:
    """A sparse column for each level, with NaN in the rows that have no level."""
    from scipy import sparse

    ones, gaps = np.flatnonzero(codes >= 0), np.flatnonzero(codes < 0)
    require_memory(64.0 * len(gaps) * levels, "a column with many levels and gaps", f"use {option('missing', 'drop')}")
    rows = np.concatenate([ones, np.repeat(gaps, levels)])
    columns = np.concatenate([codes[ones], np.tile(np.arange(levels), len(gaps))])
    return sparse.csc_array((np.where(codes[rows] < 0, np.nan, 1), (rows, columns)), (len(codes), levels))


def require_bounded(values: Floats, name: str) -> None:
    """Refuse a column that is infinite or too large in some row. Missing values pass."""
    if not _core.largest_magnitude(values) <= LARGEST_VALUE and len(
        huge := np.flatnonzero(abs(values) > LARGEST_VALUE)
    ):
        raise InputError(f"{name!r} is infinite or beyond ±1e100 in row {huge[0] + 1}; correct it or leave it empty")


def imputed(X: Matrix, schema: Schema, account: Account) -> Matrix:
    """`X` with each missing value set to its term's mean. The means go to the schema, for new rows."""
    gaps = _count_by_term(X, np.isnan)
    if len(empty := np.flatnonzero(gaps == X.shape[0])):
        raise InputError(f"column {listing(schema.terms[term] for term in empty)} is empty; leave it out")
    with np.errstate(all="ignore"):
        parts, means = zip(*map(_with_means, X.parts), strict=True)
    fills = np.concatenate(means)[slice(None) if X.order is None else X.order]
    schema.fills = dict(zip(schema.terms, fills.tolist(), strict=True))
    filled = _count_by_column(gaps, schema)
    account.note_columns(list(filled), f"with {counted(sum(filled.values()), 'missing value')} set to the mean")
    return Matrix(list(parts), X.order)


def _with_means(part: Any) -> tuple[Part, Floats]:
    gaps = np.isnan(_cells(part))
    if gaps.any():
        part = copy.deepcopy(part)  # it may be the user's own
        _cells(part)[gaps] = 0
    counts = _column_counts(part, gaps)
    means = np.ravel(part.sum(axis=0)) / (part.shape[0] - counts)
    if gaps.any():
        _cells(part).T[gaps.T] = np.repeat(means, counts)
    return part, means


def require_finite(X: Matrix, schema: Schema) -> None:
    """Refuse whatever is not a finite number, naming the columns."""
    if all(_core.largest_magnitude(_cells(part).ravel("K")) <= LARGEST_VALUE for part in X.parts):
        return
    fault = "missing values (NaN)"
    remedy = f"use {option('missing', 'drop')} or {option('missing', 'impute')}, or leave the columns out"
    if not (counts := _count_by_column(_count_by_term(X, np.isnan), schema)):
        fault, remedy = "infinite values or values beyond ±1e100", "correct them or leave them empty"
        counts = _count_by_column(_count_by_term(X, lambda cells: abs(cells) > LARGEST_VALUE), schema)
    shown = ", ".join(f"{name!r} ({count:,})" for name, count in list(counts.items())[:8])
    raise InputError(f"X has {fault} in {counted(len(counts), 'column')}: {shown}; {remedy}")


def _cells(part: Any) -> Floats:
    cells: Floats = part.data if is_sparse(part) else part
    return cells


def _column_counts(part: Any, flags: Flags) -> Integers:
    counts: Integers = np.diff(np.append(0, np.cumsum(flags))[part.indptr]) if is_sparse(part) else flags.sum(axis=0)
    return counts


def _count_by_term(X: Matrix, test: Callable[[Floats], Flags]) -> Integers:
    counts = np.concatenate([_column_counts(part, test(_cells(part))) for part in X.parts])
    return counts if X.order is None else counts[X.order]


def _count_by_column(counts: Integers, schema: Schema) -> dict[str, int]:
    """The indicators of one column are missing in the same rows, so any of them gives its count."""
    positions = schema.term_columns
    return {schema.columns[positions[term]]: int(counts[term]) for term in np.flatnonzero(counts)}
