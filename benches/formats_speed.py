"""A scan of each genotype format beside `plink2 --glm`, as whole processes. Needs 3 GB of temporary space."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benches.common import COUNT_CPU, THREADS, print_table, require_fast_blas

SAMPLES = 8000
SCAN = """
import sys, hetreg as hr
panel = hr.read_genotypes(sys.argv[1]).join(hr.read_table("trait.tsv"))
hr.scan(panel, "y", mixed_model=False).table.write_parquet("scan.parquet")
"""
FORMATS = {
    "PGEN": ("d.pgen", 1, "", "--pfile d"),
    "BGEN, zlib, 8 bits": ("d.bgen", 1, "bgen-1.2 ref-first bits=8", "--bgen d.bgen ref-first --sample d.sample"),
    "VCF, bgzip": ("d.vcf.gz", 4, "vcf bgz vcf-dosage=DS", "--vcf d.vcf.gz dosage=DS"),
    "BCF": ("d.bcf", 4, "bcf vcf-dosage=DS", "--bcf d.bcf dosage=DS"),
}
"""The file, the divisor of its number of variants, and how PLINK writes and reads it."""


def measure(words: list[str], folder: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and the peak megabytes of the largest process. Linux only."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise RuntimeError(f"{words} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def rows(variants: int, folder: Path) -> Iterator[list[object]]:
    def plink(words: str) -> tuple[float, float, float]:
        return measure(["plink2", *words.split()], folder)

    trait = {"#IID": [f"per{i}" for i in range(SAMPLES)], "y": np.random.default_rng(0).standard_normal(SAMPLES)}
    pl.DataFrame(trait).write_csv(folder / "trait.tsv", separator="\t")
    for values, dosages in (("Dosages", "dosage-freq=0.3"), ("Calls", "")):
        plink(f"--dummy {SAMPLES} {variants} 0.01 acgt {dosages} --seed 1 --out d")
        for format, (name, divisor, export, source) in FORMATS.items():
            if export:
                plink(f"--pfile d --snps snp0-snp{variants // divisor - 1} --export {export} --out d")
            source = source if dosages else source.removesuffix(" dosage=DS")
            glm = f"{source} --pheno trait.tsv --pheno-name y --glm allow-no-covars --out o"
            theirs = min((plink(f"{glm} --threads {count}") for count in THREADS), key=lambda times: times[COUNT_CPU])
            ours = measure([sys.executable, "-c", SCAN, name], folder)
            yield [format, values, f"{variants // divisor:,}", (folder / name).stat().st_size / 1e6, *ours, *theirs[:2]]


def main(variants: int = 60_000) -> None:
    require_fast_blas()
    headers = ["Format", "Values", "Variants", "File, MB", "Seconds", "CPU seconds", "Peak MB"]
    with tempfile.TemporaryDirectory() as folder:
        print_table("Formats", [*headers, "PLINK, seconds", "PLINK, CPU seconds"], rows(variants, Path(folder)))


if __name__ == "__main__":
    main()
