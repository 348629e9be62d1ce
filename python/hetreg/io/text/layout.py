"""Where a text file's table starts, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hetreg.errors import InputError, listing
from hetreg.io.text.lines import COMMENTS, NUMBER, REMARKS, find_separator, has_numbers, lines_of, mark_of, split_lines
from hetreg.io.text.source import BLOCK_BYTES, SMALL_BYTES
from hetreg.serving.frames import is_id_name
from hetreg.serving.labels import MISSING_MARKERS

MOST_COLUMNS = 1_000_000
MOST_TITLE_LINES = 10_000
SAMPLE_ROWS = (6, 200)
"""The least and most rows that show the layout. Between the two, a sample is one block long."""
ROW_NAMES = "row_id"
"""The name of a first column that has none, as R and pandas write it."""
GCT = re.compile(r"#1\.[23]\s+\d+\s+\d+\s*(\d*)")
"""A GCT file's two lines above its header: the version, and the numbers of genes, samples and describing columns."""


class NoHeaderError(InputError):
    """The first row of a file holds values, where names were expected."""


@dataclass(frozen=True)
class Layout:
    """The shape of a table in a text file."""

    separator: str
    """A space stands for any run of spaces and tabs."""
    names: list[str]
    padding: list[str]
    """Columns with neither a name nor, in the sample, a value."""
    start: int
    """The number of lines above the first row of values."""
    sample: list[list[str]]
    """The first rows, each of full width."""
    title: list[str]
    """The lines above the header."""
    words: list[str]
    """What the user says this file writes for a missing value, beside the usual markers."""
    value_marks: set[str]
    """Marks that start the table's own rows, as in ids such as #12."""


class _Row(NamedTuple):
    line: int
    cells: list[str]
    mark: str


def find_layout(
    blocks: Iterable[bytes], path: Path, header: bool, words: Collection[str], separator: str | None
) -> Layout:
    """The layout that the first lines of a file show."""
    lines, markers = _first_lines(blocks), {*MISSING_MARKERS, *words} - {""}
    shown = [line for line in lines if line.strip() and not re.match(r"[#!]|.* ", mark_of(line))] or lines[-1:]
    separator = separator or _as_meant(find_separator(shown), shown)
    rows = [
        _Row(at, [cell.strip() for cell in cells], mark_of(lines[at], separator))
        for at, cells in split_lines(lines, separator)
        if not re.match(r"##|\s*(#|sep=.?)\s*$", lines[at]) and not (at == 1 and GCT.match("\n".join(lines[:2])))
    ]
    if not rows:
        raise InputError(f"{path} is empty")
    # Other marks than a comment's need a space after them, or must be the one that the file starts with.
    comments = {row.mark for row in rows if row.mark.startswith(COMMENTS) or row.mark.endswith(" ")}
    plain = [row for row in rows if not row.mark or (row.mark not in comments and row.mark != rows[0].mark)]
    plain = plain or [row for row in rows if row.mark not in REMARKS] or rows[-1:]
    width = max(Counter(len(row.cells) for row in plain).items(), key=lambda pair: pair[::-1])[0]
    if width > MOST_COLUMNS:
        raise InputError(f"{path} has {width:,} columns and the limit is {MOST_COLUMNS:,}; leave some out")
    if header:
        top = _below_titles(plain, separator, width, markers)
        top = _marked_header(rows, top, separator, width, markers) or top
        given, title, rows = top.cells, lines[: top.line], [row for row in rows if row.line > top.line]
        if len(given) == width - 1 and given[-1] and any(row.cells[-1] for row in rows):
            given = ["", *given]
        # TCGA's clinical files have a second row of names, and then each column's id in a data dictionary.
        rows = rows[2:] if len(rows) > 1 and rows[1].cells[0].startswith("CDE_ID:") else rows
        # MAGE-TAB, as from TCGA's Firehose, has a second row that names the quantity.
        rows = rows[1:] if given[0] == "Hybridization REF" and rows and not has_numbers(rows[0].cells) else rows
    else:
        given, title = [f"column_{number + 1}" for number in range(width)], []
        rows = [row for row in rows if row.line >= plain[0].line or row.mark not in comments]
    start = rows[0].line if rows else len(lines)
    # The header has the last word on the width, so that a row that differs is reported as such.
    width = max(len(given), width) if not given[-1] or len(given) > width else len(given)
    width = next((len(row.cells) for row in rows[:1] if len(row.cells) > width and not any(row.cells[width:])), width)
    rows = [row for row in rows if not row.mark or (len(row.cells) == width and row.mark not in REMARKS)]
    rows = [row for row in rows if row.line <= plain[-1].line] or rows
    sample = [(row.cells + [""] * width)[:width] for row in rows[: SAMPLE_ROWS[1]]]
    given = given + [""] * (width - len(given))
    if header and _are_values(given, sample[0] if sample else given, markers):
        raise NoHeaderError(f"{path} has no header: it starts with {listing(given, 4)}; add a row of column names")
    names = column_names(given, path)
    padding = [names[at] for at, name in enumerate(given) if not name and not any(row[at] for row in sample)]
    return Layout(separator, names, padding, start, sample, title, sorted(set(words)), {row.mark for row in rows})


