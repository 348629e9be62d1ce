"""Figures of a spatial network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from hetreg._util.arrays import Floats
from hetreg.errors import InputError, counted
from hetreg.models.network import tables
from hetreg.models.network.result import NetworkFit
from hetreg.report.style import DIVERGING, MUTED, colour, literal, panels, say_empty

MOST_REGIONS = 6
MOST_SLIDES = 12
MOST_GENES = 40
MOST_CELLS = 100_000
"""More dots than this only paint over each other."""
MOST_LABELLED_FIELDS = 60
SIGNS = {"rise together": colour(1), "oppose each other": colour(0), "sign changes within fields": "#7F7F7F"}


def _largest_regions(fit: NetworkFit, most: int) -> list[str]:
    regions = tables.regions(fit)
    return regions.filter(pl.col("cells").rank("ordinal", descending=True) <= most)["region"].to_list()


def network(fit: NetworkFit, regions: Sequence[str] | None = None, pairs: int = 30) -> Figure:
    """The leading gene pairs of each region. A thicker line is a stronger link, a darker one is found in more of the
    region's fields, and a larger dot is a gene with more links.

    `regions` defaults to the six largest; `pairs` is the most that a region shows.
    """
    names = _largest_regions(fit, MOST_REGIONS) if regions is None else np.atleast_1d(regions).tolist()
    of_region = [tables.pairs(fit, region=name) for name in names]
    # Regions take turns to bring their next pair's genes onto the circle.
    ranked = pl.concat(table.head(pairs).with_row_index("rank") for table in of_region).sort(
        "rank", maintain_order=True
    )
    genes = _circle_order(ranked.select("gene_a", "gene_b").rows())
    side, columns = {1: (6.5, 1), 2: (5.0, 2), 4: (5.0, 2)}.get(len(names), (4.0, 3))
    figure, axes = panels(len(names), columns, (side, side if genes else 1.5))
    for panel, name, table in zip(axes, names, of_region, strict=True):
        shown = table.head(pairs).filter(pl.col("gene_a").is_in(genes), pl.col("gene_b").is_in(genes))
        count = (
            counted(table.height, "pair")
            if shown.height == table.height
            else f"{shown.height} of {table.height:,} pairs"
        )
        panel.set_title(f"{literal(name)}: {count}" if len(tables.region_names(fit)) > 1 else count, fontsize=11)
        if table.is_empty():
            say_empty(panel, "No edge was called.")
        else:
            _draw_circle(panel, genes, shown)
    if genes:
        keys = [Line2D([], [], color=shade, linewidth=3, label=meaning) for meaning, shade in SIGNS.items()]
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False, fontsize=9)
    return figure


def _circle_order(pairs: list[tuple[str, str]]) -> list[str]:
    """The genes of the first pairs, depth first, so that linked genes sit side by side."""
    partners: dict[str, list[str]] = {}
    for a, b in pairs:
        if len(partners.keys() | {a, b}) <= MOST_GENES:
            partners.setdefault(a, []).append(b)
            partners.setdefault(b, []).append(a)
    order, waiting = [], list(reversed(partners))
    while waiting:
        if (gene := waiting.pop()) not in order:
            order.append(gene)
            waiting += reversed(partners[gene])
    return order


def _draw_circle(panel: Axes, genes: list[str], pairs: pl.DataFrame) -> None:
    angles = np.pi / 2 - 2 * np.pi * (np.arange(len(genes)) + 0.5) / len(genes)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    a, b = (np.array([genes.index(gene) for gene in pairs[end]], int) for end in ("gene_a", "gene_b"))
    # Quadratic curves that bend towards the centre, the long ones most.
    along = np.linspace(0, 1, 24)[:, None, None]
    middle = (places[a] + places[b]) / 2
    bend = 0.65 * middle * np.linalg.norm(middle, axis=1, keepdims=True)
    curves = (1 - along) ** 2 * places[a] + 2 * along * (1 - along) * bend + along**2 * places[b]
    mean, least, greatest = (pairs[f"{part}partial_correlation"].to_numpy() for part in ("", "least_", "greatest_"))
    reverses = np.minimum(-least, greatest) > 2 * abs(mean)
    strengths = np.where(reverses, (greatest - least) / 4, abs(mean))
    shades = np.array(list(SIGNS.values()))[np.select([reverses, mean < 0], [2, 1], 0)]
    lines = LineCollection(list(curves.swapaxes(0, 1)), colors=shades.tolist(), linewidths=0.6 + 9 * strengths)
    if pairs.height:
        lines.set_alpha(0.2 + 0.75 * pairs["share"].to_numpy())
    panel.add_collection(lines)
    degrees = np.bincount(np.r_[a, b], minlength=len(genes))
    inks = np.where(degrees > 0, "#1D2730", MUTED)
    panel.scatter(places[:, 0], places[:, 1], s=12 + 14 * degrees, c=inks, zorder=3, linewidths=0)
    for gene, (x, y), angle, ink in zip(genes, 1.08 * places, np.degrees(angles), inks, strict=True):
        turn, edge = (angle, "left") if x >= 0 else (angle + 180, "right")
        panel.text(
            x, y, literal(gene, 12), rotation=turn, rotation_mode="anchor", ha=edge, va="center", size=9, color=ink
        )
    reach = 1.15 + 0.04 * min(12, max(map(len, genes)))
    panel.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    panel.set_axis_off()


def _slide_panels(fit: NetworkFit) -> tuple[Figure, list[tuple[Axes, list[int]]]]:
    """A panel in the tissue's shape for each slide, with the numbers of its fields."""
    layout = fit.result.fields
    slides = np.unique(layout.slides)[:MOST_SLIDES]
    first = layout.boxes[layout.slides == slides[0]]
    width, height = first[:, 2:].max(axis=0) - first[:, :2].min(axis=0)
    across = 8.0 if len(slides) == 1 else 4.5
    tallness = float(np.clip(height / width, 0.35, 0.9)) if width > 0 else 0.9
    figure, axes = panels(len(slides), 2, (across, 0.8 * across * tallness + 0.9))
    for panel, slide in zip(axes, slides, strict=True):
        panel.set_title(literal(layout.slide_names[slide]), fontsize=10)
        panel.set_aspect("equal")
        panel.set_axis_off()
    return figure, [
        (panel, np.flatnonzero(layout.slides == slide).tolist()) for panel, slide in zip(axes, slides, strict=True)
    ]


