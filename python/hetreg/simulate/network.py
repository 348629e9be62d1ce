"""Tissues with known gene networks."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import polars as pl

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.errors import InputError, require_choice
from hetreg.simulate.features import numbered

REGIONS = ("tumour", "margin", "stroma")
GREATEST_STRENGTH = 0.9
"""Divided by the root of both genes' degrees, it keeps every cell's precision matrix positive definite."""
LEAST_DEGREE = 3
"""A lone edge is scaled as if its genes had this many, to a partial correlation of 0.3."""
MEAN_COUNT = 5.0
LOG_RATE_SD = 0.8


@dataclass(frozen=True)
class TissueStudy:
    table: pl.DataFrame
    """One row for each cell: `fov`, `region`, `x`, `y`, then `cell_type` and `total` if they apply, then the genes."""
    genes: list[str]
    edges: pl.DataFrame
    """The true edges: `fov`, `region`, `gene_a`, `gene_b`, `shape`, and the field's mean `partial_correlation`."""

    def accuracy(self, called: pl.DataFrame) -> dict[str, float]:
        """The Matthews correlation, false discovery rate and recall of edges with `fov`, `gene_a` and `gene_b`."""
        true, found = (
            {(fov, frozenset(pair)) for fov, *pair in edges.select("fov", "gene_a", "gene_b").rows()}
            for edges in (self.edges, called)
        )
        hits, pairs = len(true & found), self.table["fov"].n_unique() * len(self.genes) * (len(self.genes) - 1) // 2
        spread = (len(true) * len(found) * (pairs - len(true)) * (pairs - len(found))) ** 0.5
        return {
            "mcc": (hits * pairs - len(true) * len(found)) / max(spread, 1),
            "fdr": (len(found) - hits) / max(len(found), 1),
            "recall": hits / max(len(true), 1),
        }


def tissue_study(
    *,
    genes: int = 30,
    cells: int = 500,
    grid: tuple[int, int] = (6, 4),
    rho: float = 0.6,
    shared: float = 0.0,
    degree: float = 2.0,
    varying: bool = True,
    cell_types: int = 1,
    values: str = "continuous",
    seed: int = 0,
) -> TissueStudy:
    """A grid of fields of view in three regions, with `cells` in each and a mean of `degree` edges for each gene.

    Which pairs are edges is correlated between fields: `shared` everywhere, and `rho` to the power of their distance
    within a region. If strengths are `varying`, a third are constant, a third graded, and a third change sign across
    the field. Each of several `cell_types` has its own markers. With `values="counts"` the normal values become the
    log rates of Poisson counts, in cells of unequal depth.
    """
    require_choice("values", values, ("continuous", "counts"))
    if not (genes > 1 and min(cells, cell_types, *grid) > 0 and 0 <= rho <= 1 and 0 <= shared <= 1 and degree >= 0):
        raise InputError("tissue_study needs two genes or more, positive sizes, and rho and shared between 0 and 1")
    rng = np.random.default_rng(seed)
    corners = np.indices(grid).reshape(2, -1).T
    regions = corners[:, 0] * len(REGIONS) // grid[0]
    pairs = np.column_stack(np.triu_indices(genes, 1))
    present = _present(rng, corners, regions, len(pairs), min(degree / (genes - 1), 0.5), rho, shared)
    shapes = rng.choice(["constant", "graded", "reversing"] if varying else ["constant"], len(pairs))
    directions, signs = rng.integers(2, size=len(pairs)), rng.choice([-1, 1], len(pairs))

    blocks, cell_parts, edge_parts = [], [], []
    for number, (corner, region, on) in enumerate(zip(corners, regions, present, strict=True)):
        place = rng.uniform(-1, 1, (2, cells))
        along, shape = place[directions[on]], shapes[on, None]
        profiles = np.select(
            [shape == "graded", shape == "reversing"], [0.6 + 0.4 * along, np.sin(along * np.pi / 2)], 1
        )
        degrees = np.bincount(pairs[on].ravel(), minlength=genes).clip(LEAST_DEGREE)
        strengths = profiles * (GREATEST_STRENGTH * signs[on] / np.sqrt(degrees[pairs[on]].prod(axis=1)))[:, None]
        blocks.append(_draw(rng, genes, pairs[on], strengths))
        labels = pl.DataFrame({"fov": [str(number + 1)], "region": [REGIONS[region]]})
        x, y = corner[:, None] + (place + 1) / 2
        cell_parts.append(labels.join(pl.DataFrame({"x": x, "y": y}), how="cross", maintain_order="right"))
        ends = {
            name: np.char.add("g", end.astype(str)) for name, end in zip(("gene_a", "gene_b"), pairs[on].T, strict=True)
        }
        truth = pl.DataFrame(ends | {"shape": shapes[on], "partial_correlation": strengths.mean(axis=1)})
        edge_parts.append(labels.join(truth, how="cross", maintain_order="right"))

    table, expression = pl.concat(cell_parts), np.hstack(blocks)
    if cell_types > 1:
        kinds = rng.integers(cell_types, size=table.height)
        markers = rng.integers(2 * cell_types, size=genes)[:, None] == kinds
        expression += 2.5 * markers
        table = table.with_columns(cell_type=np.char.add("type ", (kinds + 1).astype(str)))
    if values == "counts":
        depths = rng.lognormal(0, 0.4, table.height)
        abundance = MEAN_COUNT * rng.lognormal(-0.5, 0.5, (genes, 1))
        rates = depths * abundance * np.exp(LOG_RATE_SD * expression)
        # The genes stand for a part of a panel a hundred times as large.
        table = table.with_columns(total=rng.poisson(100 * genes * MEAN_COUNT * depths))
    measured = numbered("g", np.transpose(rng.poisson(rates) if values == "counts" else expression))
    return TissueStudy(table.hstack(measured), measured.columns, pl.concat(edge_parts))


def _present(
    rng: np.random.Generator,
    corners: Integers,
    regions: Integers,
    pairs: int,
    density: float,
    rho: float,
    shared: float,
) -> Flags:
    """Fields by pairs: a thresholded normal with the model's correlation."""
    distances = np.linalg.norm(corners[:, None] - corners, axis=2)
    correlation = shared + (1 - shared) * rho**distances * (regions[:, None] == regions)
    root = np.linalg.cholesky(correlation + 1e-10 * np.eye(len(corners)))
    threshold = NormalDist().inv_cdf(density) if density else -np.inf
    return np.asarray(root @ rng.standard_normal((len(corners), pairs)) < threshold)


def _draw(rng: np.random.Generator, genes: int, pairs: Integers, strengths: Floats) -> Floats:
    """Genes by cells: normal values whose precision is one on the diagonal and minus `strengths` at `pairs`.

    Every cell has its own precision matrix, so Gibbs sweeps over all cells at once are far cheaper than factoring each.
    """
    sweeps = 20  # each leaves no more than about 0.9⁴ of the error in the covariance
    values = rng.standard_normal((genes, strengths.shape[1]))
    touching = {gene: np.flatnonzero((pairs == gene).any(axis=1)) for gene in np.unique(pairs)}
    links = [(gene, pairs[edges].sum(axis=1) - gene, strengths[edges]) for gene, edges in touching.items()]
    for _ in range(sweeps):
        for (gene, partners, weights), noise in zip(
            links, rng.standard_normal((len(links), values.shape[1])), strict=True
        ):
            values[gene] = (weights * values[partners]).sum(axis=0) + noise
    return values
