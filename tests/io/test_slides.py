import gzip
import sys

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from hetreg import InputError, read_cosmx
from hetreg.io.anndata import to_slide

COUNTS = "fov,cell_ID,KRT17,NegPrb01,HLA-A\n1,0,90,9,90\n1,1,3,0,0\n1,2,0,1,5\n2,0,80,8,80\n2,1,7,0,1\n"
METADATA = "fov,cell_ID,Area,CenterX_global_px,CenterY_global_px\n2,1,30,5.5,6\n1,1,10,1.5,2\n1,2,20,3.5,4\n"
NEW_COUNTS = "fov,cell_ID,cell,KRT17,HLA-A,Negative1,SystemControl12\n1,1,c_1_1_1,3,0,0,0\n1,2,c_1_1_2,0,5,1,0\n"
NEW_COUNTS += "2,1,c_1_2_1,7,1,0,1\n"
NEW_METADATA = "cell_id,FOV,Area,cell_ID,CenterX_global_px,CenterY_global_px\nc_1_1_1,1,10,1,1.5,2\n"
NEW_METADATA += "c_1_1_2,1,20,2,3.5,4\nc_1_2_1,2,30,1,5.5,6\n"
MATRIX = [[3, 0], [0, 5], [7, 1]]


def export(folder, counts=COUNTS, metadata=METADATA, name="S1", ending=".csv"):
    folder.mkdir(exist_ok=True, parents=True)
    for part, text in ("exprMat", counts), ("metadata", metadata):
        content = gzip.compress(text.encode()) if ending.endswith("gz") else text.encode()
        (folder / f"{name}_{part}_file{ending}").write_bytes(content)
    return folder


def test_old_and_new_exports_agree(tmp_path):
    old = read_cosmx(export(tmp_path / "old"))
    export(tmp_path / "new" / "flatFiles" / "S1", NEW_COUNTS, NEW_METADATA, ending=".csv.gz")
    for slide in old, read_cosmx(tmp_path / "new"):
        assert (len(slide), slide.genes, slide.matrix.format) == (3, ["KRT17", "HLA-A"], "csr")
        assert slide.matrix.toarray().tolist() == MATRIX
        rows = slide.cells["fov", "cell_ID", "x", "y", "Area"].rows()
        assert rows == [(1, 1, 1.5, 2, 10), (1, 2, 3.5, 4, 20), (2, 1, 5.5, 6, 30)]
    assert "1 control probe" in old.notes[0]
    assert "2 rows with cell_ID 0" in old.notes[1]


def test_proteins_with_decimal_commas_and_cells_on_one_side_only(tmp_path):
    counts = "fov;cell_ID;CD3;Ms IgG1;Rb IgG\n1;1;2,5;1;1\n1;9;1,25;1;1\n2;1;0,5;1;1\n"
    slide = read_cosmx(export(tmp_path, counts))
    assert (slide.genes, slide.matrix.toarray().tolist()) == (["CD3"], [[2.5], [0.5]])
    assert slide.notes[1:] == ["Dropped 1 cell without metadata.", "Dropped 1 cell without counts."]


def test_a_slide_of_many_batches_with_a_late_odd_cell(tmp_path, monkeypatch):
    monkeypatch.setattr("hetreg.io.spatial.counts.BATCH_VALUES", 50_000)
    values = np.random.default_rng(0).poisson(0.5, (100_000, 8))
    keys = pl.DataFrame({"fov": 1, "cell_ID": range(1, 100_001)})
    counts = keys.hstack(pl.DataFrame(values)).write_csv().rstrip() + " \n"
    metadata = keys.with_columns(CenterX_global_px=1.5, CenterY_global_px=2.5).write_csv()
    assert np.array_equal(read_cosmx(export(tmp_path, counts, metadata)).matrix.toarray(), values)


@pytest.mark.parametrize(
    ("counts", "metadata", "message"),
    [
        (COUNTS.replace("7,0,1", "7,0,x"), METADATA, "'HLA-A', row 5: 'x' is not"),
        (COUNTS.replace("7,0,1", ",0,1"), METADATA, "'KRT17', row 5: the value is missing"),
        (COUNTS[:-3], METADATA, "line 6"),
        (COUNTS + "2,1,1,1,1\n", METADATA, "fov 2, cell_ID 1 twice"),
        (COUNTS.replace("fov", "field"), METADATA, "needs the columns 'fov' and 'cell_ID'"),
        (COUNTS, METADATA.replace("global", "local"), "CenterX_global_px"),
        (COUNTS, METADATA.replace("\n1,", "\n7,").replace("\n2,", "\n8,"), "of one slide"),
    ],
)
def test_faults_in_an_export(tmp_path, counts, metadata, message):
    with pytest.raises(InputError, match=message):
        read_cosmx(export(tmp_path, counts, metadata))


