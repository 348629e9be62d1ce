"""The papers' simulation designs, each with its known truth."""

from hetreg.simulate.quantile import genome_study, prior_study, write_plink

__all__ = ["genome_study", "prior_study", "write_plink"]
