"""A tissue slide: its cells, and what was measured in each."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from hetreg._util.memory import require_memory
from hetreg.data.join import match_ids
from hetreg.errors import InputError, counted, listing, require_columns
from hetreg.serving import frames

CONTROL_PROBE = re.compile(
    r"(NegPrb|NegProbe|Negative|SystemControl|FalseCode|Blank)[-_. ]?\d+"
    r"|(NegControl(Probe|Codeword)|UnassignedCodeword|DeprecatedCodeword|antisense|Intergenic_Region)_.*"
    r"|(Ms|Rb|Rt)[-_. ]IgG\w*",
    re.IGNORECASE,
)
"""Probes and barcodes of CosMx, MERFISH and Xenium that have no target, and CosMx's isotype antibodies."""
CONTROL_TYPE = re.compile(r"control|codeword|blank|negative|falsecode", re.IGNORECASE)
"""Their feature types, such as Negative Control Probe, Genomic Control and Unassigned Codeword."""
_GENE_TYPE = "Gene Expression"
BATCH_VALUES = 2**22
"""How much of a matrix is dense at a time."""

_CELL_KEY = r"^(?:c_(?<slide>\d+)_|f)(?<fov>\d+)_c?(?<cell_ID>\d+)$"
"""The vendor's c_<slide>_<fov>_<cell>, or f<fov>_c<cell>."""


