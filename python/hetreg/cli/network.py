"""`hetreg network`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from hetreg.cli.options import RunOptions
from hetreg.cli.results import labelled, result_folder
from hetreg.errors import InputError, require_columns

NONE = "none"


@Parameter(name="*", group="Cells")
@dataclass(frozen=True, kw_only=True)
class CellOptions:
    cell_type: str
    """The column of cell types. With "none" all cells are one population, and a type's markers become edges."""
    fov: str | None = None
    """The column of fields of view; by default "fov", if there is one. With "none" the slide is cut into tiles."""
    coords: Annotated[tuple[str, str], Parameter(consume_multiple=False)] = ("x", "y")
    """The two columns of coordinates on the slide."""
    region: str | None = None
    """The column of pathological regions."""
    slide: str | None = None
    """The column of slides or sections, if there are several."""
    total: str | None = None
    """The column of each cell's count over the whole panel. A panel of under 200 genes needs it."""
    labels: tuple[Path, ...] = ()
    """Tables whose columns, such as cell types, are added to the cells of a CosMx export or AnnData file."""
    regions: Path | None = None
    """A table with a row for each field of view, and its region."""
    recheck_types: bool = True
    """Adjust a cell whose expression contradicts its label as the type that it fits."""


@Parameter(name="*", group="Genes")
@dataclass(frozen=True, kw_only=True)
class GeneOptions:
    genes: tuple[str, ...] = ()
    """The genes of the network; by default, all."""
    gene_list: Path | None = None
    """A file with one such gene on each line."""
    first_gene: str | None = None
    """In a table, the first column of genes: it and all the later ones are genes."""
    values: Literal["counts", "continuous"] = "counts"
    """Raw counts, or normalised values and intensities."""
    layer: str | None = None
    """The layer of an AnnData file that holds the values, or "raw"."""

    def chosen(self, columns: list[str]) -> list[str] | None:
        from hetreg.io.tables import read_table

        names = list(self.genes)
        if self.gene_list:
            lines = read_table(self.gene_list, header=False).to_series().drop_nulls().cast(str).to_list()
            is_header = bool(lines) and lines[0] not in columns and lines[0].casefold().startswith(("gene", "symbol"))
            names += lines[is_header:]
        if self.first_gene is not None:
            require_columns([self.first_gene], columns, "--first-gene")
            names += columns[columns.index(self.first_gene) :]
        return list(dict.fromkeys(names)) if self.genes or self.gene_list or self.first_gene else None


DEFAULT_GENE_OPTIONS = GeneOptions()


def network(
    data: Path,
    /,
    *,
    cells: CellOptions,
    panel: GeneOptions = DEFAULT_GENE_OPTIONS,
    fdr: float = 0.05,
    borrow: bool = True,
    basis: Literal["legendre", "hermite"] = "legendre",
    edge: Annotated[tuple[str, str] | None, Parameter(consume_multiple=False)] = None,
    run: RunOptions,
) -> None:
    """Gene networks that vary across a tissue.

    Parameters
    ----------
    data
        The folder of a CosMx export, an .h5ad file, or a table with one row for each cell.
    fdr
        The expected share of false edges among those called.
    borrow
        Let fields of view share evidence, by distance and region.
    basis
        The functions of position that make up an edge's strength.
    edge
        Two genes whose partial correlation at every cell is also written and drawn.
    """
    import polars as pl

    from hetreg.io.spatial.slide import find_column
    from hetreg.io.tables import read_table
    from hetreg.models.network import SpatialNetwork
    from hetreg.report.style import png
    from hetreg.serving import frames

    if cells.region and cells.regions:
        raise InputError("give the regions either as a column with --region or as a table with --regions, not both")
    files = sorted(path for path in data.rglob("*") if _is_cosmx_file(path)) or [data]
    inputs = [*files, *cells.labels, *filter(None, (cells.regions, panel.gene_list))]
    with result_folder(run, inputs, data) as results:
        tissue = _read(data, cells, panel.layer)
        table, columns = (tissue, tissue.columns) if isinstance(tissue, pl.DataFrame) else (tissue.cells, tissue.genes)
        genes = panel.chosen(columns)
        require_columns(edge or (), genes or columns, "--edge")
        model = SpatialNetwork(
            cell_type=_column_or_none(cells.cell_type),
            fov=find_column(table.columns, "fov") if cells.fov is None else _column_or_none(cells.fov),
            coords=cells.coords,
            region=read_table(cells.regions) if cells.regions else cells.region,
            slide=cells.slide,
            genes=genes,
            total=cells.total,
            values=panel.values,
            borrow=borrow,
            fdr=fdr,
            basis=basis,
            recheck_types=cells.recheck_types,
            **run.for_estimator(),
        )
        model.fit(tissue)
        id_names = [name for name in table.columns if frames.is_id_name(name) and name not in model.genes_]
        ids = frames.pick(table, id_names)
        results.add_model(model, ids)
        model.write_graphml(results.folder / "network.graphml")
        if edge:
            results.add_tables({"edge_field": labelled(model.edge_field(*edge), ids)})
            results.add_figure("edge_field", png(model.plot("edge", genes=edge)))


def _column_or_none(name: str) -> str | None:
    return None if name.casefold() == NONE else name


def _is_cosmx_file(path: Path) -> bool:
    return any(part in path.name.casefold() for part in ("exprmat_file", "metadata_file"))


def _read_labelled(path: Path, cells: CellOptions) -> Any:
    """A table whose labels keep their spelling, so that clusters 1.1 and 1.10 stay two."""
    from hetreg.io.tables import open_table, read_table, reading

    with reading(path):
        columns = open_table(path).columns
    return read_table(path, text=set(columns) & {cells.cell_type, cells.region, cells.slide})


def _read(data: Path, cells: CellOptions, layer: str | None) -> Any:
    """A Slide with the `labels` joined, or a frame."""
    from hetreg.io.anndata import to_slide
    from hetreg.io.spatial.cosmx import read_cosmx

    if data.suffix.casefold() == ".h5ad":
        slide = to_slide(data, layer)
    elif layer is not None:
        raise InputError(f"--layer is for .h5ad files, and {data} is not one")
    elif data.is_dir() or _is_cosmx_file(data):
        slide = read_cosmx(data)
    elif cells.labels:
        raise InputError(f"--labels is for CosMx exports and .h5ad files; add the columns to {data} itself")
    else:
        return _read_labelled(data, cells)
    for path in cells.labels:
        table = _read_labelled(path, cells)
        try:
            slide = slide.join(table)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return slide
