"""Which tables and plots a result folder and a report hold."""

import polars as pl

from hetreg.models.network import pairs, tables
from hetreg.models.network.comparison import differences
from hetreg.models.network.modules import modules
from hetreg.models.network.result import NetworkFit


def named_tables(fit: NetworkFit) -> dict[str, pl.DataFrame]:
    named = {"pairs": pairs.pairs(fit), "modules": modules(fit), "edges": tables.edges(fit)}
    named |= {"fields": tables.fields(fit), "regions": tables.regions(fit)}
    named |= {"connectivity": tables.connectivity(fit), "hubs": tables.hubs(fit)}
    if len(tables.region_names(fit)) > 1:
        named |= {"pairs_by_region": pairs.by_region(fit), "differences": differences(fit)}
    if (tests := fit.result.tests) and len(tests.types) > 1:
        named["pairs_by_cell_type"] = pairs.by_cell_type(fit)
    if tests and fit.result.has_slides:
        named["pairs_by_slide"] = pairs.by_slide(fit)
    return named


def highlights(fit: NetworkFit) -> dict[str, pl.DataFrame]:
    several, tested = len(tables.region_names(fit)) > 1, fit.result.tests is not None
    linked, ranges = pairs.pairs(fit), ["least_partial_correlation", "greatest_partial_correlation"]
    shown = {}
    if tested:
        caption = "Linked pairs, with 95% intervals. A small variation q-value means that the strength varies in space"
        shown[caption] = linked.drop("p_value", "share", "probability", *ranges)
    else:
        caption = "Linked pairs: in how many fields, and the partial correlation's mean and range there"
        shown[caption] = linked.rename(dict(zip(ranges, ["least", "greatest"], strict=True)))
    genes = modules(fit).group_by("module", maintain_order=True).agg(size=pl.len(), genes="gene")
    shown["Modules: genes that rise together, the most connected first"] = genes
    if several and tested:
        caption = "Pairs compared between regions: each side's partial correlation, and the difference's 95% interval"
        shown[caption] = differences(fit).drop("p_value", "share", "share_other", "replicates")
    elif several:
        caption = "Pairs that differ most between regions: the share of each side's fields that have the edge"
        shown[caption] = differences(fit).drop("partial_correlation", "partial_correlation_other")
    shown["Hub genes: degree is a gene's mean number of edges in a field"] = tables.hubs(fit, 5 if several else 10)
    if several:
        shown["Regions: fields with more cells reveal more edges, so compare regions of like size"] = tables.regions(
            fit
        )
    shown = {caption: table for caption, table in shown.items() if table.height}
    return shown | {"Fields": tables.fields(fit).select("fov", "region", "cells", "edges", "constant_genes")}


def plot_kinds(fit: NetworkFit) -> list[str]:
    result, has_cells = fit.result, fit.per_row is not None
    compared = result.tests is not None and len(tables.region_names(fit)) > 1
    drawable = {
        "network": True,
        "differences": compared and differences(fit)["q_value"].count() > 0,
        "modules": has_cells and modules(fit).height > 0,
        "edge": has_cells and pairs.pairs(fit).height > 0,
        "connectivity": len(result.edges.field) > 0,
        "fields": len(result.fields.names) > 1,
    }
    return [kind for kind, can in drawable.items() if can]
