"""The result as the model file holds it."""

from typing import Any

from hetreg.models.quantile.result import QuantileResult
from hetreg.serving.modelfile import Document


def write(result: QuantileResult) -> Any:
    return result


def read(document: Document) -> QuantileResult:
    result: QuantileResult = Document({"": document.fields}, document.archive).get("", QuantileResult)
    return result


def upgrade(document: Document) -> None:
    """Rewrite a whole document of version 1 as one of version 2."""
