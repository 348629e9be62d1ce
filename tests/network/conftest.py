import pytest

from hetreg.simulate.network import tissue_study
from tests.network.helpers import fit


@pytest.fixture(scope="session")
def study():
    return tissue_study(genes=12, cells=400, grid=(3, 2), rho=0.8, seed=1)


@pytest.fixture(scope="session")
def model(study):
    return fit(study.table, region="region")


@pytest.fixture(scope="session")
def counts():
    return tissue_study(genes=12, cells=500, grid=(3, 1), cell_types=3, values="counts", seed=2)
