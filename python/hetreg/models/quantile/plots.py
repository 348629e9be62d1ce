"""Figures of a quantile fit."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from hetreg._util.arrays import Integers
from hetreg.models.genotypes import require_genome
from hetreg.models.quantile.result import QuantileFit, Trace
from hetreg.report.genome import genome_axis
from hetreg.report.style import MUTED, PALETTE, colour, literal, panels, say_empty


def _strongest(fit: QuantileFit, most: int) -> Integers:
    """Places among the terms with an effect, strongest first. Covariates are left out if there was a penalty."""
    result = fit.result
    order = np.argsort(-abs(result.slopes).max(axis=1) * result.standard_deviations, kind="stable")
    return order[:most] if result.rule == "none" else order[~np.isin(result.terms[order], result.unpenalized)][:most]


def effects(fit: QuantileFit, most: int = 20) -> Figure:
    """The strongest effects, as the change in the response for one standard deviation of each column."""
    result, shown = fit.result, _strongest(fit, most)
    figure, (panel,) = panels(size=(7, 1.4 + 0.2 * max(len(shown), 3) * (0.8 + 0.2 * len(result.estimates))))
    if not len(shown):
        say_empty(panel, "Nothing was selected.")
        return figure
    for number, estimate in enumerate(result.estimates):
        sizes = result.slopes[shown, number] * result.standard_deviations[shown]
        rows = np.arange(len(shown)) + 0.7 * ((number + 0.5) / len(result.estimates) - 0.5)
        if estimate.standard_errors is None:
            panel.hlines(rows, 0, sizes, color=colour(number), linewidth=1)
        else:
            errors = estimate.standard_errors[1 + np.searchsorted(result.unpenalized, result.terms[shown])]
            panel.errorbar(
                sizes, rows, xerr=1.96 * errors * result.standard_deviations[shown], fmt="none", color=colour(number)
            )
        panel.plot(sizes[sizes != 0], rows[sizes != 0], "o", ms=5, color=colour(number), label=f"{estimate.quantile:g}")
    panel.axvline(0, color=MUTED, linewidth=1)
    panel.set_yticks(range(len(shown)), [literal(fit.scorer.schema.terms[term]) for term in result.terms[shown]])
    panel.set(xlabel=f"change in {literal(fit.response)} for one standard deviation", ylim=(len(shown) - 0.5, -0.5))
    figure.legend(title="quantile", frameon=False, loc="outside right upper")
    return figure


def quantiles(fit: QuantileFit, most: int = 9) -> Figure:
    """How the strongest effects change from low to high quantiles. With a penalty, zero means not selected there."""
    result, shown = fit.result, _strongest(fit, most)
    figure, axes = panels(max(len(shown), 1), columns=3, size=(2.9, 2.1))
    if not len(shown):
        say_empty(axes[0], "Nothing was selected.")
    order = np.argsort([estimate.quantile for estimate in result.estimates])
    estimates = [result.estimates[number] for number in order]
    across = [estimate.quantile for estimate in estimates]
    for panel, place in zip(axes, shown, strict=False):
        term, slopes = result.terms[place], result.slopes[place, order]
        panel.plot(across, slopes, "o-", ms=4)
        at = 1 + np.searchsorted(result.unpenalized, term)
        reach = np.array([np.nan if x.standard_errors is None else 1.96 * x.standard_errors[at] for x in estimates])
        panel.fill_between(across, slopes - reach, slopes + reach, alpha=0.2, linewidth=0)
        panel.axhline(0, color=MUTED, linewidth=1)
        panel.set_title(literal(fit.scorer.schema.terms[term], 26), fontsize=10)
        panel.set(xlabel="quantile", ylabel="effect", xlim=(0, 1))
    return figure


def genome(fit: QuantileFit) -> Figure:
    """The selected variants along the genome, with the size of their effects. Rings mark those in the prior."""
    result = fit.result
    figure, axes = panels(len(result.estimates), size=(9, 2.6), sharey=True)
    known = require_genome(fit.scorer.schema)
    places = np.flatnonzero(known.places(result.terms) >= 0)
    variants = known.facts(result.terms[places])
    in_prior = np.isin(result.terms[places], result.prior_terms)
    for number, (panel, estimate) in enumerate(zip(axes, result.estimates, strict=True)):
        starts = genome_axis(panel, known.chromosome_lengths)
        across = variants["chromosome"].replace_strict(starts).to_numpy() + variants["position"].to_numpy()
        sizes = abs(result.slopes[places, number]) * result.standard_deviations[places]
        has = sizes > 0
        panel.vlines(across[has], 0, sizes[has], color=colour(number), linewidth=1)
        panel.plot(across[has], sizes[has], "o", ms=4, color=colour(number))
        panel.plot(across[has & in_prior], sizes[has & in_prior], "o", ms=9, mfc="none", color="#333333", mew=0.8)
        for k in np.argsort(-sizes)[: min(3, np.count_nonzero(has))]:
            label = literal(fit.scorer.schema.terms[result.terms[places[k]]])
            panel.annotate(label, (across[k], sizes[k]), xytext=(7, -2), textcoords="offset points", fontsize=8)
        panel.set_title(f"quantile {estimate.quantile:g}", fontsize=10, loc="left")
        panel.set_ylabel("effect of one sd")
    axes[-1].set(xlabel="chromosome", ylim=(0, 1.05 * axes[-1].get_ylim()[1]))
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
    traces = {f"quantile {estimate.quantile:g}": estimate.path for estimate in fit.result.estimates}
    return draw_traces(traces, fit.scorer.schema.terms, fit.result.unpenalized)


def tuning(fit: QuantileFit) -> Figure:
    """The criterion at each setting that was tried. Lower is better, and the ring marks the choice."""
    result = fit.result
    figure, axes = panels(len(result.estimates), columns=2, size=(4.6, 3.2))
    for panel, estimate in zip(axes, result.estimates, strict=True):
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
