"""Genotype files for the benchmarks, and whole processes that read them."""

import os
import subprocess
from pathlib import Path

import numpy as np
import polars as pl

import hetreg as hr
from benches.common import clock, peak_megabytes, peer_seconds

READ = """import hetreg as hr
table = hr.read_table("trait.tsv")
panel = hr.read_plink("g").join(table, covariates=table.columns[3:])
"""


def plink(folder: Path, options: str) -> None:
    subprocess.run(["plink2", *options.split()], cwd=folder, check=True, capture_output=True)


def our_process(folder: Path, code: str) -> tuple[float, float]:
    """The seconds and peak megabytes of a process that reads the study in `folder` as `panel` and runs `code`."""
    start = clock()
    peak = peak_megabytes(READ + code, folder)
    return clock() - start, peak


def peer_process(folder: Path, command: str) -> float:
    """The seconds of a command at its best thread count, which stands in it as {threads}."""

    def run(threads: int) -> None:
        limited = os.environ | {"OPENBLAS_NUM_THREADS": str(threads)}
        words = command.format(threads=threads).split()
        subprocess.run(words, cwd=folder, env=limited, check=True, capture_output=True)

    return peer_seconds(run, runs=1)


def write_trait(folder: Path, causes: int, heritability: float, covariates: int) -> None:
    """A trait `y` with equal effects of evenly spread variants, and covariates of noise."""
    panel, rng = hr.read_plink(folder / "g"), np.random.default_rng(2027)
    signal = np.zeros(len(panel))
    for block in np.array_split(np.linspace(0, panel.variants.height - 1, causes).astype(int), -(-causes // 200)):
        copies = panel.at_variants(block).to_numpy()
        signal += np.nan_to_num(copies - np.nanmean(copies, axis=0)) @ rng.choice([-1.0, 1.0], len(block))
    y = signal / signal.std() * np.sqrt(heritability / (1 - heritability)) + rng.standard_normal(len(panel))
    columns = {f"c{j}": rng.standard_normal(len(panel)) for j in range(covariates)}
    table = panel.samples.select("FID", "IID").with_columns(y=y, **columns)
    table.write_csv(folder / "trait.tsv", separator="\t", float_precision=6)


def write_unrelated(folder: Path, samples: int, variants: int, missing: float) -> None:
    plink(folder, f"--dummy {samples} {variants} {missing} acgt --seed 2027 --make-bed --out g")


def write_siblings(folder: Path, samples: int, variants: int) -> None:
    """Sibships of four from two populations, on 20 chromosomes. A sibship's calls at a variant are one byte."""
    rng, families, length = np.random.default_rng(2027), samples // 4, variants // 20
    # A byte follows from the parents' four alleles and the two strands that each child got.
    alleles, strands = np.ogrid[:16, :256]
    byte_of = np.zeros((16, 256), np.uint8)
    for child in range(4):
        copies = sum(alleles >> (2 * parent + (strands >> (2 * child + parent) & 1)) & 1 for parent in (0, 1))
        byte_of |= np.array([3, 2, 0], np.uint8)[copies] << 2 * child
    with (folder / "g.bed").open("wb") as bed:
        bed.write(b"\x6c\x1b\x01")
        for variant in range(20 * length):
            if not variant % length:
                inherited = rng.integers(256, size=families, dtype=np.uint8)
            crossing = rng.integers(families, size=rng.poisson(8 * families / length))
            inherited[crossing] ^= (1 << rng.integers(8, size=len(crossing))).astype(np.uint8)
            cuts = np.repeat((rng.integers(25, 128) + rng.integers(-12, 13, 2)).astype(np.uint8), families // 2)
            carried = (np.frombuffer(rng.bytes(4 * families), np.uint8).reshape(4, -1) < cuts).view(np.uint8)
            parents = carried[0] | carried[1] << 1 | carried[2] << 2 | carried[3] << 3
            bed.write(byte_of.ravel().take(parents.astype(np.intp) << 8 | inherited).tobytes())
    places, ids = np.arange(20 * length), [f"p{number}" for number in range(samples)]
    bim = [1 + places // length, [f"snp{j}" for j in places], 0, 1 + places % length * (10**8 // length), "A", "C"]
    for ending, columns in (("bim", bim), ("fam", [ids, ids, 0, 0, 2, -9])):
        table = pl.DataFrame(dict(zip("abcdef", columns, strict=True)))
        table.write_csv(folder / f"g.{ending}", separator="\t", include_header=False)
