"""Sibships, whose traits run in families."""

from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist

import numpy as np
import polars as pl

from hetreg._util.files import PathLike, example_files
from hetreg.simulate.features import autoregressive
from hetreg.simulate.quantile import write_plink

CHROMOSOMES = 10


@dataclass
class FamilyStudy:
    prefix: Path
    phenotypes: Path
    """IID, family, sex, age, hdl and ldl."""
    planted: pl.DataFrame
    """The variants with a large effect on the `level` or the `spread` of hdl. They lie on chromosomes 2, 4 and 6."""


def family_study(
    folder: PathLike = ".", *, samples: int = 1500, variants: int = 5000, siblings: int = 10, seed: int = 0
) -> FamilyStudy:
    """Write families.bed, .bim and .fam, and families.tsv.

    Half the variance of each trait, after sex, age and the planted variants, comes from all variants of the odd
    chromosomes. Chromosomes 8 and 10 hold no cause.
    """
    rng, folder, length = np.random.default_rng(seed), Path(folder), -(-variants // CHROMOSOMES)
    family, numbers = np.arange(samples) // siblings, np.arange(variants)
    cuts = np.array([NormalDist().inv_cdf(frequency) for frequency in rng.uniform(0.15, 0.5, variants)])
    parents = autoregressive(rng, 4 * (family[-1] + 1), variants, 0.95) < cuts
    counts = np.zeros((samples, variants), np.int8)
    for parent in (0, 2):
        # A gamete changes strand about once on a chromosome, and at random between chromosomes.
        chances = np.where(numbers % length == 0, 0.5, 1 / length)
        strands = np.cumsum(rng.random((samples, variants), np.float32) < chances, axis=1, dtype=np.int32) % 2
        counts += parents[4 * family[:, None] + parent + strands, numbers]
    table = pl.DataFrame({"chromosome": 1 + numbers // length, "position": 50_000 * (1 + numbers % length)})
    table = table.with_columns(
        id=pl.format("snp{}", pl.int_range(1, variants + 1)), allele1=pl.lit("A"), allele2=pl.lit("G")
    )
    odd = counts[:, numbers // length % 2 == 0].astype(np.float32)
    inherited = odd @ rng.standard_normal((odd.shape[1], 2), np.float32)
    inherited = (inherited - inherited.mean(axis=0)) / inherited.std(axis=0)
    causal = (length * np.array([1.5, 3.3, 5.6])).astype(int)
    level, spread = np.array([0.14, -0.1, 0]), np.array([0, 0, 0.6])
    male, age = rng.integers(2, size=samples), rng.integers(30, 70, samples)
    scale = 1 + counts[:, causal] @ spread
    noise = rng.standard_normal((2, samples)) * [scale / np.sqrt(np.mean(scale**2)), np.ones(samples)]
    hdl = 1.5 + counts[:, causal] @ level - 0.2 * male + 0.004 * age + 0.2 * (inherited[:, 0] + noise[0])
    ldl = 3 + 0.01 * age + 0.5 * (inherited[:, 1] + noise[1])

    ids, planted = [f"{number:05}" for number in range(samples)], table[causal].with_columns(level=level, spread=spread)
    study = FamilyStudy(folder / "families", folder / "families.tsv", planted)
    write_plink(study.prefix, counts, table, ids)
    people = {"IID": ids, "family": [f"F{number}" for number in family], "sex": np.array(["female", "male"])[male]}
    with example_files(folder) as staging:
        measured = pl.DataFrame(people | {"age": age, "hdl": hdl.round(4), "ldl": ldl.round(4)})
        measured.write_csv(staging / study.phenotypes.name, separator="\t")
    return study
