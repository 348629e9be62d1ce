"""The exact solver against HiGHS."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import hetreg as hr
from tests.reference import quantile as reference

SEEDS = st.integers(0, 2**32)
QUANTILES = st.sampled_from([0.02, 0.1, 0.25, 0.5, 0.8, 0.97])


def awkward_problem(seed, rows, columns):
    """Data with a random mix of ties, copies, constants, outliers and odd units."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns))
    if rng.random() < 0.5:
        X = rng.binomial(2, rng.uniform(0.02, 0.5, columns), X.shape).astype(float)
    if rng.random() < 0.5:
        X[:, rng.integers(columns, size=columns // 3)] = X[:, rng.integers(columns, size=columns // 3)]
    if rng.random() < 0.3:
        X[:, -1] = 3.3
    if rng.random() < 0.3:
        X[rows // 2 :] = X[: rows - rows // 2]
    y = X[:, :3].sum(axis=1) + rng.standard_t(rng.choice([1, 30]), rows) * rng.choice([0, 1, 1, 1])
    y = [y, y.round(), np.where(rng.random(rows) < 0.8, 0, y)][rng.integers(3)]
    if rng.random() < 0.3:
        X = X * 10 ** rng.uniform(-2, 2, columns) + rng.uniform(-50, 50, columns)
    weights = rng.choice([0.1, 1, 1, 5], rows) if rng.random() < 0.5 else None
    return (np.asfortranarray(X) if rng.random() < 0.5 else X), y, weights


def lasso(quantile, alpha, **options):
    return hr.QuantileRegressor(quantile, penalty="lasso", alpha=alpha, standardize=False, **options)


def assert_optimal(reached, optimum, y):
    assert reached <= optimum + 1e-8 * max(optimum, 1e-3 * y.std())


@settings(max_examples=250)
@given(SEEDS, st.integers(4, 60), st.integers(1, 90), QUANTILES, st.sampled_from([0, 1e-4, 0.003, 0.03, 0.2]))
def test_the_lasso_reaches_the_optimum_in_any_units(seed, rows, columns, quantile, alpha):
    X, y, weights = awkward_problem(seed, rows, columns)
    unit = 10.0 ** [-8, 0, 8][seed % 3]
    model = lasso(quantile, alpha).fit(X, y * unit, weights)
    reached = reference.objective(X, y, quantile, alpha, model.intercept_ / unit, model.coef_ / unit, weights)
    assert_optimal(reached, reference.optimum(X, y, quantile, alpha, weights), y)
    assert model.duality_gap_ < 1e-8


@given(SEEDS, st.integers(20, 60), st.integers(3, 70), QUANTILES, st.sampled_from([0.1, 0.5, 0.9, 1.0]))
def test_fusion_rows_reach_the_optimum(seed, rows, columns, quantile, share):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns))
    y, weights = X[:, :3].sum(axis=1) + rng.standard_normal(rows), rng.uniform(0.5, 2, rows)
    score = (X[:, 0] + 0.5 * X[:, 2])[:, None]
    intercept, slope = reference.solve(score, y, quantile, 0.0, weights)
    model = lasso(quantile, 0.03, prior={0: 1.0, 2: 0.5}, prior_weight=share).fit(X, y, weights)
    fused = np.vstack([X, X]), np.r_[y, intercept + score @ slope], quantile, 0.03
    both = np.r_[(1 - share) * weights, share * weights]
    assert_optimal(reference.objective(*fused, model.intercept_, model.coef_, both), reference.optimum(*fused, both), y)


@settings(max_examples=25)
@given(SEEDS, st.sampled_from([(900, 12), (5000, 3), (2500, 6)]), QUANTILES)
def test_tall_data_reaches_the_optimum_along_a_path(seed, shape, quantile):
    X, y, weights = awkward_problem(seed, *shape)
    path = hr.quantile_path(X, y, quantile, alphas=[0.1, 0.01, 0.0], standardize=False, sample_weight=weights)
    assert path.duality_gaps.max() < 1e-8
    reached = reference.objective(X, y, quantile, 0.01, path.intercepts[1], path.coef(1), weights)
    assert_optimal(reached, reference.optimum(X, y, quantile, 0.01, weights), y)


@given(SEEDS, QUANTILES)
def test_penalty_factors_and_standardising_weight_the_norm(seed, quantile):
    X, y, weights = awkward_problem(seed, 40, 25)
    factors = np.random.default_rng(seed).choice([0.3, 1, 4], 25)
    factors[0] = 0
    model = hr.QuantileRegressor(quantile, penalty="lasso", alpha=0.02, penalty_factor=factors).fit(X, y, weights)
    spreads = np.sqrt(np.average((X - np.average(X, axis=0, weights=weights)) ** 2, axis=0, weights=weights))
    charges = 0.02 * factors * spreads
    reached = reference.objective(X, y, quantile, charges, model.intercept_, model.coef_, weights)
    assert_optimal(reached, reference.optimum(X, y, quantile, charges, weights), y)


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, np.float32])
def test_other_layouts_give_the_dense_fit(layout):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((80, 300)) * (rng.random((80, 300)) < 0.3)).astype(np.float32).astype(float)
    y = 3 * X[:, 0] - 3 * X[:, 1] + rng.standard_normal(80)
    dense, other = hr.QuantileRegressor().fit(X, y), hr.QuantileRegressor().fit(layout(X), y)
    assert {"x0", "x1"} <= set(dense.selected_)
    np.testing.assert_allclose(other.coef_, dense.coef_, atol=1e-9)
    np.testing.assert_allclose(other.predict(layout(X)), dense.predict(X), atol=1e-8)


