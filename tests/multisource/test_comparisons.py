"""Tests of equal effects across quantiles and across a text column's levels."""

import numpy as np
import polars as pl
import pytest

import hetreg as hr
from hetreg.simulate.features import numbered

QUARTILES = [0.25, 0.5, 0.75]


def fit(table, y, quantile=QUARTILES, **options):
    table = table.with_columns(source=np.arange(table.height) % 3)
    return hr.MultiSourceQuantileRegressor(quantile, source="source", n_jobs=1, **options).fit(table, y)


def test_an_effect_on_the_spread_differs_across_quantiles_and_a_shift_does_not(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (900, 10))
    model = fit(numbered("x", X), X[:, 1] + (1.2 + X[:, 0]) * rng.normal(size=900))
    adjusted = dict(model.compare_quantiles().select("term", "p_adjusted").rows())
    assert adjusted["x0"] < 1e-6 < 0.05 < adjusted["x1"]
    assert "other quantiles add x0 (" in model.finding()
    assert "differs across the quantiles for x0" in model.finding()
    model.save(tmp_path / "model")
    assert hr.load(tmp_path / "model").tables()["compare_quantiles"].equals(model.compare_quantiles())


@pytest.mark.parametrize("visits", [1, 5])
def test_null_p_values_are_near_uniform(visits):
    rng, patient, p_values = np.random.default_rng(1), np.arange(600) % (600 // visits), []
    for _ in range(50):
        table = pl.DataFrame({"dose": rng.normal(size=600), "stage": rng.choice(list("ABC"), 600)})[patient]
        y = table["dose"] + rng.normal(size=600)[patient] + 0.5 * rng.normal(size=600)
        model = fit(table, y, unpenalized=["dose", "stage"], cluster=patient)
        p_values.append([model.compare_quantiles()["p_value"][0], model.compare_levels()["p_value"][1]])
    assert np.mean(p_values, axis=0) == pytest.approx([0.52, 0.52], abs=0.12)
    assert np.mean(np.array(p_values) < 0.05) <= 0.09


def test_the_statistics_are_near_those_of_the_exact_fit():
    rng = np.random.default_rng(2)
    table = pl.DataFrame({"dose": rng.uniform(-1, 1, 9000), "stage": rng.choice(list("ABCD"), 9000)})
    y = 0.4 * (table["stage"] == "C").to_numpy() + (1 + 0.3 * table["dose"].to_numpy()) * rng.normal(size=9000)
    ours, exact = (
        fit(table, y, unpenalized=table.columns),
        hr.QuantileRegressor(QUARTILES, penalty="none").fit(table, y),
    )
    for tests in ("compare_levels", "compare_quantiles"):
        own, expected = (getattr(model, tests)().filter(pl.col("statistic") > 10) for model in (ours, exact))
        assert own.height > 1
        assert (own.columns, own["df"].to_list()) == (expected.columns, expected["df"].to_list())
        np.testing.assert_allclose(own["statistic"], expected["wald"], rtol=0.3)


def test_a_comparison_that_the_fit_cannot_make_says_what_to_do(model):
    with pytest.raises(hr.InputError, match="fit several"):
        model.compare_quantiles()
    with pytest.raises(hr.InputError, match="unpenalized"):
        model.compare_levels()
