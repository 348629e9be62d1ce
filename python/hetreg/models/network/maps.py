"""Figures that show the tissue."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PatchCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from hetreg._util.arrays import Floats, Integers
from hetreg.errors import InputError
from hetreg.models.network import modules as communities
from hetreg.models.network import per_cell, tables
from hetreg.models.network.canvas import add_legend, canvas, largest_regions
from hetreg.models.network.pairs import pairs
from hetreg.models.network.result import Fields, NetworkFit
from hetreg.report.style import DIVERGING, MUTED, colour, literal

MOST_PANELS = 12
MOST_MODULES = 6
MOST_CELLS = 100_000
"""More dots than this only paint over each other."""
MOST_LABELLED_FIELDS = 60
LEAST_COLOUR_RANGE = 0.3
"""So that a weak pair is not painted in the deepest colour."""


def _by_slide(layout: Fields) -> dict[str, Integers]:
    return {layout.slide_names[slide]: np.flatnonzero(layout.slides == slide) for slide in np.unique(layout.slides)}


def _regions_are_slides(layout: Fields) -> bool:
    """Whether the regions are groups of whole slides, which titles can name."""
    sections = set(zip(layout.slides.tolist(), layout.regions, strict=True))
    return len(set(layout.regions)) > 1 and len(sections) == len(set(layout.slides.tolist()))


def _titled_slides(layout: Fields) -> list[tuple[str, Integers]]:
    def title(name: str, region: str) -> str:
        return f"{literal(name, 14)}: {literal(region, 14)}" if is_grouped and name != region else literal(name)

    is_grouped = _regions_are_slides(layout)
    return [(title(name, layout.regions[numbers[0]]), numbers) for name, numbers in _by_slide(layout).items()]


def _regions_interlock(layout: Fields) -> bool:
    """Whether one region's boxes cover much of another's, as those of tiles do along a winding border."""
    low, high, regions = layout.boxes[:, :2], layout.boxes[:, 2:], np.array(layout.regions)
    for field, area in enumerate((high - low).prod(axis=1)):
        others = (layout.slides == layout.slides[field]) & (regions != regions[field])
        shared = (np.minimum(high[others], high[field]) - np.maximum(low[others], low[field])).clip(0).prod(axis=1)
        if (shared > 0.15 * area).any():
            return True
    return False


def _tissue_panels(layout: Fields, shown: list[tuple[str, Integers]], ax: Any) -> tuple[Figure, list[Axes]]:
    """A titled panel for each set of fields, in the shape of their slide. There are `MOST_PANELS` at most."""
    if len(shown) > MOST_PANELS:
        title, numbers = shown[MOST_PANELS - 1]
        shown = [*shown[: MOST_PANELS - 1], (f"{title}\n({len(shown) - MOST_PANELS} more are not drawn)", numbers)]
    extents = []
    for _, numbers in shown:
        boxes = layout.boxes[layout.slides == layout.slides[numbers[0]]]
        extents.append(np.array([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)]))
    width, height = np.ptp(extents[0], axis=0)
    columns, across = (
        (1, 8.0) if len(shown) == 1 else (2, 4.5) if len(shown) < 5 else (3, 3.3) if len(shown) < 10 else (4, 2.5)
    )
    tallness = float(np.clip(height / width, 0.35, 1.0)) if width > 0 else 0.9
    figure, axes = canvas(ax, len(shown), columns, (across, 0.8 * across * tallness + 0.9))
    for panel, (title, _), extent in zip(axes, shown, extents, strict=True):
        panel.set_title(title, fontsize=10)
        panel.update_datalim(extent)
        panel.autoscale_view()
        panel.set_aspect("equal")
        panel.set_axis_off()
    return figure, axes


def _rectangles(boxes: Floats) -> list[Rectangle]:
    return [Rectangle((left, bottom), right - left, top - bottom) for left, bottom, right, top in boxes]


def _outline_regions(fit: NetworkFit, axes: list[Axes], shown: list[tuple[str, Integers]], is_ours: bool) -> None:
    layout, names = fit.result.fields, largest_regions(fit)
    if len(names) < 2 or _regions_are_slides(layout):
        return
    # The first two colours are the painted values' red and blue.
    shades = {name: colour(2 + number) for number, name in enumerate(names)}
    for panel, (_, numbers) in zip(axes, shown, strict=False):
        boxes = layout.boxes[numbers]
        inset = 0.015 * np.tile(boxes[:, 2:] - boxes[:, :2], 2) * [1, 1, -1, -1]
        edges = [shades.get(layout.regions[field], MUTED) for field in numbers]
        width = 1.6 if len(numbers) <= MOST_LABELLED_FIELDS else 0.6
        panel.add_collection(
            PatchCollection(_rectangles(boxes + inset), facecolors="none", edgecolors=edges, linewidths=width)
        )
    keys: list[Artist] = [
        Rectangle((0, 0), 1, 1, fill=False, color=shade, linewidth=1.6, label=literal(name, 18))
        for name, shade in shades.items()
    ]
    add_legend(axes, keys, is_ours)


def _paint(fit: NetworkFit, panel: Axes, numbers: Integers, values: Floats, scale: ScalarMappable, panels: int) -> None:
    cells = fit.rows("a map of the cells")
    rows = np.concatenate([cells.members[field] for field in numbers])
    rows = rows[:: -(-len(rows) // MOST_CELLS)]
    size = np.clip(6e4 / (len(rows) * min(panels, 8)), 0.8, 36)
    shades = np.asarray(scale.to_rgba(values[rows]))
    # The scale's middle is white, in which a cell would vanish.
    shades[:, :3] = np.minimum(shades[:, :3], 0.9)
    panel.scatter(cells.x[rows], cells.y[rows], c=shades, s=size, linewidths=0, rasterized=True)


def edge(fit: NetworkFit, genes: Sequence[str] | None = None, ax: Any = None) -> Figure:
    """One pair's partial correlation over the tissue, with a dot for each cell. A slide has one colour unless the
    strength clearly varies.

    `genes` names the pair. By default it is the leading one whose strength varies, or else the leading one.
    """
    if genes is not None and (isinstance(genes, str) or len(genes) != 2):
        raise InputError(f"genes must be the two genes of one pair, not {genes!r}")
    varies, layout = pl.col("variation_q_value") <= fit.settings["fdr"], fit.result.fields
    if genes is None:
        genes = (
            pairs(fit).sort(varies.fill_null(False), descending=True, maintain_order=True).select(tables.PAIR).row(0)
        )
    values = per_cell.edge_field(fit, *genes)["partial_correlation"].to_numpy()
    limit = max(float(np.nanquantile(abs(values), 0.999)), LEAST_COLOUR_RANGE)
    scale = ScalarMappable(Normalize(-limit, limit), DIVERGING)
    shown = _titled_slides(layout)
    figure, axes = _tissue_panels(layout, shown, ax)
    for panel, (_, numbers) in zip(axes, shown, strict=False):
        _paint(fit, panel, numbers, values, scale, len(axes))
    if not _regions_interlock(layout):
        _outline_regions(fit, axes, shown, ax is None)
    figure.colorbar(scale, ax=axes, label="partial correlation", shrink=0.7)
    title = " – ".join(map(literal, genes))
    if ax is None:
        figure.suptitle(title, fontsize=12)
    elif not fit.result.has_slides:
        axes[0].set_title(title, fontsize=10)
    return figure


def modules(fit: NetworkFit, numbers: Sequence[int] | None = None, slide: Any = None, ax: Any = None) -> Figure:
    """Where the leading modules are expressed: each cell's mean standardised expression of a module's genes.

    `numbers` names the modules, and `slide` another slide than the first.
    """
    layout, scores = fit.result.fields, per_cell.module_scores(fit)
    members = dict(communities.modules(fit).group_by("module", maintain_order=True).agg("gene").rows())
    numbers = list(members)[:MOST_MODULES] if numbers is None else np.atleast_1d(numbers).tolist()
    if not 0 < len(numbers) <= MOST_PANELS or not set(numbers) <= members.keys():
        raise InputError(
            f"numbers must be those of {MOST_PANELS} modules at most, from 1 to {len(members)}, not {numbers!r}"
        )
    slides = _by_slide(layout)
    name = next(iter(slides)) if slide is None else tables.one_of(slide, list(slides), "slide")
    titles = [f"{number}: {', '.join(literal(gene, 9) for gene in members[number][:3])}" for number in numbers]
    figure, axes = _tissue_panels(layout, [(title, slides[name]) for title in titles], ax)
    scale = ScalarMappable(Normalize(-2, 2), DIVERGING)
    for panel, number in zip(axes, numbers, strict=True):
        _paint(fit, panel, slides[name], scores[f"module_{number}"].to_numpy(), scale, len(axes))
    figure.colorbar(scale, ax=axes, label=f"score ({literal(name)})" if name else "score", shrink=0.6, extend="both")
    return figure


def fields(fit: NetworkFit, ax: Any = None) -> Figure:
    """The fields as they lie on the slide, shaded by their number of edges. Fields with more cells reveal more."""
    layout, counts = fit.result.fields, tables.fields(fit)["edges"].cast(pl.Float64).to_numpy()
    shown = _titled_slides(layout)
    if apart := _regions_interlock(layout):
        regions = np.array(layout.regions)
        shown = [
            (f"{slide} {literal(region)}".strip(), numbers[regions[numbers] == region])
            for slide, numbers in shown
            for region in dict.fromkeys(regions[numbers])
        ]
    norm = Normalize(0, max(1, np.nanmax(counts)))
    figure, axes = _tissue_panels(layout, shown, ax)
    for panel, (_, numbers) in zip(axes, shown, strict=False):
        tiles = PatchCollection(
            _rectangles(layout.boxes[numbers]), cmap="Blues", norm=norm, edgecolors=MUTED, linewidths=0.4
        )
        tiles.set_array(counts[numbers])
        panel.add_collection(tiles)
    if not apart:
        _outline_regions(fit, axes, shown, ax is None)
    figure.colorbar(ScalarMappable(norm, "Blues"), ax=axes, label="edges", shrink=0.7, ticks=MaxNLocator(integer=True))
    figure.draw_without_rendering()
    for panel, (_, numbers) in zip(axes, shown, strict=False):
        for field in numbers if len(numbers) <= MOST_LABELLED_FIELDS else []:
            _label(panel, layout, field, "white" if norm(counts[field]) > 0.6 else "black")
    return figure


def _label(panel: Axes, layout: Fields, field: int, ink: str) -> None:
    """Write a field's name in its box, if it fits there."""
    corners = layout.boxes[field].reshape(2, 2)
    name = layout.names[field].removeprefix(f"{layout.slide_names[layout.slides[field]]}/").removeprefix("tile ")
    x, y = corners.mean(axis=0)
    text = panel.text(x, y, literal(name, 10), ha="center", va="center", size=8, color=ink, in_layout=False)
    if (text.get_window_extent().size > np.ptp(panel.transData.transform(corners), axis=0)).any():
        text.remove()
