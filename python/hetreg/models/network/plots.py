"""Figures of a spatial network. Each takes `ax`, the matplotlib Axes to draw on: one for each of its panels."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hetreg.models.network import comparison, maps, tables
from hetreg.models.network.canvas import MOST_REGIONS, add_legend, canvas, largest_regions
from hetreg.models.network.circle import INK, network
from hetreg.models.network.result import NetworkFit
from hetreg.report.style import MUTED, literal


def differences(fit: NetworkFit, region: Any = None, other: Any = None, top: int = 20, ax: Any = None) -> Figure:
    """The pairs that differ most clearly between regions: the difference in partial correlation, with its 95% interval.

    `region` and `other` are those of `differences`, and `top` is the number of pairs.
    """
    compared = comparison.differences(fit, region, other).drop_nulls("q_value")
    table, is_one = compared.head(top), compared["region"].n_unique() == 1
    figure, (panel,) = canvas(ax, 1, 1, (7.0, 1.5 + 0.25 * table.height))
    keys: list[Artist] = []
    table, fdr = table.with_row_index("row"), fit.settings["fdr"]
    for side, ink, label in (
        (pl.col("q_value") <= fdr, INK, f"q ≤ {fdr:g}"),
        (pl.col("q_value") > fdr, MUTED, f"q > {fdr:g}"),
    ):
        if (part := table.filter(side)).height:
            panel.hlines(part["row"], part["lower"], part["upper"], color=ink)
            panel.plot(part["difference"], part["row"], "o", color=ink, markersize=5)
            keys.append(Line2D([], [], color=ink, marker="o", markersize=5, label=label))
    panel.axvline(0, color=MUTED, linewidth=0.8, zorder=0)
    rows = table["region", *tables.PAIR].rows()
    names = [
        f"{literal(a, 14)} – {literal(b, 14)}" + ("" if is_one else f" in {literal(own, 14)}") for own, a, b in rows
    ]
    panel.set_yticks(range(table.height), names)
    first = literal(rows[0][0]) if is_one else "the region"
    second = literal(table["other"][0]) if rows else "the other"
    panel.set(xlabel=f"partial correlation in {first} less that in {second}", ylim=(table.height - 0.4, -0.6))
    add_legend([panel], keys, ax is None)
    return figure


def connectivity(fit: NetworkFit, top: int = 20, ax: Any = None) -> Figure:
    """The best-connected genes: how many edges each has in an average field.

    `top` is the number of genes.
    """
    names, table = largest_regions(fit, 2 * MOST_REGIONS), tables.connectivity(fit)
    degrees = np.column_stack([table.filter(region=name)["degree"] for name in names])
    shown = np.argsort(-degrees.max(axis=1), kind="stable")[: max(1, min(top, np.count_nonzero(degrees.any(axis=1))))]
    degrees, label = degrees[shown], "edges in an average field"
    figure, (panel,) = canvas(ax, 1, 1, (max(6.0, 3 + 0.6 * len(names)), 1.2 + 0.23 * len(shown)))
    if len(names) == 1:
        panel.barh(range(len(shown)), degrees[:, 0])
        panel.set(xlabel=label, ylim=(len(shown) - 0.4, -0.6))
    else:
        figure.colorbar(panel.imshow(degrees, cmap="Blues", vmin=0, aspect="auto"), ax=panel, label=label)
        for (row, column), degree in np.ndenumerate(degrees):
            ink = "white" if degree > 0.6 * degrees.max() else "black"
            panel.text(column, row, f"{degree:.1f}", ha="center", va="center", size=8, color=ink)
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if len(names) > 3 else {}
        panel.set_xticks(range(len(names)), [literal(name, 18) for name in names], **slant)
    genes = fit.result.genes
    panel.set_yticks(range(len(shown)), [literal(genes[gene]) for gene in shown])
    return figure


PLOTS = {
    "network": network,
    "differences": differences,
    "modules": maps.modules,
    "edge": maps.edge,
    "connectivity": connectivity,
    "fields": maps.fields,
}
