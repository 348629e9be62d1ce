"""A network's findings in words."""

import numpy as np
import polars as pl

from hetreg.errors import counted
from hetreg.models.network import tables
from hetreg.models.network.comparison import REST, differences
from hetreg.models.network.pairs import pairs
from hetreg.models.network.result import NetworkFit

REPLICATES = {"fields": "fields", "slides": "slides", "paired slides": "the slides that have both"}


def finding(fit: NetworkFit) -> str:
    result, linked, within = fit.result, pairs(fit), fit.settings["within"]
    places = counted(result.adjustments.analysed.sum(), "field")
    if result.has_slides:
        places += f" of {counted(len(np.unique(result.fields.slides[result.adjustments.analysed])), 'slide')}"
    scope = f"among {counted(len(result.genes), 'gene')} in {places}"
    scope += "" if within is None else f", within the cell type {within}"
    rate = f"a false discovery rate of {fit.settings['fdr'] * 100:g}%"
    if linked.is_empty():
        sentences = [f"No pair of genes is linked {scope}, at {rate}."]
    else:
        found = counted(linked.height, "linked pair") if result.tests else counted(len(result.edges.field), "edge")
        strongest = linked.sort(-pl.col("partial_correlation").abs(), maintain_order=True).head(3)
        leading = [f"{a}–{b} ({r:+.2f})" for a, b, r in strongest[*tables.PAIR, "partial_correlation"].rows()]
        sentences = [f"Found {found} {scope}, at {rate}.", f"Strongest partial correlations: {', '.join(leading)}."]
    if fit.settings["cell_type"] is None and linked.height:
        sentences.append("All cells were treated as one population, so a link may only mean a shared cell type.")
    return " ".join([*sentences, *_comparison(fit)][:3])


def _comparison(fit: NetworkFit) -> list[str]:
    """A sentence on how the regions differ, if there are several."""
    if fit.result.tests is None or len(tables.region_names(fit)) < 2 or (table := differences(fit)).is_empty():
        return []
    region, other = table["region", "other"].row(0)
    sides = "between a region and the rest" if other == REST else f"between {region} and {other}"
    if not table["q_value"].count():
        return [f"Differences {sides} cannot be tested with one field on each side."]
    count = table.filter(pl.col("q_value") <= fit.settings["fdr"]).n_unique(list(tables.PAIR))
    differ = {0: "No pair differs clearly", 1: "1 pair differs"}.get(count, f"{count:,} pairs differ")
    replicates = " or ".join(REPLICATES[kind] for kind in table["replicates"].unique().sort())
    return [f"{differ} {sides}, with {replicates} as replicates."]


def details(fit: NetworkFit) -> list[str]:
    result, settings = fit.result, fit.settings
    analysed, edges = result.adjustments.analysed, len(result.edges.field)
    removed = ["each cell's total count"] if settings["values"] == "counts" or settings["total"] else []
    removed += ["cell type", *(["the neighbours' types"] if result.tests else [])] if settings["cell_type"] else []
    removed.append(f"spatial trends (median degree {np.median(result.adjustments.trend_degree[analysed]):g})")
    if patterned := np.count_nonzero(result.adjustments.local_patterns):
        removed.append(f"finer patterns shared with neighbouring cells (in {counted(patterned, 'field')})")
    lines = [
        "A linked pair is two genes that rise or fall together from cell to cell more than the other genes explain. "
        "It is an association, not proof that one regulates the other.",
        *(sentence for sentence in _comparison(fit) if sentence not in finding(fit)),
    ]
    if result.tests is None:
        lines.append("This model was saved in format version 1: its pairs are those with an edge, and have no test.")
    elif (linked := pairs(fit)).height:
        varying = linked.filter(pl.col("variation_q_value") <= settings["fdr"]).height
        lines.append(f"The strength varies in space for {varying:,} of the {counted(linked.height, 'pair')}.")
    lines.append(
        f"{'Tiles' if settings['fov'] is None else 'Fields'} hold a median of "
        f"{np.median(result.fields.cells[analysed]):,.0f} cells. Adjusted for {', '.join(removed)}."
    )
    expected = f", of which about {(1 - result.edges.probability).sum():,.1f} are expected to be false" if edges else ""
    lines.append(f"An edge is a pair that is linked in one field. The fields have {counted(edges, 'edge')}{expected}.")
    if settings["borrow"] and analysed.sum() > 1:
        lines.append(
            f"Fields shared evidence, with correlations of {result.local_correlation:g} between neighbours in a region "
            f"and {result.global_correlation:g} across the tissue; these are tuning values, not findings."
        )
    rounds = counted(result.rounds, "round")
    stopped = f"Stopped after {rounds} with some probabilities still moving; trust the probable edges most."
    return [*lines, f"Converged in {rounds}." if result.converged else stopped]
