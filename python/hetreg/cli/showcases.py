"""The demo's analyses. Each writes simulated files, fits them, and sets the result beside the truth."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hetreg import simulate
from hetreg.cli.results import Results
from hetreg.errors import counted
from hetreg.genetics.association.scan import Scan
from hetreg.genetics.association.scanning import scan
from hetreg.io.genotypes.reading import read_plink
from hetreg.io.priors.prior import read_prior
from hetreg.io.tables import read_table
from hetreg.models.base import Estimator
from hetreg.models.finemap.fitting import fine_map
from hetreg.models.finemap.mapping import FineMap
from hetreg.models.multisource import MultiSourceQuantileRegressor
from hetreg.models.network import SpatialNetwork
from hetreg.models.quantile import QuantileRegressor
from hetreg.models.subgroups import SubgroupRegressor
from hetreg.report.page import Section


@dataclass
class Showcase:
    model: Estimator[Any, Any]
    command: str
    verdict: str
    comparison: pl.DataFrame
    ids: pl.DataFrame | None = None

    @property
    def name(self) -> str:
        return self.model.kind

    def write(self, results: Results) -> Section:
        return results.add_model(self.model, self.ids)


@dataclass
class FamilyShowcase(Showcase):
    scan: Scan = field(kw_only=True)
    signals: FineMap = field(kw_only=True)

    @property
    def name(self) -> str:
        return "relatives"

    def write(self, results: Results) -> Section:
        results.add_tables({"scan": self.scan.table, "signals": self.signals.table})
        first = self.signals.report_section().led_by(self.scan.report_section())
        return replace(results.add_model(self.model, first=first), title="Scan, signals and predictor in relatives")


def _saved(table: pl.DataFrame, path: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The ids and the other columns of a table of patients, by way of a file."""
    table.select(pl.format("P{}", pl.int_range(1, pl.len() + 1)).alias("patient"), pl.all()).write_csv(path)
    table = read_table(path)
    return table.select("patient"), table.drop("patient")


def relatives(folder: Path, seed: int) -> Showcase:
    study, levels = simulate.family_study(folder, samples=3000, seed=seed), [0.1, 0.5, 0.9]
    panel = read_plink(study.prefix).join(read_table(study.phenotypes), covariates=["sex", "age"])
    found, signals = scan(panel, "hdl", levels), fine_map(panel, "hdl", levels)
    sets = signals.table.group_by(pl.col("term").alias("id")).agg(pl.col("quantile").alias("in a credible set at"))
    tested = study.planted.select("id", "chromosome", "level", "spread").join(
        found.table.select("id", "p_value", "p_heterogeneity"), on="id", maintain_order="left"
    )
    comparison = tested.join(sets, on="id", how="left", maintain_order="left")
    mixed, plain = (
        each.table.filter(pl.col("chromosome").is_in(["8", "10"])).select((pl.col("p_mean") < 0.01).mean()).item()
        for each in (found, scan(panel, "hdl", mixed_model=False))
    )
    return FamilyShowcase(
        QuantileRegressor(levels, polygenic=True).fit(panel, "hdl"),
        "hetreg quantile --bfile families --pheno families.tsv --pheno-name hdl --covar-name sex age "
        "--quantile 0.1 0.5 0.9 --polygenic",
        f"{comparison['in a credible set at'].count()} of {comparison.height} planted variants lie in a credible set. "
        f"On the chromosomes without a cause, {mixed:.1%} of the variants have p < 0.01 under the mixed model, and "
        f"{plain:.1%} without it.",
        comparison.rename({"level": "effect on the level", "spread": "effect on the spread"}),
        scan=found,
        signals=signals,
    )


def genome(folder: Path, seed: int) -> Showcase:
    study = simulate.genome_study(folder, seed=seed)
    panel = read_plink(study.prefix).join(read_table(study.phenotypes), covariates=["sex", "age"])
    model = QuantileRegressor([0.2, 0.5, 0.8], prior=read_prior(study.prior)).fit(panel, "hdl")
    picked = model.coefficients().filter("penalized")
    found = picked.group_by(pl.col("term").alias("id")).agg(pl.col("quantile").sort().alias("found at quantiles"))
    comparison = study.planted.join(found, on="id", how="left", maintain_order="left").drop("allele1", "allele2")
    hits, main = comparison["found at quantiles"].count(), comparison["id"][0]
    return Showcase(
        model,
        "hetreg quantile --bfile genome --pheno phenotypes.tsv --pheno-name hdl --covar-name sex age "
        "--prior gwas.tsv --quantile 0.2 0.5 0.8",
        f"{hits} of {comparison.height} planted variants were found among {panel.variants.height:,}, "
        f"{'with' if main in found['id'] else 'but not'} the main HDL locus {main} on chromosome 1, "
        f"and {counted(found.height - hits, 'other')} at one quantile or more.",
        comparison.rename({"level": "effect on the level", "spread": "effect on the spread"}),
    )


