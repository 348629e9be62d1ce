"""The genes' values, from a frame, a Slide or AnnData."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg._util.memory import require_memory
from hetreg.data.account import Account
from hetreg.data.features import LARGEST_VALUE
from hetreg.errors import InputError, counted, listing, option, require_columns
from hetreg.io.spatial.slide import Slide, stack
from hetreg.models.network.options import Options
from hetreg.serving import frames
from hetreg.serving.labels import label_key
from hetreg.serving.schema import is_frame

WHOLE_PANEL = 200
"""Fewer genes may have been chosen for their programmes, and then their sum is no measure of a cell's depth."""
LEAST_VENDOR_PANEL = 50
"""A vendor's folder has all the genes that were measured, so fewer will do."""
LEAST_ZEROS = 0.05
"""If most genes have a smaller share of zeros, continuous values are intensities or deep counts."""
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
    count_layers: Sequence[str] = ()
    is_from_vendor: bool = False

    @property
    def is_whole(self) -> bool:
        return len(self.genes) >= (LEAST_VENDOR_PANEL if self.is_from_vendor else WHOLE_PANEL)

    def _columns(self, genes: list[str]) -> Any:
        position = {gene: number for number, gene in enumerate(self.genes)}
        return self.matrix[:, [position[gene] for gene in genes]]

    def commonest_others(self, count: int) -> list[str]:
        """The genes that are not chosen and are found in most cells, to make up `count` in all."""
        if len(self.chosen) >= count:
            return []
        ranked = (self.genes[gene] for gene in _by_detection(self.matrix))
        return [gene for gene in ranked if gene not in self.chosen][: count - len(self.chosen)]

    def copy_of(self, genes: list[str], counts: bool) -> Any:
        """Some genes' values, which later changes to the user's data leave alone."""
        with np.errstate(over="ignore"):  # only in cells that are not used
            return self._columns(genes).astype(np.float32 if counts else np.float64, copy=False)

    def for_core(self, genes: list[str]) -> Any:
        matrix = self.matrix if genes == self.genes else self._columns(genes)
        if isinstance(matrix, np.ndarray):
            return matrix
        parts = (matrix.indptr, np.int64), (matrix.indices, np.int32), (matrix.data, np.float64)
        return (*(np.ascontiguousarray(part, dtype) for part, dtype in parts), matrix.shape[1])

    def totals(self) -> Floats:
        """Each cell's sum over the panel."""
        if not self.is_whole:
            raise InputError(
                f"the sum of {counted(len(self.genes), 'gene')} is a poor measure of a cell's depth, and makes false "
                f"edges; name the column of each cell's count over the whole panel with {option('total')}, or give "
                "all the genes that were measured"
            )
        return np.asarray(self.matrix.sum(axis=1), np.float64).ravel()

    def with_zeros(self) -> Panel | None:
        """The panel if most genes have many zeros, as normalised counts do. Zeros that centring moved are put back."""
        matrix, is_dense = self.matrix, isinstance(self.matrix, np.ndarray)
        if ((matrix if is_dense else matrix.data) < 0).any():
            values = matrix if is_dense else matrix.toarray()
            with np.errstate(over="ignore", invalid="ignore"):  # only in cells that are not used
                values = values - np.fmin.reduce(values, axis=0)
            matrix = values if is_dense else type(matrix)(values)
        shares = np.asarray((matrix != 0).sum(axis=0)).ravel() / max(matrix.shape[0], 1)
        has_zeros = 2 * np.count_nonzero((shares > 0) & (shares < 1 - LEAST_ZEROS)) > np.count_nonzero(shares)
        return replace(self, matrix=matrix) if has_zeros else None

    def check(self, used: Flags, counts: bool) -> None:
        """Refuse values of the `used` cells that are missing, infinite or, among `counts`, not counts."""
        dense = isinstance(self.matrix, np.ndarray)
        flat = self.matrix.ravel("K") if dense else self.matrix.data
        rules = [(_is_finite, "missing or infinite", "fill them in, or remove those cells or genes from the data")]
        if counts:
            remedy = f"give raw counts, or for normalised values and intensities set {option('values', 'continuous')}"
            if self.count_layers:
                remedy = (
                    f"the layer {self.count_layers[0]!r} holds counts, so set {option('layer', self.count_layers[0])}"
                )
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


