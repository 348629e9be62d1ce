"""Parquet files."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import polars as pl

from hetreg._util.memory import require_memory
from hetreg.io.text import cells, missing
from hetreg.io.text.layout import column_names
from hetreg.serving import frames


class ParquetTable:
    """A parquet file, with the methods of `TextTable`. Its types are kept, except that ids become text."""

    def __init__(self, path: Path, words: Sequence[str]) -> None:
        self._path = path
        self._rows = missing.without_words(pl.scan_parquet(path, glob=False, hive_partitioning=False), words)
        schema = self._rows.collect_schema()
        # pandas stores an index without a name as a last column.
        stored = ["row_id" if name == "__index_level_0__" else name for name in schema]
        self.columns = column_names(stored, path)
        self._dtypes = dict(zip(self.columns, schema.dtypes(), strict=True))

    @cached_property
    def height(self) -> int:
        return int(self._rows.select(pl.len()).collect().item())

    def spelled(self, names: Sequence[str]) -> pl.LazyFrame:
        return self.scan(names, set())

    def batches(self, names: Sequence[str], text: set[str], size: int) -> Iterator[pl.DataFrame]:
        return self.scan(names, text).collect_batches(chunk_size=max(1, size // len(names)))

    def read(self, text: set[str], ids: bool = True) -> pl.DataFrame:
        require_memory(
            8.0 * self.height * len(self.columns), f"the table in {self._path}", "keep fewer rows or columns"
        )
        table = self._rows.collect()
        table.columns = self.columns
        names = [name for name in self.columns if name in text or (ids and frames.is_id_name(name))]
        return table.with_columns(self._as_text(frames.column(name), name) for name in names) if names else table

    def scan(self, names: Sequence[str], text: set[str]) -> pl.LazyFrame:
        stored = {name: pl.nth(at) for at, name in enumerate(self.columns)} if names else {}
        return self._rows.select(
            (self._as_text(stored[name], name) if name in text or frames.is_id_name(name) else stored[name]).alias(name)
            for name in names
        )

    def _as_text(self, values: pl.Expr, name: str) -> pl.Expr:
        spelled = values.cast(pl.String)
        return cells.trimmed(spelled.str.strip_suffix(".0") if self._dtypes[name].is_float() else spelled)
