"""CosMx flat files, as the first public releases and AtoMx write them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hetreg._util.files import PathLike
from hetreg.data.join import match_ids
from hetreg.errors import InputError, counted, listing
from hetreg.io.parquet import ParquetTable
from hetreg.io.spatial.slide import BATCH_VALUES, Slide, find_column, stack_sparse, without_controls
from hetreg.io.tables import open_table, read_table, reading
from hetreg.io.text.texttable import TextTable
from hetreg.serving import frames

__all__ = ["Slide", "read_cosmx"]

_KEYS = ["fov", "cell_ID"]
_NOT_TARGETS = re.compile(r"fov|cell|cell[_ ]id|slide([_ ]id)?|row_id", re.IGNORECASE)
_COORDINATES = (("CenterX_global_px", "CenterY_global_px"), ("x_slide_mm", "y_slide_mm"))


def read_cosmx(folder: PathLike) -> Slide:
    """Read a slide's `*exprMat_file.csv` and `*metadata_file.csv`, compressed or not.

    `folder` holds them, or holds one folder that does. Where it has several slides, give one's exprMat file instead.
    The cells have `fov`, `cell_ID`, `x` and `y` on the slide, and the rest of the metadata.
    """
    counts_file, metadata_file = _files(Path(folder).expanduser())
    notes: list[str] = []
    metadata = _metadata(metadata_file)
    with reading(counts_file):
        table = open_table(counts_file)
        genes = without_controls((name for name in table.columns if not _NOT_TARGETS.fullmatch(name)), notes)
        if not genes or not table.height:
            raise InputError(f"{counts_file} holds no counts; export it again")
        keys, matrix = _counts(table, genes, counts_file)
    keys = keys.with_row_index("row")
    if unassigned := int((keys["cell_ID"] == 0).sum()):
        notes.append(f"Dropped {counted(unassigned, 'row')} with cell_ID 0, which holds the counts outside any cell.")
    keys, metadata = _cells_only(keys, counts_file), _cells_only(metadata, metadata_file)
    match = match_ids(
        keys.select(_KEYS), metadata.select(_KEYS), str(metadata_file), "check that they are of one slide"
    )
    for count, lack in (match.unmatched, "metadata"), (match.unused, "counts"):
        if count:
            notes.append(f"Dropped {counted(count, 'cell')} without {lack}.")
    ours, theirs = match.pairs()
    kept = matrix if len(ours) == matrix.shape[0] else matrix[keys["row"].to_numpy()[ours]]
    return Slide(metadata[theirs], genes, kept, notes)


def _files(place: Path) -> tuple[Path, Path]:
    def named(part: str, files: Iterator[Path]) -> list[Path]:
        return sorted(file for file in files if part in file.name.lower() and file.name[0] != "." and file.is_file())

    if not place.exists():
        raise InputError(f"there is no folder {place}")
    found: list[Path] = named("exprmat_file", iter([place]))
    for pattern in "*", "*/*", "*/*/*":
        found = found or named("exprmat_file", place.glob(pattern))
    # A file may lie beside its own compressed copy.
    found = [file for file in found if file.with_suffix("") not in found]
    if not found:
        raise InputError(f"{place} holds no *exprMat_file.csv; give the folder of a CosMx flat-file export")
    if len(found) > 1:
        raise InputError(f"{place} holds several slides, {listing(found)}; give one of these files")
    prefix = found[0].name.lower().partition("exprmat_file")[0]
    beside = named("metadata_file", found[0].parent.iterdir())
    metadata = [file for file in beside if file.name.lower().startswith(f"{prefix}metadata_file")]
    if not metadata:
        raise InputError(f"there is no {prefix}metadata_file.csv beside {found[0]}; it holds the cells' positions")
    return found[0], metadata[0]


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


def _cells_only(table: pl.DataFrame, path: Path) -> pl.DataFrame:
    table = table.filter(pl.col("cell_ID") != 0)
    if (repeated := table.select(_KEYS).filter(pl.struct(_KEYS).is_duplicated())).height:
        fov, cell = repeated.row(0)
        raise InputError(f"{path} has cell {cell} of field {fov} twice; export each slide to its own files")
    return table


def _metadata(path: Path) -> pl.DataFrame:
    table = read_table(path)
    pairs = ([find_column(table.columns, name) for name in pair] for pair in _COORDINATES)
    x, y = next((pair for pair in pairs if all(pair)), (None, None))
    if not (x and y):
        raise InputError(f"{path} needs the columns {listing(_COORDINATES[0])}, the cells' positions on the slide")
    try:
        place = {"x": frames.numbers(table.get_column(x)), "y": frames.numbers(table.get_column(y))}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    rest = frames.without(table, _key_columns(table.columns, path))
    rest.columns = [f"{name}_metadata" if name in place else name for name in rest.columns]
    return _keys(table, path).with_columns(**place).hstack(rest)


def _counts(table: TextTable | ParquetTable, genes: list[str], path: Path) -> tuple[pl.DataFrame, Any]:
    """Each row's keys, and the matrix as 32-bit floats, which hold any real count exactly."""
    key_columns = _key_columns(table.columns, path)
    keys: list[pl.DataFrame] = []

    def blocks() -> Iterator[Any]:
        done = 0
        for batch in table.batches([*key_columns, *genes], set(key_columns), BATCH_VALUES):
            keys.append(batch[:, :2])
            values = batch[:, 2:]
            if pl.String in values.dtypes:
                values = values.cast(pl.Float32, strict=False)
            block = values.to_numpy(order="c").astype(np.float32, copy=False)
            if not np.isfinite(block).all():
                row, gene = np.argwhere(~np.isfinite(block))[0].tolist()
                cell = batch.item(row, gene + 2)
                fault = "the value is missing" if cell is None else f"{cell!r} is not a finite number"
                raise InputError(f"{path}: column {genes[gene]!r}, row {done + row + 1:,}: {fault}; export it again")
            done += len(block)
            yield block

    matrix = stack_sparse(blocks(), table.height, len(genes))
    return _keys(pl.concat(keys), path), matrix
