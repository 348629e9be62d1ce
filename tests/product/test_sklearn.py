"""scikit-learn's checks and tools."""

import pickle

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import hetreg as hr

COMMON = {
    "check_supervised_y_2d": "a response of one column is taken as it is, without a warning",
    "check_estimators_nan_inf": "predict reads only the columns that the model uses, so NaN elsewhere is no error",
}
WEIGHTS = dict.fromkeys(
    ["check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"],
    "tuning counts a row once whatever its weight; with the lasso and a numeric alpha, weights do equal repeats",
)


@pytest.mark.filterwarnings("ignore:.*does not inherit", "ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    ("model", "exceptions"),
    [
        (hr.QuantileRegressor(), COMMON | WEIGHTS),
        (hr.QuantileRegressor(penalty="lasso", alpha=0.05), COMMON),
        (hr.MultiSourceQuantileRegressor(source=0, unseen_source="pool"), COMMON | WEIGHTS),
        (hr.SubgroupRegressor(), COMMON),
    ],
    ids=["quantile", "lasso", "multisource", "subgroups"],
)
def test_estimator_checks(model, exceptions):
    results = check_estimator(model, expected_failed_checks=exceptions, on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}
    assert sum(result["status"] == "passed" for result in results) > 40


def test_labels_follow_their_rows_through_cross_validation(regression):
    folds = KFold(3, shuffle=True, random_state=0)
    for X in (regression.table.drop("y"), regression.table.drop("y").to_pandas()):
        assert cross_validate(regression.model, X, regression.table["y"].to_numpy(), cv=folds)["test_score"].min() > 0.3


def test_a_pipeline_can_be_tuned():
    study = hr.simulate.prior_study(p=100)
    pipeline = make_pipeline(StandardScaler(), hr.QuantileRegressor(penalty="lasso"))
    search = GridSearchCV(pipeline, {"quantileregressor__alpha": [1e-5, 0.02, 9.0]}, cv=3).fit(study.X, study.y)
    assert search.best_params_ == {"quantileregressor__alpha": 0.02}


def test_clones_are_unfitted_but_keep_a_fitted_prior(analysis, quantile):
    assert not clone(analysis.model).__sklearn_is_fitted__()
    assert clone(analysis.model).get_params() == analysis.model.get_params()
    assert clone(hr.QuantileRegressor(prior=quantile.model)).fit(quantile.table, "y").converged_


def test_weights_are_routed_to_fit_and_score():
    rng = np.random.default_rng(0)
    X, weights = rng.standard_normal((60, 2)), rng.uniform(0, 5, 60)
    y, model = X[:, 0] + rng.standard_normal(60), hr.QuantileRegressor(penalty="none")
    expected = clone(model).fit(X[30:], y[30:], weights[30:]).score(X[:30], y[:30], weights[:30])
    with config_context(enable_metadata_routing=True):
        assert make_pipeline(model).fit(X, y).score(X, y) == model.score(X, y)
        with pytest.raises(ValueError, match="not explicitly set as requested"):
            cross_validate(model, X, y, cv=2, params={"sample_weight": weights})
        routed = make_pipeline(model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True))
        assert cross_validate(routed, X, y, cv=2, params={"sample_weight": weights})["test_score"][0] == expected


def test_the_error_of_an_unfitted_model_can_travel_between_processes():
    with pytest.raises(NotFittedError) as caught:
        hr.QuantileRegressor().predict(np.zeros((1, 1)))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), str(error)) == (caught.type, str(caught.value))
