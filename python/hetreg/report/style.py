"""The look that all figures share. Figures are made without pyplot, so they hold no global state."""

import io
from functools import partial
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7A5195", "#333333")
"""Mostly Okabe and Ito's colours, which colour-blind readers can tell apart."""
MUTED = "#9AA3AB"
DIVERGING = "RdBu_r"


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def literal(text: object, most: int = 32) -> str:
    """A user's name as a label: never read as mathematics, never hidden from a legend, and not too long."""
    label = str(text)
    label = label if len(label) <= most else label[: most - 1] + "…"
    return ("\u200a" if label.startswith("_") else "") + label.replace("$", r"\$")


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def keep_text_editable(figure: Figure) -> None:
    """Make the figure save its text as text, in embedded TrueType fonts, which journals ask for."""
    figure.savefig = partial(_save_with_text, figure)  # type: ignore[method-assign]


def _save_with_text(figure: Figure, *args: Any, **options: Any) -> None:
    with rc_context({"pdf.fonttype": 42, "ps.fonttype": 42, "svg.fonttype": "none"}):
        type(figure).savefig(figure, *args, **options)


class _NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        return png(self)


def panels(
    count: int = 1, columns: int = 1, size: tuple[float, float] = (7.5, 3.8), **options: Any
) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, each of `size` inches, in rows of at most `columns`."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = _NotebookFigure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    keep_text_editable(figure)
    axes = list(np.ravel(figure.subplots(rows, columns, squeeze=False, **options)))
    for spare in axes[count:]:
        spare.remove()
    for panel in axes[:count]:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=9)
        panel.set_prop_cycle(color=PALETTE)
    return figure, axes[:count]


def say_empty(panel: Axes, message: str) -> None:
    """Put a message in place of a plot that has nothing to show."""
    panel.text(0.5, 0.5, message, ha="center", va="center", color="#555555", transform=panel.transAxes)
    panel.set_axis_off()
