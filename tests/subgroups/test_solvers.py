import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import hetreg as hr
from benches.subgroups_measures import fit
from hetreg.simulate.subgroups import subgroup_study

RECIPE = {"start": "paper", "criterion": "paper"}


def test_the_estimator_gives_the_same_subgroups_with_either_solver():
    study = subgroup_study(240, seed=3)
    collapsed, admm = fit(study), fit(study, solver="admm")
    np.testing.assert_array_equal(collapsed.labels_, admm.labels_)
    assert 0 < abs(collapsed.coef_ - admm.coef_).max() < 0.01
    assert "ADMM converged." in admm.details()
    assert "fusion penalty" in admm.describe()
    assert "fusion penalty" not in collapsed.describe()
    np.testing.assert_allclose(admm.coefficients()["lower"], collapsed.coefficients()["lower"], atol=0.01)


@pytest.fixture(scope="module")
def recipe():
    """Standardised columns of one rough group, its response, and the paper's recipe on them."""
    table = subgroup_study(160, 6, seed=2).table.filter(group="A")
    X, y = table.drop("group", "y").to_numpy(), table["y"].to_numpy()
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    return X, y, hr.SubgroupRegressor(rough=[0, 1, 2], n_subgroups=2, **RECIPE).fit(X, y)


def test_the_papers_start_cuts_a_dense_ridge_fusion_at_its_median(recipe):
    X, y, model = recipe
    n, own = len(y), np.c_[np.ones(len(y)), X[:, 3:]]
    design = np.c_[X[:, :3], (np.eye(n)[:, :, None] * own).reshape(n, -1)]
    system = design.T @ design
    system[3:, 3:] += 0.001 * np.kron(n * np.eye(n) - 1, np.eye(own.shape[1]))
    means = np.linalg.solve(system, design.T @ y)[3:].reshape(n, -1)[:, 1:].mean(axis=1)
    assert adjusted_rand_score(means > np.median(means), model.labels_) == 1


def test_the_papers_recipe_ends_at_a_stationary_point_of_its_objective(recipe):
    X, y, model = recipe
    level = model._result.groups[0].sparsity
    residuals = y - model.intercept_[model.labels_] - (X * model.coef_[model.labels_]).sum(axis=1)
    np.testing.assert_allclose(X[:, :3].T @ residuals, 0, atol=1e-3)
    assert 0 < np.count_nonzero(model.coef_[:, 3:]) < 12
    for subgroup, slopes in enumerate(model.coef_[:, 3:]):
        rows, used = model.labels_ == subgroup, slopes != 0
        gradient = X[rows, 3:].T @ residuals[rows] / rows.sum()
        derivative = np.sign(slopes) * np.maximum(level - abs(slopes) / 3, 0)
        np.testing.assert_allclose([residuals[rows].mean(), *(gradient - derivative)[used]], 0, atol=1e-5)
        assert (abs(gradient[~used]) <= level).all()


@pytest.mark.parametrize("solver", ["collapsed", "admm"])
def test_the_papers_recipe_separates_what_its_start_can_see(solver):
    rng = np.random.default_rng(0)
    x, steep = rng.choice([-1, 1], 80) * rng.uniform(1, 2, 80), np.arange(80) % 2
    y = x * (1 + 3 * steep) + 0.3 * rng.normal(size=80)
    model = hr.SubgroupRegressor(solver=solver, **RECIPE).fit(x[:, None], y)
    assert adjusted_rand_score(steep, model.labels_) > 0.9
    np.testing.assert_allclose(np.sort(model.coef_[:, 0]), [1, 4], atol=0.2)
    assert model.coefficients()["lower"].is_null().all()
    assert "nothing guards against a false split" in model.describe()
