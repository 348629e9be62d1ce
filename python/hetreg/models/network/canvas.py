"""What the network's figures share."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hetreg.errors import InputError, counted
from hetreg.models.network import tables
from hetreg.models.network.result import NetworkFit
from hetreg.report.style import keep_text_editable, panels

MOST_REGIONS = 6


def largest_regions(fit: NetworkFit, most: int = MOST_REGIONS) -> list[str]:
    return tables.regions(fit).filter(pl.col("cells").rank("ordinal", descending=True) <= most)["region"].to_list()


def canvas(ax: Any, count: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    """The user's axes, or else a new figure of `count` panels."""
    if ax is None:
        return panels(count, columns, size)
    axes = list(np.ravel(ax))
    if len(axes) != count or not all(isinstance(panel, Axes) for panel in axes):
        raise InputError(f"this plot has {counted(count, 'panel')}, so ax must be as many matplotlib Axes")
    keep_text_editable(figure := axes[0].figure.figure)
    return figure, axes


def add_legend(axes: list[Axes], keys: list[Artist], is_ours: bool) -> None:
    """Below our own figure, or below the first of the user's axes."""
    style: dict[str, Any] = {"handles": keys, "frameon": False, "fontsize": 9}
    if keys and is_ours:
        axes[0].figure.legend(loc="outside lower center", ncols=min(len(keys), 4), **style)
    elif keys:
        axes[0].legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, **style)
