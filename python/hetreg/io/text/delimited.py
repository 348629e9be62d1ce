"""A text table in a form that polars reads exactly: every line a row, and every row as wide as the header.

Polars pads short rows with nulls, keeps blank lines and stops at a stray quote. One pass over the bytes shows that
a file has none of these; any other file is written again to a private temporary one.
"""

import csv
import io
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hetreg.errors import InputError, counted, listing
from hetreg.io.text.layout import Layout
from hetreg.io.text.lines import COMMENTS, REMARKS, has_numbers, lines_of, mark_of, split_lines
from hetreg.io.text.missing import without_words
from hetreg.io.text.source import Source
from hetreg.serving.labels import MISSING_MARKERS

_LINE_FEED, _QUOTE, _SPACE, _ZERO, _HASH = b'\n" 0#'
_NAN = {marker for marker in MISSING_MARKERS if marker.lower() == "nan"}
_SUMMARY = re.compile(r"(grand )?totals?:?|sum|average", re.IGNORECASE)


class Delimited:
    """The rows of a text file, checked and ready to scan."""

    def __init__(self, blocks: Iterable[bytes], layout: Layout, path: Path) -> None:
        self.layout, self.path = layout, path
        self._separator, self._width = ord(layout.separator), len(layout.names)
        self.height = 0
        self.has_padded_numbers = False
        """Whether any cell starts like 007."""
        self.has_quoted_breaks = False
        """Whether any cell holds a separator or a line break."""
        self._has_points = self.decimal_commas = False
        self._footer = b""
        # Polars compares every cell with every marker. One that is left out here only costs a second reading.
        self._markers = {
            "NA",
            *layout.words,
            *set(MISSING_MARKERS[1:]).intersection(chain.from_iterable(layout.sample)),
        }
        self._file: Path | IO[bytes] = path
        self._skip = layout.start
        is_plain = isinstance(blocks, Source) and all(same and blocks.verbatim for _, same in self._rows(blocks))
        if self._footer or not is_plain:
            try:
                self._file, self._skip = tempfile.TemporaryFile(), 0  # noqa: SIM115 (it outlives this call)
                self._file.writelines(block for block, _ in self._rows(blocks))
                self._file.flush()
            except OSError as error:
                raise InputError(
                    f"reading {path} needs a temporary copy ({error.strerror}); set TMPDIR to a folder with room"
                ) from None
        footer = (cells for _, cells in split_lines(lines_of(self._footer), layout.separator))
        if like_rows := [cells[0] for cells in footer if len(cells) == self._width and has_numbers(cells)]:
            warnings.warn(f"{path}: marked lines below the table are left out: {listing(like_rows)}", stacklevel=2)

    def __del__(self) -> None:
        if not isinstance(self._file, Path):
            with suppress(OSError):  # a full disk has been reported already
                self._file.close()

    def use_decimal_commas(self) -> bool:
        """Have `scan` read 1,5 as a number, if it can. Polars would still take 1.234 for a fraction."""
        self.decimal_commas = not self._has_points and self.layout.separator != ","
        return self.decimal_commas

    def scan(self, dtypes: Mapping[int, pl.DataType], *, lenient: bool = False, raw: bool = False) -> pl.LazyFrame:
        """The columns at some positions, named by position.

        With `lenient`, a cell that does not fit its type is null. With `raw`, missing markers are kept.
        """
        if not self.height:
            return pl.LazyFrame(schema={str(at): dtype for at, dtype in dtypes.items()})
        if not isinstance(self._file, Path):
            self._file.seek(0)
        text = pl.String()
        rows = pl.scan_csv(
            self._file,
            has_header=False,
            skip_lines=self._skip,
            separator=self.layout.separator,
            schema={str(at): dtypes.get(at, text) for at in range(self._width)},
            null_values=None if raw else sorted(self._markers),
            ignore_errors=lenient,
            decimal_comma=self.decimal_commas,
            glob=False,
        )
        rows = rows if list(dtypes) == list(range(self._width)) else rows.select(pl.nth(list(dtypes)))
        return without_words(rows, self.layout.words)

    def cells(self, size: int) -> Iterator[pl.Series]:
        """The cells of about `size` bytes of rows at a time, row after row. Not for a table with quoted breaks."""
        separator = self.layout.separator
        with self._file.open("rb") if isinstance(self._file, Path) else nullcontext(self._file) as file:
            file.seek(0)
            for _ in range(self._skip):
                file.readline()
            while slab := file.read(size) + file.readline():
                # The first line keeps polars from skipping empty cells at the start.
                lines = b"0\n" + slab.replace(separator.encode(), b"\n") + b"\n" * (not slab.endswith(b"\n"))
                yield pl.read_csv(lines, has_header=False, separator=separator, infer_schema=False).to_series()[1:]

    def _rows(self, blocks: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
        """Each block of regular rows, and whether it is unchanged."""
        self.height, line, last = 0, self.layout.start, b""
        for block in _whole_rows(self._above_footer(_after_lines(blocks, self.layout.start))):
            rows = _squeezed(block) if self._separator == _SPACE else block
            lines = height = self._regular_rows(rows)
            if not height:
                rows, height = self._rewritten(block, line)
                lines = block.count(b"\n")
                self.has_quoted_breaks |= rows.count(self._separator) + rows.count(b"\n") != height * self._width
            line, self.height, last = line + lines, self.height + height, rows or last
            self.has_padded_numbers = self.has_padded_numbers or _has_padded_number(rows, self._separator)
            self._has_points = self._has_points or _has_point(rows)
            if not self._markers >= _NAN and _has_nan(rows):
                self._markers |= _NAN
            yield rows, rows is block
        self._refuse_totals(last)

    def _above_footer(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """The blocks without the marked and blank lines that end the file."""
        held: list[bytes] = []
        for block in blocks:
            end = len(block)
            while end and self._may_be_footer(block[(start := block.rfind(b"\n", 0, end - 1) + 1) : end]):
                end = start
            if end:
                yield from (*held, block[:end])
                held = []
            held += filter(None, [block[end:]])
        self._footer = b"".join(held)

    def _may_be_footer(self, line: bytes) -> bool:
        start, separator = line[:1000].decode(errors="ignore"), self.layout.separator
        mark = mark_of(start, separator)
        # A line with an odd number of quotes may end a cell that began above.
        if mark in {"", *self.layout.value_marks} or line.count(b'"') % 2:
            return not line.strip(b' \t\n"' + separator.encode())
        cells = [cell.strip(' \n"') for cell in start.split(separator)]
        has_values = has_numbers(cells) or not {*MISSING_MARKERS[1:], *self.layout.words}.isdisjoint(cells)
        is_known = mark.startswith(COMMENTS) or mark in map(mark_of, self.layout.title)
        is_comment = is_known and not re.match(r'"?#\d', start)  # #12 is an id
        return is_comment or (any(map(has_numbers, self.layout.sample[:1])) and not has_values)

    def _regular_rows(self, block: bytes) -> int:
        """The number of rows in a block that needs no change, or else zero."""
        codes = np.frombuffer(block, np.uint8)
        is_separator, is_end = codes == self._separator, codes == _LINE_FEED
        if b'"' in block:
            quotes = np.flatnonzero(codes == _QUOTE)
            edges = [self._separator, _LINE_FEED, _QUOTE]
            if len(quotes) % 2 or not np.isin(codes[np.r_[quotes[::2] - 1, quotes[1::2] + 1]], edges).all():
                return 0
            runs = np.diff(quotes, prepend=0, append=len(codes))
            outside = np.repeat(np.arange(len(runs)) % 2 == 0, runs)
            self.has_quoted_breaks |= bool(((is_separator | is_end) & ~outside).any())
            is_separator &= outside
            is_end &= outside
        ends = np.flatnonzero(is_end)
        starts = np.r_[0, ends[:-1] + 1]
        if (_counts_by_row(is_separator, ends) != self._width - 1).any():
            return 0
        first, second = codes[starts], codes[np.minimum(starts + 1, ends)]
        if ((first == _HASH) & ((second == _SPACE) | (second == _HASH))).any():
            return 0
        # Only a row that starts with no value can be blank.
        for row in np.flatnonzero((first == self._separator) | (first <= _QUOTE) & (second <= _QUOTE)):
            if not block[starts[row] : ends[row]].strip(b' \t"' + bytes([self._separator])):
                return 0
        return len(ends)

    def _rewritten(self, block: bytes, line: int) -> tuple[bytes, int]:
        """A block with plain quoting and without blank or comment lines, and its number of rows."""
        rows, lines = [], lines_of(block)
        for at, cells in split_lines(lines, self.layout.separator):
            mark = mark_of(lines[at], self.layout.separator)
            is_remark = mark.startswith(REMARKS) and not has_numbers(cells)
            if is_remark or (len(cells) != self._width and mark not in {"", *self.layout.value_marks}):
                continue
            if len(cells) != self._width:
                lacks_cells = not set(self.layout.names[len(cells) :]) <= set(self.layout.padding)
                if lacks_cells or any(cell.strip() for cell in cells[self._width :]):
                    raise self._wrong_width(line + at + 1, cells)
                cells = (cells + [""] * self._width)[: self._width]
            rows.append(cells)
        text = io.StringIO()
        csv.writer(text, delimiter=self.layout.separator, lineterminator="\n").writerows(rows)
        return text.getvalue().encode(), len(rows)

    def _wrong_width(self, line: int, cells: list[str]) -> InputError:
        remedy = (
            "write NA for missing values, and check that the file is whole"
            if len(cells) < self._width
            else f"put quotes round any cell that holds {self.layout.separator!r}"
        )
        return InputError(
            f"{self.path}, line {line:,} (starting {cells[0][:40]!r}) has {counted(len(cells), 'cell')} "
            f"where the table has {counted(self._width, 'column')}; {remedy}"
        )

    def _refuse_totals(self, last_block: bytes) -> None:
        separator = self.layout.separator
        firsts = [line.split(separator, 1)[0].strip('" ') for line in lines_of(last_block)]
        if len(firsts) and _SUMMARY.fullmatch(firsts[-1]):
            others = chain(firsts[:-1], (row[0] for row in self.layout.sample[: self.height - 1]))
            if firsts[-1] not in others:
                raise InputError(
                    f"{self.path}: the last row, {firsts[-1]!r}, looks like a summary of the others; "
                    "delete it, or rename it if it is an observation"
                )


def _counts_by_row(flags: NDArray[np.bool_], ends: NDArray[np.intp]) -> NDArray[np.int64]:
    """How many flags each row holds. Counting them as bits is several times faster than `np.add.reduceat`."""
    bits = np.packbits(flags, bitorder="little")
    words = np.concatenate([bits, np.zeros(-len(bits) % 8, np.uint8)]).view("<u8")
    word, bit = ends >> 6, (ends & 63).astype(np.uint64)
    before = np.cumsum(np.bitwise_count(words), dtype=np.int64)[word] - np.bitwise_count(words[word] >> bit)
    return np.asarray(np.diff(before, prepend=0))


def _has_padded_number(block: bytes, separator: int) -> bool:
    codes = np.frombuffer(b"\n" + block, np.uint8)
    before, digit_follows = codes[:-2], codes[2:] - np.uint8(_ZERO) < 10
    return bool((((before == separator) | (before <= _QUOTE)) & (codes[1:-1] == _ZERO) & digit_follows).any())


def _has_point(block: bytes) -> bool:
    codes = np.frombuffer(block, np.uint8)
    return b"." in block and bool(((codes[:-1] == ord(".")) & (codes[1:] - np.uint8(_ZERO) < 10)).any())


def _has_nan(block: bytes) -> bool:
    if b"n" not in block and b"N" not in block:
        return False
    lower = np.frombuffer(block, np.uint8) | 0x20
    is_n = lower == ord("n")
    return bool((is_n[:-2] & (lower[1:-1] == ord("a")) & is_n[2:]).any())


def _squeezed(block: bytes) -> bytes:
    """Columns aligned by spaces or tabs, with one space between cells. Quoted spaces leave a block as it is."""
    if b'"' in block:
        return block
    codes = np.frombuffer(block.replace(b"\t", b" "), np.uint8)
    codes = codes[~((codes == _SPACE) & (np.roll(codes, 1) <= _SPACE))]
    squeezed = codes.tobytes().replace(b" \n", b"\n")
    return block if squeezed == block else squeezed


def _after_lines(blocks: Iterable[bytes], count: int) -> Iterator[bytes]:
    for block in blocks:
        if count:
            *skipped, block = block.split(b"\n", count)
            count -= len(skipped)
        if block:
            yield block


def _whole_rows(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Blocks that do not end within a quoted cell that spans lines."""
    for block in blocks:
        # One block more is enough for any real cell, and bounds the cost of a quote that is never closed.
        while b'"' in block and block.count(b'"') % 2 and (following := next(blocks, b"")):
            odd = np.cumsum([line.count(b'"') for line in following.split(b"\n")]) % 2
            if not odd.any():
                yield block
                block = following
                continue
            *taken, rest = following.split(b"\n", int(odd.argmax()) + 1)
            yield block + b"\n".join(taken) + b"\n"
            block = rest
        if block:
            yield block
