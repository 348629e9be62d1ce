"""Bayesian quantile regression across cohorts."""

from hetreg.models.multisource.estimator import MultiSourceQuantileRegressor

__all__ = ["MultiSourceQuantileRegressor"]