def cohorts(folder: Path, seed: int) -> Showcase:
    study = simulate.influence_study(2, spread="constant", seed=seed)
    ids, table = _saved(study.table, folder / "cohorts.csv")
    model = MultiSourceQuantileRegressor(source="source", specific=study.specific).fit(table, "y")
    planted = pl.DataFrame({"term": study.signals, "planted": study.shared_effects[study.shared_effects != 0]})
    shared = model.coefficients().filter(pl.col("source").is_null())
    comparison = planted.join(
        shared.select("term", "estimate", "lower", "upper", "selected"), on="term", maintain_order="left"
    )
    hits, flagged = int(comparison["selected"].sum()), model.influence()["flagged"]
    caught = int(flagged.gather(list(study.outliers)).sum())
    return Showcase(
        model,
        "hetreg multisource cohorts.csv --id patient --response y --source source "
        f"--specific {' '.join(study.specific)}",
        f"{hits} of {planted.height} planted effects were found among {len(study.shared_effects)}, with "
        f"{counted(int(shared['selected'].sum()) - hits, 'other')}; {caught} of {len(study.outliers)} planted outliers "
        f"were flagged, with {counted(int(flagged.sum()) - caught, 'other')}.",
        comparison,
        ids,
    )


def subgroups(folder: Path, seed: int) -> Showcase:
    study = simulate.subgroup_study(400, seed=seed)
    ids, table = _saved(study.table, folder / "patients.csv")
    model = SubgroupRegressor(group="group", rough=study.rough).fit(table, "y")
    rows = []
    for label, effects in enumerate(study.sparse_effects):
        placed = np.bincount(model.labels_[study.labels == label])
        rows.append((label + 1, effects[0], int(placed.sum()), int(placed.max())))
    comparison = pl.DataFrame(
        rows, ["planted subgroup", "effect of z0 to z3", "patients", "placed together"], orient="row"
    )
    return Showcase(
        model,
        f"hetreg subgroups patients.csv --id patient --response y --group group --rough {' '.join(study.rough)}",
        f"{counted(model.n_subgroups_, 'subgroup')} found where {comparison.height} were planted; "
        f"{comparison['placed together'].sum()} of {table.height} patients were placed with most of their own.",
        comparison,
        ids,
    )


def tissue(folder: Path, seed: int) -> Showcase:
    study = simulate.patient_study(seed=seed)
    for name, slide in study.slides.items():
        slide.write_csv(folder / f"{name}.csv")
    pl.DataFrame(list(study.groups.items()), ["slide", "group"], orient="row").write_csv(folder / "groups.csv")
    model = SpatialNetwork(cell_type="cell_type", region=study.groups, genes=study.genes, total="total")
    called = model.fit({name: read_table(folder / f"{name}.csv") for name in study.slides}).pairs()
    pair, differences = ["gene_a", "gene_b"], model.differences("case", "control")
    comparison = study.pairs.rename({"linked": "planted"})
    for found in (
        called.select(*pair, "partial_correlation", "q_value", "carried_by", "variation_q_value"),
        differences.select(*pair, difference_q_value="q_value"),
    ):
        comparison = comparison.join(found, on=pair, how="left", maintain_order="left")
    hits, in_cases = comparison["q_value"].count(), comparison.filter(planted="in cases")
    caught = int((in_cases["difference_q_value"] <= model.fdr).sum())
    return Showcase(
        model,
        f"hetreg network {' '.join(f'{name}.csv' for name in study.slides)} --cell-type cell_type "
        "--regions groups.csv --first-gene g0 --total total",
        f"{hits} of {comparison.height} planted pairs were found in {len(study.slides)} patients, with "
        f"{counted(called.height - hits, 'other')}; {caught} of {in_cases.height} planted differences between cases "
        f"and controls, with {counted(int((differences['q_value'] <= model.fdr).sum()) - caught, 'other')}.",
        comparison,
    )


SHOWCASES = (relatives, genome, cohorts, subgroups, tissue)
