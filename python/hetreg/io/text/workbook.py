"""A workbook's sheet as lines of text, so that it is read by the same rules as any table."""

import re
import unicodedata
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from hetreg._util.memory import require_memory
from hetreg.errors import InputError, listing, option
from hetreg.io.text.source import SMALL_BYTES, require_modest_expansion

if TYPE_CHECKING:
    import fastexcel

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
MEMORY_PER_XML_BYTE = 4
MEMORY_PER_CELL = 32


def sheet_text(path: Path, sheet: str | None) -> bytes:
    """The named sheet, or the only one that holds a table, with tabs between its cells."""
    import fastexcel

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
                require_modest_expansion(path, size, path.stat().st_size)
                require_memory(MEMORY_PER_XML_BYTE * size, f"reading {path}", "save it as CSV")
                for member in archive.namelist():
                    if re.fullmatch(r"xl/worksheets/[^/]*\.xml", member):
                        _require_compact(archive.read(member), path)
        book = fastexcel.read_excel(path.read_bytes())
        name = _only_table(book, path) if sheet is None else sheet
        if name not in book.sheet_names:
            raise InputError(f"{path} has no sheet {name!r}; its sheets are {listing(book.sheet_names, 10)}")
        shown = book.load_sheet(name, header_row=None, dtypes="string").to_polars()
        exact = book.load_sheet(name, header_row=None, dtypes="float").to_polars()
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is not a workbook that can be read ({str(error).splitlines()[0]}); "
            "unzip it if it is an archive, or else save it as CSV"
        ) from None
    cells = [_in_full(text, numbers) for text, numbers in zip(shown, exact, strict=True) if text.count()]
    text = pl.DataFrame(cells).write_csv(separator="\t", include_header=False) if cells else ""
    return unicodedata.normalize("NFC", text).encode()


def _require_compact(sheet: bytes, path: Path) -> None:
    """A sheet is loaded as a full rectangle, so one value in a far corner could exhaust memory."""
    declared = re.search(rb'<dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"', sheet[:4096])
    if declared and _area([declared.groups()]) * MEMORY_PER_CELL <= max(SMALL_BYTES, len(sheet)):
        return
    # The declared extent also covers cells that are only formatted.
    area = _area(re.findall(rb'<c r="([A-Z]+)(\d+)"[^>/]*>', sheet))
    require_memory(MEMORY_PER_CELL * area, f"reading {path}", "delete the cells that lie far from the table")


def _area(cells: Sequence[tuple[bytes, ...]]) -> int:
    """The cells in the rectangle from A1 that holds some, given by their column letters and row numbers."""
    letters = max((cell[0] for cell in cells), key=lambda name: (len(name), name), default=b"")
    width = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))
    return width * max((int(cell[1]) for cell in cells), default=0)


def _in_full(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """fastexcel rounds a number to nine decimals when it gives it as text."""
    rounded = text.str.contains(r"^-?(0|[1-9]\d*)(\.\d+)?$") & (text.cast(pl.Float64, strict=False) != numbers)
    return numbers.cast(pl.String).zip_with(rounded.fill_null(False), text).alias(text.name)


def _only_table(book: "fastexcel.ExcelReader", path: Path) -> str:
    if len(book.sheet_names) == 1:
        return book.sheet_names[0]
    sheets = [book.load_sheet(name, header_row=None, n_rows=2, dtypes="string") for name in book.sheet_names]
    tables = [sheet.name for sheet in sheets if sheet.visible == "visible" and sheet.width > 1 < sheet.height]
    if len(tables) != 1:
        raise InputError(f"{path} has the sheets {listing(book.sheet_names, 10)}; choose one with {option('sheet')}")
    return tables[0]
