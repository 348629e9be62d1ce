import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hetreg import InputError, load, read_table
from hetreg.cli import main
from hetreg.io.tables import scan_table

CODED = "IID,person,^x$,dose,n,code\n999,999,-9999.0, ND,1,250.1\n2,2,1.5,2,999,250.10\n3,3,2.5,ND,3,-9999\n"
OPTIONS = {"missing_values": ["ND", -9999, "999", 250.1], "text": "code", "ids": "person"}
ROWS = [("999", "999", None, None, 1, None), ("2", "2", 1.5, 2, None, "250.10"), ("3", "3", 2.5, None, 3, None)]


@pytest.mark.parametrize("content", [CODED, CODED.replace(",", ";").replace(".5", ",5").replace(".0,", ",0")])
def test_words_and_codes_become_nulls_but_ids_stay(tmp_path, content, monkeypatch):
    (path := tmp_path / "t").write_text(content.replace("-9999.0;", "-9999,0;"))
    table = read_table(path, **OPTIONS)
    assert table.rows() == ROWS
    assert_frame_equal(scan_table(path, columns=table.columns, **OPTIONS).collect(), table)
    monkeypatch.setattr("hetreg.io.text.texttable.VERY_WIDE", 1)
    assert_frame_equal(read_table(path, **OPTIONS), table)


def test_a_word_in_most_rows_or_in_one_late_row(tmp_path):
    (path := tmp_path / "t").write_text("a,b\n" + "not done,1\n" * 500 + "2.5, not done\n")
    assert read_table(path, missing_values="not done").rows() == [(None, 1)] * 500 + [(2.5, None)]


def test_parquet_and_genes_in_rows(tmp_path):
    columns = {"x": pl.Series([-99.9, 1], dtype=pl.Float32), "g": pl.Series(["ND", "a"], dtype=pl.Categorical)}
    pl.DataFrame(columns).write_parquet(path := tmp_path / "t")
    assert read_table(path, missing_values=[-99.9, "ND"]).rows() == [(None, None), (1, "a")]
    path.write_text("gene,999,b\n999,ND,1.5\n7157,2,999\n")
    table = read_table(path, transpose=True, missing_values=["ND", 999])
    assert table.to_dict(as_series=False) == {"sample": ["999", "b"], "999": [None, 1.5], "7157": [2, None]}


def test_a_dict_is_not_taken_for_its_keys(tmp_path):
    (path := tmp_path / "t").write_text(CODED)
    with pytest.raises(InputError, match="not a dict"):
        read_table(path, missing_values={"n": 999})


@pytest.mark.parametrize("typed", ["-9999 ND", "ND -9999", "ND,-9999"])
def test_the_command_line_option(tmp_path, monkeypatch, typed):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{x},{2 * x}\n" for x in range(20)) + "-9999,1\n3,ND\n" * 9)
    options = f"--penalty none --missing drop --missing-values {typed} --no-figures --quiet --out run"
    main(f"quantile t.csv --response y {options}".split())
    assert load("run/model.hetreg").coef_ == pytest.approx([2])
