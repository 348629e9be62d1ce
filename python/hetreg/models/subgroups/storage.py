"""The result as the model file holds it."""

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.models.subgroups.result import Result, RoughGroup, Search, Subgroups, Trial
from hetreg.serving.modelfile import Document, Layout, rename

SUBGROUPS = Layout(
    Subgroups,
    groups=Integers,
    searches=Integers,
    shares=Floats,
    scales=Floats,
    heavy_tails=Flags,
    intercepts=Floats,
    slopes=Floats,
)
GROUP = Layout(RoughGroup, name=str, search=int, sparsity=float, fusion=float, prior_weight=float, converged=bool)
TRIAL = Layout(Trial, components=int, score=float, distinct=bool)
SEARCH = Layout(
    Search, name=str, rows=int, heavy_tails=bool, null_model=str | None, null_score=float | None, trials=[TRIAL]
)
RESULT = Layout(
    Result,
    sizes=Integers,
    outliers=Integers,
    rough_terms=Integers,
    prior_terms=Integers,
    standard_deviations=Floats,
    certainty=float,
    subgroups=SUBGROUPS,
    groups=[GROUP],
    searches=[SEARCH],
)


def upgrade(document: Document) -> None:
    """Rewrite a whole document of version 1 as one of version 2."""
    rename(document.fields["result"], spreads="standard_deviations")
    for search in document.fields["result"]["searches"]:
        rename(search, rival="null_model", rival_score="null_score")