@dataclass(frozen=True, repr=False, eq=False)
class Slide:
    """Cells and their counts or protein intensities."""

    cells: pl.DataFrame
    """One row a cell, with its coordinates in `x` and `y`."""
    genes: list[str]
    matrix: Any
    """cells × genes, as a SciPy CSR array. Control probes are left out."""
    notes: list[str] = field(default_factory=list)
    """What was dropped or left unmatched."""
    name: str = ""
    """That of its folder or files."""
    platform: str = ""
    """Such as "Xenium", if it was read from a vendor's folder."""
    count_layers: Sequence[str] = ()
    """The layers of its AnnData that hold counts and were not read."""

    def __len__(self) -> int:
        return self.cells.height

    def __repr__(self) -> str:
        return f"<Slide of {counted(len(self), 'cell')} and {counted(len(self.genes), 'gene')}>"

    def join(self, table: Any, on: str | Sequence[str] | None = None) -> "Slide":
        """The slide with the other columns of a table, or of a table's file, added to `cells`.

        `on` names the table's key: `"fov"` for a row a field, `["fov", "cell_ID"]` for a row a cell, or one column
        of keys such as `c_1_16_7` and `f16_c7`. By default it is found among those, or is the table's first column.
        Cells without a row get nulls, and `notes` counts them.
        """
        if isinstance(table, str | PathLike):
            from hetreg.io.tables import read_table

            table = read_table(table)
        table = frames.to_polars(table)
        names = self._default_key(table) if on is None else [on] if isinstance(on, str) else list(on)
        ours, theirs = self._keys(frames.pick(table, names, "on"))
        match = match_ids(ours, theirs, "the table", "check that it is of this slide")
        rows = match.rows
        added = frames.without(
            table, [*names, *(name for name in ("fov", "cell_ID") if name in table and name in self.cells)]
        )
        notes = [f"Joined on {listing(names)}: {counted(rows.count(), 'cell')} matched."]
        if match.unmatched:
            notes.append(f"The table has no row for {counted(match.unmatched, 'cell')}.")
        if match.unused:
            notes.append(f"No cell matches {counted(match.unused, 'row')} of the table.")
        if replaced := [name for name in added.columns if name in self.cells]:
            notes.append(f"The table's {listing(replaced)} replaced the slide's.")
        cells = frames.without(self.cells, replaced).hstack(added[rows]) if added.width else self.cells
        return replace(self, cells=cells, notes=[*self.notes, *notes])

    def _default_key(self, table: pl.DataFrame) -> list[str]:
        if keys := [series.name for series in table if _are_cell_keys(series)]:
            return keys[:1]
        fov, cell = find_column(table.columns, "fov"), find_column(table.columns, "cell_ID")
        if fov and "fov" in self.cells and (not cell or "cell_ID" in self.cells):
            return [fov, cell] if cell else [fov]
        return [cell] if cell else table.columns[:1]

    def _keys(self, given: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The slide's keys and the table's, in one order."""
        first = frames.unnamed(given.to_series())
        if given.width == 1 and _are_cell_keys(first):
            first = first.cast(pl.String).str.strip_chars()
            for series in self.cells:
                if _are_cell_keys(series) and series.cast(pl.String)[0][0] == first.drop_nulls()[0][0]:
                    return series.to_frame(), given
            parts = first.str.extract_groups(_CELL_KEY).struct.unnest()
            if parts["slide"].drop_nulls().n_unique() > 1:
                raise InputError(f"the keys in {first.name!r} are of several slides; keep the rows of this one")
            given = parts.drop("slide")
        names = [find_column(self.cells.columns, name) or name for name in given.columns]
        if given.width == 1 and frames.is_id_name(names[0]) and names[0] not in self.cells:
            names = [name for name in ("cell_id",) if name in self.cells] or names
        require_columns(names, self.cells.columns, "the slide's cells")
        ours = frames.pick(self.cells, names)
        if names == ["cell_ID"] and ours.is_duplicated().any():
            raise InputError(
                "cell_ID starts again in each field of view; give the table the columns 'fov' and 'cell_ID', "
                "or keys such as c_1_2_7 or f2_c7 for cell 7 of field 2"
            )
        return ours, given


def find_column(names: Sequence[str], wanted: str) -> str | None:
    """The column of that name, in that case if there is one and else in any."""
    return wanted if wanted in names else next((name for name in names if name.casefold() == wanted.casefold()), None)


def _are_cell_keys(series: pl.Series) -> bool:
    if series.dtype not in (pl.String, pl.Categorical) or not series.count():
        return False
    return frames.unnamed(series).drop_nulls().head(100).cast(pl.String).str.strip_chars().str.contains(_CELL_KEY).all()


def measured_genes(names: Sequence[str], notes: list[str], kinds: Sequence[str] | None = None) -> list[int]:
    """The positions of the genes or proteins among features of these names and types. The others go into `notes`."""
    kinds = kinds or [""] * len(names)
    targets = [
        at for at, name in enumerate(names) if not (CONTROL_PROBE.fullmatch(name) or CONTROL_TYPE.search(kinds[at]))
    ]
    if len(targets) < len(names):
        notes.append(f"Dropped {counted(len(names) - len(targets), 'control probe')}.")
    genes = [at for at in targets if kinds[at] == _GENE_TYPE] or targets
    if len(genes) < len(targets):
        others = listing(dict.fromkeys(kinds[at] for at in targets if kinds[at] != _GENE_TYPE))
        notes.append(f"Dropped {counted(len(targets) - len(genes), 'feature')} of the type {others}.")
    return genes


def stack(slides: Sequence[Slide], names: Sequence[str], cells: pl.DataFrame) -> Slide:
    """The genes that all the slides have, for their `cells` one after another."""
    from scipy import sparse

    places = [{gene: column for column, gene in enumerate(slide.genes)} for slide in slides]
    genes = [gene for gene in slides[0].genes if all(gene in place for place in places)]
    notes = [f"{name}: {note}" for name, slide in zip(names, slides, strict=True) for note in slide.notes]
    if not genes:
        raise InputError(f"the slides {listing(names)} have no gene in common")
    if partial := sorted({gene for slide in slides for gene in slide.genes} - set(genes)):
        notes.append(f"Dropped {counted(len(partial), 'gene')} that some slides lack: {listing(partial)}.")
    parts = [
        slide.matrix.tocsr()[:, [place[gene] for gene in genes]] for slide, place in zip(slides, places, strict=True)
    ]
    platform = slides[0].platform if len({slide.platform for slide in slides}) == 1 else ""
    return Slide(cells, genes, sparse.vstack(parts, format="csr"), notes, "", platform, slides[0].count_layers)


def stack_sparse(blocks: Iterable[Any], height: int, width: int) -> Any:
    """Dense blocks of rows as one CSR array. The first block shows whether the whole will fit."""
    from scipy import sparse

    parts = []
    for block in blocks:
        cells = np.flatnonzero(block != 0)
        rows, columns = np.divmod(cells.astype(np.int32), np.int32(width))
        starts = np.searchsorted(rows, np.arange(len(block) + 1, dtype=np.int32)).astype(np.int32)
        parts.append(sparse.csr_array((block[rows, columns], columns, starts), shape=block.shape))
        if len(parts) == 1:
            size = 2 * (block.itemsize + 4) * len(cells) * height / max(1, len(block))
            require_memory(size, "the slide's matrix", "export fewer fields of view")
    return sparse.vstack(parts, format="csr") if parts else sparse.csr_array((0, width), dtype=np.float32)
