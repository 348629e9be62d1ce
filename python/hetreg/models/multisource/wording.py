"""A multi-source fit in words."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from hetreg._util.arrays import Flags
from hetreg.errors import counted, listing
from hetreg.models.multisource.result import ERROR_RATE, MultiSourceFit, QuantileFit, by_clearness, source_labels

MOST_NAMED = 6


def _clearest(at: QuantileFit, effects: Sequence[int]) -> list[int]:
    return sorted(effects, key=at.vagueness)[:MOST_NAMED]


def _listed(parts: list[str], count: int) -> str:
    return ", ".join(parts) + (f" and {count - len(parts):,} more" if count > len(parts) else "")


def _named(fit: MultiSourceFit, at: QuantileFit, effects: Sequence[int]) -> str:
    """The clearest effects with their estimates, and a count of the rest."""
    names = fit.result.effect_names(fit.scorer.schema, shown := _clearest(at, effects))
    return _listed([f"{name} ({at.estimates[e]:+.3g})" for name, e in zip(names, shown, strict=True)], len(effects))


def _ranges(fit: MultiSourceFit, at: QuantileFit, effects: Sequence[int]) -> str:
    """The same for effects that differ between sources, with the estimates of the two that lie most clearly apart."""
    labels, parts = source_labels(fit.scorer.schema), []
    for effect in _clearest(at, effects):
        column = np.searchsorted(fit.result.compared(at), effect)
        own, errors = (
            np.where(at.source_weights > 0, at.source_estimates[:, column], np.nan),
            at.source_errors[:, column],
        )
        low = np.nanargmin(own + 2 * errors)
        high = np.nan_to_num(np.where(np.arange(len(own)) == low, np.nan, own - 2 * errors), nan=-np.inf).argmax()
        (name,) = fit.result.effect_names(fit.scorer.schema, [effect])
        parts.append(f"{name} ({own[low]:+.3g} in {labels[low]}, {own[high]:+.3g} in {labels[high]})")
    return _listed(parts, len(effects))


def _target(fit: MultiSourceFit, at: QuantileFit) -> str:
    return f"the {'median' if at.quantile == 0.5 else f'{at.quantile:g} quantile'} of {fit.response}"


def _is_uneven(at: QuantileFit) -> Flags:
    """Which of the shared effects in the model differ between sources, after Bonferroni's correction."""
    return at.p_heterogeneity < ERROR_RATE / max(len(at.p_heterogeneity), 1)


def _is_replicated(at: QuantileFit) -> Flags:
    """Which of those effects also show without the source that shows them best, in a one-sided test."""
    if not at.source_errors.size:
        return np.zeros(0, bool)
    known = (at.source_errors > 0) & (at.source_weights > 0)[:, None]
    z_scores = np.where(known, at.source_estimates / np.where(known, at.source_errors, 1), 0)
    weights = np.where(known, np.min(np.where(known, at.source_errors, np.inf), axis=0), 0)
    weights /= np.where(known, at.source_errors, 1)
    z_scores *= np.sign(np.sum(z_scores * weights, axis=0))
    weights[np.argmax(z_scores, axis=0), np.arange(z_scores.shape[1])] = 0
    return np.asarray(
        np.sum(z_scores * weights, axis=0) > NormalDist().inv_cdf(1 - ERROR_RATE) * np.linalg.norm(weights, axis=0)
    )


def _unpenalised(fit: MultiSourceFit, at: QuantileFit) -> str:
    result, compared = fit.result, fit.result.compared(at)
    if not len(kept := compared[compared < result.unpenalized]):
        return ""
    estimates, (lower, upper), parts = result.reported(at), result.intervals(at, 0.95), []
    for name, effect in zip(result.effect_names(fit.scorer.schema, kept[:MOST_NAMED]), kept, strict=False):
        bounds = f"{lower[effect]:+.3g} to {upper[effect]:+.3g}" if np.isfinite(lower[effect]) else "no interval"
        is_pooled = np.isfinite(estimates[effect])
        parts.append(f"{name} {estimates[effect]:+.3g} ({bounds})" if is_pooled else _ranges(fit, at, [effect]))
    differing = kept[_is_uneven(at)[: len(kept)] & np.isfinite(estimates[kept])].tolist()
    but = f"; the sources differ in {_ranges(fit, at, differing)}" if differing else ""
    if at.confounders:
        unadjusted = ", ".join(f"{estimate:+.3g}" for estimate in at.estimates[kept[:MOST_NAMED]])
        otherwise = f" (otherwise {unadjusted})" if np.isfinite(at.estimates[kept]).all() else ""
        confounders = listing(result.effect_names(fit.scorer.schema, at.confounders))
        but = f", adjusted for {confounders}{otherwise}{but}"
    return f"Unpenalised effects on {_target(fit, at)}, with 95% intervals: {_listed(parts, len(kept))}{but}."


