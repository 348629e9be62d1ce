import bz2
import gzip
import lzma
import sys
import unicodedata
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from hetreg import InputError, read_table
from hetreg.data.inputs import prepare
from hetreg.io.tables import scan_table, table_columns

CLEAN = "IID,town,age,hdl\n007,Zürich,61,1.25\n1e5,São Paulo,45,NA\n12,Malmö,70,-0.5\n"
TABLE = pl.DataFrame(
    {
        "IID": ["007", "1e5", "12"],
        "town": ["Zürich", "São Paulo", "Malmö"],
        "age": [61, 45, 70],
        "hdl": [1.25, None, -0.5],
    }
)
QUOTED = CLEAN.replace("São Paulo", '"São Paulo"')
LONG = 60_000
"""Rows that reach well past the sample and the first block."""

SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "spaces": QUOTED.replace(",", " "),
    "aligned": "  " + QUOTED.replace(",", "    ").replace("\n", " \n  "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.25", '"1,25"').replace("-0.5", '"-0,5"'),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line feed": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode("cp1252")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "title": "Lipids, by town\n\n" + CLEAN,
    "padded title": "Lipids,,,\n,,,\n" + CLEAN,
    "group names": "Person,,Values,\n" + CLEAN,
    "comments": "# made on Monday\n## a, b, c, d\n" + CLEAN + "# end\n",
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n\n") + ",,,\n , , ,\n   \n",
    "spaces round cells": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "space before quote": QUOTED.replace(",", ", "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": CLEAN.replace("\n", ",\n").replace("hdl,", "hdl"),
    "hash": "#" + CLEAN,
    "hash and space": "# " + CLEAN,
    "true minus": CLEAN.replace("-", "−"),
    **{f"missing as {mark!r}": CLEAN.replace("NA", mark) for mark in ("", "NaN", ".", "#N/A", " NA ", '""')},
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table [1].csv.gz"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def read_both_ways(path, **options):
    table = read_table(path, **options)
    assert table_columns(path, sheet=options.get("sheet")) == table.columns
    lazy = scan_table(path, columns=table.columns[::-1], **options)
    assert_frame_equal(lazy.collect(engine="streaming"), pl.DataFrame(table.get_columns()[::-1]))
    return table


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_clean_table(saved, form):
    assert_frame_equal(read_both_ways(saved(SAME[form])), TABLE)


def test_parquet(tmp_path):
    TABLE.with_columns(FID=pl.Series([1.0, 2.0, 30.0])).write_parquet(tmp_path / "t[1]")
    table = read_both_ways(tmp_path / "t[1]", text="age")
    assert_frame_equal(table, TABLE.with_columns(pl.col("age").cast(pl.String), FID=pl.Series(["1", "2", "30"])))


def write_book(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number + 1, 2, row)
    return path


def test_workbook_with_notes_and_a_title(tmp_path):
    path = write_book(tmp_path / "t.xlsx", notes=[["See next"]], data=[["Lipids"], [], TABLE.columns, *TABLE.rows()])
    assert_frame_equal(read_both_ways(path), TABLE)


def test_workbook_keeps_every_digit_and_asks_which_sheet(tmp_path):
    values = [1.234567890123e-12, 0.123456789012345, 1e22, 1.234]
    path = write_book(tmp_path / "t.xlsx", a=[["x", "y"], [1, 2]], b=[["x", "y"], *([1, v] for v in values)])
    assert read_table(path, sheet="b")["y"].to_list() == values
    with pytest.raises(InputError, match=r"'a', 'b'.*sheet="):
        read_table(path)
    with pytest.raises(InputError, match="no sheet 'c'"):
        read_table(path, sheet="c")


@pytest.mark.parametrize(
    "content", ['"x" "y"\n"a" 1 2.5\n"b" 3 4\n', "x\ty\na\t1\t2.5\nb\t3\t4\n", '"","x","y"\n"a",1,2.5\n"b",3,4\n']
)
def test_row_names_from_r(saved, content):
    assert read_both_ways(saved(content)).to_dict(as_series=False) == {"row_id": ["a", "b"], "x": [1, 3], "y": [2.5, 4]}


def test_plink_table_with_mixed_whitespace_keeps_minus_nine(saved):
    table = read_both_ways(saved("FID IID y\n1\t1\t-9\n2\t2\t3\n3\t3\t4\n"))
    assert table.rows() == [("1", "1", -9), ("2", "2", 3), ("3", "3", 4)]


def test_names_are_not_patterns(saved):
    table = read_both_ways(saved("^a$,a,*,14-3-3_beta\n1,2,3,4\n"), text=["^a$"])
    assert table.to_dict(as_series=False) == {"^a$": ["1"], "a": [2], "*": [3], "14-3-3_beta": [4]}


@pytest.mark.parametrize(
    ("cell", "first", "last"),
    [
        ("2.5", 1.0, 2.5),
        ("007", "1", "007"),
        ("oops", "1", "oops"),
        ("NA", 1, None),
        ("3 ", 1, 3),
        ("9" * 25, "1", "9" * 25),
        ("é", "1", "é"),
    ],
)
def test_a_late_cell_decides_the_type(saved, cell, first, last):
    table = read_both_ways(saved(("x,y\n" + "1,0.5\n" * LONG + f"{cell},NaN\n").encode("cp1252")))
    assert [(type(x), x) for x in table["x"][[0, -1]]] == [(type(first), first), (type(last), last)]
    assert table["y"].to_list() == [0.5] * LONG + [None]


@pytest.mark.parametrize("content", ["x,z,y\n1.5,1,1\n<2,2,2\n2.5,4,3\n", "x;z;y\n1,5;1;1\n<2;2;2\n2,5;4;3\n"])
def test_a_stray_word_is_named_only_if_its_column_is_used(saved, content):
    table = read_both_ways(saved(content))
    assert prepare(table.drop("x"), "y").X.dense().ravel().tolist() == [1, 2, 4]
    with pytest.raises(InputError, match="column 'x', row 2: '<2' is not a number"):
        prepare(table, "y")


@pytest.mark.parametrize(
    ("cells", "decimal", "values"),
    [
        (["1,234", "5"], ".", [1234, 5]),
        (["1,234", "5"], ",", [1.234, 5]),
        (["1.234", "5"], ",", [1234, 5]),
        (["1.234", "5"], ".", [1.234, 5]),
        (["1,234", "0,125"], None, [1.234, 0.125]),
        (["1,234", "1,234.5"], None, [1234, 1234.5]),
        (["1.234", "1.234,5"], None, [1234, 1234.5]),
        (["1\u00a0234,5", "1,5e-3"], None, [1234.5, 0.0015]),
    ],
)
def test_decimal_marks(saved, cells, decimal, values):
    path = saved("x;y\n" + "".join(f"{cell};1\n" for cell in cells))
    assert read_both_ways(path, decimal=decimal)["x"].to_list() == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x\ty\n1,234\t1\n5\t2\n", "'x' has numbers like 1,234.*decimal="),
        ("x;y\n1.234;1\n5;2\n", "'x' has numbers like 1.234.*decimal="),
        ("x\ty\tz\n1,5\t1.5\t1.5\n2,5\t2.5\t1\n", "'x' has numbers with decimal commas"),
        ("x;y\n1.700;1.5\n61;2\n", "'x' has numbers like 1.234"),
        ("", "is empty"),
        ("x,x\n1,2\n", "'x' is repeated"),
        ("x,y,z\n1,2,3\n4,5,6\n7,8", "line 4 .* has 2 cells where the table has 3"),
        ("x,y\n" + "1,2\n" * LONG + "1,2,3\n1\n", "line 60,002 .* has 3 cells"),
        ("a,1.5,2\nb,2.5,3\n", "has no header"),
        ("x,y\na,1\nb,2\nTotal,3\n", "'Total', looks like a summary"),
        (gzip.compress(CLEAN.encode())[:-12], "damaged or cut short"),
        (b"\x6c\x1b\x01\0\0", "binary"),
        (b"PAR1\x15 and no more", "cannot be read as a table"),
        (b"PK\x03\x04 and no more", "not a workbook"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults_are_named(saved, content, message):
    with pytest.raises(InputError, match=message) as raised:
        read_table(saved(content))
    assert "table [1].csv.gz" in str(raised.value)


def test_absent_files_and_columns(saved, tmp_path):
    with pytest.raises(InputError, match="there is no file"):
        read_table(tmp_path / "none.csv")
    with pytest.raises(InputError, match="no column 'Age'; did you mean 'age'"):
        read_table(saved(CLEAN), text=["Age"])


def test_quotes_and_line_breaks_within_cells(saved):
    path = saved("note,x\n" + '"a\nb, ""c""",1\n' * LONG + '5" tall,2\n')
    assert read_both_ways(path).rows() == [('a\nb, "c"', 1)] * LONG + [('5" tall', 2)]


def test_a_file_without_a_header(saved):
    assert read_table(saved("a 1.5\nb 2\n"), header=False).rows() == [("a", 1.5), ("b", 2)]


def test_genes_in_rows(saved):
    path = saved("gene,101,007,103\nTP53,1.5,2,NA\nnan,0,1,2\n")
    assert read_table(path, transpose=True).to_dict(as_series=False) == {
        "sample": ["101", "007", "103"],
        "TP53": [1.5, 2, None],
        "nan": [0, 1, 2],
    }
    with pytest.raises(InputError, match=r"ids in its header.*transpose=True"):
        read_table(path, text=["patient"])


def test_labels_among_genes_in_rows(saved):
    path = saved("patient;a;b;c\nsex;F;M;F\nTP53;1,5;2;3\nsite;01;02;01\n")
    table = read_table(path, transpose=True, text=["patient"])
    assert table.rows() == [("a", "F", 1.5, "01"), ("b", "M", 2, "02"), ("c", "F", 3, "01")]
    with pytest.raises(InputError, match="transpose=True"):
        read_table(path, text=["sex"])


def test_a_wide_table(saved):
    values = np.random.default_rng(0).poisson(0.3, (40, 3000)) / 4
    lines = [",".join(f"g{j}" for j in range(3000)), *(",".join(f"{v:g}" for v in row) for row in values)]
    assert np.array_equal(read_table(saved("\n".join(lines))).to_numpy(), values)


@pytest.mark.parametrize("form", SAME)
def test_the_reader_of_very_wide_tables_agrees(saved, form, monkeypatch):
    monkeypatch.setattr("hetreg.io.text.texttable.VERY_WIDE", 1)
    monkeypatch.setattr("hetreg.io.text.wide.SLAB_BYTES", 5)
    assert_frame_equal(read_table(saved(SAME[form])), TABLE)


@pytest.mark.parametrize("value", [1, 1.5])
def test_late_gaps_and_strays_in_a_very_wide_table(saved, value, monkeypatch):
    monkeypatch.setattr("hetreg.io.text.texttable.VERY_WIDE", 1)
    table = read_table(saved("a,b,c,d\n" + f"{value},{value},{value},{value}\n" * 300 + ",oops,2.5,"))
    assert table[-2:].rows() == [(value, str(value), value, value), (None, "oops", 2.5, None)]


def test_a_value_in_the_far_corner_of_a_sheet_is_refused(tmp_path):
    for name, value in ("formatted", None), ("filled", 1):
        with xlsxwriter.Workbook(tmp_path / name) as book:
            sheet = book.add_worksheet()
            sheet.write_column("A1", ["x", 1])
            sheet.write("XFD1048576", value, book.add_format({"bold": True}))
    assert read_table(tmp_path / "formatted").rows() == [(1,)]
    with pytest.raises(InputError, match="far from the table"):
        read_table(tmp_path / "filled")


def test_accents_have_one_spelling(saved):
    assert_frame_equal(read_table(saved(unicodedata.normalize("NFD", CLEAN))), TABLE)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_is_named(saved, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda: Path("/dev/full").open("r+b"))  # noqa: SIM115
    with pytest.raises(InputError, match=r"No space left.*TMPDIR"):
        read_table(saved(SAME["gzip"]))


def test_one_column_with_decimal_commas(saved):
    assert read_both_ways(saved("x\n1,5\nNA\n2,25\n3\n")).to_dict(as_series=False) == {"x": [1.5, None, 2.25, 3]}


def test_a_comment_as_wide_as_the_table_is_not_its_header(saved):
    assert read_table(saved("# made today\nIID site\na Bern\n")).to_dict(as_series=False) == {
        "IID": ["a"],
        "site": ["Bern"],
    }


def test_words_and_apostrophes_do_not_hide_the_tabs(saved):
    assert read_table(saved("a\tb\n" + "5' UTR\t3' end\n" * 5)).rows() == [("5' UTR", "3' end")] * 5


def test_a_name_that_starts_with_a_tilde(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_frame_equal(read_table(saved(CLEAN, "~draft.csv").name), TABLE)
