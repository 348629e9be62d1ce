"""Degenerate and extreme numbers give a finite, coherent result or a clear refusal."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hetreg import InputError, MultiSourceQuantileRegressor
from hetreg.simulate.features import numbered

DISTORTIONS = {
    "none": lambda values, rng: values,
    "constant": lambda values, rng: np.full_like(values, 0.1),
    "ties": lambda values, rng: values * (rng.random(values.shape) < 0.2),
    "one value apart": lambda values, rng: (values == values.max()) * 1.0,
    "binary": lambda values, rng: (values > 0) * 1.0,
    "heavy tails": lambda values, rng: values * rng.standard_cauchy(values.shape) ** 3,
    "one huge value": lambda values, rng: np.where(values == values.max(), 1e60, values),
    "far from zero": lambda values, rng: values + 1e9,
    "tiny": lambda values, rng: values * 1e-90,
    "subnormal": lambda values, rng: values * 1e-310,
    "huge": lambda values, rng: values * 1e90,
}
distortions = st.sampled_from(list(DISTORTIONS))
REFUSALS = (
    "two rows or more|collinear|no rows to spare|independent and alike|one cluster|between the detection|need more than"
)


@settings(max_examples=200)
@given(
    sizes=st.lists(st.sampled_from([1, 2, 3, 8, 40]), min_size=1, max_size=4),
    features=st.sampled_from([1, 3, 60]),
    specific=st.integers(0, 2),
    of_features=distortions,
    of_response=distortions,
    noise=st.sampled_from([0, 1]),
    copies=st.booleans(),
    quantile=st.sampled_from([1e-6, 0.05, 0.5, 0.99]),
    select=st.sampled_from(["shared", "both"]),
    method=st.sampled_from(["search", "cavi"]),
    extra=st.sampled_from(["none", "none", "cluster", "weights", "limit", "unpenalized"]),
    seed=st.integers(0, 1000),
)
def test_any_numbers(
    sizes, features, specific, of_features, of_response, noise, copies, quantile, select, method, extra, seed
):
    rng, rows = np.random.default_rng(seed), sum(sizes)
    X = rng.normal(size=(rows, specific + features))
    y = DISTORTIONS[of_response](X[:, -1] + noise * rng.normal(size=rows), rng)
    X = DISTORTIONS[of_features](X, rng)
    table = numbered("x", np.column_stack([X, X[:, -2:]]) if copies else X)
    table = table.with_columns(source=np.repeat(np.arange(len(sizes)), sizes))
    model = MultiSourceQuantileRegressor(
        quantile, source="source", specific=range(specific), select=select, method=method, n_jobs=1
    )
    options = {
        "cluster": {"cluster": rng.integers(0, 6, rows)},
        "limit": {"lower_limit": np.median(y)},
        "unpenalized": {"unpenalized": [specific]},
    }
    model.set_params(**options.get(extra, {}), unseen_source="pool")
    try:
        model.fit(table, y, rng.lognormal(0, 4, rows) if extra == "weights" else None)
    except InputError as error:
        assert any(reason in str(error) for reason in REFUSALS.split("|"))  # noqa: PT017
        return
    for name, result in (model.tables() | {"cases": model.influence()}).items():
        assert all(column.is_finite().all() for column in result.select(pl.col(pl.Float64))), name
    effects = model.coefficients()
    assert ((effects["lower"] <= effects["estimate"]) & (effects["estimate"] <= effects["upper"])).all()
    assert effects["probability"].is_between(0, 1).all()
    assert np.isfinite(model.predict(table)).all()
    assert model.describe()


@pytest.mark.parametrize("method", ["search", "cavi"])
@pytest.mark.parametrize("quantile", [0.1, 0.5])
def test_exact_relations_are_reproduced(fit, study, method, quantile):
    constant = fit(study, study.table.with_columns(y=3.0), quantile, method=method)
    assert constant.selected_ == []
    np.testing.assert_allclose(constant.predict(study.table), 3, atol=1e-3)
    assert not constant.influence("source")["flagged"].any()
    table = study.table.with_columns(y=2 * pl.col("x3") - pl.col("x7") + pl.col("z0"))
    exact = fit(study, table, quantile, method=method)
    assert exact.selected_ == ["x3", "x7"]
    np.testing.assert_allclose(exact.predict(table), table["y"], atol=5e-3)


def test_a_wild_response_changes_nothing(fit, study):
    near, far = (study.table.with_columns(study.table["y"].clone().scatter(0, value)) for value in (1e3, 1e90))
    np.testing.assert_allclose(fit(study, far).coef_, fit(study, near).coef_, atol=1e-3)
