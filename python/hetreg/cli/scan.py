"""`hetreg scan`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from hetreg.cli.genotypes import NO_GENOTYPE_OPTIONS, GenotypeOptions
from hetreg.cli.options import DEFAULT_COLUMN_OPTIONS, ColumnOptions, RunOptions
from hetreg.cli.results import result_folder


def scan(
    *,
    quantile: tuple[float, ...] = (),
    clump_p: float = 5e-8,
    clump_r2: float = 0.2,
    clump_kb: float = 1000,
    genotypes: GenotypeOptions = NO_GENOTYPE_OPTIONS,
    reading: ColumnOptions = DEFAULT_COLUMN_OPTIONS,
    run: RunOptions,
) -> None:
    """Test each variant on its own, for the mean and for quantiles.

    Parameters
    ----------
    quantile
        Levels to test beside the mean.
    clump_p
        Clump the variants whose least p-value is below this.
    clump_r2
        The squared correlation at which a variant joins a stronger one's clump.
    clump_kb
        How far apart they may be, in kilobases.
    """
    import polars as pl

    from hetreg import genetics
    from hetreg.genetics.plots import PLOTS
    from hetreg.report import page

    with result_folder(run, genotypes.paths()) as results:
        panel, traits = genotypes.read(reading, run.threads)
        results.add_tables(genotypes.components(panel))
        for trait in traits:
            found = genetics.scan(panel, trait, quantile, missing=reading.missing, n_jobs=run.threads)
            ranked = found.table.with_columns(p_least=pl.min_horizontal(list(found.inflation)))
            limits: dict[str, Any] = {"threshold": clump_p, "r2": clump_r2, "kilobases": clump_kb}
            clumps = genetics.clump(panel, ranked, "p_least", **limits, n_jobs=run.threads)
            leads = clumps.with_columns(pl.col("members").list.len()).rename({"members": "linked"})
            shown = (
                {"Independent loci": leads}
                if leads.height
                else {"The strongest variants": ranked.bottom_k(10, by="p_least").sort("p_least")}
            )
            filters = {
                name: value for name, value in asdict(genotypes).items() if name in ("maf", "geno", "hwe", "pcs")
            }
            section = page.Section(
                title="Association scan",
                finding=found.finding(),
                details=found.details(),
                figures=page.drawn(found, PLOTS.values()) if run.figures else {},
                tables={
                    caption: table.select("name", pl.exclude("name", "id", "allele2", "p_least"))
                    for caption, table in shown.items()
                },
                account=found.account.lines(),
                settings={
                    "quantile": list(quantile),
                    "covariates": list(panel.covariates),
                    **filters,
                    "clumping": limits,
                },
            )
            with results.part(trait if len(traits) > 1 else None) as part:
                part.add_tables({"scan": found.table, "clumps": clumps})
                part.add_report(section)
