"""Sparse regression for heterogeneous biomedical data.

Names are imported on first use, so that a scoring service loads NumPy and nothing else.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hetreg._util import memory as _memory

_memory.spare_address_space()  # before polars starts its threads

if TYPE_CHECKING:
    from hetreg import simulate as simulate
    from hetreg._core import __version__ as __version__
    from hetreg.data.genotypes import Genotypes as Genotypes
    from hetreg.errors import InputError as InputError
    from hetreg.genetics import clump as clump
    from hetreg.genetics import filter_samples as filter_samples
    from hetreg.genetics import filter_variants as filter_variants
    from hetreg.genetics import principal_components as principal_components
    from hetreg.genetics import scan as scan
    from hetreg.genetics import variant_statistics as variant_statistics
    from hetreg.genetics import with_components as with_components
    from hetreg.io.genotypes.reading import read_genotypes as read_genotypes
    from hetreg.io.genotypes.reading import read_plink as read_plink
    from hetreg.io.priors.prior import Prior as Prior
    from hetreg.io.priors.prior import read_prior as read_prior
    from hetreg.io.spatial.slide import Slide as Slide
    from hetreg.io.spatial.vendors import read_cosmx as read_cosmx
    from hetreg.io.spatial.vendors import read_slide as read_slide
    from hetreg.io.tables import read_table as read_table
    from hetreg.models import load as load
    from hetreg.models.finemap.fitting import fine_map as fine_map
    from hetreg.models.multisource import MultiSourceQuantileRegressor as MultiSourceQuantileRegressor
    from hetreg.models.network import SpatialNetwork as SpatialNetwork
    from hetreg.models.quantile import QuantilePath as QuantilePath
    from hetreg.models.quantile import QuantileRegressor as QuantileRegressor
    from hetreg.models.quantile import quantile_path as quantile_path
    from hetreg.models.subgroups import SubgroupRegressor as SubgroupRegressor
    from hetreg.resampling.refits import cross_validate as cross_validate
    from hetreg.resampling.refits import fit_many as fit_many
    from hetreg.resampling.refits import stability as stability

_MODULE_OF = {
    "__version__": "_core",
    "InputError": "errors",
    "read_table": "io.tables",
    "Genotypes": "data.genotypes",
    "read_genotypes": "io.genotypes.reading",
    "read_plink": "io.genotypes.reading",
    "Prior": "io.priors.prior",
    "read_prior": "io.priors.prior",
    "Slide": "io.spatial.slide",
    "read_cosmx": "io.spatial.vendors",
    "read_slide": "io.spatial.vendors",
    "load": "models",
    "fine_map": "models.finemap.fitting",
    "QuantileRegressor": "models.quantile",
    "QuantilePath": "models.quantile",
    "quantile_path": "models.quantile",
    "clump": "genetics",
    "filter_samples": "genetics",
    "filter_variants": "genetics",
    "principal_components": "genetics",
    "scan": "genetics",
    "variant_statistics": "genetics",
    "with_components": "genetics",
    "stability": "resampling.refits",
    "cross_validate": "resampling.refits",
    "fit_many": "resampling.refits",
    "MultiSourceQuantileRegressor": "models.multisource",
    "SubgroupRegressor": "models.subgroups",
    "SpatialNetwork": "models.network",
}
__all__ = [*_MODULE_OF, "simulate"]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name == "simulate":
        return import_module("hetreg.simulate")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'hetreg' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"hetreg.{_MODULE_OF[name]}"), name)
    return value
