"""The result as the model file holds it."""

from typing import Any

from hetreg.models.multisource.result import Result
from hetreg.serving.modelfile import Document


def write(result: Result) -> Any:
    return result


def read(document: Document) -> Result:
    result: Result = Document({"": document.fields}, document.archive).get("", Result)
    return result


def upgrade(document: Document) -> None:
    """Rewrite a whole document of version 1 as one of version 2."""
