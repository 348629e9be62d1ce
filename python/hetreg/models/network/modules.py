"""Groups of genes that rise together."""

from numbers import Real
from typing import Any

import polars as pl

from hetreg.errors import InputError
from hetreg.models.network.pairs import pairs
from hetreg.models.network.result import NetworkFit
from hetreg.models.network.tables import PAIR

LEAST_GENES = 3


def modules(fit: NetworkFit, region: Any = None, resolution: float = 1.0) -> pl.DataFrame:
    """Louvain's communities of the pairs that are clearly positive, numbered from the strongest."""
    import networkx

    if not isinstance(resolution, Real) or not 0 < resolution < float("inf"):
        raise InputError(f"resolution must be a positive number, such as 1, not {resolution!r}")
    links = pairs(fit, region).filter(pl.col("lower" if fit.result.tests else "least_partial_correlation") > 0)
    # Numbers, since the order of a set of names changes from one run to the next.
    genes, graph = fit.result.genes, networkx.Graph()
    number = {gene: place for place, gene in enumerate(genes)}
    graph.add_weighted_edges_from((number[a], number[b], r) for a, b, r in links[*PAIR, "partial_correlation"].rows())
    groups = networkx.community.louvain_communities(graph, resolution=resolution, seed=fit.settings["random_state"])
    members = [dict(graph.subgraph(group).degree(weight="weight")) for group in groups if len(group) >= LEAST_GENES]
    members.sort(key=lambda group: -sum(group.values()))
    rows = [
        (module, genes[gene], strength)
        for module, group in enumerate(members, 1)
        for gene, strength in sorted(group.items(), key=lambda item: (-item[1], item[0]))
    ]
    return pl.DataFrame(rows, {"module": pl.Int64, "gene": pl.String, "connectivity": pl.Float64}, orient="row")
