"""What a network fit leaves behind."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.models.fit import Fit


@dataclass
class Fields:
    """The fields of view or tiles, with one entry for each."""

    names: list[str]
    regions: list[str]
    cells: Integers
    boxes: Floats
    """The least x, least y, greatest x and greatest y."""
    slides: Integers
    """Indices into `slide_names`."""
    slide_names: list[str]


@dataclass
class Adjustments:
    """What was regressed out of each field. The counts are zero for a field too small to be `analysed`."""

    analysed: Flags
    trend_degree: Integers
    local_patterns: Integers
    constant_genes: Integers


@dataclass
class Edges:
    """The called edges, with one entry for each pair of genes in each field."""

    field: Integers
    genes: Integers
    probability: Floats
    partial_correlation: Floats
    """The mean, least and greatest over the field's cells."""


@dataclass
class Result:
    genes: list[str]
    fields: Fields
    adjustments: Adjustments
    edges: Edges
    density: float
    local_correlation: float
    global_correlation: float
    rounds: int
    converged: bool

    def __post_init__(self) -> None:
        fields, edges = self.fields, self.edges
        by_field = [fields.regions, fields.cells, fields.slides, *vars(self.adjustments).values()]
        count, called = len(fields.names), len(edges.field)
        shapes: list[Any] = [
            fields.boxes,
            edges.field,
            edges.genes,
            edges.probability,
            edges.partial_correlation,
            *by_field,
        ]
        expected = [(count, 4), (called,), (called, 2), (called,), (called, 3), *[(count,)] * len(by_field)]
        codes = (edges.field, count), (edges.genes, len(self.genes)), (fields.slides, len(fields.slide_names))
        if list(map(np.shape, shapes)) != expected or any(((code < 0) | (code >= end)).any() for code, end in codes):
            raise ValueError("the network's arrays do not match each other")


@dataclass
class Rows:
    """Per-cell results, lined up with the rows given to `fit`."""

    x: Floats
    y: Floats
    members: list[Integers]
    """The rows of each field."""
    cell_types: Integers | None
    """The type that each cell was adjusted as, an index into `type_names`."""
    type_names: list[str]
    coefficients: Floats
    """For each edge, the weights of the basis functions in its partial correlation."""


NetworkFit = Fit[Result, Rows]