def _selected(fit: MultiSourceFit, at: QuantileFit) -> str:
    result, compared, clauses = fit.result, fit.result.compared(at), list[str]()
    sources, candidates = counted(len(result.source_rows), "source"), len(result.shared) - result.unpenalized
    uneven = _is_uneven(at) | np.isnan(at.estimates[compared])
    untested = np.isnan(at.p_heterogeneity) & ~uneven
    even, is_selected = ~uneven & ~untested, compared >= result.unpenalized
    shared = even & _is_replicated(at)
    showing = np.isfinite(at.source_estimates[:, shared & is_selected]).all(axis=1) & (at.source_weights > 0)
    for chosen, kind, describe in (
        (shared, f"that is shared across {sources if showing.all() else 'the sources that can show it'}", _named),
        (even & ~shared, "that no second source confirms or refutes", _named),
        (uneven, "that differs between sources", _ranges),
        (untested, "that could not be compared between sources", _named),
    ):
        if effects := compared[chosen & is_selected].tolist():
            verb = "has" if len(effects) == 1 else "have"
            first = f"of {counted(candidates, 'candidate')} {verb} an effect on {_target(fit, at)}"
            clauses.append(
                f"{len(effects):,} {f'{verb} one' if clauses else first} {kind}: {describe(fit, at, effects)}"
            )
    if not clauses and (candidates or not len(compared)):
        among = counted(candidates, "candidate")
        clauses.append(f"among {among}, none has a clear effect on {_target(fit, at)} shared across {sources}")
    if specific := [effect for effect in at.active if effect >= len(result.shared)]:
        clauses.append(f"within single sources: {_named(fit, at, specific)}")
    return _sentence(clauses)


def _sentence(clauses: list[str]) -> str:
    text = "; ".join(clauses)
    return text and f"{text[0].upper()}{text[1:]}."


def _other_quantiles(fit: MultiSourceFit, middle: QuantileFit) -> str:
    """What the other quantiles add to the `middle` one, and which effects differ across them."""
    result = fit.result
    further = {effect: at for effect, at in by_clearness(result.fits).items() if effect not in middle.active}
    shown = list(further)[:MOST_NAMED]
    parts = [
        f"{name} ({further[effect].estimates[effect]:+.3g} at {further[effect].quantile:g})"
        for name, effect in zip(result.effect_names(fit.scorer.schema, shown), shown, strict=True)
    ]
    others = "other quantile adds" if len(result.fits) == 2 else f"{len(result.fits) - 1:,} other quantiles add"
    tests = [text[0].lower() + text[1:-1] for text in (result.comparison.finding() if result.comparison else [])]
    return _sentence([f"the {others} {_listed(parts, len(further)) or 'no further effect'}", *tests])


def finding(fit: MultiSourceFit) -> str:
    """The quantile nearest the median, what the others add to it, and what may make the fit mislead."""
    middle = min(fit.result.fits, key=lambda at: (not at.estimable.any(), abs(at.quantile - 0.5)))
    others = _other_quantiles(fit, middle) if len(fit.result.fits) > 1 else ""
    sentences = [_unpenalised(fit, middle), _selected(fit, middle), others, *fit.account.cautions]
    return " ".join(filter(None, sentences))


def details(fit: MultiSourceFit) -> list[str]:
    schema, result = fit.scorer.schema, fit.result
    sizes = [f"{label} ({rows:,})" for label, rows in zip(source_labels(schema), result.source_rows, strict=True)]
    lines = [f"Sources in {schema.labels[0]!r}, with their rows: {_listed(sizes[:8], len(sizes))}."]
    if len(result.specific):
        fate = "selected source by source" if result.select_specific else "always in the model"
        lines.append(f"One effect in each source, {fate}: {listing(schema.terms[term] for term in result.specific)}.")
    shown = {at.quantile for at in result.shown_fits}
    told = {at.quantile: _details_at(fit, at) for at in result.fits if at.quantile in shown or not at.converged}
    common = [line for line in next(iter(told.values())) if all(line in own for own in told.values())]
    each = ((quantile, line) for quantile, own in told.items() for line in own if line not in common)
    return [*lines, *common, *(f"Quantile {quantile:g}: {line[0].lower()}{line[1:]}" for quantile, line in each)]


def _details_at(fit: MultiSourceFit, at: QuantileFit) -> list[str]:
    schema, result = fit.scorer.schema, fit.result
    method = f"The mean-field fit ({counted(len(at.elbo), 'sweep')})" if len(at.elbo) else "The search"
    lines = [
        f"{method} {'converged' if at.converged else 'reached its limit WITHOUT converging'}; "
        f"the estimates are {'' if fit.settings['correction'] else 'not '}corrected."
    ]
    selected = list(dict.fromkeys(pair.selected for pair in at.alternatives))[:MOST_NAMED]
    for effect, name in zip(selected, result.effect_names(schema, selected), strict=True):
        others = result.effect_names(schema, [pair.effect for pair in at.alternatives if pair.selected == effect])
        lines.append(f"The data cannot tell {name!r} from {listing(others)}; they share its probability.")
    if at.confounders:
        lines.append(
            f"The unpenalised effects are also adjusted for {listing(result.effect_names(schema, at.confounders))}, "
            "unselected but linked to their columns. Leave out any that is a consequence of the exposure."
        )
    if len(deviant := np.array(source_labels(schema))[at.deviant_sources]):
        lines.append(f"Taken together, the shared effects do not hold equally in {listing(deviant)}.")
    if at.tied:
        lines.append(
            "As many responses tie, the exact quantile moves in whole steps or not at all, and an estimate can lie "
            "between them. The intervals take in every step that chance leaves possible."
        )
    if at.ridge:
        lines.append(
            "The unselected columns together carry signal, too weak to pin on any one. "
            "Predictions give each a small weight; the table of effects shows the sparse fit."
        )
    return [*lines, f"{counted(at.flagged_rows, 'row')} flagged as influential; none was removed."]
