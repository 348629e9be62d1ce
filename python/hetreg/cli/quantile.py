"""`hetreg quantile`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from hetreg.cli.cluster import NO_RESAMPLING, ResamplingOptions
from hetreg.cli.genotypes import NO_GENOTYPE_OPTIONS, GenotypeOptions
from hetreg.cli.options import DEFAULT_TABLE_OPTIONS, RunOptions, TableOptions
from hetreg.cli.priors import NO_PRIOR, PriorOptions
from hetreg.cli.results import result_folder
from hetreg.errors import InputError


def quantile(
    table: Path | None = None,
    /,
    *,
    response: tuple[str, ...] = (),
    quantile: tuple[float, ...] = (0.5,),
    penalty: Literal["scad", "mcp", "lasso", "none"] = "scad",
    alpha: str = "select",
    null_entries: float | None = None,
    unpenalized: tuple[str, ...] = (),
    weights: str | None = None,
    standardize: Annotated[bool, Parameter(show_default=False)] = True,
    solver: Literal["auto", "cd"] = "auto",
    genotypes: GenotypeOptions = NO_GENOTYPE_OPTIONS,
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
    with result_folder(run, inputs, table) as results, resampling.executor() as executor:
        X: Any
        if table:
            X, traits = reading.split(reading.read(table, needed=response))[1], list(dict.fromkeys(response))
        else:
            X, traits = genotypes.read(reading, run.threads, response, genome=False)
            results.add_tables(genotypes.components(X))
        model = QuantileRegressor(
            quantile if len(quantile) > 1 else quantile[0],
            penalty=penalty,
            alpha=_number_or_rule(alpha),
            null_entries=null_entries,
            unpenalized=unpenalized,
            standardize=standardize,
            solver=solver,
            missing=reading.missing,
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
                part.add_model(fit, extras=resampling.tables(model, own, trait, executor, weights))
                if not set(fit.required_variants_).isdisjoint(fit.required_columns_):  # some have an effect
                    fit.write_score(part.folder / "score.tsv")


def _number_or_rule(alpha: str) -> float | str:
    try:
        return float(alpha)
    except ValueError:
        return alpha
