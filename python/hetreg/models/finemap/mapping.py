"""What `fine_map` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hetreg.models.finemap import wording
from hetreg.models.finemap.result import Signals
from hetreg.report.findings import Findings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hetreg.report.page import Section

MOST_DRAWN = 48
"""A report draws this many signals, the strongest of each quantile first."""


@dataclass
class FineMap(Signals, Findings):
    """Independent signals, each with the set of columns that may cause it."""

    title = "Fine-mapping"

    def finding(self) -> str:
        """What was found, in two or three sentences."""
        return wording.finding(self)

    def details(self) -> list[str]:
        return wording.details(self)

    def _account_lines(self) -> list[str]:
        return self.account.lines()

    def plot(self, signal: Any = None) -> Figure:
        """Draw one signal or several by number, by default the first twelve."""
        from hetreg.models.finemap import plots

        return plots.draw(self, None if signal is None else np.atleast_1d(signal).tolist())

    def report_section(self, figures: bool = True) -> Section:
        """The report's content."""
        import polars as pl

        from hetreg.report.page import Section, drawn

        leads, images = self.leads(), {}
        # In a table, a column without a rival would be one full bar.
        rivalled = self.linked.filter(pl.col("signal").is_duplicated())["signal"].implode()
        drawable = leads if self.adjustment else leads.filter(pl.col("signal").is_in(rivalled))
        if figures and drawable.height:
            from hetreg.models.finemap import plots

            most = MOST_DRAWN if len(self.quantiles) <= 9 else plots.PANELS
            numbers = sorted(
                drawable.sort(pl.int_range(pl.len()).over("quantile"), maintain_order=True)["signal"][:most]
            )
            images = drawn(self, [plots.shares if self.adjustment is None else plots.loci], numbers=numbers)
        shown = leads.drop("std_error", "allele2", strict=False).rename({"term": "lead", "size": "set_size"})
        tables = {"Signals, each by its likeliest member": shown}
        return Section(
            self.title, self.finding(), self.details(), images, tables, self.account.lines(), dict(self.settings)
        )
