"""Xenium, Visium and MERSCOPE folders."""

import gzip

import anndata
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import io, sparse

from hetreg import InputError, read_slide

NAMES = ["KRT17", "odd name", "CD3E", "antisense_PROKR2"]
KINDS = ["Gene Expression", "Genomic Control", "Gene Expression", "Gene Expression"]
COUNTS = np.array([[3, 1, 0, 1], [0, 0, 5, 0], [7, 2, 1, 0]])
CELLS = ["aa-1", "bb-1", "cc-1"]


def write_matrix(path, names=NAMES, kinds=KINDS):
    path.parent.mkdir(parents=True, exist_ok=True)
    matrix, ids = sparse.csc_array(COUNTS.T), [f"E{gene}" for gene in range(4)]
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            for name in "data", "indices", "indptr", "shape":
                file[f"matrix/{name}"] = np.array(getattr(matrix, name), float)
            for name, words in ("id", ids), ("name", names), ("feature_type", kinds):
                file[f"matrix/features/{name}"] = np.array(words, "S")
            file["matrix/barcodes"] = np.array(CELLS, "S")
        return
    path.mkdir()
    with gzip.open(path / "matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, matrix)
    for name, lines in ("barcodes", CELLS), ("features", map("\t".join, zip(ids, names, kinds, strict=True))):
        (path / f"{name}.tsv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))


def xenium(folder, matrix="cell_feature_matrix.h5", prefix=""):
    write_matrix(folder / f"{prefix}{matrix}")
    cells = pl.DataFrame({"cell_id": CELLS, "x_centroid": [1.5, 3.5, 5.5], "y_centroid": [2, 4, 6]}).reverse()
    if matrix.endswith(".h5"):
        cells.cast({"cell_id": pl.Binary}).write_parquet(folder / f"{prefix}cells.parquet")
    else:
        (folder / f"{prefix}cells.csv.gz").write_bytes(gzip.compress(cells.write_csv().encode()))
    return folder


def assert_is_the_slide(slide, ids=CELLS):
    assert (slide.genes, slide.matrix.toarray().tolist()) == (["KRT17", "CD3E"], [[3, 0], [0, 5], [7, 1]])
    assert slide.cells["cell_id", "x", "y"].rows() == list(zip(ids, [1.5, 3.5, 5.5], [2, 4, 6], strict=True))


@pytest.mark.parametrize("matrix", ["cell_feature_matrix.h5", "cell_feature_matrix"])
def test_xenium_with_its_clusters(tmp_path, matrix):
    folder = xenium(tmp_path / "lung" / "outs", matrix)
    (folder / "cell_feature_matrix.zarr.zip").touch()
    (clusters := folder / "analysis/clustering/gene_expression_graphclust").mkdir(parents=True)
    (clusters / "clusters.csv").write_text("Barcode,Cluster\ncc-1,2\naa-1,1\n")
    for place in tmp_path, folder, folder / matrix:
        assert_is_the_slide(slide := read_slide(place))
        assert (slide.name, slide.platform, slide.cells["cluster"].to_list()) == ("lung", "Xenium", ["1", None, "2"])
    assert slide.notes[0] == "Dropped 2 control probes."


def test_slides_that_share_a_folder_are_told_apart_by_prefix(tmp_path):
    xenium(xenium(tmp_path, prefix="GSM1_"), prefix="GSM2_")
    with pytest.raises(InputError, match="several slides"):
        read_slide(tmp_path)
    assert read_slide(tmp_path / "GSM2_cell_feature_matrix.h5").name == "GSM2"


@pytest.mark.parametrize("has_header", [False, True])
def test_visium_keeps_the_spots_on_the_tissue(tmp_path, has_header):
    write_matrix(tmp_path / "filtered_feature_bc_matrix.h5")
    write_matrix(tmp_path / "raw_feature_bc_matrix.h5", ["A", "A", "B", "CD3"], [KINDS[0]] * 3 + ["Antibody Capture"])
    header = "barcode,in_tissue,array_row,array_col,pxl_row_in_fullres,pxl_col_in_fullres\n" * has_header
    (tmp_path / "spatial").mkdir()
    positions = tmp_path / "spatial" / f"tissue_positions{'' if has_header else '_list'}.csv"
    positions.write_text(f"{header}zz-1,0,0,0,9,9\ncc-1,1,0,1,6,5.5\naa-1,1,0,2,2,1.5\nbb-1,1,0,3,4,3.5\n")
    assert_is_the_slide(read_slide(tmp_path))
    positions.write_text(positions.read_text().replace("bb-1,1", "bb-1,0"))
    raw = read_slide(tmp_path / "raw_feature_bc_matrix.h5")
    assert (raw.genes, raw.matrix.toarray().tolist()) == (["A_E0", "A_E1", "B"], [[3, 1, 0], [7, 2, 1]])
    assert raw.notes == ["Dropped 1 feature of the type 'Antibody Capture'.", "Dropped 1 spot off the tissue."]


@pytest.mark.parametrize(("first", "second"), [("cell", "EntityID"), ("", "")])
def test_merscope_ids_too_long_for_a_number(tmp_path, first, second):
    ids = [str(10**38 + cell) for cell in range(3)]
    rows = [f"{cell},{a},{b},{c}" for cell, (a, b, c, _) in zip(ids, COUNTS, strict=True)]
    (tmp_path / "cell_by_gene.csv").write_text("\n".join([f"{first},KRT17,Blank-3,CD3E", *rows]))
    places = [f"{ids[cell]},7,{1.5 + 2 * cell},{2 + 2 * cell}" for cell in (2, 0, 1)]
    (tmp_path / "cell_metadata.csv").write_text("\n".join([f"{second},fov,center_x,center_y", *places]))
    assert_is_the_slide(read_slide(tmp_path), ids)


def test_merscope_saved_again_with_row_numbers(tmp_path):
    (tmp_path / "cell_by_gene.csv").write_text(",cell,KRT17,CD3E\n0,71,3,0\n1,72,0,5\n2,73,7,1\n")
    (tmp_path / "cell_metadata.csv").write_text(",center_x,center_y,EntityID\n0,5.5,6,73\n1,1.5,2,71\n2,3.5,4,72\n")
    assert_is_the_slide(read_slide(tmp_path), ["71", "72", "73"])


def test_visium_positions_after_a_spreadsheet(tmp_path):
    write_matrix(tmp_path / "filtered_feature_bc_matrix.h5")
    positions = tmp_path / "tissue_positions_list.csv"
    positions.write_text("cc-1,1,0,1,6,5.5,\naa-1,,0,2,2,1.5,\nbb-1,1,0,3,4,3.5,\n")
    assert_is_the_slide(read_slide(tmp_path))
    positions.write_text(positions.read_text().replace("bb-1,1", "bb-1,yes"))
    with pytest.raises(InputError, match="column 'in_tissue', row 3: 'yes' is not a number"):
        read_slide(tmp_path)


def test_missing_values_reach_the_tables_of_cells(tmp_path):
    folder = xenium(tmp_path / "xenium", "cell_feature_matrix")
    (clusters := folder / "analysis/clustering/gene_expression_graphclust").mkdir(parents=True)
    (clusters / "clusters.csv").write_text("Barcode,Cluster\naa-1,1\nbb-1,2\ncc-1,-1\n")
    cells = read_slide(folder, missing_values=[3.5, -1]).cells
    assert cells["x", "cluster"].rows() == [(1.5, "1"), (None, "2"), (5.5, None)]
    (tmp_path / "cell_by_gene.csv").write_text("cell,A,B\n1,0,2\n2,3,1\n")
    (tmp_path / "cell_metadata.csv").write_text("EntityID,center_x,center_y\n1,ND,2\n2,3,1\n")
    assert read_slide(tmp_path, missing_values="ND").cells["x"].to_list() == [None, 3]


def test_anndata_controls_are_known_by_type():
    var = pd.DataFrame({"feature_types": KINDS}, index=NAMES)
    assert read_slide(anndata.AnnData(COUNTS.astype(float), var=var)).genes == ["KRT17", "CD3E"]


def test_faults_name_the_file(tmp_path):
    with pytest.raises(InputError, match="holds no slide's counts"):
        read_slide(tmp_path)
    with pytest.raises(InputError, match="layer= is for AnnData"):
        read_slide(xenium(tmp_path), "counts")
    matrix = tmp_path / "cell_feature_matrix.h5"
    matrix.write_bytes(matrix.read_bytes()[:900])
    with pytest.raises(InputError, match=r"matrix\.h5 is not a whole feature matrix"):
        read_slide(tmp_path)
    (tmp_path / "cells.parquet").unlink()
    with pytest.raises(InputError, match=r"no cells\.csv file beside"):
        read_slide(tmp_path)
