"""Sources that the pooled effects do not suit: in other units, constant, or beyond a detection limit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hetreg import _core
from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.data.inputs import Dataset
from hetreg.errors import listing
from hetreg.models.multisource.options import Settings, source_codes
from hetreg.models.multisource.result import source_labels

Solve = Callable[[Settings, Flags | None], list["_core.CohortFit"]]
"""The core's answers for some settings, in which the flagged sources have no say."""


@dataclass(frozen=True)
class OwnFit:
    """A fit in which some `sources` share no effect, and which therefore predicts in them."""

    sources: Flags
    terms: Integers
    intercepts: Floats
    slopes: Floats
    """All sources × `terms`."""


def compared(settings: Settings, answer: _core.CohortFit) -> Integers:
    """The shared effects in the model, which are the columns of the sources' own estimates."""
    kept = np.flatnonzero(answer["estimable"][: settings.unpenalized])
    return np.union1d(kept, [effect for effect in answer["active"] if effect < len(settings.shared)]).astype(np.int64)


def in_one_unit(
    data: Dataset, settings: Settings, solve: Solve
) -> tuple[list[_core.CohortFit], Flags, list[OwnFit | None]]:
    """The answers, the sources that were left out of them, and for each quantile what predicts in the odd sources.

    Sources in other units are left out if most are not. Otherwise nothing says which units are meant, and the effects
    that depend on that have no pooled estimate.
    """
    answers = solve(settings, None)
    odd = np.any([(answer["source_units"] != 1).any(axis=1) for answer in answers], axis=0)
    shown = np.any([np.isfinite(answer["source_estimates"]).any(axis=1) for answer in answers], axis=0)
    left_out = odd & (2 * odd.sum() < shown.sum())
    if odd.any():
        _note_units(data, settings, answers, odd, left_out.any())
    if left_out.any():
        answers = solve(settings, left_out)
    is_split = odd.any() and not left_out.any()
    owns, light, hidden = list[OwnFit | None](), np.zeros_like(odd), np.zeros_like(odd)
    for quantile, answer in zip(settings.quantiles, answers, strict=True):
        unused = _unused(data, answer)
        own_light = answer["unsuited"] & ~unused & (len(compared(settings, answer)) > 0)
        apart = (odd | own_light | is_split) & (not answer["beyond_limit"])
        answer["source_weights"][unused] = 0
        owns.append(_set_apart(data, settings, quantile, answer, apart, solve) if apart.any() else None)
        if is_split:
            _withhold_pooled(settings, answer, answers)
            answer["predictive"] = None
        answer["scales"][unused & ~apart] = np.nan
        light, hidden = light | own_light, hidden | unused & ~apart
    _note_sources(data, light & (not is_split), hidden)
    return answers, left_out, owns


def _unused(data: Dataset, answer: _core.CohortFit) -> Flags:
    """The sources of which the core kept only the one row that holds their intercept."""
    codes = source_codes(data)
    return np.asarray((np.bincount(codes, np.isfinite(answer["fitted_sds"])) == 1) & (np.bincount(codes) > 1))


def _set_apart(
    data: Dataset, settings: Settings, quantile: float, answer: _core.CohortFit, sources: Flags, solve: Solve
) -> OwnFit:
    """Put what some `sources` show on their own in the place of what the pooled effects made of them."""
    count, shared = len(settings.shared), settings.shared[compared(settings, answer)]
    specific = settings.specific
    if settings.select_specific:
        specific = specific[[(effect - count) % len(specific) for effect in answer["active"] if effect >= count]]
    terms = np.unique(np.concatenate([shared, specific, settings.shared[answer["confounders"]]]))
    alone = replace(settings, shared=terms[:0], unpenalized=0, specific=terms, select_specific=False)
    (own,) = solve(replace(alone, quantiles=[quantile], hyperparameters=None, correction=True), None)

    def of(values: np.ndarray, wanted: Integers) -> np.ndarray:
        return values.reshape(len(sources), len(terms))[sources][:, np.searchsorted(terms, wanted)]

    if not settings.select_specific:
        for key in ("estimates", "errors", "degrees_of_freedom", "estimable"):
            answer[key][count:].reshape(len(sources), len(specific))[sources] = of(own[key], specific)
    unused = (answer["source_weights"] == 0)[:, None]
    estimates = np.where(own["estimable"], own["estimates"], np.nan)
    for target, values in (
        (answer["source_estimates"], estimates),
        (answer["source_errors"], own["errors"]),
        (answer["source_degrees"], own["degrees_of_freedom"]),
    ):
        target[sources] = np.where(unused[sources], of(values, shared), target[sources])
    rows = sources[source_codes(data)]
    for by_row in ("fitted", "fitted_sds", "case_influence"):
        answer[by_row][rows] = own[by_row][rows]
    answer["intercepts"][sources], answer["scales"][sources] = own["intercepts"][sources], own["scales"][sources]
    return OwnFit(sources, terms, own["intercepts"], own["estimates"].reshape(len(sources), len(terms)))


def _withhold_pooled(settings: Settings, answer: _core.CohortFit, answers: list[_core.CohortFit]) -> None:
    """Units are the same at every quantile, whichever showed them."""
    effects = np.concatenate([compared(settings, other)[(other["source_units"] != 1).any(axis=0)] for other in answers])
    answer["if_added"][np.intersect1d(effects, compared(settings, answer))] = np.nan


def _note_units(data: Dataset, settings: Settings, answers: list[_core.CohortFit], odd: Flags, are_few: bool) -> None:
    answer = max(answers, key=lambda answer: abs(np.log(answer["source_units"])).max(initial=0))
    units, labels = answer["source_units"], np.array(source_labels(data.schema))
    source, column = np.unravel_index(abs(np.log(units)).argmax(), units.shape)
    term, ratio = data.schema.terms[settings.shared[compared(settings, answer)[column]]], units[source, column]
    factor = f"{float(f'{max(ratio, 1 / ratio):.2g}'):,g} times {'larger' if ratio > 1 else 'smaller'}"
    fate = "those rows were fitted on their own" if are_few else "there is no pooled effect"
    data.account.cautions.append(
        f"{listing(labels[odd])} may be in other units than {listing(labels[~odd])}: the spreads make the effect of "
        f"{term!r} {factor} in {str(labels[source])!r}, so {fate}; convert the response or the column."
    )


def _note_sources(data: Dataset, light: Flags, hidden: Flags) -> None:
    labels = np.array(source_labels(data.schema))
    if light.any():
        data.account.cautions.append(
            f"The response varies too little in {listing(labels[light])} for the effects in the other sources, "
            "so those rows had little say and were fitted on their own; check the values and their units."
        )
    if hidden.any():
        data.account.cautions.append(
            f"In {listing(labels[hidden])} the fit lies beyond the detection limit in every row, "
            "so those rows show neither an effect nor an intercept."
        )
