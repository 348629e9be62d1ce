"""Fine-mapping, against planted causes."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import hetreg as hr
from hetreg.simulate.features import autoregressive


def sets(found):
    return [set(terms) for terms in found.table.group_by("signal", maintain_order=True).agg("term")["term"]]


def test_sets_hold_their_causes_and_intervals_their_effects():
    rng, right, covered = np.random.default_rng(0), [], []
    X = autoregressive(rng, 400, 300, 0.95)
    for _ in range(60):
        causal = rng.choice(np.arange(0, 300, 60), 2, replace=False) + rng.integers(30)
        found = hr.fine_map(X, X[:, causal] @ [0.5, -0.5] + rng.standard_t(3, 400))
        right += [bool(members & {f"x{j}" for j in causal}) for members in sets(found)]
        truth = found.table.join(pl.DataFrame({"term": [f"x{j}" for j in causal], "effect": [0.5, -0.5]}), on="term")
        covered += truth.select(pl.col("effect").is_between("lower", "upper")).to_series().to_list()
        assert (found.table.group_by("signal").agg(pl.col("probability").sum())["probability"] >= 0.95).all()
    assert len(right) > 110
    assert np.mean(right) > 0.92
    assert np.mean(covered) > 0.9


@pytest.mark.parametrize("noise", ["cauchy", "counts", "uneven"])
def test_noise_seldom_gives_a_signal(noise):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.lognormal(size=(300, 100)), rng.random((300, 100)) < 0.03])
    draw = {
        "cauchy": lambda: rng.standard_cauchy(300),
        "counts": lambda: rng.poisson(2, 300),
        "uneven": lambda: X[:, 0] * rng.standard_normal(300),
    }[noise]
    level = 0.5 if noise == "uneven" else 0.9
    assert np.mean([len(sets(hr.fine_map(X, draw(), level))) for _ in range(60)]) <= 0.1


def test_relatives_give_no_signals_off_the_causes_and_a_spread_shows_only_in_the_tails(families, relatives):
    shift, _, spread = families.planted["id"]
    found = hr.fine_map(relatives, "hdl", [0.5, 0.9])
    assert found.adjustment.mixed_model
    assert not found.table["chromosome"].is_in(["8", "10"]).any()
    assert set(found.table.filter(term=shift)["quantile"]) == {0.5, 0.9}
    assert spread not in found.table.filter(quantile=0.5)["term"]
    row = found.table.row(by_predicate=(pl.col("term") == shift) & (pl.col("quantile") == 0.5), named=True)
    assert row["lower"] < 0.14 < row["upper"]
    assert hr.fine_map(relatives, "hdl", mixed_model=False).finding().startswith("Relatives or ancestry show")
    assert len(found.plot().axes) == found.leads().height + 1


def test_a_column_of_spread_is_a_signal_of_the_outer_quantile_alone():
    rng = np.random.default_rng(0)
    X = rng.random((1500, 50))
    table = hr.fine_map(X, (0.3 + X[:, 7]) * rng.standard_normal(1500), [0.1, 0.5, 0.9]).table
    assert table.select("quantile", "term", pl.col("estimate").sign()).rows() == [(0.1, "x7", -1), (0.9, "x7", 1)]


@pytest.mark.parametrize("level", [0.1, 0.5])
def test_a_large_effect_of_ten_carriers_is_found(unrelated, level):
    rng = np.random.default_rng(0)
    counts = rng.binomial(2, 0.2, (1500, 3000))
    counts[:, 5] = np.arange(1500) < 10
    found = hr.fine_map(unrelated(counts), 4 * counts[:, 5] + rng.standard_normal(1500), level)
    assert sets(found) == [{"v5"}]
    assert found.table["lower"].item() < 4 < found.table["upper"].item()


def test_duplicates_share_a_set_until_a_prior_that_proves_right_tells_them_apart():
    rng = np.random.default_rng(0)
    X = np.repeat(rng.standard_normal((600, 200)), 2, axis=1)
    y, causes = X[:, :60:10].sum(axis=1) * 0.6 + rng.standard_normal(600), [f"x{j}" for j in range(0, 60, 10)]
    plain, helped, misled = (hr.fine_map(X, y, prior=prior) for prior in (None, causes, list(range(300, 310))))
    assert sorted(map(len, sets(plain))) == sorted(map(len, sets(misled))) == [2] * 6
    np.testing.assert_allclose(plain.table["probability"], 0.5)
    assert sorted(helped.table["term"]) == causes
    assert helped.enrichment[0.5] > 50 > 5 > misled.enrichment[0.5]


def test_clusters_keep_repeated_visits_from_making_signals():
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(200), 6)
    X = rng.standard_normal((200, 100))[patient]
    y = 0.8 * X[:, 3] + rng.standard_normal(200)[patient] + 0.3 * rng.standard_normal(1200)
    plain, clustered = hr.fine_map(X, y), hr.fine_map(X, y, cluster=patient)
    assert len(sets(plain)) > 3
    assert sets(clustered) == [{"x3"}]
    assert clustered.table["std_error"].item() > 1.7 * plain.table.filter(term="x3")["std_error"].item()


def test_options_change_the_sets_and_every_form_of_table_agrees():
    rng = np.random.default_rng(1)
    X = autoregressive(rng, 300, 40, 0.98)
    y = 0.5 * X[:, 20] + rng.standard_normal(300)
    found = hr.fine_map(X, y)
    assert hr.fine_map(X, y, level=0.5).table.height < found.table.height < hr.fine_map(X, y, level=0.999).table.height
    assert not hr.fine_map(X, y, unpenalized=[20]).table.height
    frame = pl.DataFrame(X, schema=[f"x{j}" for j in range(40)]).with_columns(y=1e6 * y)
    for other in (
        hr.fine_map(sparse.csc_array(X), y),
        hr.fine_map(frame, "y"),
        hr.fine_map(X[::-1], y[::-1], n_jobs=1),
    ):
        assert other.table["term"].to_list() == found.table["term"].to_list()
        np.testing.assert_allclose(other.table["probability"], found.table["probability"], rtol=1e-6)
    for options, message in (({"level": 1}, "level"), ({"mixed_model": True}, "cluster"), ({"prior": "x"}, "text")):
        with pytest.raises(hr.InputError, match=message):
            hr.fine_map(X, y, **options)


def test_the_quantile_command_leads_with_the_signals(command, families, tmp_path):
    files = ["--bfile", families.prefix, "--pheno", families.phenotypes, "--pheno-name", "hdl", "--covar-name", "sex"]
    printed = command("quantile", *files, "--out", "run")
    assert printed.index("independent signal") < printed.index("selected")
    assert families.planted["id"][0] in pl.read_csv("run/signals.csv")["term"]
    page = (tmp_path / "run" / "report.html").read_text()
    assert page.index("Rings mark the credible set") < page.index("Signals, each by") < page.index("Selected at")
    assert "independent signal" not in command("quantile", *files, "--no-fine-map", "--no-figures", "--out", "bare")


@pytest.mark.parametrize("seed", range(3))
def test_a_median_that_is_always_zero_has_no_signal(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((3000, 20))
    y = (rng.random(3000) < np.where(X[:, 0] > 0, 0.35, 0.15)) * rng.exponential(size=3000)
    assert hr.fine_map(X, y, [0.5, 0.9]).leads()["quantile", "term"].rows() == [(0.9, "x0")]


def test_a_rating_that_moves_has_a_signal():
    rng = np.random.default_rng(0)
    X = rng.binomial(2, 0.4, (2000, 20))
    leads = hr.fine_map(X, np.round(X[:, 3] + rng.standard_normal(2000))).leads()
    assert leads["term"].to_list() == ["x3"]
    assert leads["estimate"][0] == pytest.approx(1)
