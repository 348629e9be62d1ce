"""A network for other programs: networkx, and GraphML for Cytoscape and Gephi."""

from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import polars as pl

from hetreg._util.files import PathLike, atomic_file, beginning_with
from hetreg.models.network.tables import PAIR

_is_ours = beginning_with(rb'<\?xml[^>]*>\s*<graphml xmlns="[^"]*">\s*<key id="(\w+)" for="edge" attr.name="\1"')


def _links(pairs: pl.DataFrame) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for row in pairs.iter_rows(named=True):
        yield row.pop(PAIR[0]), row.pop(PAIR[1]), {name: value for name, value in row.items() if value is not None}


def to_networkx(genes: list[str], pairs: pl.DataFrame) -> Any:
    import networkx

    graph = networkx.Graph()
    graph.add_nodes_from(genes)
    graph.add_edges_from(_links(pairs))
    return graph


def write_graphml(genes: list[str], pairs: pl.DataFrame, path: PathLike) -> None:
    root, attributes = Element("graphml", xmlns="http://graphml.graphdrawing.org/xmlns"), pairs.drop(PAIR)
    for name, dtype in attributes.schema.items():
        kind = "long" if dtype.is_integer() else "double" if dtype.is_float() else "string"
        SubElement(root, "key", {"id": name, "for": "edge", "attr.name": name, "attr.type": kind})
    graph = SubElement(root, "graph", edgedefault="undirected")
    for gene in genes:
        SubElement(graph, "node", id=gene)
    for source, target, values in _links(pairs):
        edge = SubElement(graph, "edge", source=source, target=target)
        for name, value in values.items():
            SubElement(edge, "data", key=name).text = str(value)
    indent(root)
    with atomic_file(path, _is_ours) as partial:
        ElementTree(root).write(partial, encoding="utf-8", xml_declaration=True)
