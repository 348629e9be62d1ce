"""From the core's output to the result."""

from dataclasses import replace

import numpy as np

from hetreg import _core
from hetreg._util.runtime import Run
from hetreg.data.inputs import Dataset
from hetreg.data.problem import Problem, Tuning
from hetreg.errors import counted
from hetreg.models.quantile import score
from hetreg.models.quantile.prior import ResolvedPrior
from hetreg.models.quantile.result import Estimate, QuantileResult, Trace


def fit(
    data: Dataset, problem: Problem, tuning: Tuning, prior: ResolvedPrior, run: Run
) -> tuple[Trace, QuantileResult]:
    """The fit of each quantile as it predicts, and the rest of the result. What was set aside goes to the account."""
    names, unpenalized = data.schema.terms, np.flatnonzero(problem.penalty_factors == 0)
    tuning = replace(tuning, prior_columns=prior.terms.tolist(), prior_scores=prior.scores)
    tuning, term, p_value = score.weigh(problem, tuning, prior, run)
    output = _core.quantile_fit(problem if term is None else term.added_to(problem), tuning, run)
    chosen = total = Trace(**output["chosen"])
    paths, score_slopes = [Trace(**search["path"]) for search in output["searches"]], None
    if term is not None:
        chosen, score_slopes = term.taken_from(chosen, output["means"])
        total, paths = term.spread_over(chosen, score_slopes), [term.taken_from(p, output["means"])[0] for p in paths]
    if count := output["imputed_calls"]:
        share = count / (data.X.shape[0] * data.X.variant_count)
        data.account.notes.append(
            f"Imputed {counted(count, 'missing call')} ({100 * share:.2g}%) with the variant's mean."
        )
    data.account.note_columns([names[term] for term in output["constant"]], "with one value, so without effect")
    if count := output["spare_duplicates"]:
        data.account.notes.append(f"Set aside {counted(count, 'column')} identical to another; see `twins`.")
    estimates = [
        Estimate(
            quantile,
            float(chosen.alphas[number]),
            search["prior_weight"],
            float(chosen.duality_gaps[number]),
            search["trials"],
            paths[number],
            None if search["covariance"] is None else np.sqrt(search["covariance"].diagonal().clip(0)),
            search["prior_p_value"] if p_value is None else p_value,
            search["prior_alpha"],
            None if score_slopes is None else float(score_slopes[number]),
        )
        for number, (quantile, search) in enumerate(zip(tuning.quantiles, output["searches"], strict=True))
    ]
    rule = tuning.alpha if isinstance(tuning.alpha, str) else "fixed"
    return total, QuantileResult(
        estimates=estimates,
        rule=rule if problem.penalty_factors.any() else "none",
        null_entries=output["null_entries"],
        unpenalized=np.setdiff1d(unpenalized, output["constant"]),
        prior_terms=prior.terms,
        terms=chosen.terms,
        slopes=chosen.effects.T,
        standard_deviations=output["standard_deviations"][: len(chosen.terms)],
        duplicates={
            names[first]: [names[k] for k in rest] for first, *rest in output["duplicates"] if first < len(names)
        },
    )
