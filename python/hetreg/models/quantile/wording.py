"""A quantile fit in words."""

import numpy as np

from hetreg.errors import counted
from hetreg.models.quantile import prior_use
from hetreg.models.quantile.result import QuantileFit, converged

NAMED = 3
"""The finding names this many of the strongest effects at each quantile."""


def finding(fit: QuantileFit) -> str:
    result = fit.result
    noun = "variant" if fit.scorer.schema.genome else "column"
    candidates = (
        np.ones(len(result.terms), bool) if result.rule == "none" else ~np.isin(result.terms, result.unpenalized)
    )
    sentences = prior_use.score_finding(fit)
    for estimate, slopes in zip(result.estimates, result.slopes.T, strict=True):
        sizes = abs(slopes) * result.standard_deviations * candidates
        count, verb = np.count_nonzero(sizes), "fitted" if result.rule == "none" else "selected"
        strongest = [_effect(fit, result.terms[k], slopes[k]) for k in np.argsort(-sizes)[: min(NAMED, count)]]
        opening = f"At quantile {estimate.quantile:g} of {fit.response}"
        if not count:
            sentences.append(f"{opening}, no {noun} stands out from noise.")
        else:
            led = ":" if count <= NAMED else ", led by"
            sentences.append(
                f"{opening}, {counted(count, f'{noun} was', f'{noun}s were')} {verb}{led} {', '.join(strongest)}."
            )
    if term := result.polygenic:
        share = max(term.held_out_r2, 0)
        sentences.append(f"With a polygenic term, the {noun}s predict {share:.0%} of the variance in held-out rows.")
    return " ".join(sentences)


def _effect(fit: QuantileFit, term: int, slope: float) -> str:
    name, genome = fit.scorer.schema.terms[term], fit.scorer.schema.genome
    if genome is None or term not in genome.terms:
        return f"{name} ({slope:+.3g})"
    chromosome, position, allele, _ = genome.facts(np.array([term])).row(0)
    place = f" at {position / 1e6:.1f} Mb" if position else ""
    return f"{name} (chromosome {chromosome}{place}, {slope:+.3g} for each {allele})"


def details(fit: QuantileFit) -> list[str]:
    result, settings = fit.result, fit.settings
    rule = {
        "select": f"set so that about {result.null_entries:g} of them would enter by chance",
        "cv": f"chosen by {settings['folds']}-fold cross-validation, which predicts well but selects generously",
        "hbic": "chosen by the high-dimensional BIC",
        "fixed": "as given",
    }
    if result.rule == "none":
        known = all(estimate.standard_errors is not None for estimate in result.estimates)
        errors = (
            "Powell's kernel sandwich, with Hall and Sheather's bandwidth"
            if known
            else "withheld, since the fit is perfect or fewer than ten rows lie beyond a quantile"
        )
        lines = [f"No penalty. Standard errors: {errors}."]
    else:
        penalty = settings["penalty"].upper() if settings["penalty"] != "lasso" else "Lasso"
        among = counted(len(fit.scorer.schema.terms) - len(result.unpenalized), "candidate")
        lines = [
            f"{penalty} penalty on {among}, at a level {rule[result.rule]}; {len(result.unpenalized):,} unpenalised."
        ]
    for estimate in result.estimates:
        chosen = [] if result.rule == "none" else [f"alpha {estimate.alpha:.4g}"]
        chosen.append(f"duality gap {estimate.duality_gap:.1g}")
        lines.append(f"Quantile {estimate.quantile:g}: {', '.join(chosen)}.")
        if settings["prior"] is not None:
            lines[-1] += f" {prior_use.describe(fit, estimate)}"
    if term := result.polygenic:
        lines.append(
            f"Predictions add a ridge over all candidates, with a heritability of {term.heritability:.2f} and "
            f"{term.selected_share:.0%} of its variance on the selected ones. The mixture and each quantile's place "
            f"come from {counted(term.held_out_rows, 'held-out row')}. Tables list the sparse fit."
        )
    solver = "Huber coordinate descent" if settings["solver"] == "cd" else "The exact solver"
    return [*lines, f"{solver} {'converged' if converged(fit) else 'did NOT converge'}."]
