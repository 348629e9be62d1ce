"""A network's result tables."""

import numpy as np
import polars as pl

from hetreg import _core
from hetreg._util.arrays import Floats, Integers
from hetreg.models.network.result import Result, Rows
from hetreg.serving.labels import natural_order

PAIR = ("gene_a", "gene_b")


def _text(names: list[str], codes: Integers) -> pl.Series:
    """The name of each code, and null for -1."""
    return pl.Series([*names, None], dtype=pl.String).gather(np.where(codes < 0, len(names), codes))


def edges(result: Result) -> pl.DataFrame:
    called, (mean, least, greatest) = result.edges, result.edges.partial_correlation.T
    table = {
        "fov": _text(result.fields.names, called.field),
        "region": _text(result.fields.regions, called.field),
        "gene_a": _text(result.genes, called.genes[:, 0]),
        "gene_b": _text(result.genes, called.genes[:, 1]),
        "probability": called.probability,
        "partial_correlation": mean,
        "least_partial_correlation": least,
        "greatest_partial_correlation": greatest,
    }
    return pl.DataFrame(table)


def fields(result: Result) -> pl.DataFrame:
    layout, adjustments = result.fields, vars(result.adjustments)
    x, y = (layout.boxes[:, :2] + layout.boxes[:, 2:]).T / 2
    counts = np.bincount(result.edges.field, minlength=len(x))
    table = pl.DataFrame({"fov": layout.names, "region": layout.regions, "x": x, "y": y, "cells": layout.cells})
    table = table.with_columns(edges=counts).hstack(pl.DataFrame(adjustments))
    return table.with_columns(
        pl.when("analysed").then(name).alias(name) for name in ["edges", *adjustments] if name != "analysed"
    )


def regions(result: Result) -> pl.DataFrame:
    totals = (
        fields(result).filter("analysed").group_by("region").agg(pl.len().alias("fields"), pl.sum("cells", "edges"))
    )
    order = sorted(range(totals.height), key=lambda row: natural_order(totals["region"][row]))
    return totals[order].cast({"fields": pl.Int64}).with_columns(edges_per_field=pl.col("edges") / pl.col("fields"))


def pairs(called: pl.DataFrame, field_count: int) -> pl.DataFrame:
    """One row for each pair among the `called` edges of some fields, the most widespread and strongest first."""
    table = called.group_by(PAIR, maintain_order=True).agg(
        pl.len().cast(pl.Int64).alias("fields"),
        (pl.len() / field_count).alias("share"),
        pl.max("probability"),
        pl.mean("partial_correlation"),
        pl.min("least_partial_correlation"),
        pl.max("greatest_partial_correlation"),
    )
    return table.sort("fields", pl.col("partial_correlation").abs().round(9), descending=True, maintain_order=True)


def pairs_by_region(result: Result) -> pl.DataFrame:
    called = edges(result)
    parts = [
        pairs(called.filter(pl.col("region") == region), count).insert_column(0, pl.lit(region).alias("region"))
        for region, count in regions(result).select("region", "fields").rows()
    ]
    return pl.concat(parts)


def connectivity(result: Result) -> pl.DataFrame:
    called = edges(result)
    ends = pl.concat(called.select("region", gene=gene, partner=partner) for gene, partner in (PAIR, PAIR[::-1]))
    degrees = ends.group_by("region", "gene").agg(edges=pl.len(), partners=pl.n_unique("partner"))
    genes = pl.DataFrame({"gene": result.genes})
    table = regions(result).select("region", "fields").join(genes, how="cross", maintain_order="left_right")
    table = table.join(degrees, on=["region", "gene"], how="left", maintain_order="left").fill_null(0)
    degree = pl.col("edges") / pl.col("fields")
    return table.select("region", "gene", degree.alias("degree"), pl.col("edges", "partners").cast(pl.Int64))


def hubs(result: Result, top: int) -> pl.DataFrame:
    rank = pl.col("edges").rank("ordinal", descending=True).over("region").cast(pl.Int64)
    table = connectivity(result).insert_column(1, rank.alias("rank"))
    table = table.filter(pl.col("rank") <= top, pl.col("edges") > 0)
    return table.sort(pl.col("region").rle_id(), "rank")


def differences(result: Result, region: str, other: str | None) -> pl.DataFrame:
    """The pairs of `region` against those of `other`, or of all other regions, the largest difference first."""
    called, sizes, here = edges(result), regions(result), pl.col("region") == region
    ours, theirs = (
        pairs(called.filter(side), int(sizes.filter(side)["fields"].sum())).select(
            *PAIR, "share", "partial_correlation"
        )
        for side in (here, ~here if other is None else pl.col("region") == other)
    )
    both = ours.join(theirs, on=PAIR, how="full", coalesce=True, suffix="_other", maintain_order="left_right")
    share, other_share = pl.col("share").fill_null(0.0), pl.col("share_other").fill_null(0.0)
    table = both.select(
        pl.lit(region).alias("region"),
        pl.lit("all others" if other is None else other).alias("other"),
        *PAIR,
        share,
        other_share,
        (share - other_share).alias("difference"),
        "partial_correlation",
        "partial_correlation_other",
    )
    return largest_difference_first(table)


def largest_difference_first(table: pl.DataFrame) -> pl.DataFrame:
    return table.sort(pl.col("difference").abs().round(9), descending=True, maintain_order=True)


def cells(result: Result, rows: Rows) -> pl.DataFrame:
    """Each row's field, region, place and type."""
    field = np.full(len(rows.x), -1)
    for number, members in enumerate(rows.members):
        field[members] = number
    table = pl.DataFrame(
        {
            "fov": _text(result.fields.names, field),
            "region": _text(result.fields.regions, field),
            "x": rows.x,
            "y": rows.y,
        },
        nan_to_null=True,
    )
    if rows.cell_types is None:
        return table
    return table.with_columns(adjusted_as=_text(rows.type_names, np.where(field < 0, -1, rows.cell_types)))


def partial_correlations(result: Result, rows: Rows, basis: str, gene_pairs: list[tuple[str, str]]) -> Floats:
    """For each pair, its value at each row: zero in a field without that edge, and NaN in a cell that was not used."""
    values = np.full((len(gene_pairs), len(rows.x)), np.nan)
    called: dict[int, list[tuple[int, int]]] = {}
    for number, pair in enumerate(gene_pairs):
        for edge in np.flatnonzero((result.edges.genes == sorted(map(result.genes.index, pair))).all(axis=1)).tolist():
            called.setdefault(int(result.edges.field[edge]), []).append((number, edge))
    for field in np.flatnonzero(result.adjustments.analysed).tolist():
        members = rows.members[field]
        values[:, members] = 0.0
        if field in called:
            functions = _core.network_basis(rows.x[members], rows.y[members], basis)
            for number, edge in called[field]:
                values[number, members] = (functions @ rows.coefficients[edge]).clip(-1, 1)
    return values
