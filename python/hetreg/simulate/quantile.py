"""The designs of "Identifying Genetic Variants for Obesity Incorporating Prior Insights", and a small genome."""

from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hetreg._util.arrays import Floats
from hetreg._util.files import PathLike, example_files
from hetreg.errors import require_choice
from hetreg.simulate.features import autoregressive, numbered


@dataclass
class PriorStudy:
    X: Floats
    y: Floats
    effects: Floats
    """The true effects at the quantile asked for."""
    priors: dict[str, list[int]]
    """The paper's scenarios, from S1 (partly right) to S4 (all wrong), as column numbers."""
    covariates: list[int]
    """Columns to leave unpenalised."""

    @property
    def table(self) -> pl.DataFrame:
        return numbered("x", self.X).with_columns(y=self.y)


def prior_study(
    design: str = "cauchy", quantile: float = 0.5, *, n: int | None = None, p: int = 2000, seed: int = 0
) -> PriorStudy:
    """The paper's Example 1 ("cauchy"), its Example 2 ("heteroscedastic") or its mimic of genetic data ("genotypes").

    The paper draws its genotypes from the Framingham Heart Study. Here they are independent, at frequencies from 0.1
    to 0.5, and the last two columns are age and sex. They are standardised, as the size of the paper's errors implies.
    """
    require_choice("design", design, ("cauchy", "heteroscedastic", "genotypes"))
    rng, covariates = np.random.default_rng(seed), []
    n = n or (400 if design == "genotypes" else 200)
    if design == "cauchy":
        X, effects = autoregressive(rng, n, p), np.where(np.arange(p) < 20, 1.0, 0.0)
        y = X @ effects + rng.standard_cauchy(n)
        priors = [[*range(15)], [*range(10), *range(20, 25)], [*range(5), *range(20, 30)], [*range(20, 40)]]
    elif design == "heteroscedastic":
        X, effects = autoregressive(rng, n, p), np.zeros(p)
        X[:, 0], effects[9:50:10] = [NormalDist().cdf(value) for value in X[:, 0]], 1
        y = X @ effects + X[:, 0] * rng.standard_normal(n)
        effects[0], right = NormalDist().inv_cdf(quantile), [0, 9, 19, 29, 39]
        priors = [right, [*right, 59, 69], [*right[:3], 59, 69, 79, 89], [69, 79, 89, 99]]
    else:
        X = np.column_stack([genotypes(rng, n, p, linkage=0), rng.standard_normal(n), rng.integers(2, size=n)])
        X[:, :p] = (X[:, :p] - X[:, :p].mean(axis=0)) / X[:, :p].std(axis=0)
        effects, covariates = np.zeros(p + 2), [p, p + 1]
        effects[[*range(10), *covariates]] = 0.5
        y = X @ effects + rng.standard_normal(n)
        priors = [[*range(7)], [*range(7), 10, 11, 12], [0, 1, 2, *range(10, 17)], [*range(10, 17)]]
    return PriorStudy(X, y, effects, {f"S{number}": prior for number, prior in enumerate(priors, 1)}, covariates)


def genotypes(rng: np.random.Generator, samples: int, variants: int, linkage: float = 0.6) -> NDArray[np.int8]:
    """Allele counts in Hardy-Weinberg equilibrium. `linkage` is the latent correlation of neighbouring variants."""
    cuts = np.array([NormalDist().inv_cdf(frequency) for frequency in rng.uniform(0.1, 0.5, variants)])
    first, second = (autoregressive(rng, samples, variants, linkage) < cuts for _ in range(2))
    counts: NDArray[np.int8] = first.astype(np.int8) + second
    return counts


def write_plink(prefix: PathLike, counts: NDArray[np.number], variants: pl.DataFrame, ids: list[str]) -> None:
    """Write samples × variants counts of allele 1 as a PLINK fileset. Anything but 0, 1 and 2 is a missing call.

    `variants` has chromosome, id, position, allele1 and allele2. Only files that hetreg wrote are replaced.
    """
    with example_files(Path(prefix).parent) as staging:
        _write_fileset(staging / Path(prefix).name, counts, variants, ids)


