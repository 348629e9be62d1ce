"""The result as the model file holds it. Each table gives a key of the file, its attribute and its type."""

from typing import Any

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.models.subgroups.result import Result, RoughGroup, Search, Subgroups, Trial
from hetreg.serving.modelfile import Document

Keys = dict[str, tuple[str, Any]]

SUBGROUPS: Keys = {
    "groups": ("groups", Integers),
    "searches": ("searches", Integers),
    "shares": ("shares", Floats),
    "scales": ("scales", Floats),
    "heavy_tails": ("heavy_tails", Flags),
    "intercepts": ("intercepts", Floats),
    "slopes": ("slopes", Floats),
}
GROUP: Keys = {
    "name": ("name", str),
    "search": ("search", int),
    "sparsity": ("sparsity", float),
    "fusion": ("fusion", float),
    "prior_weight": ("prior_weight", float),
    "converged": ("converged", bool),
}
TRIAL: Keys = {"components": ("components", int), "score": ("score", float), "distinct": ("distinct", bool)}
SEARCH: Keys = {
    "name": ("name", str),
    "rows": ("rows", int),
    "heavy_tails": ("heavy_tails", bool),
    "null_model": ("null_model", str | None),
    "null_score": ("null_score", float | None),
}
RESULT: Keys = {
    "sizes": ("sizes", Integers),
    "outliers": ("outliers", Integers),
    "rough_terms": ("rough_terms", Integers),
    "prior_terms": ("prior_terms", Integers),
    "standard_deviations": ("standard_deviations", Floats),
    "certainty": ("certainty", float),
}


def _written(record: object, keys: Keys) -> dict[str, Any]:
    return {key: getattr(record, attribute) for key, (attribute, _) in keys.items()}


def _read(document: Document, keys: Keys) -> dict[str, Any]:
    return {attribute: document.get(key, annotation) for key, (attribute, annotation) in keys.items()}


def write(result: Result) -> dict[str, Any]:
    return _written(result, RESULT) | {
        "subgroups": _written(result.subgroups, SUBGROUPS),
        "groups": [_written(group, GROUP) for group in result.groups],
        "searches": [
            _written(search, SEARCH) | {"trials": [_written(trial, TRIAL) for trial in search.trials]}
            for search in result.searches
        ],
    }


def read(document: Document) -> Result:
    return Result(
        subgroups=Subgroups(**_read(document.part("subgroups"), SUBGROUPS)),
        groups=[RoughGroup(**_read(group, GROUP)) for group in document.parts("groups")],
        searches=[
            Search(trials=[Trial(**_read(trial, TRIAL)) for trial in search.parts("trials")], **_read(search, SEARCH))
            for search in document.parts("searches")
        ],
        **_read(document, RESULT),
    )


def upgrade(document: Document) -> None:
    """Rewrite a whole document of version 1 as one of version 2."""
    result = document.fields["result"]
    result["standard_deviations"] = result.pop("spreads")
    for search in result["searches"]:
        search["null_model"], search["null_score"] = search.pop("rival"), search.pop("rival_score")
