"""Tables as people save them: delimited text, workbooks and parquet."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from hetreg._util.files import PathLike
from hetreg.errors import InputError, option, require_choice, require_columns
from hetreg.io.parquet import ParquetTable
from hetreg.io.text import missing, workbook
from hetreg.io.text.layout import MOST_COLUMNS
from hetreg.io.text.source import Source, existing_file
from hetreg.io.text.texttable import TextTable
from hetreg.io.text.transposed import transposed

_FEATURES = re.compile(r"(hugo|ensembl|entrez)?[ _.]?(genes?|probe|feature|protein|symbol)([ _.]?(id|name|symbol))?")


def read_table(
    path: PathLike,
    *,
    text: str | Iterable[str] = (),
    transpose: bool = False,
    decimal: str | None = None,
    sheet: str | None = None,
    header: bool = True,
    missing_values: missing.MissingValues = (),
    ids: str | Iterable[str] = (),
) -> pl.DataFrame:
    """Read delimited text (compressed or not), a workbook or parquet. The kind is told by content, not by name.

    Columns of numbers become numbers, and missing markers such as `NA` become nulls. Columns that are named like
    ids or hold values such as 007 stay text. So does a column of numbers with a stray word, which a model reports
    by its row if the column is used.

    Parameters
    ----------
    text
        Columns that stay text, as spelled.
    transpose
        The file has a row for each feature, named in its first column, and a column for each sample. The samples'
        names become the column "sample", or take the name of the file's first column if that is in `text`.
        Columns that describe the features, such as other ids and lengths, are left out with a warning.
    decimal
        "." or ",". Needed only if the file does not show which it is, as when all numbers look like 1,234.
    sheet
        The sheet of a workbook that holds several tables.
    header
        False if the file starts with values. The columns are then column_1, column_2 and so on.
    missing_values
        More words or numbers that mean "no value" in any column, such as "ND" or -9999.
    ids
        Columns of ids that are not named like ids. They stay text, and a number in `missing_values` spares them.
    """
    file, ids = existing_file(path), _names(ids)
    text, (words, codes) = _names([*ids, *_names(text)]), missing.words_and_codes(missing_values)
    with reading(file):
        table = open_table(file, decimal=decimal, sheet=sheet, header=header, missing_values=words)
        if transpose:
            rows = transposed(table, text, file, decimal)
            ids.append(rows.columns[0])
        else:
            _require(table, text, file)
            rows = table.read(set(text))
        return missing.without_codes(rows.lazy(), codes, ids).collect() if codes else rows


def scan_table(
    path: PathLike,
    *,
    columns: Iterable[str],
    text: str | Iterable[str] = (),
    decimal: str | None = None,
    sheet: str | None = None,
    missing_values: missing.MissingValues = (),
    ids: str | Iterable[str] = (),
) -> pl.LazyFrame:
    """Some columns of `read_table`'s result, lazily. Text and parquet files may be larger than memory."""
    file, ids, columns = existing_file(path), _names(ids), _names(columns)
    text, (words, codes) = _names([*ids, *_names(text)]), missing.words_and_codes(missing_values)
    with reading(file):
        table = open_table(file, decimal=decimal, sheet=sheet, missing_values=words)
        _require(table, _names([*columns, *text]), file)
        return missing.without_codes(table.scan(columns, set(text)), codes, ids)


def table_columns(path: PathLike, *, sheet: str | None = None) -> list[str]:
    """The names of `read_table`'s columns, from the start of the file."""
    file = existing_file(path)
    with reading(file):
        return open_table(file, sheet=sheet).columns


def require_table_columns(wanted: Iterable[str], columns: Sequence[str], first: pl.Series, source: PathLike) -> None:
    """Refuse names that are not columns, and say if the table's `first` column shows it to be on its side."""
    try:
        require_columns(wanted := list(wanted), columns, str(source))
    except InputError as error:
        in_rows = first.dtype == pl.String and first.alias("").is_in(list(set(wanted) - set(columns))).any()
        if in_rows or (len(columns) > 2 and _FEATURES.fullmatch(first.name.casefold())):
            raise InputError(
                f"{error}. The file seems to have features in rows and sample ids in its header; "
                f"read it with {option('transpose', True)}"
            ) from None
        raise


def open_table(
    path: Path,
    *,
    decimal: str | None = None,
    sheet: str | None = None,
    header: bool = True,
    missing_values: missing.MissingValues = (),
) -> TextTable | ParquetTable:
    """A file of any kind, with its header read. Cells that are spelled as one of `missing_values` are null."""
    if decimal is not None:
        require_choice("decimal", decimal, (".", ","))
    try:
        with path.open("rb") as file:
            start, words = file.read(8), missing.spellings(missing_values)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    if start.startswith(workbook.SIGNATURES):
        return TextTable([workbook.sheet_text(path, sheet)], path, decimal, header, words, separator="\t")
    if sheet is not None:
        raise InputError(f"{path} is not a workbook, so it has no sheet {sheet!r}; leave that option out")
    if start.startswith(b"PAR1\x15"):
        return ParquetTable(path, words)
    return TextTable(Source(path), path, decimal, header, words)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report what polars finds wrong with a file as a fault of the input."""
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path} cannot be read as a table: {str(error).splitlines()[0]}") from error


def _names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _require(table: TextTable | ParquetTable, names: list[str], path: Path) -> None:
    if set(names) - set(table.columns):
        first = table.scan(table.columns[:1], set(table.columns[:1])).head(MOST_COLUMNS).collect()
        require_table_columns(names, table.columns, first.to_series(), path)
