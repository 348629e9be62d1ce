"""The four estimators. Importing one, or loading a saved one, needs NumPy alone."""

from importlib import import_module
from typing import Any

from hetreg._util.files import PathLike
from hetreg.serving import modelfile

_CLASS_OF_KIND = {
    "quantile": "QuantileRegressor",
    "multisource": "MultiSourceQuantileRegressor",
    "subgroups": "SubgroupRegressor",
    "network": "SpatialNetwork",
}


def load(path: PathLike) -> Any:
    """The fitted estimator that `save` wrote to `path`."""
    with modelfile.read(path) as document:
        kind = document.get("kind", str)
        name = _CLASS_OF_KIND[kind]
        return getattr(import_module(f"hetreg.models.{kind}"), name)._restore(document)
