import shutil
import subprocess

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

import hetreg as hr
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


@pytest.fixture(scope="session")
def genome(tmp_path_factory):
    """PLINK files, phenotypes and a prior. 803 samples leave the last byte of each variant part empty."""
    return hr.simulate.genome_study(tmp_path_factory.mktemp("genome"), samples=803, variants=2000)


@pytest.fixture(scope="session")
def panel(genome):
    return hr.read_plink(genome.prefix).join(hr.read_table(genome.phenotypes), covariates=["sex", "age"])


@pytest.fixture
def plink2(tmp_path):
    """Run PLINK 2 in the test's folder, and read the output with the ending given."""
    if not shutil.which("plink2"):
        pytest.skip("plink2 is not installed")

    def run(ending, *words):
        subprocess.run(["plink2", *map(str, words), "--out", "plink"], cwd=tmp_path, check=True, capture_output=True)
        return pl.read_csv(tmp_path / f"plink.{ending}", separator="\t", null_values="NA", infer_schema_length=None)

    return run
