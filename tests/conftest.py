import pytest
from hypothesis import HealthCheck, settings

from hetreg.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Run `hetreg` in the test's folder. Returns what it printed, or its error message if it is meant to fail."""
    monkeypatch.chdir(tmp_path)

    def run(*words, fails=False):
        status = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert status == int(fails), printed.err
        return printed.err if fails else printed.out

    return run
