"""The result as the model file holds it."""

import numpy as np

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.models import wald
from hetreg.models.multisource.result import Alternative, QuantileFit, Result
from hetreg.serving.modelfile import Document, Layout, rename

QUANTILE = Layout(
    QuantileFit,
    quantile=float,
    intercepts=Floats,
    estimates=Floats,
    if_added=Floats,
    errors=Floats,
    degrees_of_freedom=Floats,
    probabilities=Floats,
    estimable=Flags,
    active=list[int],
    confounders=list[int],
    alternatives=[Layout(Alternative, selected=int, effect=int, correlation=float)],
    scales=Floats,
    source_weights=Floats,
    source_estimates=Floats,
    source_errors=Floats,
    source_degrees=Floats,
    p_heterogeneity=Floats,
    levels=wald.TESTS,
    prior_influence=Floats,
    source_influence=Floats,
    elbo=Floats,
    flagged_rows=int,
    tied=bool,
    ridge=bool,
    converged=bool,
)
RESULT = Layout(
    Result,
    shared=Integers,
    unpenalized=int,
    sds=Floats | None,
    specific=Integers,
    select_specific=bool,
    source_rows=Integers,
    several=bool,
    fits=[QUANTILE],
    comparison=wald.COMPARISON | None,
)


def upgrade(document: Document) -> None:
    """Rewrite a whole document of version 1 as one of version 2."""
    result = Document(document.fields["result"], document.archive)
    result.fields.update(unpenalized=0, sds=None, comparison=None)
    shared, sources = (len(result.get(key, Integers)) for key in ("shared", "source_rows"))
    for at in result.fields["fits"]:
        rename(at, spreads="scales", wide_spike="ridge")
        unknown = np.full((sources, sum(effect < shared for effect in at["active"])), np.nan)
        at |= {"source_estimates": unknown, "source_errors": unknown, "source_degrees": unknown}
        at |= {"p_heterogeneity": unknown[0], "source_weights": np.ones(sources), "tied": False, "confounders": []}
        at["levels"] = {"names": [], "results": np.empty((0, 4))}
        at["degrees_of_freedom"] = np.full(len(Document(at, document.archive).get("errors", Floats)), np.inf)
