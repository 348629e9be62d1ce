import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hetreg as hr
from benches.subgroups_measures import fit
from hetreg.report.style import png
from hetreg.simulate.subgroups import subgroup_study

STUDY = subgroup_study()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_subgroups": 0}, "n_subgroups must be"),
        ({"n_subgroups": 2.5}, "n_subgroups must be"),
        ({"n_subgroups": 15}, "15 subgroups needs 66 rows"),
        ({"penalty": "lasso"}, "penalty must be"),
        ({"solver": "fast"}, "solver must be"),
        ({"find_groups": True}, "not both"),
        ({"find_groups": True, "group": None, "rough": ()}, "needs rough columns"),
        ({"find_groups": True, "group": None, "start": "paper"}, "needs start='mixture'"),
        ({"group": "grup"}, "did you mean 'group'"),
        ({"group": "z0"}, "too small to fit"),
        ({"rough": ["x9"]}, "rough: there is no column 'x9'"),
        ({"prior": ["EGFR"]}, "none of the prior's"),
        ({"prior": [99]}, "no column 99"),
        ({"prior": [0.5]}, "names or 0-based column numbers"),
        ({"prior": []}, "names no column"),
        ({"prior": ["x0"]}, "only rough"),
        ({"prior": {"z0": -0.3}}, "counts must be numbers from 0 up"),
        ({"prior": {"z0": 3}, "min_count": 10}, "the highest is 3"),
        ({"prior": ["z0"], "min_count": 10}, "min_count applies to a mapping"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(hr.InputError, match=message):
        hr.SubgroupRegressor(**{"group": "group", "rough": STUDY.rough} | options).fit(STUDY.table, "y")


def test_a_group_too_small_to_fit_is_named():
    table = STUDY.table.with_columns(group=pl.when(pl.int_range(pl.len()) < 4).then(pl.lit("tiny")).otherwise("group"))
    with pytest.raises(hr.InputError, match=r"'tiny' \(4 rows\).*needs 10 rows.*merge"):
        hr.SubgroupRegressor(group="group", rough=STUDY.rough).fit(table, "y")


def test_a_group_too_small_to_split_says_so():
    assert "none were sought: the rows are too few" in fit(subgroup_study(24)).finding()


def test_rough_columns_that_are_collinear_in_one_group_are_named():
    table = STUDY.table.with_columns(x2=pl.when(group="B").then(pl.col("x0") * 2).otherwise("x2"))
    with pytest.raises(hr.InputError, match=r"'x0', 'x2' are collinear.*group 'B'"):
        hr.SubgroupRegressor(group="group", rough=STUDY.rough).fit(table, "y")


@pytest.mark.parametrize("solver", ["collapsed", "admm"])
def test_constant_columns_are_accounted_for(solver):
    table = STUDY.table.with_columns(z11=0.1, x2=pl.when(group="B").then(0.1).otherwise("x2"))
    model = hr.SubgroupRegressor(group="group", rough=STUDY.rough, solver=solver).fit(table, "y")
    assert (
        not model.coefficients()
        .filter((pl.col("term") == "z11") | pl.all_horizontal(pl.col("term") == "x2", pl.col("group") == "B"))[
            "estimate"
        ]
        .to_numpy()
        .any()
    )
    assert "constant in group 'B', so without effect there: 'x2'" in model.describe()
    assert "constant, so without effect: 'z11'" in model.describe()


def test_admm_that_cannot_fit_in_memory_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(hr.InputError, match=r"ADMM over all pairs of subjects needs about [\d,.]+ GB.*collapsed"):
        hr.SubgroupRegressor(solver="admm").fit(rng.normal(size=(1_000_000, 2)), rng.normal(size=1_000_000))


def test_too_many_rough_columns_are_refused():
    with pytest.raises(hr.InputError, match="rough has 201 terms and the limit is 200"):
        hr.SubgroupRegressor(rough=range(201)).fit(np.ones((500, 201)), np.ones(500))


def test_the_papers_start_needs_more_rows_than_columns():
    with pytest.raises(hr.InputError, match="the paper's start with 103 columns needs 105 rows"):
        fit(subgroup_study(p=100), start="paper")


def test_new_rows_are_checked():
    model = fit(STUDY)
    with pytest.raises(hr.InputError, match="'C', which the model has not seen"):
        model.membership(STUDY.table.with_columns(group=pl.lit("C")), "y")
    with pytest.raises(hr.InputError, match="no column 'z0'"):
        model.membership(STUDY.table.drop("z0"), "y")
    with pytest.raises(hr.InputError, match="infinite in row 1"):
        model.membership(STUDY.table.with_columns(y=np.inf), "y")
    np.testing.assert_allclose(model.membership(STUDY.table.with_columns(y=1e300), "y").sum(axis=1), 1)


def test_a_response_that_is_mostly_ties_is_explained():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    model = hr.SubgroupRegressor().fit(X, (rng.random(400) < 0.2) * (5 + 2 * X[:, 0] + 0.5 * rng.normal(size=400)))
    np.testing.assert_allclose(model.coef_, [[0, 0, 0], [2, 0, 0]], atol=0.2)
    assert "rows have the same 'y'" in model.describe()


@pytest.mark.parametrize("slope", [0.0, 2.0])
def test_an_exact_fit_is_found_and_drawn(slope):
    X = np.random.default_rng(0).normal(size=(80, 5))
    model = hr.SubgroupRegressor().fit(X, 3 + slope * X[:, 1])
    np.testing.assert_allclose(model.coef_, [[0, slope, 0, 0, 0]], atol=1e-6)
    assert model.selected_ == (["x1"] if slope else [])
    assert not model.outliers_.any()
    assert all(png(model.plot(kind)) for kind in model.plot_kinds())


def awkward(rng, kind, shape):
    values = rng.normal(size=shape)
    return {
        "normal": values,
        "ties": values * (rng.random(shape) < 0.2),
        "binary": 1.0 * (values > 1),
        "constant": np.full(shape, 0.1),
        "copies": np.broadcast_to(values[..., :1], shape),
        "offset": values + 1e9,
        "wild": values * 10.0 ** rng.integers(-40, 40, shape),
        "one spike": np.where(values == values.max(), 1e30, values),
    }[kind]


KINDS = st.sampled_from(["normal", "ties", "binary", "constant", "copies", "offset", "wild", "one spike"])
UNITS = st.sampled_from([1.0, 1e-8, 1e8, 1e-200, 1e55])
OPTIONS = [{}, {"n_subgroups": 3}, {"penalty": "scad"}, {"prior": [0]}, {"rough": [0]}, {"start": "paper"}]
OPTIONS += [{"rough": [0], "find_groups": True}, {"solver": "admm"}, {"criterion": "paper"}]


@settings(max_examples=250)
@given(
    st.integers(0, 99),
    st.sampled_from([(2, 1), (10, 1), (17, 3), (40, 2), (30, 200), (90, 20)]),
    st.tuples(KINDS, KINDS, UNITS, UNITS),
    st.sampled_from([0, 1]),
    st.sampled_from(OPTIONS),
)
def test_degenerate_numbers_give_a_result_or_a_message(seed, shape, kinds, signal, options):
    rng = np.random.default_rng(seed)
    X = awkward(rng, kinds[0], shape)
    y = kinds[3] * (awkward(rng, kinds[1], shape[:1]) + signal * rng.choice([-5, 5], shape[0]) * X[:, 0])
    X = np.repeat(X * kinds[2], 2, axis=0)[::2]
    X.flags.writeable = False
    try:
        model = hr.SubgroupRegressor(**options).fit(X, y)
    except hr.InputError as error:
        message = str(error)
    else:
        assert np.isfinite([*model.coef_.ravel(), *model.predict(X), *model.row_table()["fitted"]]).all()
        assert np.isfinite(model.criteria()["score"].to_numpy()).all()
        np.testing.assert_allclose(model.membership(X, y).sum(axis=1), 1)
        assert np.unique(model.labels_).tolist() == list(range(model.n_subgroups_))
        message = model.describe()
    assert "broke down" not in message
    assert "nan" not in message
