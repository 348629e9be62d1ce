"""From checked data to the core and back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hetreg import _core
from hetreg._util.arrays import Floats, Integers
from hetreg._util.memory import require_memory
from hetreg._util.runtime import Run
from hetreg.data.collinearity import require_independent
from hetreg.data.inputs import Dataset
from hetreg.errors import InputError, counted, option
from hetreg.models.subgroups.result import Result, RoughGroup, Rows, Search, Subgroups, Trial

ONLY_GROUP = "all"
FLEXIBLE = "flexible population"
LEAST_ROWS = 10
"""Fewer rows cannot estimate both a regression and its noise."""
ROWS_PER_SUBGROUP = 4
"""A requested subgroup needs this many rows of its own."""
MOST_ROUGH = 200
"""The time grows with the cube of the rough columns."""
OUTLYING = 6.0
"""A row this many noise scales from its subgroup's fit is an outlier; half as many, if the fit had set it aside."""
DESIGN_COPIES = 2
"""The standardised copy of the input, and one more that some searches make."""


@dataclass
class Plan:
    """What the core is to fit. Columns are given as terms."""

    rough: list[int]
    sparse: list[int]
    prior: list[int]
    subgroups: int | None
    find_groups: bool
    penalty: str
    solver: str
    start: str
    criterion: str
    seed: int


def fit(data: Dataset, plan: Plan, run: Run) -> tuple[Result, Rows]:
    members = _known_groups(data)
    _require_fittable(data, members, plan)
    matrix = data.X.dense()
    fits = _core.subgroups_fit(matrix, data.response, list(members.values()), plan, run)
    searches = [_search(name, fit, plan) for name, fit in zip(members, fits, strict=True)]
    subgroups, groups = _collect(fits, searches, plan)

    labels, probabilities = np.empty(len(matrix), np.int64), np.empty(len(matrix))
    set_aside, needed = np.empty(len(matrix), bool), matrix[:, subgroups.needed_terms()]
    for search, (rows, fit) in enumerate(zip(members.values(), fits, strict=True)):
        own, membership = subgroups.membership(search, needed[rows], data.response[rows])
        chosen = fit["labels"] if plan.start == "paper" else _likeliest(membership)
        labels[rows], probabilities[rows] = own[chosen], membership[np.arange(len(rows)), chosen]
        set_aside[rows] = fit["set_aside"]
    subgroups, groups, labels = _in_order(subgroups, groups, labels, plan.find_groups)
    values = matrix[:, subgroups.used_terms()]
    per_row = _describe_rows(matrix, subgroups, values, labels, plan)
    distances = np.abs(data.response - per_row["fitted"] + subgroups.offsets[labels]) / subgroups.scales[labels]
    outliers = distances > np.where(set_aside, OUTLYING / 2, OUTLYING)
    _note_oddities(data, matrix, labels, len(subgroups))
    in_split = (np.bincount(subgroups.searches) > 1)[subgroups.searches][labels]
    result = Result(
        subgroups,
        sizes=np.bincount(labels),
        outliers=np.bincount(labels[outliers], minlength=len(subgroups)),
        groups=groups,
        searches=searches,
        rough_terms=np.array(plan.rough, np.int64),
        prior_terms=np.array(plan.prior, np.int64),
        standard_deviations=(values if outliers.all() else values[~outliers]).std(axis=0),
        certainty=float(probabilities[in_split].mean()) if in_split.any() else 1.0,
        level_gap=_level_gap(subgroups, values, labels),
    )
    axes = per_row.pop("axes")
    per_row |= {"labels": labels, "outliers": outliers, "probabilities": probabilities, "response": data.response}
    return result, Rows(**{name: _for_all_rows(column, data) for name, column in per_row.items()}, axes=axes)


def _likeliest(membership: Floats) -> Integers:
    """Subgroups that were forced apart may overlap entirely. One without rows takes the row that suits it best."""
    labels: Integers = membership.argmax(axis=1)
    for empty in np.flatnonzero(np.bincount(labels, minlength=membership.shape[1]) == 0):
        is_spare = np.bincount(labels)[labels] > 1
        labels[np.where(is_spare, membership[:, empty], -1).argmax()] = empty
    return labels


def _known_groups(data: Dataset) -> dict[str, Integers]:
    if not data.labels:
        return {ONLY_GROUP: np.arange(len(data.response))}
    ((column, codes),) = data.labels.items()
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return dict(zip(data.schema.levels[column], members, strict=True))


