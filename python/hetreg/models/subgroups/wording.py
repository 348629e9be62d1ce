"""A subgroup fit in words."""

from typing import Any

import numpy as np

from hetreg.errors import counted, listing
from hetreg.models.subgroups.result import Result, RoughGroup, Search, SubgroupFit, Trial

CLEAR_CONTRAST = 2.5
"""Effects that are fewer standard errors apart are not said to differ."""
SEPARATE = 0.95
"""Subgroups whose labels are less certain on average are said to overlap."""
MOST_GROUPS = 8
"""Further groups are left to the tables."""
NO_SEARCH = "the rows are too few, or the response has only two values"


def finding(fit: SubgroupFit) -> str:
    result, terms = fit.result, fit.scorer.schema.terms
    counts, rows = np.bincount(result.subgroups.groups), counted(result.sizes.sum(), "subject")
    outliers = counted(result.outliers.sum(), "subject is an outlier", "subjects are outliers")
    ending = f"; {outliers}." if result.outliers.any() else "."
    if counts.max() == 1:
        sparse = [terms[term] for term in result.ranked_terms() if term not in result.rough_terms]
        selected = f"{fit.response!r} depends on {listing(sparse)}" if sparse else "No feature was selected"
        return f"{_no_subgroups(fit, rows)} {selected}{ending}"
    verb = "Found" if fit.settings["n_subgroups"] == "auto" else "Fitted"
    differing = result.ranked_terms()[: np.count_nonzero(result.contrasts() > CLEAR_CONTRAST)]
    difference, names = f"mainly in the level of {fit.response!r}", listing(terms[term] for term in differing)
    if len(differing) and result.differs_most_in_level():
        difference += f", but also in how it depends on {names}"
    elif len(differing):
        difference = f"in how {fit.response!r} depends on {names}"
    if len(followed := result.subgroups.gate_terms()):
        difference += f", and their shares follow {listing(terms[term] for term in followed)}"
    certainty = f"a subject's subgroup is {result.certainty:.0%} certain on average"
    certainty = f"They overlap: {certainty}" if result.certainty < SEPARATE else certainty.capitalize()
    opening = f"{verb} {len(result.subgroups)} subgroups among {rows}{_sizes(result, counts)}"
    return f"{opening}. They differ {difference}. {certainty}{ending}"


def _no_subgroups(fit: SubgroupFit, rows: str) -> str:
    result, groups = fit.result, counted(len(fit.result.groups), "rough group")
    if fit.settings["find_groups"] and len(result.groups) > 1:
        sizes = _series([f"{size:,}" for size in result.sizes])
        return f"Found {groups}, of {sizes} subjects, and no evidence of subgroups within them."
    where = f" in each of the {groups}" if len(result.groups) > 1 else ""
    if fit.settings["n_subgroups"] != "auto":
        return f"Fitted one regression{where} to {rows}, as asked."
    opening = f"No evidence of subgroups among {rows}"
    if fit.settings["start"] == "mixture" and not any(search.mixtures() for search in result.searches):
        return f"{opening}, and none were sought: {NO_SEARCH}."
    challengers = [(search, trial) for search in result.searches if search.trials and (trial := search.challenger())]
    if not challengers:
        return f"{opening}: one regression{where} describes {fit.response!r}."
    search, trial = challengers[0]
    where = f"In group {search.name!r}, a" if len(result.searches) > 1 else "A"
    if trial.decided_by:
        reason = f"{_deciding(trial, fit)}: that is an interaction or a bend"
    elif trial.distinct:
        reason = "not clearly better than one population with a curve or uneven noise; subgroups may overlap unseen"
    else:
        reason = "its parts are not distinct enough to be subgroups"
    return f"{opening}. {where} mixture fits better than one straight regression, but {reason}."


def _deciding(trial: Trial, fit: SubgroupFit) -> str:
    schema = fit.scorer.schema
    columns = list(dict.fromkeys(schema.columns[schema.term_columns[term]] for term in trial.decided_by))
    return f"{listing(columns)} all but decide{'s' * (len(columns) == 1)} which part a subject is in"


