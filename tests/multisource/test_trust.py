"""Error rates on what clinical tables hold: few candidates, uneven noise, clusters, ties, limits and odd cohorts."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import QuantileRegressor

import hetreg as hr
from hetreg.simulate.features import numbered


def fit(X, y, quantile=0.5, sources=3, weights=None, **options):
    table = X if isinstance(X, pl.DataFrame) else numbered("x", X).with_columns(source=np.arange(len(y)) % sources)
    return hr.MultiSourceQuantileRegressor(quantile, source="source", n_jobs=1, **options).fit(table, y, weights)


def first(model):
    return model.coefficients().row(0, named=True)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_null_candidates_on_a_short_list_of_real_ones_stay_out(rng):
    picks = []
    for X in rng.normal(size=(40, 400, 10)):
        picks.append(fit(X, X[:, :7].sum(axis=1) * 0.17 + rng.normal(size=400)).coefficients()["selected"])
    assert np.mean(picks, axis=0)[:7].mean() > 0.7
    assert np.mean(picks, axis=0)[7:].mean() < 0.12


def test_noise_that_grows_with_skewed_columns_gives_no_sure_effect(rng):
    sure = []
    for X in rng.exponential(size=(40, 300, 8)):
        y = np.exp(0.8 * X[:, :3].sum(axis=1)) * rng.normal(size=300)
        sure.append(fit(X, y).coefficients()["probability"].max() > 0.95)
    assert sum(sure) <= 1


def test_intervals_hold_effects_that_hide_each_other(rng):
    covered, effects = [], np.array([0.25, -0.25] * 2)
    for _ in range(90):
        X = rng.normal(size=(400, 40)) + 1.1 * rng.normal(size=(400, 10)).repeat(4, axis=1)
        X /= X.std(axis=0)
        rows = fit(X, X[:, [0, 1, 4, 5]] @ effects + rng.normal(size=400)).coefficients()[[0, 1, 4, 5]]
        covered.append((rows["lower"].to_numpy() <= effects) & (effects <= rows["upper"].to_numpy()))
    assert np.mean(covered) >= 0.88


def test_clusters_keep_null_columns_out_and_widen_intervals(rng):
    patient, picks, covered = np.arange(150).repeat(6), [], []
    for _ in range(15):
        X = rng.normal(size=(150, 30))[patient]
        y = X[:, 1] + rng.normal(size=150)[patient] + 0.3 * rng.normal(size=900)
        models = [fit(X, y, unpenalized=["x0"], cluster=cluster) for cluster in (patient, None)]
        assert "x1" in models[0].selected_
        picks.append([len(model.selected_) - 1 for model in models])
        covered.append(first(models[0])["lower"] < 0 < first(models[0])["upper"])
    assert np.mean(picks, axis=0)[0] < 0.3 < 3 < np.mean(picks, axis=0)[1]
    assert np.mean(covered) > 0.8


def test_weights_give_the_weighted_linear_program(rng):
    X, older = rng.normal(size=(1500, 3)), rng.random(1500) < 0.5
    y, weights = X[:, 0] * (1 + older) + 0.5 * rng.normal(size=1500), 1 + 7.0 * older
    exact = QuantileRegressor(alpha=0).fit(X[:, :1], y, weights).coef_[0]
    weighted = fit(X, y, weights=weights)
    assert weighted.coef_[0] == pytest.approx(exact, abs=0.04)
    assert weighted.coef_[0] > fit(X, y).coef_[0] + 0.3
    np.testing.assert_allclose(fit(X, y, weights=1e6 * weights).coef_, weighted.coef_, atol=1e-9)


@pytest.mark.parametrize("method", ["search", "cavi"])
def test_an_unpenalised_exposure_stays_in_with_a_p_value(rng, method):
    X = rng.normal(size=(600, 20))
    X[:, 7] += X[:, 3]
    model = fit(X, X[:, 3] + rng.normal(size=600), unpenalized=["x7"], method=method)
    exposure = first(model)
    assert (exposure["term"], exposure["selected"], model.selected_) == ("x7", True, ["x3"])
    assert exposure["lower"] < 0 < exposure["upper"]
    bounds = model.coefficients(1 - exposure["p_value"]).select("lower", "upper").row(0)
    assert min(map(abs, bounds)) < 1e-9
    assert (model.coefficients()["p_value"].count(), exposure["probability"]) == (1, None)


@pytest.mark.parametrize(("share", "side"), [(0.4, 1), (0.6, 1), (0.4, -1)])
def test_a_detection_limit_does_not_flatten_the_slope(rng, share, side):
    slopes = []
    for X in rng.normal(size=(8, 800, 5)):
        latent = X[:, 0] + rng.normal(size=800)
        limit = np.quantile(latent, share)
        y, named = side * np.maximum(latent, limit), {"lower_limit" if side > 0 else "upper_limit": side * limit}
        slopes.append([fit(X, y, **named).coef_[0], fit(X, y).coef_[0]])
    censored, plain = side * np.mean(slopes, axis=0)
    assert censored == pytest.approx(1, abs=0.08)
    assert plain < 0.75


def test_a_median_that_is_always_zero_has_no_effect_and_says_why(rng):
    X = rng.uniform(-1, 1, (4000, 3))
    model = fit(X, (rng.random(4000) < 0.25 + 0.07 * X.sum(axis=1)) * rng.integers(1, 20, 4000))
    assert model.selected_ == []
    assert model.coefficients()["probability"].max() < 0.5
    assert "of the responses tie at 0" in model.finding()
    assert model.influence("source")["p_nominal"].count() == 0


def test_a_median_that_moves_among_ties_is_found(rng):
    X = 1.0 * (rng.random((1500, 5)) < 0.2)
    model = fit(X, 3.0 * (rng.random(1500) < 0.25 + 0.5 * X[:, 0]))
    assert model.selected_ == ["x0"]
    assert model.coef_[0] == pytest.approx(3, abs=0.05)


def test_the_level_that_sorts_first_can_be_the_odd_one(rng):
    site = rng.choice(list("ABCDEF"), 600)
    table = pl.DataFrame({"site": site, "source": np.arange(600) % 2})
    assert fit(table, (site == "A") + rng.normal(size=600)).selected_ == ["site=A"]


def test_a_far_value_is_named_and_flagged(rng):
    X = rng.uniform(20, 80, (300, 2))
    y = 0.5 * X[:, 0] + 10 * rng.normal(size=300)
    X[17, 0] = 7777
    model = fit(X, y)
    assert "7777" in model.finding()
    assert model.influence()["flagged"][17]


def test_the_tails_of_an_overfitted_model_hold_for_new_rows(rng):
    inside, effects = [], rng.normal(size=100) * 0.15
    for X in rng.normal(size=(6, 1200, 100)):
        table, y = numbered("x", X).with_columns(source=np.arange(1200) % 2), X @ effects + rng.normal(size=1200)
        low, high = fit(table[:150], y[:150], [0.05, 0.95]).predict(table[150:]).T
        inside.append(np.mean((low < y[150:]) & (y[150:] < high)))
    assert 0.87 < np.mean(inside) < 0.95


def test_a_precise_cohort_that_agrees_keeps_its_weight(rng):
    X = rng.normal(size=(900, 5))
    model = fit(X, X[:, 0] + rng.normal(size=900) * np.where(np.arange(900) % 3, 2, 0.1))
    assert model.sources()["weight"].to_list() == [1, 1, 1]
    assert first(model)["upper"] - first(model)["lower"] < 0.04


def test_an_effect_of_one_cohort_is_not_called_shared(rng):
    X, source = rng.normal(size=(900, 10)), np.arange(900) % 3
    y = X[:, 0] * (source == 1) + X[:, 1] + rng.normal(size=900)
    model = fit(X, y)
    assert model.coefficients()["p_heterogeneity"][0] < 1e-6
    assert "shared across 3 sources: x1 (" in model.finding()
    assert "differs between sources: x0 (" in model.finding()
    exact = [QuantileRegressor(alpha=0).fit(X[source == k, :2], y[source == k]).coef_ for k in range(3)]
    np.testing.assert_allclose(model.by_source()["estimate"], np.transpose(exact).ravel(), atol=0.1)


def test_the_test_of_heterogeneity_keeps_its_level_under_uneven_noise(rng):
    p_values = []
    for X in rng.normal(size=(40, 450, 5)):
        y = X.sum(axis=1) + rng.standard_t(3, 450) * np.exp(0.5 * X[:, 0]) * (1 + np.arange(450) % 3)
        p_values += fit(X, y).coefficients()["p_heterogeneity"].drop_nulls().to_list()
    assert 0.005 <= np.mean(np.array(p_values) < 0.05) <= 0.08


def test_an_unseen_cohort_is_predicted_on_request(rng, tmp_path):
    source, X = np.arange(4000) % 40, rng.normal(size=(4000, 3))
    y = X[:, 0] + rng.normal(1, 0.3, 40)[source] * X[:, 1] + 2 * rng.normal(size=40)[source] + rng.normal(size=4000)
    table = numbered("x", X).with_columns(source=source)
    model = fit(table, y, [0.1, 0.9], specific=["x1"], unseen_source="pool")
    np.testing.assert_array_equal(model.predict(table), fit(table, y, [0.1, 0.9], specific=["x1"]).predict(table))
    model.save(tmp_path / "model")
    low, high = hr.load(tmp_path / "model").predict(table.with_columns(source=99)).T
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.8, abs=0.03)
    with pytest.raises(hr.InputError, match="missing"):
        model.predict(table.with_columns(source=None))


def test_each_cohort_can_be_left_out_in_turn(rng):
    X, source = rng.normal(size=(800, 5)), np.arange(800) % 4
    table, y = (
        numbered("x", X).with_columns(source=source),
        X[:, 0] * np.where(source == 3, -2, 2) + rng.normal(size=800),
    )
    scores = hr.cross_validate(hr.MultiSourceQuantileRegressor(source="source"), table, y, folds="source")
    assert scores.select("fold", "rows").rows() == [(label, 200) for label in "0123"]
    assert scores["score"][3] < 0 < 0.3 < scores["score"][:3].min()


def test_a_confounder_too_weak_to_be_selected_is_adjusted_for(rng):
    rows, sparse = [], []
    for X in rng.normal(size=(60, 500, 10)):
        X[:, 1] = 0.9 * X[:, 0] + 0.25 * X[:, 1]
        model = fit(X, 0.2 * X[:, 1] + rng.normal(size=500), unpenalized=["x0"])
        rows.append(model.coefficients().head(1))
        sparse.append(model.coef_[0])
    assert "adjusted for 'x1'" in model.describe() or model.selected_ == ["x1"]
    assert abs(pl.concat(rows)["estimate"].mean()) < 0.06 < 0.12 < np.mean(sparse)
    assert (pl.concat(rows)["p_value"] < 0.05).sum() <= 6


def test_errors_are_as_large_as_the_estimates_scatter_when_patients_have_their_own_slopes(rng):
    patient, rows = np.arange(600) % 60, []
    for X in rng.normal(size=(60, 600, 2)):
        y = X[:, 0] * rng.normal(size=60)[patient] + 0.5 * rng.normal(size=600)
        rows.append(fit(X, y, unpenalized=["x0"], cluster=patient).coefficients().head(1))
    rows = pl.concat(rows)
    assert (rows["upper"] - rows["lower"]).mean() / 4 == pytest.approx(rows["estimate"].std(), rel=0.25)


def test_an_effect_that_one_cluster_carries_has_no_interval(rng):
    X = rng.normal(size=(600, 3))
    model = fit(X, X[:, 0] + rng.normal(size=600), sources=6, cluster="source", unpenalized=["x0"])
    assert "With only 6 clusters" in model.finding()
    assert model.by_source().select(pl.col("estimate", "lower").count()).row(0) == (6, 0)
    assert (first(model)["lower"] < 1 < first(model)["upper"], first(model)["p_heterogeneity"]) == (True, None)
    assert np.isfinite([line.get_xdata()[0] for line in model.plot("forest").axes[0].lines]).all()


def holding(rows, effect):
    """The share of some tables' intervals that hold an `effect`; a missing interval does not."""
    return pl.concat(rows).select(pl.lit(effect).is_between("lower", "upper").fill_null(False).mean()).item()


