"""The result as the model file holds it. Each table gives a key of the file, its attribute and its type."""

from typing import Any

from hetreg._util.arrays import Floats, Integers
from hetreg.models.quantile.result import Estimate, QuantileResult, Trace, Variant
from hetreg.serving.modelfile import Document

Keys = dict[str, tuple[str, Any]]
RESULT: Keys = {
    "rule": ("rule", str),
    "null_entries": ("null_entries", float),
    "unpenalized": ("unpenalized", Integers),
    "prior_terms": ("prior_terms", Integers),
    "standard_deviations": ("standard_deviations", Floats),
    "duplicates": ("duplicates", dict[str, list[str]]),
    "variants": ("variants", dict[str, Variant]),
    "chromosome_lengths": ("chromosome_lengths", dict[str, int]),
}
ESTIMATE: Keys = {
    "quantile": ("quantile", float),
    "alpha": ("alpha", float),
    "prior_weight": ("prior_weight", float),
    "duality_gap": ("duality_gap", float),
    "trials": ("trials", Floats),
    "standard_errors": ("standard_errors", Floats | None),
}
PATH: Keys = {
    "alphas": ("alphas", Floats),
    "intercepts": ("intercepts", Floats),
    "duality_gaps": ("duality_gaps", Floats),
    "terms": ("terms", Integers),
    "effects": ("effects", Floats),
}


def write(result: QuantileResult) -> dict[str, Any]:
    def keyed(record: Any, keys: Keys) -> dict[str, Any]:
        return {key: getattr(record, attribute) for key, (attribute, _) in keys.items()}

    estimates = [keyed(estimate, ESTIMATE) | {"path": keyed(estimate.path, PATH)} for estimate in result.estimates]
    return keyed(result, RESULT) | {"estimates": estimates}


def read(document: Document) -> QuantileResult:
    def attributes(part: Document, keys: Keys) -> dict[str, Any]:
        return {attribute: part.get(key, kind) for key, (attribute, kind) in keys.items()}

    estimates = [
        Estimate(path=Trace(**attributes(part.part("path"), PATH)), **attributes(part, ESTIMATE))
        for part in document.parts("estimates")
    ]
    return QuantileResult(estimates=estimates, **attributes(document, RESULT))


def upgrade(document: Document) -> None:
    """Rewrite a whole document of version 1 as one of version 2."""
    result = document.fields["result"]
    for old, new in (("levels", "estimates"), ("spreads", "standard_deviations"), ("twins", "duplicates")):
        result[new] = result.pop(old)
