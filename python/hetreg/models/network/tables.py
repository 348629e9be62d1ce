"""A network's tables of edges, fields, regions and genes."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from hetreg._util.arrays import Integers
from hetreg.errors import InputError, listing
from hetreg.models.network.result import NetworkFit, Result
from hetreg.serving.labels import Levels, natural_order

PAIR = ("gene_a", "gene_b")


def named(names: Sequence[str], codes: Integers) -> pl.Series:
    """The name of each code, and null for -1."""
    return pl.Series([*names, None], dtype=pl.String).gather(np.where(codes < 0, len(names), codes))


def of_pairs(result: Result, genes: Integers) -> dict[str, Any]:
    return {end: named(result.genes, codes) for end, codes in zip(PAIR, genes.T, strict=True)}


def of_fields(result: Result, numbers: Integers) -> dict[str, Any]:
    """The columns that say where some fields are. Number -1 is nowhere."""
    layout = result.fields
    slides = (
        {"slide": named([layout.slide_names[code] for code in layout.slides], numbers)} if result.has_slides else {}
    )
    return slides | {"fov": named(layout.names, numbers), "region": named(layout.regions, numbers)}


def one_of(wanted: Any, names: list[str], role: str) -> str:
    """The label among `names` that is meant, so that 3 finds "3"."""
    if (code := Levels(names).find(wanted)) < 0:
        raise InputError(f"{role} {wanted!r} has no analysed field; choose from {listing(names, 8)}")
    return names[code]


def edges(fit: NetworkFit) -> pl.DataFrame:
    result, (mean, least, greatest) = fit.result, fit.result.edges.partial_correlation.T
    table = {
        "probability": result.edges.probability,
        "partial_correlation": mean,
        "least_partial_correlation": least,
        "greatest_partial_correlation": greatest,
    }
    return pl.DataFrame(of_fields(result, result.edges.field) | of_pairs(result, result.edges.genes) | table)


def fields(fit: NetworkFit) -> pl.DataFrame:
    result = fit.result
    layout, adjustments = result.fields, vars(result.adjustments)
    x, y = (layout.boxes[:, :2] + layout.boxes[:, 2:]).T / 2
    counts = np.bincount(result.edges.field, minlength=len(x))
    table = pl.DataFrame(of_fields(result, np.arange(len(x))) | {"x": x, "y": y, "cells": layout.cells})
    table = table.with_columns(edges=counts).hstack(pl.DataFrame(adjustments))
    return table.with_columns(
        pl.when("analysed").then(name).alias(name) for name in ["edges", *adjustments] if name != "analysed"
    )


def regions(fit: NetworkFit) -> pl.DataFrame:
    totals = fields(fit).filter("analysed").group_by("region").agg(pl.len().alias("fields"), pl.sum("cells", "edges"))
    order = sorted(range(totals.height), key=lambda row: natural_order(totals["region"][row]))
    return totals[order].cast({"fields": pl.Int64}).with_columns(edges_per_field=pl.col("edges") / pl.col("fields"))


def region_names(fit: NetworkFit) -> list[str]:
    return regions(fit)["region"].to_list()


def edges_by_pair(fit: NetworkFit, chosen: pl.Expr) -> pl.DataFrame:
    """One row for each pair that is an edge of some `chosen` field, the most widespread and strongest first."""
    count = fields(fit).filter("analysed", chosen).height
    table = (
        edges(fit)
        .filter(chosen)
        .group_by(PAIR, maintain_order=True)
        .agg(
            pl.len().cast(pl.Int64).alias("fields"),
            (pl.len() / count).alias("share"),
            pl.max("probability"),
            pl.mean("partial_correlation"),
            pl.min("least_partial_correlation"),
            pl.max("greatest_partial_correlation"),
        )
    )
    return table.sort("fields", pl.col("partial_correlation").abs().round(9), descending=True, maintain_order=True)


def connectivity(fit: NetworkFit) -> pl.DataFrame:
    called = edges(fit)
    ends = pl.concat(called.select("region", gene=gene, partner=partner) for gene, partner in (PAIR, PAIR[::-1]))
    degrees = ends.group_by("region", "gene").agg(edges=pl.len(), partners=pl.n_unique("partner"))
    genes = pl.DataFrame({"gene": fit.result.genes})
    table = regions(fit).select("region", "fields").join(genes, how="cross", maintain_order="left_right")
    table = table.join(degrees, on=["region", "gene"], how="left", maintain_order="left").fill_null(0)
    degree = pl.col("edges") / pl.col("fields")
    return table.select("region", "gene", degree.alias("degree"), pl.col("edges", "partners").cast(pl.Int64))


def hubs(fit: NetworkFit, top: int = 10) -> pl.DataFrame:
    if not isinstance(top, Integral) or top < 1:
        raise InputError(f"top must be a number of genes, not {top!r}")
    rank = pl.col("edges").rank("ordinal", descending=True).over("region").cast(pl.Int64)
    table = connectivity(fit).insert_column(1, rank.alias("rank"))
    table = table.filter(pl.col("rank") <= top, pl.col("edges") > 0)
    return table.sort(pl.col("region").rle_id(), "rank")
