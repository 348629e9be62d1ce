"""Which samples and covariates test each variant. X and Y differ from the rest, as in `plink2 --glm`."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hetreg._util.arrays import Floats, Integers
from hetreg.data.genotypes import Genotypes, chromosome_code
from hetreg.errors import counted
from hetreg.genetics.quality import is_autosomal
from hetreg.io.genotypes.plink import sex_label


@dataclass
class Stratum:
    variants: Integers
    samples: Integers
    covariates: Floats
    """For those samples: standardised, and without the columns that repeat others among them."""


def strata(panel: Genotypes, covariates: Floats, notes: list[str]) -> list[Stratum]:
    """If there are samples of both sexes, X is adjusted for sex and Y is tested in males."""
    sex = panel.samples.select(sex_label(pl.col("SEX"))).to_series()
    male, known = sex.eq_missing("male").to_numpy(), sex.is_not_null().to_numpy()
    special = ~is_autosomal(panel) & male.any() & (known & ~male).any()
    names = panel.variants["chromosome"]
    spellings = names.unique().to_frame()
    on_x, on_y = (
        special
        & names.is_in(spellings.filter(chromosome_code(pl.first()).is_in(codes)).to_series().implode()).to_numpy()
        for codes in (["X", "23"], ["Y", "24"])
    )
    if on_x.any():
        notes.append(f"Variants on X are adjusted for sex, in the {counted(known.sum(), 'sample')} of known sex.")
    if on_y.any():
        notes.append(f"Variants on Y are tested in the {counted(male.sum(), 'male')}.")
    parts = [
        (~on_x & ~on_y, np.ones_like(known), covariates),
        (on_x, known, np.column_stack([covariates, male])),
        (on_y, male, covariates),
    ]
    return [
        Stratum(np.flatnonzero(variants), np.flatnonzero(samples), _independent(columns[samples]))
        for variants, samples, columns in parts
        if variants.any()
    ]


def _independent(columns: Floats) -> Floats:
    from scipy.linalg import qr

    varying = columns[:, np.ptp(columns, axis=0) > 0]
    standard: Floats = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    triangle, order = qr(standard, mode="r", pivoting=True)
    rank = np.count_nonzero(abs(triangle.diagonal()) > 1e-9 * np.sqrt(len(standard)))
    return standard[:, np.sort(order[:rank])]
