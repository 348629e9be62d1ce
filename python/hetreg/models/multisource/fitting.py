"""The call of the core, and its answers as a result."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from hetreg import _core
from hetreg._util.arrays import Flags, Floats, Integers
from hetreg._util.runtime import Run
from hetreg.data import cautions
from hetreg.data.inputs import Dataset
from hetreg.errors import counted, listing, option
from hetreg.models import wald
from hetreg.models.multisource import comparisons, odd_sources
from hetreg.models.multisource.options import Settings, source_codes
from hetreg.models.multisource.result import (
    ERROR_RATE,
    MEASURES,
    Alternative,
    Cases,
    QuantileCases,
    QuantileFit,
    Result,
    above_benchmark,
    source_labels,
)
from hetreg.serving.scorer import Weights

LEAST_CLEARLY_SEEN = 0.4
"""The share of a fit's rows that must lie two errors inside the detection limits. With fewer, chance has chosen the
rows, and by simulation intervals cover 75 to 90%."""


@dataclass(frozen=True)
class Rows:
    """What the core is told of each row."""

    response: Floats
    sources: Integers
    clusters: Integers | None
    weights: Floats | None
    used: Integers


def fit(data: Dataset, settings: Settings, several: bool, pool: bool, run: Run) -> tuple[Result, Weights, Cases]:
    """`several` gives the results an axis of quantiles, and `pool` gives the weights a row for unseen sources."""
    sources = source_codes(data)

    def solve(settings: Settings, left_out: Flags | None) -> list[_core.CohortFit]:
        used = np.ones(len(sources), bool)
        if left_out is not None and left_out.any():
            used = ~left_out[sources]
            used[np.unique(sources, return_index=True)[1]] = True  # the core wants a row of every source
        rows = Rows(data.response, sources, data.clusters, data.weights, np.flatnonzero(used))
        return [_vetted(data, settings, answer) for answer in _core.multisource_fit(data.X, rows, settings, run)]

    answers, left_out, owns = odd_sources.in_one_unit(data, settings, solve)
    far = cautions.far_rows(data)
    cases = [_cases(data, answer, far) for answer in answers]
    levels = map(partial(comparisons.of_levels, data, settings), settings.quantiles, answers)
    fits = list(map(_quantile_fit, settings.quantiles, answers, cases, levels))
    result = Result(
        shared=settings.shared,
        unpenalized=settings.unpenalized,
        sds=np.max([answer["sds"] for answer in answers], axis=0),
        specific=settings.specific,
        select_specific=settings.select_specific,
        source_rows=np.bincount(sources),
        several=several,
        fits=fits,
        comparison=comparisons.across_quantiles(data, settings, fits, partial(solve, left_out=left_out)),
    )
    seen = [(at, answer) for at, answer in zip(fits, answers, strict=True) if not answer["beyond_limit"]]
    if seen:
        _note_gaps(data, result, seen[0][0])
    if hidden := [f"{at.quantile:g}" for at, answer in zip(fits, answers, strict=True) if answer["beyond_limit"]]:
        data.account.cautions.append(
            f"At the quantile {', '.join(hidden)} the fit lies beyond the detection limit in every row, so no effect "
            "can be estimated there; fit a quantile further from the limit."
        )
    if grazing := [f"{at.quantile:g}" for at, answer in seen if _grazes_limit(data, answer)]:
        data.account.cautions.append(
            f"At the quantile {', '.join(grazing)} the fit barely clears the detection limit, so its effects are "
            "rough and have no intervals; fit a quantile further from the limit."
        )
    if unsized := sorted({effect for _, answer in seen for effect in _hidden(data, answer).tolist()}):
        names = listing(result.effect_names(data.schema, unsized))
        data.account.cautions.append(f"The detection limit hides how large the effect of {names} is; do not quote it.")
    _note_few_clusters(data, len(result.always_kept) - int(result.always_kept.sum()))
    cautions.note_ties(data, {at.quantile: answer["ties"] for at, answer in seen})
    return (
        result,
        _weights(data, result, answers, owns, pool),
        Cases(data.rows, data.account.rows_given, sources, cases),
    )


def _vetted(data: Dataset, settings: Settings, answer: _core.CohortFit) -> _core.CohortFit:
    """The core's answer, less the tests and intervals that a detection limit makes void."""
    if answer["beyond_limit"]:
        return _without_effects(answer)
    if _grazes_limit(data, answer):
        answer["degrees_of_freedom"][:] = answer["source_degrees"][:] = 0
        answer["p_heterogeneity"][:] = answer["source_influence"][:, MEASURES.index("p_nominal")] = np.nan
    if len(hidden := _hidden(data, answer)):
        if not settings.effects_only:
            columns = np.isin(odd_sources.compared(settings, answer), hidden)
            answer["p_heterogeneity"][columns] = answer["source_estimates"][:, columns] = np.nan
        answer["degrees_of_freedom"][hidden] = 0
    return answer