def test_intervals_cover_under_a_detection_limit(rng):
    rows = []
    for X in rng.normal(size=(200, 400, 1)):
        y = np.maximum(0.5 * X[:, 0] + rng.normal(size=400), -0.3)
        rows.append(fit(X, y, unpenalized=["x0"], lower_limit=-0.3).coefficients())
    assert 0.92 <= holding(rows, 0.5) <= 0.99


def test_a_fit_that_barely_clears_the_limit_gives_sound_intervals_or_none(rng):
    draws = [(X, np.minimum(0.5 * X[:, 0] + rng.normal(size=500), 0.25)) for X in rng.normal(size=(100, 500, 1))]
    models = [fit(X, y, 0.75, unpenalized=["x0"], upper_limit=0.25) for X, y in draws]
    given = [model.coefficients() for model in models if "barely clears" not in model.finding()]
    assert 10 < len(given) < 90
    assert holding([rows.drop_nulls("lower") for rows in given], 0.5) >= 0.9


def test_intervals_cover_a_rare_category(rng):
    X = 1.0 * (np.arange(400) < 24)[:, None]
    rows = [fit(X, X[:, 0] + rng.normal(size=400), unpenalized=["x0"]).coefficients() for _ in range(200)]
    assert 0.93 <= holding(rows, 1) <= 0.99


