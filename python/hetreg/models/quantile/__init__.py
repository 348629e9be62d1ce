"""Penalised quantile regression with prior knowledge."""

from hetreg.models.quantile.estimator import QuantileRegressor
from hetreg.models.quantile.path import QuantilePath, quantile_path

__all__ = ["QuantilePath", "QuantileRegressor", "quantile_path"]
