"""Writing tables that are safe to open in a spreadsheet."""

from pathlib import Path

import polars as pl

from hetreg._util.files import PathLike, atomic_file

_FORMULA = r"^([=@\t\r]|[+-].*[^\d.])"


def _as_text(cells: pl.Expr) -> pl.Expr:
    """Cells that a spreadsheet would run as formulas, behind an apostrophe."""
    return cells.str.replace(_FORMULA, "'${1}")


def write_table(table: pl.DataFrame | pl.LazyFrame, path: PathLike) -> None:
    """Write CSV, or by the name's ending TSV or parquet. A lazy table is streamed."""
    ending, lazy = Path(path).suffix.lower(), table.lazy()
    with atomic_file(path) as partial:
        if ending == ".parquet":
            lazy.sink_parquet(partial)
            return
        schema = lazy.collect_schema()
        headers = pl.select(_as_text(pl.lit(pl.Series(schema.names(), dtype=pl.String)))).to_series()
        columns = []
        for position, (header, dtype) in enumerate(zip(headers, schema.dtypes(), strict=True)):
            cells = pl.nth(position).list.join(";") if dtype == pl.List else pl.nth(position)
            is_text = dtype in (pl.String, pl.Categorical, pl.Enum, pl.List)
            columns.append((_as_text(cells.cast(pl.String)) if is_text else cells).alias(header))
        lazy.select(columns).sink_csv(partial, separator="\t" if ending in (".tsv", ".txt") else ",")