def _rectangles(boxes: Floats) -> list[Rectangle]:
    return [Rectangle((left, bottom), right - left, top - bottom) for left, bottom, right, top in boxes]


def _outline_regions(fit: NetworkFit, figure: Figure, slides: list[tuple[Axes, list[int]]]) -> None:
    layout, names = fit.result.fields, _largest_regions(fit, MOST_REGIONS)
    # The first two colours are the painted values' red and blue.
    shades = {name: colour(2 + number) for number, name in enumerate(names)} if len(names) > 1 else {}
    for panel, numbers in slides:
        boxes = layout.boxes[numbers]
        inset = 0.015 * np.tile(boxes[:, 2:] - boxes[:, :2], 2) * [1, 1, -1, -1]
        edges = [shades.get(layout.regions[field], MUTED) for field in numbers]
        width = 1.6 if shades and len(numbers) <= MOST_LABELLED_FIELDS else 0.6
        panel.add_collection(
            PatchCollection(_rectangles(boxes + inset), facecolors="none", edgecolors=edges, linewidths=width)
        )
        panel.autoscale_view()
    if shades:
        keys = [
            Rectangle((0, 0), 1, 1, fill=False, color=shade, linewidth=1.6, label=literal(name, 18))
            for name, shade in shades.items()
        ]
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False, fontsize=9)


