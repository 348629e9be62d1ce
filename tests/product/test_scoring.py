"""`predict`, `expr` and `hetreg predict`."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import hetreg as hr


def test_every_form_of_rows_gives_the_same_predictions(regression):
    model, table = regression.model, regression.table
    expected, needed = model.predict(table), table.select(model.required_columns_[::-1])
    forms = [
        needed,
        needed.lazy(),
        needed.to_pandas(),
        needed.to_dicts(),
        needed.to_dict(as_series=False),
        table.drop("y").to_numpy(),
    ]
    for rows in forms:
        np.testing.assert_allclose(model.predict(rows), expected, atol=1e-12)
    np.testing.assert_allclose(model.predict(needed.row(5, named=True)), expected[5:6], atol=1e-12)
    assert model.predict([]).shape == model.predict(needed[:0]).shape == expected[:0].shape


def test_predictions_are_the_coefficients_applied(quantile):
    model, table = quantile.model, quantile.table
    assert "x7" not in model.required_columns_
    design = table.to_dummies("source", separator="=").select(model.terms_).to_numpy()
    np.testing.assert_allclose(model.predict(table), np.sort(design @ model.coef_.T + model.intercept_))


@pytest.mark.parametrize("form", [lambda table: table, pl.DataFrame.to_dicts], ids=["frame", "dicts"])
def test_rows_that_cannot_be_scored_are_named(regression, form):
    model, table, feature = regression.model, regression.table[:4], regression.feature
    label = "group" if model.kind == "subgroups" else "source"
    for rows, message in (
        (table.drop(feature), f"no column '{feature}'"),
        (table.with_columns(pl.Series(feature, [1.0, 2.0, None, 4.0])), f"'{feature}', row 3: the value is missing"),
        (table.with_columns(pl.Series(feature, ["1", "high", "3", "4"])), "row 2: 'high' is not a number"),
        (table.with_columns(pl.lit("Oslo").alias(label)), "'Oslo', which the model has not seen"),
        (table.with_columns(pl.lit(None).alias(label)), f"'{label}', row 1: the value is missing"),
    ):
        with pytest.raises(hr.InputError, match=message):
            model.predict(form(rows))
    with pytest.raises(hr.InputError, match="has 2 features, but predict is expecting"):
        model.predict(np.ones((1, 2)))


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_the_expression_equals_predict(regression, engine, tmp_path):
    pl.concat([regression.table] * 50).write_parquet(tmp_path / "rows.parquet", row_group_size=700)
    query = pl.scan_parquet(tmp_path / "rows.parquet").filter(pl.col("x0") > 0)
    scored = query.select(regression.model.expr()).collect(engine=engine)["prediction"]
    values = scored.struct.unnest().to_numpy() if scored.dtype == pl.Struct else scored.to_numpy()
    np.testing.assert_allclose(values, regression.model.predict(query), atol=1e-12)


def test_the_expression_is_null_for_rows_that_cannot_be_scored(regression):
    model, table, feature = regression.model, regression.table[:5], regression.feature
    label = "group" if model.kind == "subgroups" else "source"
    cells = table[feature].cast(pl.String).scatter([1, 2], [None, "high"])
    faulty = table.with_columns(cells, table[label].cast(pl.String).scatter(3, "Oslo"))
    scored = faulty.select(model.expr())["prediction"]
    assert scored.is_null().to_list() == [False, True, True, True, False]
    values = scored.struct.unnest().to_numpy() if scored.dtype == pl.Struct else scored.to_numpy()
    np.testing.assert_allclose(values[[0, 4]], model.predict(table)[[0, 4]])
    gapped = table.with_columns(table[feature].clone().scatter(1, None)).lazy()
    assert gapped.drop_nulls().filter(model.expr().is_not_null()).collect().height == 4
    with pytest.raises(pl.exceptions.ColumnNotFoundError):
        table.drop(feature).select(model.expr())


def test_a_model_without_effects_scores_every_row():
    table = pl.DataFrame({"^a$": [1.0, 2, 3, 4, 5], "a": 0.0, "y": [3.0, 1, 2, 9, 0]})
    empty, full = hr.QuantileRegressor(alpha=9).fit(table, "y"), hr.QuantileRegressor(alpha=0).fit(table, "y")
    assert table.select(empty.expr())["prediction"].to_list() == empty.predict(table).tolist() == [2] * 5
    np.testing.assert_allclose(table.lazy().select(full.expr()).collect()["prediction"], full.predict(table.lazy()))


def test_threads_share_a_model(regression):
    rows = regression.table.to_dicts()
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_allclose(
            np.concatenate(list(pool.map(regression.model.predict, rows))), regression.model.predict(rows)
        )


SERVICE = """
import os, sys
import hetreg
model = hetreg.load(sys.argv[1])
row = eval(sys.argv[2])
first = model.predict(row).tolist()
if hasattr(os, "fork"):
    if (child := os.fork()) == 0:
        os._exit(model.predict([row]).tolist() != first)
    assert os.waitpid(child, 0)[1] == 0
