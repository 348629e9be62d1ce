"""`hetreg network`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from hetreg.cli.options import MissingValues, RunOptions
from hetreg.cli.results import result_folder
from hetreg.errors import InputError, require_columns

NONE = "none"


@Parameter(name="*", group="Cells")
@dataclass(frozen=True, kw_only=True)
class CellOptions:
    cell_type: str
    """The column of cell types. With "none" all cells are one population, and a type's markers become edges."""
    within: str | None = None
    """One cell type, to find the network within it."""
    fov: str | None = None
    """The column of fields of view; by default "fov", except on MERSCOPE. With "none" the slide is cut into tiles."""
    coords: Annotated[tuple[str, str], Parameter(consume_multiple=False)] = ("x", "y")
    """The two columns of coordinates on the slide."""
    region: str | None = None
    """The column of pathological regions."""
    slide: str | None = None
    """The column of slides or sections, if there are several."""
    total: str | None = None
    """The column of each cell's count over the whole panel. Under 200 genes need it, or 50 of a vendor's folder."""
    labels: tuple[Path, ...] = ()
    """Tables whose columns, such as cell types, are added to a slide's cells. Several slides take one each."""
    regions: Path | None = None
    """A table with a row for each field of view or slide, and its region."""
    recheck_types: bool = True
    """Adjust a cell whose expression contradicts its label as the type that it fits."""
    missing_values: MissingValues = ()
    """More words or numbers that mean "no value" in the tables, such as ND or -9999."""


@Parameter(name="*", group="Genes")
@dataclass(frozen=True, kw_only=True)
class GeneOptions:
    genes: tuple[str, ...] = ()
    """The genes of the network; by default, all."""
    gene_list: Path | None = None
    """A file with one such gene on each line."""
    first_gene: str | None = None
    """In a table, the first column of genes: it and all the later ones are genes."""
    top_genes: int | None = None
    """This many of a slide's genes: those that are found in most cells."""
    values: Literal["counts", "continuous"] = "counts"
    """Raw counts, or normalised values and intensities."""
    layer: str | None = None
    """The layer of an AnnData file that holds the values, or "raw"."""

    def chosen(self, columns: list[str], missing_values: MissingValues) -> list[str] | int | None:
        from hetreg.io.tables import read_table

        is_named = bool(self.genes or self.gene_list or self.first_gene)
        if is_named and self.top_genes is not None:
            raise InputError("give the genes either by name or with --top-genes, not both")
        names = list(self.genes)
        if self.gene_list:
            table = read_table(self.gene_list, header=False, missing_values=missing_values)
            lines = table.to_series().drop_nulls().cast(str).to_list()
            is_header = bool(lines) and lines[0] not in columns and lines[0].casefold().startswith(("gene", "symbol"))
            names += lines[is_header:]
        if self.first_gene is not None:
            require_columns([self.first_gene], columns, "--first-gene")
            names += columns[columns.index(self.first_gene) :]
        return list(dict.fromkeys(names)) if is_named else self.top_genes


DEFAULT_GENE_OPTIONS = GeneOptions()


