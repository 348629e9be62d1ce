"""Turning new rows, in any form, into the terms of a fitted model. NumPy only, unless the rows are a frame."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.errors import CellError, InputError, listing, option, require_columns
from hetreg.serving.labels import MISSING, UNSEEN, Levels, label_text
from hetreg.serving.schema import Schema, array_column, as_table_array, is_frame, is_sparse

FEW_ROWS = 2000
"""Up to here, looking up each label is quicker than starting a polars query."""


class Encoder:
    """Reads some of a schema's terms, and perhaps a label column, from new rows in any form."""

    def __init__(self, schema: Schema, terms: Integers, label: str | None = None, pooled: bool = False) -> None:
        """If `pooled`, every unseen value of the label column is one more level."""
        self._pooled = label if pooled else None
        self._width, self._label, self._named = len(schema.columns), label, schema.named
        self._strict = self._strict_numbers = True
        self._all_columns, self.fills = schema.columns, np.full(len(terms), np.nan)
        """What stands in for each term where it is missing, or NaN."""
        is_variant = np.zeros(len(terms), bool)
        if schema.genome:
            is_variant = (places := schema.genome.places(terms)) >= 0
            self.fills[is_variant] = schema.genome.variants.means[places[is_variant]]
        self.fills[~is_variant] = [schema.fills.get(schema.terms[term], np.nan) for term in terms[~is_variant].tolist()]
        term_columns = schema.term_columns
        positions = term_columns[terms]
        self.number_slots = np.flatnonzero(~np.isin(positions, list(schema.text_positions.values())))
        """Which of the terms are number columns."""
        self._number_positions = positions[self.number_slots]
        self.indicators: dict[str, tuple[Integers, Integers]] = {}
        """For each text column: which of the terms are its indicators, and of which levels."""
        for name, position in schema.text_positions.items():
            if len(slots := np.flatnonzero(positions == position)):
                places = terms[slots] - np.searchsorted(term_columns, position)
                self.indicators[name] = slots, schema.first_level(name) + places
        texts = [name for name in schema.levels if name == label or name in self.indicators]
        self._text_positions = {name: schema.text_positions[name] for name in texts}
        self._levels = {name: Levels(schema.levels[name]) for name in texts}
        filled = {name for name, (slots, _) in self.indicators.items() if not np.isnan(self.fills[slots]).any()}
        self._least_codes = {name: MISSING if name in filled else 0 for name in texts}
        self._counts = np.flatnonzero(is_variant[self.number_slots]) if is_variant.any() else None

    @cached_property
    def _numbers(self) -> list[str]:
        """The names of the number terms. Scoring genotypes never spells out those of a whole genome."""
        names = list(self._all_columns) if 50 * len(self._number_positions) > self._width else self._all_columns
        return [names[position] for position in self._number_positions.tolist()]

    @cached_property
    def columns(self) -> list[str]:
        """The columns that new rows must have."""
        return list(dict.fromkeys([*self._numbers, *self._levels]))

    def read(self, X: Any) -> tuple[Floats, Integers | None]:
        """The terms' values, with no value missing, and each row's level of the label column."""
        numbers, codes = self.read_columns(X)
        values = np.empty((len(numbers), len(self.fills)))
        values[:, self.number_slots] = self.complete(numbers)
        for name, (slots, levels) in self.indicators.items():
            code = codes[name][:, None]
            values[:, slots] = np.where(code == MISSING, self.fills[slots], code == levels)
        return values, None if self._label is None else codes[self._label]

    def read_columns(self, X: Any) -> tuple[Floats, dict[str, Integers]]:
        """The number terms, still with NaN where they are missing, and each text column's levels."""
        if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f":
            numbers, codes = self._from_array(X)
        elif type(X) is dict or (isinstance(X, Mapping) and not is_sparse(X)):
            numbers, codes = self._from_dict(X)
        elif isinstance(X, list | tuple) and (not X or isinstance(X[0], Mapping)):
            numbers, codes = self._from_records(X)
        elif is_frame(X):
            numbers, codes = self._from_frame(X)
        else:
            numbers, codes = self._from_array(as_table_array(X))
        if self._counts is not None and self._strict_numbers:
            self._require_counts(numbers.take(self._counts, 1), self._counts)
        return numbers, codes

    def readable(self, X: Any) -> Flags:
        """Which rows have every value that is needed, and only labels that the model has seen."""
        return self.read_leniently(X, strict_numbers=True)[2]

    def read_leniently(self, X: Any, strict_numbers: bool = False) -> tuple[Floats, dict[str, Integers], Flags]:
        """`read_columns` with gaps filled, and which rows can be scored. `strict_numbers` still refuses a wrong one."""
        lenient = copy.copy(self)
        lenient._strict, lenient._strict_numbers = False, strict_numbers
        numbers, codes = lenient.read_columns(X)
        numbers = self._filled(numbers)
        known: Flags = np.asarray(np.isfinite(numbers).all(axis=1))
        if self._counts is not None:
            known &= (abs(numbers[:, self._counts] - 1) <= 1).all(axis=1)
        for name, least in self._least_codes.items():
            known &= codes[name] >= least
        return numbers, codes, known

    def _require_counts(self, counts: Floats, slots: Integers) -> None:
        if np.count_nonzero(wrong := abs(counts - 1) > 1):
            row, place = np.argwhere(wrong)[0].tolist()
            fault = f"{counts[row, place]:g} is not a count of alleles, from 0 to 2; leave a missing call empty"
            raise CellError(self._numbers[slots[place]], fault, row)

    def _filled(self, numbers: Floats) -> Floats:
        return np.where(np.isnan(numbers), self.fills[self.number_slots], numbers)

    def complete(self, numbers: Floats) -> Floats:
        """Fill missing numbers where the model knows how, and refuse the rest."""
        numbers = self._filled(numbers)
        if len(bad := np.argwhere(~np.isfinite(numbers))):
            fault = f"the value is missing (NaN) or infinite; {_gap_remedy()}"
            raise CellError(self._numbers[bad[0, 1]], fault, int(bad[0, 0]))
        return numbers

    def _from_array(self, array: Any) -> tuple[Floats, dict[str, Integers]]:
        if array.shape[1] != self._width:
            raise InputError(
                f"X has {array.shape[1]} features, but predict is expecting {self._width} features as input; "
                "an array needs every column in the order of fit, while a frame or dict needs only those in use"
            )
        if type(array) is not np.ndarray:
            cells = array[:, self._number_positions].toarray()
        elif len(array) == 1:  # `take` starts faster than indexing, but copies a column-major array whole
            cells = array.take(self._number_positions, 1)
        else:
            cells = array[:, self._number_positions]
        texts = {
            name: self._level_codes(name, array_column(array, at).tolist()) for name, at in self._text_positions.items()
        }
        return self._floats(cells), texts

    def _from_dict(self, row: Mapping[str, Any]) -> tuple[Floats, dict[str, Integers]]:
        first: Any = row.get(self.columns[0]) if self.columns else next(iter(row.values()), None)
        if type(first) is float or not _is_column(first):
            return self._from_records((row,))
        require_columns(self.columns, row, "X")
        if not all(_is_column(row[name]) and len(row[name]) == len(first) for name in self.columns):
            raise InputError("the dict must hold one value for each column, or columns of one length")
        cells = list(zip(*(row[name] for name in self._numbers), strict=True)) or np.empty(
            (len(first), len(self._numbers))
        )
        return self._floats(cells), {name: self._level_codes(name, row[name]) for name in self._levels}

    def _from_records(self, rows: Sequence[Mapping[str, Any]]) -> tuple[Floats, dict[str, Integers]]:
        try:
            cells = [[row[name] for name in self._numbers] for row in rows]
            texts = {name: self._level_codes(name, [row[name] for row in rows]) for name in self._levels}
        except (LookupError, TypeError):
            for number, row in enumerate(rows):
                if not isinstance(row, Mapping):
                    raise InputError(f"row {number + 1} is not a dict from column names to values") from None
                require_columns(self.columns, row, f"row {number + 1}")
            raise
        return self._floats(cells) if rows else np.empty((0, len(self._numbers))), texts

    def _from_frame(self, table: Any) -> tuple[Floats, dict[str, Integers]]:
        from hetreg.serving import frames

        if not self._named and self._is_positional(frames.column_names(table)):
            frame = frames.to_polars(table)
            table = frame.rename({name: f"x{number}" for number, name in enumerate(frame.columns)})
        frame = frames.to_polars(table, self.columns)
        texts = {name: self._series_codes(name, frames.unnamed(frame.get_column(name))) for name in self._levels}
        distinct = {name: position for position, name in enumerate(dict.fromkeys(self._numbers))}
        values = frames.number_matrix(frames.pick(frame, list(distinct)), self._strict_numbers)
        if len(distinct) < len(self._numbers):  # a column with both a shared and a per-group effect
            values = values[:, [distinct[name] for name in self._numbers]]
        return values, texts

    def _is_positional(self, names: list[str]) -> bool:
        """After a fit to an array, a frame is read by position unless it uses our names x0, x1, … and no others."""
        numbers = [int(name[1:]) for name in names if re.fullmatch(r"x\d+", name)]
        foreign = any(number >= self._width for number in numbers)
        if foreign and len(names) != self._width:
            raise InputError(
                f"the model was fitted on an array, whose columns it calls x0 to x{self._width - 1}; pass an array"
            )
        return len(names) == self._width and (foreign or not set(self.columns) <= set(names))

    def _floats(self, cells: Any) -> Floats:
        try:
            values = np.asarray(cells, np.float64)
            if values.ndim == 2:
                return values
        except (TypeError, ValueError, OverflowError):
            pass
        return np.array(
            [[_number(*pair, at) for pair in zip(self._numbers, row, strict=True)] for at, row in enumerate(cells)]
        )

    def _level_codes(self, name: str, cells: Iterable[Any]) -> Integers:
        levels, least = self._levels[name], self._least_codes[name]
        spelled = levels.spelled
        codes: list[int] = []
        for cell in cells:
            code = spelled[cell] if type(cell) is str and cell in spelled else levels.find(cell)
            if code == UNSEEN and name == self._pooled and not levels.is_ambiguous(cell):
                code = len(levels.names)
            if code < least and self._strict:
                raise CellError(name, self._fault(name, cell), len(codes))
            codes.append(code)
        return np.array(codes, np.int64)

    def _series_codes(self, name: str, cells: Any) -> Integers:
        if len(cells) > FEW_ROWS and not cells.dtype.is_nested() and not cells.dtype.is_object() and cells.count():
            spellings = cells.unique()
            with suppress(CellError):  # its row is a spelling's number, so look for the real one
                codes: Integers = cells.replace_strict(spellings, self._level_codes(name, spellings)).to_numpy()
                return codes
        return self._level_codes(name, cells.to_list())

    def _fault(self, name: str, cell: Any) -> str:
        levels = self._levels[name]
        known = f"it knows {listing(levels.names, 10)}"
        if levels.is_ambiguous(cell):
            return f"the number {cell} could be several of the model's levels, so give the column as text; {known}"
        if label_text(cell) is not None:
            return f"it has {cell!r}, which the model has not seen; {known}"
        could_fill = name != self._label and levels.find(cell) == MISSING
        return f"the value is missing; {_gap_remedy() if could_fill else known}"


def _gap_remedy() -> str:
    return f"drop such rows, or fit with {option('missing', 'impute')}"


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping) and getattr(value, "ndim", 1) > 0


def _number(name: str, cell: Any, row: int) -> float:
    try:
        return np.nan if label_text(cell) is None else float(cell)
    except (TypeError, ValueError, OverflowError):
        raise CellError(name, f"{cell!r} is not a number", row) from None
