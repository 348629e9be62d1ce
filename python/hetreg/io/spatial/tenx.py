"""The folders of 10x Genomics: Xenium's cells and Visium's spots."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from hetreg._util.memory import require_memory
from hetreg.errors import InputError, counted, listing
from hetreg.io.spatial.counts import matched, numbers, placed
from hetreg.io.spatial.exports import Export
from hetreg.io.spatial.slide import Slide, find_column, measured_genes
from hetreg.io.tables import read_table
from hetreg.io.text.missing import MissingValues
from hetreg.serving import frames

_SPOT_COLUMNS = ["barcode", "in_tissue", "array_row", "array_col", "pxl_row_in_fullres", "pxl_col_in_fullres"]


def read(export: Export, missing_values: MissingValues) -> Slide:
    try:
        matrix, barcodes, features = (_of_folder if export.counts.is_dir() else _of_hdf5)(export.counts)
        matrix.check_format()
        if matrix.shape != (len(barcodes), len(features[0])):
            raise ValueError("its shape is not that of its barcodes and features")
    except InputError:
        raise
    except (OSError, EOFError, LookupError, ValueError, TypeError) as error:
        raise InputError(f"{export.counts} is not a whole feature matrix ({error}); copy or export it again") from None
    notes: list[str] = []
    ids, names, kinds = features
    kept = measured_genes(names, notes, kinds)
    # A few symbols stand for two genes.
    copies = Counter(names[gene] for gene in kept)
    genes = [names[gene] if copies[names[gene]] == 1 else f"{names[gene]}_{ids[gene]}" for gene in kept]
    cells = (_cells if export.platform == "Xenium" else _spots)(export.cells, missing_values)
    keys = pl.DataFrame({"cell_id": barcodes}, {"cell_id": pl.String})
    if "in_tissue" in cells:
        is_off = (numbers(cells["in_tissue"], export.cells) == 0).fill_null(False)
        off = cells.filter(is_off)["cell_id"].implode()
        on = keys.with_row_index().filter(~pl.col("cell_id").is_in(off))["index"].to_numpy()
        notes += [f"Dropped {counted(len(keys) - len(on), 'spot')} off the tissue."] * (len(on) < len(keys))
        keys, matrix, cells = keys[on], matrix[on], cells.filter(~is_off)
    cells, matrix = matched(keys, matrix[:, kept], cells, [export.counts, export.cells], notes)
    matrix.sum_duplicates()
    slide = Slide(cells, genes, matrix, notes)
    if clusters := sorted(export.counts.parent.glob("analysis/clustering/*graphclust/clusters.csv")):
        table = read_table(clusters[0], text=["Barcode", "Cluster"], ids="Barcode", missing_values=missing_values)
        return slide.join(table.select(cell_id="Barcode", cluster="Cluster"))
    return slide


def _of_hdf5(path: Path) -> tuple[Any, list[str], list[list[str]]]:
    """Cells by features, the cells' barcodes, and the features' ids, names and types."""
    import h5py

    with h5py.File(path) as file:
        stored = file["matrix"]
        require_memory(20.0 * stored["data"].size, "the slide's matrix", "export a smaller region")
        parts = (
            stored["data"].astype(np.float32)[:],
            *(stored[name][:].astype(np.int64) for name in ("indices", "indptr")),
        )
        matrix = sparse.csr_array(parts, shape=tuple(stored["shape"][:].astype(np.int64)[::-1]))
        names = ["barcodes", "features/id", "features/name", "features/feature_type"]
        barcodes, *features = (stored[name].asstr("utf-8")[:].tolist() for name in names)
    return matrix, barcodes, features


def _of_folder(folder: Path) -> tuple[Any, list[str], list[list[str]]]:
    from scipy.io import mmread

    def file(start: str) -> Path:
        if not (found := sorted(folder.glob(f"{start}*"))):
            raise InputError(f"{folder} has no {start} file; copy the whole folder")
        return found[0]

    barcodes, features = (
        pl.read_csv(file(name), separator="\t", has_header=False, infer_schema=False)
        for name in ("barcodes.tsv", "features.tsv")
    )
    matrix = sparse.csr_array(mmread(file("matrix.mtx")).T, dtype=np.float32)
    return matrix, barcodes.to_series().to_list(), [features.to_series(column).to_list() for column in range(3)]


def _keyed(table: pl.DataFrame, key: str, coordinates: tuple[str, str], path: Path) -> pl.DataFrame:
    if (name := find_column(table.columns, key)) is None:
        raise InputError(f"{path} needs the column {key!r}, and has {listing(table.columns)}")
    keys = pl.DataFrame({"cell_id": table.get_column(name).cast(pl.String)})
    return placed(keys, frames.without(table, [name]), [coordinates], path)


def _cells(path: Path, missing_values: MissingValues) -> pl.DataFrame:
    return _keyed(read_table(path, missing_values=missing_values), "cell_id", ("x_centroid", "y_centroid"), path)


def _spots(path: Path, missing_values: MissingValues) -> pl.DataFrame:
    """Before Space Ranger 2.0 the file had no header."""
    table = (
        read_table(path, header=False, missing_values=missing_values) if "positions_list" in path.name.lower() else None
    )
    if table is None or str(table.item(0, 0)).lower() == "barcode" or table.width < len(_SPOT_COLUMNS):
        table = read_table(path, missing_values=missing_values)
    else:
        table = table.rename(dict(zip(table.columns, _SPOT_COLUMNS, strict=False)))
    return _keyed(table, "barcode", ("pxl_col_in_fullres", "pxl_row_in_fullres"), path)