print({name.split(".")[0] for name in sys.modules if name[0] != "_"} - sys.stdlib_module_names, first, sep=";")
"""


def test_scoring_imports_numpy_alone_and_works_after_fork(regression, tmp_path):
    regression.model.save(tmp_path / "model")
    row = regression.table.row(0, named=True)
    done = subprocess.run(
        [sys.executable, "-c", SERVICE, tmp_path / "model", repr(row)], capture_output=True, text=True, check=True
    )
    modules, prediction = map(eval, done.stdout.split(";"))
    assert modules - {"sitecustomize", "cython_runtime"} == {"hetreg", "numpy"}
    assert prediction == regression.model.predict(row).tolist()


def test_the_command_scores_a_file_and_keeps_its_ids(regression, command):
    regression.model.save("model")
    table = regression.table.with_columns(patient=pl.int_range(pl.len()).cast(pl.String).str.zfill(4))
    table.select(table.columns[::-1]).write_csv("new.csv", separator=";", decimal_comma=True)
    command("predict", "model", "new.csv", "--out", "scores.parquet")
    scores = pl.read_parquet("scores.parquet")
    assert scores["patient"].equals(table["patient"])
    np.testing.assert_allclose(scores.drop("patient").to_numpy().squeeze(), regression.model.predict(table))
    assert "--force" in command("predict", "model", "new.csv", "--out", "scores.parquet", fails=True)
    assert "one of the inputs" in command("predict", "model", "new.csv", "--out", "new.csv", "--force", fails=True)


def test_the_command_names_a_bad_row_deep_in_a_file_and_writes_nothing(quantile, command, tmp_path):
    quantile.model.save("model")
    table = pl.concat([quantile.table] * 1000)
    table.with_columns(table["x1"].clone().scatter(140_000, None)).write_parquet("new.parquet", row_group_size=5000)
    assert "'x1', row 140001" in command("predict", "model", "new.parquet", "--out", "scores.csv", fails=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "new.parquet"]


def test_after_a_fit_to_an_array_other_names_are_read_by_position():
    X = np.random.default_rng(0).standard_normal((60, 4))
    model = hr.QuantileRegressor().fit(X, X[:, 1] - X[:, 2])
    for names in (["x1", "x2", "x3", "x4"], list("abcd")):
        np.testing.assert_allclose(model.predict(pl.DataFrame(X, schema=names)), model.predict(X))
    with pytest.raises(hr.InputError, match="fitted on an array"):
        model.predict(pl.DataFrame(X, schema=["x1", "x2", "x3", "x4"]).with_columns(y=0))


def test_rows_that_fit_would_drop_are_not_scored(regression):
    gapped = regression.table.with_columns(regression.table[regression.feature].clone().scatter([0, 70], None))
    model = regression.fit(gapped, missing="drop")
    assert model.score(gapped, "y") == model.score(gapped.drop_nulls().to_dicts(), "y")
    assert hr.cross_validate(model, gapped, "y", folds=2)["rows"].sum() == gapped.height - 2
    with pytest.raises(hr.InputError, match="not negative"):
        model.score(gapped, "y", -np.ones(gapped.height))
