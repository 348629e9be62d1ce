"""Figures of a subgroup fit."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hetreg._util.arrays import Floats, Integers
from hetreg.models.subgroups.result import Rows, Search, SubgroupFit
from hetreg.report.style import DIVERGING, MUTED, colour, literal, panels, say_empty

MOST_PANELS = 6
MOST_SUBGROUPS = 30
MOST_POINTS = 3000
"""For each subgroup. More only hide each other."""
MOST_NUMBERED = 12
"""Heat maps with more subgroups have no room for numbers."""


def coefficients(fit: SubgroupFit, most: int = 25) -> Figure:
    """Each column is a subgroup, and each cell the change in the response when that feature rises by one standard
    deviation. Features that tell subgroups apart come first.

    `most` is the number of features shown.
    """
    result = fit.result
    ranked = result.ranked_terms()[:most]
    is_rough = np.isin(ranked, result.rough_terms)
    terms = np.concatenate([ranked[~is_rough], np.sort(ranked[is_rough])])
    effects = result.standardized_effects()[:MOST_SUBGROUPS, np.searchsorted(result.subgroups.used_terms(), terms)].T
    count = effects.shape[1]
    figure, (panel,) = panels(size=(min(10, 3.6 + 0.95 * count), max(2.8, 1.4 + 0.3 * len(terms))))
    if not effects.any():
        say_empty(panel, "No feature was selected.")
        return figure
    # Effects that are small beside the noise stay pale.
    limit = max(np.abs(effects).max(), result.subgroups.scales.max())
    image = panel.imshow(np.ma.masked_equal(effects, 0), DIVERGING, vmin=-limit, vmax=limit, aspect="auto")
    figure.colorbar(image, label=f"change in {literal(fit.response, 18)}\nper SD of the feature")
    names = [literal(fit.scorer.schema.terms[term]) + " (rough)" * (term in result.rough_terms) for term in terms]
    panel.set_yticks(range(len(terms)), names)
    if count <= MOST_NUMBERED:
        panel.set_xticks(range(count), [f"{number}\nn = {size:,}" for number, size in enumerate(result.sizes)])
        for row, column in np.argwhere(effects):
            shade = "white" if abs(effects[row, column]) > 0.6 * limit else "black"
            panel.text(column, row, _short(effects[row, column]), ha="center", va="center", fontsize=9, color=shade)
    else:
        panel.set_xticks(range(count))
    panel.set_xlabel("subgroup" + _shown(count, len(result.subgroups)))
    if 0 < is_rough.sum() < len(terms):
        panel.axhline(np.count_nonzero(~is_rough) - 0.5, color="black", linewidth=1)
    if len(result.groups) > 1:
        _mark_groups(panel, result.subgroups.groups[:count], [group.name for group in result.groups])
    return figure


def _short(value: float) -> str:
    return (f"{value:,.0f}" if 10 <= abs(value) < 1e6 else f"{value:.2g}").replace("-", "−")


def _shown(count: int, total: int) -> str:
    return f" (the first {count} of {total:,})" if count < total else ""


def _mark_groups(panel: Axes, groups: Integers, names: list[str]) -> None:
    for edge in np.flatnonzero(np.diff(groups)):
        panel.axvline(edge + 0.5, color="black", linewidth=1)
    top, present = panel.secondary_xaxis("top"), np.unique(groups)
    centres = [np.flatnonzero(groups == group).mean() for group in present]
    top.set_xticks(
        centres, [literal(names[group], 14) for group in present], rotation=90 * (len(groups) > MOST_NUMBERED)
    )
    top.set_xlabel("rough group")
    top.tick_params(length=0)


def fits(fit: SubgroupFit) -> Figure:
    """Each point is a subject, coloured by its subgroup and paler where that is uncertain. Each line is a subgroup's
    trend."""
    result, rows, terms = fit.result, fit.rows("the plot of fits"), fit.scorer.schema.terms
    shown = min(len(result.groups), MOST_PANELS)
    figure, axes = panels(shown, 2, (4.4, 3.6) if shown > 1 else (6.5, 4.2))
    for group, panel in enumerate(axes):
        axis = rows.axes[group]
        # A rough column that serves as the axis must keep its effect in the picture.
        adjusted = len(result.rough_terms) > 0 and axis not in result.rough_terms.tolist()
        own = np.flatnonzero(result.subgroups.groups == group)
        response = rows.response - adjusted * rows.rough_part
        for subgroup in own:
            _draw_subgroup(panel, rows, int(subgroup), adjusted)
        if len(outlying := np.flatnonzero(rows.outliers & np.isin(rows.labels, own))[:MOST_POINTS]):
            _draw_outliers(panel, rows.position[outlying], response[outlying])
        panel.set_xlabel("combination of selected features (SD)" if axis is None else literal(terms[axis]))
        panel.set_ylabel(literal(fit.response, 20) + (", adjusted for rough columns" if adjusted else ""))
        # Above the panel, where it hides no point.
        title = f"Group {literal(result.groups[group].name)}" if len(result.groups) > 1 else None
        panel.legend(title=title, frameon=False, fontsize=9, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    if shown < len(result.groups):
        figure.suptitle("Rough groups" + _shown(shown, len(result.groups)))
    return figure


def _draw_subgroup(panel: Axes, rows: Rows, subgroup: int, adjusted: bool) -> None:
    members = np.flatnonzero(rows.labels == subgroup)
    label = f"subgroup {subgroup} (n = {len(members):,})"
    members = members if rows.outliers[members].all() else members[~rows.outliers[members]]
    members = members[:: -(-len(members) // MOST_POINTS)]
    position, shade = rows.position[members], colour(subgroup)
    response, fitted = (
        values[members] - adjusted * rows.rough_part[members] for values in (rows.response, rows.fitted)
    )
    opacity: Any = 0.1 + 0.75 * rows.probabilities[members] ** 2
    panel.scatter(position, response, 16 if len(rows.labels) < 1000 else 5, color=shade, alpha=opacity, linewidths=0)
    centred = position - position.mean()
    slope = centred @ fitted / (centred @ centred) if centred @ centred > 0 else 0.0
    ends = np.array([centred.min(), centred.max()])
    panel.plot(position.mean() + ends, fitted.mean() + slope * ends, color=shade, linewidth=1.5, label=label)


def _draw_outliers(panel: Axes, position: Floats, response: Floats) -> None:
    """Those beyond the other points are put on the frame, so that they do not squeeze the picture."""
    limits = {"xlim": panel.get_xlim(), "ylim": panel.get_ylim()}
    x, y = np.clip(position, *limits["xlim"]), np.clip(response, *limits["ylim"])
    label = "outlier" if (x == position).all() and (y == response).all() else "outlier (on the frame if beyond it)"
    panel.scatter(x, y, 24, color="black", marker="x", linewidths=1, clip_on=False, label=label)
    panel.set(**limits)


def criterion(fit: SubgroupFit) -> Figure:
    """Each point is the gain of a mixture over the best model with fewer populations, with its 95% interval where that
    is known. A mixture counts if its gain is above the dashed margin and its point is filled, which means that its
    parts are distinct and not decided by the columns."""
    searches = fit.result.searches
    shown = min(len(searches), MOST_PANELS)
    figure, axes = panels(shown, 2, (4.4, 3.0) if shown > 1 else (6.5, 3.2))
    for search, panel in zip(searches, axes, strict=False):
        _draw_search(panel, search)
        if len(searches) > 1:
            panel.set_title(f"Group {literal(search.name)}", fontsize=11)
    if shown < len(searches):
        figure.suptitle("Rough groups" + _shown(shown, len(searches)))
    return figure


def _draw_search(panel: Axes, search: Search) -> None:
    trials = search.mixtures()
    if not trials:
        say_empty(panel, "No subgroups were sought.")
        return
    counts, gains = [trial.components for trial in trials], [trial.gain or 0.0 for trial in trials]
    panel.errorbar(counts, gains, [1.96 * (trial.gain_error or 0.0) for trial in trials], fmt="none", ecolor=MUTED)
    faces = [colour(0) if trial.distinct else "white" for trial in trials]
    panel.scatter(counts, gains, 40, faces, edgecolors=colour(0), zorder=3)
    panel.axhline(search.margin, color=colour(1), linestyle="--", linewidth=1)
    panel.set(xticks=counts, xlim=(1.5, counts[-1] + 0.5), xlabel="subgroups", ylabel="gain in log likelihood")


PLOTS = {"coefficients": coefficients, "fits": fits, "criterion": criterion}
