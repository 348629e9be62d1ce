"""Gene networks that vary across a tissue."""

from hetreg.models.network.estimator import SpatialNetwork

__all__ = ["SpatialNetwork"]
