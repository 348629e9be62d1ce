"""The result as the model file holds it."""

from typing import Any

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.models.multisource.result import Alternative, QuantileFit, Result
from hetreg.serving.modelfile import Document


def write(result: Result) -> dict[str, Any]:
    return {
        "shared": result.shared,
        "specific": result.specific,
        "select_specific": result.select_specific,
        "source_rows": result.source_rows,
        "several": result.several,
        "fits": list(map(_write_quantile, result.fits)),
    }


def _write_quantile(at: QuantileFit) -> dict[str, Any]:
    return {
        "quantile": at.quantile,
        "intercepts": at.intercepts,
        "estimates": at.estimates,
        "if_added": at.if_added,
        "errors": at.errors,
        "probabilities": at.probabilities,
        "estimable": at.estimable,
        "active": at.active,
        "alternatives": [
            {"selected": pair.selected, "effect": pair.effect, "correlation": pair.correlation}
            for pair in at.alternatives
        ],
        "scales": at.scales,
        "prior_influence": at.prior_influence,
        "source_influence": at.source_influence,
        "elbo": at.elbo,
        "flagged_rows": at.flagged_rows,
        "wide_spike": at.wide_spike,
        "converged": at.converged,
    }


def read(document: Document) -> Result:
    return Result(
        shared=document.get("shared", Integers),
        specific=document.get("specific", Integers),
        select_specific=document.get("select_specific", bool),
        source_rows=document.get("source_rows", Integers),
        several=document.get("several", bool),
        fits=list(map(_read_quantile, document.parts("fits"))),
    )


def _read_quantile(at: Document) -> QuantileFit:
    return QuantileFit(
        quantile=at.get("quantile", float),
        intercepts=at.get("intercepts", Floats),
        estimates=at.get("estimates", Floats),
        if_added=at.get("if_added", Floats),
        errors=at.get("errors", Floats),
        probabilities=at.get("probabilities", Floats),
        estimable=at.get("estimable", Flags),
        active=at.get("active", list[int]),
        alternatives=[
            Alternative(pair.get("selected", int), pair.get("effect", int), pair.get("correlation", float))
            for pair in at.parts("alternatives")
        ],
        scales=at.get("scales", Floats),
        prior_influence=at.get("prior_influence", Floats),
        source_influence=at.get("source_influence", Floats),
        elbo=at.get("elbo", Floats),
        flagged_rows=at.get("flagged_rows", int),
        wide_spike=at.get("wide_spike", bool),
        converged=at.get("converged", bool),
    )


def upgrade(document: Document) -> None:
    """Rewrite a whole document of version 1 as one of version 2."""
    for at in document.part("result").parts("fits"):
        at.fields["scales"] = at.fields.pop("spreads")
