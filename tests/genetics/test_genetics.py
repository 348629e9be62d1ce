"""Filters, principal components, the scan and clumping, against NumPy, PLINK 2 and quantreg."""

import shutil
import subprocess
from dataclasses import replace
from math import comb

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.stats import chi2

import hetreg as hr


@pytest.fixture(scope="module")
def structured(tmp_path_factory):
    """Three populations, so some variants are out of equilibrium and two components are real."""
    rng, prefix = np.random.default_rng(0), tmp_path_factory.mktemp("structured") / "g"
    frequencies = np.clip(rng.uniform(0, 1, 900) + 0.15 * rng.standard_normal((3, 900)), 0.01, 0.99)
    counts = rng.binomial(2, frequencies[rng.choice(3, 301, p=[0.5, 0.3, 0.2])])
    counts[rng.random(counts.shape) < rng.uniform(0, 0.1, 900)] = -1
    variants = pl.DataFrame({"position": np.arange(1, 901), "chromosome": "1", "allele1": "A", "allele2": "C"})
    hr.simulate.write_plink(
        prefix, counts, variants.with_columns(id=pl.format("v{}", "position")), [f"s{n}" for n in range(301)]
    )
    return prefix


def test_the_equilibrium_test_matches_its_definition(structured):
    panel = hr.read_plink(structured)[::2].at_variants(np.arange(60))
    expected = []
    for calls in panel.to_numpy().T:
        none, one, two = (int((calls == copies).sum()) for copies in range(3))
        size, rare = none + one + two, one + 2 * min(none, two)
        ways = {k: 2**k * comb(size, k) * comb(size - k, (rare - k) // 2) for k in range(rare % 2, rare + 1, 2)}
        expected.append(sum(count for count in ways.values() if count <= ways[one]) / sum(ways.values()))
    np.testing.assert_allclose(hr.variant_statistics(panel)["hwe_p"], expected, rtol=1e-9)


def test_sex_chromosomes_are_spared_the_equilibrium_filter(structured):
    panel = hr.read_plink(structured)
    assert hr.filter_variants(panel, hwe=0.01).shape[1] < 900
    for name in ("chrX", "23"):
        on_x = replace(panel, variants=panel.variants.with_columns(chromosome=pl.lit(name)))
        assert hr.filter_variants(on_x, hwe=0.01).shape[1] == 900


def test_statistics_and_filters_match_plink(structured, plink2):
    panel = hr.read_plink(structured)
    ours = hr.variant_statistics(panel)
    np.testing.assert_allclose(
        ours["frequency"], plink2("afreq", "--bfile", structured, "--freq")["ALT_FREQS"], rtol=1e-5
    )
    np.testing.assert_allclose(ours["hwe_p"], plink2("hardy", "--bfile", structured, "--hardy")["P"], rtol=1e-5)
    kept = plink2("pvar", "--bfile", structured, "--maf", 0.1, "--geno", 0.06, "--hwe", 0.001, "--make-just-pvar")["ID"]
    assert 100 < len(kept) < 600
    assert hr.filter_variants(panel, maf=0.1, geno=0.06, hwe=0.001).variants["id"].to_list() == kept.to_list()


@pytest.mark.parametrize("rows", [12, 301])
def test_components_match_an_eigendecomposition(structured, rows):
    panel = hr.filter_variants(hr.read_plink(structured)[:rows], maf=0.01)
    dosages = panel.to_numpy()
    means = np.nanmean(dosages, axis=0)
    scaled = np.nan_to_num((dosages - means) / np.sqrt(means * (1 - means / 2)))
    values, vectors = np.linalg.eigh(scaled @ scaled.T / len(means))
    components, ours = hr.principal_components(panel, 4)
    np.testing.assert_allclose(ours, values[:-5:-1], rtol=1e-7)
    np.testing.assert_allclose(abs(np.sum(components[:, 2:].to_numpy() * vectors[:, :-5:-1], axis=0)), 1, atol=1e-5)
    assert not np.allclose(hr.principal_components(panel, 4, most_variants=100)[1], ours, rtol=1e-2)


def test_components_match_plink(structured, plink2):
    theirs = plink2("eigenvec", "--bfile", structured, "--pca", 3, "meanimpute")[:, 2:].to_numpy()
    ours = hr.principal_components(hr.read_plink(structured), 3)[0][:, 2:].to_numpy()
    np.testing.assert_allclose(abs(ours), abs(theirs), atol=1e-4)


def test_the_mean_test_is_least_squares_on_the_called_samples(panel):
    part = panel[np.random.default_rng(0).permutation(803)[:300]].at_variants(np.arange(160, 180))
    table, people = hr.scan(part, "hdl", mixed_model=False).table, part.samples
    for row, calls in zip(table.iter_rows(named=True), part.to_numpy().T, strict=True):
        X = np.column_stack([calls, np.ones(300), people["age"], people["sex"] == "male"])
        fit = sm.OLS(people["hdl"].to_numpy(), X, missing="drop").fit()
        np.testing.assert_allclose([row["n"], row["beta"], row["p_mean"]], [fit.nobs, fit.params[0], fit.pvalues[0]])


def test_the_scan_matches_plink(genome, panel, plink2):
    files = [
        "--bfile",
        genome.prefix,
        "--pheno",
        genome.phenotypes,
        "--pheno-name",
        "hdl",
        "--covar",
        genome.phenotypes,
    ]
    theirs = plink2("hdl.glm.linear", *files, "--covar-name", "sex,age", "--glm", "hide-covar", "omit-ref")
    ours = hr.scan(panel, "hdl", mixed_model=False).table
    np.testing.assert_allclose(ours["n", "beta", "std_error", "p_mean"], theirs["OBS_CT", "BETA", "SE", "P"], rtol=2e-5)


def test_the_rank_score_test_matches_quantreg(panel, tmp_path):
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", "library(quantreg)"], capture_output=True).returncode
    ):
        pytest.skip("quantreg is not installed")
    part = panel.keep_variants(hr.variant_statistics(panel)["missing"] == 0).at_variants(np.arange(8))
    part.samples["hdl", "age", "sex"].hstack(pl.DataFrame(part.to_numpy())).write_csv(tmp_path / "d.csv")
    script = """library(quantreg); d <- read.csv("d.csv"); null <- rq(hdl ~ age + sex, 0.8, d)
        for (j in 4:11) cat(anova(rq(hdl ~ age + sex + d[, j], 0.8, d), null,
                                  test = "rank", score = "tau")$table$Tn, "")"""
    theirs = subprocess.run(["Rscript", "-e", script], cwd=tmp_path, capture_output=True, check=True).stdout.split()
    np.testing.assert_allclose(
        chi2.isf(hr.scan(part, "hdl", 0.8).table["p_q0.8"], 1), np.array(theirs, float), rtol=1e-4
    )


def test_the_scan_is_calibrated_and_sees_a_change_of_spread(genome, panel):
    noise = hr.scan(panel, np.random.default_rng(0).standard_t(3, 803), [0.1, 0.5])
    np.testing.assert_allclose(list(noise.inflation.values()), 1, atol=0.2)
    spread = hr.scan(panel, "hdl", 0.9).table.filter(id=genome.planted["id"][-1])
    assert spread["p_q0.9"].item() < 1e-4 < spread["p_mean"].item()


@pytest.mark.parametrize(("r2", "kilobases"), [(0.1, 250), (0.05, 100), (0.3, 5000)])
def test_clumping_is_greedy_by_p_value(panel, r2, kilobases):
    results = hr.scan(panel, "hdl").table
    dosages = panel.to_numpy()
    squared = np.corrcoef(np.nan_to_num(dosages - np.nanmean(dosages, axis=0)).T) ** 2
    place = results["chromosome"].cast(int).to_numpy() * 10**9 + results["position"].to_numpy()
    left, expected = [j for j in np.argsort(results["p_mean"]) if results["p_mean"][int(j)] <= 0.05], {}
    while left:
        linked = [j for j in left if squared[left[0], j] >= r2 and abs(place[j] - place[left[0]]) <= 1000 * kilobases]
        expected[f"snp{left[0] + 1}"] = [f"snp{j + 1}" for j in linked[1:]]
        left = [j for j in left if j not in linked]
    clumps = hr.clump(panel, results, threshold=0.05, r2=r2, kilobases=kilobases)
    assert dict(clumps["name", "members"].iter_rows()) == expected
    assert any(expected.values())


def test_the_scan_command_writes_results_that_serve_as_a_prior(command, genome, panel):
    files = ["--bfile", genome.prefix, "--pheno", genome.phenotypes, "--pheno-name", "hdl", "--covar-name", "sex-age"]
    assert f"The strongest is {genome.planted['id'][0]}" in command("scan", *files, "--quantile", 0.9, "--out", "run")
    np.testing.assert_allclose(pl.read_csv("run/scan.csv")["p_q0.9"], hr.scan(panel, "hdl", 0.9).table["p_q0.9"])
    assert pl.read_csv("run/clumps.csv")["name"][0] == genome.planted["id"][0]
    assert genome.planted["id"][0] in hr.read_prior("run/scan.csv", p_value="p_mean").names


def test_ties_leave_the_rank_score_test_calibrated_and_free_of_row_order(panel):
    tied = panel.join({"IID": panel.samples["IID"], "litter": 3 + np.random.default_rng(0).poisson(1.5, 803)})
    forward, backward = (hr.scan(X, "litter", 0.5) for X in (tied, tied[::-1]))
    np.testing.assert_allclose(forward.table["p_q0.5"], backward.table["p_q0.5"], rtol=1e-6)
    assert forward.inflation["p_q0.5"] == pytest.approx(1, abs=0.15)
