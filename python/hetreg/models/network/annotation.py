"""Writing a network into AnnData, in types that `write_h5ad` can store."""

import json
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

from hetreg.data.join import match_ids
from hetreg.errors import InputError, listing
from hetreg.models.network import per_cell, tables, wording
from hetreg.models.network.modules import modules
from hetreg.models.network.pairs import pairs
from hetreg.models.network.result import NetworkFit


def annotate(fit: NetworkFit, adata: Any, key: str, slide: Any, settings: dict[str, Any]) -> None:
    if not hasattr(adata, "varp"):
        raise InputError(f"annotate takes an AnnData object, not a {type(adata).__name__}")
    place = {str(gene): number for number, gene in enumerate(adata.var_names)}
    if place.keys().isdisjoint(fit.result.genes):
        raise InputError(f"the AnnData has none of the network's genes, which are {listing(fit.result.genes)}")
    called, groups = pairs(fit), modules(fit)
    # Matching the cells can fail, so it comes before anything is written.
    if fit.per_row is not None:
        cells = _cells(fit, adata.obs_names.astype(str).tolist(), slide)
        stale = [name for name in adata.obs.columns if str(name).startswith(f"{key}_module_")]
        adata.obs = adata.obs.drop(columns=stale).assign(**{f"{key}_{each.name}": _column(each) for each in cells})

    present = called.filter(pl.col(end).is_in(list(place)) for end in tables.PAIR)
    a, b = (np.array([place[gene] for gene in present[end]], np.int64) for end in tables.PAIR)
    for name in {"partial_correlation", "q_value"} & set(called.columns):
        entries = np.tile(present[name].to_numpy(), 2), (np.r_[a, b], np.r_[b, a])
        adata.varp[f"{key}_{name}"] = sparse.csr_matrix(entries, shape=(adata.n_vars, adata.n_vars))
    module_of = dict(zip(groups["gene"], groups["module"].cast(pl.String), strict=True))
    adata.var[f"{key}_module"] = _column(
        pl.Series([module_of.get(str(gene)) for gene in adata.var_names], dtype=pl.String)
    )
    adata.uns[key] = {
        "finding": wording.finding(fit),
        "pairs": pd.DataFrame({each.name: _column(each) for each in called}),
        "modules": pd.DataFrame({each.name: _column(each) for each in groups}),
        "settings": json.dumps(settings),
    }


def _column(series: pl.Series) -> Any:
    if series.dtype != pl.String:
        return series.to_numpy(writable=True)
    return pd.Categorical(series.to_list(), pd.Index(series.drop_nulls().unique(maintain_order=True), dtype=object))


def _cells(fit: NetworkFit, names: list[str], slide: Any) -> pl.DataFrame:
    """The fit's cells, lined up with AnnData's `names` by the column of ids that holds most of them."""
    table, ids = per_cell.module_scores(fit), fit.rows("annotate").ids.columns
    if slide is not None:
        if not fit.result.has_slides:
            raise InputError("the fit was given one slide, so annotate takes no slide=")
        table = table.filter(slide=tables.one_of(slide, fit.result.fields.slide_names, "slide"))
    if not ids:
        raise InputError("the fitted table had no ids for its cells; give it a column cell_id of AnnData's obs_names")
    columns = (table.get_column(name).cast(pl.String) for name in ids)
    best = max(columns, key=lambda column: column.is_in(names).sum())
    values = table.drop(*ids, "x", "y")
    if best.to_list() == names:
        return values
    if fit.result.has_slides and slide is None and best.drop_nulls().is_duplicated().any():
        raise InputError(
            f"the slides share cell ids; say which of {listing(fit.result.fields.slide_names)} this is with slide="
        )
    match = match_ids(
        pl.DataFrame({"obs_names": names}), best.to_frame(), "the fit", "annotate the data that were fitted"
    )
    return values[match.rows]
