"""Whole genomes, as whole processes, beside PLINK 2 (Debian: plink2). The larger file takes 2.5 GB of disk."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import hetreg as hr
from benches.common import peak_megabytes, print_table, seconds

SIZES = [(1964, 500_568), (20_000, 500_000)]
READ = """import hetreg as hr
panel = hr.read_plink("g").join(hr.read_table("trait.tsv"), covariates=[f"c{j}" for j in range(7)])
"""
STEPS = {
    "joint fit with a prior": (
        'hr.QuantileRegressor(0.8, prior=[f"snp{j}" for j in range(500, 12_500, 100)]).fit(panel, "y")',
        "--pheno trait.tsv --pheno-name y --covar trait.tsv --covar-name c0-c6 --glm hide-covar",
    ),
    "scan of the mean and one quantile": ('hr.scan(panel, "y", 0.8)', None),
    "MAF, missingness and HWE filters": (
        "hr.filter_variants(panel, maf=0.1, geno=0.02, hwe=1e-3)",
        "--maf 0.1 --geno 0.02 --hwe 1e-3 --write-snplist",
    ),
    "5 components from 50,000 variants": (
        "hr.principal_components(panel, 5)",
        "--maf 0.001 --thin-count 50000 --pca 5 approx",
    ),
}
"""Each step's Python, and PLINK's options. None means that the last step's PLINK run is the peer again."""


def plink(folder: Path, options: str) -> None:
    subprocess.run(["plink2", *options.split()], cwd=folder, check=True, capture_output=True)


def write_study(folder: Path, samples: int, variants: int) -> None:
    """Random genotypes with 1% missing, ten variants with effects, and seven covariates."""
    plink(folder, f"--dummy {samples} {variants} 0.01 acgt --seed 2027 --make-bed --out g")
    panel, rng = hr.read_plink(folder / "g"), np.random.default_rng(2027)
    causal = panel.at_variants(np.arange(0, 1000, 100)).to_numpy()
    signal = np.nansum((causal - np.nanmean(causal, axis=0)) / np.nanstd(causal, axis=0), axis=1)
    columns = {f"c{j}": rng.standard_normal(samples) for j in range(7)} | {
        "y": 0.4 * signal + rng.standard_normal(samples)
    }
    panel.samples.select("FID", "IID").with_columns(**columns).write_csv(folder / "trait.tsv", separator="\t")


def measure(samples: int, variants: int) -> Iterator[list[object]]:
    with tempfile.TemporaryDirectory() as name:
        write_study(folder := Path(name), samples, variants)
        megabytes, peer = (folder / "g.bed").stat().st_size / 1e6, 0.0
        for step, (code, options) in STEPS.items():
            start = time.perf_counter()
            peak = peak_megabytes(READ + code, folder)
            ours = time.perf_counter() - start
            if options:
                peer = seconds(lambda options=options: plink(folder, f"--bfile g {options}"), runs=1)
            yield [step, ours, peak, peak / megabytes, peer, peer / ours]


def main() -> None:
    for samples, variants in SIZES:
        headers = ["Step", "hetreg, s", "Peak MB", "Over the .bed", "PLINK 2, s", "Times faster"]
        print_table(f"{samples:,} people × {variants:,} variants", headers, measure(samples, variants))


if __name__ == "__main__":
    main()
