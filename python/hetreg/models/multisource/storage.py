"""The result as the model file holds it."""

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.models.multisource.result import Alternative, QuantileFit, Result
from hetreg.serving.modelfile import Document, Layout, rename

QUANTILE = Layout(
    QuantileFit,
    quantile=float,
    intercepts=Floats,
    estimates=Floats,
    if_added=Floats,
    errors=Floats,
    probabilities=Floats,
    estimable=Flags,
    active=list[int],
    alternatives=[Layout(Alternative, selected=int, effect=int, correlation=float)],
    scales=Floats,
    prior_influence=Floats,
    source_influence=Floats,
    elbo=Floats,
    flagged_rows=int,
    wide_spike=bool,
    converged=bool,
)
RESULT = Layout(
    Result,
    shared=Integers,
    specific=Integers,
    select_specific=bool,
    source_rows=Integers,
    several=bool,
    fits=[QUANTILE],
)


def upgrade(document: Document) -> None:
    """Rewrite a whole document of version 1 as one of version 2."""
    for at in document.fields["result"]["fits"]:
        rename(at, spreads="scales")
