"""Vizgen's MERSCOPE files."""

import polars as pl

from hetreg.io.spatial.counts import matched, placed, read_counts
from hetreg.io.spatial.exports import Export
from hetreg.io.spatial.slide import Slide, find_column, measured_genes
from hetreg.io.tables import open_table, read_table, reading, table_columns
from hetreg.io.text.missing import MissingValues
from hetreg.serving import frames

_ID_NAMES = ("cell", "EntityID", "cell_id")
_ROW_NUMBERS = "row_id"
"""What the readers call the unnamed first column that R and pandas add."""


def read(export: Export, missing_values: MissingValues) -> Slide:
    notes: list[str] = []
    with reading(export.counts):
        table = open_table(export.counts)
        key = _id_column(table.columns)
        names = [name for name in table.columns if name not in (key, _ROW_NUMBERS)]
        genes = [names[gene] for gene in measured_genes(names, notes)]
        keys, matrix = read_counts(table, [key], genes, export.counts, missing_values)
    key = _id_column(table_columns(export.cells))
    metadata = read_table(export.cells, ids=key, missing_values=missing_values)
    ours, theirs = (pl.DataFrame({"cell_id": ids.cast(pl.String)}) for ids in (keys.to_series(), metadata[key]))
    cells = placed(theirs, frames.without(metadata, [key]), [("center_x", "center_y")], export.cells)
    cells, matrix = matched(ours, matrix, cells, [export.counts, export.cells], notes)
    return Slide(cells, genes, matrix, notes)


def _id_column(columns: list[str]) -> str:
    """Its name has changed over time, and at first it had none."""
    return next(filter(None, (find_column(columns, name) for name in _ID_NAMES)), columns[0])