def _by_detection(matrix: Any) -> Integers:
    """The columns of a sparse matrix, first those that are not zero in most rows."""
    return np.argsort(-np.bincount(matrix.indices[matrix.data != 0], minlength=matrix.shape[1]), kind="stable")


def _is_finite(values: Floats) -> Flags:
    return abs(values) <= LARGEST_VALUE


def _is_count(values: Floats) -> Flags:
    return np.asarray(np.rint(abs(values)) == values)


def _is_slide(data: Any) -> bool:
    return isinstance(data, Slide | str | os.PathLike) or hasattr(data, "obsm")


def _as_slide(data: Any, layer: str | None) -> Slide:
    if not _is_slide(data):
        raise InputError(
            f"fit takes a frame with one row for each cell, AnnData, a Slide, a slide's path or a list of these, not a "
            f"{type(data).__name__}; put the genes and the coordinates into a frame"
        )
    from hetreg.io.spatial.vendors import read_slide

    return read_slide(data, layer)


def is_several(data: Any) -> bool:
    """Whether the data are a list of slides, or a mapping from their names."""
    if isinstance(data, Mapping):
        return any(_is_slide(part) or is_frame(part) for part in data.values())
    return isinstance(data, list | tuple)


def stacked(data: Any, options: Options) -> Slide | pl.DataFrame:
    """Several slides as one, with their names in the column `slide`, and in that of `options` if they lack it."""
    parts = list(data.values() if isinstance(data, Mapping) else data)
    if not parts:
        raise InputError("the list of slides is empty")
    are_tables = all(map(is_frame, parts))
    slides = [] if are_tables else [_as_slide(part, options.layer) for part in parts]
    tables = [_as_frame(part, options.layer) for part in parts] if are_tables else [slide.cells for slide in slides]
    names = [str(name) for name in data] if isinstance(data, Mapping) else [slide.name for slide in slides]
    if len({label_key(name) for name in names} - {None}) < len(parts):
        if isinstance(data, Mapping):
            raise InputError(f"the slides {listing(names)} need names that differ by more than case or spaces")
        names = [f"slide {number + 1}" for number in range(len(parts))]
    for number, (name, table) in enumerate(zip(names, tables, strict=True)):
        require_columns(set(options.roles) - {options.slide, "slide"}, table.columns, f"the slide {name!r}")
        own = "slide" in table and table["slide"].n_unique() > 1
        label = pl.concat_str(pl.lit(name), "slide", separator=" ") if own else pl.lit(name)
        wanted = {options.slide or "slide"} - set(table.columns)
        if options.slide != "slide" or wanted:
            tables[number] = table.with_columns(label.alias(column) for column in sorted({"slide", *wanted}))
    cells = pl.concat(map(_plain_labels, tables), how="diagonal_relaxed")
    return cells if are_tables else stack(slides, names, cells)


def _plain_labels(table: pl.DataFrame) -> pl.DataFrame:
    """Each slide's categories are its own, so they are joined as text."""
    return table.cast({pl.selectors.categorical() | pl.selectors.enum(): pl.String})


def _as_frame(data: Any, layer: str | None) -> pl.DataFrame:
    if layer is not None:
        raise InputError(f"{option('layer')} is for AnnData and .h5ad files, and a table has no layers")
    return frames.to_polars(data)


def read(data: Any, options: Options) -> tuple[Panel, Account]:
    """The panel of one frame or slide."""
    genes = options.genes
    if is_frame(data) or isinstance(data, Mapping):
        frame = _as_frame(data, options.layer)
        account = Account(frame.height, frame.height)
        return _of_frame(frame, genes, options.counts, options.roles, account), account
    data = _as_slide(data, options.layer)
    matrix = data.matrix.tocsr().astype(np.float64, copy=False)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    chosen = data.genes
    if isinstance(genes, Integral):
        chosen = [chosen[gene] for gene in np.sort(_by_detection(matrix)[: max(int(genes), 0)])]
    elif genes is not None:
        chosen = _named(genes, pl.DataFrame(schema=dict.fromkeys(data.genes, pl.Float64)), ())
    panel = Panel(data.cells, matrix, list(data.genes), _enough(chosen), data.count_layers, bool(data.platform))
    return panel, Account(len(data), len(data), list(data.notes))


def _of_frame(frame: pl.DataFrame, genes: Any, counts: bool, roles: Sequence[str], account: Account) -> Panel:
    if isinstance(genes, Integral):
        raise InputError(f"a number in {option('genes', flag='--top-genes')} is for slides; name a table's genes")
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
