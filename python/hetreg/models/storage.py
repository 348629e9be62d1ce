"""The parts of a model file that all methods share."""

from typing import Any

import numpy as np

from hetreg._util.arrays import Floats, Integers
from hetreg.data.account import Account
from hetreg.serving.genome import TEXT_COLUMNS, Components, Genome, Variants
from hetreg.serving.modelfile import Document, Layout
from hetreg.serving.schema import Schema
from hetreg.serving.scorer import Weights


def upgrade_defaults(document: Document) -> None:
    """Add what version 1 did not have, with the values that it implied."""
    document.fields["account"]["cautions"] = []
    document.fields.get("schema", {})["every_level"] = []


SETTINGS = dict[str, Any]
ACCOUNT = Layout(Account, rows_given=int, rows_used=int, notes=list[str], cautions=list[str])
VARIANTS = Layout(
    Variants,
    name=str,
    id=str,
    chromosome=str,
    allele1=str,
    allele2=str,
    position=Integers,
    means=Floats,
    variances=Floats,
    calls=Integers,
    samples=int,
)
COMPONENTS = Layout(Components, names=list[str], variants=VARIANTS, loadings=Floats)
GENOME = Layout(
    Genome,
    terms=Integers,
    variants=VARIANTS,
    landmarks=VARIANTS,
    components=COMPONENTS | None,
    chromosome_lengths=dict[str, int],
)
SCHEMA = Layout(
    Schema,
    columns=list[str],
    named=bool,
    levels=dict[str, list[str]],
    labels=list[str],
    every_level=list[str],
    fills=dict[str, float],
    genome=GENOME | None,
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


def upgrade_variants(document: Document) -> None:
    """Version 1 kept a record for each variant in the quantile model's result, and its mean among the fills."""
    schema, result = document.fields["schema"], document.fields["result"]
    samples, records = document.fields["account"]["rows_used"], result.get("variants", {})

    def variants(names: list[str]) -> dict[str, Any]:
        rows = [{"name": name, **records[name]} for name in names]
        means = np.array([schema["fills"].pop(name) for name in names], float)
        return {key: "".join(f"{row[key]}\n" for row in rows) for key in TEXT_COLUMNS} | {
            "position": np.array([row["position"] for row in rows], np.int64),
            "means": means,
            "variances": means * (1 - means / 2),  # as in Hardy-Weinberg equilibrium
            "calls": np.full(len(rows), samples, np.int64),
            "samples": samples,
        }

    schema["genome"] = None
    if result.get("chromosome_lengths"):
        terms = np.flatnonzero([name in records for name in schema["columns"]])
        schema["genome"] = {
            "terms": terms,
            "variants": variants([schema["columns"][term] for term in terms]),
            "landmarks": variants([]),
            "components": None,
            "chromosome_lengths": result["chromosome_lengths"],
        }
