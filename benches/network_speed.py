"""Time of the spatial network beside the graphical lasso's and its own matrix products'.

Add the word `full` for a whole panel of 1,000 genes in 48 fields, which takes a minute or two.
"""

import pickle
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from benches.common import peak_megabytes, print_table, seconds
from benches.network_tables import fit, lasso_edges
from hetreg.io.spatial.slide import Slide
from hetreg.simulate.network import tissue_study

TERMS = 10
CELLS = 1500
SIZES = ((30, 500), (100, CELLS), (300, CELLS))
GOOD_PENALTY = 0.11

FIT_SAVED_SLIDE = """
import pickle, time, hetreg as hr
slide = pickle.load(open("slide.pickle", "rb"))
start = time.perf_counter()
model = hr.SpatialNetwork(cell_type="cell_type", fov="fov", region="region").fit(slide)
open("result.txt", "w").write(f"{time.perf_counter() - start} {model.n_iter_}")
model.edges().write_parquet("edges.parquet")
"""


def product_seconds(genes: int, cells: int, fields: int, rounds: int) -> float:
    """NumPy's best time for the single-precision products that score all pairs, once to screen and once a round."""
    residuals, regressors = np.ones((genes, cells), np.float32), np.ones((cells, genes * TERMS), np.float32)
    return min(seconds(lambda: residuals @ regressors, runs=1) for _ in range(20)) * fields * (rounds + 1)


def speed_rows() -> Iterator[list[object]]:
    for genes, cells in SIZES:
        study = tissue_study(genes=genes, cells=cells)
        ours = seconds(lambda study=study: fit(study))
        lasso = seconds(lambda study=study: lasso_edges(study, GOOD_PENALTY, ["fov"]), runs=1)
        yield [genes, cells, ours, product_seconds(genes, cells, 24, fit(study).n_iter_), lasso]


def full_panel(genes: int = 1000, grid: tuple[int, int] = (8, 6)) -> None:
    """A hundred genes with a network among many rare ones that have none, as sparse counts."""
    study = tissue_study(genes=100, cells=CELLS, grid=grid, cell_types=8, values="counts")
    rng, depths = np.random.default_rng(0), study.table["total"].to_numpy() / study.table["total"].mean()
    rates = rng.lognormal(-1.5, 1.2, genes - len(study.genes))
    rare = sparse.vstack([sparse.csr_array(rng.poisson(np.outer(part, rates))) for part in np.array_split(depths, 48)])
    matrix = sparse.hstack([sparse.csr_array(study.table.select(study.genes).to_numpy()), rare], "csr", np.float32)
    slide = Slide(study.table.drop(study.genes), [f"g{gene}" for gene in range(genes)], matrix)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "slide.pickle").write_bytes(pickle.dumps(slide))
        megabytes = peak_megabytes(FIT_SAVED_SLIDE, folder)
        elapsed, rounds = map(float, (folder / "result.txt").read_text().split())
        fdr = study.accuracy(pl.read_parquet(folder / "edges.parquet"))["fdr"]
    fields = grid[0] * grid[1]
    row = [elapsed, product_seconds(genes, CELLS, fields, int(rounds)), int(rounds), megabytes, fdr]
    headers = ["Seconds", "Matrix products alone", "Rounds", "Peak MB", "FDR"]
    print_table(f"{genes:,} genes, {fields} fields of {CELLS:,} cells, sparse counts", headers, [row])


def main() -> None:
    headers = ["Genes", "Cells a field", "hetreg", "Its matrix products alone", "Graphical lasso by field, one penalty"]
    print_table("Seconds for 24 fields", headers, speed_rows())


if __name__ == "__main__":
    full_panel() if "full" in sys.argv[1:] else main()
