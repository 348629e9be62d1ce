"""The result as the model file holds it."""

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.models.network.result import Adjustments, Edges, Fields, Result, Singles, Tests
from hetreg.serving.modelfile import Document, Layout, rename

FIELDS = Layout(
    Fields, names=list[str], regions=list[str], cells=Integers, boxes=Floats, slides=Integers, slide_names=list[str]
)
ADJUSTMENTS = Layout(
    Adjustments, analysed=Flags, trend_degree=Integers, local_patterns=Integers, constant_genes=Integers
)
EDGES = Layout(Edges, field=Integers, genes=Integers, probability=Floats, partial_correlation=Floats)
TESTS = Layout(
    Tests,
    regions=list[str],
    estimates=Singles,
    standard_errors=Singles,
    log_p=Singles,
    log_q=Singles,
    candidates=Integers,
    variation=Floats,
    section_slides=Integers,
    section_regions=list[str],
    by_section=Floats,
    types=list[str],
    type_cells=Integers,
    by_type=Floats,
)
RESULT = Layout(
    Result,
    genes=list[str],
    fields=FIELDS,
    adjustments=ADJUSTMENTS,
    edges=EDGES,
    tests=TESTS | None,
    density=float,
    local_correlation=float,
    global_correlation=float,
    rounds=int,
    converged=bool,
)


def upgrade(document: Document) -> None:
    """Rewrite a whole document of version 1 as one of version 2."""
    document.fields["result"]["tests"] = None
    rename(document.fields["result"], local_kinship="local_correlation", global_kinship="global_correlation")
