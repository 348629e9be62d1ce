import numpy as np
import polars as pl
import pytest
from scipy import stats

import hetreg as hr
from benches.subgroups_measures import fit
from hetreg.simulate.subgroups import subgroup_study

STUDY = subgroup_study(400)


@pytest.fixture(scope="module")
def model():
    return fit(STUDY)


def test_tests_match_scipy(model):
    rng, labels = np.random.default_rng(0), model.labels_
    assert not model.outliers_.any()
    lung = 0.4 * (STUDY.labels % 2) + rng.normal(size=400)
    lung[:7] = np.nan
    stage = np.where(rng.random(400) < 0.3 + 0.1 * STUDY.labels, "late", "early")
    table = model.compare({"age": rng.normal(size=400), "lung": lung, "stage": stage})
    found = table.rows_by_key("column", named=True, unique=True)
    anova = stats.f_oneway(*(lung[labels == k] for k in range(4)), nan_policy="omit")
    assert (found["lung"]["statistic"], found["lung"]["p_value"]) == pytest.approx(tuple(anova))
    assert found["lung"]["rows"] == 393
    chi_square = stats.chi2_contingency(stats.contingency.crosstab(labels, stage).count)
    assert (found["stage"]["statistic"], found["stage"]["p_value"]) == pytest.approx(chi_square[:2])
    np.testing.assert_allclose(table["q_value"], stats.false_discovery_control(table["p_value"]))
    assert table["column"][-1] == "age"


def test_a_difference_between_rough_groups_is_not_credited_to_subgroups(model):
    rng = np.random.default_rng(1)
    site = STUDY.labels // 2 + 0.5 * rng.normal(size=400)
    table = model.compare({"site": site, "hospital": site > 0.5})
    assert (table["p_value"] < 1e-10).all()
    assert (table["p_within_groups"] > 0.01).all()


def test_a_rare_level_gets_an_exact_p_value(model):
    smallest = np.bincount(model.labels_).argmin()
    mutation = np.arange(400) == np.flatnonzero(model.labels_ == smallest)[0]
    chance = np.mean(np.bincount(model.labels_)[model.labels_] == np.bincount(model.labels_).min())
    assert model.compare({"mutation": mutation})["p_value"][0] == pytest.approx(chance, abs=0.02)


def test_columns_that_cannot_be_tested_get_nulls_and_the_fits_own_are_marked(model):
    table = model.compare(STUDY.table.select("y", same=1.0, empty=None, word=pl.lit("a")))
    assert table["p_value"].is_null().to_list() == table["q_value"].is_null().to_list() == [False, True, True, True]
    assert table["used_in_fit"].to_list() == [True, False, False, False]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"age": [1.0, 2.0]}, "2 rows, but fit was given 400"),
        (np.zeros((400, 2)), "a frame or a dict"),
        ({"age": np.full(400, np.inf)}, "'age' is infinite in row 1"),
        ({"patient": [f"P{number}" for number in range(400)]}, "looks like ids"),
    ],
)
def test_bad_tables_are_refused(model, table, message):
    with pytest.raises(hr.InputError, match=message):
        model.compare(table)