def _grazes_limit(data: Dataset, answer: _core.CohortFit) -> bool:
    """Whether nearly all the rows that the fit rests on could as well lie beyond a detection limit."""
    if not np.isin(data.response, data.limits).any():
        return False
    depths = np.minimum(answer["fitted"] - data.limits[0], data.limits[1] - answer["fitted"])
    sds = answer["fitted_sds"]
    return bool(np.sum(depths > 2 * sds) < LEAST_CLEARLY_SEEN * np.isfinite(sds).sum())


def _hidden(data: Dataset, answer: _core.CohortFit) -> Integers:
    """The shared effects whose size a detection limit leaves open: their error passes the response's own spread."""
    errors = answer["errors"][: len(answer["sds"])] * answer["sds"]
    return np.flatnonzero((errors > np.std(data.response)) & np.isfinite(data.limits).any())


def _without_effects(answer: _core.CohortFit) -> _core.CohortFit:
    """A fit that lies on a detection limit still predicts that, but shows nothing of any effect."""
    none, blank = answer["source_estimates"][:, :0], answer.copy()
    blank["estimable"], blank["degrees_of_freedom"] = (
        np.zeros_like(answer["estimable"]),
        np.zeros_like(answer["errors"]),
    )
    blank["active"], blank["alternatives"], blank["confounders"] = [], [], []
    blank["source_estimates"] = blank["source_errors"] = blank["source_degrees"] = blank["source_units"] = none
    blank["p_heterogeneity"], blank["prior_influence"] = none[0], answer["prior_influence"][:0]
    blank["source_influence"] = np.full_like(answer["source_influence"], np.nan)
    return blank


def _cases(data: Dataset, answer: _core.CohortFit, far: Flags) -> QuantileCases:
    residuals, measures = data.response - np.clip(answer["fitted"], *data.limits), answer["case_influence"]
    return QuantileCases(residuals, answer["fitted_sds"], measures, above_benchmark(measures) | far)


def _quantile_fit(quantile: float, answer: _core.CohortFit, cases: QuantileCases, levels: wald.Tests) -> QuantileFit:
    prior = answer["prior_influence"]
    prior[1:] = prior[1:][np.argsort(answer["active"])]
    return QuantileFit(
        quantile=quantile,
        intercepts=np.where(np.isnan(answer["scales"]), np.nan, answer["intercepts"]),
        estimates=np.where(np.isnan(answer["if_added"]), np.nan, answer["estimates"]),
        if_added=answer["if_added"],
        errors=answer["errors"],
        degrees_of_freedom=answer["degrees_of_freedom"],
        probabilities=answer["probabilities"],
        estimable=answer["estimable"],
        active=sorted(answer["active"]),
        confounders=answer["confounders"],
        alternatives=[Alternative(*alternative) for alternative in sorted(answer["alternatives"])],
        scales=answer["scales"],
        source_weights=answer["source_weights"],
        source_estimates=answer["source_estimates"],
        source_errors=answer["source_errors"],
        source_degrees=answer["source_degrees"],
        p_heterogeneity=answer["p_heterogeneity"],
        levels=levels,
        prior_influence=prior,
        source_influence=answer["source_influence"],
        elbo=answer["elbo"],
        flagged_rows=int(cases.flagged.sum()),
        tied=answer["ties"][0] > 0,
        ridge=answer["predictive"] is not None,
        converged=answer["converged"],
    )


