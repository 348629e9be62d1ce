"""Figures of fine-mapping."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hetreg.errors import InputError
from hetreg.models.finemap.result import Signals
from hetreg.report.genome import draw_locus
from hetreg.report.style import MUTED, colour, literal, panels, say_empty

PANELS = 12
BARS = 8


def loci(signals: Signals, numbers: Sequence[int]) -> Figure:
    """Each signal's variants, by their evidence given the other signals. Rings mark the credible set."""
    figure, axes = panels(len(numbers), 2, size=(4.6, 2.9))
    for panel, number in zip(axes, numbers, strict=True):
        rows = signals.linked.filter(signal=number).sort("probability", descending=True, maintain_order=True)
        is_placed = (rows["position"] > 0).all() or rows["position"][0] > 0
        shown = rows.filter(pl.col("position") > 0) if is_placed else rows
        places = (shown["position"] if is_placed else shown["column"].rank()).to_numpy()
        heights, members = -np.log10(shown["p_value"].to_numpy()), shown["member"].to_numpy()
        chromosome = rows["chromosome"][0]
        points = draw_locus(
            panel, places, heights, shown["r2"].to_numpy(), rows["term"][0], chromosome if is_placed else None
        )
        rings = np.asarray(points.get_offsets())[members[np.argsort(shown["r2"].to_numpy(), kind="stable")]]
        panel.scatter(rings[:, 0], rings[:, 1], s=60, c="none", edgecolors=colour(1))
        unplaced = rows["member"].sum() - members.sum()
        _title(
            panel,
            signals,
            number,
            f", {unplaced} unplaced" if unplaced else "" if is_placed else f", chromosome {chromosome}",
        )
    figure.colorbar(points, ax=axes, label="r² with the lead", shrink=min(1, 2 / len(axes)))
    return figure


def shares(signals: Signals, numbers: Sequence[int]) -> Figure:
    """Each signal's likeliest columns, with the probability that each is its cause. The credible set is in blue."""
    figure, axes = panels(len(numbers), 3, size=(3.4, 2.2))
    for panel, number in zip(axes, numbers, strict=True):
        rows = signals.linked.filter(signal=number).sort("probability", descending=True, maintain_order=True)[:BARS]
        panel.barh(
            range(rows.height), rows["probability"], color=[colour(0) if member else MUTED for member in rows["member"]]
        )
        panel.set_yticks(range(rows.height), [literal(term, 20) for term in rows["term"]])
        panel.set(xlim=(0, 1), ylim=(max(rows.height, 3) - 0.5, -0.5), xlabel="probability")
        _title(panel, signals, number, "")
    return figure


def _title(panel: Axes, signals: Signals, number: int, remark: str) -> None:
    lead = signals.leads().row(number - 1, named=True)
    panel.set_title(
        f"Signal {number}, quantile {lead['quantile']:g}: set of {lead['size']}{literal(remark)}",
        fontsize=9,
        loc="left",
    )


def draw(signals: Signals, numbers: Sequence[int] | None) -> Figure:
    count = signals.leads().height
    numbers = range(1, min(count, PANELS) + 1) if numbers is None else numbers
    if wrong := [number for number in numbers if number not in range(1, count + 1)]:
        raise InputError(f"there is no signal {wrong[0]!r}; there are {count}")
    if not len(numbers):
        figure, (panel,) = panels()
        say_empty(panel, "No signal stands out from chance.")
        return figure
    return (shares if signals.adjustment is None else loci)(signals, numbers)
