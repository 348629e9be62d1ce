"""`hetreg network`."""

import json
import shutil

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
    assert accuracy["fdr"] < 0.07
    assert hr.load(run / "model.hetreg").regions_ == ["margin", "stroma", "tumour"]
    for name in "rows.csv", "edge_field.csv":
        assert pl.read_csv(run / name).select("fov", "cell_ID").n_unique() == 1500
    record = json.loads((run / "run.json").read_text())
    assert {"network.graphml", "differences.csv", "hubs.csv", "edge_field.png", "edge_test.csv"} <= set(record["files"])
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
    assert "the layer 'counts' holds counts, so set --layer counts" in message
    assert "pairs among 12 genes" in command(*words, "--layer", "counts")


def test_several_slides_with_their_regions_and_labels(command, export, tmp_path):
    shutil.copytree(export, tmp_path / "other")
    (tmp_path / "groups.csv").write_text("slide,group\nexport,case\nother,control\n")
    words = ["--labels", "labels.tsv", "labels.tsv", "--cell-type", "label", "--within", "type 1", "--top-genes", 10]
    printed = command("network", "export", "other", *words, "--regions", "groups.csv", "--no-figures", "--out", "run")
    assert "among 10 genes in 6 fields of 2 slides, within the cell type type 1" in printed
    fields = pl.read_csv(tmp_path / "run/fields.csv")
    assert dict(fields["slide", "region"].rows()) == {"export": "case", "other": "control"}
    assert fields["cells"].max() < 250


def test_missing_values_hold_in_every_table(command, counts, export, tmp_path):
    def mark(path, column, value, rows, **dialect):
        table = pl.read_csv(path, infer_schema=False, **dialect)
        table.with_columns(table[column].scatter(rows, value)).write_csv(path, **dialect)

    mark(export / "run_metadata_file.csv", "CenterX_global_px", "-9999", range(700, 703))
    mark(tmp_path / "labels.tsv", "label", "ND", range(5), separator="\t")
    mark(tmp_path / "regions.csv", "region", "ND", 0)
    mark(tmp_path / "genes.txt", "gene", "ND", 11)
    options = ["--gene-list", "genes.txt", "--missing-values", "ND", "-9999", "--no-figures", "--force", "--out", "run"]
    words = ["network", "export", "--labels", "labels.tsv", "--cell-type", "label", "--regions", "regions.csv"]
    printed = command(*words, *options)
    for phrase in "11 genes", "3 rows without a value of 'x'", "5 rows without a value of 'label'", "'unassigned'":
        assert phrase in printed
    mark(export / "run_exprMat_file.csv", "g1", "-9999", 6)
    assert "column 'g1', row 7: the value is missing" in command(*words, *options, fails=True)

    table = counts.table.with_columns(counts.table["cell_type"].clone().scatter(range(4), "ND"))
    table.write_csv(tmp_path / "cells.csv")
    obs, values = table.drop(counts.genes).to_pandas().rename(index=str), table.select(counts.genes).to_pandas()
    pytest.importorskip("anndata").AnnData(values.rename(index=str), obs).write_h5ad(tmp_path / "cells.h5ad")
    for name in "cells.csv", "cells.h5ad":
        printed = command("network", name, "--cell-type", "cell_type", "--total", "total", *options)
        assert "4 rows without a value of 'cell_type'" in printed


def test_an_empty_column_of_fields_is_passed_over(command, counts, tmp_path):
    counts.table.with_columns(fov=None).write_csv(tmp_path / "cells.csv")
    words = ["network", "cells.csv", "--cell-type", "none", "--total", "total", "--first-gene", "g0", "--no-figures"]
    assert "set --fov none" in command(*words, "--fov", "fov", "--out", "run", fails=True)
    assert "Tiles hold" in command(*words, "--out", "run")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "cells.csv: a table of counts must name its genes"),
        (["--first-gene", "G0"], "--first-gene: there is no column 'G0'; did you mean 'g0'"),
        (["--layer", "raw"], "--layer is for AnnData and .h5ad files"),
        (["--labels", "cells.csv"], "--labels is for vendors' folders"),
        (["--region", "region", "--regions", "cells.csv"], "not both"),
        (["--genes", "g0", "g1", "--edge", "g0", "g2"], "--edge: there is no column 'g2'"),
    ],
)
def test_mistakes_are_messages_and_leave_nothing(command, counts, tmp_path, words, message):
    counts.table.write_csv(tmp_path / "cells.csv")
    assert message in command("network", "cells.csv", "--cell-type", "none", *words, "--out", "run", fails=True)
    assert not (tmp_path / "run").exists()
