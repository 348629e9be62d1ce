"""A network's findings in words."""

import numpy as np

from hetreg.errors import counted
from hetreg.models.network import tables
from hetreg.models.network.result import NetworkFit


def finding(fit: NetworkFit) -> str:
    result, pairs, regions = fit.result, tables.pairs(fit), tables.regions(fit)
    fields = int(result.adjustments.analysed.sum())
    scope = f"among {counted(len(result.genes), 'gene')} in {counted(fields, 'field')}"
    rate = f"a false discovery rate of {fit.settings['fdr'] * 100:g}%"
    if pairs.is_empty():
        return f"No pair of genes is linked {scope}, at {rate}."
    leading = [
        f"{a}–{b} ({'' if fields == 1 else counted(count, 'field') + ', '}partial correlation {strength:+.2f})"
        for a, b, count, strength in pairs.select("gene_a", "gene_b", "fields", "partial_correlation").head(3).rows()
    ]
    # The rate is that of edges. False ones are scattered, so their share of the pairs is higher.
    joined = "" if fields == 1 else f"; they join {counted(pairs.height, 'pair')} of genes"
    sentences = [
        f"Found {counted(len(result.edges.field), 'edge')} {scope}, at {rate}{joined}.",
        f"{'Strongest' if fields == 1 else 'Most widespread'}: {', '.join(leading)}.",
    ]
    if regions.height > 1:
        ranked = regions.sort("edges_per_field", maintain_order=True).select("region", "edges_per_field").rows()
        (low, fewest), (high, most) = ranked[0], ranked[-1]
        sentences.append(f"Edges in a field range from {fewest:.1f} in region {low} to {most:.1f} in region {high}.")
    if fit.settings["cell_type"] is None:
        sentences.append("All cells were treated as one population, so an edge may only mean a shared cell type.")
    return " ".join(sentences)


def details(fit: NetworkFit) -> list[str]:
    result, settings = fit.result, fit.settings
    analysed = result.adjustments.analysed
    removed = ["each cell's total count"] if settings["values"] == "counts" or settings["total"] else []
    removed += ["cell type"] if settings["cell_type"] else []
    removed.append(f"spatial trends (median degree {np.median(result.adjustments.trend_degree[analysed]):g})")
    if patterned := np.count_nonzero(result.adjustments.local_patterns):
        removed.append(f"finer patterns shared with neighbouring cells (in {counted(patterned, 'field')})")
    lines = [
        "An edge is a pair of genes that, in one field, rise or fall together from cell to cell more than the "
        "other genes explain. It is an association, not proof that one regulates the other.",
        f"{'Tiles' if settings['fov'] is None else 'Fields'} hold a median of "
        f"{np.median(result.fields.cells[analysed]):,.0f} cells. Adjusted for {', '.join(removed)}.",
        f"About {(1 - result.edges.probability).sum():,.1f} of the {len(result.edges.field):,} edges are expected "
        f"to be false. The learned prior probability of an edge is {result.density:.2g}.",
    ]
    if settings["borrow"] and analysed.sum() > 1:
        lines.append(
            f"Fields shared evidence, with correlations of {result.local_correlation:g} between neighbours in a region "
            f"and {result.global_correlation:g} across the tissue; these are tuning values, not findings."
        )
    rounds = counted(result.rounds, "round")
    stopped = f"Stopped after {rounds} with some probabilities still moving; trust the probable edges most."
    return [*lines, f"Converged in {rounds}." if result.converged else stopped]
