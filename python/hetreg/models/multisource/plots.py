"""Figures of a multi-source fit."""

from __future__ import annotations

import textwrap

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from hetreg.errors import counted
from hetreg.models.multisource import tables
from hetreg.models.multisource.result import MultiSourceFit, benchmark, source_labels
from hetreg.models.multisource.tables import NEAR_MISSES, by_clarity
from hetreg.report.style import DIVERGING, MUTED, PALETTE, colour, literal, panels, say_empty

MOST_NUMBERED_CASES = 10
LABEL_SIZE = np.array([0.016, 0.06])
"""The width of a digit and the height of a row's number, as shares of the axes."""
MOST_FOREST_SOURCES = 30
MOST_ANNOTATED_CELLS = 150
MOST_TICKS = 25


def _by_quantile(fit: MultiSourceFit, table: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """A table's part for each quantile that is shown, by its label; one unlabelled part if there is one quantile."""
    if not fit.result.several:
        return {"": table}
    return {f"quantile {at.quantile:g}": table.filter(quantile=at.quantile) for at in fit.result.shown_fits}


def _per_sd(fit: MultiSourceFit, shared: pl.DataFrame) -> tuple[pl.DataFrame, str]:
    """Shared effects for one standard deviation of each column, which puts them on one axis, and that axis's label."""
    result, label = fit.result, f"Effect on {literal(fit.response)}"
    if result.sds is None or shared.is_empty():
        return shared, label
    names = result.effect_names(fit.scorer.schema, np.arange(len(result.shared)))
    sds = pl.col("term").replace_strict(names, result.sds, return_dtype=pl.Float64)
    return shared.with_columns(pl.col("estimate", "lower", "upper") * sds), f"{label}, per SD of the column"


def _shared(fit: MultiSourceFit) -> pl.DataFrame:
    """The shared effects that can be estimated, at the quantiles that are shown."""
    shared = tables.shown_effects(fit).filter(pl.col("source").is_null())
    return pl.concat(_by_quantile(fit, shared).values())


def _quantile_legend(figure: Figure, labels: list[str]) -> None:
    if len(labels) > 1:
        lines = [Line2D([], [], marker="o", color=colour(index)) for index in range(len(labels))]
        figure.legend(lines, labels, loc="outside upper center", ncols=len(labels), frameon=False, fontsize=9)


def effects(fit: MultiSourceFit, most: int = 30) -> Figure:
    """Effects pooled over the sources. A filled dot is an effect in the model: the change in the response for one
    standard deviation of that column, with its 95% interval. Any open dot is a near miss, which the model sets to
    zero. The bars give the probability that a candidate has any effect.
    """
    shared, axis = _per_sd(fit, _shared(fit))
    count = shared.filter("selected")["term"].n_unique()
    terms = by_clarity(shared)["term"].unique(maintain_order=True).head(min(most, count + NEAR_MISSES)).to_list()
    parts = _by_quantile(fit, shared.filter(pl.col("term").is_in(terms))) if terms else {}
    height = 1.3 + max(len(terms), 4) * (0.2 + 0.07 * len(parts))
    figure, (sizes, chances) = panels(2, 2, (3.75, height), sharey=True, width_ratios=(3, 1))
    if not terms:
        say_empty(sizes, "There are no shared candidates.")
        chances.set_axis_off()
        return figure
    for index, part in enumerate(parts.values()):
        step, shade = 0.7 / len(parts), colour(index)
        places = np.array([terms.index(term) for term in part["term"]]) + step * (index - (len(parts) - 1) / 2)
        selected = part["selected"].to_numpy()
        sizes.hlines(
            places, part["lower"], part["upper"], colors=shade, alpha=np.where(selected, 1, 0.4), linewidth=1.6
        )
        faces = [shade if chosen else "white" for chosen in selected]
        sizes.scatter(part["estimate"], places, 24, facecolors=faces, edgecolors=shade, zorder=3)
        chances.barh(places, part["probability"].fill_null(0), 0.85 * step, color=shade)
    sizes.axvline(0, color=MUTED, linewidth=0.8, zorder=0)
    sizes.set_yticks(range(len(terms)), map(literal, terms))
    sizes.set(xlabel=axis, ylim=(len(terms) - 0.4, -0.6))
    chances.set(xlabel="Probability", xlim=(0, 1), xticks=(0, 0.5, 1))
    if count > most:
        sizes.set_title(f"The clearest {most} of {count:,} selected effects", fontsize=10)
    _quantile_legend(figure, list(parts))
    return figure


def forest(fit: MultiSourceFit, most: int = 6) -> Figure:
    """Each source's own estimate of the clearest effects, with its 95% interval, above any pooled one (a diamond).
    All panels have one axis. A small p-value, of heterogeneity, says that the sources differ by more than chance.
    """
    pooled, axis = _per_sd(fit, by_clarity(_shared(fit).filter("selected")))
    terms = pooled["term"].unique(maintain_order=True).head(most).to_list()
    if not terms:
        figure, (panel,) = panels(size=(7.5, 1.2))
        say_empty(panel, "There is no shared effect in the model.")
        return figure
    largest = np.sort(np.argsort(-fit.result.source_rows, kind="stable")[:MOST_FOREST_SOURCES])
    labels = [source_labels(fit.scorer.schema)[source] for source in largest]
    places = {label: place for place, label in enumerate(labels)}
    own = _per_sd(fit, tables.by_source(fit, 0.95).filter(pl.col("source").is_in(labels)))[0].drop_nulls("estimate")
    rows = pl.concat([own, pooled], how="diagonal").filter(pl.col("term").is_in(terms))
    parts = _by_quantile(fit, rows.with_columns(place=pl.col("source").replace_strict(places, default=len(labels))))
    # One source in other units must not flatten the rest, so it is drawn as an arrow at the edge.
    extent = pl.max_horizontal(pl.col("estimate", "lower", "upper").abs())
    ends = pl.concat(parts.values()).select(extent).to_numpy()
    reach = max(4 * np.nanmedian(ends), 1.5 * (pooled.select(extent.max()).item() or 0))
    size = 7.5 / min(len(terms), 3), 1.1 + (len(labels) + 1) * (0.15 + 0.06 * len(parts))
    figure, axes = panels(len(terms), 3, size, sharex=True, sharey=True)
    for panel, term in zip(axes, terms, strict=True):
        for index, part in enumerate(part.filter(term=term) for part in parts.values()):
            heights = part["place"].to_numpy() + 0.7 / len(parts) * (index - (len(parts) - 1) / 2)
            lower, centre, upper = np.clip(part.select("lower", "estimate", "upper").to_numpy().T, -reach, reach)
            panel.hlines(heights, lower, upper, colors=colour(index), linewidth=1.4)
            marks = np.select([part["source"].is_null().to_numpy(), centre == reach, centre == -reach], [*"D><"], "s")
            for mark in np.unique(marks):
                at = marks == mark
                panel.plot(centre[at], heights[at], mark, markersize=4 if mark == "s" else 6, color=colour(index))
        tests = (part.filter(term=term)["p_heterogeneity"].drop_nulls() for part in parts.values())
        shown = ", ".join(f"{p[0]:.{2 if p[0] > 1e-3 else 1}g}" if len(p) else "–" for p in tests)
        panel.set_title(f"{literal(term, 24)}\n{textwrap.fill(f'p = {shown}', 26)}", fontsize=9)
        panel.axvline(0, color=MUTED, linewidth=0.8, zorder=0)
        panel.tick_params(labelbottom=True)
    axes[0].set_yticks(range(len(labels) + 1), [*(literal(label, 14) for label in labels), "Pooled"])
    axes[0].set_ylim(len(labels) + 0.6, -0.6)
    left_out = len(fit.result.source_rows) - len(labels)
    figure.supxlabel(axis + (f" ({counted(left_out, 'smaller source')} not shown)" if left_out else ""), fontsize=10)
    _quantile_legend(figure, list(parts))
    return figure


def sources(fit: MultiSourceFit, most: int = 20) -> Figure:
    """Effects that may differ between sources. Each cell is one column's effect in one source: red raises the
    response and blue lowers it, and the deeper the colour, the clearer the evidence. Any grey cell has no effect in the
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
    parts = _by_quantile(fit, specific.filter(pl.col("term").is_in(terms)))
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
    """How far each row sways the fit. The ringed rows are those in the table of influential rows: above the dashed line
    (the mean plus two standard deviations), or with a value far outside its column. The highest carry their
    numbers. Check them for errors or unusual biology. The fit keeps them.
    """
    labels, listed = source_labels(fit.scorer.schema), _by_quantile(fit, tables.influential_rows(fit))
    figure, axes = panels(len(listed), size=(7.5, 3.0), sharex=True)
    for panel, (title, part) in zip(axes, _by_quantile(fit, tables.case_influence(fit)).items(), strict=True):
        cases = part.with_row_index("row", offset=1).drop_nulls("source")
        shades = cases["source"].cast(pl.Enum(labels)).to_physical().to_numpy() % len(PALETTE)
        rows, values = cases["row"].to_numpy(), cases["bayes_factor"].to_numpy()
        for code, shade in enumerate(PALETTE):
            panel.plot(rows[shades == code], values[shades == code], ".", markersize=3.5, color=shade)
        ringed = listed[title].select("row", "bayes_factor")
        panel.plot(*ringed.to_numpy().T, "o", markersize=6, fillstyle="none", color="black", markeredgewidth=0.6)
        panel.axhline(benchmark(values), color="#555555", linestyle="--", linewidth=0.8)
        room = LABEL_SIZE * np.array([len(str(rows.max())) * rows.max(), values.max()])
        numbered: list[tuple[int, float]] = []
        for point in ringed.head(MOST_NUMBERED_CASES).rows():
            if all((abs(np.subtract(point, other)) > room).any() for other in numbered):
                panel.annotate(str(point[0]), point, (4, 1), textcoords="offset points", size=8)
                numbered.append(point)
        panel.set_title(title.capitalize(), fontsize=10)
        panel.set_ylabel("Influence (Bayes factor)")
    axes[-1].set_xlabel("Row")
    if len(labels) <= len(PALETTE):
        dots = [Line2D([], [], marker="o", linestyle="", color=colour(code)) for code in range(len(labels))]
        names = [literal(label, 14) for label in labels]
        figure.legend(
            dots, names, loc="outside lower center", ncols=len(labels), frameon=False, fontsize=9, handletextpad=0
        )
    return figure


def elbo(fit: MultiSourceFit) -> Figure:
    """The evidence lower bound, which the variational fit climbs. It never falls, and it levels off once the fit has
    converged.
    """
    figure, (panel,) = panels(size=(7.5, 2.8))
    for at in fit.result.shown_fits:
        label, trace = f"quantile {at.quantile:g}" if fit.result.several else "", at.elbo
        legend = f"{label or 'ELBO'}: {trace[-1]:,.1f} after {counted(len(trace), 'sweep')}"
        panel.plot(np.arange(1, len(trace) + 1), trace - trace[0], marker="o", markersize=3, label=legend)
    panel.set(xlabel="Sweep", ylabel="Gain since the first sweep")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.legend(frameon=False, fontsize=9)
    return figure


PLOTS = {"effects": effects, "forest": forest, "sources": sources, "influence": influence, "elbo": elbo}
