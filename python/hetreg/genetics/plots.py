"""Figures of a one-variant scan."""

from __future__ import annotations

from typing import Protocol

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from hetreg._util.arrays import Floats
from hetreg.errors import require_choice
from hetreg.report.genome import genome_axis
from hetreg.report.style import MUTED, colour, literal, panels


class Scan(Protocol):
    """What the figures read of a scan."""

    table: pl.DataFrame
    inflation: dict[str, float]


def _visible(across: Floats, up: Floats) -> tuple[Floats, Floats]:
    """One point for each pixel, since millions would take minutes to draw."""
    if not len(up):
        return across, up
    column, row = (np.round((x - x.min()) / (np.ptp(x) or 1) * size) for x, size in ((across, 1000), (up, 300)))
    kept = pl.Series(301 * column + row).arg_unique().to_numpy()
    return across[kept], up[kept]


def _title(test: str) -> str:
    return "mean" if test == "p_mean" else f"quantile {test.removeprefix('p_q')}"


def manhattan(scan: Scan) -> Figure:
    """Each variant's evidence, along the genome. The dashed line is p = 5e-8. Unknown positions are drawn at zero."""
    figure, axes = panels(len(scan.inflation), size=(9, 2.7))
    lengths = dict(scan.table.group_by("chromosome").agg(pl.col("position").max()).iter_rows())
    for number, (panel, test) in enumerate(zip(axes, scan.inflation, strict=True)):
        starts = genome_axis(panel, lengths)
        place = pl.col("chromosome").replace_strict(starts, return_dtype=pl.Float64) + pl.col("position")
        points = scan.table.drop_nulls(test).select("name", place=place, height=-pl.col(test).log10())
        panel.plot(*_visible(points["place"].to_numpy(), points["height"].to_numpy()), ".", ms=3, color=colour(number))
        panel.axhline(-np.log10(5e-8), color=MUTED, linestyle="--", linewidth=1)
        for name, across, up in points.top_k(1, by="height").iter_rows():
            panel.annotate(literal(name), (across, up), xytext=(5, -4), textcoords="offset points", fontsize=8)
        panel.set(ylabel=f"−log10 p, {_title(test)}", ylim=(0, None))
    axes[-1].set_xlabel("chromosome")
    return figure


def qq(scan: Scan) -> Figure:
    """The p-values against those that chance would give. An early rise above the line means inflation."""
    figure, (panel,) = panels(size=(5, 4.2))
    for test, inflation in scan.inflation.items():
        observed = -np.log10(scan.table[test].drop_nulls().sort().to_numpy())
        expected = -np.log10((np.arange(len(observed)) + 0.5) / max(len(observed), 1))
        panel.plot(*_visible(expected, observed), ".", ms=3, label=f"{_title(test)}, λ = {inflation:.2f}")
    panel.axline((0, 0), slope=1, color=MUTED, linewidth=1)
    panel.set(xlabel="expected −log10 p", ylabel="observed −log10 p")
    panel.legend(frameon=False, markerscale=3)
    return figure


PLOTS = {"manhattan": manhattan, "qq": qq}


def draw(scan: Scan, kind: str) -> Figure:
    require_choice("the plot's kind", kind, PLOTS)
    return PLOTS[kind](scan)
