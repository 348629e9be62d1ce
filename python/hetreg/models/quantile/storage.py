"""The result as the model file holds it."""

import numpy as np

from hetreg._util.arrays import Floats, Integers
from hetreg.models.inversion import CURVES
from hetreg.models.quantile.result import Estimate, Inference, PolygenicTerm, QuantileResult, Trace
from hetreg.models.wald import COMPARISON, TESTS
from hetreg.serving.modelfile import Document, Layout, rename

PATH = Layout(Trace, alphas=Floats, intercepts=Floats, duality_gaps=Floats, terms=Integers, effects=Floats)
INFERENCE = Layout(
    Inference,
    standard_errors=Floats,
    degrees_of_freedom=Floats,
    smoothed=Floats | None,
    steps=Floats | None,
    curves=CURVES | None,
    levels=TESTS,
)
ESTIMATE = Layout(
    Estimate,
    quantile=float,
    alpha=float,
    prior_weight=float,
    duality_gap=float,
    trials=Floats,
    inference=INFERENCE | None,
    shift=float,
    path=PATH,
    prior_p_value=float | None,
    prior_alpha=float | None,
    score_slope=float | None,
)
POLYGENIC = Layout(PolygenicTerm, heritability=float, selected_share=float, held_out_rows=int, held_out_r2=float)
RESULT = Layout(
    QuantileResult,
    rule=str,
    null_entries=float,
    unpenalized=Integers,
    prior_terms=Integers,
    terms=Integers,
    slopes=Floats,
    standard_deviations=Floats,
    duplicates=dict[str, list[str]],
    comparison=COMPARISON | None,
    estimates=[ESTIMATE],
    polygenic=POLYGENIC | None,
)


def upgrade(document: Document) -> None:
    """Rewrite a whole document of version 1 as one of version 2."""
    rename(document.fields["result"], levels="estimates", spreads="standard_deviations", twins="duplicates")
    document.fields["result"] |= {key: document.fields["weights"][key] for key in ("terms", "slopes")}
    document.fields["result"] |= dict.fromkeys(("polygenic", "comparison"))
    for estimate in document.fields["result"]["estimates"]:
        estimate |= dict.fromkeys(("prior_p_value", "prior_alpha", "score_slope", "inference")) | {"shift": 0.0}
        if (errors := Document(estimate, document.archive).get("standard_errors", Floats | None)) is not None:
            degrees = max(document.fields["account"]["rows_used"] - len(errors), 1)
            estimate["inference"] = {
                "standard_errors": errors,
                "degrees_of_freedom": np.full(len(errors), float(degrees)),
                "smoothed": None,
                "steps": None,
                "curves": None,
                "levels": {"names": [], "results": np.empty((0, 4))},
            }