def test_an_effect_whose_rows_cannot_bound_their_quantile_has_no_interval(rng):
    X = 1.0 * (np.arange(2000) < 10)[:, None]
    model = fit(X, rng.normal(size=2000), [0.5, 0.95], unpenalized=["x0"])
    assert model.coefficients()["lower"].is_null().to_list() == [False, True]


def test_a_quantile_beyond_the_limit_has_no_estimates(rng):
    X = rng.normal(size=(600, 4))
    y = np.maximum(0.3 * X[:, 0] + rng.normal(size=600), 1)
    model = fit(X, y, [0.5, 0.95], lower_limit=1, unpenalized=["x0"])
    assert model.coefficients().group_by("quantile").agg(pl.col("lower").count()).sort("quantile").rows() == [
        (0.5, 0),
        (0.95, 4),
    ]
    assert "At the quantile 0.5 the fit lies beyond the detection limit" in model.finding()
    assert fit(X, y, lower_limit=1, unpenalized=["x0"]).report_section().tables


def test_an_effect_of_the_one_large_cohort_is_seldom_called_shared(rng):
    source, findings = np.repeat(np.arange(4), [400, 30, 30, 30]), []
    for X in rng.normal(size=(20, 490, 3)):
        table = numbered("x", X).with_columns(source=source)
        findings.append(fit(table, 0.35 * X[:, 0] * (source == 0) + rng.normal(size=490)).finding())
    assert sum("that is shared" in finding for finding in findings) <= 3
    assert sum("no second source confirms" in finding for finding in findings) >= 10


