"""The genome as a horizontal axis."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.transforms import Bbox

from hetreg._util.arrays import Floats
from hetreg.report.style import literal
from hetreg.serving.labels import chromosome_order


def genome_axis(panel: Axes, lengths: dict[str, int]) -> dict[str, float]:
    """Lay the chromosomes end to end in shaded bands, and return where each starts."""
    names = sorted(lengths, key=chromosome_order)
    spans = np.array([lengths[name] for name in names], float)
    # A chromosome whose positions are unknown still needs room.
    spans = np.where(spans > 0, spans, max(spans.sum() / 50, 1))
    starts = np.cumsum(spans) - spans
    wide = np.flatnonzero(spans > spans.sum() / 150)
    for band in wide[1::2]:
        panel.axvspan(starts[band], starts[band] + spans[band], color="#F0F3F5", zorder=0, linewidth=0)
    labels = [literal(names[band].removeprefix("chr"), 8) for band in wide]
    panel.set_xticks((starts + spans / 2)[wide], labels, fontsize=8)
    panel.set_xlim(-0.005 * spans.sum(), 1.005 * spans.sum())
    return dict(zip(names, starts.tolist(), strict=True))


def label_peaks(panel: Axes, across: Floats, heights: Floats, names: list[str]) -> None:
    """Name points in the order given, passing over any whose label would overprint another. Set the limits first."""
    middle, taken = np.mean(panel.get_xlim()), list[Bbox]()
    for place, height, name in zip(across, heights, names, strict=True):
        side, offset = ("right", (-7, -3)) if place > middle else ("left", (7, -3))
        label = panel.annotate(literal(name), (place, height), offset, textcoords="offset points", fontsize=8, ha=side)
        box = label.get_window_extent().padded(3)
        if box.count_overlaps(taken):
            label.remove()
        else:
            taken.append(box)


def draw_locus(
    panel: Axes, places: Floats, heights: Floats, linkage: Floats, lead: str, chromosome: str | None
) -> PathCollection:
    """−log10 p, coloured by r² with the lead, which comes first. Without a chromosome, places are ranks."""
    across, order = places / (1 if chromosome is None else 1e6), np.argsort(linkage, kind="stable")
    points = panel.scatter(
        across[order], heights[order], 16, linkage[order], cmap="viridis_r", vmin=0, vmax=1, linewidths=0
    )
    side = "right" if across[0] > (across.min() + across.max()) / 2 else "left"
    panel.annotate(literal(lead), (across[0], heights[0]), (0, 9), textcoords="offset points", fontsize=8, ha=side)
    where = "order in the file" if chromosome is None else f"chromosome {literal(chromosome, 16)}, Mb"
    panel.set(xlabel=where, ylabel="−log10 p", ylim=(0, 1.18 * heights.max() + 0.5))
    panel.locator_params(axis="x", nbins=5)
    panel.ticklabel_format(axis="x", useOffset=False)
    return points
