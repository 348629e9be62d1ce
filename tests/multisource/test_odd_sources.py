"""Cohorts in other units, with a constant response, or beyond a detection limit."""

import numpy as np
import polars as pl
import pytest

import hetreg as hr
from tests.multisource.test_trust import first, fit, numbered


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 20))
    return X, 0.6 * X[:, 0] + rng.normal(size=1000), np.arange(1000)


def unexplained(model, X, y, sources):
    """In each source, the residuals' spread as a share of the response's."""
    residuals = y - model.predict(numbered("x", X).with_columns(source=np.arange(len(y)) % sources))
    return residuals.reshape(-1, sources).std(axis=0) / y.reshape(-1, sources).std(axis=0)


@pytest.mark.parametrize(("response", "column"), [(1e-3, 1), (0.05, 1), (1 / 2.54, 1), (17, 1), (1000, 1), (1, 100)])
def test_one_cohort_in_other_units_leaves_the_effect_to_the_others(rows, response, column):
    X, y, row = rows
    others = fit(numbered("x", X).with_columns(source=row % 5).filter(row % 5 != 2), y[row % 5 != 2])
    X[row % 5 == 2, 0] *= column
    y = np.where(row % 5 == 2, 7 + response * y, y)
    model = fit(X, y, sources=5)
    assert model.selected_ == others.selected_ == ["x0"]
    assert model.coef_[0] == pytest.approx(others.coef_[0], abs=0.005)
    assert "that is shared" in model.finding()
    assert "'2' may be in other units" in model.finding()
    assert model.sources()["weight"].to_list() == [1, 1, 0, 1, 1]
    own = model.by_source().row(2, named=True)
    assert 0 < own["lower"] < 0.6 * response / column < own["upper"]
    assert unexplained(model, X, y, 5).max() < 0.95


@pytest.mark.parametrize("unit", [1e-3, 17])
@pytest.mark.parametrize("unpenalized", [[], ["x0"]])
def test_two_cohorts_in_different_units_have_no_pooled_effect(rows, unit, unpenalized, tmp_path):
    X, y, row = rows
    y = np.where(row % 2, unit * y, y)
    model = fit(X, y, sources=2, unpenalized=unpenalized, specific=["x1"])
    assert [first(model)[name] for name in ("selected", "estimate", "lower", "p_value")] == [True, None, None, None]
    assert model.by_source()["estimate"].to_list() == pytest.approx([0.6, 0.6 * unit], rel=0.25)
    assert "other units" in model.finding()
    assert not any(words in model.finding() for words in ("that is shared", "nan"))
    model.save(tmp_path / "model")
    assert unexplained(hr.load(tmp_path / "model"), X, y, 2).max() < 0.95
    assert model.plot("forest").axes[0].get_title().startswith("x0")


@pytest.mark.parametrize("sources", [2, 5])
def test_a_constant_cohort_erases_no_effect_and_is_predicted_as_constant(rows, sources):
    X, y, row = rows
    model = fit(X, np.where(row % sources == 1, 7, y), sources=sources)
    assert model.selected_ == ["x0"]
    assert model.coef_[0] == pytest.approx(0.6, abs=0.12)
    assert "varies too little in '1'" in model.finding()
    assert (model.by_source()["estimate"][1], model.sources()["residual_scale"][1]) == (None, 0)
    np.testing.assert_allclose(model.predict(numbered("x", X).with_columns(source=1)), 7, atol=1e-6)


def test_uneven_noise_and_small_cohorts_are_not_taken_for_other_units():
    rng, source = np.random.default_rng(1), np.arange(600) % 30
    for noise in (np.ones(600), 0.2 + source % 3) * 10:
        X = rng.normal(size=(600, 3))
        assert "units" not in fit(X, 0.5 * X[:, 0] + noise * rng.normal(size=600), sources=30).finding()


def test_the_tail_of_a_skewed_response_costs_no_cohort_its_say():
    rng = np.random.default_rng(2)
    for X in rng.exponential(size=(10, 600, 2)):
        model = fit(X, X[:, 0] * rng.lognormal(0, 1.5, 600), 0.9, unpenalized=["x0"])
        assert model.sources()["weight"].min() > 0.6


@pytest.mark.parametrize("side", [1, -1])
def test_a_cohort_beyond_the_limit_has_no_intercept_and_no_say(rows, side):
    X, y, row = rows
    table, seen = numbered("x", X).with_columns(source=row % 4), row % 4 != 1
    y, limit = side * np.maximum(y - 9 * ~seen, -1), {"lower_limit" if side > 0 else "upper_limit": -side}
    model = fit(table, y, **limit)
    assert model.coef_[0] == pytest.approx(fit(table.filter(seen), y[seen], **limit).coef_[0], abs=0.02)
    assert model.sources().row(1) == ("1", 250, None, None, 0)
    assert "In '1' the fit lies beyond the detection limit" in model.finding()
    assert "units" not in model.finding()
    assert (side * model.predict(table.filter(pl.col("source") == 1)) <= -1).all()
