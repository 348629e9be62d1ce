"""The public face of the network model. Its tables are built in `tables`, which is imported on first use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from hetreg._util.files import PathLike
from hetreg.models.base import Estimator
from hetreg.models.network.result import Result, Rows

if TYPE_CHECKING:
    import polars as pl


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
        from hetreg.models.network.fitting import Options, fit

        with self._running() as run:
            result, rows, account, resolved = fit(
                Options.of(self.get_params() | {"random_state": self._seed()}), data, run
            )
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

        return tables.edges(self._fit)

    def pairs(self, *, region: Any = None, fov: Any = None) -> pl.DataFrame:
        """One row for each pair that is an edge somewhere in the tissue, or in one region or field."""
        from hetreg.models.network import tables

        return tables.pairs(self._fit, region, fov)

    def fields(self) -> pl.DataFrame:
        """One row for each field or tile: its place, size and edges, and what was regressed out."""
        from hetreg.models.network import tables

        return tables.fields(self._fit)

    def regions(self) -> pl.DataFrame:
        """One row for each region: its analysed fields, cells and edges."""
        from hetreg.models.network import tables

        return tables.regions(self._fit)

    def connectivity(self) -> pl.DataFrame:
        """One row for each gene in each region. Its `degree` is its mean number of edges in a field."""
        from hetreg.models.network import tables

        return tables.connectivity(self._fit)

    def hubs(self, top: int = 10) -> pl.DataFrame:
        """The `top` genes of each region by degree."""
        from hetreg.models.network import tables

        return tables.hubs(self._fit, top)

    def differences(self, region: Any = None, other: Any = None) -> pl.DataFrame:
        """The share of fields in which each pair is an edge, in `region` and in `other`, largest difference first.

        By default `other` is the rest of the tissue, and every region takes its turn.
        """
        from hetreg.models.network import tables

        return tables.differences(self._fit, region, other)

    def edge_field(self, a: str, b: str) -> pl.DataFrame:
        """The partial correlation of two genes at every cell: zero in fields where they are not an edge."""
        from hetreg.models.network import tables

        return tables.edge_field(self._fit, a, b)

    def to_networkx(self, *, region: Any = None, fov: Any = None) -> Any:
        """The `pairs` of the tissue, a region or a field as a networkx graph of all the genes."""
        from hetreg.models.network import graphs

        return graphs.to_networkx(self.genes_, self.pairs(region=region, fov=fov))

    def write_graphml(self, path: PathLike, *, region: Any = None, fov: Any = None) -> None:
        """Write the graph of `to_networkx` for Cytoscape or Gephi. This does not need networkx."""
        from hetreg.models.network import graphs

        graphs.write_graphml(self.genes_, self.pairs(region=region, fov=fov), path)

    def finding(self) -> str:
        from hetreg.models.network import wording

        return wording.finding(self._fit)

    def details(self) -> list[str]:
        from hetreg.models.network import wording

        return wording.details(self._fit)

    def tables(self) -> dict[str, pl.DataFrame]:
        from hetreg.models.network import tables

        return tables.by_name(self._fit)

    def highlights(self) -> dict[str, pl.DataFrame]:
        from hetreg.models.network import tables

        return tables.highlights(self._fit)

    def row_table(self) -> pl.DataFrame:
        """Each cell's field, region and adjusted type, and the partial correlations of the ten leading pairs."""
        from hetreg.models.network import tables

        return tables.row_table(self._fit)

    def plot_kinds(self) -> list[str]:
        kinds = ["network"]
        if len(self._result.edges.field):
            kinds += ["connectivity"] if self._fit.per_row is None else ["edge", "connectivity"]
        return [*kinds, "fields"] if len(self._result.fields.names) > 1 else kinds
