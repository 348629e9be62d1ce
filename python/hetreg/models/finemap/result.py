"""What fine-mapping leaves."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from hetreg.data.account import Account
from hetreg.genetics.background import Adjustment


@dataclass
class Signals:
    table: pl.DataFrame
    """A row for each member of a credible set. Signals are numbered from 1, strongest first within each quantile."""
    linked: pl.DataFrame
    """For each signal, all columns linked to its lead: `r2` with it, `p_value` given the other signals, `member`."""
    response: str
    quantiles: list[float]
    level: float
    enrichment: dict[float, float]
    """By quantile: how many times likelier a column of the prior is to hold a signal. Empty without a prior."""
    is_complete: bool
    """False if the search stopped at its limit, so that weaker signals may be left."""
    adjustment: Adjustment | None
    """None for a table."""
    account: Account
    settings: dict[str, Any]

    @property
    def noun(self) -> str:
        return "column" if self.adjustment is None else "variant"

    def leads(self) -> pl.DataFrame:
        """The likeliest member of each signal, with the `size` of its set."""
        return self.table.with_columns(size=pl.len().over("signal")).unique("signal", keep="first", maintain_order=True)
