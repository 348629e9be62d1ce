import pytest

from hetreg import MultiSourceQuantileRegressor
from hetreg.simulate.multisource import cohort_study


@pytest.fixture(scope="session")
def fit():
    """Fit a simulated study, or another table with its columns."""

    def run(study, table=None, quantile=0.5, **options):
        options = {"source": "source", "specific": study.specific} | options
        return MultiSourceQuantileRegressor(quantile, **options).fit(study.table if table is None else table, "y")

    return run


@pytest.fixture(scope="session")
def study():
    return cohort_study(features=40, specific=2)


@pytest.fixture(scope="session")
def model(fit, study):
    return fit(study)
