import numpy as np
import polars as pl

import hetreg as hr


def fit(table, **options):
    """A fit of continuous values by field, unless the options say otherwise."""
    return hr.SpatialNetwork(**{"cell_type": None, "fov": "fov", "values": "continuous"} | options).fit(table)


def called(model):
    return {(fov, frozenset(pair)) for fov, *pair in model.edges().select("fov", "gene_a", "gene_b").rows()}


def assert_same_edges(model, other, tolerance=1e-3):
    first, second = (each.edges().sort("fov", "gene_a", "gene_b") for each in (model, other))
    assert first.height
    assert first.select(pl.col(pl.String)).equals(second.select(pl.col(pl.String)))
    np.testing.assert_allclose(first.select(pl.col(pl.Float64)), second.select(pl.col(pl.Float64)), atol=tolerance)


def field_of(values, seed=0, **columns):
    """Cells by genes as one field of view, at random places."""
    x, y = np.random.default_rng(seed).random((2, len(values)))
    genes = {f"g{gene}": column for gene, column in enumerate(values.T)}
    return pl.DataFrame({"x": x, "y": y} | columns | genes).with_columns(fov=pl.lit("1"))
