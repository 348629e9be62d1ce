"""Writing tables that are safe to open in a spreadsheet."""

import os
import re
from pathlib import Path

import polars as pl

from hetreg._util.files import PathLike, atomic_file

_FORMULA = r"^([=@\t\r]|[+-].*[^\d.])"


def _as_text(cells: pl.Expr) -> pl.Expr:
    """Cells that a spreadsheet would run as formulas, behind an apostrophe."""
    return cells.str.replace(_FORMULA, "'${1}")


def write_table(table: pl.DataFrame | pl.LazyFrame, path: PathLike) -> None:
    """Write a new file: CSV, or by the name's ending TSV or parquet."""
    with atomic_file(path) as partial:
        sink(table.lazy(), partial, Path(path).suffix.lower())


def sink(table: pl.LazyFrame, file: Path, ending: str) -> None:
    """Stream a table to a file, in the format of a name's ending."""
    try:
        if ending == ".parquet":
            table.sink_parquet(file)
        else:
            _for_spreadsheets(table).sink_csv(file, separator="\t" if ending in (".tsv", ".txt") else ",")
    except pl.exceptions.PolarsError as error:
        # polars wraps a refusal of the system in the same error as a fault in the table that it is reading.
        if refusal := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(refusal[1]), os.strerror(int(refusal[1]))) from error
        raise


def _for_spreadsheets(table: pl.LazyFrame) -> pl.LazyFrame:
    schema = table.collect_schema()
    headers = pl.select(_as_text(pl.lit(pl.Series(schema.names(), dtype=pl.String)))).to_series()
    columns = []
    for position, (header, dtype) in enumerate(zip(headers, schema.dtypes(), strict=True)):
        cells = pl.nth(position).list.join(";") if dtype == pl.List else pl.nth(position)
        is_text = dtype in (pl.String, pl.Categorical, pl.Enum, pl.List)
        columns.append((_as_text(cells.cast(pl.String)) if is_text else cells).alias(header))
    return table.select(columns)
