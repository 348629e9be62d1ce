"""The sparse effects beside a ridge, against ridge regression in NumPy and known truths."""

import numpy as np
import polars as pl
import pytest

import hetreg as hr


def r2(y, predicted):
    return 1 - np.mean((y - predicted) ** 2) / y.var()


def study(seed, small=0.5, large=0.0, rows=500, columns=600):
    """Many small effects and three large ones, with those shares of the variance; then 3,000 new rows."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows + 3000, columns))
    effects = rng.standard_normal(columns) * np.sqrt(small / columns)
    effects[:3] += np.sqrt(large / 3)
    y = X @ effects + rng.standard_normal(len(X)) * np.sqrt(1 - small - large)
    return X[:rows], y[:rows], X[rows:], y[rows:]


def best_ridge(X, y, new, heritability):
    Z, kinship = (X - X.mean(0)) / X.std(0), heritability / X.shape[1]
    weights = np.linalg.solve(kinship * Z @ Z.T + (1 - heritability) * np.eye(len(y)), y - y.mean())
    return y.mean() + kinship * (new - X.mean(0)) / X.std(0) @ (Z.T @ weights)


def test_a_polygenic_trait_is_predicted_as_well_as_by_a_ridge_that_knows_the_heritability():
    X, y, new, truth = study(0, small=0.7)
    ridge = r2(truth, best_ridge(X, y, new, 0.7))
    assert r2(truth, hr.QuantileRegressor(polygenic=True).fit(X, y).predict(new)) > ridge - 0.02
    assert r2(truth, hr.QuantileRegressor().fit(X, y).predict(new)) < ridge - 0.1


def test_a_sparse_trait_is_predicted_as_well_as_by_the_sparse_fit():
    X, y, new, truth = study(1, small=0, large=0.5)
    sparse = r2(truth, hr.QuantileRegressor().fit(X, y).predict(new))
    assert r2(truth, hr.QuantileRegressor(polygenic=True).fit(X, y).predict(new)) > sparse - 0.015


def test_a_trait_of_both_kinds_is_predicted_better_than_by_either():
    X, y, new, truth = study(2, small=0.45, large=0.3)
    model, sparse = hr.QuantileRegressor(polygenic=True).fit(X, y), hr.QuantileRegressor().fit(X, y)
    either = max(r2(truth, sparse.predict(new)), r2(truth, best_ridge(X, y, new, 0.75)))
    assert r2(truth, model.predict(new)) > either + 0.03
    assert model.selected_ == sparse.selected_
    assert model.coefficients()[1:].equals(sparse.coefficients()[1:])


def test_noise_is_not_predicted():
    X, y, new, truth = study(3, small=0)
    assert r2(truth, hr.QuantileRegressor(polygenic=True).fit(X, y).predict(new)) > -0.02


def test_quantiles_cover_new_rows_although_the_ridge_fits_its_own_closely():
    X, y, new, truth = study(4, small=0.8, columns=1200)
    model = hr.QuantileRegressor([0.1, 0.5, 0.9], polygenic=True).fit(X, y)
    np.testing.assert_allclose((truth[:, None] < model.predict(new)).mean(0), [0.1, 0.5, 0.9], atol=0.045)


def test_covariates_units_and_an_outlier_do_not_mislead_it():
    X, y, new, truth = study(5)
    rng, model = np.random.default_rng(0), hr.QuantileRegressor(polygenic=True, unpenalized=[0])
    age, later = rng.normal(50, 10, len(X)), rng.normal(50, 10, len(new))
    plain = r2(truth, model.fit(np.c_[age, X], y).predict(np.c_[later, new]))
    y[7] = 1e4
    predicted = model.fit(np.c_[age, 100 + 3 * X], 1000 * (y + age)).predict(np.c_[later, 100 + 3 * new])
    assert r2(truth, predicted / 1000 - later) > plain - 0.03


def test_rows_of_little_weight_count_for_little():
    X, y, new, truth = study(6, rows=800, columns=300)
    y[500:] *= -1
    model, weights = hr.QuantileRegressor(polygenic=True), np.repeat([1, 1e-3], [500, 300])
    assert r2(truth, model.fit(X, y, weights).predict(new)) > r2(truth, model.fit(X, y).predict(new)) + 0.1


def test_the_term_reaches_the_model_file_the_score_file_and_the_command(command, tmp_path):
    files = hr.simulate.family_study(tmp_path, samples=500, variants=1000)
    panel = hr.read_plink(files.prefix).join(hr.read_table(files.phenotypes))
    model = hr.QuantileRegressor(polygenic=True).fit(panel, "ldl")
    assert np.count_nonzero(model.coef_) == 1000
    np.testing.assert_allclose(model.predict(panel), model.intercept_ + panel.to_numpy() @ model.coef_)
    words = "--bfile", files.prefix, "--pheno", files.phenotypes, "--pheno-name", "ldl", "--no-figures"
    assert "polygenic term" in command("quantile", *words, "--polygenic", "--out", tmp_path / "run")
    np.testing.assert_allclose(hr.load(tmp_path / "run" / "model.hetreg").predict(panel), model.predict(panel))
    assert pl.read_csv(tmp_path / "run" / "score.tsv", separator="\t").height == 1000


def test_it_needs_a_penalty():
    X, y, *_ = study(7, columns=5)
    with pytest.raises(hr.InputError, match="needs a penalty"):
        hr.QuantileRegressor(polygenic=True, penalty="none").fit(X, y)
