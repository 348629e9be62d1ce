"""What a model keeps of the genotypes it was fitted on, so that it can find its way in others. NumPy only."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hetreg._util.arrays import Floats, Integers

if TYPE_CHECKING:
    import polars as pl

MAX_IMPUTED = 0.1
"""The share of a model's genetic variance that a cohort may lack by default. About as much of its R² is lost."""
TEXT_COLUMNS = ("name", "id", "chromosome", "allele1", "allele2")


@dataclass(frozen=True, eq=False)
class Variants:
    """Some variants as the training samples had them.

    A column of text is one string with a line for each variant, as there may be millions.
    """

    name: str
    id: str
    chromosome: str
    allele1: str
    allele2: str
    position: Integers
    means: Floats
    """The copies of allele 1, among the samples with a call."""
    variances: Floats
    calls: Integers
    samples: int

    def __post_init__(self) -> None:
        lines = {getattr(self, column).count("\n") for column in TEXT_COLUMNS}
        shapes = {values.shape for values in (self.position, self.means, self.variances, self.calls)}
        if lines != {len(self)} or shapes != {(len(self),)} or not (abs(self.means - 1) <= 1).all():
            raise ValueError("the columns of the variants do not fit together")

    def __len__(self) -> int:
        return len(self.position)

    def names(self) -> list[str]:
        return self.name.split("\n")[:-1]

    def frame(self) -> pl.DataFrame:
        """The columns of a panel's `variants`."""
        import polars as pl

        texts = pl.DataFrame({column: [getattr(self, column)] for column in TEXT_COLUMNS})
        table = texts.select(pl.all().str.split("\n").explode())[:-1].with_columns(position=self.position)
        return table["chromosome", "id", "position", "allele1", "allele2", "name"]


@dataclass(frozen=True, eq=False)
class Components:
    """Principal components: a sample's are its copies of allele 1, less their means, times the loadings."""

    names: list[str]
    variants: Variants
    loadings: Floats
    """Variants × components."""

    def __post_init__(self) -> None:
        if self.loadings.shape != (len(self.variants), len(self.names)):
            raise ValueError("the loadings do not fit their variants")


@dataclass(frozen=True, eq=False)
class Genome:
    terms: Integers
    """The terms that are variants and have an effect, in rising order."""
    variants: Variants
    """One for each of `terms`."""
    landmarks: Variants
    """Variants from all over the genome. They show another cohort's strand, build and distance in ancestry."""
    components: Components | None
    """If some are covariates with an effect."""
    chromosome_lengths: dict[str, int]
    """The last position on each chromosome."""

    def __post_init__(self) -> None:
        if self.terms.shape != (len(self.variants),):
            raise ValueError("the variants do not fit their terms")

    def places(self, terms: Integers) -> Integers:
        """Each term's row in `variants`, or -1 if it is a covariate."""
        return np.where(np.isin(terms, self.terms), np.searchsorted(self.terms, terms), -1)

    def facts(self, terms: Integers) -> pl.DataFrame:
        """Each term's chromosome, position, allele1 and allele2, which are null for a covariate."""
        import polars as pl

        places = pl.Series(self.places(terms)).replace(-1, None)
        return self.variants.frame().select(pl.col("chromosome", "position", "allele1", "allele2").gather(places))
