"""Turning new rows, in any form, into the terms of a fitted model. NumPy only, unless the rows are a frame."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.errors import CellError, InputError, listing, require_columns
from hetreg.serving.labels import label_key, label_text
from hetreg.serving.schema import Schema, as_table_array, indicator_name, is_frame, is_sparse

FEW_ROWS = 2000
"""Up to here, looking up each label is quicker than starting a polars query."""


class Encoder:
    """Reads some of a schema's terms, and perhaps a label column, from new rows in any form."""

    def __init__(self, schema: Schema, terms: Integers, label: str | None = None) -> None:
        self._width, self._label, self._named, self._strict = len(schema.columns), label, schema.named, True
        self._names = [schema.terms[term] for term in terms]
        self._fills = np.array([schema.fills.get(name, np.nan) for name in self._names])
        positions = schema.term_columns[terms]
        self._sources = [schema.columns[position] for position in positions]
        numeric = np.array([source not in schema.levels for source in self._sources], bool)
        self._number_slots, self._number_positions = np.flatnonzero(numeric), positions[numeric]
        self._numbers = [self._sources[slot] for slot in self._number_slots]
        texts = [name for name in schema.levels if name == label or name in self._sources]
        self._text_positions = {name: schema.columns.index(name) for name in texts}
        self._levels = {name: schema.levels[name] for name in texts}
        # Levels as spelled are found at once; other spellings, by their keys.
        self._codes = {
            name: {key: code for code, level in enumerate(levels) for key in (level, label_key(level))}
            for name, levels in self._levels.items()
        }
        self._indicators = []
        """For each text column: its name, its places among the terms, and their values at each level and if missing."""
        for name, levels in self._levels.items():
            if slots := [slot for slot, source in enumerate(self._sources) if source == name]:
                table = [
                    [float(indicator_name(name, level) == self._names[slot]) for slot in slots] for level in levels
                ]
                self._indicators.append((name, np.array(slots), np.array([*table, [np.nan] * len(slots)])))
        counts = set(schema.allele_counts)
        self._counts = np.flatnonzero([name in counts for name in self._numbers]) if counts else None
        self.columns = list(dict.fromkeys(self._numbers + texts))
        """The columns that new rows must have."""

    def read(self, X: Any) -> tuple[Floats, Integers | None]:
        """The terms' values, with no value missing, and each row's level of the label column."""
        values, groups = self.read_unchecked(X)
        return self.complete(values), groups

    def read_unchecked(self, X: Any) -> tuple[Floats, Integers | None]:
        """As `read`, but missing values are still NaN."""
        if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f":
            numbers, texts = self._from_array(X)
        elif type(X) is dict or (isinstance(X, Mapping) and not is_sparse(X)):
            numbers, texts = self._from_dict(X)
        elif isinstance(X, list | tuple) and (not X or isinstance(X[0], Mapping)):
            numbers, texts = self._from_records(X)
        elif is_frame(X):
            numbers, texts = self._from_frame(X)
        else:
            numbers, texts = self._from_array(as_table_array(X))
        if self._counts is not None:
            self._require_counts(numbers.take(self._counts, 1), self._counts)
        if not texts:
            return numbers, None
        values = numbers
        if self._indicators:
            values = np.empty((len(numbers), len(self._names)))
            values[:, self._number_slots] = numbers
            for name, slots, table in self._indicators:
                values[:, slots] = table.take(texts[name], 0)
        return values, None if self._label is None else texts[self._label]

    def readable(self, X: Any) -> Flags:
        """Which rows have every value that is needed, and only labels that the model has seen."""
        lenient = copy.copy(self)
        lenient._strict = False
        values, groups = lenient.read_unchecked(X)
        known: Flags = np.asarray(np.isfinite(np.where(np.isnan(values), self._fills, values)).all(axis=1))
        return known if groups is None else known & (groups >= 0)

    def _require_counts(self, counts: Floats, slots: Integers) -> None:
        if np.count_nonzero(wrong := abs(counts - 1) > 1):
            row, place = np.argwhere(wrong)[0].tolist()
            fault = f"{counts[row, place]:g} is not a count of alleles, from 0 to 2; leave a missing call empty"
            raise CellError(self._numbers[slots[place]], fault, row)

    def complete(self, values: Floats) -> Floats:
        """Fill missing values where the model knows how, and refuse the rest."""
        values = np.where(np.isnan(values), self._fills, values)
        if len(bad := np.argwhere(~np.isfinite(values))):
            remedy = "drop such rows, or fit with missing='impute' (--missing impute)"
            raise CellError(
                self._sources[bad[0, 1]], f"the value is missing (NaN) or infinite; {remedy}", int(bad[0, 0])
            )
        return values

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
        texts = {name: self._level_codes(name, array[:, at].tolist()) for name, at in self._text_positions.items()}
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

        if not self._named and self._is_positional(table):
            frame = frames.to_polars(table)
            table = frame.rename({name: f"x{number}" for number, name in enumerate(frame.columns)})
        frame = frames.to_polars(table, self.columns)
        texts = {}
        for name in self._levels:
            cells = frame.get_column(name)
            if len(cells) <= FEW_ROWS:
                texts[name] = self._level_codes(name, cells.to_list())
            else:
                codes, levels, _ = frames.encode_labels(cells)
                try:
                    texts[name] = self._level_codes(name, [*levels, None] if (codes < 0).any() else levels)[codes]
                except CellError:  # its row is a level's number, so look for the real one
                    texts[name] = self._level_codes(name, cells)
        distinct = {name: position for position, name in enumerate(dict.fromkeys(self._numbers))}
        values = frames.number_matrix(frames.pick(frame, list(distinct)))
        if len(distinct) < len(self._numbers):  # a column with both a shared and a per-group effect
            values = values[:, [distinct[name] for name in self._numbers]]
        return values, texts

    def _is_positional(self, table: Any) -> bool:
        """After a fit to an array, a frame is read by position unless it uses our names x0, x1, … and no others."""
        names = [str(name) for name in (table.columns if hasattr(table, "iloc") else table.collect_schema())]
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
        known = self._codes[name]
        codes: list[int] = []
        for cell in cells:
            key = cell if type(cell) is str and cell in known else label_key(cell)
            if key not in known and (key is not None or name == self._label) and self._strict:
                found = "the value is missing" if key is None else f"it has {cell!r}, which the model has not seen"
                raise CellError(name, f"{found}; it knows {listing(self._levels[name], 10)}", len(codes))
            codes.append(known.get(key, -1))
        return np.array(codes, np.int64)


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping) and getattr(value, "ndim", 1) > 0


def _number(name: str, cell: Any, row: int) -> float:
    try:
        return np.nan if label_text(cell) is None else float(cell)
    except (TypeError, ValueError, OverflowError):
        raise CellError(name, f"{cell!r} is not a number", row) from None
