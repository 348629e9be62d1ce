"""A network for other programs: networkx, and GraphML for Cytoscape and Gephi."""

from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import polars as pl

from hetreg._util.files import PathLike, atomic_file, beginning_with
from hetreg.errors import InputError
from hetreg.models.network.tables import PAIR

_is_ours = beginning_with(rb'<\?xml[^>]*>\s*<graphml xmlns="[^"]*">\s*<key id="(\w+)" for="edge" attr.name="\1"')


def to_networkx(genes: list[str], pairs: pl.DataFrame) -> Any:
    try:
        import networkx
    except ImportError:
        raise InputError("to_networkx needs networkx; pip install 'hetreg[networkx]', or use write_graphml") from None
    graph = networkx.Graph()
    graph.add_nodes_from(genes)
    graph.add_edges_from(zip(*pairs.select(PAIR).get_columns(), pairs.drop(PAIR).iter_rows(named=True), strict=True))
    return graph


def write_graphml(genes: list[str], pairs: pl.DataFrame, path: PathLike) -> None:
    root, attributes = Element("graphml", xmlns="http://graphml.graphdrawing.org/xmlns"), pairs.drop(PAIR)
    for name, dtype in attributes.schema.items():
        kind = "long" if dtype.is_integer() else "double"
        SubElement(root, "key", {"id": name, "for": "edge", "attr.name": name, "attr.type": kind})
    graph = SubElement(root, "graph", edgedefault="undirected")
    for gene in genes:
        SubElement(graph, "node", id=gene)
    for (source, target), values in zip(pairs.select(PAIR).rows(), attributes.iter_rows(named=True), strict=True):
        edge = SubElement(graph, "edge", source=source, target=target)
        for name, value in values.items():
            SubElement(edge, "data", key=name).text = repr(value)
    indent(root)
    with atomic_file(path, _is_ours) as partial:
        ElementTree(root).write(partial, encoding="utf-8", xml_declaration=True)
