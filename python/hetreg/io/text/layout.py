"""Where a text file's table starts, what separates its cells, and what its columns are called."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from hetreg.errors import InputError, listing
from hetreg.io.text.source import BLOCK_BYTES
from hetreg.serving.frames import is_id_name
from hetreg.serving.labels import MISSING_MARKERS

MOST_COLUMNS = 1_000_000
MOST_TITLE_LINES = 10_000
SAMPLE_ROWS = (6, 200)
"""The least and most rows that show the layout. Between the two, a sample is one block long."""
ROW_NAMES = "row_id"
"""The name of a first column that has none, as R and pandas write it."""

_FIRST_CELLS = re.compile(r"^[^\t,;]{0,1000}(?:[\t,;][^\t,;]{0,1000}){0,100}")
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")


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


def split_lines(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds something, with the position of its first line."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip(" ") for line in lines]
    start = 0
    while start < len(lines):
        line, used = lines[start], 1
        cells = line.split(separator)
        if separator == " ":
            cells = [cell for cell in cells if cell]
        if '"' in line:
            rest = (lines[at] + "\n" for at in range(start, len(lines)))
            reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
            try:
                cells, used = next(reader), reader.line_num
            except csv.Error:
                # The quotes are not CSV's: they are part of the text, or spaces follow them.
                cells = [re.sub(r'^\s*"([^"]*)"\s*$', r"\1", cell) for cell in cells]
        if any(cell.strip() for cell in cells):
            yield start, cells
        start += used


def lines_of(block: bytes) -> list[str]:
    """A block's lines. `str.splitlines` would also split at characters that cells may hold."""
    return block.decode().replace("\r\n", "\n").split("\n")[:-1]


def find_layout(
    blocks: Iterable[bytes], path: Path, header: bool, words: Iterable[str], separator: str | None
) -> Layout:
    """The layout that the first lines of a file show."""
    lines = _first_lines(blocks)
    separator = separator or _separator(lines)
    rows = [(at, [cell.strip() for cell in cells]) for at, cells in split_lines(lines, separator)]
    rows = [(at, cells) for at, cells in rows if not re.match(r"##|\s*(#|sep=.?)\s*$", lines[at])]
    if not rows:
        raise InputError(f"{path} is empty")
    body = [cells for at, cells in rows if not lines[at].startswith("#")] or [rows[-1][1]]
    width = max(Counter(map(len, body)).items(), key=lambda pair: pair[::-1])[0]
    if width > MOST_COLUMNS:
        raise InputError(f"{path} has {width:,} columns and the limit is {MOST_COLUMNS:,}; leave some out")
    if header:
        top = _header_position(rows, lines, separator, width)
        given = _without_hash(rows[top][1], separator)
        title, rows = lines[: rows[top][0]], rows[top + 1 :]
        if len(given) == width - 1 and given[-1] and any(cells[-1] for _, cells in rows):
            given = ["", *given]
    else:
        rows = [(at, cells) for at, cells in rows if not lines[at].startswith("#")]
        title, given = [], [f"column_{number + 1}" for number in range(width)]
    # The header has the last word on the width, so that a row that differs is reported as such.
    width = max(len(given), width) if not given[-1] or len(given) > width else len(given)
    width = next((len(cells) for _, cells in rows[:1] if len(cells) > width and not any(cells[width:])), width)
    sample = [(cells + [""] * width)[:width] for at, cells in rows if not lines[at].startswith("# ")]
    given = given + [""] * (width - len(given))
    if header and _are_values(given, sample):
        raise NoHeaderError(f"{path} has no header: it starts with {listing(given, 4)}; add a row of column names")
    names = column_names(given, path)
    padding = [names[at] for at, name in enumerate(given) if not name and not any(row[at] for row in sample)]
    return Layout(separator, names, padding, rows[0][0] if rows else len(lines), sample, title, sorted(set(words)))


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
    rows = size = 0
    for line in islice((line for block in blocks for line in lines_of(block)), MOST_TITLE_LINES):
        lines.append(line)
        if line.strip() and not line.startswith("#"):
            rows, size = rows + 1, size + len(line)
        if rows >= SAMPLE_ROWS[1] or (rows >= SAMPLE_ROWS[0] and size > BLOCK_BYTES):
            break
    return lines


