"""`hetreg scan`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from hetreg.cli.cluster import cluster
from hetreg.cli.genotypes import FILTERS, NO_GENOTYPE_OPTIONS, GenotypeOptions
from hetreg.cli.options import DEFAULT_COLUMN_OPTIONS, ColumnOptions, RunOptions, Switch
from hetreg.cli.relatives import DEFAULT_RELATIVES, RelativesOptions
from hetreg.cli.results import result_folder


def scan(
    *,
    quantile: tuple[float, ...] = (),
    condition: tuple[str, ...] = (),
    inverse_normal: Switch = False,
    refits: int | None = None,
    clump_p: float = 5e-8,
    clump_r2: float = 0.2,
    clump_kb: float = 1000,
    scheduler: str | None = None,
    genotypes: GenotypeOptions = NO_GENOTYPE_OPTIONS,
    relatives: RelativesOptions = DEFAULT_RELATIVES,
    reading: ColumnOptions = DEFAULT_COLUMN_OPTIONS,
    run: RunOptions,
) -> None:
    """Test each variant on its own, for the mean and for quantiles.

    Parameters
    ----------
    quantile
        Levels to test beside the mean.
    condition
        Variants to adjust for.
    inverse_normal
        Replace each trait by the normal quantiles of its ranks.
    refits
        The most variants whose quantile effects are fitted exactly; by default 1,000, or fewer with many covariates.
    clump_p
        Clump the variants whose p_value, which allows for the number of tests, is below this.
    clump_r2
        The squared correlation at which a variant joins a stronger one's clump.
    clump_kb
        How far apart they may be, in kilobases.
    scheduler
        The address of a Dask scheduler, such as tcp://node1:8786, to spread blocks of variants over.
    """
    from hetreg import genetics

    with result_folder(run, genotypes.paths() + relatives.paths()) as results, cluster(scheduler) as executor:
        panel, traits = genotypes.read(reading, run.threads, genome=relatives.need_genome or bool(condition))
        results.add_tables(genotypes.components(panel))
        options: dict[str, Any] = {"condition": condition, "inverse_normal": inverse_normal, "refits": refits}
        options |= {"missing": reading.missing, "executor": executor, "n_jobs": run.threads, "progress": not run.quiet}
        scans = genetics.scan(panel, traits, quantile, **options, **relatives.read())
        limits: dict[str, Any] = {"threshold": clump_p, "r2": clump_r2, "kilobases": clump_kb}
        filters = {name: value for name, value in asdict(genotypes).items() if name in FILTERS}
        leads: list[str] = []
        for trait, found in scans.items():
            clumps = genetics.clump(found.panel, found, **limits, n_jobs=run.threads)
            leads += clumps["name"].to_list()
            section = found.report_section(run.figures, clumps)
            section.settings |= filters | {"clumping": limits}
            with results.part(trait if len(scans) > 1 else None) as part:
                part.add_tables({"scan": found.table, "clumps": clumps})
                part.add_report(section)
        if len(scans) > 1:
            results.add_tables({"traits": scans.across_traits(leads).sort("name", maintain_order=True)})
