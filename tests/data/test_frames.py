"""Every kind of frame and column is read by name, with the values that it holds."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import hetreg as hr
from hetreg.data.inputs import prepare

rng = np.random.default_rng(0)
ARMS = ["placebo", "low", "high"]
TABLE = pl.DataFrame(
    {
        "a": rng.normal(size=90),
        "^arm$": pl.Series(ARMS[::-1] * 30, dtype=pl.Enum(ARMS)),
        "*": rng.integers(5, size=90),
        "^a$": rng.choice(["u", "v"], 90),
        "y": rng.normal(size=90),
    }
)
PANDAS = pd.DataFrame(TABLE.to_dict(as_series=False)).astype({"^arm$": pd.CategoricalDtype(ARMS)})
FRAMES = {
    "lazy": TABLE.lazy(),
    "pandas": PANDAS,
    "big-endian": PANDAS.astype({"a": ">f8", "*": ">i4"}),
    "objects": PANDAS.astype({"a": object, "*": object}),
    "arrow": pa.Table.from_pandas(PANDAS),
    "pandas on arrow": pa.Table.from_pandas(PANDAS).to_pandas(types_mapper=pd.ArrowDtype),
    "record batch": pa.RecordBatch.from_pandas(PANDAS),
    "dict of pandas": dict(PANDAS.items()),
    "dict of polars": TABLE.to_dict(),
    "dict of arrow": dict(zip(TABLE.columns, pa.Table.from_pandas(PANDAS).columns, strict=True)),
}


def fit(X, y="y", **options):
    return hr.QuantileRegressor(penalty="none", **options).fit(X, y)


@pytest.mark.parametrize("kind", FRAMES)
def test_every_frame_gives_the_same_terms_and_predictions(kind):
    model, expected = fit(FRAMES[kind]), fit(TABLE)
    assert model.terms_ == ["a", "^arm$=low", "^arm$=high", "*", "^a$=v"]
    np.testing.assert_allclose(model.coef_, expected.coef_)
    backwards = fit(TABLE[:, ::-1])
    np.testing.assert_allclose(backwards.predict(FRAMES[kind]), backwards.predict(TABLE.to_dicts()))


def test_arrow_tables_need_their_columns_by_name():
    with pytest.raises(hr.InputError, match="no column 'a'"):
        fit(TABLE).predict(FRAMES["arrow"].rename_columns(["b", *TABLE.columns[1:]]))
    with pytest.raises(hr.InputError, match="'a' is repeated"):
        fit(FRAMES["arrow"].rename_columns(["a", "a", *TABLE.columns[2:]]))


@pytest.mark.parametrize("first", [np.int64(1), np.uint8(1), np.float32(1), True, 1, Decimal(1), "1"], ids=repr)
@pytest.mark.parametrize("form", [list, lambda cells: np.array(cells, object), lambda c: pd.Series(c, dtype=object)])
def test_the_first_cell_does_not_decide_a_columns_type(first, form):
    data = prepare({"a": form([first, 0.1, -300.5, None])}, [1, 2, 3, 4], missing="drop")
    assert data.X.dense().ravel().tolist() == [1, 0.1, -300.5]


def test_dates_in_seconds_are_named_and_unaligned_arrays_are_read():
    dated = PANDAS.assign(visit=np.full(90, "2020-01-01", "datetime64[s]"))
    with pytest.raises(hr.InputError, match="'visit' holds Datetime"):
        fit(dated)
    values = TABLE["a", "y"].to_numpy(order="c")
    shifted = np.frombuffer(b"head" + values.tobytes(), offset=4).reshape(values.shape)
    np.testing.assert_allclose(fit(shifted, shifted.ravel()[:90]).coef_, fit(values, values.ravel()[:90]).coef_)


def test_a_sparse_matrix_with_a_label_column_stays_sparse():
    values = np.column_stack([np.eye(6), [1, 1, 2, 2, 0, 0]])
    values[0, 0] = np.nan
    data = prepare(sparse.csr_array(values), np.arange(6), labels=[6], missing="drop", sparse=True)
    assert sparse.issparse(data.X.parts[0])
    np.testing.assert_array_equal(data.X.dense(), values[1:, :6])
    assert data.labels["x6"].tolist() == [1, 2, 2, 0, 0]


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_numbers_with_a_word_are_refused_however_many_rows_it_fills(share):
    cells = np.where(np.arange(90) < 90 * share, "not done", TABLE["a"].round(1).cast(pl.String))
    with pytest.raises(hr.InputError, match=r"'not done' is not a number.*missing_values="):
        fit(TABLE.with_columns(a=cells))


def test_a_few_measurements_among_several_words_are_not_categories():
    with pytest.raises(hr.InputError, match="'ND' is not a number"):
        fit(TABLE.with_columns(a=pl.Series(["ND", "<LOD", "failed"] * 29 + ["1.5", "2.7", "3.1"])))


@pytest.mark.parametrize(
    ("others", "codes"),
    [
        ((-3, 3), [-9999]),
        ((18, 90), [999]),
        ((1, 5), [99]),
        ((0, 1e6), [-999]),
        ((0, 9), [777, 999]),
        ((0, 40), [-9]),
        ((1, 15), [77, 99]),
        ((-3, 3), [-1000]),
        ((-3, 3), [-32768]),
    ],
)
@pytest.mark.parametrize("name", ["a", "y"])
def test_a_repeated_code_far_from_the_data_is_refused(name, others, codes):
    values = np.concatenate([np.repeat(codes, 3), [np.nan], np.linspace(*others, 89 - 3 * len(codes))])
    with pytest.raises(hr.InputError, match=rf"'{name}' has {codes[0]} in 3 rows.*missing_values="):
        fit(TABLE.with_columns(pl.Series(name, values)), missing="impute")


@pytest.mark.parametrize(
    "values",
    [
        [18, 60, 99, 99],
        [0, 0, 99, 99],
        [0, 1, 1000, 1000],
        [1, 2, 3, 9999],
        [-9, -9, -4, 8],
        [0, 0, 500, 501],
        [98.6, 98.7, 99, 99],
        [60, 70, 99, 99],
    ],
)
def test_real_values_are_not_taken_for_codes(values):
    assert prepare({"a": values}, values).X.dense().ravel().tolist() == values


def test_a_code_in_single_precision_is_refused():
    with pytest.raises(hr.InputError, match=r"has -999\.9"):
        prepare(np.array([[-1], [2], [-999.9], [-999.9]], np.float32), [1, 2, 3, 4])