def _separator(lines: list[str]) -> str:
    shown = [line for line in lines if line.strip() and not line.startswith("#")] or lines[-1:]
    # The start of a very wide line shows the dialect, and the detector is slow on the whole of it.
    starts = (_FIRST_CELLS.findall(re.sub(" +", " ", line[:20_000]).strip(" "))[0] for line in shown[:40])
    sample = "\n".join(starts)
    # Prose is full of spaces, so they are on offer only where most lines have nothing else to go by.
    marked = re.findall(r"(?m)^.*?(?:[\t;]|\D,|,\D)", re.sub(r'"[^"\n]*"', "_", sample))
    delimiters = [",", "\t", ";"] + [" "] * (2 * len(marked) <= len(shown[:40]))
    delimiters = [delimiter for delimiter in delimiters if delimiter in sample]
    if len(delimiters) > 1:
        from clevercsv import Detector  # slow to import

        dialect = Detector().detect(sample, delimiters=delimiters)
        delimiters = [dialect.delimiter] if dialect and dialect.delimiter else []
    separator = delimiters[0] if delimiters else "\t"
    if separator == " " and sum(len(line.split()) == 1 for line in shown) >= len(shown) / 2:
        return "\t"  # one column, with spaces in some of its cells
    if (
        shown
        and separator not in shown[0]
        and all(_NUMBER.fullmatch(line.strip()) or separator not in line for line in shown[1:])
    ):
        return "\t"  # one column, with decimal commas
    # PLINK's files may mix tabs and spaces.
    if separator == "\t" and len({line.count("\t") for line in shown}) > 1 == len({len(x.split()) for x in shown}):
        return " "
    return separator


def _without_hash(cells: list[str], separator: str) -> list[str]:
    """NumPy writes a header as "# x y"."""
    return cells[1:] if separator == " " and cells[0] == "#" and len(cells) > 1 else cells


def _has_numbers(cells: list[str]) -> bool:
    return any(map(_NUMBER.fullmatch, cells))


def _header_position(rows: list[tuple[int, list[str]]], lines: list[str], separator: str, width: int) -> int:
    """The first row that names most columns, unless it is a title and the next row is plainly the header."""
    used = max(sum(map(bool, cells[:width])) for at, cells in rows)
    for position, (at, cells) in enumerate(rows[:-1]):
        cells = _without_hash(cells, separator)
        below_at, below = rows[position + 1]
        filled = sum(map(bool, cells))
        is_comment = re.match(r"#(?![A-Za-z_]*$)", cells[0]) or lines[at].startswith("# ")
        is_complete = filled >= used and len(cells) <= width + 1 and not is_comment
        if is_complete and (separator != " " or below_at == at + 1):
            return position
        names_follow = (
            sum(map(bool, below)) >= max(used - 1, 1)
            and not _has_numbers(below)
            and not set(MISSING_MARKERS[1:]).intersection(below)
            and any(_has_numbers(later) for _, later in rows[position + 2 : position + 3])
        )
        heads_numbers = len(cells) == width > 1 and _has_numbers(below) and not lines[below_at].startswith("#")
        if names_follow or (is_comment and not heads_numbers):
            continue
        lacks_corner = filled == used - 1 and (not cells[0] or (len(cells) < width and below_at == at + 1))
        if filled > used / 2 or lacks_corner:
            return position
    return len(rows) - 1


def _are_values(header: list[str], sample: list[list[str]]) -> bool:
    """Whether a header looks like the rows below it. Samples and wavelengths are named by numbers too."""
    numeric = [
        name for name, cell in zip(header, sample[0] if sample else header, strict=True) if _NUMBER.fullmatch(cell)
    ]
    if not numeric or not all(_NUMBER.fullmatch(name) or name in MISSING_MARKERS[1:] for name in numeric):
        return False
    if is_id_name(header[0]) or header == [str(number) for number in range(max(2, len(header)))]:
        return False
    numbered = len(numeric) > 1 and all(map(str.isdecimal, numeric)) and len(set(header)) == len(header)
    return not numbered or bool(_NUMBER.fullmatch(header[0]))
