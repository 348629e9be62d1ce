"""One small analysis for each method, for the tests of what they share."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import polars as pl
import pytest

import hetreg as hr


@dataclass
class Analysis:
    model: Any
    table: pl.DataFrame
    words: list[str]
    """The command's options, for a file of the table."""
    feature: str
    """A column with a strong effect."""

    def fit(self, table=None, **params):
        table = self.table if table is None else table
        model = self.model.__sklearn_clone__().set_params(**params)
        return model.fit(table) if model.kind == "network" else model.fit(table, "y")


@cache
def analysis_of(kind):
    if kind == "network":
        table = hr.simulate.tissue_study(genes=6, cells=300, grid=(3, 1), shared=1).table
        model = hr.SpatialNetwork(cell_type=None, fov="fov", region="region", values="continuous")
        words = ["--cell-type", "none", "--fov", "fov", "--region", "region", "--values", "continuous"]
        return Analysis(model.fit(table), table, words, model.edges()["gene_a"][0])
    if kind == "subgroups":
        table, words = hr.simulate.subgroup_study(200, 5).table, ["--group", "group", "--rough", "x0", "x1", "x2"]
        model, feature = hr.SubgroupRegressor(group="group", rough=["x0", "x1", "x2"]), "z1"
    else:
        table, feature = hr.simulate.cohort_study(sources=3, rows=50, features=8, specific=1).table, "x1"
        if kind == "quantile":
            model, words = hr.QuantileRegressor([0.25, 0.75], unpenalized=["source"]), ["--unpenalized", "source"]
            words += ["--quantile", "0.25", "0.75"]
        else:
            model = hr.MultiSourceQuantileRegressor(source="source", specific=["z0"])
            words = ["--source", "source", "--specific", "z0"]
    return Analysis(model.fit(table, "y"), table, ["--response", "y", *words], feature)


@pytest.fixture(params=["quantile", "multisource", "subgroups", "network"])
def analysis(request):
    return analysis_of(request.param)


@pytest.fixture(params=["quantile", "multisource", "subgroups"])
def regression(request):
    return analysis_of(request.param)


@pytest.fixture
def quantile():
    return analysis_of("quantile")
