"""Figures of a quantile fit."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from hetreg._util.arrays import Floats, Integers
from hetreg.errors import p_text
from hetreg.models import wald
from hetreg.models.genotypes import require_genome
from hetreg.models.quantile.result import QuantileFit, QuantileResult, Trace, free_effects, strongest
from hetreg.report.genome import genome_axis, label_peaks
from hetreg.report.style import MUTED, PALETTE, colour, literal, panels, say_empty

LABELLED = 5
MOST_COLOURS = 5
MOST_PANELS = 4
"""Of many quantiles, so many are drawn, evenly spaced."""


def _drawn(fit: QuantileFit, most: int) -> list[int]:
    return wald.spaced([estimate.quantile for estimate in fit.result.estimates], most)


def _largest(result: QuantileResult, places: Integers) -> tuple[Floats, str]:
    """Each term's largest effect of one standard deviation, and a note for the axis.

    Selection at one quantile and not at another is no evidence of a difference, so the quantiles are not told apart.
    """
    slopes = result.slopes[places, np.argmax(abs(result.slopes[places]), axis=1)]
    return slopes * result.standard_deviations[places], ", the largest over the quantiles" * (len(result.estimates) > 1)


def _free(fit: QuantileFit, numbers: list[int], terms: Integers) -> Floats:
    """Without a penalty: the estimates and the ends of their intervals × quantiles × `terms`."""
    found, at = [free_effects(fit, number) for number in numbers], 1 + np.searchsorted(fit.result.unpenalized, terms)
    return np.array([[each[name][at] for each in found] for name in ("estimate", "lower", "upper")])


def effects(fit: QuantileFit, most: int = 20) -> Figure:
    """The strongest effects, as the change in the response for one standard deviation of each column."""
    result, shown = fit.result, strongest(fit.result, most)
    numbers = _drawn(fit, MOST_COLOURS) if result.rule == "none" else [0]
    figure, (panel,) = panels(size=(7, 1.4 + 0.2 * max(len(shown), 3) * (0.8 + 0.2 * len(numbers))))
    if not len(shown):
        say_empty(panel, "Nothing was selected.")
        return figure
    rows = np.arange(len(shown))
    if result.rule == "none":
        found = _free(fit, numbers, result.terms[shown]) * result.standard_deviations[shown]
        note = ", with its 95% interval" * bool(np.isfinite(found[1]).any())
        # Beside other quantiles, an estimate without its interval would suggest a difference.
        found[0, np.isnan(found[1]) & (len(numbers) > 1) & bool(note)] = np.nan
        for k, (number, (sizes, lower, upper)) in enumerate(zip(numbers, found.swapaxes(0, 1), strict=True)):
            places = rows + 0.7 * ((k + 0.5) / len(numbers) - 0.5)
            panel.hlines(places, lower, upper, color=colour(k), linewidth=1.5)
            panel.plot(sizes, places, "o", ms=5, color=colour(k), label=f"{result.estimates[number].quantile:g}")
        figure.legend(title="quantile", frameon=False, loc="outside right upper")
    else:
        sizes, note = _largest(result, shown)
        panel.hlines(rows, 0, sizes, linewidth=1, color=colour(0))
        panel.plot(sizes, rows, "o", ms=5)
    panel.axvline(0, color=MUTED, linewidth=1)
    panel.set_yticks(rows, [literal(fit.scorer.schema.terms[term]) for term in result.terms[shown]])
    panel.set(xlabel=f"change in {literal(fit.response, 20)} for one sd{note}", ylim=(len(shown) - 0.5, -0.5))
    return figure


def quantiles(fit: QuantileFit, most: int = 9) -> Figure:
    """The strongest effects from low to high quantiles, fitted without a penalty, with 95% intervals."""
    result, comparison = fit.result, fit.result.comparison or wald.Comparison.empty()
    terms, adjusted = result.terms[strongest(result)], dict(zip(comparison.terms, comparison.adjusted, strict=False))
    if result.rule == "none":
        numbers = _drawn(fit, len(result.estimates))
        across, found = np.array([result.estimates[k].quantile for k in numbers]), _free(fit, numbers, terms)
    else:
        terms = terms[np.isin(terms, comparison.terms)]
        across, found = comparison.quantiles, comparison.effects[:, :, np.searchsorted(comparison.terms, terms)]
    shown = np.flatnonzero(np.isfinite(found[1]).sum(axis=0) > 1)[:most]
    figure, axes = panels(max(len(shown), 1), columns=3, size=(2.9, 2.3) if len(shown) else (7, 1))
    if not len(shown):
        say_empty(axes[0], "No effect has intervals at two quantiles.")
    for panel, place in zip(axes, shown, strict=False):
        known, p_value = np.isfinite(found[1, :, place]), adjusted.get(terms[place], np.nan)
        slopes, lower, upper = found[:, known, place]
        panel.plot(across[known], slopes, "o-", ms=4 if len(across) < 20 else 0)
        panel.fill_between(across[known], lower, upper, alpha=0.2, linewidth=0)
        panel.axhline(0, color=MUTED, linewidth=1)
        test = "" if np.isnan(p_value) else f"\nequal effects: adjusted {p_text(p_value)}"
        panel.set_title(literal(fit.scorer.schema.terms[terms[place]], 26) + test, fontsize=9)
        panel.set(xlabel="quantile", ylabel="effect", xlim=(0, 1))
    if len(shown) and result.rule != "none":
        figure.supxlabel("Selection overstates the distance from 0.", fontsize=8)
    return figure


def genome(fit: QuantileFit) -> Figure:
    """The selected variants along the genome, with the size of their effects."""
    result, known = fit.result, require_genome(fit.scorer.schema)
    figure, (panel,) = panels(size=(9, 3))
    places = np.flatnonzero(known.places(result.terms) >= 0)
    variants, starts = known.facts(result.terms[places]), genome_axis(panel, known.chromosome_lengths)
    across = variants["chromosome"].replace_strict(starts).to_numpy() + variants["position"].to_numpy()
    sizes, note = _largest(result, places)
    sizes = abs(sizes)
    panel.vlines(across, 0, sizes, color=colour(0), linewidth=1)
    panel.plot(across, sizes, "o", ms=4)
    if (in_prior := np.isin(result.terms[places], result.prior_terms)).any():
        panel.plot(across[in_prior], sizes[in_prior], "o", ms=9, mfc="none", color="#333333", label="in the prior")
        figure.legend(frameon=False, fontsize=8, loc="outside upper right")
    panel.set(xlabel="chromosome", ylim=(0, 1.15 * panel.get_ylim()[1]))
    panel.set_ylabel(f"effect of one sd{note}".replace(", ", ",\n"))
    order = np.argsort(-sizes)[:LABELLED]
    label_peaks(panel, across[order], sizes[order], [fit.scorer.schema.terms[k] for k in result.terms[places[order]]])
    return figure


def _alpha_axis(panel: Axes) -> None:
    panel.set(xlabel="penalty level (alpha)", xscale="log")
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    panel.xaxis.set_major_formatter("{x:g}")
    panel.xaxis.set_minor_formatter(NullFormatter())
    panel.invert_xaxis()


def draw_traces(traces: dict[str, Trace], names: Sequence[str], hidden: Integers | None = None) -> Figure:
    """One panel for each titled path, without the `hidden` terms."""
    figure, axes = panels(len(traces), size=(8, 3.4))
    for panel, (title, trace) in zip(axes, traces.items(), strict=True):
        steps = np.argsort(-trace.alphas)[: np.count_nonzero(trace.alphas)]
        kept = np.flatnonzero(~np.isin(trace.terms, [] if hidden is None else hidden))
        alphas, paths = trace.alphas[steps], trace.effects[steps][:, kept].T
        if not paths.any():
            say_empty(panel, "Nothing was selected.")
            continue
        # The first to enter are the most telling, and their order does not depend on units.
        first = np.argsort(np.argmax(paths != 0, axis=1), kind="stable")[: len(PALETTE)]
        panel.add_collection(LineCollection([np.column_stack([alphas, path]) for path in paths], color=MUTED, lw=0.6))
        for place in first:
            panel.plot(alphas, paths[place], linewidth=1.8, label=literal(names[trace.terms[kept[place]]], 22))
        _alpha_axis(panel)
        panel.set_ylabel("effect")
        panel.set_title(title, fontsize=10, loc="left")
        panel.legend(title="first to enter", frameon=False, fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def path(fit: QuantileFit) -> Figure:
    """How the effects grow as the penalty is relaxed, from left to right, down to the level that was chosen."""
    estimates = [fit.result.estimates[number] for number in _drawn(fit, MOST_PANELS - 1)]
    traces = {f"quantile {estimate.quantile:g}": estimate.path for estimate in estimates}
    return draw_traces(traces, fit.scorer.schema.terms, fit.result.unpenalized)


def tuning(fit: QuantileFit) -> Figure:
    """The criterion at each setting that was tried. Lower is better, and the ring marks the choice."""
    result, estimates = fit.result, [fit.result.estimates[number] for number in _drawn(fit, MOST_PANELS)]
    figure, axes = panels(len(estimates), columns=2, size=(4.6, 3.2))
    for panel, estimate in zip(axes, estimates, strict=True):
        alphas, shares, criteria, _ = estimate.trials.T
        searched = len(estimate.path.alphas) > 0 and alphas.min() > 0
        if searched:
            for share in np.unique(shares):
                panel.plot(alphas[shares == share], criteria[shares == share], ".-", label=f"{share:g}")
            _alpha_axis(panel)
            if shares.any():
                panel.legend(title="prior weight", frameon=False, fontsize=8, ncols=2)
        else:
            panel.plot(shares, criteria, ".-")
            panel.set_xlabel("weight of the prior")
        chosen = (alphas == estimate.alpha) & (shares == estimate.prior_weight)
        panel.plot((alphas if searched else shares)[chosen], criteria[chosen], "o", ms=11, mfc="none", color="#333333")
        panel.set_ylabel({"cv": "log of the held-out check loss", "hbic": "HBIC"}.get(result.rule, "BIC"))
        panel.set_title(f"quantile {estimate.quantile:g}", fontsize=10, loc="left")
    return figure


PLOTS = {"genome": genome, "effects": effects, "quantiles": quantiles, "path": path, "tuning": tuning}
