"""`hetreg quantile`."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from hetreg.cli.cluster import NO_RESAMPLING, ResamplingOptions
from hetreg.cli.genotypes import NO_GENOTYPE_OPTIONS, GenotypeOptions
from hetreg.cli.options import (
    DEFAULT_TABLE_OPTIONS,
    NO_CLINICAL_OPTIONS,
    ClinicalOptions,
    RunOptions,
    Switch,
    TableOptions,
)
from hetreg.cli.priors import NO_PRIOR, PriorOptions
from hetreg.cli.relatives import DEFAULT_RELATIVES, RelativesOptions
from hetreg.cli.results import Results, after_the_fit, result_folder
from hetreg.errors import InputError

if TYPE_CHECKING:
    from hetreg.models.quantile import QuantileRegressor
    from hetreg.report.page import Section


def quantile(
    table: Path | None = None,
    /,
    *,
    response: tuple[str, ...] = (),
    quantile: tuple[float, ...] = (0.5,),
    penalty: Literal["scad", "mcp", "lasso", "none"] = "scad",
    alpha: str = "select",
    null_entries: float | None = None,
    polygenic: Switch = False,
    fine_map: Annotated[bool, Parameter(show_default=False)] = True,
    unpenalized: tuple[str, ...] = (),
    weights: str | None = None,
    standardize: Annotated[bool, Parameter(show_default=False)] = True,
    solver: Literal["auto", "cd"] = "auto",
    genotypes: GenotypeOptions = NO_GENOTYPE_OPTIONS,
    relatives: RelativesOptions = DEFAULT_RELATIVES,
    clinical: ClinicalOptions = NO_CLINICAL_OPTIONS,
    knowledge: PriorOptions = NO_PRIOR,
    reading: TableOptions = DEFAULT_TABLE_OPTIONS,
    resampling: ResamplingOptions = NO_RESAMPLING,
    run: RunOptions,
) -> None:
    """Quantile regression on a table or a whole genome, with prior knowledge.

    Parameters
    ----------
    table
        A table with a row for each sample. For genotypes, give --bfile, --pfile, --bgen or --vcf instead.
    response
        The column to explain. With several, each gets a folder of its own.
    quantile
        One or several levels between 0 and 1.
    penalty
        "none" fits every column, and gives intervals.
    alpha
        The penalty level: select (few false picks), cv (best prediction), hbic, or a number.
    null_entries
        Under select, how many columns without an effect may be expected to enter. By default 2, or 5% of the columns.
    polygenic
        Predict with a ridge over all columns beside the sparse effects. This is the best predictor for most traits.
    fine_map
        Lead the report with independent signals and their credible sets, as by default, unless there are weights,
        detection limits or no penalty.
    unpenalized
        Columns that are always in the model.
    weights
        The column of the rows' weights.
    standardize
        Penalise the effects of one standard deviation, as by default, or the effects as they are.
    solver
        "auto" is exact; "cd" is the paper's coordinate descent.
    """
    from hetreg.models.quantile import QuantileRegressor
    from hetreg.resampling.refits import fit_many
    from hetreg.serving import frames

    if (table is None) == (not genotypes.files()) or (table and genotypes != NO_GENOTYPE_OPTIONS):
        raise InputError("give either a table with --response, or --bfile, --pfile, --bgen or --vcf with their options")
    if table and not response:
        raise InputError("name the column to explain with --response")
    if reading.transpose and not table:
        raise InputError("--transpose is for a table; --pheno and --covar need a row for each sample")
    inputs = ([table] if table else genotypes.paths()) + ([knowledge.prior] if knowledge.prior else [])
    fine_map = fine_map and penalty != "none" and {weights, clinical.lower_limit, clinical.upper_limit} == {None}
    with result_folder(run, inputs + relatives.paths(), table) as results, resampling.executor() as executor:
        X: Any
        if table:
            _, X, design = clinical.split(reading, reading.read(table, clinical.text(), response))
            traits = list(dict.fromkeys(response))
        else:
            X, traits = genotypes.read(reading, run.threads, response, genome=fine_map and relatives.need_genome)
            design = clinical.for_estimator()
            results.add_tables(genotypes.components(X))
        model = QuantileRegressor(
            quantile if len(quantile) > 1 else quantile[0],
            penalty=penalty,
            alpha=_number_or_rule(alpha),
            null_entries=null_entries,
            polygenic=polygenic,
            unpenalized=unpenalized,
            standardize=standardize,
            solver=solver,
            missing=reading.missing,
            **design,
            **knowledge.for_estimator(),
            **run.for_estimator(),
        )
        if len(traits) == 1:
            fits = {traits[0]: model.fit(X, traits[0], weights)}
        else:
            fits = fit_many(model, X, traits, sample_weight=weights, executor=executor)
        for trait, fit in fits.items():
            with results.part(trait if len(fits) > 1 else None) as part:
                own = frames.without(X, [other for other in traits if other != trait]) if table else X
                signals = _signals(model, own, trait, relatives, part) if fine_map else None
                part.add_model(fit, extras=resampling.tables(model, own, trait, executor, weights), first=signals)
                if not set(fit.required_variants_).isdisjoint(fit.required_columns_):  # some have an effect
                    fit.write_score(part.folder / "score.tsv")


def _signals(
    model: QuantileRegressor, X: Any, trait: str, relatives: RelativesOptions, results: Results
) -> Section | None:
    """Fine-map with the model's own settings, and write the signals. Returns their part of the report."""
    from hetreg.models.finemap.fitting import NothingToMapError, fine_map

    shared = "prior", "cluster", "unpenalized", "missing", "n_jobs", "progress"
    options = {name: value for name, value in model.get_params().items() if name in shared} | relatives.read()
    with after_the_fit(), suppress(NothingToMapError):
        found = fine_map(X, trait, model.quantile, **options)
        results.add_tables({"signals": found.table})
        return found.report_section(results.figures)
    return None


def _number_or_rule(alpha: str) -> float | str:
    try:
        return float(alpha)
    except ValueError:
        return alpha
