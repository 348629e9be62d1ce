"""What `scan` returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any

import polars as pl

from hetreg.data.genotypes import Genotypes
from hetreg.errors import require_choice
from hetreg.genetics.association import wording
from hetreg.genetics.association.result import ScanResult
from hetreg.genetics.linkage import clump
from hetreg.report.findings import Findings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hetreg.report.page import Section


@dataclass
class Scan(ScanResult, Findings):
    """The scan of one trait."""

    title = "Association scan"

    panel: Genotypes = field(repr=False)
    """The samples that were tested, for the linkage between variants."""

    @property
    def mixed_model(self) -> bool:
        """Whether a mixed model was used."""
        return self.adjustment.mixed_model

    @property
    def heritability(self) -> float | None:
        """The share of the trait's variance, after the covariates, that follows the background; None without one."""
        return None if self.adjustment.heritability is None else self.adjustment.heritability.estimate

    def finding(self) -> str:
        """What was found, in two or three sentences."""
        return wording.finding(self)

    def details(self) -> list[str]:
        return wording.details(self)

    def _account_lines(self) -> list[str]:
        return self.account.lines()

    def plot_kinds(self) -> list[str]:
        """The plots that this scan can draw."""
        tested = self.strongest() is not None
        return ["manhattan", "qq", *["region"] * tested, *["effects"] * (tested and bool(self.quantiles))]

    def plot(self, kind: str = "manhattan", **options: Any) -> Figure:
        """Draw one of `plot_kinds()`. "region" and "effects" take a `variant`, by default the strongest."""
        require_choice("the plot's kind", kind, self.plot_kinds())
        figure: Figure = self._plots()[kind](self, **options)
        return figure

    def _plots(self) -> dict[str, Any]:
        from hetreg.genetics.association.plots import PLOTS, region

        return PLOTS | {"region": update_wrapper(partial(region, panel=self.panel), region)}

    def report_section(self, figures: bool = True, clumps: pl.DataFrame | None = None) -> Section:
        """The report's content. `clumps` are those of `clump`, by default with its own settings."""
        from hetreg.report.page import Section, drawn

        clumps = clump(self.panel, self) if clumps is None else clumps
        caption, table = (
            "Clumps of linked hits; neighbours may mark one signal",
            clumps.with_columns(pl.col("members").list.len()).rename({"members": "linked"}),
        )
        if not clumps.height:
            caption, table = (
                "The strongest variants",
                self.table.drop_nulls("p_value").bottom_k(10, by="p_value").sort("p_value"),
            )
        wanted = "name", "chromosome", "position", "allele1", "frequency", "beta", "std_error", "p_value", "p_mean"
        shown = [name for name in (*wanted, "p_combined", "p_heterogeneity", "linked") if name in table.columns]
        kinds = self.plot_kinds()[: None if clumps.height else 2]
        images = drawn(self, [self._plots()[kind] for kind in kinds]) if figures else {}
        tables, account = {caption: table.select(shown)}, self.account.lines()
        return Section(self.title, self.finding(), self.details(), images, tables, account, dict(self.settings))


class Scans(dict[str, Scan]):
    """The scans of several traits, by name."""

    @property
    def table(self) -> pl.DataFrame:
        """All results, with a column `trait`."""
        return self.across_traits(None)

    def across_traits(self, variants: Any) -> pl.DataFrame:
        """Each trait's results for the named variants, or for all."""
        wanted = pl.lit(True) if variants is None else pl.col("name").is_in(list(variants))
        return pl.concat(
            scan.table.filter(wanted).select(pl.lit(name).alias("trait"), pl.all()) for name, scan in self.items()
        )
