"""Selection, tuning, priors and inference."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression
from sklearn.linear_model import QuantileRegressor as SklearnQuantileRegressor
from sklearn.metrics import d2_pinball_score

import hetreg as hr
from tests.reference import quantile as reference


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((150, 200))
    return X, X[:, :6] @ [2, -1.5, 1, 0.5, 0.4, 0.3] + rng.standard_t(3, 150)


def test_the_lasso_has_scikit_learns_objective(data):
    ours = hr.QuantileRegressor(0.3, penalty="lasso", alpha=0.05, standardize=False).fit(*data)
    theirs = SklearnQuantileRegressor(quantile=0.3, alpha=0.05).fit(*data)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-8)
    assert ours.score(*data) == pytest.approx(d2_pinball_score(data[1], theirs.predict(data[0]), alpha=0.3))


@pytest.mark.parametrize("penalty", ["scad", "mcp"])
def test_concave_penalties_reach_the_oracle_on_strong_effects(penalty):
    rng = np.random.default_rng(2)
    X = rng.standard_normal((200, 100))
    y = X[:, :3] @ [3, -3, 2] + rng.standard_normal(200)
    model = hr.QuantileRegressor(0.7, penalty=penalty, alpha=0.13).fit(X, y)
    assert model.selected_ == ["x0", "x1", "x2"]
    np.testing.assert_allclose(model.coef_[:3], reference.solve(X[:, :3], y, 0.7, 0.0)[1], atol=1e-8)


@pytest.mark.parametrize(
    "option",
    [
        {"quantile": 0.8},
        {"penalty": "mcp"},
        {"penalty": "lasso"},
        {"alpha": "cv"},
        {"alpha": "hbic"},
        {"alpha": 0.03},
        {"null_entries": 20},
        {"unpenalized": [77]},
        {"penalty_factor": {"x0": 50}},
        {"standardize": False},
        {"solver": "cd"},
        {"prior": [30, 40, 50], "prior_weight": 0.5},
    ],
    ids=str,
)
def test_each_option_changes_the_fit(data, option):
    # SCAD gives one fit over a range of levels, so the rules for alpha are told apart on a generous lasso.
    base = {"penalty": "lasso", "null_entries": 20} if "alpha" in option else {}
    plain, changed = hr.QuantileRegressor(**base).fit(*data), hr.QuantileRegressor(**base, **option).fit(*data)
    assert np.abs(changed.coef_ - plain.coef_).max() > 1e-6


@pytest.mark.parametrize("alpha", ["select", "cv", "hbic"])
def test_units_and_threads_do_not_change_the_fit(data, alpha):
    X, y = data
    units = 10 ** np.linspace(-4, 4, 200)
    options = {"quantile": 0.7, "alpha": alpha, "prior": [0, 3, 50]}
    plain = hr.QuantileRegressor(**options, n_jobs=1).fit(X, y)
    np.testing.assert_array_equal(hr.QuantileRegressor(**options, n_jobs=3).fit(X, y).coef_, plain.coef_)
    scaled = hr.QuantileRegressor(**options).fit((X + 7) * units, 1e-8 * (y - 40))
    assert {"x0", "x1"} <= set(plain.selected_)
    np.testing.assert_allclose(scaled.coef_ * units * 1e8, plain.coef_, atol=1e-7)


@pytest.mark.parametrize(("rows", "columns", "entries"), [(100, 500, 2), (100, 500, 6), (3000, 40, 2)])
def test_the_stated_number_of_null_columns_enters(rows, columns, entries):
    rng = np.random.default_rng(0)
    model = hr.QuantileRegressor(penalty="lasso", null_entries=entries)
    sizes = [
        len(model.fit(rng.standard_normal((rows, columns)), rng.standard_normal(rows)).selected_) for _ in range(80)
    ]
    assert np.mean(sizes) == pytest.approx(entries, rel=0.3)


def test_scad_needs_the_lassos_evidence_under_a_strict_number_of_null_entries():
    rng = np.random.default_rng(0)
    X, noise = rng.standard_normal((200, 60)), rng.standard_normal(200)
    scad, lasso = (
        [hr.QuantileRegressor(penalty=penalty, null_entries=0.01).fit(X, noise + b * X[:, 0]).selected_ for b in sizes]
        for sizes in [np.linspace(0.1, 0.7, 13)]
        for penalty in ("scad", "lasso")
    )
    assert scad == lasso
    assert (scad[0], scad[-1]) == ([], ["x0"])


def test_only_the_folds_depend_on_the_seed(data):
    def criteria(alpha, seed):
        return hr.QuantileRegressor(alpha=alpha, random_state=seed).fit(*data).tables()["tuning"]

    assert criteria("select", 0).equals(criteria("select", 5))
    assert not criteria("cv", 0).equals(criteria("cv", 5))


def test_effects_and_models_are_the_same_prior(data):
    X, y = data
    effects = {"x0": 2.0, "x3": 0.5, "x5": 0.3}
    earlier = LinearRegression(fit_intercept=False).fit(np.eye(200), [effects.get(f"x{j}", 0) for j in range(200)])
    by_model = hr.QuantileRegressor(prior=earlier, prior_weight=0.4)
    by_effects = hr.QuantileRegressor(prior=effects | {"absent": 1.0}, prior_weight=0.4).fit(X, y)
    np.testing.assert_allclose(by_model.fit(X, y).coef_, by_effects.coef_, atol=1e-7)
    assert "1 of the prior's 4 names match no column: 'absent'" in by_effects.describe()


def test_cross_validation_does_not_leak_through_the_prior():
    rng, shares = np.random.default_rng(0), []
    for _ in range(8):
        X, y = rng.standard_normal((100, 60)), rng.standard_normal(100)
        tuning = hr.QuantileRegressor(alpha="cv", prior=range(40), prior_weight=0.75).fit(X, y).tables()["tuning"]
        shares.append(np.exp(tuning["criterion"].min()) / (np.abs(y - np.median(y)).mean() / 2))
    # On their own rows, forty free noise columns have 0.7 of a constant's loss; held-out rows must not show that.
    assert np.mean(shares) > 1


def test_cross_validation_goes_on_until_the_best_level_is_inside_its_grid():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 80))
    y = X[:, :40].sum(axis=1) + 0.05 * rng.standard_normal(400)
    model = hr.QuantileRegressor(penalty="lasso", alpha="cv").fit(X, y)
    tried = model.tables()["tuning"]["alpha"]
    assert tried.min() < model.alpha_ < tried.max() / 5
    halves = hr.QuantileRegressor(penalty="lasso", alpha="cv", folds=2).fit(X, y)
    assert halves.tables()["tuning"]["criterion"].min() > model.tables()["tuning"]["criterion"].min()


def test_several_quantiles_match_single_fits_and_never_cross(data):
    X, y = data
    model = hr.QuantileRegressor([0.6, 0.4, 0.5]).fit(X, y)
    np.testing.assert_array_equal(model.coef_[0], hr.QuantileRegressor(0.6).fit(X, y).coef_)
    assert model.alpha_.shape == model.intercept_.shape == model.duality_gap_.shape == (3,)
    raw, predictions = 5 * X @ model.coef_.T + model.intercept_, model.predict(5 * X)
    assert (raw[:, 1] > raw[:, 2]).any()
    np.testing.assert_allclose(predictions[:, [1, 2, 0]], np.sort(raw), atol=1e-10)


def test_engel_matches_quantreg():
    engel = sm.datasets.engel.load_pandas().data
    model = hr.QuantileRegressor([0.1, 0.5, 0.9], penalty="none").fit(engel, "foodexp")
    income = model.coefficients().filter(term="income")
    np.testing.assert_allclose(income["estimate"], [0.40177, 0.56018, 0.68630], atol=1e-5)
    # summary(rq(foodexp ~ income, tau), se = "ker") in quantreg 5.94
    np.testing.assert_allclose(income["std_error"], [0.039897, 0.037317, 0.02796], atol=1e-5)
    assert "Powell" in model.describe()


def test_intervals_cover_under_unequal_variances_and_weights():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        X = rng.uniform(1, 3, (500, 2))
        model = hr.QuantileRegressor(0.8, penalty="none").fit(
            X, X[:, 0] * rng.standard_normal(500), rng.uniform(0.2, 2, 500)
        )
        rows = model.coefficients(0.9)
        covered.append((rows["lower"].to_numpy() < [0, 0.8416, 0]) & (rows["upper"].to_numpy() > [0, 0.8416, 0]))
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.91, atol=0.06)


def test_twins_are_listed_beside_the_column_that_is_kept(data):
    X, y = data
    frame = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "copy": X[:, 0], "mirror": 5 - 2 * X[:, 0], "flat": 1.0, "y": y})
    model = hr.QuantileRegressor().fit(frame, "y")
    assert model.coefficients().filter(term="a")["twins"].to_list() == [["copy", "mirror"]]
    assert "with one value, so without effect: 'flat'" in model.describe()
    assert hr.QuantileRegressor(prior=["mirror"]).fit(frame, "y").selected_ == ["b", "mirror"]


def test_a_path_keeps_the_order_given_and_starts_empty(data):
    path = hr.quantile_path(*data, 0.5, alphas=[0.02, 0.2, 0.05], penalty="scad")
    for index, alpha in enumerate(path.alphas):
        np.testing.assert_allclose(path.coef(index), hr.QuantileRegressor(alpha=alpha).fit(*data).coef_, atol=1e-8)
    automatic = hr.quantile_path(*data, alphas=30)
    assert not automatic.coef(0).any()
    assert automatic.coef(1).any()
    assert automatic.plot().axes[0].get_legend().get_texts()[0].get_text() == "x0"


@given(
    st.integers(0, 2**32),
    st.sampled_from([2, 3, 7, 40]),
    st.sampled_from([1, 3, 300]),
    st.sampled_from([1e-90, 1e-8, 1, 1e8, 1e90]),
    st.sampled_from([1e-90, 1, 1e90]),
    st.sampled_from(["select", "cv", "hbic", 0.0, 1e150]),
    st.sampled_from(["auto", "auto", "cd"]),
)
def test_degenerate_data_gives_a_finite_fit(seed, rows, columns, y_unit, x_unit, alpha, solver):
    rng = np.random.default_rng(seed)
    X = rng.choice([0, 0, 0, 1, 1e-9, 1e6], (rows, columns)) * x_unit
    y = rng.choice([0, 0, 0, 0, 1, -1e7][: rng.integers(1, 7)], rows) * y_unit
    prior = [0] if seed % 2 else None
    model = hr.QuantileRegressor([0.01, 0.5], alpha=alpha, prior=prior, solver=solver).fit(
        X, y, rng.choice([1e-6, 1, 1e6], rows)
    )
    assert np.isfinite(model.predict(X)).all()
    assert "nan" not in model.describe()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"quantile": 80}, "between 0 and 1"),
        ({"quantile": [0.5, 0.5]}, "different levels"),
        ({"alpha": "aic"}, "'select', 'cv', 'hbic' or a number"),
        ({"alpha": float("nan")}, "alpha must be"),
        ({"penalty": "ridge"}, "'scad', 'mcp'"),
        ({"penalty": "none"}, "200 unpenalised columns need more than 150"),
        ({"penalty_factor": [1, 2]}, "list 200 numbers"),
        ({"prior": ["rs1", "rs2"]}, "none of the prior's 2 names"),
        ({"prior": [200]}, "no column 200"),
        ({"prior": range(100)}, "too many"),
        ({"prior": "gwas.txt"}, "read_prior"),
        ({"prior": {"x1": np.inf}}, "'x1' is not a finite"),
        ({"prior_weight": 2}, "from 0 to 1"),
        ({"unpenalized": ["X3"]}, "did you mean 'x3'"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
    ids=str,
)
def test_bad_options_are_named(data, option, message):
    with pytest.raises(hr.InputError, match=message):
        hr.QuantileRegressor(**option).fit(*data)


def test_columns_and_terms_may_be_named_in_every_way(data, tmp_path):
    X, y = data
    assert "x0" not in hr.QuantileRegressor(unpenalized=0).fit(X, y).selected_
    assert "x0" not in hr.QuantileRegressor(penalty_factor=pd.Series({"x5": 1, "x0": 1e6})).fit(X, y).selected_
    frame = pl.DataFrame({"g": np.where(X[:, 0] > 0, "b", "a"), "x": X[:, 1], "y": y})
    assert hr.QuantileRegressor(prior=pd.Series(["g=b", "X"])).fit(frame, "y").settings_["prior"] == ["g=b", "x"]
    assert hr.QuantileRegressor(unpenalized=["g=b"]).fit(frame, "y").selected_ == ["x"]
    hr.QuantileRegressor(penalty_factor={0: 1e6}).fit(X, y).save(tmp_path / "model")
    assert "x0" not in hr.load(tmp_path / "model").fit(X, y).selected_


def test_intervals_are_withheld_far_out_in_a_tail(data):
    model = hr.QuantileRegressor([0.5, 0.99], penalty="none").fit(data[0][:, :2], data[1])
    assert model.coefficients()["p_value"].is_null().to_list() == [False] * 3 + [True] * 3
    assert "withheld" in model.describe()


def test_a_rare_variant_that_lowers_the_trait_is_found_in_the_upper_tail():
    rng = np.random.default_rng(0)
    X = rng.binomial(2, 0.3, (1000, 500)).astype(float)
    X[:, 0] = np.arange(1000) < 25
    y = -4 * X[:, 0] + rng.standard_normal(1000)
    assert "x0" not in hr.QuantileRegressor(0.9, penalty="lasso").fit(X, y).selected_
    assert hr.QuantileRegressor(0.9).fit(X, y).coef_[0] == pytest.approx(-4, abs=1)


def test_the_command_takes_the_number_of_null_entries(command):
    study = hr.simulate.prior_study("heteroscedastic", p=100)
    study.table.write_csv("study.csv")
    sizes = []
    for entries in (0.05, 20):
        words = f"--response y --null-entries {entries} --no-fine-map --no-figures --out run{entries}"
        command("quantile", "study.csv", *words.split())
        selected = hr.load(f"run{entries}/model.hetreg").selected_
        assert selected == hr.QuantileRegressor(null_entries=entries).fit(study.table, "y").selected_
        sizes.append(len(selected))
    assert sizes[0] + 5 < sizes[1]