@pytest.mark.parametrize(("shape", "weighted"), [((150, 400), False), ((1000, 20), True)])
def test_coordinate_descent_is_near_the_optimum_and_its_gap_is_a_bound(shape, weighted):
    rng = np.random.default_rng(1)
    X = rng.standard_normal(shape)
    y, weights = X[:, :5].sum(axis=1) + rng.standard_t(3, len(X)), rng.uniform(0.2, 3, len(X)) if weighted else None
    model = lasso(0.7, 0.04, solver="cd").fit(X, y, weights)
    reached = reference.objective(X, y, 0.7, 0.04, model.intercept_, model.coef_, weights)
    excess = 1 - reference.optimum(X, y, 0.7, 0.04, weights) / reached
    assert 1e-9 < excess <= model.duality_gap_ <= 0.3 * (1 + np.count_nonzero(model.coef_)) / len(X)
    assert excess < model.duality_gap_ / 3
    assert np.count_nonzero(model.coef_) < shape[1]


def test_coordinate_descent_keeps_its_bound_where_the_fit_interpolates():
    rng = np.random.default_rng(1)
    X = rng.standard_normal((80, 160))
    y = X[:, :5].sum(axis=1) + rng.standard_normal(80)
    model = lasso(0.5, 0.002, solver="cd").fit(X, y)
    reached = reference.objective(X, y, 0.5, 0.002, model.intercept_, model.coef_)
    assert 1 - reference.optimum(X, y, 0.5, 0.002) / reached - 1e-9 <= model.duality_gap_ <= 0.1


@settings(max_examples=8)
@given(SEEDS, QUANTILES, st.sampled_from([0, 0.002]))
def test_indicators_of_many_levels_reach_the_optimum(seed, quantile, alpha):
    rng = np.random.default_rng(seed)
    sites, wards, x = rng.zipf(1.3, 1500) % 60, rng.integers(0, 20, 1500), rng.standard_normal(1500)
    y = (x + rng.standard_normal(60)[sites] + rng.standard_t(3, 1500)).round(seed % 2 * 8)
    X, weights = np.column_stack([x, np.eye(60)[sites, 1:], np.eye(20)[wards, 1:]]), rng.choice([1, 1 + seed % 3], 1500)
    model = lasso(quantile, alpha).fit(sparse.csc_array(X), y, weights)
    reached = reference.objective(X, y, quantile, alpha, model.intercept_, model.coef_, weights)
    assert_optimal(reached, reference.optimum(X, y, quantile, alpha, weights), y)
    assert model.duality_gap_ < 1e-8


def test_hundreds_of_effects_are_exact_after_a_start_by_descent():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((450, 300))
    y = X @ rng.standard_normal(300) + 3 * rng.standard_normal(450)
    model = lasso(0.6, "cv").fit(X, y)
    assert len(model.selected_) > 200
    reached = reference.objective(X, y, 0.6, model.alpha_, model.intercept_ - model.shift_, model.coef_)
    assert_optimal(reached, reference.optimum(X, y, 0.6, model.alpha_), y)


def test_sparse_columns_have_the_sandwich_of_dense_ones():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.eye(40)[rng.integers(0, 40, 3000), 1:], rng.random(3000) < 0.03, rng.random(3000)])
    y = X @ rng.standard_normal(41) + rng.standard_normal(3000)
    model = hr.QuantileRegressor(0.37, penalty="none").fit(X, y)
    expected = reference.kernel_standard_errors(X, y - model.predict(X), 0.37)
    np.testing.assert_allclose(model.coefficients()["std_error"], expected, rtol=1e-6)


def test_the_simplex_takes_over_where_correlation_stalls_the_descent():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 170)) + 10 * rng.standard_normal((400, 1))
    y = X[:, :5].sum(axis=1) + rng.standard_normal(400)
    model = hr.QuantileRegressor(0.3, penalty="none").fit(X, y)
    reached = reference.objective(X, y, 0.3, 0.0, model.intercept_, model.coef_)
    assert_optimal(reached, reference.optimum(X, y, 0.3, 0.0), y)


@pytest.mark.parametrize(("shared", "weighted"), [(0, False), (0.3, True)])
def test_the_rough_fits_of_cross_validation_keep_up_with_the_exact_path(shared, weighted):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((900, 1500)) + shared * rng.standard_normal((900, 1))
    y = X[:, :150] @ np.resize([0.2, -0.2], 150) + rng.standard_normal(900)
    weights = rng.uniform(0.3, 3, 900) if weighted else None
    rough = lasso(0.5, "cv").fit(X, y, weights)._result.estimates[0].path
    exact = hr.quantile_path(X, y, alphas=rough.alphas, standardize=False, sample_weight=weights)
    assert np.count_nonzero(rough.effects[-2]) > 200
    for at, alpha in enumerate(rough.alphas[:-1]):
        effects = np.zeros(1500)
        effects[rough.terms] = rough.effects[at]
        reached = reference.objective(X, y, 0.5, alpha, rough.intercepts[at], effects, weights)
        assert reached < 1.01 * reference.objective(X, y, 0.5, alpha, exact.intercepts[at], exact.coef(at), weights)


def test_cross_validation_goes_on_past_a_factor_that_all_columns_share():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 300)) + 10 * rng.standard_normal((400, 1))
    y = X[:, :20] @ np.resize([0.5, -0.5], 20) + rng.standard_normal(400)
    assert np.count_nonzero(hr.QuantileRegressor(penalty="lasso", alpha="cv").fit(X, y).coef_[:20]) >= 18
