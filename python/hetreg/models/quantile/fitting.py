"""From the core's output to the result."""

import numpy as np

from hetreg import _core
from hetreg._util.runtime import Run
from hetreg.data.inputs import Dataset
from hetreg.data.problem import Problem, Tuning
from hetreg.errors import counted
from hetreg.models.quantile.prior import ResolvedPrior
from hetreg.models.quantile.result import Estimate, QuantileResult, Trace


def fit(
    data: Dataset, problem: Problem, tuning: Tuning, prior: ResolvedPrior, run: Run
) -> tuple[Trace, QuantileResult]:
    """The coefficients of each quantile, and the rest of the result. What was set aside goes to the account."""
    tuning.prior_columns, tuning.prior_scores = prior.terms.tolist(), prior.scores
    output = _core.quantile_fit(problem, tuning, run)
    names, chosen = data.schema.terms, Trace(**output["chosen"])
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
            Trace(**search["path"]),
            None if search["covariance"] is None else np.sqrt(search["covariance"].diagonal().clip(0)),
        )
        for number, (quantile, search) in enumerate(zip(tuning.quantiles, output["searches"], strict=True))
    ]
    rule = tuning.alpha if isinstance(tuning.alpha, str) else "fixed"
    return chosen, QuantileResult(
        estimates=estimates,
        rule=rule if problem.penalty_factors.any() else "none",
        null_entries=output["null_entries"],
        unpenalized=np.setdiff1d(np.flatnonzero(problem.penalty_factors == 0), output["constant"]),
        prior_terms=prior.terms,
        terms=chosen.terms,
        slopes=chosen.effects.T,
        standard_deviations=output["standard_deviations"],
        duplicates={names[first]: [names[other] for other in others] for first, *others in output["duplicates"]},
    )
