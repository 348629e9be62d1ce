"""CosMx flat files, as the first public releases and AtoMx write them."""

import re
from pathlib import Path

import polars as pl

from hetreg.errors import InputError, counted, listing
from hetreg.io.spatial.counts import matched, placed, read_counts
from hetreg.io.spatial.exports import Export
from hetreg.io.spatial.slide import Slide, find_column, measured_genes
from hetreg.io.tables import open_table, read_table, reading
from hetreg.io.text.missing import MissingValues
from hetreg.serving import frames

_KEYS = ["fov", "cell_ID"]
_NOT_TARGETS = re.compile(r"fov|cell|cell[_ ]id|slide([_ ]id)?|row_id", re.IGNORECASE)
_COORDINATES = (("CenterX_global_px", "CenterY_global_px"), ("x_slide_mm", "y_slide_mm"))


def read(export: Export, missing_values: MissingValues) -> Slide:
    notes: list[str] = []
    metadata = read_table(export.cells, missing_values=missing_values)
    rest = frames.without(metadata, _key_columns(metadata.columns, export.cells))
    cells = placed(_keys(metadata, export.cells), rest, _COORDINATES, export.cells)
    with reading(export.counts):
        table = open_table(export.counts)
        names = [name for name in table.columns if not _NOT_TARGETS.fullmatch(name)]
        genes = [names[gene] for gene in measured_genes(names, notes)]
        key_columns = _key_columns(table.columns, export.counts)
        keys, matrix = read_counts(table, key_columns, genes, export.counts, missing_values)
    keys, in_cell = _keys(keys, export.counts), pl.col("cell_ID") != 0
    if len(rows := keys.select(in_cell).to_series().arg_true().to_numpy()) < len(keys):
        dropped = counted(len(keys) - len(rows), "row")
        notes.append(f"Dropped {dropped} with cell_ID 0, which holds the counts outside any cell.")
        keys, matrix = keys[rows], matrix[rows]
    cells, matrix = matched(keys, matrix, cells.filter(in_cell), [export.counts, export.cells], notes)
    return Slide(cells, genes, matrix, notes)


def _key_columns(names: list[str], path: Path) -> list[str]:
    found = [find_column(names, "fov"), find_column(names, "cell_ID") or find_column(names, "cell ID")]
    if None in found:
        raise InputError(f"{path} needs the columns 'fov' and 'cell_ID', and has {listing(names)}")
    return [name for name in found if name]


def _keys(table: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Field and cell numbers. Some exports spell the cell as c_<slide>_<fov>_<cell>."""
    numbers = {}
    for key, name in zip(_KEYS, _key_columns(table.columns, path), strict=True):
        text = table.get_column(name).cast(pl.String).str.strip_chars()
        values = text.str.replace(r"^c_\d+_\d+_", "").cast(pl.Float64, strict=False)
        numbers[key] = values.cast(pl.Int64, strict=False)
        if len(bad := (numbers[key] != values).fill_null(True).arg_true()):
            cell = text[bad[0]] or ""
            raise InputError(f"{path}: column {name!r}, row {bad[0] + 1:,}: {cell!r} is not a whole number; correct it")
    return pl.DataFrame(numbers)
