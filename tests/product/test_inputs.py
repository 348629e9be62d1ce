"""What users pass to `fit`: each form gives the clean result, or a message that names the cause."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import hetreg as hr


def same_fit(analysis, table, **params):
    np.testing.assert_allclose(
        analysis.fit(table, **params).predict(analysis.table), analysis.model.predict(analysis.table), atol=1e-7
    )


def label_of(analysis):
    return "group" if analysis.model.kind == "subgroups" else "source"


@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame.lazy,
        pl.DataFrame.to_pandas,
        lambda table: table.to_pandas().convert_dtypes().set_axis(range(500, 500 + len(table))),
        lambda table: table.with_columns(pl.col(pl.String).cast(pl.Categorical)).to_pandas(),
        lambda table: table.with_columns(pl.col(pl.String).cast(pl.Categorical)),
        lambda table: table.with_columns(pl.col("x1").cast(pl.String).str.pad_start(25)),
        lambda table: table.to_dict(as_series=False),
    ],
    ids=["lazy", "pandas", "nullable", "pandas categories", "categories", "numbers as text", "dict"],
)
def test_every_kind_of_frame_gives_the_same_fit(regression, convert):
    same_fit(regression, convert(regression.table))


def test_labels_that_differ_by_case_or_spaces_are_folded_and_noted(regression):
    label = pl.col(label_of(regression))
    untidy = regression.table.with_columns(
        pl.when(pl.int_range(pl.len()) % 5 == 0).then(label.str.to_titlecase() + " ").otherwise(label)
    )
    same_fit(regression, untidy)
    assert "differ only by case or spaces" in regression.fit(untidy).describe()


def test_rows_without_a_response_are_dropped_and_counted(regression):
    extra = regression.table[:7].with_columns(y=None, x1=None)
    table = pl.concat([extra, regression.table], how="vertical_relaxed")
    same_fit(regression, table)
    assert "Dropped 7 rows without a value of 'y'" in regression.fit(table).describe()


def test_missing_features_are_refused_dropped_or_imputed(regression):
    extra = regression.table[:3].with_columns(x1=pl.Series([None, np.nan, None]))
    table = pl.concat([regression.table, extra])
    with pytest.raises(hr.InputError, match=r"'x1' \(3\); use missing='drop' or missing='impute'"):
        regression.fit(table)
    same_fit(regression, table, missing="drop")
    imputed, filled = regression.fit(table, missing="impute"), table.fill_nan(None).fill_null(strategy="mean")
    np.testing.assert_allclose(imputed.predict(table), regression.fit(filled).predict(filled), atol=1e-7)
    assert "3 missing values set to the mean: 'x1'" in imputed.describe()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.Series("x1", ["1.5", "<0.1"]), "column 'x1', row 2: '<0.1' is not a number"),
        (pl.Series("y", ["1.5", "dead"]), "column 'y', row 2: 'dead' is not a number"),
        (pl.Series("x1", [1.5, np.inf]), r"infinite values .* 'x1' \(1\)"),
        (pl.Series("y", [1.5, -np.inf]), "'y' is infinite .* in row 2"),
    ],
)
def test_a_bad_cell_is_named(regression, change, message):
    cells = regression.table[change.name].cast(change.dtype)
    with pytest.raises(hr.InputError, match=message):
        regression.fit(regression.table.with_columns(pl.concat([change, cells[2:]])))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pl.format("P{}", pl.int_range(pl.len())).alias("who"), "'who' looks like ids"),
        (pl.int_range(pl.len()).alias("patient_id"), "'patient_id' looks like ids"),
        ((pl.int_range(pl.len()) % 40).cast(pl.String).alias("age"), "'age' holds whole numbers as text"),
        (pl.lit(datetime.date(2020, 1, 1)).alias("visit"), "'visit' holds Date values"),
    ],
)
def test_columns_that_are_no_features_are_named(regression, column, message):
    with pytest.raises(hr.InputError, match=message):
        regression.fit(regression.table.with_columns(column))


def test_a_constant_column_has_no_effect_and_is_noted(regression):
    model = regression.fit(regression.table.with_columns(batch=0.1))
    assert "batch" not in model.required_columns_
    assert "'batch'" in model.describe()


def test_a_repeated_column_name_is_refused():
    with pytest.raises(hr.InputError, match="'a' is repeated"):
        hr.QuantileRegressor().fit(pd.DataFrame(np.eye(3), columns=["a", "b", "a"]), [1, 2, 3])


def test_collinear_unpenalised_columns_are_named():
    rng = np.random.default_rng(0)
    days = pl.DataFrame({"day": rng.integers(7, size=9000)}).to_dummies().with_columns(age=rng.random(9000))
    with pytest.raises(hr.InputError, match=r"columns 'day_0', .*'day_6' are collinear") as raised:
        hr.QuantileRegressor(penalty="none").fit(days, rng.random(9000))
    assert "age" not in str(raised.value)


def test_any_memory_layout_gives_the_same_fit_and_stays_untouched():
    rng = np.random.default_rng(0)
    X = rng.integers(5, size=(60, 8)).astype(float)
    y = X[:, 0] + rng.standard_normal(60)
    expected = hr.QuantileRegressor().fit(X, y).coef_
    frozen = X.copy()
    frozen.flags.writeable = False
    for same in (
        frozen,
        np.repeat(X, 2, axis=1)[:, ::2],
        X[::-1].copy()[::-1],
        X.astype(">f4"),
        X.astype(np.int8),
        X.tolist(),
    ):
        np.testing.assert_allclose(hr.QuantileRegressor().fit(same, y[:, None]).coef_, expected, atol=1e-10)
    X[3, 3] = np.nan
    hr.QuantileRegressor(missing="impute").fit(X, y)
    assert np.isnan(X[3, 3])
    for gapped in (X, sparse.csr_array(X), np.ma.masked_equal(np.nan_to_num(X, nan=-1), -1)):
        with pytest.raises(hr.InputError, match=r"'x3' \(1\)"):
            hr.QuantileRegressor().fit(gapped, y)


def test_a_job_that_cannot_fit_is_refused_before_allocating():
    huge = np.broadcast_to(np.int8(1), (2_000_000, 1_000_000))
    with pytest.raises(hr.InputError, match=r"needs about 16,000\.0 GB.*use fewer rows"):
        hr.QuantileRegressor().fit(huge, np.arange(2_000_000.0))
