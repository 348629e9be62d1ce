"""A subgroup fit in words."""

from typing import Any

import numpy as np

from hetreg.errors import counted, listing
from hetreg.models.subgroups.result import Result, RoughGroup, Search, SubgroupFit

CLEAR_CONTRAST = 2.5
"""Effects that are fewer standard errors apart are not said to differ."""
MOST_GROUPS = 8
"""Further groups are left to the tables."""


def finding(fit: SubgroupFit) -> str:
    result, terms, response, settings = fit.result, fit.scorer.schema.terms, fit.response, fit.settings
    counts = np.bincount(result.subgroups.groups)
    rows = counted(result.sizes.sum(), "subject")
    if counts.max() == 1:
        sentences = [_no_subgroups(result, rows, response, settings)]
        sparse = [terms[term] for term in result.ranked_terms() if term not in result.rough_terms]
        sentences.append(f"It depends on {listing(sparse)}." if sparse else "No feature was selected.")
    else:
        verb = "Found" if settings["n_subgroups"] == "auto" else "Fitted"
        sentences = [f"{verb} {len(result.subgroups)} subgroups among {rows}{_sizes(result, counts)}."]
        differing = [
            terms[term] for term in result.ranked_terms()[: np.count_nonzero(result.contrasts() > CLEAR_CONTRAST)]
        ]
        sentences.append(
            f"They differ in how {response!r} depends on {listing(differing)}."
            if differing
            else f"They differ mainly in the level of {response!r}."
        )
        sentences.append(f"On average a subject's subgroup is {result.certainty:.0%} certain.")
    if outliers := result.outliers.sum():
        sentences.append(f"{counted(outliers, 'subject is an outlier', 'subjects are outliers')}.")
    return " ".join(sentences)


def _no_subgroups(result: Result, rows: str, response: str, settings: dict[str, Any]) -> str:
    groups = counted(len(result.groups), "rough group")
    if settings["find_groups"] and len(result.groups) > 1:
        sizes = _series([f"{size:,}" for size in result.sizes])
        return f"Found {groups}, of {sizes} subjects, and no evidence of subgroups within them for {response!r}."
    where = f" in each of the {groups}" if len(result.groups) > 1 else ""
    opening = "No evidence of subgroups" if settings["n_subgroups"] == "auto" else "No subgroups"
    return f"{opening} among {rows}: one regression{where} describes {response!r}."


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
    lines, counts = [], np.bincount(result.subgroups.searches).tolist()
    if settings["start"] == "paper":
        lines.append("The paper's start was used. It splits every group, and nothing guards against a false split.")
    else:
        lines += [
            f"{place(search.name, len(result.searches) > 1)}: {_outcome(search, counts[position], settings)}; "
            f"the errors are {'heavy-tailed' if search.heavy_tails else 'normal'}."
            for position, search in enumerate(result.searches[:MOST_GROUPS])
        ]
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
    solver = "ADMM" if settings["solver"] == "admm" else "The collapsed solver"
    if stuck := [group.name for group in result.groups if not group.converged]:
        return [*lines, f"{solver} did not converge in group {listing(stuck)}; the estimates there are approximate."]
    return [*lines, f"{solver} converged."]


def _outcome(search: Search, subgroups: int, settings: dict[str, Any]) -> str:
    single, mixtures = search.trials[0], search.trials[1:]
    if settings["n_subgroups"] != "auto":
        if not mixtures:
            return "one regression was asked for"
        gain = single.score - mixtures[-1].score
        return f"the mixture asked for scores {abs(gain):,.1f} {'better' if gain > 0 else 'worse'} than one regression"
    if not mixtures:
        return f"{counted(search.rows, 'row')} are too few to look for subgroups"
    if search.null_score is None:
        if any(trial.score < single.score for trial in mixtures):
            return "a mixture scores better than one regression, but its parts are not distinct enough to be subgroups"
        return "no mixture scores better than one regression"
    best = min((trial for trial in mixtures if trial.distinct), key=lambda trial: trial.score)
    if search.null_score < best.score:
        return f"one regression with {search.null_model} scores better than any mixture"
    gain = min(single.score, search.null_score) - best.score
    strays = counted(best.components - subgroups, "set of outliers", "sets of outliers")
    mixture = counted(subgroups, "regression") + f" and {strays}" * (best.components > subgroups)
    return f"a mixture of {mixture} scores {gain:,.1f} better than any one-group model (10 is strong evidence)"


def _tuning(group: RoughGroup, settings: dict[str, Any], has_prior: bool) -> str:
    penalty = settings["penalty"].upper()
    text = f"{penalty} with sparsity penalty {group.sparsity:.3g} and fusion penalty {group.fusion:.3g}"
    return f"{text}, prior weight {group.prior_weight:g}" if has_prior else text