def _require_fittable(data: Dataset, members: dict[str, Integers], plan: Plan) -> None:
    rough, width = len(plan.rough), len(plan.rough) + len(plan.sparse)
    if rough > MOST_ROUGH:
        raise InputError(f"rough has {rough:,} terms and the limit is {MOST_ROUGH}; leave the others to be selected")
    least = max(LEAST_ROWS, 2 * (rough + 2), 2 * rough + ROWS_PER_SUBGROUP * (plan.subgroups or 1))
    model = f"a fit with {counted(rough, 'rough column')}"
    model += f" and {plan.subgroups} subgroups" if (plan.subgroups or 1) > 1 else ""
    if plan.start == "paper" and least < width + 2:
        least, model = width + 2, f"the paper's start with {counted(width, 'column')}"
    if small := {name: len(rows) for name, rows in members.items() if len(rows) < least}:
        if not data.labels:
            raise InputError(f"{counted(len(data.response), 'sample')} are too few: {model} needs {least:,} rows")
        shown = ", ".join(f"{name!r} ({counted(rows, 'row')})" for name, rows in list(small.items())[:5])
        shown += f" and {len(small) - 5:,} more" * (len(small) > 5)
        raise InputError(
            f"in column {data.schema.labels[0]!r}, too small to fit: group {shown}; {model} needs {least:,} rows "
            "in every group, so merge the small groups or leave them out"
        )
    design_bytes = 8.0 * DESIGN_COPIES * len(data.response) * width
    require_memory(design_bytes, "the subgroup search", "use fewer rows or columns")
    if plan.solver == "admm":
        pair_bytes = sum(_core.subgroups_admm_bytes(len(rows), rough, len(plan.sparse)) for rows in members.values())
        if plan.start == "mixture":
            pair_bytes *= plan.subgroups or 2  # a row may be in part in each subgroup
        remedy = f"use {option('solver', 'collapsed')}, which solves the same objective without pairs"
        require_memory(design_bytes + pair_bytes, "ADMM over all pairs of subjects", remedy)
    if not rough:
        return
    names, columns = [data.schema.terms[term] for term in plan.rough], data.X.take_terms(plan.rough)
    for name, rows in members.items():
        where = f" in group {name!r}" if data.labels else ""
        block = columns.take_rows(rows)
        require_independent(block, names, f"that holds{where or ' here'}; leave one of them out of rough")
        own = block.dense()
        constant = [names[term] for term in np.flatnonzero((own == own[0]).all(axis=0))]
        data.account.note_columns(constant if data.labels else [], f"constant{where}, so without effect there")


def _search(name: str, fit: _core.SubgroupSearch, plan: Plan) -> Search:
    terms = [*plan.rough, -1, *plan.sparse]
    trials = [Trial("one regression", 1, single["score"], True) for single in fit["trials"][:1]]
    for trial in fit["trials"][1:]:
        count, kind = trial["null_populations"], FLEXIBLE if trial["null_is_flexible"] else "regression"
        null_model = f"one {kind}" if count == 1 else counted(count, kind)
        outcome = trial["distinct"], null_model, trial["gain"], trial["gain_error"]
        trials.append(
            Trial("mixture", trial["components"], trial["score"], *outcome, [terms[j] for j in trial["decided_by"]])
        )
    return Search(name, fit["tested_rows"], fit["heavy_tails"], trials, fit["margin"])


def _collect(
    fits: list[_core.SubgroupSearch], searches: list[Search], plan: Plan
) -> tuple[Subgroups, list[RoughGroup]]:
    """The subgroups and rough groups of all known groups, in the core's order."""
    groups: list[RoughGroup] = []
    records = []
    for position, (fit, search) in enumerate(zip(fits, searches, strict=True)):
        for own in fit["subgroups"]:
            place = len(groups) + own["group"], position, own["share"], own["scale"], search.heavy_tails
            records.append((*place, own["offset"], [own["coefficients"], own["standard_errors"], own["gate"]]))
        groups += [RoughGroup(search.name, position, **tuning) for tuning in fit["tunings"]]
    in_group, in_search, shares, scales, heavy_tails, offsets, tables = map(np.array, zip(*records, strict=True))
    order = np.argsort([*plan.rough, -1, *plan.sparse])
    lines, errors, gates = tables[:, :, order].swapaxes(0, 1) + 0.0
    followed = order[1:][gates[:, 1:].any(axis=0)]
    bounds = np.array([fits[search]["bounds"].reshape(-1, 2)[followed] for search in in_search])
    estimates = lines[:, 0], offsets, lines[:, 1:], errors, *((gates, bounds) if len(followed) else (None, None))
    return Subgroups(in_group, in_search, shares, scales, heavy_tails, *estimates), groups