def _weights(
    data: Dataset, result: Result, answers: list[_core.CohortFit], owns: list[odd_sources.OwnFit | None], pool: bool
) -> Weights:
    """What predicts: the fit under the ridge where there is one, else the sparse fit; in an odd source, its own."""
    fits = [answer["predictive"] or (answer["intercepts"], answer["estimates"]) for answer in answers]
    count, terms = len(result.source_rows), result.specific
    slopes = np.zeros((len(data.schema.terms), len(answers)))
    slopes[result.shared] = np.transpose([result.split(effects)[0] for _, effects in fits])
    if any(owns):
        further = np.concatenate([np.flatnonzero(slopes.any(axis=1)), *(own.terms for own in owns if own)])
        terms = np.concatenate([terms, np.setdiff1d(further, terms)])
    intercepts, group_slopes = np.zeros((count + 1, len(fits))), np.zeros((count + 1, len(terms), len(fits)))
    for output, (answer, (levels, effects), own) in enumerate(zip(answers, fits, owns, strict=True)):
        intercepts[:, output] = np.append(levels, answer["unseen"][0])
        group_slopes[:, : len(result.specific), output] = np.vstack([result.split(effects)[1], answer["unseen"][1]])
        if own:
            apart, totals = np.flatnonzero(own.sources), np.zeros((own.sources.sum(), len(slopes)))
            totals[:, own.terms] = own.slopes[apart]
            intercepts[apart, output] = own.intercepts[apart]
            group_slopes[apart, :, output] = (totals - slopes[:, output])[:, terms]
    return Weights.from_dense(
        intercepts[: count + pool],
        slopes,
        group=data.schema.labels[0],
        group_slopes=group_slopes[: count + pool],
        group_terms=terms,
        quantiles=[at.quantile for at in result.fits] if result.several else None,
    )


def _note_few_clusters(data: Dataset, candidates: int) -> None:
    """A squared score never exceeds the number of clusters, and needs about Bonferroni's bound to be selected."""
    if data.clusters is None or not candidates:
        return
    if (count := int(data.clusters.max()) + 1) < 2 * (2 * math.log(candidates / ERROR_RATE)):
        data.account.cautions.append(
            f"With only {count:,} clusters, even a strong effect can go unselected; "
            f"to test a column, list it in {option('unpenalized')}."
        )


def _note_gaps(data: Dataset, result: Result, at: QuantileFit) -> None:
    """Account for the effects that the rows cannot show."""
    schema, account = data.schema, data.account
    shared, specific = result.split(at.estimable)
    cause = "constant within every source"
    if len(result.specific) and not result.select_specific:
        cause += " or explained by the specific columns"
    account.note_columns([schema.terms[t] for t in result.shared[~shared]], f"{cause}, so without an estimate")
    if gaps := (len(result.shared) + np.flatnonzero(~specific & np.isfinite(at.scales)[:, None])).tolist():
        account.notes.append(
            f"{counted(len(gaps), 'specific effect')} without an estimate, as the column is constant in that source "
            f"or explained by the others there: {listing(result.effect_names(schema, gaps))}."
        )
    own = 1 + (0 if result.select_specific else specific.sum(axis=1))
    if small := [source_labels(schema)[source] for source in np.flatnonzero(result.source_rows <= own)]:
        account.notes.append(
            f"{counted(len(small), 'source')} with no more rows than effects of its own, "
            f"so with no say in the shared effects: {listing(small)}."
        )
