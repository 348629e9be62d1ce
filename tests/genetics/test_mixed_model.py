"""The scan among relatives, against a dense mixed model and a known truth."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import chi2

import hetreg as hr
from tests.reference.mixed_model import MixedModel

TESTS = ["p_mean", "p_q0.1", "p_q0.5", "p_q0.9"]


@pytest.fixture(scope="module")
def found(relatives):
    return hr.scan(relatives, "hdl", [0.1, 0.5, 0.9])


def mean_chi_square(p_values):
    return chi2.isf(np.asarray(p_values), 1).mean(axis=0)


def test_the_mean_test_is_that_of_the_exact_mixed_model(relatives, found):
    people = relatives.samples
    covariates = np.column_stack([people["age"], people["sex"] == "male"])
    exact, y = MixedModel(relatives.to_numpy(), relatives.variants["chromosome"], covariates), people["hdl"].to_numpy()
    assert found.mixed_model
    assert found.heritability == pytest.approx(exact.heritability(y), abs=0.02)
    for chromosome in ("2", "8"):
        ours, (effects, errors) = (
            found.table.filter(chromosome=chromosome),
            exact.test(y, found.heritability, chromosome),
        )
        # The score is exact; its variance is a typical variant's, which suits large families least.
        assert np.corrcoef(ours["beta"] / ours["std_error"] ** 2, effects / errors**2)[0, 1] > 0.9999
        assert (ours["std_error"] / errors).std() < 0.1
        assert (ours["std_error"] / errors).mean() == pytest.approx(1, abs=0.03)
        # Near significance the variance is exact too.
        near = (ours["p_mean"] < 1e-7).to_numpy()
        assert near.any() == (chromosome == "2")
        np.testing.assert_allclose(ours.filter(near)["beta", "std_error"], np.c_[effects, errors][near], rtol=5e-3)


@pytest.mark.parametrize("shape", ["normal", "skewed", "outlier"])
def test_chromosomes_without_a_cause_are_calibrated(relatives, shape):
    rng, odd = np.random.default_rng(1), relatives.keep_variants(pl.col("chromosome").cast(int) % 2 == 1).to_numpy()
    traits = {}
    for number in range(6):
        inherited = odd @ rng.standard_normal(odd.shape[1])
        y = (inherited - inherited.mean()) / inherited.std() + rng.standard_normal(len(odd))
        y[100 * number] += 1e6 * (shape == "outlier")
        traits[f"y{number}"] = np.exp(0.7 * y) if shape == "skewed" else y
    panel = relatives.join({"IID": relatives.samples["IID"], **traits})
    even = pl.col("chromosome").cast(int) % 2 == 0
    mixed, plain = (hr.scan(panel, list(traits), [0.1, 0.5, 0.9], mode).table.filter(even) for mode in ("auto", False))
    assert mean_chi_square(plain["p_q0.5"]) > 2
    assert (mean_chi_square(mixed[TESTS]) < 1.2).all()
    # A skewed trait is predicted badly in its short tail, which makes the test there cautious.
    assert (mean_chi_square(mixed[TESTS[1:]]) > (0.65 if shape == "skewed" else 0.8)).all()


def test_effects_at_each_quantile_are_not_shrunk_by_the_relatives(families, found):
    shift, _, spread = (
        found.table.row(by_predicate=pl.col("id") == name, named=True) for name in families.planted["id"]
    )
    assert shift["refitted"]
    for level in (0.1, 0.5, 0.9):
        assert abs(shift[f"beta_q{level}"] - 0.14) < 2.5 * shift[f"std_error_q{level}"] < 0.1
    assert spread["p_heterogeneity"] < 1e-4 < 0.01 < shift["p_heterogeneity"]
    assert spread["beta_q0.1"] < 0 < spread["beta_q0.9"]


def test_a_trait_without_a_family_part_gets_no_mixed_model_unless_forced(relatives):
    noise = np.random.default_rng(0).standard_normal(len(relatives))
    default, forced, plain = (hr.scan(relatives, noise, mixed_model=mode) for mode in ("auto", True, False))
    assert (default.mixed_model, forced.mixed_model) == (False, True)
    assert default.heritability < 0.05
    assert_frame_equal(default.table["beta", "std_error"], plain.table["beta", "std_error"])


def test_one_chromosome_needs_a_background_and_says_so_first(relatives, found, unrelated):
    one = relatives.keep_variants(pl.col("chromosome") == "2")
    assert hr.scan(one, "hdl").finding().startswith("Relatives or ancestry show")
    assert hr.scan(relatives, "hdl", mixed_model=False).finding().startswith("Relatives or ancestry show")
    with pytest.raises(hr.InputError, match="no mixed model"):
        hr.scan(one, "hdl", mixed_model=True)
    helped = hr.scan(one, "hdl", [0.1, 0.5, 0.9], background=relatives[::-1])
    assert not helped.finding().startswith("Relatives")
    np.testing.assert_allclose(
        np.log(helped.table[TESTS]), np.log(found.table.filter(chromosome="2")[TESTS]), rtol=1e-2
    )
    with pytest.raises(hr.InputError, match="lacks 10 samples"):
        hr.scan(one, "hdl", background=relatives[10:])
    rng = np.random.default_rng(0)
    assert (
        not hr.scan(unrelated(rng.binomial(2, 0.3, (500, 2000))), rng.standard_normal(500)).finding().startswith("Rel")
    )


def test_results_do_not_depend_on_threads_workers_or_the_order_of_samples(relatives, found):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        spread_out = hr.scan(relatives, "hdl", [0.1, 0.5, 0.9], executor=pool, n_jobs=1)
    assert_frame_equal(spread_out.table, found.table, check_exact=True)
    backward = hr.scan(relatives[::-1], "hdl", [0.1, 0.5, 0.9])
    assert backward.heritability == pytest.approx(found.heritability, abs=2e-3)
    np.testing.assert_allclose(np.log10(backward.table["p_mean"]), np.log10(found.table["p_mean"]), atol=0.05)


def test_several_traits_equal_their_own_scans(relatives, found):
    gaps = relatives.samples.select(
        "IID", ldl=pl.when(pl.int_range(pl.len()) % 7 > 0).then("ldl"), twice=2 * pl.col("hdl")
    )
    panel = relatives.join(gaps)
    scans = hr.scan(panel, ["hdl", "ldl", "twice"], [0.1, 0.5, 0.9])
    assert_frame_equal(scans["hdl"].table, found.table)
    assert_frame_equal(scans["ldl"].table, hr.scan(panel, "ldl", [0.1, 0.5, 0.9]).table)
    np.testing.assert_allclose(scans["twice"].table["beta"], 2 * found.table["beta"], atol=1e-4)
    assert scans.table["trait"].value_counts()["count"].to_list() == [2000] * 3


def test_conditioning_on_a_cause_removes_its_locus(families, relatives, found):
    cause = families.planted["id"][0]
    given = hr.scan(relatives, "hdl", condition=[cause]).table.filter(chromosome="2")
    assert found.table.filter(chromosome="2")["p_mean"].min() < 1e-10 < 1e-4 < given["p_mean"].min()
    assert given.filter(id=cause)["p_mean"].item() is None
    with pytest.raises(hr.InputError, match="condition"):
        hr.scan(relatives, "hdl", condition="absent")


def test_every_plot_draws_what_the_table_holds(families, found):
    lead = found.strongest()
    assert found.plot_kinds() == ["manhattan", "qq", "region", "effects"]
    heights = found.plot("region").axes[0].collections[0].get_offsets()[:, 1]
    assert heights.max() == pytest.approx(-np.log10(lead["p_value"]))
    row = found.table.row(by_predicate=pl.col("id") == families.planted["id"][2], named=True)
    points = found.plot("effects", variant=row["name"]).axes[0].containers[0].lines[0].get_ydata()
    np.testing.assert_allclose(points.astype(float), [row[f"beta_q{level}"] for level in (0.1, 0.5, 0.9)])


def test_the_command_scans_many_traits_with_one_table_across_them(command, families, relatives):
    files = ["--bfile", families.prefix, "--pheno", families.phenotypes, "--covar-name", "sex", "age", "--no-figures"]
    printed = command("scan", *files, "--pheno-name", "hdl", "ldl", "--inverse-normal", "--out", "both")
    assert printed.count("A mixed model adjusts") == 2
    across = pl.read_csv("both/traits.csv")
    assert across.filter(id=families.planted["id"][0])["trait"].to_list() == ["hdl", "ldl"]
    expected = hr.scan(relatives, "ldl", inverse_normal=True).table["p_mean"]
    np.testing.assert_allclose(pl.read_csv("both/ldl/scan.csv")["p_mean"], expected)
    assert "turned off" in command("scan", *files, "--pheno-name", "ldl", "--no-mixed-model", "--out", "plain")
