"""The join by id."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hetreg as hr
from hetreg.data.join import match_ids


def match(ours, theirs):
    return match_ids(pl.DataFrame({"id": ours}), pl.DataFrame({"^id$": theirs}), "the table", "check it")


@pytest.mark.parametrize(
    ("ours", "theirs", "rows"),
    [
        (["007", "7", "1e5"], [" 7", "007 ", "100000"], [1, 0, None]),
        (["007", "x", "12"], [12, 7], [1, None, 0]),
        ([7.0, 8.0, float("nan")], ["8", "x", "007", "NaN"], [2, 0, None]),
        ([2**60, 2**60 + 1], [str(2**60 + 1)], [None, 0]),
        (["a", None, "", "NA"], ["NA", "", None, None, "a"], [4, None, None, 0]),
        (pl.Series(["b", "a", "b"], dtype=pl.Categorical), ["a", "b", "c", "c"], [1, 0, 1]),
    ],
)
def test_ids_match_as_text_unless_a_side_holds_numbers(ours, theirs, rows):
    assert match(ours, theirs).rows.to_list() == rows


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 9)), st.permutations(range(6)), st.sampled_from([int, float, str]))
def test_the_match_is_that_of_a_lookup(ours, theirs, spell):
    ours = [0, *ours]
    found = match([str(key) for key in ours], [spell(key) for key in theirs])
    assert found.rows.to_list() == [theirs.index(key) if key in theirs else None for key in ours]
    assert (found.unmatched, found.unused) == (sum(key > 5 for key in ours), len({*theirs} - {*ours}))


def test_an_id_with_two_rows_and_a_table_without_matches_are_refused():
    with pytest.raises(hr.InputError, match="'b' is repeated in the table"):
        match(["a", "b"], ["b", "a", "b "])
    with pytest.raises(hr.InputError, match=r"\('x'\) matches id \('a', 'b'\); check it"):
        match(["a", "b"], ["x"])


def test_plinks_words_for_missing_and_its_sid_are_no_data(tmp_path):
    variants = pl.DataFrame({"chromosome": "1", "id": ["rs1"], "position": 1, "allele1": "A", "allele2": "G"})
    hr.simulate.write_plink(tmp_path / "g", pl.DataFrame([[0, 1, 2]]).to_numpy(), variants, list("abc"))
    table = pl.DataFrame({"IID": list("abc"), "SID": [1, 1, 2], "site": ["x", "NONE", "y"], "age": ["na", "4", "5"]})
    panel = hr.read_plink(tmp_path / "g").join(table)
    assert "SID" not in panel.samples.columns
    assert panel.sample_columns(["site", "age"], "X")[0].rows() == [("x", None), (None, 4), ("y", 5)]
    other = hr.read_plink(tmp_path / "g").join(table.rename({"IID": "mouse"}), on="mouse")
    assert other.sample_columns(["site"], "X")[0]["site"].to_list() == ["x", "NONE", "y"]
