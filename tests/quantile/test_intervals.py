"""Intervals and tests from sign scores: beside quantreg's rank tests, and where the density is hard to estimate."""

from itertools import product

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import hetreg as hr

ENGEL, ROWS = sm.datasets.engel.load_pandas().data, np.arange(235)
HARD_NOISES = {
    "a long tail": (0.9, lambda rng, X: rng.lognormal(size=len(X))),
    "a short tail": (0.1, lambda rng, X: rng.lognormal(size=len(X))),
    "no variance": (0.9, lambda rng, X: rng.standard_cauchy(len(X))),
    "two modes": (0.5, lambda rng, X: rng.normal(rng.choice([-2, 2], len(X)))),
    "uneven": (0.5, lambda rng, X: np.exp(X[:, 0]) * rng.standard_normal(len(X))),
}


def plain(quantile=0.5, **options):
    return hr.QuantileRegressor(quantile, penalty="none", **options)


def test_intervals_are_near_quantregs_by_rank_inversion():
    table = plain(0.75).fit(ENGEL.assign(wave=np.cos(ROWS)), "foodexp").coefficients()
    # summary(rq(foodexp ~ income + wave, .75), se = "rank", alpha = .05, iid = FALSE)
    theirs = np.array([[16.12288, 130.02859], [0.5602134, 0.7140306], [-18.07144, 14.12540]])
    assert (abs(table.select("lower", "upper").to_numpy() - theirs) < 0.1 * np.diff(theirs)).all()


def test_levels_are_tested_as_by_quantregs_rank_scores():
    letters = np.array(list("abcd"))
    tests = plain(0.75).fit(ENGEL.assign(g=letters[ROWS % 4], h=letters[ROWS // 60]), "foodexp").compare_levels()
    # anova(rq(foodexp ~ income + h, .75), rq(foodexp ~ income + g + h, .75), test = "rank", score = "tau", iid = FALSE)
    np.testing.assert_allclose(tests["statistic"], [0.4567953, 0.7397142], rtol=0.03)


def test_quantiles_are_compared_as_quantreg_does(tmp_path):
    data = ENGEL.assign(wave=np.cos(ROWS))
    plain([0.25, 0.5, 0.75]).fit(data, "foodexp").save(tmp_path / "m.hetreg")
    tests = hr.load(tmp_path / "m.hetreg").compare_quantiles()
    # anova(rq(foodexp ~ income + wave, c(.25, .5, .75)), se = "ker"), with joint = FALSE and TRUE
    theirs = np.array([10.2687617, 0.0921433, 5.2253941])
    np.testing.assert_allclose(tests["wald"], theirs, rtol=1e-5)
    np.testing.assert_allclose(tests["statistic"], theirs, rtol=0.3)
    np.testing.assert_allclose(tests["p_value"], stats.f.sf(tests["statistic"], tests["df"], tests["df_residual"]))
    with pytest.raises(hr.InputError, match="several"):
        plain().fit(data, "foodexp").compare_quantiles()


@pytest.mark.parametrize("noise", HARD_NOISES)
def test_p_values_hold_in_small_samples(noise):
    rng, (quantile, draw) = np.random.default_rng(0), HARD_NOISES[noise]
    tables = [plain(quantile).fit(X, draw(rng, X)).coefficients()[1:] for X in rng.standard_normal((150, 150, 4))]
    assert 0.01 < (pl.concat(tables)["p_value"] < 0.05).mean() < 0.06


@pytest.mark.parametrize("noise", ["a long tail", "two modes"])
def test_the_test_of_levels_holds_in_small_samples(noise):
    rng, (quantile, draw) = np.random.default_rng(0), HARD_NOISES[noise]
    table = pl.DataFrame({name: rng.choice(list("ABCDEF"), 300) for name in ("site", "arm")})
    tests = pl.concat(plain(quantile).fit(table, draw(rng, table)).compare_levels() for _ in range(150))
    assert 0.005 < (tests["p_value"] < 0.05).mean() < 0.075


@given(st.integers(0, 10_000), st.sampled_from([0.25, 0.5, 0.8]), st.floats(0.5, 0.995))
def test_an_interval_leaves_out_zero_just_if_the_p_value_is_small(seed, quantile, level):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.standard_normal((120, 3)), rng.random(120) < 0.3]
    table = plain(quantile).fit(X, 0.2 * X.sum(axis=1) + rng.exponential(size=120)).coefficients(level)
    assert ((table["lower"] > 0) | (table["upper"] < 0)).to_list() == (table["p_value"] < 1 - level).to_list()


def test_a_saved_model_gives_the_same_intervals_at_any_level(tmp_path):
    model = plain(0.75).fit(ENGEL, "foodexp")
    model.save(tmp_path / "m.hetreg")
    assert hr.load(tmp_path / "m.hetreg").coefficients(0.8).equals(model.coefficients(0.8))
    assert (model.coefficients(0.8)["upper"] < model.coefficients()["upper"]).all()


def test_an_effect_that_a_row_or_two_carry_is_never_significant():
    rng = np.random.default_rng(0)
    for count, rows in product([1, 2], [100, 1000, 10_000]):
        X = np.c_[rng.standard_normal(rows), np.arange(rows) < count]
        p_value = plain().fit(X, 5 * X[:, 1] + rng.standard_normal(rows)).coefficients()["p_value"][2]
        assert p_value is None or (rows > 100 and p_value > 0.2)


@pytest.mark.parametrize(("shift", "step"), [(-0.03, 0), (0.03, 1)])
def test_a_ratings_interval_holds_the_step_of_its_exact_median(shift, step):
    """The second arm's median lies at the very edge of a step, so samples fall on either side."""
    rng, arm = np.random.default_rng(0), np.arange(600) % 2
    fits = (plain().fit(arm[:, None], np.round(arm * (0.5 + shift) + rng.standard_normal(600))) for _ in range(60))
    table = pl.concat(fit.coefficients()[1] for fit in fits)
    assert (table["estimate"].round() != step).mean() > 0.2
    assert ((table["lower"] <= step + 1e-9) & (table["upper"] >= step - 1e-9)).mean() >= 0.95


def test_no_p_value_is_zero():
    x, noise = np.random.default_rng(0).standard_normal((2, 6000))
    assert plain().fit(x[:, None], 3 * x + noise).coefficients()["p_value"][1] == 1e-300


def test_an_interval_that_the_rows_cannot_close_is_open_and_can_be_drawn(tmp_path):
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(3), 20)
    model = plain([0.4, 0.6], cluster=ids).fit(rng.standard_normal((60, 1)), 3 * ids + rng.standard_normal(60))
    assert np.isinf(model.coefficients()["upper"].to_numpy()).any()
    model.report(tmp_path / "report.html")
