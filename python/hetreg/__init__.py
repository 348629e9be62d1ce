"""Sparse regression for heterogeneous biomedical data.

Names are imported on first use, so that a scoring service loads NumPy and nothing else.
"""

from importlib import import_module
from typing import Any

_MODULE_OF = {
    "__version__": "_core",
    "InputError": "errors",
    "read_table": "io.tables",
    "Genotypes": "io.genotypes",
    "read_plink": "io.plink",
    "Prior": "io.priors",
    "read_prior": "io.priors",
    "Slide": "io.cosmx",
    "read_cosmx": "io.cosmx",
    "load": "models",
    "QuantileRegressor": "models.quantile",
    "QuantilePath": "models.quantile",
    "quantile_path": "models.quantile",
    "clump": "genetics",
    "filter_variants": "genetics",
    "principal_components": "genetics",
    "scan": "genetics",
    "variant_statistics": "genetics",
    "with_components": "genetics",
    "stability": "resampling",
    "cross_validate": "resampling",
    "fit_many": "resampling",
    "MultiSourceQuantileRegressor": "models.multisource",
    "SubgroupRegressor": "models.subgroups",
    "SpatialNetwork": "models.network",
}


def __getattr__(name: str) -> Any:
    if name == "simulate":
        return import_module("hetreg.simulate")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'hetreg' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"hetreg.{_MODULE_OF[name]}"), name)
    return value
