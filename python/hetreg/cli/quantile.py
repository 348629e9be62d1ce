"""`hetreg quantile`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from hetreg.cli.cluster import NO_RESAMPLING, ResamplingOptions
from hetreg.cli.genotypes import NO_GENOTYPE_OPTIONS, GenotypeOptions
from hetreg.cli.options import DEFAULT_TABLE_OPTIONS, RunOptions, TableOptions
from hetreg.cli.results import result_folder
from hetreg.errors import InputError


@Parameter(name="*", group="Prior knowledge")
@dataclass(frozen=True, kw_only=True)
class PriorOptions:
    prior: Path | None = None
    """A list of names, GWAS results, a GWAS Catalog export or a PGS Catalog scoring file."""
    prior_p_threshold: float = 5e-8
    """Keep the prior's variants with a p-value below this."""
    prior_effect: str | None = None
    """The prior's column of effects, if it has several."""
    prior_trait: str | None = None
    """The trait to take from a GWAS Catalog export."""
    prior_p_value: str | None = None
    """The prior's column of p-values, if it has several."""
    prior_study: str | None = None
    """The study to take from a GWAS Catalog export."""
    prior_min_count: float | None = None
    """Keep the names that a table of literature counts mentions at least this often."""
    prior_clump: float = 0.2
    """Of linked variants with p-values, keep the strongest; this is the r² that links them. 1 keeps all."""
    prior_use: Literal["auto", "variables", "effects"] = "auto"
    """Whether to use the prior's effects, or only its names. By default, names if it has p-values."""
    prior_weight: float | None = None
    """The prior's share of the loss, from 0 to 1. By default the data choose."""

    def for_estimator(self) -> dict[str, Any]:
        if self.prior is None:
            if self != NO_PRIOR:
                raise InputError("the --prior-… options need --prior, with the prior's file")
            return {}
        from hetreg.io.priors.prior import read_prior

        prior = read_prior(
            self.prior,
            p_threshold=self.prior_p_threshold,
            p_value=self.prior_p_value,
            study=self.prior_study,
            min_count=self.prior_min_count,
            clump=None if self.prior_clump == 1 else self.prior_clump,
            effect=self.prior_effect,
            trait=self.prior_trait,
            use=self.prior_use,
        )
        return {"prior": prior, "prior_weight": "auto" if self.prior_weight is None else self.prior_weight}


NO_PRIOR = PriorOptions()


def quantile(
    table: Path | None = None,
    /,
    *,
    response: tuple[str, ...] = (),
    quantile: tuple[float, ...] = (0.5,),
    penalty: Literal["scad", "mcp", "lasso", "none"] = "scad",
    alpha: str = "select",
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
        A table with a row for each sample. For genotypes, give --bfile instead.
    response
        The column to explain. With several, each gets a folder of its own.
    quantile
        One or several levels between 0 and 1.
    penalty
        "none" fits every column, and gives intervals.
    alpha
        The penalty level: select (few false picks), cv (best prediction), hbic, or a number.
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

    if (table is None) == (not genotypes.bfile) or (table and genotypes != NO_GENOTYPE_OPTIONS):
        raise InputError("give either a table with --response, or --bfile with the other genotype options")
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
            X, traits = genotypes.read(reading, run.threads, response)
            results.add_tables(genotypes.components(X))
        model = QuantileRegressor(
            quantile if len(quantile) > 1 else quantile[0],
            penalty=penalty,
            alpha=_number_or_rule(alpha),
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
                if not table and fit.required_variants_:
                    fit.write_score(part.folder / "score.tsv")


def _number_or_rule(alpha: str) -> float | str:
    try:
        return float(alpha)
    except ValueError:
        return alpha
