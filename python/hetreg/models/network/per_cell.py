"""The tables with a row for each cell."""

from typing import Any

import numpy as np
import polars as pl

from hetreg import _core
from hetreg._util.arrays import Floats, Integers
from hetreg.errors import InputError
from hetreg.models.network import tables
from hetreg.models.network.modules import modules
from hetreg.models.network.pairs import gene_numbers, pairs, require_tests
from hetreg.models.network.result import NetworkFit, Rows

PAIRS_IN_ROW_TABLE = 10


def _field_of(rows: Rows) -> Integers:
    field = np.full(len(rows.x), -1)
    for number, members in enumerate(rows.members):
        field[members] = number
    return field


def _by_cell(fit: NetworkFit, rows: Rows, values: dict[str, Floats]) -> pl.DataFrame:
    """Each row's ids, field, region, place and type, and then the `values`."""
    field = _field_of(rows)
    columns = tables.of_fields(fit.result, field) | {"x": rows.x, "y": rows.y}
    if rows.cell_types is not None:
        columns["adjusted_as"] = tables.named(rows.type_names, np.where(field < 0, -1, rows.cell_types))
    return pl.DataFrame({ids.name: ids for ids in rows.ids.get_columns()} | columns | values, nan_to_null=True)


def _partial_correlations(fit: NetworkFit, rows: Rows, genes: Integers) -> Floats:
    """One pair's value at each row, and NaN in a cell that was not used."""
    result, levels = fit.result, np.full(len(rows.members) + 1, np.nan)
    candidate = np.flatnonzero((require_tests(fit).candidates == genes).all(axis=1))
    levels[np.flatnonzero(result.adjustments.analysed)] = rows.levels[candidate[0]] if len(candidate) else 0
    values = levels[_field_of(rows)]
    for shaped in np.flatnonzero((result.edges.genes[rows.shaped_edges] == genes).all(axis=1)):
        members = rows.members[result.edges.field[rows.shaped_edges[shaped]]]
        surface = _core.network_basis(rows.x[members], rows.y[members], fit.settings["basis"]) @ rows.shapes[shaped]
        values[members] += surface - surface.mean()
    return values.clip(-1, 1)


def edge_field(fit: NetworkFit, a: str, b: str) -> pl.DataFrame:
    if len(genes := gene_numbers(fit, [a, b], "edge_field's genes")) < 2:
        raise InputError(f"an edge joins two different genes, and {a!r} was given twice")
    rows = fit.rows("edge_field")
    return _by_cell(fit, rows, {"partial_correlation": _partial_correlations(fit, rows, genes)})


def row_table(fit: NetworkFit) -> pl.DataFrame:
    rows, leading = fit.rows("row_table"), pairs(fit).select(tables.PAIR).head(PAIRS_IN_ROW_TABLE).rows()
    values = {"~".join(pair): _partial_correlations(fit, rows, gene_numbers(fit, pair, "")) for pair in leading}
    return _by_cell(fit, rows, values)


def module_scores(fit: NetworkFit, region: Any = None, resolution: float = 1.0) -> pl.DataFrame:
    """Counts are first scaled to the median total and logged."""
    rows, scores = fit.rows("module_scores"), {}
    used = np.concatenate([rows.members[field] for field in np.flatnonzero(fit.result.adjustments.analysed)])
    column_of = {gene: column for column, gene in enumerate(rows.linked_genes)}
    matrix = rows.expression if isinstance(rows.expression, np.ndarray) else rows.expression.tocsc()
    sizes = None if rows.totals is None else rows.totals[used] / np.median(rows.totals[used])

    def standardised(gene: str) -> Floats:
        values = matrix[:, [column_of[gene]]]
        values = (values if isinstance(values, np.ndarray) else values.toarray())[used, 0]
        values = values if sizes is None else np.log1p(values / sizes)
        return np.asarray((values - values.mean()) / (values.std() or 1))

    for module, genes in modules(fit, region, resolution).group_by("module", maintain_order=True).agg("gene").rows():
        score = scores[f"module_{module}"] = np.full(len(rows.x), np.nan)
        score[used] = sum(standardised(gene) for gene in genes if gene in column_of) / len(genes)
    return _by_cell(fit, rows, scores)
