"""What a network fit leaves behind."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.models.fit import Fit

Singles: TypeAlias = NDArray[np.float32]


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
class Tests:
    """The test of every pair in the tissue and its regions, and more about the candidates, which may be called."""

    regions: list[str]
    """Empty if there is only one."""
    estimates: Singles
    """Like the next three, it has a row for the tissue and for each region, and a column for each pair."""
    standard_errors: Singles
    log_p: Singles
    log_q: Singles
    candidates: Integers
    """Their two genes, in the order of the pairs."""
    variation: Floats
    """The q-value of each candidate's having one strength all over each slide."""
    section_slides: Integers
    """A section is one region of one slide."""
    section_regions: list[str]
    by_section: Floats
    """Candidates by sections by two scales, as measured and at equal counts, by six sums over fields: of w, wr, w²,
    w²r, w²r² and w²·var(r), for estimates r of weight w."""
    types: list[str]
    type_cells: Integers
    by_type: Floats
    """Candidates by types by the estimate, its standard error and its weight."""


@dataclass
class Result:
    genes: list[str]
    fields: Fields
    adjustments: Adjustments
    edges: Edges
    tests: Tests | None
    """Model files of version 1 have none."""
    density: float
    local_correlation: float
    global_correlation: float
    rounds: int
    converged: bool

    def __post_init__(self) -> None:
        fields, edges, genes = self.fields, self.edges, len(self.genes)
        count, called = len(fields.names), len(edges.field)
        shapes: list[tuple[tuple[int, ...], list[Any]]] = [
            ((count,), [fields.regions, fields.cells, fields.slides, *vars(self.adjustments).values()]),
            ((count, 4), [fields.boxes]),
            ((called,), [edges.field, edges.probability]),
            ((called, 2), [edges.genes]),
            ((called, 3), [edges.partial_correlation]),
        ]
        codes = [(edges.field, count), (edges.genes, genes), (fields.slides, len(fields.slide_names))]
        if tests := self.tests:
            listed, sections, types = len(tests.variation), len(tests.section_regions), len(tests.types)
            of_pairs = [tests.estimates, tests.standard_errors, tests.log_p, tests.log_q]
            shapes += [
                ((1 + len(tests.regions), genes * (genes - 1) // 2), of_pairs),
                ((listed, 2), [tests.candidates]),
                ((sections,), [tests.section_slides]),
                ((listed, sections, 2, 6), [tests.by_section]),
                ((types,), [tests.type_cells]),
                ((listed, types, 3), [tests.by_type]),
            ]
            codes += [(tests.candidates, genes), (tests.section_slides, len(fields.slide_names))]
        misshapen = any(np.shape(array) != shape for shape, arrays in shapes for array in arrays)
        if misshapen or any(((code < 0) | (code >= end)).any() for code, end in codes):
            raise ValueError("the network's arrays do not match each other")

    @property
    def has_slides(self) -> bool:
        return self.fields.slide_names != [""]

    def pair_numbers(self, pairs: Integers) -> Integers:
        """The places of pairs of genes, the lower first, in the upper triangle by rows."""
        a, b = pairs.T
        return np.asarray(a * (2 * len(self.genes) - a - 1) // 2 + b - a - 1)

    def pair_genes(self, numbers: Integers) -> Integers:
        firsts = np.arange(len(self.genes) - 1)
        starts = self.pair_numbers(np.column_stack([firsts, firsts + 1]))
        a = np.searchsorted(starts, numbers, "right") - 1
        return np.column_stack([a, numbers - starts[a] + a + 1])


@dataclass
class Rows:
    """Per-cell results, lined up with the rows given to `fit`."""

    ids: Any
    """A frame of the columns that are named like ids."""
    x: Floats
    y: Floats
    members: list[Integers]
    """The rows of each field."""
    cell_types: Integers | None
    """The type that each cell was adjusted as, an index into `type_names`."""
    type_names: list[str]
    levels: Singles
    """Candidates by analysed fields: the mean partial correlation to show."""
    shaped_edges: Integers
    """The edges whose strength varies within their field."""
    shapes: Floats
    """For each of those, the weights of the basis functions."""
    linked_genes: list[str]
    expression: Any
    """Their values, dense or sparse."""
    totals: Floats | None
    """If the values are counts."""


NetworkFit = Fit[Result, Rows]
