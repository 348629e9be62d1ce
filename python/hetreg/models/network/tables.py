"""A network's result tables."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from hetreg import _core
from hetreg._util.arrays import Floats, Integers
from hetreg.errors import InputError, listing, option, require_columns
from hetreg.models.network.result import NetworkFit, Result, Rows
from hetreg.serving.labels import label_key, natural_order

PAIR = ("gene_a", "gene_b")
PAIRS_IN_ROW_TABLE = 10


def _text(names: list[str], codes: Integers) -> pl.Series:
    """The name of each code, and null for -1."""
    return pl.Series([*names, None], dtype=pl.String).gather(np.where(codes < 0, len(names), codes))


def edges(fit: NetworkFit) -> pl.DataFrame:
    result = fit.result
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


def fields(fit: NetworkFit) -> pl.DataFrame:
    result = fit.result
    layout, adjustments = result.fields, vars(result.adjustments)
    x, y = (layout.boxes[:, :2] + layout.boxes[:, 2:]).T / 2
    counts = np.bincount(result.edges.field, minlength=len(x))
    table = pl.DataFrame({"fov": layout.names, "region": layout.regions, "x": x, "y": y, "cells": layout.cells})
    table = table.with_columns(edges=counts).hstack(pl.DataFrame(adjustments))
    return table.with_columns(
        pl.when("analysed").then(name).alias(name) for name in ["edges", *adjustments] if name != "analysed"
    )


def regions(fit: NetworkFit) -> pl.DataFrame:
    totals = fields(fit).filter("analysed").group_by("region").agg(pl.len().alias("fields"), pl.sum("cells", "edges"))
    order = sorted(range(totals.height), key=lambda row: natural_order(totals["region"][row]))
    return totals[order].cast({"fields": pl.Int64}).with_columns(edges_per_field=pl.col("edges") / pl.col("fields"))


def _pairs(called: pl.DataFrame, field_count: int) -> pl.DataFrame:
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


def region_names(fit: NetworkFit) -> list[str]:
    return regions(fit)["region"].to_list()


def _one_of(wanted: Any, names: list[str], role: str) -> str:
    """The label among `names` that is meant, so that 3 finds "3"."""
    for name in names:
        if label_key(name) == label_key(wanted):
            return name
    raise InputError(f"{role} {wanted!r} has no analysed field; choose from {listing(dict.fromkeys(names), 8)}")


def pairs(fit: NetworkFit, region: Any = None, fov: Any = None) -> pl.DataFrame:
    chosen = fields(fit).filter("analysed")
    for column, wanted in ("region", region), ("fov", fov):
        if wanted is not None:
            chosen = chosen.filter(**{column: _one_of(wanted, chosen[column].to_list(), column)})
    return _pairs(edges(fit).join(chosen, on="fov", how="semi", maintain_order="left"), chosen.height)


def pairs_by_region(fit: NetworkFit) -> pl.DataFrame:
    called = edges(fit)
    parts = [
        _pairs(called.filter(pl.col("region") == region), count).insert_column(0, pl.lit(region).alias("region"))
        for region, count in regions(fit).select("region", "fields").rows()
    ]
    return pl.concat(parts)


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


def _differences(fit: NetworkFit, region: str, other: str | None) -> pl.DataFrame:
    """The pairs of `region` against those of `other`, or of all other regions, the largest difference first."""
    called, sizes, here = edges(fit), regions(fit), pl.col("region") == region
    ours, theirs = (
        _pairs(called.filter(side), int(sizes.filter(side)["fields"].sum())).select(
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
    return table


def differences(fit: NetworkFit, region: Any = None, other: Any = None) -> pl.DataFrame:
    if len(names := region_names(fit)) < 2:
        raise InputError(f"differences need two regions or more; give them with {option('region')}")
    versus = None if other is None else _one_of(other, names, "region")
    chosen = [name for name in names if name != versus] if region is None else [_one_of(region, names, "region")]
    if region is None and len(names) == 2:
        chosen, versus = chosen[:1], versus or names[1]
    table = pl.concat(_differences(fit, name, versus) for name in chosen)
    return table.sort(pl.col("difference").abs().round(9), descending=True, maintain_order=True)


def _cells(result: Result, rows: Rows) -> pl.DataFrame:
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


def _partial_correlations(fit: NetworkFit, rows: Rows, gene_pairs: list[tuple[str, str]]) -> Floats:
    """For each pair, its value at each row: zero in a field without that edge, and NaN in a cell that was not used."""
    result, basis = fit.result, fit.settings["basis"]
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


def _by_cell(fit: NetworkFit, named: dict[str, tuple[str, str]], wanted: str) -> pl.DataFrame:
    rows = fit.rows(wanted)
    values = _partial_correlations(fit, rows, list(named.values()))
    columns = [pl.Series(name, column, nan_to_null=True) for name, column in zip(named, values, strict=True)]
    return _cells(fit.result, rows).hstack(columns)


def edge_field(fit: NetworkFit, a: str, b: str) -> pl.DataFrame:
    require_columns([a, b], fit.result.genes, "edge_field's genes")
    if a == b:
        raise InputError(f"an edge joins two different genes, and {a!r} was given twice")
    return _by_cell(fit, {"partial_correlation": (a, b)}, "edge_field")


def row_table(fit: NetworkFit) -> pl.DataFrame:
    leading = pairs(fit).select(PAIR).head(PAIRS_IN_ROW_TABLE).rows()
    return _by_cell(fit, {f"{a}~{b}": (a, b) for a, b in leading}, "row_table")


def by_name(fit: NetworkFit) -> dict[str, pl.DataFrame]:
    makers: list[Callable[[NetworkFit], pl.DataFrame]] = [edges, pairs, fields, regions, connectivity, hubs]
    if len(region_names(fit)) > 1:
        makers += [pairs_by_region, differences]
    return {make.__name__: make(fit) for make in makers}


def highlights(fit: NetworkFit) -> dict[str, pl.DataFrame]:
    several = len(region_names(fit)) > 1
    short = {"least_partial_correlation": "least", "greatest_partial_correlation": "greatest"}
    shown = {
        "Linked pairs: in how many fields, and the partial correlation's mean and range there": (
            pairs(fit).rename(short)
        ),
        "Hub genes: degree is a gene's mean number of edges in a field": hubs(fit, 5 if several else 10),
    }
    if several:
        caption = "Pairs that differ most between regions: the share of each side's fields that have the edge"
        shown[caption] = differences(fit).drop("partial_correlation", "partial_correlation_other")
        shown["Regions: fields with more cells reveal more edges, so compare regions of like size"] = regions(fit)
    shown = {caption: table for caption, table in shown.items() if table.height}
    return shown | {"Fields": fields(fit).select("fov", "region", "cells", "edges", "constant_genes")}
