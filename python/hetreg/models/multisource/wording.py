"""A multi-source fit in words."""

from __future__ import annotations

import numpy as np

from hetreg.errors import counted, listing
from hetreg.models.multisource.result import QuantileFit, Result, source_labels
from hetreg.serving.schema import Schema

MOST_NAMED = 6


def _target(fit: QuantileFit, response: str) -> str:
    return f"the {'median' if fit.quantile == 0.5 else f'{fit.quantile:g} quantile'} of {response}"


def _named(schema: Schema, result: Result, fit: QuantileFit, effects: list[int]) -> str:
    """The clearest effects with their estimates, and a count of the rest."""
    shown = sorted(effects, key=lambda effect: fit.errors[effect] / (abs(fit.estimates[effect]) or 1))[:MOST_NAMED]
    names = result.effect_names(schema, shown)
    text = ", ".join(f"{name} ({fit.estimates[effect]:+.3g})" for name, effect in zip(names, shown, strict=True))
    return text + (f" and {len(effects) - len(shown):,} more" if len(effects) > len(shown) else "")


def finding(schema: Schema, result: Result, response: str) -> str:
    sentences, sources = [], counted(len(result.source_rows), "source")
    for fit in result.fits:
        shared = [effect for effect in fit.active if effect < len(result.shared)]
        candidates, target = counted(len(result.shared), "candidate"), _target(fit, response)
        if shared:
            verb = "has" if len(shared) == 1 else "have"
            sentences.append(
                f"{len(shared):,} of {candidates} {verb} an effect on {target} that is shared across {sources}: "
                f"{_named(schema, result, fit, shared)}."
            )
        else:
            sentences.append(f"Among {candidates}, none has a clear effect on {target} shared across {sources}.")
        if specific := fit.active[len(shared) :]:
            sentences.append(f"Within single sources: {_named(schema, result, fit, specific)}.")
        if fit.deviant_sources.any():
            deviant = np.array(source_labels(schema))[fit.deviant_sources]
            sentences.append(f"The shared effects do not hold equally in {listing(deviant)}.")
    return " ".join(sentences)


def details(schema: Schema, result: Result, corrected: bool) -> list[str]:
    sizes = [f"{label} ({rows:,})" for label, rows in zip(source_labels(schema), result.source_rows, strict=True)]
    rest = f" and {len(sizes) - 8:,} more" if len(sizes) > 8 else ""
    lines = [f"Sources in {schema.labels[0]!r}, with their rows: {', '.join(sizes[:8])}{rest}."]
    if len(result.specific):
        fate = "selected source by source" if result.select_specific else "always in the model"
        lines.append(f"One effect in each source, {fate}: {listing(schema.terms[term] for term in result.specific)}.")
    for fit in result.fits:
        method = f"The mean-field fit ({counted(len(fit.elbo), 'sweep')})" if len(fit.elbo) else "The search"
        own = [
            f"{method} {'converged' if fit.converged else 'reached its limit WITHOUT converging'}; "
            f"the estimates are {'' if corrected else 'not '}corrected."
        ]
        if fit.alternatives:
            selected = list(dict.fromkeys(pair.selected for pair in fit.alternatives))
            for effect, name in zip(selected[:MOST_NAMED], result.effect_names(schema, selected), strict=False):
                others = result.effect_names(
                    schema, [pair.effect for pair in fit.alternatives if pair.selected == effect]
                )
                own.append(f"The data cannot tell {name!r} from {listing(others)}; they share its probability.")
        if fit.wide_spike:
            own.append(
                "The unselected columns together carry signal, too weak to pin on any one. "
                "Predictions give each a small weight; the table of effects shows the sparse fit."
            )
        own.append(f"{counted(fit.flagged_rows, 'row')} flagged as influential; none was removed.")
        lines += [f"Quantile {fit.quantile:g}: {line[0].lower()}{line[1:]}" for line in own] if result.several else own
    return lines
