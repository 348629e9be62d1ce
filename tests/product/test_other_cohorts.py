"""Scoring the genotypes of another cohort, here and in PLINK."""

import itertools
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hetreg as hr

COUNT = 300
EFFECTS = np.array([2, -2, 2, 0.6, -2])
RNG = np.random.default_rng(0)
FREQUENCIES = np.r_[0.3, 0.25, 0.2, 0.3, 0.5, RNG.uniform(0.1, 0.9, COUNT - 5)]
VARIANTS = pl.DataFrame(
    {
        "chromosome": "1",
        "id": [f"rs{j}" for j in range(COUNT)],
        "position": 1000 * np.arange(1, COUNT + 1),
        "allele1": "A",
        "allele2": ["T" if j in (2, 4) else "G" for j in range(COUNT)],
    }
)


def draw(samples, frequencies=FREQUENCIES, seed=1):
    rng = np.random.default_rng(seed)
    counts = rng.binomial(2, frequencies, (samples, COUNT)).astype(float)
    return np.where(rng.random(counts.shape) < 0.01, np.nan, counts)


TRAINING, NEW = draw(600), draw(400, seed=2)
MEANS = np.nanmean(TRAINING, axis=0)


def filled(counts):
    return np.where(np.isnan(counts), MEANS, counts)


def without(*variants):
    return np.where(np.isin(np.arange(COUNT), variants), np.nan, NEW)


def reversing(*variants):
    return np.where(np.isin(np.arange(COUNT), variants), 2 - NEW, NEW)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("cohorts"), itertools.count()

    def write(counts, variants=VARIANTS):
        write.prefix = folder / str(next(numbers))
        hr.simulate.write_plink(write.prefix, counts, variants, [f"s{i}" for i in range(len(counts))])
        return hr.read_plink(write.prefix)

    return write


@pytest.fixture(scope="module")
def y():
    return 25 + filled(TRAINING)[:, :5] @ EFFECTS + 0.3 * np.random.default_rng(3).standard_normal(600)


@pytest.fixture(scope="module")
def model(cohort, y, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.hetreg"
    hr.QuantileRegressor(alpha=0.08).fit(cohort(TRAINING), y).save(path)
    model = hr.load(path)
    assert model.required_variants_ == ["rs0", "rs1", "rs2", "rs3", "rs4"]
    return model


def by_hand(model, counts):
    return filled(counts) @ model.coef_.T + model.intercept_


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from(["rs{j}", ".", "chr1:{j}:A:G", "rs{j};rs99999"]), st.integers(1, 400))
def test_predictions_do_not_depend_on_how_variants_are_spelled_or_on_who_else_is_scored(
    model, cohort, seed, name, rows
):
    rng = np.random.default_rng(seed)
    swap, order = rng.random(COUNT) < 0.5, rng.permutation(COUNT)
    variants = VARIANTS.with_columns(
        id=pl.Series(name.format(j=j) for j in range(COUNT)),
        chromosome=pl.lit("chr1"),
        allele1=pl.when(pl.Series(swap)).then("allele2").otherwise("allele1").str.to_lowercase(),
        allele2=pl.when(pl.Series(swap)).then("allele1").otherwise("allele2"),
    )
    panel = cohort(np.where(swap, 2 - NEW, NEW)[:rows, order], variants[order])
    found = model.predict_genotypes(panel, max_imputed=1)
    np.testing.assert_allclose(found.predictions, by_hand(model, NEW)[:rows], atol=1e-12)


def test_on_the_other_strand_a_frequency_must_confirm_an_ambiguous_variant(model, cohort):
    other = pl.when(pl.col("allele2") == "G").then(pl.col("allele1", "allele2").replace({"A": "T", "G": "C"}))
    panel = cohort(NEW, VARIANTS.with_columns(other.otherwise(pl.col("allele1", "allele2"))))
    with pytest.raises(hr.InputError, match=r"1 whose counted allele cannot be told \('rs4'\).*check_frequencies"):
        model.predict(panel)
    np.testing.assert_allclose(model.predict_genotypes(panel, max_imputed=0.5).predictions, by_hand(model, without(4)))
    trusted = model.predict_genotypes(panel, check_frequencies=False)
    np.testing.assert_allclose(trusted.predictions, by_hand(model, NEW))
    assert "3 on the other strand" in trusted.notes[0]