def edge(fit: NetworkFit, genes: Sequence[str] | None = None) -> Figure:
    """The leading pair painted over the tissue, one dot for each cell. In red places the two genes rise together and
    in blue ones they oppose each other, once the other genes are allowed for; grey fields have no edge between them.

    `genes` names another pair.
    """
    if genes is not None and (isinstance(genes, str) or len(genes) != 2):
        raise InputError(f"genes must be the two genes of one pair, not {genes!r}")
    a, b = genes or tables.pairs(fit).select("gene_a", "gene_b").row(0)
    x, y, values = tables.edge_field(fit, a, b).select("x", "y", "partial_correlation").to_numpy().T
    limit = max(float(np.nanquantile(abs(values), 0.999)), 0.1)
    scale = ScalarMappable(Normalize(-limit, limit), DIVERGING)
    figure, slides = _slide_panels(fit)
    members = fit.rows("the edge plot").members
    for panel, numbers in slides:
        rows = np.concatenate([members[field] for field in numbers])
        rows = rows[:: -(-len(rows) // MOST_CELLS)]
        shades = np.asarray(scale.to_rgba(values[rows]))
        shades[np.nan_to_num(values[rows]) == 0] = (0.85, 0.85, 0.85, 1)
        size = np.clip(6e4 / (len(rows) * min(len(slides), 3)), 0.8, 36)
        panel.scatter(x[rows], y[rows], c=shades, s=size, linewidths=0, rasterized=True)
    _outline_regions(fit, figure, slides)
    figure.colorbar(scale, ax=[panel for panel, _ in slides], label="partial correlation", shrink=0.7)
    figure.suptitle(f"{literal(a)} – {literal(b)}", fontsize=12)
    return figure


def connectivity(fit: NetworkFit, top: int = 20) -> Figure:
    """The best-connected genes: how many edges each has in an average field of each region.

    `top` is the number of genes.
    """
    names, table = _largest_regions(fit, 2 * MOST_REGIONS), tables.connectivity(fit)
    degrees = np.column_stack([table.filter(region=name)["degree"] for name in names])
    shown = np.argsort(-degrees.max(axis=1), kind="stable")[: max(1, min(top, np.count_nonzero(degrees.any(axis=1))))]
    degrees, label = degrees[shown], "edges in an average field"
    figure, (panel,) = panels(size=(max(6.0, 3 + 0.6 * len(names)), 1.2 + 0.23 * len(shown)))
    if len(names) == 1:
        panel.barh(range(len(shown)), degrees[:, 0])
        panel.set(xlabel=label, ylim=(len(shown) - 0.4, -0.6))
    else:
        figure.colorbar(panel.imshow(degrees, cmap="Blues", vmin=0, aspect="auto"), label=label)
        for (row, column), degree in np.ndenumerate(degrees):
            ink = "white" if degree > 0.6 * degrees.max() else "black"
            panel.text(column, row, f"{degree:.1f}", ha="center", va="center", size=8, color=ink)
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if len(names) > 3 else {}
        panel.set_xticks(range(len(names)), [literal(name, 18) for name in names], **slant)
    genes = fit.result.genes
    panel.set_yticks(range(len(shown)), [literal(genes[gene]) for gene in shown])
    return figure


def fields(fit: NetworkFit) -> Figure:
    """The fields as they lie on the slide, shaded by their number of edges. A blank one had too few cells."""
    layout, counts = fit.result.fields, tables.fields(fit)["edges"].cast(pl.Float64).to_numpy()
    norm = Normalize(0, max(1, np.nanmax(counts)))
    figure, slides = _slide_panels(fit)
    for panel, numbers in slides:
        tiles = PatchCollection(_rectangles(layout.boxes[numbers]), cmap="Blues", norm=norm, linewidths=0)
        tiles.set_array(counts[numbers])
        panel.add_collection(tiles)
        for field in numbers if len(numbers) <= MOST_LABELLED_FIELDS else []:
            x, y = layout.boxes[field].reshape(2, 2).mean(axis=0)
            name = layout.names[field].removeprefix(f"{layout.slide_names[layout.slides[field]]}/")
            ink = "white" if norm(counts[field]) > 0.6 else "black"
            panel.text(x, y, literal(name, 10), ha="center", va="center", size=8, color=ink)
    _outline_regions(fit, figure, slides)
    axes = [panel for panel, _ in slides]
    figure.colorbar(ScalarMappable(norm, "Blues"), ax=axes, label="edges", shrink=0.7, ticks=MaxNLocator(integer=True))
    return figure


PLOTS = {"network": network, "edge": edge, "connectivity": connectivity, "fields": fields}
