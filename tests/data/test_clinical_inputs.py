"""Clusters, detection limits, indicators for every level, and far values."""

import numpy as np
import polars as pl
import pytest

import hetreg as hr
from hetreg.data import cautions, clusters
from hetreg.data.inputs import prepare
from hetreg.serving.encoder import Encoder

VISITS = np.repeat(np.arange(30), 2)
VALUES = np.random.default_rng(0).uniform(20, 80, (60, 2))
TABLE = pl.DataFrame({"patient": [f"P{k:02}" for k in VISITS], "age": VALUES[:, 0], "y": VALUES[:, 1]})


def test_a_cluster_may_be_named_numbered_or_given():
    array = np.c_[VALUES[:, 0], VISITS]
    for X, cluster in ((TABLE[:, :2], "patient"), (TABLE[:, :2], 0), (array, 1), (array[:, :1], TABLE["patient"])):
        data = prepare(X, TABLE["y"], cluster=cluster)
        assert data.clusters.tolist() == VISITS.tolist()
        np.testing.assert_array_equal(data.X.dense(), VALUES[:, :1])
        assert "P0" not in repr([data.schema, data.account, clusters.setting(cluster)])
        assert not any(data.schema.levels.values())


def test_faulty_clusters_are_refused_or_dropped():
    gap = TABLE.with_columns(pl.col("patient").replace("P03", "NA"))
    assert prepare(gap, "y", cluster="patient", missing="drop").clusters.max() == 28
    for table, cluster, message in (
        (gap, "patient", "missing in 2 rows"),
        (TABLE, "nobody", "not a column"),
        (TABLE.with_columns(patient=1), "patient", "one cluster"),
        (TABLE, [1, 2], "one value for each"),
        (TABLE, None, "cluster="),
        (TABLE.with_columns(patient=VISITS), None, "cluster="),
    ):
        with pytest.raises(hr.InputError, match=message):
            prepare(table, "y", cluster=cluster)


def test_responses_beyond_a_limit_are_set_to_it():
    data = prepare(VALUES[:, :1], VALUES[:, 1], limits=(30, 70))
    np.testing.assert_array_equal(data.response, VALUES[:, 1].clip(30, 70))
    for limits, message in (((70, 30), "must lie below"), (("low", None), "a number"), ((99, None), "no response")):
        with pytest.raises(hr.InputError, match=message):
            prepare(VALUES[:, :1], VALUES[:, 1], limits=limits)


@pytest.mark.parametrize("count", [3, 30])
def test_every_level_gets_an_indicator_unless_its_column_keeps_a_baseline(count):
    codes = np.arange(60) % count
    table = pl.DataFrame({"site": [f"s{k:02}" for k in codes], "arm": list("abc") * 20, "sex": list("fm") * 30})
    data = prepare(table, VALUES[:, 1], baseline_for=["arm"])
    assert data.schema.terms == [*(f"site=s{k:02}" for k in range(count)), "arm=b", "arm=c", "sex=m"]
    np.testing.assert_array_equal(data.X.dense()[:, :count], np.eye(count)[codes])
    np.testing.assert_array_equal(Encoder(data.schema, np.arange(count + 3)).read(table)[0], data.X.dense())


@pytest.mark.parametrize("value", [9999, -500])
def test_a_single_far_value_is_named_and_a_rare_category_is_not(value):
    table = TABLE.drop("patient").with_columns(rare=np.arange(60) == 3)
    assert not cautions.far_rows(prepare(table, "y")).any()
    table[7, "age"] = value
    data = prepare(table, "y")
    assert np.flatnonzero(cautions.far_rows(data)).tolist() == [7]
    assert f"In 'age', the value {value} (row 8)" in data.account.cautions[0]
