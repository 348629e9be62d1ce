"""The public face of the network model. Its parts are imported on first use, so loading needs only NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from hetreg._util.files import PathLike
from hetreg.models.base import Estimator
from hetreg.models.network.result import Result, Rows

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure


class SpatialNetwork(Estimator[Result, Rows]):
    """Which genes vary together from cell to cell, and where in a tissue they do.

    A pair is two genes whose expression is dependent within cells, given the other genes, depth, cell type and
    position. An edge is a pair in one field of view. The fields' model is a reconstruction of "Multi-resolution Spatial
    Graphical Regression Models for Hierarchical Spatial Transcriptomics Data".

    Parameters
    ----------
    cell_type
        The column of cell types, or None to treat all cells as one population, in which case the markers
        of a type are joined by edges.
    within
        One cell type, to find the network within it. The other cells count only as neighbours.
    fov
        The column of fields of view. With None, the slide is cut into tiles of about 750 cells.
    coords
        The two columns of coordinates on the slide, in any one unit.
    region
        The column of pathological regions, or a mapping or table from field of view or slide to region.
    slide
        The column of slides or sections, if there are several.
    genes
        Names, a polars selector, or the number of a slide's genes that are found in most cells. By default, all
        genes of a slide, and all other number columns of a continuous frame. A frame of counts must name them.
    total
        The column of each cell's count over the whole panel. By default, the sum over 200 genes or more, or over
        50 or more of a vendor's folder.
    values
        "counts", or "continuous" for normalised values and intensities. Scaled or logged counts are turned back.
    layer
        The layer of AnnData that holds the values, or "raw". By default, `X`.
    borrow
        Whether fields share evidence, by distance and region.
    fdr
        The expected share of false pairs among those called, and likewise of false edges.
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
        within: Any = None,
        fov: str | None = None,
        coords: Sequence[str] = ("x", "y"),
        region: Any = None,
        slide: str | None = None,
        genes: Any = None,
        total: str | None = None,
        values: str = "counts",
        layer: str | None = None,
        borrow: bool = True,
        fdr: float = 0.05,
        basis: str = "legendre",
        recheck_types: bool = True,
        n_jobs: int | None = None,
        random_state: int = 0,
        progress: bool = True,
    ) -> None:
        self.cell_type = cell_type
        self.within = within
        self.fov = fov
        self.coords = coords
        self.region = region
        self.slide = slide
        self.genes = genes
        self.total = total
        self.values = values
        self.layer = layer
        self.borrow = borrow
        self.fdr = fdr
        self.basis = basis
        self.recheck_types = recheck_types
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def fit(self, data: Any, y: None = None) -> Self:
        """Fit a frame with one row for each cell, AnnData, a `Slide` or its path; or a list or dict of several."""
        from hetreg.models.network.fitting import fit
        from hetreg.models.network.options import Options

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

    def pairs(self, *, region: Any = None, fov: Any = None, genes: Sequence[str] | None = None) -> pl.DataFrame:
        """The pairs that are called in the tissue or in one `region`, with estimates, intervals and q-values.

        With `genes`, every pair of those genes, called or not. With `fov`, the pairs that are edges of that field.
        """
        from hetreg.models.network import pairs

        return pairs.pairs(self._fit, region, fov, genes)

    def pairs_by_cell_type(self) -> pl.DataFrame:
        """Each called pair's estimate within each cell type, and that type's share of the pair's covariance."""
        from hetreg.models.network import pairs

        return pairs.by_cell_type(self._fit)

    def pairs_by_slide(self) -> pl.DataFrame:
        """Each called pair's estimate in each region of each slide."""
        from hetreg.models.network import pairs

        return pairs.by_slide(self._fit)

    def differences(self, region: Any = None, other: Any = None) -> pl.DataFrame:
        """Each pair's partial correlation in `region` against that in `other`, with a q-value, the clearest first.

        The replicates are slides where there are several, and else fields. By default `other` is the rest of the
        tissue, and every region takes its turn.
        """
        from hetreg.models.network import comparison

        return comparison.differences(self._fit, region, other)

    def modules(self, *, region: Any = None, resolution: float = 1.0) -> pl.DataFrame:
        """Groups of three genes or more that rise together. A higher `resolution` gives smaller ones."""
        from hetreg.models.network import modules

        return modules.modules(self._fit, region, resolution)

    def module_scores(self, *, region: Any = None, resolution: float = 1.0) -> pl.DataFrame:
        """Each cell's mean standardised expression of the genes of each of the `modules`."""
        from hetreg.models.network import per_cell

        return per_cell.module_scores(self._fit, region, resolution)

    def edges(self) -> pl.DataFrame:
        """The called edges: one row for each pair of genes in each field."""
        from hetreg.models.network import tables

        return tables.edges(self._fit)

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

    def edge_field(self, a: str, b: str) -> pl.DataFrame:
        """The partial correlation of two genes at every cell. It varies only as far as the data show that it does."""
        from hetreg.models.network import per_cell

        return per_cell.edge_field(self._fit, a, b)

    # ---- Export

    def annotate(self, adata: Any, *, key: str = "hetreg", slide: Any = None) -> None:
        """Write the pairs, modules and scores to `varp`, `var`, `obs` and `uns`, under names that start with `key`.

        `slide` says which of several fitted slides `adata` is.
        """
        from hetreg.models.network import annotation

        annotation.annotate(self._fit, adata, key, slide, self.settings_)

    def to_networkx(self, *, region: Any = None, fov: Any = None) -> Any:
        """The `pairs` of the tissue, a region or a field as a networkx graph of all the genes."""
        from hetreg.models.network import graphs

        return graphs.to_networkx(self.genes_, self.pairs(region=region, fov=fov))

    def write_graphml(self, path: PathLike, *, region: Any = None, fov: Any = None) -> None:
        """Write the graph of `to_networkx` for Cytoscape or Gephi."""
        from hetreg.models.network import graphs

        graphs.write_graphml(self.genes_, self.pairs(region=region, fov=fov), path)

    # ---- Summary and report

    def finding(self) -> str:
        from hetreg.models.network import wording

        return wording.finding(self._fit)

    def details(self) -> list[str]:
        from hetreg.models.network import wording

        return wording.details(self._fit)

    def tables(self) -> dict[str, pl.DataFrame]:
        from hetreg.models.network import contents

        return contents.named_tables(self._fit)

    def highlights(self) -> dict[str, pl.DataFrame]:
        from hetreg.models.network import contents

        return contents.highlights(self._fit)

    def row_table(self) -> pl.DataFrame:
        """Each cell's ids, field, region and adjusted type, and the ten leading pairs' partial correlations."""
        from hetreg.models.network import per_cell

        return per_cell.row_table(self._fit)

    def plot(self, kind: str | None = None, **options: Any) -> Figure:
        """Draw one of `plot_kinds()`, by default the first. With `genes`, "edge" draws any pair, called or not."""
        if kind == "edge" and options.get("genes") is not None:
            from hetreg.models.network import maps

            return maps.edge(self._fit, **options)
        return super().plot(kind, **options)

    def plot_kinds(self) -> list[str]:
        from hetreg.models.network import contents

        return contents.plot_kinds(self._fit)