@pytest.mark.parametrize(("start", "step"), [(2.75, 0), (2.45, 1)])
def test_on_whole_numbers_intervals_hold_the_exact_medians_step(rng, start, step):
    X = 1.0 * (np.arange(900) % 2)[:, None]
    draws = (np.round(start + 0.5 * X[:, 0] + 2 * rng.normal(size=900)) for _ in range(40))
    models = [fit(X, y, unpenalized=["x0"]) for y in draws]
    assert holding([model.coefficients() for model in models], step) >= 0.9
    assert "of the responses tie" in models[0].finding()


def test_whole_numbers_that_the_fit_spans_are_as_good_as_unrounded_ones(rng):
    X = rng.normal(size=(6000, 1))
    y = 5 * X[:, 0] + 8 * rng.normal(size=6000)
    rounded, plain = (fit(X, response, unpenalized=["x0"]) for response in (np.round(y), y))
    assert "tie" not in rounded.finding()
    assert [first(rounded)[end] for end in ("lower", "upper")] == pytest.approx(
        [first(plain)[end] for end in ("lower", "upper")], abs=0.05
    )


def test_a_group_that_the_limit_hides_has_no_interval(rng):
    X = np.c_[rng.normal(size=600), rng.random(600) < 0.2]
    y = np.maximum(X @ [0.5, -4] + rng.normal(size=600), -0.8)
    model = fit(X, y, lower_limit=-0.8, unpenalized=["x0", "x1"])
    assert model.coefficients()["p_value"].is_null().to_list() == [False, True]
    assert "hides how large the effect of 'x1' is" in model.finding()


def test_cohorts_with_a_few_far_and_noisy_rows_cover_and_are_not_said_to_differ(rng):
    columns = rng.lognormal(size=(100, 400, 1))
    models = [fit(X, (0.3 + X[:, 0]) * rng.normal(size=400), sources=4, unpenalized=["x0"]) for X in columns]
    assert 0.925 <= holding([model.by_source() for model in models], 0) <= 0.99
    assert np.mean([first(model)["p_heterogeneity"] < 0.05 for model in models]) <= 0.08
