"""The scan's tail probabilities and its effects at each quantile, in unrelated samples."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import hypergeom, norm, rankdata

import hetreg as hr


def test_a_rare_variants_tail_is_near_the_exact_one(unrelated):
    """Variant k has 20 carriers, k of them among the top 100 of 2,000."""
    beyond, counts = np.arange(5, 15), np.zeros((2000, 10))
    for column, k in enumerate(beyond):
        counts[[*range(1000, 1020 - k), *range(2000 - k, 2000)], column] = 1
    ours = hr.scan(unrelated(counts), np.arange(2000.0), 0.95).table["p_q0.95"].to_numpy()
    ratios = ours / hypergeom.sf(beyond - 1, 2000, 100, 20)
    assert (ratios > 0.8).all()
    assert (ratios < 3).all()


def test_skewed_noise_gives_rare_variants_no_false_hits(unrelated):
    rng = np.random.default_rng(0)
    panel = unrelated(rng.binomial(2, 0.004, (1500, 4000)))
    panel = panel.join({"IID": panel.samples["IID"], **{f"y{k}": rng.lognormal(size=1500) for k in range(10)}})
    ours, plain = (hr.scan(panel, [f"y{k}" for k in range(10)], [0.05, 0.95], mode).table for mode in ("auto", False))
    assert (plain["p_mean"] < 1e-4).sum() > 50
    for test in ("p_mean", "p_q0.05", "p_q0.95", "p_combined", "p_value"):
        assert (ours[test] < 1e-4).sum() <= 12
        assert 0.002 < (ours[test] < 0.01).mean() < 0.014


def test_a_large_effect_of_few_carriers_is_found_and_fewer_are_counted(unrelated):
    rng, counts = np.random.default_rng(0), np.zeros((2000, 3))
    counts[:10, 0], counts[20:24, 1] = 1, 1
    found = hr.scan(unrelated(counts), 4 * counts[:, 0] + rng.standard_normal(2000), 0.5)
    assert found.hits()["id"].to_list() == ["v0"]
    assert found.table["beta_q0.5"][0] == pytest.approx(4, abs=1)
    assert found.table["p_value"].is_null().to_list() == [False, True, True]
    assert "1 variant had fewer than five copies of the rarer allele: no test." in found.account.notes


def test_missing_calls_that_follow_the_trait_leave_the_tests_calibrated(unrelated):
    rng = np.random.default_rng(0)
    counts, y = rng.binomial(2, 0.3, (2000, 3000)), rng.standard_normal(2000)
    counts[600:], y[:600] = -1, 2 * y[:600] + 1
    np.testing.assert_allclose(list(hr.scan(unrelated(counts), y, [0.1, 0.9]).inflation.values()), 1, atol=0.13)


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from([1, 3, 40]), st.sampled_from([0.02, 0.5]))
def test_any_covariates_and_missing_calls_give_least_squares(tmp_path_factory, seed, covariates, missing):
    rng, prefix = np.random.default_rng(seed), tmp_path_factory.mktemp("panel") / "g"
    counts, ids = rng.binomial(2, 0.4, (150, 4)).astype(float), [f"s{row}" for row in range(150)]
    columns = rng.standard_normal((150, covariates))
    columns[:, 0] += 5 * counts[:, 0]
    counts[rng.random(counts.shape) < missing] = np.nan
    variants = pl.DataFrame({"chromosome": "1", "id": list("abcd"), "position": 1, "allele1": "A", "allele2": "G"})
    hr.simulate.write_plink(prefix, counts, variants, ids)
    table, y = pl.DataFrame(columns, orient="row"), rng.standard_normal(150)
    panel = hr.read_plink(prefix).join(table.with_columns(IID=pl.Series(ids)), covariates=table.columns)
    for row, calls in zip(hr.scan(panel, y, mixed_model=False).table.rows(named=True), counts.T, strict=True):
        fit = sm.OLS(y, np.column_stack([calls, np.ones(150), columns]), missing="drop").fit()
        np.testing.assert_allclose([row["beta"], row["std_error"]], [fit.params[0], fit.bse[0]], rtol=1e-5, atol=1e-7)
        assert row["p_mean"] == pytest.approx(fit.pvalues[0], rel=1e-4)


def test_hits_get_the_exact_quantile_regression(genome, panel):
    found = hr.scan(panel, "hdl", [0.2, 0.8], mixed_model=False)
    row = found.table.row(by_predicate=pl.col("id") == genome.planted["id"][0], named=True)
    table = panel.samples["sex", "age", "hdl"].with_columns(x=panel.keep_variants([row["id"]]).to_numpy()[:, 0])
    exact = (
        hr.QuantileRegressor([0.2, 0.8], penalty="none", missing="drop")
        .fit(table, "hdl")
        .coefficients()
        .filter(term="x")
    )
    assert row["refitted"]
    np.testing.assert_allclose([row["beta_q0.2"], row["beta_q0.8"]], exact["estimate"], rtol=1e-7)
    np.testing.assert_allclose([row["std_error_q0.2"], row["std_error_q0.8"]], exact["std_error"], rtol=0.1)
    assert not hr.scan(panel, "hdl", 0.8, mixed_model=False, refits=0).table["refitted"].any()


@pytest.mark.parametrize("seed", range(3))
def test_refits_from_the_rows_near_the_fit_are_exact_too(unrelated, seed):
    """Small and huge effects, of common and rare variants, beside a covariate that few samples have."""
    rng, levels = np.random.default_rng(seed), [0.05, 0.5, 0.8]
    counts = rng.binomial(2, [0.3, 0.3, 0.004, 0.1], (8001, 4)).astype(float)
    people = pl.DataFrame({"age": rng.normal(50, 9, 8001), "site": np.arange(8001) < 13}).cast(float)
    people = people.with_columns(
        y=counts @ [0.3, 1.5, 3, 0.5] + rng.standard_t(3, 8001) * people["age"].to_numpy() / 50
    )
    counts[::50, 3] = np.nan
    panel = unrelated(counts)
    found = hr.scan(
        panel.join(people.with_columns(panel.samples["IID"]), covariates=["age", "site"]), "y", levels
    ).table
    assert found["refitted"].all()

    def least_loss(X, y, level):
        residuals = y - hr.QuantileRegressor(level, penalty="none").fit(X, y).predict(X)
        return np.sum(residuals * (level - (residuals < 0)))

    # A median's optimum need not be unique, so it is the loss that must agree.
    for column, row in zip(counts.T, found.iter_rows(named=True), strict=True):
        *covariates, y, x = people.with_columns(x=column).drop_nans().to_numpy().T
        for level in levels:
            ours = least_loss(np.column_stack(covariates), y - row[f"beta_q{level}"] * x, level)
            assert ours == pytest.approx(least_loss(np.column_stack([*covariates, x]), y, level), rel=1e-11)


def test_intervals_and_the_tests_across_quantiles_keep_their_rates(unrelated):
    rng = np.random.default_rng(0)
    counts = rng.binomial(2, 0.3, (2000, 200))
    panel = unrelated(counts)
    traits = {f"y{k}": 0.15 * counts[:, :10].sum(axis=1) + rng.standard_t(4, 2000) for k in range(30)}
    table = hr.scan(panel.join({"IID": panel.samples["IID"], **traits}), list(traits), [0.2, 0.5, 0.8]).table
    real, null = table.filter(pl.col("position") <= 10_000), table.filter(pl.col("position") > 10_000)
    for level in (0.2, 0.5, 0.8):
        assert 0.91 < ((real[f"beta_q{level}"] - 0.15).abs() < 1.96 * real[f"std_error_q{level}"]).mean() < 0.99
    assert (real["p_heterogeneity"] < 0.05).mean() < 0.09
    for test in ("p_combined", "p_heterogeneity", "p_value"):
        assert 0.035 < (null[test] < 0.05).mean() < 0.07


def test_the_inverse_normal_option_tests_the_ranks(panel):
    scores = norm.ppf((rankdata(panel.samples["hdl"]) - 0.5) / len(panel))
    ours, expected = hr.scan(panel, "hdl", inverse_normal=True), hr.scan(panel, scores)
    np.testing.assert_allclose(ours.table["beta"], expected.table["beta"], atol=1e-4)
