"""From the core's output to the result."""

from dataclasses import replace

import numpy as np

from hetreg import _core
from hetreg._util.arrays import Floats
from hetreg._util.runtime import Run
from hetreg.data import cautions
from hetreg.data.inputs import Dataset
from hetreg.data.problem import Problem, Tuning
from hetreg.errors import counted
from hetreg.models.quantile import inference, score
from hetreg.models.quantile.prior import ResolvedPrior
from hetreg.models.quantile.result import Estimate, QuantileResult, Trace


def fit(
    data: Dataset, problem: Problem, tuning: Tuning, prior: ResolvedPrior, run: Run, compare: bool = True
) -> tuple[Trace, QuantileResult, Floats]:
    """The fit of each quantile as it predicts, the rest of the result, and the residuals nearest the median.

    What was set aside goes to the account.
    """
    names, unpenalized = data.schema.terms, np.flatnonzero(problem.penalty_factors == 0)
    tuning = replace(tuning, prior_columns=prior.terms.tolist(), prior_scores=prior.scores)
    tuning, term, p_value = score.weigh(problem, tuning, prior, run)
    solved = problem if term is None else term.added_to(problem)
    output = _core.quantile_fit(solved, tuning, run)
    searches, unpenalized = output["searches"], np.setdiff1d(unpenalized, output["constant"])
    chosen = total = Trace(**output["chosen"])
    paths, score_slopes = [Trace(**search["path"]) for search in searches], None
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
    cautions.note_ties(data, {at: search["ties"] for at, search in zip(tuning.quantiles, searches, strict=True)})
    errors = inference.errors_of(output, solved, tuning.quantiles)
    estimates = [
        Estimate(
            quantile,
            float(chosen.alphas[number]),
            search["prior_weight"],
            float(chosen.duality_gaps[number]),
            search["trials"],
            paths[number],
            inference.kept(errors[number], data.schema, unpenalized),
            search["shift"],
            search["prior_p_value"] if p_value is None else p_value,
            search["prior_alpha"],
            None if score_slopes is None else float(score_slopes[number]),
        )
        for number, (quantile, search) in enumerate(zip(tuning.quantiles, searches, strict=True))
    ]
    rule = tuning.alpha if isinstance(tuning.alpha, str) else "fixed"
    result = QuantileResult(
        estimates=estimates,
        rule=rule if problem.penalty_factors.any() else "none",
        null_entries=output["null_entries"],
        unpenalized=unpenalized,
        prior_terms=prior.terms,
        terms=chosen.terms,
        slopes=chosen.effects.T,
        standard_deviations=output["standard_deviations"][: len(chosen.terms)],
        duplicates={
            names[first]: [names[k] for k in rest] for first, *rest in output["duplicates"] if first < len(names)
        },
    )
    if compare:
        result.comparison = inference.compare(result, errors, solved, tuning, data.schema, run)
    return total, result, searches[middle(tuning)]["residuals"]


def middle(tuning: Tuning) -> int:
    """The place of the quantile nearest the median."""
    return int(np.argmin(abs(np.array(tuning.quantiles) - 0.5)))
