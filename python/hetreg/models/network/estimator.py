"""The public face of the network model. Its tables are built in `tables`, which is imported on first use."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hetreg._util.files import PathLike
from hetreg.errors import InputError, counted, listing, require_columns
from hetreg.models.base import Estimator
from hetreg.models.network.result import Result, Rows
from hetreg.serving.labels import label_key

if TYPE_CHECKING:
    import polars as pl

PAIRS_IN_ROW_TABLE = 10


class SpatialNetwork(Estimator[Result, Rows]):
    """Gene networks that differ between fields of view, with edge strengths that vary within each.

    An edge joins two genes whose expression is dependent within cells, given the other genes, depth, cell type and
    position. The model is a reconstruction of "Multi-resolution Spatial Graphical Regression Models for Hierarchical
    Spatial Transcriptomics Data".

    Parameters
    ----------
    cell_type
        The column of cell types, or None to treat all cells as one population, in which case the markers
        of a type are joined by edges.
    fov
        The column of fields of view. With None, the slide is cut into tiles of about 750 cells.
    coords
        The two columns of coordinates on the slide, in any one unit.
    region
        The column of pathological regions, or a mapping or table from field of view to region.
    slide
        The column of slides or sections, if there are several.
    genes
        Names or a polars selector. By default, all genes of AnnData or a Slide, and all other number columns
        of a continuous frame. A frame of counts must name them.
    total
        The column of each cell's count over the whole panel. By default, the sum over 200 genes or more.
    values
        "counts", or "continuous" for normalised values and intensities.
    borrow
        Whether fields share evidence, by distance and region.
    fdr
        The expected share of false edges among those called.
    basis
        The functions of position that make up a strength: "legendre", or the paper's "hermite".
    recheck_types
        Whether a cell whose expression contradicts its label is adjusted as the type that it fits.
    """

    kind = "network"
    title = "Spatial gene network"

    def __init__(
        self,
        *,
        cell_type: str | None,
        fov: str | None = None,
        coords: Sequence[str] = ("x", "y"),
        region: Any = None,
        slide: str | None = None,
        genes: Any = None,
        total: str | None = None,
        values: str = "counts",
        borrow: bool = True,
        fdr: float = 0.05,
        basis: str = "legendre",
        recheck_types: bool = True,
        n_jobs: int | None = None,
        random_state: int = 0,
        progress: bool = True,
    ) -> None:
        self.cell_type = cell_type
        self.fov = fov
        self.coords = coords
        self.region = region
        self.slide = slide
        self.genes = genes
        self.total = total
        self.values = values
        self.borrow = borrow
        self.fdr = fdr
        self.basis = basis
        self.recheck_types = recheck_types
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def fit(self, data: Any, y: None = None) -> Self:
        """Fit a frame with one row for each cell, AnnData or its file, or the `Slide` that `read_cosmx` returns."""
        from hetreg.models.network.fitting import fit

        with self._running() as run:
            result, rows, account, resolved = fit(self, data, self._seed(), run)
        self._keep(result, rows, account, **resolved)
        return self

    # ---- Results

    @property
    def genes_(self) -> list[str]:
        return list(self._result.genes)

    @property
    def regions_(self) -> list[str]:
        """The regions that have an analysed field."""
        return self.regions()["region"].to_list()

    @property
    def n_iter_(self) -> int:
        """The rounds of sweeping and weighing."""
        return self._result.rounds

    @property
    def converged_(self) -> bool:
        return self._result.converged

    def edges(self) -> pl.DataFrame:
        """The called edges: one row for each pair of genes in each field."""
        from hetreg.models.network import tables

        return tables.edges(self._result)

    def pairs(self, *, region: Any = None, fov: Any = None) -> pl.DataFrame:
        """One row for each pair that is an edge somewhere in the tissue, or in one region or field."""
        from hetreg.models.network import tables

        fields = self.fields().filter("analysed")
        for column, wanted in ("region", region), ("fov", fov):
            if wanted is not None:
                fields = fields.filter(**{column: _one_of(wanted, fields[column].to_list(), column)})
        return tables.pairs(self.edges().join(fields, on="fov", how="semi", maintain_order="left"), fields.height)

    def fields(self) -> pl.DataFrame:
        """One row for each field or tile: its place, size and edges, and what was regressed out."""
        from hetreg.models.network import tables

        return tables.fields(self._result)

    def regions(self) -> pl.DataFrame:
        """One row for each region: its analysed fields, cells and edges."""
        from hetreg.models.network import tables

        return tables.regions(self._result)

    def connectivity(self) -> pl.DataFrame:
        """One row for each gene in each region. Its `degree` is its mean number of edges in a field."""
        from hetreg.models.network import tables

        return tables.connectivity(self._result)

    def hubs(self, top: int = 10) -> pl.DataFrame:
        """The `top` genes of each region by degree."""
        from hetreg.models.network import tables

        if not isinstance(top, Integral) or top < 1:
            raise InputError(f"top must be a number of genes, not {top!r}")
        return tables.hubs(self._result, top)

    def differences(self, region: Any = None, other: Any = None) -> pl.DataFrame:
        """The share of fields in which each pair is an edge, in `region` and in `other`, largest difference first.

        By default `other` is the rest of the tissue, and every region takes its turn.
        """
        import polars as pl

        from hetreg.models.network import tables

        if len(names := self.regions_) < 2:
            raise InputError("differences need two regions or more; give them with region= (--region)")
        versus = None if other is None else _one_of(other, names, "region")
        chosen = [name for name in names if name != versus] if region is None else [_one_of(region, names, "region")]
        if region is None and len(names) == 2:
            chosen, versus = chosen[:1], versus or names[1]
        parts = [tables.differences(self._result, name, versus) for name in chosen]
        return tables.largest_difference_first(pl.concat(parts))

    def edge_field(self, a: str, b: str) -> pl.DataFrame:
        """The partial correlation of two genes at every cell: zero in fields where they are not an edge."""
        require_columns([a, b], self._result.genes, "edge_field's genes")
        if a == b:
            raise InputError(f"an edge joins two different genes, and {a!r} was given twice")
        return self._by_cell({"partial_correlation": (a, b)}, "edge_field")

    def _by_cell(self, pairs: dict[str, tuple[str, str]], wanted: str) -> pl.DataFrame:
        import polars as pl

        from hetreg.models.network import tables

        rows = self._fit.rows(wanted)
        values = tables.partial_correlations(self._result, rows, self._fit.settings["basis"], list(pairs.values()))
        columns = [pl.Series(name, column, nan_to_null=True) for name, column in zip(pairs, values, strict=True)]
        return tables.cells(self._result, rows).hstack(columns)

    def to_networkx(self, *, region: Any = None, fov: Any = None) -> Any:
        """The `pairs` of the tissue, a region or a field as a networkx graph of all the genes."""
        from hetreg.models.network import graphs

        return graphs.to_networkx(self._result.genes, self.pairs(region=region, fov=fov))

    def write_graphml(self, path: PathLike, *, region: Any = None, fov: Any = None) -> None:
        """Write the graph of `to_networkx` for Cytoscape or Gephi. This does not need networkx."""
        from hetreg.models.network import graphs

        graphs.write_graphml(self._result.genes, self.pairs(region=region, fov=fov), path)

    # ---- Summary and report

    def finding(self) -> str:
        result, pairs, regions = self._result, self.pairs(), self.regions()
        fields = int(result.adjustments.analysed.sum())
        scope = f"among {counted(len(result.genes), 'gene')} in {counted(fields, 'field')}"
        rate = f"a false discovery rate of {self._fit.settings['fdr'] * 100:g}%"
        if pairs.is_empty():
            return f"No pair of genes is linked {scope}, at {rate}."
        leading = [
            f"{a}–{b} ({'' if fields == 1 else counted(count, 'field') + ', '}partial correlation {strength:+.2f})"
            for a, b, count, strength in pairs.select("gene_a", "gene_b", "fields", "partial_correlation")
            .head(3)
            .rows()
        ]
        # The rate is that of edges. False ones are scattered, so their share of the pairs is higher.
        joined = "" if fields == 1 else f"; they join {counted(pairs.height, 'pair')} of genes"
        sentences = [
            f"Found {counted(len(result.edges.field), 'edge')} {scope}, at {rate}{joined}.",
            f"{'Strongest' if fields == 1 else 'Most widespread'}: {', '.join(leading)}.",
        ]
        if regions.height > 1:
            ranked = regions.sort("edges_per_field", maintain_order=True).select("region", "edges_per_field").rows()
            (low, fewest), (high, most) = ranked[0], ranked[-1]
            sentences.append(
                f"Edges in a field range from {fewest:.1f} in region {low} to {most:.1f} in region {high}."
            )
        if self._fit.settings["cell_type"] is None:
            sentences.append("All cells were treated as one population, so an edge may only mean a shared cell type.")
        return " ".join(sentences)

    def details(self) -> list[str]:
        result, settings = self._result, self._fit.settings
        analysed = result.adjustments.analysed
        removed = ["each cell's total count"] if settings["values"] == "counts" or settings["total"] else []
        removed += ["cell type"] if settings["cell_type"] else []
        removed.append(f"spatial trends (median degree {np.median(result.adjustments.trend_degree[analysed]):g})")
        if patterned := np.count_nonzero(result.adjustments.local_patterns):
            removed.append(f"finer patterns shared with neighbouring cells (in {counted(patterned, 'field')})")
        lines = [
            "An edge is a pair of genes that, in one field, rise or fall together from cell to cell more than the "
            "other genes explain. It is an association, not proof that one regulates the other.",
            f"{'Tiles' if settings['fov'] is None else 'Fields'} hold a median of "
            f"{np.median(result.fields.cells[analysed]):,.0f} cells. Adjusted for {', '.join(removed)}.",
            f"About {(1 - result.edges.probability).sum():,.1f} of the {len(result.edges.field):,} edges are expected "
            f"to be false. The learned prior probability of an edge is {result.density:.2g}.",
        ]
        if settings["borrow"] and analysed.sum() > 1:
            lines.append(
                f"Fields shared evidence, with correlations of {result.local_kinship:g} between neighbours in a region "
                f"and {result.global_kinship:g} across the tissue; these are tuning values, not findings."
            )
        rounds = counted(result.rounds, "round")
        stopped = f"Stopped after {rounds} with some probabilities still moving; trust the probable edges most."
        return [*lines, f"Converged in {rounds}." if result.converged else stopped]

    def tables(self) -> dict[str, pl.DataFrame]:
        from hetreg.models.network import tables

        named = {"edges": self.edges(), "pairs": self.pairs(), "fields": self.fields(), "regions": self.regions()}
        named |= {"connectivity": self.connectivity(), "hubs": self.hubs()}
        if len(self.regions_) > 1:
            named |= {"pairs_by_region": tables.pairs_by_region(self._result), "differences": self.differences()}
        return named

    def highlights(self) -> dict[str, pl.DataFrame]:
        several = len(self.regions_) > 1
        short = {"least_partial_correlation": "least", "greatest_partial_correlation": "greatest"}
        shown = {
            "Linked pairs: in how many fields, and the partial correlation's mean and range there": (
                self.pairs().rename(short)
            ),
            "Hub genes: degree is a gene's mean number of edges in a field": self.hubs(5 if several else 10),
        }
        if several:
            caption = "Pairs that differ most between regions: the share of each side's fields that have the edge"
            shown[caption] = self.differences().drop("partial_correlation", "partial_correlation_other")
            shown["Regions: fields with more cells reveal more edges, so compare regions of like size"] = self.regions()
        shown = {caption: table for caption, table in shown.items() if table.height}
        return shown | {"Fields": self.fields().select("fov", "region", "cells", "edges", "constant_genes")}

    def row_table(self) -> pl.DataFrame:
        """Each cell's field, region and adjusted type, and the partial correlations of the ten leading pairs."""
        leading = self.pairs().select("gene_a", "gene_b").head(PAIRS_IN_ROW_TABLE).rows()
        return self._by_cell({f"{a}~{b}": (a, b) for a, b in leading}, "row_table")

    def plot_kinds(self) -> list[str]:
        kinds = ["network"]
        if len(self._result.edges.field):
            kinds += ["connectivity"] if self._fit.per_row is None else ["edge", "connectivity"]
        return [*kinds, "fields"] if len(self._result.fields.names) > 1 else kinds


def _one_of(wanted: Any, names: list[str], role: str) -> str:
    """The label among `names` that is meant, so that 3 finds "3"."""
    for name in names:
        if label_key(name) == label_key(wanted):
            return name
    raise InputError(f"{role} {wanted!r} has no analysed field; choose from {listing(dict.fromkeys(names), 8)}")
