"""The papers' simulation designs, each with its known truth."""

from hetreg.simulate.families import family_study
from hetreg.simulate.multisource import cohort_study, influence_study
from hetreg.simulate.network import tissue_study
from hetreg.simulate.patients import patient_study
from hetreg.simulate.quantile import genome_study, prior_study, write_plink
from hetreg.simulate.subgroups import subgroup_study

__all__ = [
    "cohort_study",
    "family_study",
    "genome_study",
    "influence_study",
    "patient_study",
    "prior_study",
    "subgroup_study",
    "tissue_study",
    "write_plink",
]
