"""The network drawn on a circle, on which no label can cover another."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hetreg.errors import counted
from hetreg.models.network import pairs as tested
from hetreg.models.network.canvas import add_legend, canvas, largest_regions
from hetreg.models.network.modules import modules
from hetreg.models.network.result import NetworkFit
from hetreg.models.network.tables import PAIR
from hetreg.report.style import MUTED, colour, literal, say_empty

MOST_GENES = 48
INK, ARC = "#1D2730", "#009E73"
SIGNS = {"rise together": colour(1), "oppose each other": colour(0), "sign changes in space": "#7F7F7F"}


def network(
    fit: NetworkFit,
    regions: Sequence[str] | None = None,
    pairs: int = MOST_GENES,
    genes: Sequence[str] | None = None,
    ax: Any = None,
) -> Figure:
    """The genes of the leading pairs, with every link that is called between them. A thicker line is a stronger link.

    `regions` defaults to the six largest, or to the whole tissue on a single `ax`. Each brings the genes of its first
    `pairs`. `genes` names them instead, and one gene brings its partners.
    """
    names: list[Any] = largest_regions(fit) if regions is None else np.atleast_1d(regions).tolist()
    if regions is None and (len(names) == 1 or isinstance(ax, Axes)):
        names = [None]
    links = [tested.pairs(fit, name) for name in names]
    groups, numbers = _grouped(fit, _chosen(fit, links, pairs, genes), pl.concat(links))
    shown = [gene for group in groups for gene in group]
    side, columns = {1: (6.5, 1), 2: (5.5, 2), 4: (5.5, 2)}.get(len(names), (5.0, 3))
    figure, axes = canvas(ax, len(names), columns, (side, side if shown else 1.5))
    meanings: set[int] = set()
    for panel, name, table in zip(axes, names, links, strict=True):
        among = table.filter(pl.col(end).is_in(shown) for end in PAIR)
        count = counted(table.height, "pair")
        count = count if among.height == table.height else f"{among.height:,} of {count}"
        panel.set_title(count if name is None else f"{literal(name)}: {count}", fontsize=11)
        if shown:
            meanings |= _draw(panel, groups, numbers, among)
        else:
            say_empty(panel, "No pair was called.")
    signs = [sign for number, sign in enumerate(SIGNS.items()) if number in meanings]
    keys: list[Artist] = [Line2D([], [], color=shade, linewidth=3, label=meaning) for meaning, shade in signs]
    if any(numbers):
        keys.append(Line2D([], [], color=ARC, linewidth=6, alpha=0.45, label="module, by number"))
    add_legend(axes, keys, ax is None)
    return figure


def _chosen(fit: NetworkFit, links: list[pl.DataFrame], pairs: int, genes: Sequence[str] | None) -> list[str]:
    if genes is not None:
        named = [fit.result.genes[gene] for gene in tested.gene_numbers(fit, genes, "genes")]
        if len(named) != 1:
            return named
        links, pairs = [table.filter(pl.any_horizontal(pl.col(PAIR) == named[0])) for table in links], MOST_GENES
    # Regions take turns to bring their next pair's genes onto the circle.
    ranked = pl.concat(table.head(pairs).with_row_index("rank") for table in links).sort("rank", maintain_order=True)
    chosen: dict[str, None] = {} if genes is None else dict.fromkeys(named)
    for pair in ranked.select(PAIR).rows():
        if len(chosen.keys() | pair) <= MOST_GENES:
            chosen |= dict.fromkeys(pair)
    return list(chosen)


def _grouped(fit: NetworkFit, genes: list[str], links: pl.DataFrame) -> tuple[list[list[str]], list[int | None]]:
    """The genes by module and then the others, with linked ones side by side; and each group's module."""
    import networkx

    graph = networkx.Graph()
    graph.add_nodes_from(genes)
    graph.add_edges_from(links.filter(pl.col(end).is_in(genes) for end in PAIR).select(PAIR).rows())
    module_of = dict(modules(fit)["gene", "module"].rows())
    groups: dict[int | None, list[str]] = {}
    for gene in networkx.dfs_preorder_nodes(graph):
        groups.setdefault(module_of.get(gene), []).append(gene)
    numbers = sorted(groups, key=lambda number: number or np.inf)
    return [groups[number] for number in numbers], numbers


def _draw(panel: Axes, groups: list[list[str]], numbers: list[int | None], pairs: pl.DataFrame) -> set[int]:
    """Returns which of the `SIGNS` were drawn."""
    genes, gaps = [gene for group in groups for gene in group], np.repeat(range(len(groups)), list(map(len, groups)))
    step = 2 * np.pi / (len(genes) + 0.6 * len(groups))
    angles = np.pi / 2 - step * (np.arange(len(genes)) + 0.6 * gaps + 0.8)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    a, b = (np.array([genes.index(gene) for gene in pairs[end]], int) for end in PAIR)
    # Quadratic curves that bend inwards, so that even neighbours' lines clear the dots between them.
    along, middle = np.linspace(0, 1, 24)[:, None, None], (places[a] + places[b]) / 2
    bend = 0.65 * middle * np.linalg.norm(middle, axis=1, keepdims=True) ** 3
    curves = (1 - along) ** 2 * places[a] + 2 * along * (1 - along) * bend + along**2 * places[b]
    ranges = (pairs[f"{part}partial_correlation"].fill_null(0).to_numpy() for part in ("", "least_", "greatest_"))
    mean, least, greatest = ranges
    reverses = np.minimum(-least, greatest) > 2 * abs(mean)
    strengths, signs = np.where(reverses, (greatest - least) / 4, abs(mean)), np.select([reverses, mean < 0], [2, 1], 0)
    shades = np.array(list(SIGNS.values()))[signs].tolist()
    panel.add_collection(
        LineCollection(list(curves.swapaxes(0, 1)), colors=shades, linewidths=0.5 + 9 * strengths, alpha=0.8)
    )
    inks = np.where(np.bincount(np.r_[a, b], minlength=len(genes)) > 0, INK, MUTED)
    panel.scatter(places[:, 0], places[:, 1], s=20, c=inks, zorder=3, linewidths=0)
    for group, number in enumerate(numbers):
        if number is not None:
            margin = min(0.35 * step, 0.08)
            arc = np.linspace(angles[gaps == group].min() - margin, angles[gaps == group].max() + margin, 40)
            panel.plot(
                1.085 * np.cos(arc), 1.085 * np.sin(arc), color=ARC, linewidth=9, alpha=0.45, solid_capstyle="butt"
            )
            panel.text(
                1.085 * np.cos(arc.mean()), 1.085 * np.sin(arc.mean()), str(number), ha="center", va="center", size=7
            )
    start, size = 1.17 if any(numbers) else 1.07, min(9, 500 / len(genes))
    for gene, (x, y), angle, ink in zip(genes, start * places, np.degrees(angles), inks, strict=True):
        turn, edge = (angle, "left") if x >= 0 else (angle + 180, "right")
        label = literal(gene, 12)
        panel.text(x, y, label, rotation=turn, rotation_mode="anchor", ha=edge, va="center", size=size, color=ink)
    reach = start + 0.07 + 0.05 * min(12, max(map(len, genes)))
    panel.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    panel.set_axis_off()
    return set(signs.tolist())