def network(
    data: Annotated[list[Path], Parameter(negative=())],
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
    """Which genes vary together from cell to cell, and where in a tissue.

    Parameters
    ----------
    data
        A Xenium, MERSCOPE, Visium or CosMx folder, an .h5ad file, or a table with one row for each cell; or several.
    fdr
        The expected share of false pairs among those called, and likewise of false edges.
    borrow
        Let fields of view share evidence, by distance and region.
    basis
        The functions of position that make up an edge's strength.
    edge
        Two genes whose test, called or not, and partial correlation at every cell are also written and drawn.
    """
    from hetreg.io.spatial.slide import Slide
    from hetreg.io.tables import read_table
    from hetreg.models.network import SpatialNetwork
    from hetreg.report.style import png

    if cells.region and cells.regions:
        raise InputError("give the regions either as a column with --region or as a table with --regions, not both")
    if len(data) > 1 and len(cells.labels) not in (0, len(data)):
        raise InputError(f"--labels takes one table for each of the {len(data)} slides, in their order")
    files = [file for path in data for file in _files(path)]
    inputs = [*files, *cells.labels, *filter(None, (cells.regions, panel.gene_list))]
    with result_folder(run, inputs, data[0] if len(data) == 1 else None) as results:
        labels = [cells.labels] if len(data) == 1 else [cells.labels[at : at + 1] for at in range(len(data))]
        tissues = [_read(path, tables, cells, panel.layer) for path, tables in zip(data, labels, strict=True)]
        names = [
            each.name if isinstance(each, Slide) else path.name.split(".")[0]
            for each, path in zip(tissues, data, strict=True)
        ]
        columns = tissues[0].genes if isinstance(tissues[0], Slide) else tissues[0].columns
        genes = panel.chosen(columns, cells.missing_values)
        require_columns(edge or (), genes if isinstance(genes, list) else columns, "--edge")
        model = SpatialNetwork(
            cell_type=_column_or_none(cells.cell_type),
            within=cells.within,
            fov=_usual_fov(tissues) if cells.fov is None else _column_or_none(cells.fov),
            coords=cells.coords,
            region=read_table(cells.regions, missing_values=cells.missing_values) if cells.regions else cells.region,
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
        by_name = dict(zip(names if len(set(names)) == len(data) else map(str, data), tissues, strict=True))
        model.fit(tissues[0] if len(data) == 1 else by_name)
        results.add_model(model)
        model.write_graphml(results.folder / "network.graphml")
        if model.modules().height:
            results.add_tables({"module_scores": model.module_scores()})
        if edge:
            results.add_tables({"edge_test": model.pairs(genes=edge), "edge_field": model.edge_field(*edge)})
            results.add_figure("edge_field", png(model.plot("edge", genes=edge)))


def _column_or_none(name: str) -> str | None:
    return None if name.casefold() == NONE else name


def _is_export(path: Path) -> bool:
    from hetreg.io.spatial.exports import platform_of

    return path.is_dir() or platform_of(path) is not None


def _files(path: Path) -> list[Path]:
    from hetreg.io.spatial.exports import find_export

    if not _is_export(path):
        return [path]
    export = find_export(path)
    return [*(sorted(export.counts.iterdir()) if export.counts.is_dir() else [export.counts]), export.cells]


def _usual_fov(tissues: list[Any]) -> str | None:
    """The column named fov, if it has values on every slide. MERSCOPE's fields hold too few cells to be of use."""
    from hetreg.io.spatial.slide import Slide, find_column
    from hetreg.serving.frames import encode_labels

    def of_one(tissue: Any) -> str | None:
        if isinstance(tissue, Slide):
            return None if tissue.platform == "MERSCOPE" else of_one(tissue.cells)
        name = find_column(tissue.columns, "fov")
        return name if name and encode_labels(tissue.get_column(name))[1] else None

    names = set(map(of_one, tissues))
    return names.pop() if len(names) == 1 else None


def _read_labelled(path: Path, cells: CellOptions) -> Any:
    """A table whose labels keep their spelling, so that clusters 1.1 and 1.10 stay two."""
    from hetreg.io.tables import read_table, table_columns

    text = set(table_columns(path)) & {cells.cell_type, cells.region, cells.slide}
    return read_table(path, text=text, missing_values=cells.missing_values)


def _read(data: Path, labels: tuple[Path, ...], cells: CellOptions, layer: str | None) -> Any:
    """A Slide with the `labels` joined, or a frame."""
    from hetreg.io.spatial.vendors import is_h5ad, read_slide

    if not (is_h5ad(data) or _is_export(data) or layer):
        if labels:
            raise InputError(f"--labels is for vendors' folders and .h5ad files; add the columns to {data} itself")
        return _read_labelled(data, cells)
    slide = read_slide(data, layer, missing_values=cells.missing_values)
    for path in labels:
        table = _read_labelled(path, cells)
        try:
            slide = slide.join(table)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return slide
