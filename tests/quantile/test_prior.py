"""How a prior is tested and used."""

import numpy as np
import polars as pl
import pytest

import hetreg as hr


def f1(model, study):
    chosen, truth = model.coef_ != 0, study.effects != 0
    return 2 * (chosen & truth).sum() / (chosen.sum() + truth.sum())


def test_a_right_prior_helps_and_a_wrong_one_does_little_harm():
    studies = [hr.simulate.prior_study("cauchy", p=600, seed=seed) for seed in range(20)]
    none, right, wrong = (
        np.mean([f1(hr.QuantileRegressor(prior=s.priors.get(name)).fit(s.X, s.y), s) for s in studies])
        for name in (None, "S1", "S4")
    )
    assert right > none + 0.05
    assert wrong > none - 0.02


@pytest.mark.parametrize("linked", [False, True])
def test_a_list_without_signal_is_rarely_supported_even_if_its_columns_are_linked(linked):
    rng, used = np.random.default_rng(0), []
    for _ in range(100):
        X = rng.standard_normal((100, 200))
        X[:, 100:115] += 2 * linked * rng.standard_normal((100, 1))
        model = hr.QuantileRegressor(penalty="lasso", prior=range(100, 115), n_jobs=1)
        used.append(model.fit(X, X[:, :3].sum(axis=1) + rng.standard_normal(100)).prior_weight_ > 0)
    assert np.mean(used) <= 0.1


def test_a_shared_budget_keeps_the_stated_number_of_false_picks():
    rng, inside, outside = np.random.default_rng(0), [], []
    for _ in range(80):
        X = rng.standard_normal((300, 200))
        model = hr.QuantileRegressor(prior=range(14), n_jobs=1).fit(X, X[:, :6].sum(axis=1) + rng.standard_normal(300))
        assert model.prior_use_ == "budget"
        inside.append(np.count_nonzero(model.coef_[6:14]))
        outside.append(np.count_nonzero(model.coef_[14:]))
    assert np.mean(inside) == pytest.approx(8 / 14, abs=0.25)
    assert np.mean(outside) == pytest.approx(1, abs=0.35)
    assert "against a random list): its columns share the chance entries" in model.describe()
    assert model.set_params(prior_weight=0.3).fit(X, X[:, 0] + rng.standard_normal(300)).prior_use_ == "fusion"


@pytest.mark.parametrize("alpha", ["select", "cv"])
def test_a_complete_score_is_one_term_that_predicts_and_is_saved(alpha, tmp_path):
    rng = np.random.default_rng(0)
    X, effects = rng.standard_normal((400, 300)) + 5, rng.standard_normal(300) / 17
    y, prior = X @ effects + 2 * X[:, 7] + rng.standard_normal(400), dict(enumerate(10 * effects))
    model = hr.QuantileRegressor([0.3, 0.5], alpha=alpha, prior=prior).fit(X, y)
    by_hand = hr.QuantileRegressor(alpha=model.alpha_[1], unpenalized=300)
    beside = np.column_stack([X, X @ (10 * effects)])
    assert model.prior_use_ == ["score", "score"]
    assert "x7" in model.selected_[1]
    assert len(model.selected_[1]) < 20
    np.testing.assert_allclose(
        X @ model.coef_[1] + model.intercept_[1], by_hand.fit(beside, y).predict(beside), atol=1e-6
    )
    assert model.coefficients().filter(term="(prior score)")["estimate"].to_list() == pytest.approx([0.1] * 2, abs=0.03)
    model.save(tmp_path / "model")
    loaded = hr.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert "score of 300 effects predicts y" in loaded.finding()
    loaded.report(tmp_path / "report.html")


def test_a_useless_score_is_left_out():
    rng = np.random.default_rng(1)
    X = rng.standard_normal((200, 50))
    y = X[:, 0] + rng.standard_normal(200)
    model = hr.QuantileRegressor(prior=dict(enumerate(rng.standard_normal(40), 10))).fit(X, y)
    assert (model.prior_use_, model.prior_weight_) == ("none", 0)
    np.testing.assert_array_equal(model.coef_, hr.QuantileRegressor().fit(X, y).coef_)


def test_a_score_on_genotypes_reaches_the_score_file(tmp_path):
    rng = np.random.default_rng(0)
    X, effects = rng.binomial(2, 0.3, (300, 200)).astype(float), rng.standard_normal(200)
    y, X[:6, 3] = X @ effects + 5 * rng.standard_normal(300), np.nan
    variants = {"chromosome": "1", "id": [f"rs{j}" for j in range(200)], "position": range(1, 201)}
    variants = pl.DataFrame(variants | {"allele1": "A", "allele2": "G"})
    hr.simulate.write_plink(tmp_path / "g", X, variants, [f"s{i}" for i in range(300)])
    panel = hr.read_plink(tmp_path / "g")
    model = hr.QuantileRegressor(prior=dict(zip(panel.variants["name"], effects, strict=True))).fit(panel, y)
    assert "Imputed 6 missing calls" in model.describe()
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    np.testing.assert_allclose(model.predict(panel), filled @ model.coef_ + model.intercept_, atol=1e-9)
    assert np.mean(y > model.predict(panel)) == pytest.approx(0.5, abs=0.02)
    model.write_score(tmp_path / "score.tsv")
    written = hr.read_prior(tmp_path / "score.tsv").match(panel.variants, signed=True)
    assert np.count_nonzero(model.coef_) == 200
    np.testing.assert_allclose(np.sort(written.effects), np.sort(model.coef_), rtol=1e-6)
