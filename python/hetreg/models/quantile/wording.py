"""A quantile fit in words."""

import numpy as np

from hetreg.errors import counted
from hetreg.models import wald
from hetreg.models.quantile import prior_use
from hetreg.models.quantile.result import QuantileFit, converged, free_effects, is_hidden, strongest

NAMED = 3
"""The finding names this many of the strongest effects."""
MOST_SENTENCES = 3
"""The tests across quantiles, which have a table, give way to the rest of the finding."""
MOST_LISTED = 5
"""More quantiles are summed up, and not listed."""


def finding(fit: QuantileFit) -> str:
    sentences, cautions = [*prior_use.score_finding(fit), _selection(fit)], fit.account.cautions
    if term := fit.result.polygenic:
        share = max(term.held_out_r2, 0)
        sentences.append(
            f"With a polygenic term, the {_noun(fit)}s predict {share:.0%} of the variance in held-out rows."
        )
    if fit.result.comparison and len(strongest(fit.result)) and len(sentences) + len(cautions) < MOST_SENTENCES:
        sentences += fit.result.comparison.finding()
    return " ".join([*sentences, *cautions])


def _noun(fit: QuantileFit) -> str:
    return "variant" if fit.scorer.schema.genome else "column"


def _selection(fit: QuantileFit) -> str:
    result, places = fit.result, strongest(fit.result)
    noun, quantiles = _noun(fit), _quantiles(fit)
    opening = f"At quantile{'s' * (len(quantiles) > 1)} {_listed(quantiles)} of {fit.response}"
    if len(quantiles) > MOST_LISTED:
        opening = f"At {len(quantiles):,} quantiles of {fit.response} from {min(quantiles):g} to {max(quantiles):g}"
    if all(is_hidden(fit, number) for number in range(len(quantiles))):
        return f"{opening}, the detection limit hides any effect."
    if not len(places):
        return f"{opening}, {'every effect is 0' if result.rule == 'none' else f'no {noun} stands out from noise'}."
    count, verb = (len(result.unpenalized), "fitted") if result.rule == "none" else (len(places), "selected")
    if result.rule == "none":
        # A large effect may be all noise, so the clearest lead.
        p_values = free_effects(fit, int(np.argmin(abs(np.array(quantiles) - 0.5))))["p_value"]
        at = 1 + np.searchsorted(result.unpenalized, result.terms[places])
        places = places[np.argsort(p_values[at], kind="stable")]
    named = ", ".join(_effect(fit, place) for place in places[:NAMED])
    led = ":" if count == min(len(places), NAMED) else ", led by"
    return f"{opening}, {counted(count, f'{noun} was', f'{noun}s were')} {verb}{led} {named}."


def _quantiles(fit: QuantileFit) -> list[float]:
    return [estimate.quantile for estimate in fit.result.estimates]


def _listed(quantiles: list[float]) -> str:
    *rest, last = (f"{quantile:g}" for quantile in sorted(quantiles))
    return f"{', '.join(rest)} and {last}" if rest else last


def _effect(fit: QuantileFit, place: int) -> str:
    """A term, with its effect at the quantile nearest the median at which it has one."""
    result, genome, quantiles = fit.result, fit.scorer.schema.genome, np.array(_quantiles(fit))
    term, number = result.terms[place], int(np.argmin(abs(quantiles - 0.5) + (result.slopes[place] == 0)))
    name, size = fit.scorer.schema.terms[term], f"{result.slopes[place, number]:+.3g}"
    if genome is not None and term in genome.terms:
        chromosome, position, allele, _ = genome.facts(np.array([term])).row(0)
        where = f" at {position / 1e6:.1f} Mb" if position else ""
        size = f"chromosome {chromosome}{where}, {size} for each {allele}"
    if len(quantiles) > 1:
        size += f" at {quantiles[number]:g}"
    if result.rule == "none":
        at, effects = 1 + np.searchsorted(result.unpenalized, term), free_effects(fit, number)
        if np.isnan(effects["estimate"][at]):
            return f"{name} (hidden by the detection limit)"
        low, high = effects["lower"][at], effects["upper"][at]
        size += ", no interval" if np.isnan(low) else f", 95% interval {low:.3g} to {high:.3g}"
    return f"{name} ({size})"


def _errors(fit: QuantileFit) -> str:
    known = [estimate.inference for estimate in fit.result.estimates if estimate.inference]
    parts = ["Standard errors: Powell's kernel sandwich, with Hall and Sheather's bandwidth."] if known else []
    if any(inference.curves for inference in known):
        parts.append("Intervals and p-values invert a sign score.")
    if any(inference.smoothed is not None for inference in known):
        parts.append("Where responses tie, intervals come from a fit with the ties spread out.")
    if len(known) < len(fit.result.estimates):
        parts.append("Intervals are withheld where the fit is perfect or fewer than ten rows lie beyond a quantile.")
    if any(np.isnan(inference.standard_errors).any() for inference in known):
        parts.append("An effect that too few rows or clusters carry has no interval.")
    return " ".join(parts)


def _fits(fit: QuantileFit) -> list[str]:
    """A line for each quantile, or for a few of many."""
    result, lines = fit.result, []
    for number in sorted(wald.spaced(_quantiles(fit), MOST_LISTED)):
        estimate = result.estimates[number]
        chosen = [] if result.rule == "none" else [f"alpha {estimate.alpha:.4g}"]
        chosen.append(f"duality gap {estimate.duality_gap:.1g}")
        if estimate.shift:
            chosen.append(f"intercept moved by {estimate.shift:+.3g} to suit held-out rows")
        lines.append(f"Quantile {estimate.quantile:g}: {', '.join(chosen)}.")
        if fit.settings["prior"] is not None:
            lines[-1] += f" {prior_use.describe(fit, estimate)}"
    if others := len(result.estimates) - len(lines):
        lines.append(f"The tables have {counted(others, 'more quantile')}.")
    return lines


def details(fit: QuantileFit) -> list[str]:
    result, settings = fit.result, fit.settings
    unrelated = " if the samples are unrelated" if fit.scorer.schema.genome and settings["cluster"] is None else ""
    rule = {
        "select": f"set so that about {result.null_entries:g} of them would enter by chance{unrelated}",
        "cv": f"chosen by {settings['folds']}-fold cross-validation, which predicts well but selects generously",
        "hbic": "chosen by the high-dimensional BIC",
        "fixed": "as given",
    }
    if result.rule == "none":
        lines = [f"No penalty. {_errors(fit)}"]
    else:
        penalty = settings["penalty"].upper() if settings["penalty"] != "lasso" else "Lasso"
        among = counted(len(fit.scorer.schema.terms) - len(result.unpenalized), "candidate")
        lines = [
            f"{penalty} penalty on {among}, at a level {rule[result.rule]}; {len(result.unpenalized):,} unpenalised."
        ]
    lines += _fits(fit)
    if term := result.polygenic:
        lines.append(
            f"Predictions add a ridge over all candidates, with a heritability of {term.heritability:.2f} and "
            f"{term.selected_share:.0%} of its variance on the selected ones. The mixture and each quantile's place "
            f"come from {counted(term.held_out_rows, 'held-out row')}. Tables list the sparse fit."
        )
    solver = "Huber coordinate descent" if settings["solver"] == "cd" else "The exact solver"
    return [*lines, f"{solver} {'converged' if converged(fit) else 'did NOT converge'}."]
