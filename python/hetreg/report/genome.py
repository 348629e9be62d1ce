"""The genome as a horizontal axis."""

import numpy as np
from matplotlib.axes import Axes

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
