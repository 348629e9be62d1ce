"""Clusters, detection limits, ties, tests across quantiles and levels, and the shift by held-out rows."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize

import hetreg as hr
from tests.reference import quantile as reference


def plain(quantile=0.5, **options):
    return hr.QuantileRegressor(quantile, penalty="none", **options)


def visits(rng, patients=80, each=5, columns=2):
    """Columns that are fixed for a patient, and a response that mostly is."""
    ids = np.repeat(np.arange(patients), each)
    return (
        ids,
        rng.standard_normal((patients, columns))[ids],
        rng.standard_normal(patients)[ids] + rng.normal(0, 0.5, len(ids)),
    )


def holds(model, truth):
    return model.coefficients().select(pl.lit(pl.Series(truth)).is_between("lower", "upper")).to_numpy().ravel()


def test_new_rows_fall_between_the_tails_as_often_as_asked():
    rng, inside, unshifted = np.random.default_rng(0), [], []
    for _ in range(20):
        X = rng.standard_normal((600, 150))
        y = X[:, :4].sum(axis=1) + rng.standard_normal(600)
        model = hr.QuantileRegressor([0.05, 0.95]).fit(X[:100], y[:100])
        for shares, (low, high) in (
            (inside, model.predict(X[100:]).T),
            (unshifted, (model.predict(X[100:]) - model.shift_).T),
        ):
            shares.append(np.mean((low < y[100:]) & (y[100:] < high)))
    assert np.mean(unshifted) < 0.85 < 0.875 < np.mean(inside) < 0.94
    assert "to suit held-out rows" in model.describe()
    for exact in (hr.QuantileRegressor(0.95, alpha=0.05), plain(0.95), hr.QuantileRegressor(0.5)):
        assert exact.fit(X[:100, :20], y[:100]).shift_ == 0


def test_an_odd_level_is_found_whatever_its_name(tmp_path):
    rng = np.random.default_rng(0)
    site = rng.choice(list("ABCDEF"), 600)
    table = pl.DataFrame({"site": site, "x": rng.standard_normal(600), "y": (site == "A") + rng.standard_normal(600)})
    model = hr.QuantileRegressor().fit(table, "y")
    assert model.selected_ == ["site=A"]
    model.save(tmp_path / "m.hetreg")
    expected = model.intercept_ + model.coef_[0] * (site == "A")
    np.testing.assert_allclose(hr.load(tmp_path / "m.hetreg").predict(table), expected)
    for options in ({"penalty": "none"}, {"alpha": 0}, {"unpenalized": "site"}, {"penalty_factor": [0, 1]}):
        assert "site=A" not in hr.QuantileRegressor(**options).fit(table, "y").terms_


@pytest.mark.parametrize("alpha", ["select", "hbic", "cv"])
def test_repeated_visits_do_not_let_noise_in(alpha):
    rng, counts = np.random.default_rng(0), []
    for ids, X, y in (visits(rng, columns=30) for _ in range(4)):
        fits = [hr.QuantileRegressor(alpha=alpha, cluster=given).fit(X, y + X[:, 0]) for given in (ids, None)]
        assert "x0" in fits[0].selected_
        counts.append([len(fit.selected_) - 1 for fit in fits])
    clustered, independent = np.mean(counts, axis=0)
    assert clustered < 0.5 * independent


def test_a_column_that_varies_between_visits_keeps_its_power():
    rng = np.random.default_rng(0)
    ids, X, y = visits(rng, 200, columns=20)
    X[:, 0] = rng.standard_normal(len(y))
    assert "x0" in hr.QuantileRegressor(cluster=ids).fit(X, y + 0.2 * X[:, 0]).selected_
    given = [hr.QuantileRegressor(alpha=0.03, cluster=cluster).fit(X, y).coef_ for cluster in (ids, None)]
    np.testing.assert_array_equal(*given)


def test_clustered_errors_are_the_sandwich_of_the_clusters_scores():
    ids, X, y = visits(np.random.default_rng(0), 1500, 3)
    model = plain(0.3, cluster=ids).fit(X, y)
    expected = reference.kernel_standard_errors(X, y - model.predict(X), 0.3, ids)
    # The difference is the allowance for a finite number of clusters.
    np.testing.assert_allclose(model.coefficients()["std_error"], 1.003 * expected, rtol=0.003)


def test_clustered_intervals_cover():
    rng = np.random.default_rng(0)
    studies = [visits(rng) for _ in range(60)]
    assert np.mean([holds(plain(cluster=ids).fit(X, y), [0, 0, 0]) for ids, X, y in studies]) > 0.93
    assert np.mean([holds(plain().fit(X, y), [0, 0, 0]) for _, X, y in studies[:30]]) < 0.88


def test_resampling_keeps_clusters_whole():
    ids, X, y = visits(np.random.default_rng(0), 40, columns=30)
    whole, split = (
        hr.cross_validate(hr.QuantileRegressor(alpha=0.001, cluster=given), X, y, folds=4) for given in (ids, None)
    )
    assert whole["r2"].mean() < 0 < 0.3 < split["r2"].mean()
    assert whole["rows"].to_list() == [50] * 4
    table = hr.stability(hr.QuantileRegressor(cluster=ids), X, y + 3 * X[:, 0], leave_one_out=True)
    assert (table["frequency"] * 40).to_list() == pytest.approx((table["frequency"] * 40).round())


def test_stability_counts_a_signal_that_two_columns_share():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 10))
    y, X[:, :2] = X[:, 0] + rng.standard_normal(300), X[:, :1] + 0.05 * rng.standard_normal((300, 2))
    table = hr.stability(hr.QuantileRegressor(), X, y, subsamples=20)
    pair, others = table.filter(is_pair := pl.col("term").is_in(["x0", "x1"])), table.filter(~is_pair)
    assert pair["signal_frequency"].to_list() == [1, 1]
    assert pair["frequency"].max() < 0.9
    assert others["signal_frequency"].equals(others["frequency"])
    folds = hr.cross_validate(hr.QuantileRegressor([0.1, 0.5, 0.9]), X, y)
    assert folds.select("r2", "coverage", "nominal_coverage").mean().row(0) == pytest.approx((0.5, 0.8, 0.8), abs=0.08)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_detection_limit_gives_powells_minimum(sign):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(800)
    y = np.maximum(x + rng.standard_normal(800), 0.3)
    model = plain(**{"lower_limit" if sign > 0 else "upper_limit": sign * 0.3}).fit(x[:, None], sign * y)

    def loss(b):
        return abs(y - np.maximum(b[0] + b[1] * x, 0.3)).mean()

    best = optimize.minimize(loss, [0, 1], method="Nelder-Mead").fun
    assert loss(sign * np.r_[model.intercept_, model.coef_]) < best * 1.001
    assert abs(plain().fit(x[:, None], y).coef_[0]) < 0.6 < 0.85 < sign * model.coef_[0] < 1.2
    assert model.score(x[:, None], sign * y) == pytest.approx(1 - best / abs(y - np.median(y)).mean(), abs=0.002)


def test_intervals_cover_under_a_limit_and_a_hidden_effect_is_null():
    rng, covered = np.random.default_rng(0), []
    for X in rng.standard_normal((60, 500, 2)):
        y = np.maximum(X[:, 0] + rng.standard_normal(500), -0.3)
        covered.append(holds(plain(lower_limit=-0.3).fit(X, y), [0, 1, 0]))
    assert 0.9 < np.mean(covered) < 0.995
    X[:, 1] = np.arange(500) < 100
    table = plain(lower_limit=-0.3).fit(X, np.where(X[:, 1], -0.3, y)).coefficients()
    assert table["estimate"].is_null().to_list() == table["lower"].is_null().to_list() == [False, False, True]
    below = plain(0.05, lower_limit=2).fit(X, y)
    assert below.coefficients()["estimate"].is_null().all()
    assert "limit hides any effect" in below.finding()


def test_ratings_give_honest_p_values_and_keep_their_exact_estimates():
    rng, p_values = np.random.default_rng(0), []
    for _ in range(60):
        X = np.c_[rng.random(1000) < 0.5, rng.standard_normal(1000)]
        table = plain().fit(X, rng.integers(1, 5, 1000)).coefficients()
        p_values += table["p_value"].to_list()[1:]
        assert (table["lower"] < table["upper"]).all()
    assert np.mean(np.array(p_values) < 0.05) < 0.09
    model = plain().fit(X[:, :1], rng.integers(1, 6, 1000) + X[:, 0])
    assert model.coef_[0] == pytest.approx(1)
    assert model.coefficients()["p_value"][1] < 1e-4


def test_the_finding_tells_of_ties_and_far_values():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"age": rng.uniform(20, 80, 400), "y": rng.exponential(size=400) * (rng.random(400) < 0.3)})
    assert "tie at 0 on the fitted quantile 0.5" in (finding := hr.QuantileRegressor().fit(table, "y").finding())
    assert "higher quantile, or set lower_limit=0" in finding
    assert "tie" not in hr.QuantileRegressor(0.9).fit(table, "y").finding()
    table[5, "age"], table[0, "y"] = 9999, None
    model = hr.QuantileRegressor(0.9).fit(table, "y")
    assert "In 'age', the value 9999 (row 6)" in model.finding()
    assert model.influence().filter("flagged")["row"].to_list() == [6]
    np.testing.assert_allclose(model.influence()["residual"], table["y"] - model.predict(table), atol=1e-9)


def test_residuals_are_those_of_the_predictions_with_a_polygenic_term():
    rng = np.random.default_rng(0)
    X = rng.normal(3, 1, (200, 40))
    y = X @ rng.normal(0, 0.3, 40) + rng.standard_normal(200)
    model = hr.QuantileRegressor(0.8, polygenic=True, unpenalized=[0]).fit(X, y)
    np.testing.assert_allclose(model.influence()["residual"], y - model.predict(X), atol=1e-5)
    assert model.shift_ == 0
    with pytest.raises(hr.InputError, match="detection limits"):
        model.set_params(lower_limit=np.median(y)).fit(X, y)


def test_a_median_that_is_always_zero_has_no_effects():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3000, 4))
    y = (rng.random(3000) < 0.3 + 0.045 * X.sum(axis=1)) * rng.integers(1, 31, 3000)
    assert hr.QuantileRegressor().fit(X, y).selected_ == []
    assert plain().fit(X, y).coefficients()["p_value"].to_list() == [1] * 5


def test_selected_effects_are_compared_in_a_refit():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 2, (1000, 30))
    model = hr.QuantileRegressor([0.1, 0.5, 0.9]).fit(X, X[:, 0] + (0.2 + X[:, 1]) * rng.standard_normal(1000))
    assert model.compare_quantiles().filter(pl.col("p_adjusted") < 0.05)["term"].to_list() == ["x1"]
    assert "differs across the quantiles for x1 (" in model.finding()
    assert all("p " in panel.get_title() and panel.collections for panel in model.plot("quantiles").axes)


def test_the_test_of_levels_ignores_the_baseline():
    rng = np.random.default_rng(0)
    site, arm = rng.choice(list("ABCD"), (2, 600))
    table = pl.DataFrame({"site": site, "arm": arm, "y": (site == "C") + rng.standard_normal(600)})
    tests = plain(0.4).fit(table, "y").compare_levels()
    assert tests.select("column", "df", pl.col("p_value") < 0.01).rows() == [("site", 3, True), ("arm", 3, False)]
    renamed = plain(0.4).fit(table.with_columns(pl.col("site").replace("A", "Z")), "y").compare_levels()
    np.testing.assert_allclose(renamed["statistic"], tests["statistic"], rtol=0.02)


def test_many_quantiles_give_a_short_summary():
    X = np.random.default_rng(0).standard_normal((200, 4))
    model = plain(np.arange(1, 40) / 40).fit(X[:, 1:], X[:, 0] + X[:, 1])
    assert len(model.finding()) < 300
    assert len(model.details()) < 12


def test_a_repeated_id_is_the_commands_cluster(command):
    ids, X, y = visits(np.random.default_rng(0))
    table = pl.DataFrame({"who": [f"P{k}" for k in ids], "x": X[:, 0], "y": np.maximum(y + X[:, 0], -1)})
    table.write_csv("data.csv")
    expected = plain(cluster="who", lower_limit=-1).fit(table, "y").coefficients()["std_error"]
    for flag in ("id", "cluster"):
        words = ["--response", "y", f"--{flag}", "who", "--lower-limit", "-1", "--penalty", "none", "--no-figures"]
        assert "80 clusters of 'who'" in command("quantile", "data.csv", *words, "--out", flag)
        np.testing.assert_allclose(pl.read_csv(f"{flag}/coefficients.csv")["std_error"], expected)


def test_the_command_keeps_a_caution_beside_the_signals(command):
    rng = np.random.default_rng(0)
    table = pl.DataFrame(rng.uniform(20, 80, (300, 3)), ["age", "bmi", "y"])
    table[7, "age"] = 9999
    table.write_csv("data.csv")
    printed = command("quantile", "data.csv", "--response", "y", "--no-figures", "--out", "run")
    assert "No signal" in (finding := printed.splitlines()[2])
    assert finding.count("9999") == printed.count("9999") == 1
    assert pl.read_csv("run/far_rows.csv")["row"].to_list() == [8]


def test_a_limit_gives_the_same_selection_on_packed_and_dense_genotypes(tmp_path):
    rng = np.random.default_rng(0)
    counts = rng.binomial(2, 0.3, (400, 300)).astype(float)
    y = np.maximum(counts[:, 7] + rng.standard_normal(400), 0)
    variants = pl.DataFrame({"chromosome": "1", "id": [f"v{k}" for k in range(300)], "position": range(1, 301)})
    variants = variants.with_columns(allele1=pl.lit("A"), allele2=pl.lit("G"))
    hr.simulate.write_plink(tmp_path / "g", counts, variants, [f"s{k}" for k in range(400)])
    panel = hr.read_plink(tmp_path / "g")
    packed, dense = (hr.QuantileRegressor(lower_limit=0).fit(X, y).coef_ for X in (panel, panel.to_numpy()))
    np.testing.assert_allclose(packed, dense, atol=1e-6)
    assert abs(packed[7]) == pytest.approx(1, abs=0.3)
