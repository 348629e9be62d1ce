"""Which samples and covariates test each variant. X and Y differ from the rest, as in `plink2 --glm`."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.data.genotypes import Genotypes
from hetreg.errors import counted
from hetreg.io.genotypes.plink import sex_label

OTHER, X, Y = range(3)


@dataclass
class Stratum:
    kinds: list[int]
    """The kinds of chromosome that it tests."""
    samples: Integers
    covariates: Floats


def chromosome_kinds(panel: Genotypes) -> Integers:
    """X, Y or OTHER for each variant."""
    return np.select([panel.lies_on(["X"]), panel.lies_on(["Y"])], [X, Y], OTHER)


def strata(samples: pl.DataFrame, present: set[int], covariates: Floats, notes: list[str]) -> list[Stratum]:
    """If there are samples of both sexes, X is adjusted for sex and Y is tested in males."""
    sex = samples.select(sex_label(pl.col("SEX"))).to_series()
    male, known = sex.eq_missing("male").to_numpy(), sex.is_not_null().to_numpy()
    parts = [Stratum([OTHER, X, Y], np.arange(len(male)), covariates)]
    if male.any() and (known & ~male).any():
        if X in present:
            notes.append(f"Variants on X are adjusted for sex, in the {counted(known.sum(), 'sample')} of known sex.")
            if not (known.all() and _is_among(male, covariates)):
                parts.append(Stratum([X], np.flatnonzero(known), np.column_stack([covariates, male])[known]))
        if Y in present:
            notes.append(f"Variants on Y are tested in the {counted(male.sum(), 'male')}.")
            parts.append(Stratum([Y], np.flatnonzero(male), covariates[male]))
    parts[0].kinds = [kind for kind in present if not any(kind in part.kinds for part in parts[1:])]
    return [part for part in parts if part.kinds]


def _is_among(male: Flags, covariates: Floats) -> bool:
    """Whether some covariate is sex, under any coding."""
    within = np.ptp(covariates[male], axis=0) + np.ptp(covariates[~male], axis=0)
    return bool(((within == 0) & (np.ptp(covariates, axis=0) > 0)).any())
