"""`Matrix` against a plain array, whatever the storage."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import hetreg as hr
from hetreg.data.collinearity import require_independent
from hetreg.data.inputs import prepare


def sites(rows=600, levels=30):
    rng = np.random.default_rng(0)
    site, sex = rng.permutation(rows) % levels, rng.integers(2, size=rows)
    columns = {"a": rng.random(rows), "site": [f"s{code:03}" for code in site], "sex": np.array(["f", "m"])[sex]}
    table = pl.DataFrame(columns | {"b": rng.random(rows), "y": rng.random(rows)})
    return table, np.column_stack([table["a"], np.eye(levels)[site, 1:], sex, table["b"]])


def test_many_levels_stay_sparse_and_subsets_equal_those_of_an_array():
    table, expected = sites()
    X = prepare(table, "y").X
    assert [sparse.issparse(part) for part in X.parts] == [False, True]
    np.testing.assert_array_equal(X.dense(), expected)
    rng = np.random.default_rng(1)
    for count in (0, 1, 2, 5, 40):
        terms, rows = rng.integers(expected.shape[1], size=count), rng.integers(600, size=50)
        np.testing.assert_array_equal(X.take_terms(terms).take_rows(rows).dense(), expected[rows][:, terms])


def test_gaps_in_sparse_columns_are_named_or_take_the_mean():
    table, expected = sites()
    table[[3, 4], "site"] = None
    with pytest.raises(hr.InputError, match=r"in 1 column: 'site' \(2\)"):
        prepare(table, "y")
    gapped = expected.copy()
    gapped[3:5, 1:30] = np.nan
    expected[3:5, 1:30] = np.nanmean(gapped[:, 1:30], axis=0)
    for given in (table.drop("y"), sparse.csr_array(gapped), gapped):
        data = prepare(given, table["y"], missing="impute", sparse=True)
        np.testing.assert_allclose(data.X.dense(), expected)
        np.testing.assert_allclose(list(data.schema.fills.values()), expected.mean(axis=0))


def test_collinear_terms_are_named_without_expanding_the_indicators():
    table, _ = sites()
    data = prepare(table.with_columns(batch=0.1), "y")
    require_independent(data.X, data.schema.terms)
    data = prepare(table.with_columns(north=pl.col("site").is_in(["s004", "s017"])), "y")
    with pytest.raises(hr.InputError, match="columns 'site=s004', 'site=s017', 'north' are collinear"):
        require_independent(data.X, data.schema.terms)


def test_genotypes_are_the_first_terms_and_missing_calls_take_the_mean(tmp_path):
    from bed_reader import to_bed

    table, covariates = sites()
    calls = np.random.default_rng(2).choice([0, 1, 2, np.nan], (600, 7))
    to_bed(tmp_path / "g.bed", calls)
    panel = hr.read_plink(tmp_path / "g")
    panel = panel.join(table.with_columns(panel.samples["IID"], cohort=pl.lit("x")), covariates=table.columns[:4])
    data = prepare(panel, "y", labels=["cohort"], sparse=True)
    expected = np.column_stack([np.where(np.isnan(calls), np.nanmean(calls, axis=0), calls), covariates])
    assert (data.X.variant_count, len(data.schema.terms), list(data.labels)) == (7, expected.shape[1], ["cohort"])
    np.testing.assert_allclose(data.X.dense([9, 3, 7, 0]), expected[:, [9, 3, 7, 0]])
