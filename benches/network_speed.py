"""Time of the spatial network: beside the graphical lasso, and on whole slides.

`python -m benches.network_speed` times the first and a Xenium slide, in under two minutes. Name `xenium` for that slide
alone, or `panel` or `million` for a larger one.
"""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import hetreg as hr
from benches.common import COUNT_CPU, peak_megabytes, peer_seconds, print_table, seconds
from benches.network_pairs import pairs_in, planted_counts
from benches.network_tables import fit, lasso_edges
from hetreg.simulate.network import tissue_study

SIZES = ((30, 500), (100, 1500))
GOOD_PENALTY = 0.11
TISSUE = {"genes": 380, "types": 12, "depth": 120, "spillover": 0.15, "modules": 20}
STUDIES: dict[str, tuple[int, dict[str, Any]]] = {
    "xenium": (1, TISSUE | {"cells": 140_000}),
    "panel": (1, TISSUE | {"cells": 72_000, "genes": 1000, "depth": 400}),
    "million": (8, TISSUE | {"cells": 125_000}),
}
"""The number of slides, and their design."""

FIT_SAVED_SLIDES = f"""
import pickle, time, hetreg as hr
slides, clock = pickle.load(open("slides.pickle", "rb")), time.{"process_time" if COUNT_CPU else "perf_counter"}
start = clock()
model = hr.SpatialNetwork(cell_type="cell_type", progress=False).fit(slides if slides[1:] else slides[0])
pickle.dump((clock() - start, model.pairs()), open("result.pickle", "wb"))
"""
UNIT = "CPU seconds" if COUNT_CPU else "Seconds"


def lasso_rows() -> Iterator[list[object]]:
    for genes, cells in SIZES:
        study = tissue_study(genes=genes, cells=cells)
        ours = seconds(lambda study=study: fit(study))
        yield [genes, cells, ours, peer_seconds(lambda _, study=study: lasso_edges(study, GOOD_PENALTY, ["fov"]), 1)]


def write_xenium(slide: hr.Slide, folder: Path) -> None:
    ids, matrix = [f"cell-{cell}" for cell in range(len(slide))], slide.matrix
    slide.cells.rename({"x": "x_centroid", "y": "y_centroid"}).with_columns(cell_id=np.array(ids)).write_parquet(
        folder / "cells.parquet"
    )
    words = {"barcodes": ids, "features/id": slide.genes, "features/name": slide.genes}
    words["features/feature_type"] = ["Gene Expression"] * len(slide.genes)
    arrays = {"data": matrix.data.astype(np.int32), "indices": matrix.indices, "indptr": matrix.indptr}
    with h5py.File(folder / "cell_feature_matrix.h5", "w") as file:
        for name, values in (arrays | {name: np.array(each, "S") for name, each in words.items()}).items():
            file.create_dataset(f"matrix/{name}", data=values, compression="gzip", compression_opts=1)
        file["matrix/shape"] = matrix.shape[::-1]


def slide_rows(name: str) -> Iterator[list[object]]:
    count, design = STUDIES[name]
    slides, (truth, *_) = zip(*(planted_counts(seed, **design) for seed in range(count)), strict=True)
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        (folder / "slides.pickle").write_bytes(pickle.dumps(slides))
        megabytes = peak_megabytes(FIT_SAVED_SLIDES, folder)
        elapsed, table = pickle.loads((folder / "result.pickle").read_bytes())
        found = f"{len(pairs_in(table) & truth)} of {len(truth)}, and {len(pairs_in(table) - truth)} false"
        yield [f"`fit` of {count * design['cells']:,} cells × {design['genes']:,} genes", elapsed, megabytes, found]
        if name == "xenium":
            write_xenium(slides[0], folder)
            yield ["`read_slide` of its Xenium folder", seconds(lambda: hr.read_slide(folder)), "", ""]
            command = [sys.executable, "-m", "hetreg", "network", ".", "--cell-type", "cell_type", "--quiet"]
            elapsed = seconds(lambda: subprocess.run([*command, "--out", "run"], cwd=folder, check=True), runs=1)
            yield ["`hetreg network` on that folder, with its report", elapsed, "", ""]


def main(name: str | None = None) -> None:
    if name is None:
        headers = ["Genes", "Cells a field", "hetreg", "Graphical lasso by field, one penalty"]
        print_table(f"{UNIT} for 24 fields", headers, lasso_rows())
    print_table("Whole slides", ["Work", UNIT, "Peak MB", "Pairs found"], slide_rows(name or "xenium"))


if __name__ == "__main__":
    main(*sys.argv[1:])
