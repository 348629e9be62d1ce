"""The paper's variational algorithm against a plain implementation of its equations."""

import numpy as np
import pytest

from hetreg.simulate.multisource import cohort_study
from tests.reference import multisource as reference

PAPER = {"spike_variance": 0.01, "slab_variance": 1, "specific_variance": 1, "scale_shape": 4, "scale_rate": 1}


def mean_field(fit, study, quantile, **options):
    table, width = study.table, len(study.shared_effects)
    arrays = (part.to_numpy() for part in (table[:, :width], table[study.specific], table["source"], table["y"]))
    return reference.MeanField(*arrays, quantile, fit(study, quantile=quantile).coef_[:width], **options)


@pytest.mark.parametrize(
    ("features", "quantile", "variances"), [(30, 0.5, {}), (260, 0.3, {}), (30, 0.8, {"spike": 0.01, "slab": 1})]
)
def test_the_fixed_point_is_that_of_the_papers_equations(fit, features, quantile, variances):
    study = cohort_study(sources=2, features=features, specific=2)
    expected = mean_field(fit, study, quantile, tolerance=1e-7, **variances)
    hyperparameters = {f"{name}_variance": value for name, value in variances.items()}
    model = fit(study, quantile=quantile, method="cavi", correction=False, hyperparameters=hyperparameters)
    assert model.elbo_[-1] == pytest.approx(expected.elbo[-1], abs=1e-3)
    np.testing.assert_allclose(model.coef_[:features], expected.estimates, atol=1e-3)
    np.testing.assert_allclose(model.coefficients()["probability"][:features], expected.inclusion, atol=5e-3)


@pytest.mark.parametrize("seed", range(12))
def test_the_elbo_never_falls(fit, seed):
    rng = np.random.default_rng(seed)
    study = cohort_study(rows=[12, 40, 90], features=rng.choice([8, 300]), specific=3, noise="t2", seed=seed)
    options = {"select": ["shared", "both"][seed % 2], "hyperparameters": PAPER if seed % 3 else None}
    model = fit(study, quantile=rng.uniform(0.05, 0.95), method="cavi", **options)
    assert model.converged_
    assert len(model.elbo_) > 2
    assert np.diff(model.elbo_).min() > -1e-8


def test_the_correction_lowers_the_error_under_the_papers_hyperparameters(fit):
    errors = []
    for seed in range(20):
        study = cohort_study(seed=seed)
        estimates = [
            fit(study, method="cavi", correction=on, hyperparameters=PAPER).coef_[:200] for on in (True, False)
        ]
        estimates.append(mean_field(fit, study, 0.5, spike=0.01, slab=1).printed_correction())
        errors.append(np.abs(estimates - study.shared_effects).sum(axis=1))
    corrected, plain, as_printed = np.mean(errors, axis=0)
    assert corrected < 0.95 * min(plain, as_printed)


@pytest.mark.parametrize("name", [*PAPER, "prior_included", "prior_excluded"])
def test_each_hyperparameter_matters(fit, study, name):
    given = PAPER | {"prior_included": 1, "prior_excluded": 1}
    first, second = (fit(study, method="cavi", hyperparameters=given | {name: given[name] * k}) for k in (1, 20))
    assert abs(first.elbo_[-1] - second.elbo_[-1]) > 0.1


def test_a_tight_prior_on_specific_effects_shrinks_them(fit, study):
    model = fit(study, method="cavi", hyperparameters={"specific_variance": 1e-8})
    assert np.abs(model.specific_coef_).max() < 1e-3


def test_the_search_has_no_elbo(model):
    with pytest.raises(AttributeError, match="method='cavi'"):
        _ = model.elbo_
