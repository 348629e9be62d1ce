"""What a scan of one trait leaves."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from hetreg.data.account import Account
from hetreg.genetics.background import Adjustment

GENOME_WIDE = 5e-8


@dataclass
class ScanResult:
    table: pl.DataFrame
    """The variants, each with its effects and p-values."""
    inflation: dict[str, float]
    """For the mean's and each quantile's column of p-values, the genomic inflation factor λ."""
    trait: str
    account: Account
    quantiles: list[float]
    adjustment: Adjustment
    settings: dict[str, Any]

    def hits(self) -> pl.DataFrame:
        """The variants whose `p_value` is below 5e-8, strongest first."""
        return self.table.filter(pl.col("p_value") < GENOME_WIDE).sort("p_value", maintain_order=True)

    def strongest(self) -> dict[str, Any] | None:
        """The row with the least `p_value`, if any variant was tested."""
        row = self.table["p_value"].arg_min()
        return None if row is None else self.table.row(row, named=True)
