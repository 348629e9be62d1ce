import numpy as np
import pytest

from benches.subgroups_measures import fit
from hetreg import _core
from hetreg._util.runtime import Run
from hetreg.simulate.subgroups import subgroup_study
from tests.reference.subgroups import dense_admm


def two_clusters(seed, n, p):
    """A design, its response, and a start near the truth with the rows sorted by cluster."""
    rng = np.random.default_rng(seed)
    design = np.column_stack([rng.normal(size=(n, 2)), np.ones(n), rng.normal(size=(n, p))])
    labels = np.arange(n) * 2 // n
    truth = np.zeros((2, 3 + p))
    truth[:, :5] = [[1, -1, 0.3, 0.8, 0.7], [1, -1, 0.0, 3.0, -1.5]]
    y = (design * truth[labels]).sum(axis=1) + 0.4 * rng.normal(size=n)
    start = truth.copy()
    start[:, 2:5] += 0.1 * rng.normal(size=(2, 3))
    return design, y, labels, start


@pytest.mark.parametrize("penalty", ["mcp", "scad"])
@pytest.mark.parametrize(("n", "fusion"), [(7, 0.5), (45, 0.02), (70, 1.5), (100, 0.3)])
def test_admm_steps_match_a_dense_solve(penalty, n, fusion):
    design, y, labels, start = two_clusters(n, n, 3)
    problem = _core.FusionProblem(design, y, 2, (labels, start), (penalty, 0.25, fusion))
    for iterations in (1, 25):
        xi, gamma = problem.iterate(Run(2), iterations)
        expected = dense_admm(design[:, :2], design[:, 2:], y, start[labels, 2:], penalty, 0.25, fusion, iterations)
        np.testing.assert_allclose(xi, expected[0], atol=1e-8)
        np.testing.assert_allclose(np.reshape(gamma, (-1, n)).T, expected[1], atol=1e-8)


def test_admm_is_the_same_on_any_number_of_threads():
    design, y, labels, start = two_clusters(0, 400, 5)
    problem = _core.FusionProblem(design, y, 2, (labels, start), ("mcp", 0.2, 0.4))
    assert problem.iterate(Run(1), 20) == problem.iterate(Run(3), 20)


@pytest.mark.parametrize("penalty", ["mcp", "scad"])
@pytest.mark.parametrize("seed", range(10))
def test_the_collapsed_solver_matches_converged_admm(penalty, seed):
    design, y, labels, start = two_clusters(seed, 90, 8)
    problem = _core.FusionProblem(design, y, 2, (labels, start), (penalty, 0.2, 0.5))
    collapsed, admm = problem.solve(Run(1), "collapsed"), problem.solve(Run(1), "admm")
    assert collapsed[2]
    assert admm[2]
    assert collapsed[0] == admm[0] == labels.tolist()
    np.testing.assert_allclose(collapsed[1], admm[1], atol=2e-3)
    np.testing.assert_array_equal(np.equal(collapsed[1], 0), np.equal(admm[1], 0))
    assert abs(np.array(collapsed[1]) - start).max() > 0.05


def test_both_solvers_fuse_a_cluster_that_the_start_had_cut_in_two():
    design, y, labels, start = two_clusters(1, 90, 4)
    cut = labels + (np.arange(90) >= 20)
    start = start[[0, 0, 1]]
    start[0, 3] += 0.2
    problem = _core.FusionProblem(design, y, 2, (cut, start), ("mcp", 0.2, 0.5))
    collapsed, admm = problem.solve(Run(1), "collapsed"), problem.solve(Run(1), "admm")
    assert collapsed[0] == admm[0] == labels.tolist()
    np.testing.assert_allclose(collapsed[1], admm[1], atol=2e-3)


def test_the_estimator_gives_the_same_subgroups_with_either_solver():
    study = subgroup_study(240, seed=3)
    collapsed, admm = fit(study), fit(study, solver="admm")
    np.testing.assert_array_equal(collapsed.labels_, admm.labels_)
    assert 0 < abs(collapsed.coef_ - admm.coef_).max() < 0.01
    assert "ADMM converged." in admm.details()
