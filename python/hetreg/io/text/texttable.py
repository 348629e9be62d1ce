"""Typed columns from a text file or a sheet.

The first rows suggest each column's type and polars reads the file with those. Only columns that then prove
otherwise are read again as text and examined cell by cell.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from hetreg._util.arrays import Integers
from hetreg._util.memory import require_memory
from hetreg.io.text import cells
from hetreg.io.text.cells import Kind, Numbering, Reading
from hetreg.io.text.delimited import Delimited
from hetreg.io.text.layout import find_layout
from hetreg.io.text.wide import read_wide
from hetreg.serving import frames

WIDE = 1000
"""With more columns than this and fractions among them, all numbers are floats: a gene is often 0 in every
row of the sample, and each wrong guess costs a second reading."""
VERY_WIDE = 10_000
"""From here on, polars spends more on each column's bookkeeping than on its values."""

_TEXT, _WHOLE, _REAL = pl.String(), pl.Int64(), pl.Float64()


class TextTable:
    """A table whose header has been read."""

    def __init__(
        self,
        blocks: Iterable[bytes],
        path: Path,
        decimal: str | None,
        header: bool,
        words: Sequence[str],
        separator: str | None = None,
    ) -> None:
        self._blocks, self._path, self._decimal = blocks, path, decimal
        self.layout = find_layout(blocks, path, header, words, separator)
        padding = set(self.layout.padding)
        self.columns = [name for name in self.layout.names if name not in padding]

    @cached_property
    def rows(self) -> Delimited:
        return Delimited(self._blocks, self.layout, self._path)

    @property
    def height(self) -> int:
        return self.rows.height

    def read(self, text: Collection[str], ids: bool = True) -> pl.DataFrame:
        """Every column. Those in `text` are not examined, nor, with `ids`, those named like ids."""
        names = self.layout.names
        dtypes, numbering, kept = self._guess(range(len(names)), text, ids)
        size = self.rows.height * sum(16 if dtype is _TEXT else 8 for dtype in dtypes.values())
        require_memory(size, f"the table in {self._path}", "keep fewer rows or columns")
        fitting = self._fitting(dtypes)
        if doubtful := {at: _TEXT for at in dtypes if at not in fitting}:
            fitting.update(zip(doubtful, self.rows.scan(doubtful).collect(), strict=True))
        columns = [fitting[at] for at in dtypes]
        unsettled = [at for at, series in enumerate(columns) if at not in kept and series.dtype == _TEXT]
        found = numbering.readings([names[at] for at in unsettled], cells.tally([columns[at] for at in unsettled]))
        positions = [*unsettled, *kept]
        converted = cells.convert([columns[at] for at in positions], found + [cells.TEXT] * len(kept))
        for at, series in zip(positions, converted, strict=True):
            columns[at] = series
        table = pl.DataFrame([series.alias(name) for series, name in zip(columns, names, strict=True)])
        return frames.without(table, [name for name in self.layout.padding if not table.get_column(name).count()])

    def scan(self, names: Sequence[str], text: Collection[str]) -> pl.LazyFrame:
        """Some columns, lazily. Their types are settled first, in a streaming pass."""
        dtypes, numbering, kept = self._guess(self._positions(names), text, ids=True)
        try:
            counts = self._tally(dtypes, kept)
        except pl.exceptions.ComputeError:
            gaps = self.rows.scan(dtypes, lenient=True).null_count().collect(engine="streaming").row(0)
            dtypes = {at: _TEXT if gap else dtype for (at, dtype), gap in zip(dtypes.items(), gaps, strict=True)}
            counts = self._tally(dtypes, kept)
        unsettled = [at for at, dtype in dtypes.items() if dtype is _TEXT and at not in kept]
        found = numbering.readings([self.layout.names[at] for at in unsettled], counts)
        readings: dict[int, Reading] = dict(zip(unsettled, found, strict=True)) | dict.fromkeys(kept, cells.TEXT)
        values = {at: pl.col(str(at)) for at in dtypes}
        for at, reading in readings.items():
            values[at] = values[at].map_batches(reading, reading.dtype, is_elementwise=True)
        return self.rows.scan(dtypes).select(
            value.alias(name) for value, name in zip(values.values(), names, strict=True)
        )

    def spelled(self, names: Sequence[str]) -> pl.LazyFrame:
        """Some columns as the text that the file holds, in one pass."""
        return self._named(dict.fromkeys(self._positions(names), _TEXT), names)

    def batches(self, names: Sequence[str], text: Collection[str], size: int) -> Iterator[pl.DataFrame]:
        """Some columns in batches of about `size` cells. If all but `text` hold plain numbers, it takes one pass."""
        dtypes = {
            at: _TEXT if name in text else pl.Float32() for at, name in zip(self._positions(names), names, strict=True)
        }
        step, done = max(1, size // len(names)), 0
        if self.layout.separator != ";":
            with suppress(pl.exceptions.ComputeError):
                for batch in self._named(dtypes, names).collect_batches(chunk_size=step):
                    yield batch
                    done += batch.height
                return
        yield from self.scan(names, text).slice(done).collect_batches(chunk_size=step)

    def _fitting(self, dtypes: dict[int, pl.DataType]) -> dict[int, pl.Series]:
        """The columns by position, each in its type or as text, without those that may not fit their type."""
        if len(dtypes) > VERY_WIDE and self.height and not self.rows.has_quoted_breaks:
            return read_wide(self.rows, dtypes, _REAL if _REAL in dtypes.values() else _WHOLE)
        try:
            return dict(enumerate(self.rows.scan(dtypes).collect()))
        except pl.exceptions.ComputeError:
            columns = self.rows.scan(dtypes, lenient=True).collect()
            return {at: series for at, series in enumerate(columns) if not series.has_nulls()}

    def _positions(self, names: Sequence[str]) -> list[int]:
        position = {name: at for at, name in enumerate(self.layout.names)}
        return [position[name] for name in names]

    def _named(self, dtypes: Mapping[int, pl.DataType], names: Sequence[str]) -> pl.LazyFrame:
        return self.rows.scan(dtypes).rename(dict(zip(map(str, dtypes), names, strict=True)))

    def _tally(self, dtypes: dict[int, pl.DataType], kept: Collection[int]) -> Integers:
        """The spellings in the text columns. Raises if another column does not fit its type."""
        unsettled = [str(at) for at, dtype in dtypes.items() if dtype is _TEXT and at not in kept]
        counts = np.zeros((len(unsettled), len(Kind)), np.int64)
        for batch in self.rows.scan(dtypes).collect_batches():
            counts += cells.tally([batch.get_column(name) for name in unsettled])
        return counts

    @cached_property
    def _sample_counts(self) -> Integers:
        sample, width = self.layout.sample, len(self.layout.names)
        flat = pl.Series([cell for row in sample for cell in row], dtype=pl.String).replace(self.layout.words, None)
        return cells.count_kinds(flat, np.tile(np.arange(width), len(sample)), width)

    def _guess(
        self, positions: Sequence[int], text: Collection[str], ids: bool
    ) -> tuple[dict[int, pl.DataType], Numbering, set[int]]:
        """The types to read with, the file's way with numbers, and the columns that stay text."""
        names, counts = self.layout.names, self._sample_counts.copy()
        as_text = [at for at, name in enumerate(names) if name in text or (ids and frames.is_id_name(name))]
        counts[as_text] = cells.ONE_WORD
        numbering = Numbering(self._path, self._decimal, cells.evident_mark(counts), self.layout.separator == ";")
        mark = self._decimal or numbering.evident or ("," if numbering.semicolons else ".")
        numbers = counts[:, [Kind.CODE, Kind.WORD]].sum(axis=1) == 0
        plain = numbers & (counts[:, [Kind.COMMA, Kind.EITHER_COMMA]].sum(axis=1) == 0)
        real = plain & (counts[:, [Kind.REAL, Kind.POINT, Kind.EITHER_POINT]].sum(axis=1) > 0)
        whole = plain & ~real & (not self.rows.has_padded_numbers)
        if numbering.semicolons and len(names) <= WIDE:  # 1.700 among whole numbers needs a closer look
            real &= (counts[:, Kind.WHOLE] == 0) | (counts[:, Kind.POINT] > 0)
        if len(names) > WIDE and real.any():
            real |= whole
        whole &= counts[:, Kind.WHOLE] > 0
        if mark == ",":
            is_known = (self._decimal or numbering.evident) == ","
            real = (real | numbers & ~plain) & (is_known and self.rows.use_decimal_commas())
        dtypes: dict[int, pl.DataType] = {at: _REAL if real[at] else _WHOLE if whole[at] else _TEXT for at in positions}
        words = counts[:, Kind.WORD]
        is_text = (words == counts[:, Kind.MISSING + 1 :].sum(axis=1)) & (words > 0)
        return dtypes, numbering, {at for at in positions if is_text[at]}
