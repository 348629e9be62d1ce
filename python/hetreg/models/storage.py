"""The parts of a model file that all methods share."""

from typing import Any

from hetreg._util.arrays import Floats, Integers
from hetreg.data.account import Account
from hetreg.serving.modelfile import Document, Layout
from hetreg.serving.schema import Schema
from hetreg.serving.scorer import Weights


def upgrade_defaults(document: Document) -> None:
    """Add what version 1 did not have, with the values that it implied."""
    document.fields["account"]["cautions"] = []
    document.fields.get("schema", {})["every_level"] = []


SETTINGS = dict[str, Any]
ACCOUNT = Layout(Account, rows_given=int, rows_used=int, notes=list[str], cautions=list[str])
SCHEMA = Layout(
    Schema,
    columns=list[str],
    named=bool,
    levels=dict[str, list[str]],
    labels=list[str],
    every_level=list[str],
    fills=dict[str, float],
    allele_counts=list[str],
)
WEIGHTS = Layout(
    Weights,
    intercepts=Floats,
    terms=Integers,
    slopes=Floats,
    group_terms=Integers,
    group_slopes=Floats,
    group=str | None,
    quantiles=list[float] | None,
)
