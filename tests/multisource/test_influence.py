"""The closed forms against the paper's Monte Carlo estimates, and against planted faults."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from hetreg import MultiSourceQuantileRegressor
from hetreg.simulate.multisource import cohort_study, influence_study
from tests.reference.multisource import check_loss, sampled_influence

MEASURES = ["bayes_factor", "phi_divergence", "mean_distance"]
DRAWS = 200_000


@pytest.mark.parametrize("quantile", [0.3, 0.5, 0.9])
def test_case_measures_match_monte_carlo(fit, quantile):
    study, rng = cohort_study(sources=2, rows=30, features=10, specific=1, noise="t2"), np.random.default_rng(0)
    cases = fit(study, quantile=quantile).influence().filter(source="cohort2")
    residuals = rng.normal(cases["residual"], cases["fitted_sd"], (DRAWS, 30))
    losses = check_loss(residuals, quantile)
    precisions = rng.gamma(30, 1 / (30 * losses.mean()), DRAWS)
    for case in range(30):
        sampled = sampled_influence(1 - precisions * losses[:, case], np.column_stack([residuals[:, case], precisions]))
        np.testing.assert_allclose(cases[MEASURES].row(case), sampled, rtol=0.04, atol=4e-3)
    assert cases["p_nominal"].count() == 0


def normal_posterior(model, table, names):
    """The centred columns, and the slab variance and effects' posterior that the fitted values' variances imply."""
    X = table.select(pl.col(names) - pl.col(names).mean().over("source")).to_numpy()
    pairs = (X[:, :, None] * X[:, None, :]).reshape(len(X), -1)
    design = np.column_stack([pairs, table["source"].to_dummies().to_numpy()])
    solution = np.linalg.lstsq(design, model.influence()["fitted_sd"].to_numpy() ** 2)[0]
    return X, model.coef_[: len(names)], solution[: pairs.shape[1]].reshape(len(names), -1)


def test_prior_measures_match_monte_carlo(fit):
    study = cohort_study(sources=2, features=6, specific=0, effects=[2, -1, 0.7])
    model = fit(study, correction=False)
    X, means, covariance = normal_posterior(model, study.table, study.signals)
    units = X.std(axis=0)
    spread = max(stats.median_abs_deviation(part["y"], scale="normal") for part in study.table.partition_by("source"))
    slab = np.mean(np.append(means * units, 0.3 * spread) ** 2)
    draws = np.random.default_rng(0).multivariate_normal(means, covariance, DRAWS)
    gradients = ((draws * units) ** 2 / slab - 1) / 2
    expected = [sampled_influence(gradients.sum(axis=1), draws, metric=1.5)]
    expected += [sampled_influence(gradient, draws, metric=0.5) for gradient in gradients.T]
    table = model.influence("prior")
    assert table["effect"].to_list() == ["(all)", *study.signals]
    np.testing.assert_allclose(table[MEASURES].to_numpy(), expected, rtol=0.03, atol=1e-3)


def test_a_sources_measures_predict_what_happens_without_it(fit):
    study = cohort_study(sources=8, rows=400, features=3, specific=0, effects=[2, -1, 1])
    table = study.table.with_columns(y=pl.col("y") + (pl.col("source") == "cohort3") * 0.3 * pl.col("x1"))
    model, without = (
        fit(study, rows, correction=False) for rows in (table, table.filter(pl.col("source") != "cohort3"))
    )
    _, means, covariance = normal_posterior(model, table, study.signals)
    derivative = (means - without.coef_) * 7 / 8  # removing a source also removes its eighth of the information
    distance = derivative @ np.linalg.solve(covariance, derivative)
    row = model.influence("source").row(2, named=True)
    assert row["mean_distance"] == pytest.approx(distance / 1.5, rel=0.2)

    # The source's log-likelihood below its own maximum, in units where the posterior is standard normal.
    draws = np.random.default_rng(0).normal(size=(DRAWS, 3))
    peak = np.array([8 * np.sqrt(1.5 * row["mean_distance"]), 0, 0])
    sampled = sampled_influence(1.5 - np.sum((draws - peak) ** 2, axis=1) / 16, draws, metric=1.5)
    np.testing.assert_allclose([row[name] for name in MEASURES], sampled, rtol=0.25)


@pytest.mark.parametrize("case", [1, 2, 3, 4])
def test_planted_outliers_are_flagged(fit, case):
    found, false = [], []
    for seed in range(10):
        study = influence_study(case, noise="normal", spread="constant", seed=seed)
        flagged = fit(study).influence()["flagged"].to_numpy()
        found.append(flagged[list(study.outliers)].mean())
        false.append(np.delete(flagged, study.outliers).mean())
    assert np.mean(found) >= 0.9
    assert np.mean(false) <= 0.02


def test_a_deviant_source_is_flagged_and_clean_ones_rarely_are(fit):
    found, false = [], []
    for seed in range(40):
        study = cohort_study(features=10, seed=seed)
        deviant = study.table.with_columns(y=pl.col("y") - (pl.col("source") == "cohort3") * 0.8 * pl.col("x1"))
        sources = fit(study, deviant).influence("source")
        found.append(sources["flagged"][2] and sources["mean_distance"].arg_max() == 2)
        false.append(fit(study).influence("source")["flagged"].any())
    assert np.mean(found) >= 0.9
    assert np.mean(false) <= 0.125


def test_a_sources_p_value_holds_when_the_noise_follows_a_column():
    model, p_values = MultiSourceQuantileRegressor(source="source", unpenalized=["x"]), []
    for x, noise in np.random.default_rng(0).normal(size=(250, 2, 600)):
        table = pl.DataFrame({"x": x, "y": x + np.exp(1.2 * x) * noise, "source": np.arange(600) % 3})
        p_values.extend(model.fit(table, "y").influence("source")["p_nominal"])
    assert 0.025 < np.mean(np.less(p_values, 0.05)) < 0.075


def test_cases_line_up_with_the_input(fit, study):
    table = study.table.sample(fraction=1, shuffle=True, seed=0)
    y = table["y"].clone().scatter([3, 7], [None, 100.0])
    model = fit(study, table.with_columns(y))
    cases = model.influence()
    assert set(cases.row(3)) == {None}
    assert cases["flagged"].arg_true().to_list() == [7]
    np.testing.assert_allclose(cases["residual"], y - model.predict(table), atol=1e-9)
    assert cases["source"][4:].equals(table["source"][4:])