def _write_fileset(prefix: Path, counts: NDArray[np.number], variants: pl.DataFrame, ids: list[str]) -> None:
    codes = np.zeros((counts.shape[1], -(-len(ids) // 4) * 4), np.uint8)
    codes[:, : len(ids)] = np.select([counts.T == 0, counts.T == 1, counts.T == 2], np.array([3, 2, 0], np.uint8), 1)
    packed = codes[:, 0::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6
    Path(f"{prefix}.bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
    bim = variants.select("chromosome", "id", pl.lit(0), "position", "allele1", "allele2")
    bim.write_csv(f"{prefix}.bim", separator="\t", include_header=False, quote_style="never")
    Path(f"{prefix}.fam").write_text("".join(f"{name} {name} 0 0 0 -9\n" for name in ids), encoding="utf-8")


@dataclass
class GenomeStudy:
    prefix: Path
    phenotypes: Path
    """FID, IID, sex, age and hdl."""
    prior: Path
    """Summary statistics of an earlier, independent cohort."""
    planted: pl.DataFrame
    """The variants that matter, with their effect on the `level` and on the `spread` of hdl."""


def genome_study(folder: PathLike = ".", *, samples: int = 1500, variants: int = 10_000, seed: int = 0) -> GenomeStudy:
    """Write genome.bed, .bim and .fam, phenotypes.tsv and gwas.tsv, for a trait with a main locus on chromosome 1.

    One variant widens the trait's spread without moving its median, so only the outer quantiles show it.
    """
    from scipy.special import erfc

    rng, folder, per_chromosome = np.random.default_rng(seed), Path(folder), -(-variants // 10)
    numbers = np.arange(variants)
    table = pl.DataFrame(
        {"chromosome": 1 + numbers // per_chromosome, "position": 100_000 * (1 + numbers % per_chromosome)}
    )
    table = table.with_columns(
        id=pl.format("snp{}", pl.int_range(1, variants + 1)), allele1=pl.lit("A"), allele2=pl.lit("G")
    )
    counts = genotypes(rng, 2 * samples, variants, linkage=0.8)
    causal = (variants * np.array([0.085, 0.24, 0.43, 0.66, 0.87, 0.55])).astype(int)
    level, spread = np.array([0.30, -0.15, 0.14, -0.13, 0.12, 0]), np.array([0, 0, 0, 0, 0, 0.3])
    male, age = rng.integers(2, size=2 * samples), rng.integers(30, 70, 2 * samples)
    noise = (0.15 + counts[:, causal] @ spread) * rng.standard_normal(2 * samples)
    hdl = 1.5 + counts[:, causal] @ level - 0.2 * male + 0.004 * age + noise

    study = GenomeStudy(
        folder / "genome",
        folder / "phenotypes.tsv",
        folder / "gwas.tsv",
        table[causal].with_columns(level=level, spread=spread),
    )
    ids = [f"{number:05}" for number in range(samples)]
    calls = np.where(rng.random((samples, variants), np.float32) < 0.005, -1, counts[:samples])
    people = {"FID": ids, "IID": ids, "sex": np.array(["female", "male"])[male[:samples]], "age": age[:samples]}
    earlier, trait = counts[samples:].astype(np.float32), (hdl[samples:] - hdl[samples:].mean()).astype(np.float32)
    squares = samples * earlier.var(axis=0).astype(float)
    beta, error = trait @ earlier / squares, trait.std() / np.sqrt(squares)
    gwas = table.select(SNP="id", CHR="chromosome", BP="position", A1="allele1", A2="allele2")
    gwas = gwas.with_columns(BETA=beta, SE=error, P=erfc(abs(beta / error) / np.sqrt(2)))
    with example_files(folder) as staging:
        _write_fileset(staging / study.prefix.name, calls, table, ids)
        pl.DataFrame(people | {"hdl": hdl[:samples].round(4)}).write_csv(
            staging / study.phenotypes.name, separator="\t"
        )
        gwas.write_csv(staging / study.prior.name, separator="\t")
    return study
