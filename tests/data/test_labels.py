"""Which cells are one level, when fitting and when predicting."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import hetreg as hr
from hetreg.data.inputs import prepare
from hetreg.serving.labels import UNSEEN, Levels


def levels(cells):
    return prepare({"g": cells}, np.arange(len(cells)), labels=["g"], missing="drop").schema.levels["g"]


def model_of(labels, dtype=pl.String, **options):
    """Each label's prediction is its position."""
    y = np.arange(20.0 * len(labels)) % len(labels)
    return hr.QuantileRegressor(penalty="none", **options).fit({"g": pl.Series(labels * 20, dtype=dtype)}, y)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["male", "male", "Male ", "MALE", "f"], ["f", "male"]),
        (["aa", "Aa", "AA", " AA"], ["AA", "Aa", "aa"]),
        (["B/B", "B/b", "b/b", "other", "other", "Other"], ["B/B", "B/b", "b/b", "other"]),
        (["AABB", "aabb", "AAbb"], ["AABB", "AAbb", "aabb"]),
        (["I", "II", "II", "ii", "IV"], ["I", "II", "IV"]),
        (["AA", "AA", "aa", "AG", "GG"], ["AA", "AG", "GG"]),
        (["250.10", "250.1", "250", "250.0", "10", "9"], ["9", "10", "250", "250.0", "250.1", "250.10"]),
        (["b", "a", "NA", "[Not Available]"], ["a", "b"]),
        (pl.Series(["b", "B", "NA", None, ""], dtype=pl.Categorical), ["B", "b", "NA"]),
        (pl.Series(["a", "z"], dtype=pl.Enum(["unused", "z", "a"])), ["z", "a"]),
        (pd.Series(pd.Categorical([1.0, 2.5, None], [2.5, 7, 1.0])), ["2.5", "1"]),
    ],
)
def test_levels(cells, expected):
    assert levels(cells) == expected


def test_codes_in_an_array_of_objects_stay_apart():
    X = np.array([["250.1", "1"], ["250.10", "2"]], object)
    assert prepare(X, [1, 2], labels=[0]).schema.levels == {"x0": ["250.1", "250.10"]}


@pytest.mark.parametrize("copies", [1, 1000], ids=["few rows", "many rows"])
@pytest.mark.parametrize("form", [pl.DataFrame, dict])
def test_new_cells_find_their_level_or_are_refused(form, copies):
    def predict(model, cells):
        return model.predict(form({"g": cells * copies}))[: len(cells)].round(9).tolist()

    genotypes, codes = model_of(["aa", "AA", "Aa"]), model_of(["250.1", "250.10", "401.9", "7"], pl.Categorical)
    assert predict(genotypes, ["aa", "AA ", "Aa"]) == [0, 1, 2]
    assert predict(codes, ["250.1", "250.10", "7.0"]) == [0, 1, 3]
    assert predict(codes, [401.9, 7.0, 7.0]) == [2, 3, 3]
    assert predict(model_of(["f", "male"]), ["F", " Male", "f"]) == [0, 1, 0]
    assert predict(model_of(["EU", "NA"], pl.Categorical), ["EU", "NA", "NA "]) == [0, 1, 1]
    assert predict(model_of(["a", "b"], missing="impute"), ["a", None, "NA"]) == [0, 0.5, 0.5]
    with pytest.raises(hr.InputError, match="row 3: it has 'aA', which the model has not seen"):
        predict(genotypes, ["aa", "AA", "aA"])
    with pytest.raises(hr.InputError, match=r"row 2: the number 250\.1 could be several"):
        predict(codes, [401.9, 250.1, 7.0])


def test_text_that_spells_one_number_in_two_ways_is_not_read_as_numbers():
    with pytest.raises(hr.InputError, match=r"both '250\.1', '250\.10'.*pl.Categorical"):
        model_of(["250.1", "250.10", "401.9"])


def test_an_unseen_level_cannot_be_predicted_even_if_gaps_are_filled():
    assert model_of(["a", "b"], missing="impute").can_predict({"g": ["a", None, "c"]}).tolist() == [True, True, False]


def test_a_level_that_is_now_a_marker_still_scores():
    """As in a model of format version 1."""
    found = Levels(["[Not Available]", "I", "II"]).find
    assert [found(cell) for cell in ("[Not Available]", None, "ii")] == [0, 0, 2]
    assert Levels(["[Not Available]", "[Unknown]", "I"]).find(None) == UNSEEN


def test_booleans_written_as_text_score_as_booleans():
    model = hr.QuantileRegressor(penalty="none").fit({"smoker": [True, False] * 5}, [3, 1] * 5)
    np.testing.assert_allclose(model.predict(pl.DataFrame({"smoker": ["FALSE", "true"]})), [1, 3])
