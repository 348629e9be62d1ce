"""Vizgen's MERSCOPE files. The first column of each holds the cells' ids, under a name that has changed over time."""

import polars as pl

from hetreg.io.spatial.counts import matched, placed, read_counts
from hetreg.io.spatial.exports import Export
from hetreg.io.spatial.slide import Slide, measured_genes
from hetreg.io.tables import open_table, read_table, reading, table_columns
from hetreg.io.text.missing import MissingValues


def read(export: Export, missing_values: MissingValues) -> Slide:
    notes: list[str] = []
    with reading(export.counts):
        table = open_table(export.counts)
        key, *names = table.columns
        genes = [names[gene] for gene in measured_genes(names, notes)]
        keys, matrix = read_counts(table, [key], genes, export.counts, missing_values)
    metadata = read_table(export.cells, ids=table_columns(export.cells)[0], missing_values=missing_values)
    ours, theirs = (pl.DataFrame({"cell_id": each.to_series().cast(pl.String)}) for each in (keys, metadata))
    cells = placed(theirs, metadata[:, 1:], [("center_x", "center_y")], export.cells)
    cells, matrix = matched(ours, matrix, cells, [export.counts, export.cells], notes)
    return Slide(cells, genes, matrix, notes)