def test_a_folder_of_no_slide_or_of_two(tmp_path):
    with pytest.raises(InputError, match="holds no"):
        read_cosmx(tmp_path)
    export(export(tmp_path), metadata=METADATA.replace("5.5", "9.5"), name="S2")
    with pytest.raises(InputError, match="several slides"):
        read_cosmx(tmp_path)
    assert read_cosmx(tmp_path / "S2_exprMat_file.csv").cells["x"][2] == 9.5


@pytest.mark.parametrize("files", [(COUNTS, METADATA), (NEW_COUNTS, NEW_METADATA)])
@pytest.mark.parametrize(
    "keys",
    [
        {"cell_id": ["f2_c1", "f1_c1", "f9_c9"]},
        {"barcode": ["c_1_2_1", "c_1_1_1", "c_1_9_9"]},
        {"FOV": [2.0, 1.0, 9.0], "cell_ID": ["1", "01", "9"]},
    ],
)
def test_join_by_cell(tmp_path, files, keys):
    slide, table = read_cosmx(export(tmp_path, *files)), pl.DataFrame({**keys, "type": ["T", "B", "other"]})
    for joined in slide.join(table), slide.join(table, on=list(keys)):
        assert joined.cells["type"].to_list() == ["B", None, "T"]
        assert joined.notes[-2:] == ["The table has no row for 1 cell.", "No cell matches 1 row of the table."]
    assert "type" not in slide.cells


def test_join_by_field_from_a_file(tmp_path):
    (tmp_path / "regions.csv").write_text("FOV;region\n2;stroma\n1;tumour\n")
    joined = read_cosmx(export(tmp_path)).join(tmp_path / "regions.csv")
    assert joined.cells["region"].to_list() == ["tumour", "tumour", "stroma"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"cell_ID": [1, 2], "type": ["a", "b"]}, "starts again in each field"),
        ({"fov": [1, 1], "region": ["a", "b"]}, "the id '1' is repeated"),
        ({"fov": [8], "region": ["a"]}, "no id in 'fov'"),
        ({"cell": ["c_1_1_1", "c_2_1_2"], "type": ["a", "b"]}, "several slides"),
    ],
)
def test_faults_in_a_join(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        read_cosmx(export(tmp_path)).join(table)


def annotated(form=np.asarray):
    counts = np.c_[MATRIX, [1, 1, 1]].astype(np.float32)
    data = anndata.AnnData(
        form(counts),
        obs=pd.DataFrame({"type": pd.Categorical(["T", "B", None]), "x": [7, 8, 9]}, index=["007", "b", "c"]),
        var=pd.DataFrame(index=["KRT17", "HLA-A", "Blank-12"]),
        layers={"doubled": form(2 * counts)},
        obsm={"spatial": np.arange(6).reshape(3, 2)},
    )
    data.raw = data
    return data


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_anndata_in_memory_and_on_disk(tmp_path, form):
    annotated(form).write_h5ad(tmp_path / "a.h5ad")
    for source in annotated(form), tmp_path / "a.h5ad":
        slide = to_slide(source)
        assert (slide.genes, slide.matrix.format, slide.matrix.toarray().tolist()) == (
            ["KRT17", "HLA-A"],
            "csr",
            MATRIX,
        )
        assert slide.cells["cell_id", "type", "x", "y"].rows() == [
            ("007", "T", 0, 1),
            ("b", "B", 2, 3),
            ("c", None, 4, 5),
        ]
        assert np.array_equal(to_slide(source, "doubled").matrix.toarray(), 2 * np.array(MATRIX))
        assert to_slide(source, "raw").matrix.toarray().tolist() == MATRIX
        assert slide.join({"barcode": ["c", "007"], "n": [1, 2]}).cells["n"].to_list() == [2, None, 1]
    assert to_slide(annotated(form)[1:, :2]).matrix.toarray().tolist() == MATRIX[1:]


def test_faults_in_anndata(tmp_path, monkeypatch):
    data = annotated()
    with pytest.raises(InputError, match="no layer 'counts'; its layers are 'doubled', 'raw'"):
        to_slide(data, "counts")
    data.var_names = ["A", "A", "B"]
    with pytest.raises(InputError, match="'A' is repeated"):
        to_slide(data)
    (tmp_path / "a.h5ad").write_text("x,y\n")
    with pytest.raises(InputError, match=r"not an \.h5ad file"):
        to_slide(tmp_path / "a.h5ad")
    monkeypatch.setitem(sys.modules, "anndata", None)
    with pytest.raises(InputError, match=r"pip install 'hetreg\[anndata\]'"):
        to_slide(tmp_path / "a.h5ad")


def test_anndata_with_nothing_but_counts():
    slide = to_slide(anndata.AnnData(np.array(MATRIX, np.float16)))
    assert (slide.cells.columns, slide.matrix.toarray().tolist()) == (["cell_id"], MATRIX)
