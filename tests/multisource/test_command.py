"""`hetreg multisource`."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hetreg

ROLES = ("--response", "y", "--specific", "z0", "z1", "--out", "run", "--no-figures")


@pytest.fixture
def table(study):
    return study.table.with_columns(patient=pl.row_index().cast(pl.String).str.zfill(4))


def write_cohorts(table):
    parts = table.partition_by("source", as_dict=True, include_key=False)
    for (name,), part in parts.items():
        part.write_csv(f"{name}.csv")
    return [f"{name}.csv" for (name,) in parts]


def assert_same_effects(model):
    assert_frame_equal(
        hetreg.load("run/model.hetreg").coefficients(), model.coefficients(), check_row_order=False, abs_tol=1e-5
    )


def test_one_table(command, table, model):
    table.write_csv("all.csv")
    printed = command("multisource", "all.csv", "--source", "source", "--id", "patient", *ROLES[:-1])
    assert "5 of 40 candidates have an effect on the median of y" in printed
    assert_frame_equal(pl.read_csv("run/coefficients.csv", infer_schema_length=None), model.coefficients())
    rows = hetreg.read_table("run/rows.csv", text="patient")
    assert rows["patient"].equals(table["patient"])
    assert rows["residual"].to_list() == pytest.approx(model.influence()["residual"].to_list())
    report, flagged = Path("run/report.html").read_text(), rows.filter(model.influence()["flagged"])["patient"]
    assert report.count("<figure>") == 4
    assert len(flagged) > 0
    assert all(f"<td>{patient}</td>" in report for patient in flagged)


def test_resampling(command, table, study):
    command("multisource", *write_cohorts(table), "--id", "patient", "--stability", 6, "--cross-validate", 3, *ROLES)
    assert sorted(pl.read_csv("run/stability.csv").filter(frequency=1)["term"]) == study.signals
    assert pl.read_csv("run/cross_validation.csv")["score"].min() > 0.6


def test_options_reach_the_model(command, table, fit, study):
    table.write_csv("all.csv")
    options = (
        "--quantile 0.3 0.6 --select both --method cavi --no-correction --shared x0 x1 --hyperparameter.scale_rate 9"
    )
    command("multisource", "all.csv", "--source", "source", *options.split(), *ROLES)
    settings = {"select": "both", "method": "cavi", "correction": False, "hyperparameters": {"scale_rate": 9}}
    assert_same_effects(fit(study, quantile=[0.3, 0.6], shared=["x0", "x1"], **settings))


def test_a_clinical_analysis(command, table, fit, study):
    table = table.with_columns(patient=pl.row_index() // 2, w=1 + pl.col("x30").abs(), y=pl.col("y").clip(-4))
    table.write_csv("all.csv")
    options = "--id patient --weights w --unpenalized x20 --lower-limit=-4 --unseen-source pool --leave-source-out"
    assert "250 clusters" in command("multisource", "all.csv", "--source", "source", *options.split(), *ROLES)
    settings = {"cluster": "patient", "unpenalized": ["x20"], "lower_limit": -4, "specific": study.specific}
    assert_same_effects(hetreg.MultiSourceQuantileRegressor(source="source", **settings).fit(table, "y", "w"))
    assert pl.read_csv("run/left_out_sources.csv")["fold"].to_list() == fit(study).sources_
    assert pl.read_csv("run/by_source.csv").height == 6 * 5
    table.with_columns(source=pl.lit("new")).write_csv("new.csv")
    command("predict", "run/model.hetreg", "new.csv", "--out", "new_predictions.csv")
    assert pl.read_csv("new_predictions.csv")["prediction"].count() == 500


def test_one_file_for_each_cohort(command, table, fit, study):
    files = write_cohorts(table.with_columns(patient=pl.row_index().over("source")))
    pl.read_csv(files[0]).drop("x9").with_columns(note=pl.lit("a"))[:, ::-1].write_csv(files[0], separator=";")
    pl.read_csv(files[1]).with_columns(x8=pl.lit("NA")).write_csv(files[1])
    printed = command("multisource", *files, "--id", "patient", "--exclude", "note", *ROLES)
    assert "Left out 2 columns that some cohorts lack" in printed
    assert_same_effects(fit(study, study.table.drop("x8", "x9")))
    assert pl.read_csv("run/rows.csv").columns[:3] == ["patient", "source", "residual"]


@pytest.mark.parametrize(
    ("visits", "words", "clusters"), [(1, [], None), (2, [], 250), (1, ["--cluster", "patient"], 100)]
)
def test_an_id_is_matched_within_its_source(command, table, fit, study, visits, words, clusters):
    table = table.with_columns(patient=pl.row_index().over("source") // visits)
    table.write_csv("all.csv")
    printed = command("multisource", "all.csv", "--source", "source", "--id", "patient", *words, *ROLES)
    assert f"{clusters} clusters" in printed if clusters else "clusters" not in printed
    assert (f"{100 // visits} ids found in several sources" in printed) == (not words)
    assert_same_effects(fit(study, cluster=table["patient"] if words else np.arange(500) // visits))
    assert pl.read_csv("run/rows.csv").columns[:2] == ["patient", "source"]


def test_categories_coded_as_numbers_in_separate_files(command, table, fit, study):
    table = table.drop("patient").with_columns(z1=(pl.col("z1").abs() * 2).clip(0, 2).cast(pl.Int64))
    command("multisource", *write_cohorts(table), "--categorical", "z1", "--cohorts", *"abcde", *ROLES)
    labels = pl.col("source").replace([f"cohort{k}" for k in range(1, 6)], list("abcde"))
    assert_same_effects(fit(study, table.with_columns(labels, pl.col("z1").cast(pl.String).cast(pl.Categorical))))


def test_genes_in_rows_with_a_clinical_table(command, table, model):
    clinical = table.select("y", "z0", "z1", case="patient").reverse()
    pl.concat([clinical, clinical.head(2).with_columns(case="x" + pl.col("case").str.reverse())]).write_csv(
        "clinical.csv"
    )
    files = []
    for (name,), part in table.drop("y", "z0", "z1").group_by("source", maintain_order=True):
        samples = pl.concat(
            [part.head(1).with_columns(pl.col("patient") + "-06", x0=9.0), part.with_columns(pl.col("patient") + "-01")]
        )
        genes = samples.drop("source").transpose(include_header=True, header_name="gene", column_names="patient")
        genes.write_csv(f"{name}.tsv", separator="\t")
        files.append(f"{name}.tsv")
    words = [
        "multisource",
        *files,
        "--transpose",
        "--id",
        "sample",
        "--clinical",
        "clinical.csv",
        "--clinical-id",
        "case",
        *ROLES,
    ]
    assert "--id-length" in command(*words, fails=True)
    assert "--first-sample" in command(*words, "--id-length", 4, fails=True)
    printed = command(*words, "--id-length", 4, "--first-sample")
    assert "Used 500 of 505 rows" in printed
    assert "2 rows of the clinical table had no features" in printed
    assert_same_effects(model)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("cohort1.csv", "--source"),
        ("cohort1.csv cohort2.csv --cohorts a", "--cohorts"),
        ("cohort1.csv cohort1.csv", "different names"),
        ("cohort1.csv cohort2.csv --source s --cohorts a b", "not both"),
        ("cohort1.csv absent.csv", "absent.csv: there is no such file"),
        ("cohort1.csv short.csv", "short.csv: there is no column 'y'"),
        ("cohort1.csv other.csv --id patient", "no feature in common"),
        ("cohort1.csv stray.csv --id patient", "cohort 'stray': column 'x0', row 3: 'high' is not a number"),
        ("cohort1.csv cohort2.csv", "'patient' looks like ids"),
        ("cohort1.csv cohort2.csv --id-length 3", "need --clinical"),
        ("cohort1.csv cohort2.csv --clinical short.csv", "needs --id"),
    ],
)
def test_mistakes_are_named(command, table, words, message):
    write_cohorts(table.with_columns(patient="P" + pl.col("patient")))
    part = pl.read_csv("cohort2.csv", infer_schema=False)
    part.drop("y").write_csv("short.csv")
    part.rename(lambda name: name.replace("x", "gene")).write_csv("other.csv")
    part.with_columns(part["x0"].clone().scatter(2, "high")).write_csv("stray.csv")
    assert message in command("multisource", *words.split(), *ROLES, fails=True)
    assert not Path("run").exists()
