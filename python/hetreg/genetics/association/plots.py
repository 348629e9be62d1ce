"""Figures of a one-variant scan."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from hetreg._util.arrays import Floats
from hetreg.data.genotypes import Genotypes
from hetreg.data.matrix import Matrix
from hetreg.errors import InputError, p_text, require_columns
from hetreg.genetics.association.result import GENOME_WIDE, ScanResult
from hetreg.report.genome import draw_locus, genome_axis
from hetreg.report.style import MUTED, colour, literal, panels

MOST_PANELS = 4
"""With more tests than this, the quantiles are drawn as their combined test."""
MOST_NEIGHBOURS = 2000


def _visible(across: Floats, up: Floats) -> tuple[Floats, Floats]:
    """One point for each pixel, since millions would take minutes to draw."""
    if not len(up):
        return across, up
    column, row = (np.round((x - x.min()) / (np.ptp(x) or 1) * size) for x, size in ((across, 1000), (up, 300)))
    kept = pl.Series(301 * column + row).arg_unique().to_numpy()
    return across[kept], up[kept]


def _tests(scan: ScanResult) -> dict[str, str]:
    """The columns to draw, and their titles."""
    if len(scan.inflation) > MOST_PANELS:
        return {"p_mean": "mean", "p_combined": "all quantiles"}
    return {test: "mean" if test == "p_mean" else f"quantile {test.removeprefix('p_q')}" for test in scan.inflation}


def manhattan(scan: ScanResult) -> Figure:
    """Each variant's evidence, along the genome. The dashed line is p = 5e-8."""
    tests = _tests(scan)
    figure, axes = panels(len(tests), size=(9, 2.7))
    lengths = dict(scan.table.group_by("chromosome").agg(pl.col("position").max()).iter_rows())
    for number, (panel, (test, title)) in enumerate(zip(axes, tests.items(), strict=True)):
        starts = genome_axis(panel, lengths)
        place = pl.col("chromosome").replace_strict(starts, return_dtype=pl.Float64) + pl.col("position")
        points = scan.table.drop_nulls(test).select("name", place=place, height=-pl.col(test).log10())
        panel.plot(*_visible(points["place"].to_numpy(), points["height"].to_numpy()), ".", ms=3, color=colour(number))
        panel.axhline(-np.log10(GENOME_WIDE), color=MUTED, linestyle="--", linewidth=1)
        for name, across, up in points.top_k(1, by="height").iter_rows():
            side = -1 if across > 0.8 * panel.get_xlim()[1] else 1
            where: dict[str, Any] = {
                "xytext": (5 * side, 2),
                "textcoords": "offset points",
                "ha": "left" if side > 0 else "right",
            }
            panel.annotate(literal(name), (across, up), fontsize=8, **where)
        panel.set(ylabel=f"−log10 p, {title}", ylim=(0, 1.08 * panel.get_ylim()[1]))
    unplaced = (scan.table["position"] == 0).any()
    axes[-1].set_xlabel("chromosome" + " (variants of unknown position stand at its start)" * unplaced)
    return figure


def qq(scan: ScanResult) -> Figure:
    """The p-values against those that chance would give. An early rise above the line means inflation."""
    figure, (panel,) = panels(size=(5, 4.2))
    for test, title in _tests(scan).items():
        observed = -np.log10(scan.table[test].drop_nulls().sort().to_numpy())
        expected = -np.log10((np.arange(len(observed)) + 0.5) / max(len(observed), 1))
        label = f"{title}, λ = {scan.inflation[test]:.2f}" if test in scan.inflation else title
        panel.plot(*_visible(expected, observed), ".", ms=3, label=label)
    panel.axline((0, 0), slope=1, color=MUTED, linewidth=1)
    panel.set(xlabel="expected −log10 p", ylabel="observed −log10 p")
    panel.legend(frameon=False, markerscale=3)
    return figure


def _row(scan: ScanResult, variant: str | None) -> dict[str, Any]:
    if variant is None:
        return scan.strongest() or {}
    require_columns([variant], scan.table["name"], "the variant to draw")
    row = scan.table.row(by_predicate=pl.col("name") == variant, named=True)
    if row["p_value"] is None:
        raise InputError(f"the variant {variant!r} was not tested")
    return row


def region(scan: ScanResult, variant: str | None = None, kilobases: float | None = None, *, panel: Genotypes) -> Figure:
    """The evidence around a variant, coloured by each neighbour's squared correlation with it.

    By default the window holds a megabase on each side, or the hundred nearest variants if those reach further.
    """
    lead = _row(scan, variant)
    table = scan.table.with_row_index("at").filter(chromosome=lead["chromosome"]).drop_nulls("p_value")
    # Variants of unknown position are drawn only with each other, in the order of the file.
    is_placed = lead["position"] > 0
    table = table.filter((pl.col("position") > 0) == is_placed)
    table = table.with_columns(place=pl.col("position") if is_placed else pl.int_range(1, pl.len() + 1))
    distance = (table["place"] - table.filter(name=lead["name"])["place"].item()).abs()
    nearest = distance.sort()[:100][-1]
    reach = nearest if not is_placed else max(1e6, nearest) if kilobases is None else 1000 * kilobases
    table = table.filter(distance <= reach).sort(pl.col("name") != lead["name"], "p_value")[:MOST_NEIGHBOURS]
    dosages = Matrix(
        [replace(panel[:: -(-len(panel) // 10_000)], covariates=()).at_variants(table["at"].to_numpy())]
    ).dense()
    centred = dosages - dosages.mean(axis=0)
    squares = np.maximum((centred**2).sum(axis=0), 1e-12)
    linkage = (centred[:, 0] @ centred) ** 2 / (squares * squares[0])
    figure, (axes,) = panels(size=(7.5, 3.4))
    heights, chromosome = -np.log10(table["p_value"].to_numpy()), lead["chromosome"] if is_placed else None
    figure.colorbar(draw_locus(axes, table["place"].to_numpy(), heights, linkage, lead["name"], chromosome), label="r²")
    axes.axhline(-np.log10(GENOME_WIDE), color=MUTED, linestyle="--", linewidth=1)
    return figure


def effects(scan: ScanResult, variant: str | None = None) -> Figure:
    """A variant's effect at each quantile, with 95% intervals. The band is the interval of its effect on the mean."""
    row, levels = _row(scan, variant), sorted(scan.quantiles)
    estimates, errors = (
        np.array([row[f"{name}_q{level:g}"] for level in levels], float) for name in ("beta", "std_error")
    )
    figure, (panel,) = panels(size=(6, 3.6))
    reach = 1.96 * row["std_error"]
    panel.axhspan(row["beta"] - reach, row["beta"] + reach, color="#E3E8EC", linewidth=0)
    panel.axhline(0, color=MUTED, linewidth=1)
    panel.errorbar(levels, estimates, 1.96 * errors, fmt="o", capsize=3, color=colour(0))
    test = "" if row.get("p_heterogeneity") is None else f"; test of equal effects, {p_text(row['p_heterogeneity'])}"
    panel.set_title(literal(row["name"]) + test, fontsize=10, loc="left")
    panel.set(xlabel="quantile", xlim=(0, 1), ylabel=f"{literal(scan.trait, 20)} for each {literal(row['allele1'], 8)}")
    return figure


PLOTS: dict[str, Any] = {"manhattan": manhattan, "qq": qq, "effects": effects}
