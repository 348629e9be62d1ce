"""The four estimators. Importing one, or loading a saved one, needs NumPy alone."""

from importlib import import_module
from typing import Any

from hetreg import modelfile
from hetreg.files import PathLike

_CLASS_OF_KIND = {
    "quantile": "QuantileRegressor",
    "multisource": "MultiSourceQuantileRegressor",
    "subgroups": "SubgroupRegressor",
    "network": "SpatialNetwork",
}


def load(path: PathLike) -> Any:
    """The fitted estimator that `save` wrote to `path`."""
    with modelfile.read(path) as (kind, part):
        name = _CLASS_OF_KIND[kind]
        return getattr(import_module(f"hetreg.models.{kind}"), name)._restore(part)
