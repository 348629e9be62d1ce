"""Figures of a multi-source fit."""

from __future__ import annotations

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from hetreg.errors import counted
from hetreg.models.multisource import tables
from hetreg.models.multisource.result import MultiSourceFit, benchmark, source_labels
from hetreg.models.multisource.tables import NEAR_MISSES, by_clarity
from hetreg.report.style import DIVERGING, MUTED, PALETTE, colour, literal, panels, say_empty

MEASURE_TITLES = {
    "bayes_factor": "Bayes factor",
    "phi_divergence": "φ-divergence",
    "mean_distance": "Posterior mean distance",
}
MOST_NUMBERED_CASES = 5
MOST_ANNOTATED_CELLS = 150
MOST_TICKS = 25


def _by_quantile(table: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """A table's part for each quantile, by its label; one unlabelled part if there is one quantile."""
    if "quantile" not in table.columns:
        return {"": table}
    return {f"quantile {level:g}": part for (level,), part in table.group_by("quantile", maintain_order=True)}


def effects(fit: MultiSourceFit, most: int = 30) -> Figure:
    """Effects shared by all sources. A filled dot is a selected effect: the change in the response for one unit of
    that column, with its 95% interval. Open dots are the nearest misses, which the model sets to zero. The bars give
    the probability that each column has any effect.
    """
    shared = tables.coefficients(fit, 0.95).filter(pl.col("source").is_null())
    count = shared.filter("selected")["term"].n_unique()
    terms = by_clarity(shared)["term"].unique(maintain_order=True).head(min(most, count + NEAR_MISSES)).to_list()
    parts = _by_quantile(shared.filter(pl.col("term").is_in(terms))) if terms else {}
    height = 1.3 + max(len(terms), 4) * (0.2 + 0.07 * len(parts))
    figure, (sizes, chances) = panels(2, 2, (3.75, height), sharey=True, width_ratios=(3, 1))
    if not terms:
        say_empty(sizes, "There are no shared candidates.")
        chances.set_axis_off()
        return figure
    for index, (label, part) in enumerate(parts.items()):
        step, shade = 0.7 / len(parts), colour(index)
        places = np.array([terms.index(term) for term in part["term"]]) + step * (index - (len(parts) - 1) / 2)
        selected = part["selected"].to_numpy()
        sizes.hlines(
            places, part["lower"], part["upper"], colors=shade, alpha=np.where(selected, 1, 0.4), linewidth=1.6
        )
        faces = [shade if chosen else "white" for chosen in selected]
        sizes.scatter(part["estimate"], places, 24, facecolors=faces, edgecolors=shade, zorder=3)
        chances.barh(places, part["probability"], 0.85 * step, color=shade, label=label)
    sizes.axvline(0, color=MUTED, linewidth=0.8, zorder=0)
    sizes.set_yticks(range(len(terms)), map(literal, terms))
    sizes.set(xlabel=f"Effect on {literal(fit.response)}", ylim=(len(terms) - 0.4, -0.6))
    chances.set(xlabel="Probability", xlim=(0, 1), xticks=(0, 0.5, 1))
    if count > most:
        sizes.set_title(f"The clearest {most} of {count:,} selected effects", fontsize=10)
    if len(parts) > 1:
        figure.legend(loc="outside upper center", ncols=min(len(parts), 4), frameon=False, fontsize=9)
    return figure


def sources(fit: MultiSourceFit, most: int = 20) -> Figure:
    """Effects that may differ between sources. Each cell is one column's effect in one source: red raises the
    response and blue lowers it, and the deeper the colour, the clearer the evidence. Grey cells have no effect in the
    model.
    """
    specific, labels = (
        tables.coefficients(fit, 0.95).filter(pl.col("source").is_not_null()),
        source_labels(fit.scorer.schema),
    )
    shown = set(by_clarity(specific.filter("selected"))["term"].unique(maintain_order=True).head(most))
    terms = [term for term in specific["term"].unique(maintain_order=True) if term in shown]
    if not terms:
        figure, (panel,) = panels(size=(7.5, 1.2))
        say_empty(panel, "No effect within a single source was selected.")
        return figure
    parts = _by_quantile(specific.filter(pl.col("term").is_in(terms)))
    figure, axes = panels(len(parts), size=(7.5, 1.5 + 0.32 * len(terms)))
    for panel, (title, part) in zip(axes, parts.items(), strict=True):
        estimates, lower, upper, selected = (
            part[name].to_numpy().reshape(len(labels), len(terms)).T
            for name in ("estimate", "lower", "upper", "selected")
        )
        evidence = np.divide(
            3.92 * estimates, upper - lower, out=np.full(estimates.shape, np.nan), where=selected & (upper > lower)
        )
        panel.set_facecolor("#E4E7EA")
        image = panel.imshow(evidence, cmap=DIVERGING, vmin=-6, vmax=6, aspect="auto", interpolation="nearest")
        if estimates.size <= MOST_ANNOTATED_CELLS and len(labels) <= 10:
            for row, column in np.argwhere(selected):
                ink = "white" if abs(evidence[row, column]) > 3.6 else "black"
                panel.text(column, row, f"{estimates[row, column]:.2g}", ha="center", va="center", size=9, color=ink)
        ticks = range(0, len(labels), -(-len(labels) // MOST_TICKS))
        panel.set_xticks(ticks, [literal(labels[tick], 14) for tick in ticks], rotation=90 * (len(labels) > 6))
        panel.set_yticks(range(len(terms)), map(literal, terms))
        panel.set_title(title, fontsize=10)
    figure.colorbar(image, ax=axes, label="Estimate ÷ error", extend="both", aspect=10 * len(axes))
    return figure


def influence(fit: MultiSourceFit) -> Figure:
    """How far each row sways the fit, by three measures. Rows above the dashed line (the mean plus two standard
    deviations) stand out, and ringed rows are flagged by the Bayes factor; the highest carry their row number. Check
    them for errors or unusual biology. The fit keeps them.
    """
    parts, labels = _by_quantile(tables.case_influence(fit)), source_labels(fit.scorer.schema)
    figure, axes = panels(3 * len(parts), 3, (3.0, 2.7), sharex=True)
    for index, (title, part) in enumerate(parts.items()):
        cases = part.with_row_index("row", offset=1).drop_nulls("source")
        for panel, measure in zip(axes[3 * index :], MEASURE_TITLES, strict=False):
            _index_plot(panel, cases, measure, cases["source"].cast(pl.Enum(labels)).to_physical().to_numpy())
        axes[3 * index].set_ylabel(title.capitalize() or "Influence")
    if len(labels) <= len(PALETTE):
        dots = [Line2D([], [], marker="o", linestyle="", color=colour(code)) for code in range(len(labels))]
        names = [literal(label, 14) for label in labels]
        figure.legend(
            dots, names, loc="outside lower center", ncols=len(labels), frameon=False, fontsize=9, handletextpad=0
        )
    return figure


def _index_plot(panel: Axes, cases: pl.DataFrame, measure: str, codes: np.ndarray) -> None:
    rows, values, flagged = (cases[name].to_numpy() for name in ("row", measure, "flagged"))
    for code, shade in enumerate(PALETTE):
        own = codes % len(PALETTE) == code
        panel.plot(rows[own], values[own], ".", markersize=3.5, color=shade)
    panel.plot(
        rows[flagged], values[flagged], "o", markersize=5.5, fillstyle="none", color="black", markeredgewidth=0.6
    )
    panel.axhline(benchmark(values), color="#555555", linestyle="--", linewidth=0.8)
    for case in np.flatnonzero(flagged)[np.argsort(-values[flagged])[:MOST_NUMBERED_CASES]]:
        panel.annotate(str(rows[case]), (rows[case], values[case]), (4, 1), textcoords="offset points", size=8)
    panel.set_title(MEASURE_TITLES[measure], fontsize=10)
    panel.set_xlabel("Row")


def elbo(fit: MultiSourceFit) -> Figure:
    """The evidence lower bound, which the variational fit climbs. It never falls, and it levels off once the fit has
    converged.
    """
    figure, (panel,) = panels(size=(7.5, 2.8))
    labels = list(_by_quantile(tables.sources(fit)))
    for label, trace in zip(labels, (at.elbo for at in fit.result.fits), strict=True):
        legend = f"{label or 'ELBO'}: {trace[-1]:,.1f} after {counted(len(trace), 'sweep')}"
        panel.plot(np.arange(1, len(trace) + 1), trace - trace[0], marker="o", markersize=3, label=legend)
    panel.set(xlabel="Sweep", ylabel="Gain since the first sweep")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.legend(frameon=False, fontsize=9)
    return figure


PLOTS = {"effects": effects, "sources": sources, "influence": influence, "elbo": elbo}
