"""The genes' values, from a frame, a Slide or AnnData."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hetreg._util.arrays import Flags, Floats
from hetreg._util.memory import require_memory
from hetreg.data.account import Account
from hetreg.data.features import LARGEST_VALUE
from hetreg.errors import InputError, counted, listing, option, require_columns
from hetreg.serving import frames
from hetreg.serving.schema import is_frame

WHOLE_PANEL = 200
"""With fewer genes, a cell's sum depends so much on each gene that adjusting for it makes false edges."""
_ANNOTATIONS = ("fov", "region", "slide", "section", "cell_type", "cluster")
"""Numbers under these headers label the cells."""
_VALUES_A_CHECK = 2**20


@dataclass
class Panel:
    """Every gene that the input holds, and the ones chosen for the network."""

    cells: pl.DataFrame
    matrix: Any
    """Cells by genes: a float array or a SciPy CSR matrix."""
    genes: list[str]
    chosen: list[str]

    def for_core(self, whole: bool) -> Any:
        """The whole panel or the chosen genes, as `_core` takes them."""
        matrix = self.matrix
        if not whole and self.chosen != self.genes:
            position = {gene: number for number, gene in enumerate(self.genes)}
            matrix = matrix[:, [position[gene] for gene in self.chosen]]
        if isinstance(matrix, np.ndarray):
            return matrix
        parts = (matrix.indptr, np.int64), (matrix.indices, np.int32), (matrix.data, np.float64)
        return (*(np.ascontiguousarray(part, dtype) for part, dtype in parts), matrix.shape[1])

    def totals(self) -> Floats:
        """Each cell's sum over the panel."""
        if len(self.genes) < WHOLE_PANEL:
            raise InputError(
                f"the sum of {counted(len(self.genes), 'gene')} is a poor measure of a cell's depth, and makes false "
                f"edges; name the column of each cell's count over the whole panel with {option('total')}"
            )
        return np.asarray(self.matrix.sum(axis=1), np.float64).ravel()

    def check(self, used: Flags, counts: bool) -> None:
        """Refuse values of the `used` cells that are missing, infinite or, among `counts`, not counts."""
        dense = isinstance(self.matrix, np.ndarray)
        flat = self.matrix.ravel("K") if dense else self.matrix.data
        rules = [(_is_finite, "missing or infinite", "fill them in, or remove those cells or genes from the data")]
        if counts:
            remedy = f"give raw counts, or for normalised values and intensities set {option('values', 'continuous')}"
            rules.append((_is_count, "negative or not whole numbers, so not counts", remedy))
        starts = range(0, len(flat), _VALUES_A_CHECK)
        for holds, fault, remedy in rules:
            if all(holds(flat[start : start + _VALUES_A_CHECK]).all() for start in starts):
                continue
            if dense:
                rows, columns = np.nonzero(~holds(self.matrix))
            else:
                entries = np.flatnonzero(~holds(flat))
                rows, columns = np.searchsorted(self.matrix.indptr, entries, "right") - 1, self.matrix.indices[entries]
            rows, columns = rows[used[rows]], columns[used[rows]]
            if len(rows):
                raise InputError(
                    f"{counted(len(rows), 'value')} of {listing(self.genes[column] for column in np.unique(columns))} "
                    f"{'is' if len(rows) == 1 else 'are'} {fault}, first in row {rows[0] + 1}; {remedy}"
                )


def _is_finite(values: Floats) -> Flags:
    return abs(values) <= LARGEST_VALUE


def _is_count(values: Floats) -> Flags:
    return np.asarray(np.rint(abs(values)) == values)


def read(data: Any, genes: Any, counts: bool, roles: Sequence[str]) -> tuple[Panel, Account]:
    """The panel of anything that `fit` takes. `roles` are the columns that describe the cells."""
    if is_frame(data) or isinstance(data, Mapping):
        frame = frames.to_polars(data)
        account = Account(frame.height, frame.height)
        return _of_frame(frame, genes, counts, roles, account), account
    from hetreg.io.spatial.slide import Slide

    if hasattr(data, "obsm") or isinstance(data, str | os.PathLike):
        from hetreg.io.anndata import to_slide

        data = to_slide(data)
    if not isinstance(data, Slide):
        raise InputError(
            f"fit takes a frame with one row for each cell, AnnData or a Slide, not a {type(data).__name__}; "
            "put the genes and the coordinates into a frame"
        )
    matrix = data.matrix.tocsr().astype(np.float64, copy=False)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    chosen = data.genes
    if genes is not None:
        chosen = _named(genes, pl.DataFrame(schema=dict.fromkeys(data.genes, pl.Float64)), ())
    return Panel(data.cells, matrix, list(data.genes), _enough(chosen)), Account(len(data), len(data), list(data.notes))


def _of_frame(frame: pl.DataFrame, genes: Any, counts: bool, roles: Sequence[str], account: Account) -> Panel:
    if genes is not None:
        chosen = _named(genes, frame, roles)
    elif counts:
        raise InputError(
            f"a table of counts must name its genes with {option('genes', flag='--genes or --first-gene')}, so that a "
            "column such as a cell's area is not taken for one; "
            f"if these are not counts, set {option('values', 'continuous')}"
        )
    else:
        chosen = [series.name for series in frame.get_columns() if series.name not in roles and _is_measured(series)]
    taken = {*chosen, *roles}
    account.note_columns([name for name in frame.columns if name not in taken], "not used")
    require_memory(8.0 * frame.height * len(chosen), "A dense table of the genes", "pass AnnData or a Slide")
    return Panel(frame, frames.number_matrix(frames.pick(frame, _enough(chosen))), chosen, chosen)


def _is_measured(series: pl.Series) -> bool:
    """Whether a column holds measurements, perhaps with a stray word among them that is then refused by its row."""
    if frames.is_id_name(series.name) or series.name.casefold() in _ANNOTATIONS:
        return False
    if series.dtype == pl.String:
        return series.str.strip_chars().cast(pl.Float64, strict=False).count() > len(series) / 2
    return series.dtype.is_numeric()


def _named(genes: Any, frame: pl.DataFrame, roles: Sequence[str]) -> list[str]:
    if isinstance(genes, pl.Expr):
        try:
            return [name for name in frame.clear().select(genes).columns if name not in roles]
        except pl.exceptions.PolarsError as error:
            raise InputError(f"genes: {str(error).splitlines()[0]}") from None
    names = [str(gene) for gene in np.atleast_1d(sorted(genes) if isinstance(genes, set | frozenset) else genes)]
    require_columns(names, frame.columns, "genes")
    if twice := [name for name, count in Counter([*names, *set(roles)]).items() if count > 1]:
        raise InputError(f"genes: {listing(twice)} is named twice, or also describes the cells; name it once")
    return names


def _enough(genes: list[str]) -> list[str]:
    if len(genes) < 2:
        raise InputError(f"a network needs two genes or more, and has {len(genes)}; check {option('genes')}")
    return genes