@pytest.mark.parametrize("variant", [2, 0], ids=["A/T", "A/G"])
def test_a_reversed_variant_is_caught(model, cohort, variant):
    with pytest.raises(hr.InputError, match=rf"1 with a reversed allele frequency \('rs{variant}'\)"):
        model.predict(cohort(reversing(variant)))


def test_unknown_alleles_are_told_by_their_frequencies(model, cohort):
    unknown = VARIANTS.with_columns(allele1=pl.lit("0"), allele2=pl.lit("0"))
    found = model.predict_genotypes(cohort(reversing(1), unknown), max_imputed=1)
    assert (found.variants["status"] == "used").to_list() == [True, False, True, True, False]
    np.testing.assert_allclose(found.predictions, by_hand(model, without(1, 4)))


@pytest.mark.parametrize("fst", [0.005, 0.15])
def test_another_ancestry_is_no_contradiction(model, cohort, fst):
    for seed in range(8):
        drifted = np.random.default_rng(seed).beta(FREQUENCIES * (1 / fst - 1), (1 - FREQUENCIES) * (1 / fst - 1))
        counts = draw(400, drifted, seed)
        np.testing.assert_allclose(model.predict(cohort(counts)), by_hand(model, counts))


def test_a_frequency_that_moved_alone_is_used_with_a_warning(model, cohort):
    counts = draw(400, np.r_[0.02, FREQUENCIES[1:]])
    with pytest.warns(UserWarning, match="frequency of 'rs0' differs"):
        np.testing.assert_allclose(model.predict(cohort(counts)), by_hand(model, counts))


@pytest.mark.parametrize("status", ["absent", "without calls", "with other alleles"])
def test_a_variant_that_cannot_be_read_takes_its_mean_while_its_share_is_small(model, cohort, status):
    def lacking(j):
        if status == "with other alleles":
            return cohort(NEW, VARIANTS.with_columns(VARIANTS["allele2"].clone().scatter(j, "C")))
        return cohort(without(j)) if status == "without calls" else cohort(NEW).keep_variants(pl.col("id") != f"rs{j}")

    with pytest.warns(UserWarning, match=rf"1 {status} \('rs3'\)"):
        np.testing.assert_allclose(model.predict(lacking(3)), by_hand(model, without(3)))
    variances = model.coef_**2 * np.nanvar(TRAINING, axis=0)
    expected = np.isnan(without(3)) @ variances / variances.sum()
    np.testing.assert_allclose(model.predict_genotypes(lacking(3)).table["imputed_share"], expected)
    with pytest.raises(hr.InputError, match=rf"limit is 10%: 1 {status} \('rs1'\).*max_imputed"):
        model.predict(lacking(1))


def test_a_sample_without_calls_is_named(model, cohort):
    with pytest.warns(UserWarning, match="training means for the sample 's0'"):
        model.predict(cohort(np.r_[np.full((1, COUNT), np.nan), NEW]))


def test_a_low_call_rate_is_told(model, cohort):
    counts = np.where(np.arange(400)[:, None] % 5 == np.arange(COUNT) % 5, np.nan, NEW)
    with pytest.warns(UserWarning, match="Missing calls take (19|20)% more"):
        np.testing.assert_allclose(model.predict(cohort(counts)), by_hand(model, counts))


def test_the_command_gives_each_samples_imputed_share(model, cohort, command):
    model.save("model")
    cohort(without(1))
    words = "predict", "model", "--bfile", cohort.prefix, "--out", "scores.csv"
    assert "raising --max-imputed" in command(*words, fails=True)
    assert "1 without calls ('rs1')" in command(*words, "--max-imputed", 0.5)
    command(*words, "--max-imputed", 0.5, "--no-check-frequencies", "--force")
    scores = pl.read_csv("scores.csv")
    assert scores.columns == ["FID", "IID", "prediction", "imputed_share"]
    np.testing.assert_allclose(scores["prediction"], by_hand(model, without(1)))


