import numpy as np
import polars as pl
import pytest

import hetreg as hr


@pytest.fixture(scope="session")
def families(tmp_path_factory):
    return hr.simulate.family_study(tmp_path_factory.mktemp("families"), samples=1000, variants=2000, siblings=20)


@pytest.fixture(scope="session")
def relatives(families):
    return hr.read_plink(families.prefix).join(hr.read_table(families.phenotypes), covariates=["sex", "age"])


@pytest.fixture
def unrelated(tmp_path):
    """Makes a panel of some allele counts, on one chromosome unless others are given."""

    def make(counts, chromosomes="1"):
        prefix = tmp_path / f"g{len(list(tmp_path.glob('*.bed')))}"
        numbers = np.arange(counts.shape[1])
        variants = pl.DataFrame(
            {"chromosome": chromosomes, "id": [f"v{j}" for j in numbers], "position": 1000 * (numbers + 1)}
        ).with_columns(allele1=pl.lit("A"), allele2=pl.lit("G"))
        hr.simulate.write_plink(prefix, counts, variants, [f"s{row}" for row in range(len(counts))])
        return hr.read_plink(prefix)

    return make
