"""A multi-source fit in words."""

from __future__ import annotations

import numpy as np

from hetreg.errors import counted, listing
from hetreg.models.multisource.result import MultiSourceFit, QuantileFit, Result, source_labels
from hetreg.serving.schema import Schema

MOST_NAMED = 6


def _target(at: QuantileFit, response: str) -> str:
    return f"the {'median' if at.quantile == 0.5 else f'{at.quantile:g} quantile'} of {response}"


def _named(schema: Schema, result: Result, at: QuantileFit, effects: list[int]) -> str:
    """The clearest effects with their estimates, and a count of the rest."""
    shown = sorted(effects, key=lambda effect: at.errors[effect] / (abs(at.estimates[effect]) or 1))[:MOST_NAMED]
    names = result.effect_names(schema, shown)
    text = ", ".join(f"{name} ({at.estimates[effect]:+.3g})" for name, effect in zip(names, shown, strict=True))
    return text + (f" and {len(effects) - len(shown):,} more" if len(effects) > len(shown) else "")


def finding(fit: MultiSourceFit) -> str:
    schema, result = fit.scorer.schema, fit.result
    sentences, sources = [], counted(len(result.source_rows), "source")
    for at in result.fits:
        shared = [effect for effect in at.active if effect < len(result.shared)]
        candidates, target = counted(len(result.shared), "candidate"), _target(at, fit.response)
        if shared:
            verb = "has" if len(shared) == 1 else "have"
            sentences.append(
                f"{len(shared):,} of {candidates} {verb} an effect on {target} that is shared across {sources}: "
                f"{_named(schema, result, at, shared)}."
            )
        else:
            sentences.append(f"Among {candidates}, none has a clear effect on {target} shared across {sources}.")
        if specific := at.active[len(shared) :]:
            sentences.append(f"Within single sources: {_named(schema, result, at, specific)}.")
        if at.deviant_sources.any():
            deviant = np.array(source_labels(schema))[at.deviant_sources]
            sentences.append(f"The shared effects do not hold equally in {listing(deviant)}.")
    return " ".join(sentences)


def details(fit: MultiSourceFit) -> list[str]:
    schema, result, corrected = fit.scorer.schema, fit.result, fit.settings["correction"]
    sizes = [f"{label} ({rows:,})" for label, rows in zip(source_labels(schema), result.source_rows, strict=True)]
    rest = f" and {len(sizes) - 8:,} more" if len(sizes) > 8 else ""
    lines = [f"Sources in {schema.labels[0]!r}, with their rows: {', '.join(sizes[:8])}{rest}."]
    if len(result.specific):
        fate = "selected source by source" if result.select_specific else "always in the model"
        lines.append(f"One effect in each source, {fate}: {listing(schema.terms[term] for term in result.specific)}.")
    for at in result.fits:
        method = f"The mean-field fit ({counted(len(at.elbo), 'sweep')})" if len(at.elbo) else "The search"
        own = [
            f"{method} {'converged' if at.converged else 'reached its limit WITHOUT converging'}; "
            f"the estimates are {'' if corrected else 'not '}corrected."
        ]
        if at.alternatives:
            selected = list(dict.fromkeys(pair.selected for pair in at.alternatives))
            for effect, name in zip(selected[:MOST_NAMED], result.effect_names(schema, selected), strict=False):
                others = result.effect_names(
                    schema, [pair.effect for pair in at.alternatives if pair.selected == effect]
                )
                own.append(f"The data cannot tell {name!r} from {listing(others)}; they share its probability.")
        if at.wide_spike:
            own.append(
                "The unselected columns together carry signal, too weak to pin on any one. "
                "Predictions give each a small weight; the table of effects shows the sparse fit."
            )
        own.append(f"{counted(at.flagged_rows, 'row')} flagged as influential; none was removed.")
        lines += [f"Quantile {at.quantile:g}: {line[0].lower()}{line[1:]}" for line in own] if result.several else own
    return lines
