"""What a subgroup fit leaves behind, and what follows from it for new rows. NumPy only."""

from dataclasses import dataclass

import numpy as np

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.models.fit import RegressionFit
from hetreg.serving.scorer import Weights


@dataclass
class Trial:
    """The best mixture with a given number of components."""

    components: int
    score: float
    distinct: bool


@dataclass
class Search:
    """How the subgroups of one known group were chosen."""

    name: str
    rows: int
    heavy_tails: bool
    trials: list[Trial]
    """Empty under the paper's start."""
    null_model: str | None
    """The best one-group explanation, if a mixture got far enough to meet it."""
    null_score: float | None


@dataclass
class RoughGroup:
    name: str
    search: int
    """The position of the known group that it is, or that it was found in."""
    sparsity: float
    """λ₁."""
    fusion: float
    """λ₂."""
    prior_weight: float
    """τ."""
    converged: bool


@dataclass
class Subgroups:
    """Each array has one entry for each subgroup."""

    groups: Integers
    """Positions in `Result.groups`."""
    searches: Integers
    """Positions in `Result.searches`."""
    shares: Floats
    """They sum to one within each known group."""
    scales: Floats
    heavy_tails: Flags
    intercepts: Floats
    slopes: Floats
    """subgroups × terms, the rough terms included."""

    def __len__(self) -> int:
        return len(self.groups)

    def take(self, order: Integers) -> "Subgroups":
        """These subgroups in this order, with shares that sum to one again."""
        taken = Subgroups(**{name: values[order] for name, values in vars(self).items()})
        taken.shares = taken.shares / np.bincount(taken.searches, taken.shares)[taken.searches]
        return taken

    def used_terms(self) -> Integers:
        return np.flatnonzero(self.slopes.any(axis=0))

    def membership(self, search: int, values: Floats, response: Floats) -> tuple[Integers, Floats]:
        """A known group's subgroups, and their probabilities for rows with these values of `used_terms`.

        A row without a response gets the subgroups' shares.
        """
        own = np.flatnonzero(self.searches == search)
        fitted = self.slopes[own][:, self.used_terms()] @ values.T + self.intercepts[own, None]
        with np.errstate(over="ignore"):
            squares = np.minimum(((response - fitted) / self.scales[own, None]) ** 2, 1e300)
        misfit = 2 * np.log1p(squares / 3) if self.heavy_tails[own[0]] else squares / 2
        evidence = np.where(np.isnan(response), 0, -misfit - np.log(self.scales[own, None]))
        odds = self.shares[own, None] * np.exp(evidence - evidence.max(axis=0))
        return own, (odds / odds.sum(axis=0)).T

    def averaged(self, group_column: str | None) -> Weights:
        """The prediction for a subject whose subgroup is unknown: the mean over its group's subgroups."""
        starts, used = np.flatnonzero(np.diff(self.searches, prepend=-1)), self.used_terms()
        intercepts = np.add.reduceat(self.shares * self.intercepts, starts)[:, None]
        slopes = np.add.reduceat(self.shares[:, None] * self.slopes, starts)[:, :, None]
        if group_column is None:
            return Weights.from_dense(intercepts, slopes[0])
        return Weights.from_dense(
            intercepts, np.zeros_like(slopes[0]), group=group_column, group_slopes=slopes[:, used], group_terms=used
        )


@dataclass
class Result:
    subgroups: Subgroups
    sizes: Integers
    """Each subgroup's rows, outliers included."""
    outliers: Integers
    groups: list[RoughGroup]
    searches: list[Search]
    rough_terms: Integers
    prior_terms: Integers
    standard_deviations: Floats
    """The standard deviation of each of `subgroups.used_terms()`."""
    certainty: float
    """The mean probability of a row's label."""

    def standardized_effects(self) -> Floats:
        """subgroups × `used_terms`: the change in the response for one standard deviation of a term."""
        return self.subgroups.slopes[:, self.subgroups.used_terms()] * self.standard_deviations

    def contrasts(self) -> Floats:
        """For each of `used_terms`, the widest range of its effects within a rough group, in rough standard errors."""
        effects, errors = self.standardized_effects(), self.subgroups.scales / np.sqrt(self.sizes)
        members = (self.subgroups.groups == group for group in range(len(self.groups)))
        widest: Floats = np.max(
            [np.ptp(effects[own], axis=0) / (2**0.5 * errors[own].max()) for own in members], axis=0
        )
        return widest

    def ranked_terms(self) -> Integers:
        """The terms in use: first those that tell subgroups apart, then by the size of their effects."""
        largest = np.abs(self.standardized_effects()).max(axis=0)
        return self.subgroups.used_terms()[np.lexsort((-largest, -self.contrasts()))]


@dataclass
class Rows:
    """Each array has one entry for each row given to `fit`; a dropped row has the label -1."""

    labels: Integers
    outliers: Flags
    probabilities: Floats
    """Of the row's label."""
    response: Floats
    fitted: Floats
    """By the row's own subgroup."""
    rough_part: Floats
    """What the rough columns' deviations from their group's means add to `fitted`."""
    position: Floats
    """On the axis along which the group's subgroups are drawn."""
    axes: list[int | None]
    """For each rough group, the term that is its axis, or None for a combination of terms."""


SubgroupFit = RegressionFit[Result, Rows]
