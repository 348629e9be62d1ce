"""The parts of a model file that all methods share. Version 1 has the same keys."""

from typing import Any

from hetreg._util.arrays import Floats, Integers
from hetreg.data.account import Account
from hetreg.serving.modelfile import Layout
from hetreg.serving.schema import Schema
from hetreg.serving.scorer import Weights

SETTINGS = dict[str, Any]
ACCOUNT = Layout(Account, rows_given=int, rows_used=int, notes=list[str])
SCHEMA = Layout(
    Schema,
    columns=list[str],
    named=bool,
    levels=dict[str, list[str]],
    labels=list[str],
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
