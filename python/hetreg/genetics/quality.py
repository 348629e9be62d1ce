"""Variant statistics and quality filters."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from hetreg import _core
from hetreg._util.arrays import Flags
from hetreg._util.runtime import Run, running
from hetreg.data.chromosomes import NOT_AUTOSOMES
from hetreg.data.genotypes import Genotypes
from hetreg.errors import InputError


def is_autosomal(panel: Genotypes) -> Flags:
    return ~panel.lies_on(NOT_AUTOSOMES)


def summaries(panel: Genotypes, hwe: bool, run: Run) -> dict[str, Any]:
    """The arrays of `_core.VariantStatistics`, read block by block."""
    parts: list[Any] = [_core.genotype_statistics(block.for_core(), hwe, run) for block in panel.blocks()]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def variant_statistics(panel: Genotypes, *, hwe: bool = True, n_jobs: int | None = None) -> pl.DataFrame:
    """`variants` with each one's `frequency` of allele 1, `maf`, `missing` share, `imputation_r2` and `hwe_p`.

    `imputation_r2` is MaCH's: the dosages' variance over that of true genotypes in equilibrium. `hwe_p` is the exact
    test's for the nearest calls; it is null off the autosomes, where males break the equilibrium.
    """
    with running(n_jobs) as run:
        found = summaries(panel, hwe, run)
    calls = len(panel) - found["missing"]
    # Whole numbers of alleles keep a frequency that lies on a threshold from rounding past it.
    copies, alleles = np.round(found["means"] * calls, 6), np.maximum(2 * calls, 1)
    columns = {
        "frequency": copies / alleles,
        "maf": np.minimum(copies, 2 * calls - copies) / alleles,
        "missing": found["missing"] / len(panel),
    }
    in_equilibrium = copies * (1 - columns["frequency"])
    columns["imputation_r2"] = found["squares"] / np.where(in_equilibrium > 0, in_equilibrium, np.nan)
    if hwe:
        columns["hwe_p"] = np.where(is_autosomal(panel), found["equilibrium_p_values"], np.nan)
    return panel.variants.hstack(pl.DataFrame(columns, nan_to_null=True))


def filter_variants(
    panel: Genotypes,
    *,
    maf: float = 0.0,
    geno: float = 1.0,
    hwe: float = 0.0,
    imputation_r2: float = 0.0,
    n_jobs: int | None = None,
) -> Genotypes:
    """Drop variants missing in more than a share `geno`, with a Hardy-Weinberg p below `hwe`, rarer than `maf`, or
    imputed with a quality below `imputation_r2`. Those that `restrict` set aside are filtered too."""
    for name, value in {"maf": maf, "geno": geno, "hwe": hwe, "imputation_r2": imputation_r2}.items():
        _require_share(name, value, 0.5 if name == "maf" else 1)
    if (maf, geno, hwe, imputation_r2) == (0, 1, 0, 0):
        return panel
    passes = {
        f"missing in more than {geno:g} of the samples": pl.col("missing") <= geno,
        f"with a Hardy-Weinberg p below {hwe:g}": pl.col("hwe_p" if hwe else "maf") >= hwe,
        f"with a minor allele frequency below {maf:g}": pl.col("maf") >= maf,
        f"with an imputation r² below {imputation_r2:g}": pl.col("imputation_r2") >= imputation_r2,
    }
    whole = panel.unrestricted()
    statistics = variant_statistics(whole, hwe=hwe > 0, n_jobs=n_jobs)
    passed = statistics.select("name", **{reason: rule.fill_null(True) for reason, rule in passes.items()})
    if panel.genome:
        whole = whole.at_variants(np.flatnonzero(passed.select(pl.all_horizontal(*passes))))
        panel = replace(panel, genome=(whole.packed, whole.variants))
        passed = panel.variants.select("name").join(passed, on="name", maintain_order="left")
    for reason in passes:
        panel, passed = panel.keep_variants(passed[reason], reason), passed.filter(reason)
    return panel


def filter_samples(panel: Genotypes, *, mind: float = 1.0, n_jobs: int | None = None) -> Genotypes:
    """Drop samples that are missing at more than a share `mind` of the variants. Y counts only for males."""
    _require_share("mind", mind, 1)
    if mind == 1:
        return panel
    on_y, gaps, asked = panel.lies_on(["Y"]), np.zeros(len(panel)), np.zeros(len(panel))
    with running(n_jobs) as run:
        for variants, counts in ((~on_y, True), (on_y, panel.samples["SEX"].eq_missing("male").to_numpy())):
            asked += variants.sum() * counts
            for block in panel.at_variants(np.flatnonzero(variants)).blocks():
                gaps += _core.genotype_missing_by_sample(block.for_core(), run) * counts
    if not (kept := gaps / np.maximum(asked, 1) <= mind).any():
        raise InputError(f"every sample is missing at more than {mind:g} of the variants")
    return panel[kept].noting(int((~kept).sum()), "sample", f"missing at more than {mind:g} of the variants")


def _require_share(name: str, value: float, most: float) -> None:
    if not 0 <= value <= most:
        raise InputError(f"{name} must be between 0 and {most}, not {value!r}")