def test_new_samples_are_projected_on_the_training_components(cohort, tmp_path):
    rng = np.random.default_rng(4)
    frequencies = np.clip(0.5 + 0.15 * rng.standard_normal((3, COUNT)), 0.05, 0.95)
    groups = rng.choice(3, 600, p=[0.6, 0.3, 0.1]), rng.choice(3, 400, p=[0.1, 0.3, 0.6])
    old, new = (draw(len(group), frequencies[group], len(group)) for group in groups)
    training, y = hr.with_components(cohort(old), 2), 2.0 * groups[0] + 0.5 * rng.standard_normal(600)
    hr.QuantileRegressor(alpha=9).fit(training, y).save(tmp_path / "model")
    model = hr.load(tmp_path / "model")
    np.testing.assert_allclose(model.predict(training), model.predict(training.samples), atol=1e-12)

    means = np.nanmean(old, axis=0)
    scaled = [np.nan_to_num(counts - means) / np.sqrt(means * (1 - means / 2)) for counts in (old, new)]
    axes, values = (part[..., :2] for part in np.linalg.svd(scaled[0].T, full_matrices=False)[:2])
    signs = np.sign(np.sum(scaled[0] @ axes * training.samples["PC1", "PC2"].to_numpy(), axis=0))
    expected = model.predict(pl.DataFrame(scaled[1] @ axes / values * signs, schema=["PC1", "PC2"]))
    panel = cohort(new)
    for given_panel in panel, hr.with_components(panel, 2):
        np.testing.assert_allclose(model.predict(given_panel), expected, atol=1e-3)
    assert model.can_predict(panel).all()
    # What is left of the variants is scaled up, or the groups would be drawn together.
    fewer = model.predict(panel.at_variants(np.arange(200)))
    assert np.polyfit(expected, fewer, 1)[0] == pytest.approx(1, abs=0.05)
    with pytest.raises(hr.InputError, match="principal components' 300 variants"):
        model.predict(panel.at_variants(np.arange(50)))

    plain = hr.QuantileRegressor(alpha=9).fit(training.join(training.samples["IID", "PC1", "PC2"]), y)
    with pytest.warns(UserWarning, match="no loadings for 'PC1', 'PC2'"):
        plain.predict(hr.with_components(panel, 2))


def test_plink_2_turns_the_score_file_into_the_same_predictions(cohort, y, plink2, tmp_path):
    model = hr.QuantileRegressor([0.2, 0.8], alpha=0.05).fit(cohort(TRAINING), y)
    model.write_score(tmp_path / "score.tsv")
    panel = cohort(NEW)
    score = ["--score", "score.tsv", "header-read", "cols=scoresums", "--score-col-nums", "3-4"]
    sums = plink2("sscore", "--bfile", cohort.prefix, "--read-freq", "score.tsv.afreq", *score)
    predictions = np.sort(sums["Q0.2_SUM", "Q0.8_SUM"].to_numpy() + model.intercept_)
    np.testing.assert_allclose(predictions, model.predict(panel), atol=1e-4)
    prior = hr.read_prior(tmp_path / "score.tsv", effect="Q0.8")
    assert prior.table["effect"].to_list() == model.coef_[1, model.coef_.any(axis=0)].tolist()


@pytest.mark.skipif(not shutil.which("plink1.9"), reason="plink1.9 is not installed")
def test_plink_1_reads_the_score_file(model, cohort, tmp_path):
    model.write_score(tmp_path / "score.tsv")
    cohort(counts := np.nan_to_num(NEW))
    words = ["plink1.9", "--bfile", cohort.prefix, "--score", "score.tsv", "header", "sum", "--memory", "500"]
    subprocess.run(words, cwd=tmp_path, check=True, capture_output=True)
    sums = hr.read_table(tmp_path / "plink.profile")["SCORESUM"]
    np.testing.assert_allclose(sums + model.intercept_, by_hand(model, counts), atol=1e-4)


