"""Lines of text as cells, and the marks that set a line apart from the table."""

import csv
import re
from collections.abc import Iterable, Iterator

NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
COMMENTS = ("#", "!", "//", "__")
"""Marks that seldom start a value, as others do in %CD4 and >90. htseq-count puts `__` before its totals."""
REMARKS = ("# ", "##")
"""Marks that never do, as `#` does in the id #12."""

_MARK = re.compile(r"""[ "]*(?!#N/?A\b|#[A-Z/0]+[!?]|'--)((?:[^\w\s"(\[<.,+−-]+|__|--+) ?)""")


def lines_of(block: bytes) -> list[str]:
    """A block's lines. `str.splitlines` would also split at characters that cells may hold."""
    return block.decode().split("\n")[:-1]


def mark_of(line: str, separator: str = "\t") -> str:
    """The punctuation that may set a line apart as annotation. A spreadsheet's errors are not marks."""
    found = _MARK.match(line)
    return found[1] if found and not found[1].startswith(separator) else ""


def has_numbers(cells: Iterable[str]) -> bool:
    return any(map(NUMBER.fullmatch, cells))


def find_separator(lines: list[str]) -> str:
    """What parts the cells of some lines, or "" if nothing does. A space stands for any run of spaces and tabs."""
    from clevercsv import Detector

    dialect = Detector().detect("\n".join(map(_excerpt, lines[:10] + lines[10:][-10:])), delimiters="\t;, ")
    return (dialect and dialect.delimiter) or ""


def _excerpt(line: str) -> str:
    """A line's first cells, without alignment, and without signs that could pass for other quotes or for escapes."""
    for separator in "\t;,":
        line = separator.join(line.split(separator, 100)[:100])
    return re.sub(r'[^\w\t;, ."]', "1", re.sub(" +", " ", line[:5000]).strip(" "))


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
