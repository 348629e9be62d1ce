"""Hidden subgroups whose effects differ."""

from hetreg.models.subgroups.estimator import SubgroupRegressor

__all__ = ["SubgroupRegressor"]