def column_names(given: list[str], path: Path) -> list[str]:
    """Headers without outer spaces or a leading `#`, none of them empty or repeated."""
    names = [name.strip() or (f"column_{at + 1}" if at else ROW_NAMES) for at, name in enumerate(given)]
    if names and re.match(r"#\s*[A-Za-z]", names[0]):
        names[0] = names[0][1:].strip()
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"{path}: the column name {listing(repeated)} is repeated; rename or drop the copies")
    return names


def _first_lines(blocks: Iterable[bytes]) -> list[str]:
    lines: list[str] = []
    rows = size = total = 0
    for line in islice((line for block in blocks for line in lines_of(block)), MOST_TITLE_LINES):
        lines.append(line)
        if line.strip() and not mark_of(line):
            rows, size = rows + 1, size + len(line)
        total += len(line)
        if rows >= SAMPLE_ROWS[1] or (rows >= SAMPLE_ROWS[0] and size > BLOCK_BYTES) or total > 2 * SMALL_BYTES:
            break
    return lines


def _as_meant(separator: str, lines: list[str]) -> str:
    """Two kinds of table that no CSV dialect describes."""
    parted = [line for at, line in enumerate(lines) if separator in line and not (at and NUMBER.fullmatch(line))]
    if not separator or not parted or 2 * sum(separator in line for line in lines) < len(lines):
        return "\t"  # one column, whose cells may hold spaces or decimal commas
    is_uneven = len({line.count("\t") for line in lines}) > 1 and separator == "\t"
    return " " if is_uneven and len({len(line.split()) for line in lines}) == 1 else separator  # PLINK mixes the two


def _are_names(cells: list[str], markers: set[str]) -> bool:
    return not has_numbers(cells) and markers.isdisjoint(cells)


def _below_titles(rows: list[_Row], separator: str, width: int, markers: set[str]) -> _Row:
    """The first row that names most columns, unless it is a title and the next row is plainly the header."""
    used = max(sum(map(bool, row.cells[:width])) for row in rows)
    for row, below, later in zip(rows, rows[1:], [*rows[2:], rows[-1]], strict=False):
        filled, is_adjacent = sum(map(bool, row.cells)), below.line == row.line + 1
        if filled >= used and len(row.cells) <= width + 1 and (separator != " " or is_adjacent):
            return row
        if sum(map(bool, below.cells)) >= used - 1 and _are_names(below.cells, markers) and has_numbers(later.cells):
            continue
        if filled > used / 2 or (filled == used - 1 and (not row.cells[0] or (len(row.cells) < width and is_adjacent))):
            return row
    return rows[-1]


def _marked_header(rows: list[_Row], top: _Row, separator: str, width: int, markers: set[str]) -> _Row | None:
    """The last marked line above `top`, if it names the columns as `#FID IID` does, and no line below it does."""
    at = max((at for at, row in enumerate(rows) if row.line < top.line and row.mark), default=None)
    if at is None:
        return None
    row, below, later = rows[at], rows[at + 1].cells, rows[at : at + 3][-1].cells
    if separator == " " and row.cells[1:] and row.cells[0] == row.mark.strip():  # NumPy writes "# x y"
        row = row._replace(cells=row.cells[1:])
    if len(row.cells) > width or len(below) < width or sum(map(bool, row.cells)) < sum(map(bool, top.cells)):
        return None
    # cBioPortal and GEO describe the columns in several lines, each as wide as the table.
    in_series = at > 0 and (rows[at - 1].mark, len(rows[at - 1].cells)) == (row.mark, width)
    if not _are_names(below, markers):
        may_be_numbered = in_series or (row.mark.endswith(" ") and is_id_name(below[0]))  # as in IID,2019,2020
        return row if not may_be_numbered or _are_values(below, later, markers) else None
    if in_series or row.mark.endswith(" ") or is_id_name(below[0]):
        return None
    return row if is_id_name(row.cells[0]) or not has_numbers(later) else None


def _are_values(header: list[str], below: list[str], markers: set[str]) -> bool:
    """Whether a header looks like the row below it. Samples and wavelengths are named by numbers too."""
    numeric = [name for name, cell in zip(header, below, strict=False) if NUMBER.fullmatch(cell)]
    if not numeric or not all(NUMBER.fullmatch(name) or name in markers for name in numeric):
        return False
    if is_id_name(header[0]) or header == [str(number) for number in range(max(2, len(header)))]:
        return False
    numbered = len(numeric) > 1 and all(map(str.isdecimal, numeric)) and len(set(header)) == len(header)
    return not numbered or bool(NUMBER.fullmatch(header[0]))
