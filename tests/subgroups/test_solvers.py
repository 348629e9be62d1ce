import numpy as np

from benches.subgroups_measures import fit
from hetreg.simulate.subgroups import subgroup_study


def test_the_estimator_gives_the_same_subgroups_with_either_solver():
    study = subgroup_study(240, seed=3)
    collapsed, admm = fit(study), fit(study, solver="admm")
    np.testing.assert_array_equal(collapsed.labels_, admm.labels_)
    assert 0 < abs(collapsed.coef_ - admm.coef_).max() < 0.01
    assert "ADMM converged." in admm.details()