def _in_order(
    subgroups: Subgroups, groups: list[RoughGroup], labels: Integers, found: bool
) -> tuple[Subgroups, list[RoughGroup], Integers]:
    """Subgroups by group and then size. Groups that were `found` are numbered by size."""
    if found:
        group_sizes = np.bincount(subgroups.groups[labels], minlength=len(groups))
        by_size = np.argsort(-group_sizes, kind="stable")
        subgroups.groups = np.argsort(by_size)[subgroups.groups]
        groups = [groups[group] for group in by_size]
        for number, group in enumerate(groups):
            group.name = str(number)
    sizes = np.bincount(labels, minlength=len(subgroups))
    order = np.lexsort((-sizes, subgroups.groups))
    return subgroups.take(order), groups, np.argsort(order)[labels]


def _describe_rows(
    matrix: Floats, subgroups: Subgroups, values: Floats, labels: Integers, plan: Plan
) -> dict[str, Any]:
    """The fields of `Rows` that the plot of fits needs."""
    used = subgroups.used_terms()
    is_rough, row_groups = np.isin(used, plan.rough), subgroups.groups[labels]
    fitted, rough_part, position = np.zeros((3, len(labels)))
    axes: list[int | None] = []
    for group in range(subgroups.groups[-1] + 1):
        rows, own = np.flatnonzero(row_groups == group), np.flatnonzero(subgroups.groups == group)
        slopes, block = subgroups.slopes[own][:, used], values[rows]
        parts, shared = (slopes * ~is_rough) @ block.T, block @ (slopes[0] * is_rough)
        fitted[rows] = subgroups.intercepts[labels[rows]] + shared + parts[labels[rows] - own[0], np.arange(len(rows))]
        rough_part[rows] = shared - np.median(shared)
        drawn = used[slopes.any(axis=0) & ~is_rough].tolist() or plan.sparse[:1] or plan.rough[:1]
        axes.append(drawn[0] if len(drawn) == 1 else None)
        position[rows] = matrix[rows, drawn[0]] if len(drawn) == 1 else _main_score(parts)
    return {"fitted": fitted, "rough_part": rough_part, "position": position, "axes": axes}


def _level_gap(subgroups: Subgroups, values: Floats, labels: Integers) -> float:
    slopes, row_groups, gaps = subgroups.slopes[:, subgroups.used_terms()], subgroups.groups[labels], [0.0]
    for group in np.flatnonzero(np.bincount(subgroups.groups) > 1):
        own = subgroups.groups == group
        gaps.append(np.ptp(subgroups.intercepts[own] + slopes[own] @ values[row_groups == group].mean(axis=0)))
    return float(max(gaps))


def _main_score(parts: Floats) -> Floats:
    """The standardised first principal component of the subgroups' fitted values, subgroups × rows."""
    centred = parts - parts.mean(axis=1, keepdims=True)
    if not centred.any():
        return np.zeros(parts.shape[1])
    centred /= np.abs(centred).max()
    direction = np.linalg.eigh(centred @ centred.T)[1][:, -1]
    score: Floats = np.copysign(1, direction[np.abs(direction).argmax()]) * direction @ centred
    score /= score.std()
    return score


def _note_oddities(data: Dataset, matrix: Floats, labels: Integers, subgroups: int) -> None:
    terms = data.schema.terms
    suspects = np.flatnonzero((matrix[:LEAST_ROWS] == matrix[0]).all(axis=0))
    constant = suspects[(matrix[:, suspects] == matrix[0, suspects]).all(axis=0)]
    data.account.note_columns([terms[term] for term in constant], "constant, so without effect")
    for subgroup in range(subgroups):
        responses = data.response[labels == subgroup]
        middle = np.partition(responses, len(responses) // 2)[len(responses) // 2]
        if (tied := np.count_nonzero(responses == middle)) > max(LEAST_ROWS, 0.8 * len(responses)):
            data.account.notes.append(
                f"In subgroup {subgroup}, {tied:,} of {len(responses):,} rows have the same {data.response_name!r}; "
                "it may reflect a detection limit or a default value."
            )


def _for_all_rows(column: np.ndarray[Any, Any], data: Dataset) -> Any:
    """A per-row result with -1, False or NaN in the rows that were dropped."""
    if len(column) == data.account.rows_given:
        return column.copy()
    full = np.full(data.account.rows_given, {"i": -1, "b": False, "f": np.nan}[column.dtype.kind], column.dtype)
    full[data.rows] = column
    return full
