"""Which columns of text hold numbers, and what those numbers are."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hetreg._util.arrays import Integers
from hetreg.errors import InputError, option
from hetreg.serving.labels import MISSING_MARKERS

BATCH_CELLS = 2**20
"""Columns are examined end to end in batches, because a call for each would dominate on wide tables."""

_GAP = r"[ \u00a0\u202f'’]"


class Kind(IntEnum):
    """How a cell is spelled."""

    MISSING = 0
    WHOLE = 1
    CODE = 2
    """Digits that a number would not keep: 007, or more than 64 bits hold."""
    REAL = 3
    """A number without a mark, such as 1e5 or inf."""
    POINT = 4
    """A number only if the decimal mark is a point: 2.5."""
    COMMA = 5
    EITHER_POINT = 6
    """1.234"""
    EITHER_COMMA = 7
    """1,234"""
    WORD = 8


ONE_WORD = np.arange(len(Kind)) == Kind.WORD
"""The counts that keep a column as text."""


def _pattern(mark: str, grouping: str) -> str:
    whole = rf"(\d*|[1-9]\d{{0,2}}(({grouping}|{_GAP})\d{{3}})+)"
    return rf"^[-+]?{whole}({mark}\d*)?([eE][-+]?\d+)?$".replace(r"\d", "[0-9]")


_WRITTEN_WITH = {".": _pattern(r"\.", ","), ",": _pattern(",", r"\.")}


def trimmed(cells: pl.Expr) -> pl.Expr:
    """Text without outer spaces, and null where it spells a missing value."""
    cells = cells.str.strip_chars()
    return pl.when(~cells.is_in(MISSING_MARKERS)).then(cells)


def _kinds(cells: pl.Series) -> Integers:
    """Whole numbers are told at once, so that the patterns see only the other cells."""
    is_whole = cells.cast(pl.Int64, strict=False).is_not_null() & ((cells == "0") | ~cells.str.starts_with("0"))
    kinds: Integers = is_whole.cast(pl.Int64).to_numpy(writable=True) * Kind.WHOLE
    others = (~is_whole & cells.is_not_null()).arg_true()
    if len(others):
        kinds[others.to_numpy()] = _kinds_by_pattern(cells.gather(others)).to_numpy()
    return kinds


def _kinds_by_pattern(cells: pl.Series) -> pl.Series:
    cell, point, comma = pl.col("cell"), pl.col("."), pl.col(",")
    digits = cell.str.contains("^[-+]?[.,]?[0-9]")
    kind: Any = pl.when(cell.is_null()).then(Kind.MISSING.value)
    for test, outcome in (
        (cell.str.contains("^0[0-9]+$"), Kind.CODE),
        (cell.cast(pl.Int64, strict=False).is_not_null(), Kind.WHOLE),
        (cell.str.contains("^[0-9]+$"), Kind.CODE),
        (point & ~comma, Kind.POINT),
        (comma & ~point, Kind.COMMA),
        (point & cell.str.contains(".", literal=True), Kind.EITHER_POINT),
        (point & cell.str.contains(",", literal=True), Kind.EITHER_COMMA),
        (point | cell.cast(pl.Float64, strict=False).is_not_null(), Kind.REAL),
    ):
        kind = kind.when(test).then(outcome.value)
    plain = cells.to_frame("cell").lazy().select(trimmed(cell).str.replace_all("−", "-", literal=True))
    marked = plain.with_columns((digits & cell.str.contains(_WRITTEN_WITH[mark])).alias(mark) for mark in ".,")
    return marked.select(kind.otherwise(Kind.WORD.value)).collect().to_series()


def count_kinds(cells: pl.Series, columns: Integers, width: int) -> Integers:
    """columns × kinds: how often each spelling occurs, given each cell's column."""
    counts = np.bincount(columns * len(Kind) + _kinds(cells.alias("cell")), minlength=width * len(Kind))
    return counts.reshape(width, len(Kind))


