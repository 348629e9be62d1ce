"""The sample lists, phenotype files and covariate files that go with genotypes, in PLINK's conventions."""

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any

import polars as pl

from hetreg._util.files import PathLike
from hetreg.data.genotypes import Genotypes
from hetreg.errors import InputError
from hetreg.io.tables import read_table
from hetreg.io.text.layout import NoHeaderError
from hetreg.io.text.source import Source, existing_file

ID_COLUMNS = ("FID", "IID", "SID")


def read_variant_ids(path: PathLike) -> list[str]:
    """An `--extract` file: every word is an id."""
    return b"".join(Source(existing_file(path))).decode().replace('"', "").split()


def read_sample_ids(path: PathLike, may_be_empty: bool = False) -> pl.DataFrame:
    """A list of samples: IID alone, or FID and IID first, with or without a header. Comments begin with #."""
    text = b"".join(Source(existing_file(path))).decode().translate(str.maketrans(",;", "  ", '"'))
    rows: list[list[str]] = []
    for cells in map(str.split, text.splitlines()):
        if not rows and cells and cells[0].upper() in ("#FID", "#IID"):
            cells[0] = cells[0][1:]
        if cells := list(takewhile(lambda cell: not cell.startswith("#"), cells)):
            rows.append(cells)
    if rows and "IID" in (header := [cell.upper() for cell in rows[0]]):
        places, rows = {name: header.index(name) for name in ("FID", "IID") if name in header}, rows[1:]
        if short := [row for row in rows if len(row) <= max(places.values())]:
            raise InputError(f"{path}: the line {' '.join(short[0])!r} lacks the {' or '.join(places)} of the header")
    elif all(len(row) > 1 for row in rows):
        places = {"FID": 0, "IID": 1}
    else:
        places, rows = {"IID": -1}, [row[:2] for row in rows]
    if not rows and not may_be_empty:
        raise InputError(f"{path} lists no samples")
    columns = {name: pl.Series([row[at] for row in rows], dtype=pl.String) for name, at in places.items()}
    return pl.DataFrame(columns).unique(maintain_order=True)


def read_sample_table(
    path: PathLike, panel: Genotypes, stem: str, ids: Sequence[str] = (), labels: Collection[str] = (), **options: Any
) -> pl.DataFrame:
    """A phenotype or covariate file. The columns among `labels` that it has keep their spelling.

    Without a header its columns are FID and IID, or IID alone, and then `stem`1, `stem`2, … as in PLINK.
    """

    def samples_among(cells: Sequence[str]) -> int:
        return int(panel.samples["IID"].is_in(cells).sum())

    refusal = None
    try:
        table = read_table(path, ids=ids, **options)
        has_header = not samples_among(table.columns[:2])
    except InputError as error:
        refusal, has_header = error, False
    if has_header:
        names = [name.upper() if name.upper() in ID_COLUMNS else name for name in table.columns]
    else:
        try:
            table = read_table(path, header=False, ids=(ids := ["column_1", "column_2"]), **options)
        except InputError as error:
            raise (error if refusal is None or isinstance(refusal, NoHeaderError) else refusal) from None
        first, second = (table[name].drop_nulls().to_list() for name in ids)
        if refusal and not isinstance(refusal, NoHeaderError) and not samples_among(first[:1] + second[:1]):
            raise refusal
        names = ["FID", "IID"]
        if table.width == 2 or samples_among(first) > samples_among(second):
            table, names = read_table(path, header=False, ids=(ids := ids[:1]), **options), ["IID"]
        names += [f"{stem}{number + 1}" for number in range(table.width - len(names))]
    renaming = dict(zip(table.columns, names, strict=True))
    if text := [old for old, new in renaming.items() if new in labels and table.schema[old] != pl.String]:
        table = read_table(path, header=has_header, ids=ids, text=text, **options)
    return table.rename(renaming)
