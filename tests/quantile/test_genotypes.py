"""Fits to packed genotypes, and scoring other genotypes."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import cross_validate

import hetreg as hr


def expanded(panel):
    dosages = panel.to_numpy()
    dosages = np.where(np.isnan(dosages), np.nanmean(dosages, axis=0), dosages)
    return pl.DataFrame(dosages, schema=panel.variants["name"].to_list()).hstack(panel.samples["sex", "age", "hdl"])


@pytest.fixture(scope="module")
def model(panel, genome):
    return hr.QuantileRegressor(0.8, prior=hr.read_prior(genome.prior)).fit(panel, "hdl")


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.integers(60, 803), st.sampled_from(["select", "select", "hbic", 0.03]), st.booleans())
def test_packed_and_dense_genotypes_give_the_same_fit(panel, seed, rows, alpha, weighted):
    rng = np.random.default_rng(seed)
    part = panel[rng.permutation(803)[:rows]].at_variants(np.sort(rng.permutation(2000)[:700]))
    weights = rng.uniform(0.5, 2, rows) if weighted else None
    options = {"quantile": rng.uniform(0.2, 0.9), "alpha": alpha, "prior": [3, 30, 300]}
    packed = hr.QuantileRegressor(**options).fit(part, "hdl", weights)
    dense = hr.QuantileRegressor(**options, unpenalized=["sex", "age"]).fit(expanded(part), "hdl", weights)
    assert packed.selected_ == dense.selected_
    np.testing.assert_allclose(packed.coef_, dense.coef_, atol=1e-8)
    np.testing.assert_allclose(packed.predict(part), dense.predict(expanded(part)), atol=1e-8)


def test_the_planted_loci_are_found(model, panel, genome):
    level, spread = genome.planted["id"][0], genome.planted["id"][-1]
    assert {level, spread} <= set(model.selected_)
    assert spread not in hr.QuantileRegressor(0.5).fit(panel, "hdl").selected_
    assert f"{level} (chromosome 1" in model.finding()


def test_covariates_must_come_with_the_genotypes(model, genome):
    with pytest.raises(hr.InputError, match=r"--covar.*no column 'age', 'sex'"):
        model.predict(hr.read_plink(genome.prefix))


def test_scikit_learn_can_split_a_panel(panel):
    scores = cross_validate(hr.QuantileRegressor(), panel, panel.samples["hdl"].to_numpy(), cv=3)["test_score"]
    assert scores.min() > 0.1


def test_the_commands_run_from_files_to_predictions(command, genome, model, panel, tmp_path):
    files = ["--bfile", genome.prefix, "--pheno", genome.phenotypes]
    options = ["--pheno-name", "hdl", "--covar-name", "sex,age", "--quantile", 0.8, "--prior", genome.prior]
    printed = command("quantile", *files, *options, "--stability", 4, "--out", "run")
    assert genome.planted["id"][0] in printed
    np.testing.assert_allclose(pl.read_csv("run/coefficients.csv")["estimate"], model.coefficients()["estimate"])
    assert pl.read_csv("run/stability.csv").filter(term=genome.planted["id"][0])["frequency"].item() == 1
    assert (tmp_path / "run" / "score.tsv").exists()
    command("predict", "run/model.hetreg", *files, "--out", "scores.tsv")
    scores = hr.read_table("scores.tsv")
    assert scores["IID"].equals(panel.samples["IID"])
    np.testing.assert_allclose(scores["prediction"], model.predict(panel))


def test_the_genotype_options_filter_and_adjust(command, genome, tmp_path):
    (tmp_path / "keep.txt").write_text("".join(f"{n:05} {n:05}\n" for n in range(200, 900)))
    files = ["--bfile", genome.prefix, "--pheno", genome.phenotypes, "--keep", "keep.txt", "--out", "run"]
    assert "name the trait with --pheno-name" in command("quantile", *files, fails=True)
    filters = ["--maf", 0.2, "--geno", 0.01, "--hwe", 0.01, "--pcs", 2]
    printed = command("quantile", *files, "--pheno-name", "hdl", "age", *filters)
    for phrase in ("603 of 603", "97 ids on that list", "frequency below 0.2", "Hardy-Weinberg", "more than 0.01"):
        assert phrase in printed
    assert hr.load("run/age/model.hetreg").required_columns_[-2:] == ["PC1", "PC2"]
    assert hr.load("run/hdl/model.hetreg").response_name_ == "hdl"


def test_hits_serve_by_name_and_scores_by_effect(panel, genome, tmp_path):
    def used(path, rows=803, **options):
        return hr.QuantileRegressor(prior=hr.read_prior(path, **options)).fit(panel[:rows], "hdl").settings_["prior"]

    gwas, hits = hr.read_table(genome.prior), used(genome.prior, p_threshold=1e-3)
    assert isinstance(hits, list)
    assert genome.planted["id"][0] in hits
    assert set(hits) < set(used(genome.prior, p_threshold=1e-3, clump=None))
    assert isinstance(used(genome.prior, rows=100, p_threshold=0.05), dict)
    swapped = gwas.filter(pl.col("P") < 1e-3).select("SNP", A1="A2", A2="A1", BETA=-pl.col("BETA"))
    swapped.write_csv(tmp_path / "score.csv")
    assert used(tmp_path / "score.csv") == pytest.approx(dict(gwas.filter(pl.col("P") < 1e-3)["SNP", "BETA"].rows()))


def test_ranges_and_shared_names_follow_their_own_file(command, genome, panel, tmp_path):
    people = panel.samples.select("FID", "IID", "hdl", "age", SEX="sex", batch=pl.int_range(pl.len()) % 3 * 0.5)
    people.with_columns(age=pl.col("age").reverse()).select("FID", "IID", "hdl", "age").write_csv("pheno.csv")
    covariates = people.with_columns(hdl=0.0, batch=people["batch"].clone().scatter(0, -9))
    covariates.to_pandas().to_excel("covar.xlsx", sheet_name="visit", index=False, engine="xlsxwriter")
    files = ["--bfile", genome.prefix, "--pheno", "pheno.csv", "--covar", "covar.xlsx", "--sheet", "visit"]
    options = ["--pheno-name", "hdl", "--covar-name", "age-batch", "--categorical", "batch", "--missing", "drop"]
    printed = command("quantile", *files, *options, "--cross-validate", 3, "--no-figures", "--out", "run")
    assert "Covariates: 'age', 'SEX', 'batch'." in printed
    assert "'batch' has 3 levels" in printed
    direct = panel[1:].join(
        people.with_columns(pl.col("batch").cast(pl.String).cast(pl.Categorical)), covariates=["batch"]
    )
    np.testing.assert_allclose(
        hr.load("run/model.hetreg").predict(direct.join(people)),
        hr.QuantileRegressor().fit(direct, "hdl").predict(direct),
        atol=1e-7,
    )


def test_impossible_allele_counts_are_refused(model, panel):
    row = expanded(panel[:50]).row(0, named=True)
    assert np.isfinite(model.predict(row | {model.selected_[0]: None})).all()
    with pytest.raises(hr.InputError, match="-9 is not a count of alleles"):
        model.predict(row | {model.selected_[0]: -9})


@pytest.mark.parametrize("alpha", ["select", "cv"])
def test_the_order_of_the_samples_does_not_matter(panel, alpha):
    tied = panel.at_variants(np.arange(600)).join(panel.samples.select("IID", pl.col("hdl").round(2)))
    fits = [hr.QuantileRegressor(0.8, alpha=alpha).fit(X, "hdl") for X in (tied, tied[::-1])]
    assert fits[0].alpha_ == pytest.approx(fits[1].alpha_, rel=1e-9)
    assert fits[0].selected_ == fits[1].selected_


@pytest.mark.parametrize("packed", [False, True])
def test_stability_counts_a_signal_whose_variants_take_turns(packed, tmp_path):
    rng = np.random.default_rng(0)
    X, cause = rng.binomial(2, 0.4, (600, 60)).astype(float), rng.binomial(2, 0.4, 600)
    X[:, :6] = np.where(rng.random((600, 6)) < 0.06, X[:, :6], cause[:, None])
    y, names = 0.8 * cause + rng.standard_normal(600), [f"x{number}" for number in range(60)]
    if packed:
        variants = {"chromosome": "1", "id": names, "position": range(1, 61), "allele1": "A", "allele2": "G"}
        hr.simulate.write_plink(tmp_path / "g", X, pl.DataFrame(variants), [f"s{i}" for i in range(600)])
        X = hr.read_plink(tmp_path / "g")
    table = hr.stability(hr.QuantileRegressor(), X, y, subsamples=30)
    locus, others = (table.filter(pl.col("term").is_in(names[:6]) == inside) for inside in (True, False))
    assert locus["frequency"].max() < 0.8
    assert locus["signal_frequency"].min() == 1
    assert others["signal_frequency"].to_list() == others["frequency"].to_list()
