"""A workbook's sheet as lines of text, so that it is read by the same rules as any table."""

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from hetreg.errors import InputError, listing
from hetreg.io.source import composed, require_modest_expansion
from hetreg.runtime import require_memory

if TYPE_CHECKING:
    import fastexcel

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
MEMORY_PER_XML_BYTE = 4


def sheet_text(path: Path, sheet: str | None) -> bytes:
    """The named sheet, or the only one that holds a table, with tabs between its cells."""
    import fastexcel

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
            require_modest_expansion(path, size, path.stat().st_size)
            require_memory(MEMORY_PER_XML_BYTE * size, f"reading {path}", "save it as CSV")
        book = fastexcel.read_excel(path.read_bytes())
        name = _only_table(book, path) if sheet is None else sheet
        if name not in book.sheet_names:
            raise InputError(f"{path} has no sheet {name!r}; its sheets are {listing(book.sheet_names, 10)}")
        shown = book.load_sheet(name, header_row=None, dtypes="string").to_polars()
        exact = book.load_sheet(name, header_row=None, dtypes="float").to_polars()
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is not a workbook that can be read ({str(error).splitlines()[0]}); "
            "unzip it if it is an archive, or else save it as CSV"
        ) from None
    cells = [_in_full(text, numbers) for text, numbers in zip(shown, exact, strict=True) if text.count()]
    return composed(pl.DataFrame(cells).write_csv(separator="\t", include_header=False).encode()) if cells else b""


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
        raise InputError(f"{path} has the sheets {listing(book.sheet_names, 10)}; choose one with sheet= (--sheet)")
    return tables[0]
