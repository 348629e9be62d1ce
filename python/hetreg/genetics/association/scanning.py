"""`scan`: from a panel and traits to null models, tests and tables."""

from dataclasses import dataclass, replace
from numbers import Integral
from statistics import NormalDist
from typing import Any, overload

import numpy as np
import polars as pl

from hetreg import _core
from hetreg._util.arrays import Floats, Integers
from hetreg._util.runtime import running
from hetreg.data.account import Account
from hetreg.data.collinearity import require_independent
from hetreg.data.genotypes import Genotypes
from hetreg.data.inputs import prepare, quantile_levels
from hetreg.errors import InputError, counted, listing, option, require_columns
from hetreg.genetics.association import blocks
from hetreg.genetics.association.scan import Scan, Scans
from hetreg.genetics.association.strata import chromosome_kinds, strata
from hetreg.genetics.background import Background, choose_background, lined_up

REFITS, REFIT_COVARIATES = 1000, 20
"""By default this many variants are refitted, and fewer by the square of the covariates beyond this many."""


@dataclass
class _Trait:
    name: str
    rows: Integers
    values: Floats
    covariates: Floats
    account: Account


@overload
def scan(panel: Genotypes, y: list[str] | tuple[str, ...], quantile: Any = (), **options: Any) -> Scans: ...
@overload
def scan(panel: Genotypes, y: Any, quantile: Any = (), **options: Any) -> Scan: ...
def scan(  # type: ignore[misc]
    panel: Genotypes,
    y: Any,
    quantile: Any = (),
    mixed_model: bool | str = "auto",
    *,
    background: Genotypes | None = None,
    condition: Any = (),
    inverse_normal: bool = False,
    refits: int | None = None,
    missing: str = "error",
    executor: Any = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Scan | Scans:
    """Test each variant for the mean and for quantiles, adjusted for the panel's covariates and for relatives.

    Parameters
    ----------
    y
        A trait's name or values. A list of names gives a `Scans`, from one pass over the genotypes.
    quantile
        Levels to test beside the mean.
    mixed_model
        "auto" uses one wherever the genome allows it and the trait shows a polygenic or family component. With False
        the mean test is that of `plink2 --glm`.
    background
        Other genotypes of the same samples for the polygenic term, as for imputed data or a single chromosome.
    condition
        Variants to adjust for.
    inverse_normal
        Replace the trait by the normal quantiles of its ranks.
    refits
        The most variants whose quantile effects are fitted exactly; by default 1,000, or fewer with many covariates.
    missing
        For missing covariates: "error", "drop" the samples, or "impute" the mean.
    executor
        A `concurrent.futures` executor or a Dask client, to spread blocks of variants over.
    """
    levels = quantile_levels(quantile) if np.size(quantile) else []
    if not isinstance(panel, Genotypes):
        raise InputError(
            f"this needs the genotypes that read_genotypes or read_plink gives, not {type(panel).__name__}"
        )
    if refits is not None and (not isinstance(refits, Integral) or refits < 0):
        raise InputError(f"refits must be a whole number from 0 up, not {refits!r}")
    several = isinstance(y, list | tuple) and len(y) > 0 and all(isinstance(name, str) for name in y)
    conditioned = _conditioned(panel, background, condition)
    traits = [
        _trait(panel, each, conditioned, inverse_normal, missing) for each in (dict.fromkeys(y) if several else [y])
    ]
    choice, kinds = choose_background(panel, background, mixed_model, n_jobs), chromosome_kinds(panel)
    nulls = _null_models(panel, traits, set(np.unique(kinds).tolist()), levels, choice.background, n_jobs, progress)
    groups = np.full(len(kinds), -1) if choice.background is None else choice.background.groups_of(panel.variants)
    bare = replace(panel, covariates=(), samples=panel.samples["FID", "IID"], genome=None)
    job = blocks.Job(bare, nulls, kinds, groups, n_jobs)
    settings = {"quantile": levels, "mixed_model": mixed_model, "covariates": list(panel.covariates)}
    settings |= {"condition": list(conditioned), "inverse_normal": bool(inverse_normal)}
    scans = Scans()
    for number, results in enumerate(blocks.test_all(job, len(traits), len(levels), executor, progress)):
        trait, own = traits[number], [(null, null.traits.index(number)) for null in nulls if number in null.traits]
        most = (
            int(REFITS * min(1, REFIT_COVARIATES / max(trait.covariates.shape[1], 1)) ** 2)
            if refits is None
            else refits
        )
        for null, slot in own:
            blocks.refine(job, null, slot, results, choice.background, most, progress)
        fitted = own[0][0].model.heritabilities()[own[0][1]] if own else None
        adjustment = choice.adjustment(fitted, panel[trait.rows], trait.covariates, n_jobs)
        table = panel.variants.hstack(_columns(results, levels, as_plink=not mixed_model))
        _note_untested(results, trait.account)
        tests = ["p_mean", *(f"p_q{level:g}" for level in levels)]
        inflation = {test: _inflation(table[test]) for test in tests}
        scans[trait.name] = Scan(
            table, inflation, trait.name, trait.account, levels, adjustment, settings, panel[trait.rows]
        )
    return scans if several else scans[traits[0].name]


def _conditioned(panel: Genotypes, other: Genotypes | None, names: Any) -> dict[str, Floats]:
    """The dosages of the variants to adjust for, from the panel or else from the background."""
    names = [names] if isinstance(names, str) else list(names)
    panel, found = panel.unrestricted(), dict[str, Floats]()
    for source in (panel, other) if names else ():
        if isinstance(source, Genotypes) and (wanted := source.variants["name"].is_in(names)).any():
            chosen = (source if source is panel else lined_up(source, panel)).keep_variants(wanted)
            found = dict(zip(chosen.variants["name"], chosen.to_numpy().T, strict=True)) | found
    require_columns(names, [*found, *panel.variants["name"][:5000]] if names else [], option("condition").rstrip("="))
    return {name: found[name] for name in names}


def _trait(panel: Genotypes, y: Any, conditioned: dict[str, Floats], inverse_normal: bool, missing: str) -> _Trait:
    data = prepare(panel.at_variants(np.empty(0, np.int64)), y, missing=missing, sparse=True)
    given, values = data.X.take_terms(slice(None)), data.response
    require_independent(given, data.schema.terms)
    if not np.ptp(values):
        raise InputError(f"{data.response_name!r} is the same for every sample, so there is nothing to test")
    dosages = [np.ma.masked_invalid(column[data.rows]) for column in conditioned.values()]
    covariates = np.column_stack([given.dense(), *((column - column.mean()).filled(0) for column in dosages)])
    if conditioned:
        data.account.notes.append(f"Conditioned on {listing(conditioned, 10)}.")
    if inverse_normal:
        shares = (pl.Series(values).rank("average").to_numpy() - 0.5) / len(values)
        values = np.array([NormalDist().inv_cdf(share) for share in shares])
        data.account.notes.append(
            "The trait was replaced by the normal quantiles of its ranks; effects are in those units."
        )
    return _Trait(data.response_name, data.rows, values, covariates, data.account)


def _null_models(
    panel: Genotypes,
    traits: list[_Trait],
    kinds: set[int],
    levels: list[float],
    background: Background | None,
    n_jobs: int | None,
    progress: bool,
) -> list[blocks.Null]:
    """Traits that have the same samples share a model, and with it the covariates' products."""
    alike: dict[bytes, list[int]] = {}
    for number, trait in enumerate(traits):
        alike.setdefault(trait.rows.tobytes(), []).append(number)
    nulls = []
    for numbers in alike.values():
        first, notes = traits[numbers[0]], list[str]()
        for stratum in strata(panel.samples[first.rows], kinds, first.covariates, notes):
            rows, values = (
                first.rows[stratum.samples],
                {number: traits[number].values[stratum.samples] for number in numbers},
            )
            varying = [number for number in numbers if np.ptp(values[number])]
            if varying and len(rows) > stratum.covariates.shape[1] + 2:
                responses, among = (
                    np.column_stack([values[number] for number in varying]),
                    background and background.of_rows(rows),
                )
                with running(n_jobs, progress) as run:
                    model = _core.scan_fit_null(stratum.covariates, responses, levels, among, run)
                nulls.append(blocks.Null(model, varying, stratum.kinds, rows))
        for number in numbers:
            traits[number].account.notes += notes
    return nulls


def _columns(results: blocks.Columns, levels: list[float], as_plink: bool) -> pl.DataFrame:
    effects, errors, p_values = results["effects"].T, results["std_errors"].T, results["p_values"].T
    columns = {"n": results["samples"].astype(np.int64), "frequency": results["frequencies"]}
    columns |= {"beta": effects[0], "std_error": errors[0], "p_mean": results["student_p"] if as_plink else p_values[0]}
    for k, level in enumerate(levels, 1):
        columns |= {f"beta_q{level:g}": effects[k], f"std_error_q{level:g}": errors[k], f"p_q{level:g}": p_values[k]}
    if levels:
        columns |= {"refitted": results["refitted"], "p_combined": results["combined_p"]}
    if len(levels) > 1:
        columns["p_heterogeneity"] = results["heterogeneity_p"]
    return pl.DataFrame(columns | {"p_value": results["overall_p"]}, nan_to_null=True)


def _note_untested(results: blocks.Columns, account: Account) -> None:
    constant = np.isnan(results["effects"][:, 0])
    for untested, reason in (
        (constant, "did not vary beyond the covariates"),
        (results["too_rare"] & ~constant, "had fewer than five copies of the rarer allele"),
    ):
        if untested.any():
            account.notes.append(f"{counted(untested.sum(), 'variant')} {reason}: no test.")


def _inflation(p_values: pl.Series) -> float:
    median = np.median(p_values.drop_nulls().to_numpy()) if p_values.count() else 0.5
    return (NormalDist().inv_cdf(float(median) / 2) / NormalDist().inv_cdf(0.25)) ** 2
