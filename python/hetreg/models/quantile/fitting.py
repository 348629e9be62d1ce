"""From the estimator's options to the core, and from the core's output to the result."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from hetreg import _core
from hetreg._util.runtime import Run
from hetreg.data.pinball import quantile_levels
from hetreg.data.problem import Problem, Tuning
from hetreg.errors import InputError, counted, option
from hetreg.models.quantile.inputs import Inputs
from hetreg.models.quantile.prior import ResolvedPrior
from hetreg.models.quantile.result import Estimate, QuantileResult, Trace, Variant

PRIOR_WEIGHTS = [0.0, 0.1, 0.2, 0.3, 0.5, 0.75]


def tuning(settings: dict[str, Any], seed: int) -> Tuning:
    """The checked options that say how alpha and the prior's weight are chosen."""

    def is_number(value: Any, low: float, high: float) -> bool:
        return isinstance(value, Real) and low <= float(value) <= high

    alpha, weight, entries, folds = (settings[name] for name in ("alpha", "prior_weight", "null_entries", "folds"))
    is_rule = isinstance(alpha, str) and alpha in ("select", "cv", "hbic")
    is_auto = isinstance(weight, str) and weight == "auto"
    for name, valid, wanted in (
        ("alpha", is_rule or is_number(alpha, 0, 1e200), "'select', 'cv', 'hbic' or a number from 0 up"),
        ("prior_weight", is_auto or is_number(weight, 0, 1), "'auto' or a number from 0 to 1"),
        ("null_entries", entries is None or is_number(entries, 0.01, 1e4), "from 0.01 to 10,000"),
        ("folds", isinstance(folds, Integral) and is_number(folds, 2, 100), "a whole number from 2 to 100"),
    ):
        if not valid:
            raise InputError(f"{option(name).rstrip('=')} must be {wanted}, not {settings[name]!r}")
    weights = PRIOR_WEIGHTS if is_auto else [float(weight)]
    quantiles = quantile_levels(settings["quantile"])
    return Tuning(quantiles, alpha if is_rule else float(alpha), entries, folds, [], [], weights, seed)


def fit(
    inputs: Inputs, problem: Problem, tuning: Tuning, prior: ResolvedPrior, run: Run
) -> tuple[Trace, QuantileResult]:
    """The coefficients of each quantile, and the rest of the result. What was set aside goes to the account."""
    tuning.prior_columns, tuning.prior_scores = prior.terms.tolist(), prior.scores
    output = _core.quantile_fit(problem, tuning, run)
    data, fits = inputs.data, output["fits"]
    names, chosen = data.schema.terms, Trace.of([fit["point"] for fit in fits])
    free = problem.penalty_factors == 0
    free[output["constant"]] = False
    data.account.note_columns([names[term] for term in output["constant"]], "with one value, so without effect")
    if count := output["spare_twins"]:
        data.account.notes.append(f"Set aside {counted(count, 'column')} identical to another; see `twins`.")
    means, standard_deviations = np.array(output["moments"]).reshape(-1, 3)[:, 1:].T
    variants, lengths = _variants_of(inputs, chosen)
    data.schema.fills |= {
        names[term]: mean for term, mean in zip(chosen.terms, means, strict=True) if names[term] in variants
    }
    data.schema.allele_counts = list(variants)
    rule = tuning.alpha if isinstance(tuning.alpha, str) else "fixed"
    return chosen, QuantileResult(
        estimates=[_estimate(quantile, fit) for quantile, fit in zip(tuning.quantiles, fits, strict=True)],
        rule=rule if problem.penalty_factors.any() else "none",
        null_entries=fits[0]["null_entries"],
        unpenalized=np.flatnonzero(free),
        prior_terms=prior.terms,
        standard_deviations=standard_deviations,
        duplicates={names[first]: [names[other] for other in others] for first, *others in output["twins"]},
        variants=variants,
        chromosome_lengths=lengths,
    )


def _estimate(quantile: float, fit: dict[str, Any]) -> Estimate:
    point, errors = fit["point"], None if fit["standard_errors"] is None else np.array(fit["standard_errors"])
    trials, path = np.array(fit["trials"]), Trace.of(fit["path"])
    return Estimate(quantile, point["alpha"], fit["prior_weight"], point["gap"], trials, path, errors)


def _variants_of(inputs: Inputs, chosen: Trace) -> tuple[dict[str, Variant], dict[str, int]]:
    """The variants that have an effect, and the last position on each chromosome."""
    if inputs.panel is None:
        return {}, {}
    variants = inputs.panel.variants
    rows = variants[chosen.terms[chosen.terms < inputs.variant_count]].to_dicts()
    lengths = variants.select("chromosome", "position").group_by("chromosome", maintain_order=True).max()
    return {row.pop("name"): Variant(**row) for row in rows}, dict(lengths.iter_rows())
