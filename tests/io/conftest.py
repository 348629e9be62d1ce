import pytest

from hetreg import read_prior


@pytest.fixture(scope="module")
def prior_of(tmp_path_factory):
    """A prior from lines in which `|` stands for a tab."""
    path = tmp_path_factory.mktemp("priors") / "prior.txt"

    def read(*lines, **options):
        path.write_text("\n".join(lines).replace("|", "\t") + "\n")
        return read_prior(path, **options)

    return read
