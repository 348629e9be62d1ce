"""What the vendors' readers share: a table of counts as a sparse matrix, and joining it to the cells' positions."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hetreg.data.join import match_ids
from hetreg.errors import InputError, counted, listing
from hetreg.io.parquet import ParquetTable
from hetreg.io.spatial.slide import BATCH_VALUES, find_column, stack_sparse
from hetreg.io.text.missing import MissingValues, words_and_codes
from hetreg.io.text.texttable import TextTable
from hetreg.serving import frames


def read_counts(
    table: TextTable | ParquetTable, key_columns: list[str], genes: list[str], path: Path, missing_values: MissingValues
) -> tuple[pl.DataFrame, Any]:
    """Each row's keys as text, and the matrix as 32-bit floats, which hold any real count exactly."""
    if not genes or not table.height:
        raise InputError(f"{path} holds no counts; export it again")
    keys: list[pl.DataFrame] = []
    codes = np.array(words_and_codes(missing_values)[1], np.float32)

    def blocks() -> Iterator[Any]:
        done = 0
        for batch in table.batches([*key_columns, *genes], set(key_columns), BATCH_VALUES):
            keys.append(batch[:, : len(key_columns)])
            values = batch[:, len(key_columns) :]
            numbers = values.cast(pl.Float32, strict=False) if pl.String in values.dtypes else values
            block = numbers.to_numpy(order="c").astype(np.float32, copy=False)
            if not (usable := np.isfinite(block) & np.isin(block, codes, invert=True)).all():
                row, gene = np.argwhere(~usable)[0].tolist()
                cell = values.item(row, gene)
                is_missing = cell is None or block[row, gene] in codes
                fault = "the value is missing" if is_missing else f"{cell!r} is not a finite number"
                raise InputError(f"{path}: column {genes[gene]!r}, row {done + row + 1:,}: {fault}; export it again")
            done += len(block)
            yield block

    matrix = stack_sparse(blocks(), table.height, len(genes))
    return pl.concat(keys), matrix


def numbers(column: pl.Series, path: Path) -> pl.Series:
    try:
        return frames.numbers(column)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def placed(keys: pl.DataFrame, rest: pl.DataFrame, choices: Sequence[tuple[str, str]], path: Path) -> pl.DataFrame:
    """The cells' `keys`, then `x` and `y` from the first of the `choices` that is among the `rest`, then the rest."""
    pairs = ([find_column(rest.columns, name) for name in pair] for pair in choices)
    x, y = next((pair for pair in pairs if all(pair)), (None, None))
    if not (x and y):
        raise InputError(f"{path} needs the columns {listing(choices[0])}, the cells' positions on the slide")
    cells = keys.with_columns(x=numbers(rest.get_column(x), path), y=numbers(rest.get_column(y), path))
    return cells.hstack([each.alias(f"{each.name}_metadata") if each.name in cells else each for each in rest])


def matched(
    keys: pl.DataFrame, matrix: Any, cells: pl.DataFrame, files: Sequence[Path], notes: list[str]
) -> tuple[pl.DataFrame, Any]:
    """The cells and the rows of the matrix that are in both `files`, the counts' and the cells'."""
    if (repeated := keys.filter(keys.is_duplicated())).height:
        cell = ", ".join(f"{name} {value}" for name, value in repeated.row(0, named=True).items())
        raise InputError(f"{files[0]} has {cell} twice; export each slide to its own files")
    match = match_ids(keys, cells.select(keys.columns), str(files[1]), "check that they are of one slide")
    for count, lack in (match.unmatched, "metadata"), (match.unused, "counts"):
        if count:
            notes.append(f"Dropped {counted(count, 'cell')} without {lack}.")
    ours, theirs = match.pairs()
    return cells[theirs], matrix if len(ours) == matrix.shape[0] else matrix[ours]