def _batches(columns: Sequence[pl.Series]) -> Iterable[Sequence[pl.Series]]:
    step = max(1, BATCH_CELLS // max(1, len(columns[0]))) if columns else 1
    return (columns[start : start + step] for start in range(0, len(columns), step))


def tally(columns: Sequence[pl.Series]) -> Integers:
    """`count_kinds` of text columns of one length."""
    parts = [np.zeros((0, len(Kind)), np.int64)]
    for batch in _batches(columns):
        owners = np.repeat(np.arange(len(batch)), len(batch[0]))
        parts.append(count_kinds(pl.concat(batch, rechunk=True), owners, len(batch)))
    return np.concatenate(parts)


def _mostly_numbers(counts: Integers) -> Integers:
    return np.flatnonzero(2 * counts[:, Kind.WORD] < counts[:, Kind.MISSING + 1 :].sum(axis=1))


def evident_mark(counts: Integers) -> str | None:
    """The decimal mark that most telling cells use, if there are any."""
    points, commas = counts[_mostly_numbers(counts)][:, [Kind.POINT, Kind.COMMA]].sum(axis=0)
    return None if points == commas == 0 else "," if commas > points else "."


@dataclass(frozen=True)
class Reading:
    """How to turn a column's text into values."""

    dtype: type[pl.DataType]
    mark: str | None = None
    """The decimal mark of the numbers to respell. They are respelled also where stray words keep a column as text."""

    def __call__(self, cells: pl.Series) -> pl.Series:
        if self.dtype is pl.Int64 or (self.dtype is pl.Float64 and self.mark != ","):
            values = cells.cast(self.dtype, strict=False)
            if values.null_count() == cells.null_count():
                return values
        return cells.to_frame("cell").select(self._respelled(pl.col("cell"))).to_series()

    def _respelled(self, cells: pl.Expr) -> pl.Expr:
        cells = trimmed(cells)
        if self.mark:
            signed = cells.str.replace_all("−", "-", literal=True)
            plain = signed.str.replace_all(rf"{_GAP}|[{',' if self.mark == '.' else '.'}]", "")
            is_number = signed.str.contains(_WRITTEN_WITH[self.mark]) & signed.str.contains("[0-9]")
            cells = pl.when(is_number).then(plain.str.replace(",", ".", literal=True)).otherwise(signed)
        return cells.cast(self.dtype)


TEXT = Reading(pl.String)


@dataclass(frozen=True)
class Numbering:
    """What is known of how a file writes its numbers."""

    path: Path
    given: str | None
    """The decimal mark that the user named."""
    evident: str | None = None
    semicolons: bool = False
    """Semicolons separate the cells, as they do where the decimal mark is a comma."""

    def readings(self, names: Sequence[str], counts: Integers) -> list[Reading]:
        """Each column's reading. Numbers that could be read in two ways are refused."""
        mark = self.given or self.evident or evident_mark(counts)
        readings = [TEXT] * len(names)
        for at in _mostly_numbers(counts):
            readings[at] = self._reading(names[at], counts[at].tolist(), mark)
        for at in np.flatnonzero(counts[:, Kind.MISSING + 1 :].sum(axis=1) == 0):
            readings[at] = Reading(pl.Float64)
        return readings

    def _reading(self, name: str, count: list[int], mark: str | None) -> Reading:
        filled = sum(count) - count[Kind.MISSING]
        if count[Kind.CODE] and count[Kind.CODE] + count[Kind.WHOLE] + count[Kind.WORD] == filled:
            return TEXT
        if not self.given:
            # A mark is taken to group thousands only where the column itself shows the other to be decimal.
            if count[Kind.EITHER_COMMA] and mark != "," and not count[Kind.POINT]:
                raise self._doubt(name, "like 1,234, where the comma may be a decimal mark or may group thousands")
            mostly_whole = count[Kind.WHOLE] >= count[Kind.EITHER_POINT] and not count[Kind.POINT]
            may_group = mark == "," or (self.semicolons and (mark is None or mostly_whole))
            if count[Kind.EITHER_POINT] and may_group and not count[Kind.COMMA]:
                raise self._doubt(name, "like 1.234, where the point may be a decimal mark or may group thousands")
            if mark == "." and 2 * count[Kind.COMMA] > filled:
                raise self._doubt(name, "with decimal commas, while other columns have decimal points")
        mark = mark or "."
        strays = count[Kind.WORD] + count[Kind.COMMA if mark == "." else Kind.POINT]
        return Reading(pl.String if strays else pl.Int64 if count[Kind.WHOLE] == filled else pl.Float64, mark)

    def _doubt(self, name: str, spelling: str) -> InputError:
        return InputError(
            f"{self.path}: column {name!r} has numbers {spelling}; name the file's decimal mark with "
            f"{option('decimal', '.')} or {option('decimal', ',')}"
        )


def convert(columns: Sequence[pl.Series], readings: Sequence[Reading]) -> list[pl.Series]:
    """Text columns of one length as their values."""
    converted = list(columns)
    for reading in set(readings):
        positions = [at for at, own in enumerate(readings) if own == reading]
        places = iter(positions)
        for batch in _batches([columns[at] for at in positions]):
            height = len(batch[0])
            values = reading(pl.concat(batch, rechunk=True))
            for number, series in enumerate(batch):
                converted[next(places)] = values.slice(number * height, height).alias(series.name)
    return converted
