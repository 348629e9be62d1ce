"""The result as the model file holds it."""

import math

import numpy as np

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
    offsets=Floats,
    slopes=Floats,
    standard_errors=Floats | None,
    gates=Floats | None,
    gate_bounds=Floats | None,
)
GROUP = Layout(RoughGroup, name=str, search=int, sparsity=float, fusion=float, prior_weight=float, converged=bool)
TRIAL = Layout(
    Trial,
    model=str,
    components=int,
    score=float,
    distinct=bool,
    null_model=str | None,
    gain=float | None,
    gain_error=float | None,
    decided_by=list[int],
)
SEARCH = Layout(Search, name=str, rows=int, heavy_tails=bool, margin=float, trials=[TRIAL])
RESULT = Layout(
    Result,
    sizes=Integers,
    outliers=Integers,
    rough_terms=Integers,
    prior_terms=Integers,
    standard_deviations=Floats,
    certainty=float,
    level_gap=float,
    subgroups=SUBGROUPS,
    groups=[GROUP],
    searches=[SEARCH],
)


def upgrade(document: Document) -> None:
    """Rewrite a whole document of version 1 as one of version 2."""
    result, settings = document.fields["result"], document.fields["settings"]
    rename(result, spreads="standard_deviations")
    result["level_gap"] = 0.0
    result["subgroups"] |= {"standard_errors": None, "gates": None, "gate_bounds": None}
    result["subgroups"]["offsets"] = np.zeros_like(
        Document(result["subgroups"], document.archive).get("shares", Floats)
    )
    if settings["solver"] == "collapsed" and (settings["start"] == "mixture" or settings["n_subgroups"] != "auto"):
        for group in result["groups"]:
            group["fusion"] = 0.0  # it was worked out after the fit, and had no part in it
    for search in result["searches"]:
        search["margin"], trials = math.log(search["rows"]), search["trials"]
        for trial in trials:
            trial["model"] = "mixture" if trial["components"] > 1 else "one regression"
        if (rival := search.pop("rival")) is not None:
            model = f"one regression with {rival}"
            trials.append({"model": model, "components": 1, "score": search["rival_score"], "distinct": True})
        for trial in trials:
            trial |= {"null_model": None, "gain": None, "gain_error": None, "decided_by": []}
            if fewer := [other for other in trials if other["components"] < trial["components"] and other["distinct"]]:
                # A score is −2 log likelihood plus costs, which include the margin.
                null = min(fewer, key=lambda other: float(other["score"]))
                trial["null_model"] = null["model"] if null["components"] == 1 else f"{null['components']} regressions"
                trial["gain"] = (float(null["score"]) - float(trial["score"])) / 2 + search["margin"]