def test_the_score_file_serves_as_a_prior_and_replaces_only_its_like(model, tmp_path):
    for _ in range(2):
        model.write_score(tmp_path / "score.tsv")
    match = hr.read_prior(tmp_path / "score.tsv").match(VARIANTS.with_columns(id=pl.lit(".")), signed=True)
    assert match.effects.tolist() == model.coef_[[0, 1, 3]].tolist()
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(hr.InputError, match="not replaced"):
        model.write_score(tmp_path / "notes.txt")


@pytest.mark.parametrize("chromosome", ["chr1", "25"])
def test_plink_scores_variants_without_ids_as_the_warning_says(cohort, y, plink2, tmp_path, chromosome):
    panel = cohort(TRAINING, VARIANTS.with_columns(id=pl.lit("."), chromosome=pl.lit(chromosome)))
    model = hr.QuantileRegressor(alpha=0.08).fit(panel, y)
    with pytest.warns(UserWarning, match="has no id") as caught:
        model.write_score(tmp_path / "score.tsv")
    advice = shlex.split(re.search("plink2 (--.*)", str(caught[0].message))[1])
    sums = plink2("sscore", "--bfile", cohort.prefix, *advice, "--score", "score.tsv", "header-read", "cols=scoresums")
    np.testing.assert_allclose(sums["Q0.5_SUM"] + model.intercept_, model.predict(panel), atol=1e-4)


def test_each_cohort_is_scored_with_its_own_effects(cohort, y, tmp_path):
    site = np.arange(600) % 2
    samples = pl.DataFrame({"IID": [f"s{i}" for i in range(600)], "site": np.array(["a", "b"])[site]})
    panel = cohort(TRAINING).at_variants(np.arange(20)).join(samples)
    model = hr.MultiSourceQuantileRegressor(source="site", specific=["rs5"])
    model.fit(panel, y + site * filled(TRAINING)[:, 5])
    table = pl.DataFrame(TRAINING[:, :20], schema=VARIANTS["id"][:20].to_list()).hstack(samples.select("site"))
    np.testing.assert_allclose(model.predict(panel), model.predict(table), atol=1e-10)
    model.write_score(tmp_path / "score.tsv")
    score = hr.read_table(tmp_path / "score.tsv").filter(ID="rs5")
    assert (score["Q0.5_b"] - score["Q0.5_a"]).item() == pytest.approx(1, abs=0.2)


def test_a_model_file_of_version_1_scores_as_it_did(cohort, tmp_path):
    frozen = Path(__file__).parent / "frozen" / "genotypes"
    saved = json.loads((frozen / "quantile-1.json").read_text())
    counts = np.array(saved["counts"], float)
    panel = cohort(np.where(counts < 0, np.nan, counts), pl.DataFrame(saved["variants"]))
    panel = panel.join(panel.samples.select("IID", age=pl.Series(saved["age"])))
    hr.load(frozen / "quantile-1.hetreg").save(tmp_path / "again")
    for model in hr.load(frozen / "quantile-1.hetreg"), hr.load(tmp_path / "again"):
        np.testing.assert_allclose(model.predict(panel), saved["predictions"], atol=1e-12)
        assert model.required_variants_ == saved["required_variants"]
        # The wording may change between releases, but not the effects that it gave.
        said = re.findall(r"(\S+) \(chromosome (\d+) at .*?, (\S+) for each (\w)\)", saved["finding"])
        effects = model.coefficients()["term", "chromosome", "estimate", "allele1"].rows()
        assert len(said) == 6
        assert set(said) <= {(term, place, f"{effect:+.3g}", allele) for term, place, effect, allele in effects}
        assert "4 variants were selected, led by rs9 (chromosome 2" in model.finding()
