"""`hetreg network`."""

import json

import numpy as np
import polars as pl
import pytest

import hetreg as hr
from tests.network.helpers import assert_same_edges, fit


@pytest.fixture
def export(counts, tmp_path):
    """A CosMx folder with a control probe and a row outside any cell, and tables of types and regions beside it."""
    (folder := tmp_path / "export").mkdir()
    table = counts.table.with_columns(cell_ID=pl.int_range(1, pl.len() + 1).over("fov"))
    rest = np.random.default_rng(0).poisson(table["total"].to_numpy()[:, None] / 2000, (table.height, 200))
    matrix = table.select("fov", "cell_ID", *counts.genes, NegPrb1=1)
    matrix = matrix.hstack(pl.DataFrame(rest, [f"other{gene}" for gene in range(200)], orient="row"))
    pl.concat([matrix.head(1).with_columns(pl.col("cell_ID") * 0), matrix]).write_csv(folder / "run_exprMat_file.csv")
    table.select("fov", "cell_ID", CenterX_global_px="x", CenterY_global_px="y").write_csv(
        folder / "run_metadata_file.csv"
    )
    labels = table.select(cell_id=pl.format("f{}_c{}", "fov", "cell_ID"), label="cell_type")
    labels.reverse().write_csv(tmp_path / "labels.tsv", separator="\t")
    table.select("fov", "region").unique().write_csv(tmp_path / "regions.csv")
    (tmp_path / "genes.txt").write_text("\n".join(["gene", *counts.genes]))
    return folder


def test_a_cosmx_export_with_labels_and_regions(command, counts, export, tmp_path):
    words = ["--labels", "labels.tsv", "--cell-type", "label", "--regions", "regions.csv", "--gene-list", "genes.txt"]
    printed = command("network", "export", *words, "--edge", "g0", "g1", "--out", "run")
    assert "among 12 genes in 3 fields" in printed
    assert "Dropped 1 control probe" in printed
    run = tmp_path / "run"
    accuracy = counts.accuracy(hr.read_table(run / "edges.csv", text="fov"))
    assert accuracy["recall"] > 0.3
    assert accuracy["fdr"] < 0.2
    assert hr.load(run / "model.hetreg").regions_ == ["margin", "stroma", "tumour"]
    for name in "rows.csv", "edge_field.csv":
        assert pl.read_csv(run / name).select("fov", "cell_ID").n_unique() == 1500
    record = json.loads((run / "run.json").read_text())
    assert {"network.graphml", "differences.csv", "hubs.csv", "edge_field.png", "report.html"} <= set(record["files"])
    assert len(record["input_sha256"]) == 5
    assert all(record["input_sha256"].values())


def test_a_table_gives_what_python_gives(command, counts, tmp_path):
    counts.table.rename({"x": "left", "y": "up"}).write_csv(tmp_path / "cells.csv", separator=";", decimal_comma=True)
    words = ["--cell-type", "cell_type", "--total", "total", "--first-gene", "g0", "--coords", "left", "up"]
    command("network", "cells.csv", *words, "--fov", "none", "--no-borrow", "--fdr", 0.1, "--out", "run", "--quiet")
    options = {"cell_type": "cell_type", "total": "total", "values": "counts", "borrow": False, "fdr": 0.1}
    assert_same_edges(
        hr.load(tmp_path / "run/model.hetreg"), fit(counts.table, genes=counts.genes, fov=None, **options)
    )


def test_a_layer_of_anndata(command, counts, tmp_path):
    anndata = pytest.importorskip("anndata")
    values = counts.table.select(counts.genes).to_numpy()
    obs = counts.table.drop(counts.genes).to_pandas().rename(index=str)
    anndata.AnnData(np.log1p(values), obs, layers={"counts": values}).write_h5ad(tmp_path / "tissue.h5ad")
    words = ["network", "tissue.h5ad", "--cell-type", "cell_type", "--total", "total", "--out", "run"]
    assert "tissue.h5ad: " in (message := command(*words, fails=True))
    assert "not counts" in message
    assert "edges among 12 genes" in command(*words, "--layer", "counts")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "cells.csv: a table of counts must name its genes"),
        (["--first-gene", "G0"], "--first-gene: there is no column 'G0'; did you mean 'g0'"),
        (["--layer", "raw"], "--layer is for .h5ad files"),
        (["--labels", "cells.csv"], "--labels is for CosMx"),
        (["--region", "region", "--regions", "cells.csv"], "not both"),
        (["--genes", "g0", "g1", "--edge", "g0", "g2"], "--edge: there is no column 'g2'"),
    ],
)
def test_mistakes_are_messages_and_leave_nothing(command, counts, tmp_path, words, message):
    counts.table.write_csv(tmp_path / "cells.csv")
    assert message in command("network", "cells.csv", "--cell-type", "none", *words, "--out", "run", fails=True)
    assert not (tmp_path / "run").exists()
