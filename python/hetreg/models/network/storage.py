"""The result as the model file holds it."""

from typing import Any

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.models.network.result import Adjustments, Edges, Fields, Result
from hetreg.serving.modelfile import Document

# Each part's keys and their types, in the order of its dataclass's fields.
_FIELDS = {
    "names": list[str],
    "regions": list[str],
    "cells": Integers,
    "boxes": Floats,
    "slides": Integers,
    "slide_names": list[str],
}
_ADJUSTMENTS = {"analysed": Flags, "trend_degree": Integers, "local_patterns": Integers, "constant_genes": Integers}
_EDGES = {"field": Integers, "genes": Integers, "probability": Floats, "partial_correlation": Floats}


def _keyed(part: Any, keys: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(keys, vars(part).values(), strict=True))


def _values(document: Document, part: str, keys: dict[str, Any]) -> list[Any]:
    return [document.part(part).get(key, annotation) for key, annotation in keys.items()]


def write(result: Result) -> dict[str, Any]:
    return {
        "genes": result.genes,
        "fields": _keyed(result.fields, _FIELDS),
        "adjustments": _keyed(result.adjustments, _ADJUSTMENTS),
        "edges": _keyed(result.edges, _EDGES),
        "density": result.density,
        "local_correlation": result.local_correlation,
        "global_correlation": result.global_correlation,
        "rounds": result.rounds,
        "converged": result.converged,
    }


def read(document: Document) -> Result:
    return Result(
        genes=document.get("genes", list[str]),
        fields=Fields(*_values(document, "fields", _FIELDS)),
        adjustments=Adjustments(*_values(document, "adjustments", _ADJUSTMENTS)),
        edges=Edges(*_values(document, "edges", _EDGES)),
        density=document.get("density", float),
        local_correlation=document.get("local_correlation", float),
        global_correlation=document.get("global_correlation", float),
        rounds=document.get("rounds", int),
        converged=document.get("converged", bool),
    )


def upgrade(document: Document) -> None:
    """Rewrite a whole document of version 1 as one of version 2."""
    result = document.fields["result"]
    result["local_correlation"], result["global_correlation"] = result["local_kinship"], result["global_kinship"]
