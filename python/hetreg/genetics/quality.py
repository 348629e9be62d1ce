"""Variant statistics, quality filters and principal components."""

import numpy as np
import polars as pl

from hetreg import _core
from hetreg._util.arrays import Flags
from hetreg._util.runtime import running
from hetreg.data.genotypes import Genotypes, chromosome_code
from hetreg.errors import InputError


def is_autosomal(panel: Genotypes) -> Flags:
    """PLINK numbers the human X, Y and MT 23, 24 and 26, so those count as autosomes only beside higher numbers."""
    chromosomes = panel.variants.select("chromosome").unique().with_columns(code=chromosome_code(pl.first()))
    codes, others = set(chromosomes["code"]), {"X", "Y", "Z", "W", "MT"}
    if not codes & others and not any(code.isdecimal() and int(code) > 26 for code in codes):
        others |= {"23", "24", "26"}
    return ~panel.variants["chromosome"].is_in([name for name, code in chromosomes.rows() if code in others]).to_numpy()


def variant_statistics(panel: Genotypes, *, hwe: bool = True, n_jobs: int | None = None) -> pl.DataFrame:
    """`variants` with each one's `frequency` of allele 1, `maf`, `missing` share and exact Hardy-Weinberg `hwe_p`.

    `hwe_p` is null off the autosomes, where males break the equilibrium.
    """
    with running(n_jobs) as run:
        found = _core.genotype_statistics(panel.for_core(), hwe, run)
    calls = len(panel) - found["missing"]
    # Whole numbers of alleles keep a frequency that lies on a threshold from rounding past it.
    copies, alleles = np.round(found["means"] * calls, 6), np.maximum(2 * calls, 1)
    columns = {
        "frequency": copies / alleles,
        "maf": np.minimum(copies, 2 * calls - copies) / alleles,
        "missing": found["missing"] / len(panel),
    }
    if hwe:
        columns["hwe_p"] = np.where(is_autosomal(panel), found["equilibrium_p_values"], np.nan)
    return panel.variants.hstack(pl.DataFrame(columns, nan_to_null=True))


def filter_variants(
    panel: Genotypes, *, maf: float = 0.0, geno: float = 1.0, hwe: float = 0.0, n_jobs: int | None = None
) -> Genotypes:
    """Drop variants missing in more than a share `geno`, with a Hardy-Weinberg p below `hwe`, or rarer than `maf`."""
    for name, value, most in (("maf", maf, 0.5), ("geno", geno, 1), ("hwe", hwe, 1)):
        if not 0 <= value <= most:
            raise InputError(f"{name} must be between 0 and {most}, not {value!r}")
    if (maf, geno, hwe) == (0, 1, 0):
        return panel
    statistics = variant_statistics(panel, hwe=hwe > 0, n_jobs=n_jobs)
    for passes, reason in (
        (pl.col("missing") <= geno, f"missing in more than {geno:g} of the samples"),
        ((pl.col("hwe_p") >= hwe).fill_null(True) if hwe else None, f"with a Hardy-Weinberg p below {hwe:g}"),
        (pl.col("maf") >= maf, f"with a minor allele frequency below {maf:g}"),
    ):
        if passes is not None:
            kept = statistics.select(passes).to_series()
            panel, statistics = panel.keep_variants(kept, reason), statistics.filter(kept)
    return panel