def _sizes(result: Result, counts: np.ndarray[Any, Any]) -> str:
    def sizes(group: int) -> str:
        return _series([f"{size:,}" for size in result.sizes[result.subgroups.groups == group]])

    if len(result.groups) == 1:
        return f", of {sizes(0)}"
    if len(result.groups) > MOST_GROUPS:
        return f": {np.count_nonzero(counts > 1):,} of the {len(counts):,} rough groups split"
    return ": " + "; ".join(
        f"group {group.name!r} " + (f"splits into {sizes(at)}" if counts[at] > 1 else f"({sizes(at)}) does not split")
        for at, group in enumerate(result.groups)
    )


def _series(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def details(fit: SubgroupFit) -> list[str]:
    def place(name: str, several: bool) -> str:
        return f"Group {name!r}" if several else "All rows"

    result, terms, settings = fit.result, fit.scorer.schema.terms, fit.settings
    if settings["start"] == "paper":
        lines = ["The paper's start was used. It splits every group, and nothing guards against a false split."]
    else:
        sizes = np.bincount(result.subgroups.searches, result.sizes)
        lines = [
            f"{place(search.name, len(result.searches) > 1)}"
            + f", tested on a random {search.rows:,}" * bool(search.rows < sizes[position])
            + f": {_outcome(search, fit)}; "
            f"the errors are {'heavy-tailed' if search.heavy_tails else 'normal'}."
            for position, search in enumerate(result.searches[:MOST_GROUPS])
        ]
        if any(search.mixtures() for search in result.searches):
            lines.append("A gain is in log likelihood, after the parameters' costs, ± its standard error.")
        if settings["solver"] == "collapsed":
            lines.append("The estimates are those of a mixture refitted under the paper's penalty, without fusion.")
    if len(result.prior_terms):
        used = np.isin(result.prior_terms, result.subgroups.used_terms())
        suggested = listing(terms[term] for term in result.prior_terms)
        lines.append(f"The prior suggests {suggested}; {used.sum():,} of these {len(used):,} were selected.")
    lines += [
        f"{place(group.name, len(result.groups) > 1)}: {_tuning(group, settings, len(result.prior_terms) > 0)}."
        for group in result.groups[:MOST_GROUPS]
    ]
    if len(result.groups) > MOST_GROUPS:
        lines.append(f"The other {counted(len(result.groups) - MOST_GROUPS, 'group')}: see the tables.")
    solver = "ADMM" if settings["solver"] == "admm" else "The final fit"
    if stuck := [group.name for group in result.groups if not group.converged]:
        return [*lines, f"{solver} did not converge in group {listing(stuck)}; the estimates there are approximate."]
    return [*lines, f"{solver} converged."]


def _outcome(search: Search, fit: SubgroupFit) -> str:
    mixtures, asked = search.mixtures(), fit.settings["n_subgroups"] != "auto"
    if not mixtures:
        return "one regression was asked for" if asked else f"no subgroups were sought, since {NO_SEARCH}"
    accepted, challenger = search.accepted(), search.challenger()
    shown = [mixtures[-1]] if asked else [accepted] * (accepted.components > 1) + [challenger] * bool(challenger)
    return "; ".join(_trial(trial, search, fit) for trial in shown or mixtures[:1] if trial)


def _trial(trial: Trial, search: Search, fit: SubgroupFit) -> str:
    gain = f"{trial.gain:,.1f}".replace("-", "−") + ("" if trial.gain_error is None else f" ± {trial.gain_error:,.1f}")
    text = f"{trial.components} regressions gain {gain} over {trial.null_model}"
    if (trial.gain or 0) <= search.margin:
        return f"{text}, short of the margin of {search.margin:.1f}"
    if trial.distinct:
        return f"{text}, beyond the margin of {search.margin:.1f}"
    reason = f"{_deciding(trial, fit)} (an interaction or a bend)" if trial.decided_by else "they are not distinct"
    return f"{text}, but {reason}"


def _tuning(group: RoughGroup, settings: dict[str, Any], has_prior: bool) -> str:
    text = f"{settings['penalty'].upper()} with sparsity penalty {group.sparsity:.3g}"
    text += f" and fusion penalty {group.fusion:.3g}" if group.fusion else ""
    return f"{text}, prior weight {group.prior_weight:g}" if has_prior else text
