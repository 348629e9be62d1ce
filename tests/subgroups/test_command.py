import json

import numpy as np
import polars as pl
import pytest

import hetreg as hr
from benches.subgroups_measures import fit
from hetreg.simulate.subgroups import subgroup_study

STUDY = subgroup_study(200)
IDS = [f"{number:03}" for number in range(200)]
FIT = ("subgroups", "study.csv", "--response", "y", "--rough", "x0", "x1", "x2", "--id", "patient", "--out", "run")
KNOWN = (*FIT, "--group", "group")


@pytest.fixture(autouse=True)
def _study(tmp_path):
    STUDY.table.with_columns(patient=pl.Series(IDS)).write_csv(tmp_path / "study.csv")


def test_a_run_matches_the_library_and_its_model_predicts(command):
    assert "Found 4 subgroups among 200 subjects" in command(*KNOWN, "--stability", 3)
    model = fit(STUDY)
    rows = pl.read_csv("run/rows.csv", schema_overrides={"patient": pl.String})
    assert rows["patient"].to_list() == IDS
    np.testing.assert_array_equal(rows["subgroup"], model.labels_)
    np.testing.assert_allclose(pl.read_csv("run/coefficients.csv")["estimate"], model.coefficients()["estimate"])
    assert pl.read_csv("run/stability.csv").height == 3
    command("predict", "run/model.hetreg", "study.csv", "--out", "predictions.csv")
    np.testing.assert_allclose(pl.read_csv("predictions.csv")["prediction"], model.predict(STUDY.table))


def test_outside_columns_are_joined_by_id_and_reported(command, tmp_path):
    clinical = pl.DataFrame({"patient": IDS, "lung": STUDY.labels + np.sin(np.arange(200))})
    clinical.reverse().head(190).write_csv("clinical.csv")
    assert "clinical.csv matches 190 of 200 rows" in command(*KNOWN, "--compare-file", "clinical.csv")
    expected = fit(STUDY).compare(clinical.select(lung=pl.when(pl.col("patient") >= "010").then("lung")))
    assert pl.read_csv("run/comparison.csv")["statistic"][0] == pytest.approx(expected["statistic"][0])
    assert "p_within_groups" in (tmp_path / "run/report.html").read_text()


def test_options_reach_the_model(command, tmp_path):
    pl.DataFrame({"gene": ["z0", "z1", "z5"], "count": [900, 500, 3]}).write_csv("counts.csv")
    command(
        *FIT, "--find-groups", "--compare", "group", "--prior", "counts.csv", "--penalty", "scad", "--n-subgroups", 4
    )
    settings = json.loads((tmp_path / "run/run.json").read_text())["settings"]
    assert [settings[name] for name in ("prior", "penalty", "n_subgroups")] == [["z0", "z1"], "scad", 4]
    assert not any(term.startswith("group") for term in hr.load("run/model.hetreg").terms_)
    assert pl.read_csv("run/comparison.csv")["p_value"][0] < 1e-6


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--n-subgroups", "many"), "--n-subgroups must be"),
        (("--compare", "stage"), "--compare: there is no column 'stage'"),
        (("--compare", "y"), "cannot test them"),
        (("--prior-min-count", 5), "needs --prior"),
        (("--prior-names", "EGFR"), "none of the prior's"),
        (("--compare-file", "other.csv"), "no id in 'patient' of other.csv"),
    ],
)
def test_mistakes_get_a_message_and_no_folder(command, tmp_path, words, message):
    pl.DataFrame({"patient": ["a", "b"], "age": [1, 2]}).write_csv("other.csv")
    assert message in command(*KNOWN, *words, fails=True)
    assert not (tmp_path / "run").exists()


def test_missing_values_hold_in_every_table(command, tmp_path):
    def marked(name):
        row = pl.int_range(pl.len())
        return pl.when(row == 0).then(pl.lit("ND")).when(row == 1).then(pl.lit("9999")).otherwise(name).alias(name)

    STUDY.table.with_columns(marked("z0"), patient=pl.Series(IDS)).write_csv("study.csv")
    pl.DataFrame({"patient": IDS[::-1], "lung": np.arange(200.0)}).with_columns(marked("lung")).write_csv("lung.csv")
    pl.DataFrame({"gene": ["z7", "z8", "z0"], "count": [1, 1, 5]}).with_columns(marked("count")).write_csv("counts.csv")
    files = "--compare-file", "lung.csv", "--prior", "counts.csv"
    assert "Used 198 of 200 rows" in command(*KNOWN, *files, "--missing", "drop", "--missing-values", "ND", "9999")
    assert pl.read_csv("run/comparison.csv")["rows"][0] == 196
    assert json.loads((tmp_path / "run/run.json").read_text())["settings"]["prior"] == ["z0"]
