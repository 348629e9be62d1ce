"""Whether a cohort's allele frequencies bear out the way in which its variants were matched."""

from dataclasses import dataclass

import numpy as np

from hetreg._util.arrays import Flags, Floats, Integers

CONTRADICTS = 5.0
"""Standard deviations. Chance gives this about once in two million variants."""
FITS = 3.0
LEAST_FST = 0.002
"""Cohorts are taken to differ at least as those of neighbouring countries do."""
COMMON = 0.05
"""Rarer variants cannot drift far downwards, so they say little about the distance between cohorts."""
_MEDIAN_CHI_SQUARED = 0.4549


@dataclass(frozen=True)
class Distances:
    """How many standard deviations each frequency lies from the training one."""

    as_matched: Floats
    reversed: Floats
    """If the two alleles were the other way round."""

    @property
    def contradicted(self) -> Flags:
        return self.as_matched > CONTRADICTS

    def confirmed(self) -> Flags:
        """The frequency alone tells which allele is which."""
        return (self.reversed > FITS) & (self.as_matched < self.reversed)

    def are_reversed(self, in_doubt: Flags) -> Flags:
        """Alleles that the files name beyond doubt are overruled only if the reversed frequency fits well."""
        return self.contradicted & (self.reversed < np.where(in_doubt, self.as_matched, FITS))


def distances(means: Floats, calls: Integers, new_means: Floats, new_calls: Integers) -> Distances:
    """Compare mean copies on the angular scale, where sampling and drift have one variance at every frequency."""
    old, new = (np.arcsin(np.sqrt(np.clip(values / 2, 0, 1))) for values in (means, new_means))
    is_known = (calls > 0) & (new_calls > 0)
    sampling = (1 / np.maximum(calls, 1) + 1 / np.maximum(new_calls, 1)) / 8
    as_matched, turned = abs(new - old) * is_known, abs(np.pi / 2 - new - old) * is_known
    drift = LEAST_FST / 2
    if (telling := is_known & (abs(means - 1) < 1 - 2 * COMMON)).any():
        # The nearer orientation is used, so that reversed variants do not pass for distant ancestry.
        nearer = np.minimum(as_matched, turned)[telling]
        drift = max(drift, np.median(nearer**2) / _MEDIAN_CHI_SQUARED - np.median(sampling[telling]))
    deviation = np.sqrt(sampling + drift)
    return Distances(as_matched / deviation, turned / deviation)
