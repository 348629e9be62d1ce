"""Selection, estimates, intervals and predictions against known truths."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.linear_model import QuantileRegressor

from hetreg.simulate.multisource import cohort_study
from tests.reference.multisource import check_loss


def covered(model, truth):
    table = model.coefficients()
    return (table["lower"].to_numpy() <= truth) & (truth <= table["upper"].to_numpy())


def halves(study):
    """A fifth of the rows to fit, and the rest to test on."""
    chosen = np.arange(study.table.height) % 5 == 0
    return study.table.filter(chosen), study.table.filter(~chosen)


@pytest.mark.parametrize("quantile", [0.2, 0.5])
def test_estimates_agree_with_the_linear_program_on_the_true_support(fit, quantile):
    study = cohort_study(sources=2, rows=600, features=30, specific=1, noise="t2")
    model, table = fit(study, quantile=quantile), study.table
    member = table["source"].to_dummies().to_numpy()
    design = np.column_stack([table[study.signals].to_numpy(), member * table[["z0"]].to_numpy(), member])
    exact = QuantileRegressor(quantile=quantile, alpha=0, fit_intercept=False).fit(design, table["y"]).coef_
    assert model.selected_ == study.signals
    np.testing.assert_allclose([*model.coef_[:5], *model.specific_coef_[:, 0], *model.intercept_], exact, atol=0.06)


def test_noise_is_rarely_selected(fit):
    fits = [fit(cohort_study(effects=[0], seed=seed)) for seed in range(40)]
    assert sum(bool(model.selected_) for model in fits) <= 3


@pytest.mark.parametrize(
    ("design", "quantile"),
    [({}, 0.5), ({"noise": "skewed"}, 0.1), ({"sources": 100, "rows": 20}, 0.5), ({"sources": 100, "rows": 20}, 0.2)],
)
def test_intervals_cover(fit, design, quantile):
    shared, specific = [], []
    for seed in range(40):
        study = cohort_study(features=10, seed=seed, **design)
        hits = covered(fit(study, quantile=quantile), np.r_[study.shared_effects, study.specific_effects.ravel()])
        shared.append(hits[:5].mean())
        specific.append(hits[10:].mean())
    assert np.mean(shared) >= 0.92
    assert 0.93 <= np.mean(specific) <= 0.995


def test_a_slope_that_grows_in_the_tail_is_covered(fit):
    hits = []
    for seed in range(100):
        study = cohort_study(features=10, spread="growing", seed=seed)
        hits.append(covered(fit(study, quantile=0.1), study.shared_effects[0] + stats.norm.ppf(0.1))[0])
    assert np.mean(hits) >= 0.85


def test_interval_widths_match_the_theory_and_the_level(fit):
    study = cohort_study(sources=2, rows=2000, features=1, specific=0, effects=[1])
    model = fit(study, quantile=0.3)
    error = np.sqrt(0.3 * 0.7 / 4000) / stats.norm.pdf(stats.norm.ppf(0.3))
    for level in (0.5, 0.95):
        row = model.coefficients(level).row(0, named=True)
        assert row["upper"] - row["lower"] == pytest.approx(2 * stats.norm.ppf(0.5 + level / 2) * error, rel=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_sixty_effects_among_two_thousand_are_recovered(fit, seed):
    effects = np.zeros(1200)
    effects[::20] = np.random.default_rng(seed).choice([-1, 1], 60)
    study = cohort_study(features=2000, effects=effects, seed=seed)
    selected = set(fit(study).selected_)
    assert selected >= set(study.signals)
    assert len(selected) <= 62


def test_a_crowd_of_weak_effects_is_often_recovered(fit):
    effects = np.kron(np.random.default_rng(0).choice([-0.33, 0.33], 60), np.arange(20) == 0)
    studies = [cohort_study(features=2000, effects=effects, seed=seed) for seed in range(6)]
    assert sum(len(set(fit(study).selected_) & set(study.signals)) >= 55 for study in studies) >= 3


def test_a_pair_that_shows_only_together_is_found(fit):
    study = cohort_study(effects=[0], specific=0)
    table = study.table.with_columns(x1=pl.col("x0") + 0.25 * pl.col("x100")).drop("x100")
    assert fit(study, table.with_columns(y=pl.col("y") + 4 * (pl.col("x1") - pl.col("x0")))).selected_ == ["x0", "x1"]


@pytest.mark.parametrize("method", ["search", "cavi"])
@pytest.mark.parametrize("noise", [1, 1e-3])
def test_copies_share_their_probability(fit, method, noise):
    study = cohort_study(features=40, specific=0)
    signal = study.table[:, :40].to_numpy() @ study.shared_effects
    table = study.table.with_columns(twin=-3 * pl.col("x1"), triplet=pl.col("x1") + 7)
    model = fit(study, table.with_columns(y=signal + noise * (table["y"].to_numpy() - signal)), method=method)
    copies = model.coefficients().filter(pl.col("term").is_in(["x1", "twin", "triplet"]))
    np.testing.assert_allclose(copies["probability"], 1 / 3, atol=0.02)
    assert copies["selected"].sum() == 1
    assert (copies["lower"] * copies["upper"] <= 0).all()
    pairs = model.alternatives()
    assert {*pairs["selected"], *pairs["alternative"]} == {"x1", "twin", "triplet"}
    np.testing.assert_allclose(pairs["correlation"].abs(), 1, atol=1e-3)
    assert "share its probability" in model.describe()


def test_a_near_copy_gets_the_share_it_deserves(fit):
    shares = {0.02: [], 0.5: []}
    for seed in range(20):
        study = cohort_study(features=41, specific=0, seed=seed)
        for distance, found in shares.items():
            table = study.table.with_columns(x40=pl.col("x0") + distance * pl.col("x40"))
            found.append(fit(study, table).coefficients()["probability"][[0, 40]].to_list())
    np.testing.assert_allclose(np.mean(shares[0.02], axis=0), 0.5, atol=0.1)
    np.testing.assert_allclose(np.mean(shares[0.5], axis=0), [1, 0], atol=0.05)


@pytest.mark.parametrize("method", ["search", "cavi"])
def test_selection_in_both_blocks(fit, method):
    study = cohort_study(specific=100, specific_signals=1)
    model = fit(study, select="both", method=method)
    assert model.selected_ == [*study.signals, *(f"z0 in cohort{k}" for k in range(1, 6))]
    np.testing.assert_allclose(model.specific_coef_, study.specific_effects, atol=0.35)


def test_a_column_in_both_blocks_splits_into_a_shared_effect_and_a_deviation(fit):
    study = cohort_study(features=20, specific=0, rows=200)
    table = study.table.with_columns(y=pl.col("y") + (pl.col("source") == "cohort3") * pl.col("x1"))
    columns = table.columns[:20]
    model = fit(study, table, shared=columns, specific=columns, select="both")
    assert model.selected_ == [*study.signals, "x1 in cohort3"]
    assert (model.coef_[1], model.specific_coef_[2, 1]) == pytest.approx((2, 1), abs=0.2)
    expected = table[columns].to_numpy()[450] @ (model.coef_ + model.specific_coef_[2]) + model.intercept_[2]
    assert model.predict(table)[450] == pytest.approx(expected)


def test_the_correction_undoes_the_slabs_shrinkage(fit):
    study = cohort_study(rows=40, features=10, specific=0, effects=[0.5] * 3)
    corrected, plain = (fit(study, correction=on) for on in (True, False))
    assert corrected.selected_ == plain.selected_
    assert 0 < plain.coef_.sum() < corrected.coef_.sum()


@pytest.mark.parametrize("features", [200, 800])
def test_the_ridge_predicts_weak_dense_signal(fit, features):
    effects = np.random.default_rng(1).normal(size=features) * 1.2 / np.sqrt(features)
    study = cohort_study(rows=500, features=features, specific=0, effects=effects, seed=1)
    train, test = halves(study)
    model, X, y = fit(study, train), test[:, :features].to_numpy(), test["y"].to_numpy()
    codes = test["source"].rank("dense").to_numpy() - 1
    sparse = X @ model.coef_ + model.intercept_[codes]
    assert check_loss(y - model.predict(test), 0.5).mean() < 0.97 * check_loss(y - sparse, 0.5).mean()
    weights = model.predictive_coefficients()["weight"].to_numpy()
    np.testing.assert_allclose(X @ weights[5:] + weights[codes], model.predict(test))


def test_sparse_signal_needs_only_its_own_columns(model, study):
    assert set(model.required_columns_) == {*study.signals, *study.specific, "source"}


@pytest.mark.parametrize("design", [{"rows": 500}, {"sources": 50, "rows": 50, "specific": 1}])
def test_the_right_share_of_new_rows_falls_below_a_tail(fit, design):
    shares = []
    for seed in range(8):
        study = cohort_study(features=10, seed=seed, **design)
        train, test = halves(study)
        shares.append(np.mean(test["y"].to_numpy() < fit(study, train, 0.1).predict(test)))
    assert np.mean(shares) == pytest.approx(0.1, abs=0.02)


def test_sources_of_very_different_sizes_and_noise(fit):
    study = cohort_study(rows=[8, 30, 200, 5000], features=30, specific=2)
    noise = np.random.default_rng(0).normal(size=study.table.height) * 6
    model = fit(study, study.table.with_columns(y=pl.col("y") + pl.lit(noise) * (pl.col("source") == "cohort3")))
    assert model.converged_
    assert model.selected_ == study.signals
    np.testing.assert_allclose(model.coef_[:30], study.shared_effects, atol=0.06)
    np.testing.assert_allclose(model.sources()["residual_scale"][2:], [6, 1], rtol=0.2)


def test_a_response_that_is_mostly_ties(fit):
    study = cohort_study(specific=0)
    table = study.table.with_columns(y=(pl.col("y") - pl.col("y").quantile(0.8)).clip(0))
    model, y = fit(study, table, [0.5, 0.9]), table["y"].to_numpy()
    median, upper = model.predict(table).T
    assert np.abs(fit(study, table).predict(table)).max() < 0.01 * y.max()  # zero is the exact median regression
    assert check_loss(y - upper, 0.9).mean() < 0.75 * check_loss(y - np.quantile(y, 0.9), 0.9).mean()
    assert (median <= upper).all()
    shuffled = fit(study, table.with_columns(pl.col("y").shuffle(0)))
    assert shuffled.selected_ == []
    np.testing.assert_allclose(shuffled.predict(table), 0, atol=1e-9)
