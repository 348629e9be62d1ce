"""What a subgroup fit leaves behind, and what follows from it for new rows. NumPy only."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.models.fit import RegressionFit
from hetreg.serving.scorer import Weights

NEVER = -1e100
"""The logit of a subgroup that a group does not have."""


@dataclass
class Trial:
    """The best model with a given number of components, and how it did against those with fewer."""

    model: str
    components: int
    score: float
    distinct: bool
    """Whether every component has enough members, and the columns leave open which rows those are."""
    null_model: str | None = None
    """The best model with fewer populations; None for one regression, which is not tested."""
    gain: float | None = None
    """In log likelihood over the null model, after the costs of both."""
    gain_error: float | None = None
    decided_by: list[int] = field(default_factory=list)
    """The terms that all but decide a row's component."""


@dataclass
class Search:
    """How the subgroups of one known group were chosen."""

    name: str
    rows: int
    """The number that the trials saw."""
    heavy_tails: bool
    trials: list[Trial]
    """Empty under the paper's start."""
    margin: float
    """What a gain must exceed."""

    def mixtures(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.components > 1]

    def passes(self, trial: Trial) -> bool:
        return trial.distinct and (trial.gain is None or trial.gain > self.margin)

    def accepted(self) -> Trial:
        return max(filter(self.passes, self.trials), key=lambda trial: trial.components)

    def challenger(self) -> Trial | None:
        """The first larger mixture that scored better than the accepted one, and yet failed the test."""
        accepted = self.accepted()
        larger = (trial for trial in self.trials if trial.components > accepted.components)
        return next((trial for trial in larger if trial.score < accepted.score), None)


@dataclass
class RoughGroup:
    name: str
    search: int
    """The position of the known group that it is, or that it was found in."""
    sparsity: float
    """λ₁."""
    fusion: float
    """λ₂; zero if nothing was fused."""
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
    offsets: Floats
    """How far the mean, whose intercept that is, lies above the centre of the errors."""
    slopes: Floats
    """subgroups × terms, the rough terms included."""
    standard_errors: Floats | None
    """subgroups × (1 + terms), the intercept first; NaN where there is none."""
    gates: Floats | None
    """The coefficients of the shares' logits, in the same shape; None if no share follows a column."""
    gate_bounds: Floats | None
    """subgroups × `gate_terms` × 2: the least and the largest value that is not wild."""

    def __len__(self) -> int:
        return len(self.groups)

    def take(self, order: Integers) -> "Subgroups":
        """These subgroups in this order, with shares that sum to one again."""
        taken = replace(self, **{name: values[order] for name, values in vars(self).items() if values is not None})
        taken.shares = taken.shares / np.bincount(taken.searches, taken.shares)[taken.searches]
        return taken

    def used_terms(self) -> Integers:
        return np.flatnonzero(self.slopes.any(axis=0))

    def gate_terms(self, own: Any = slice(None)) -> Integers:
        """The terms that the shares of the subgroups `own` follow."""
        return np.empty(0, np.int64) if self.gates is None else np.flatnonzero(self.gates[own, 1:].any(axis=0))

    def needed_terms(self) -> Integers:
        return np.union1d(self.used_terms(), self.gate_terms())

    def membership(self, search: int, values: Floats, response: Floats) -> tuple[Integers, Floats]:
        """A known group's subgroups, and their probabilities for rows with these values of `needed_terms`.

        A row without a response gets the shares for its values; one with a wild value, those of the whole group.
        """
        own, terms = np.flatnonzero(self.searches == search), self.needed_terms()
        fitted = self.slopes[own][:, terms] @ values.T + (self.intercepts - self.offsets)[own, None]
        logits = np.log(self.shares[own, None])
        if self.gates is not None and self.gate_bounds is not None:
            followed = self.gate_terms(own)
            low, high = self.gate_bounds[own[0], np.searchsorted(self.gate_terms(), followed)].T
            columns = values[:, np.searchsorted(terms, followed)]
            gated = self.gates[own][:, 1 + followed] @ columns.T + self.gates[own, :1]
            logits = np.where(((columns < low) | (columns > high)).any(axis=1), logits, gated)
        with np.errstate(over="ignore"):
            squares = np.minimum(((response - fitted) / self.scales[own, None]) ** 2, 1e300)
        misfit = 2 * np.log1p(squares / 3) if self.heavy_tails[own[0]] else squares / 2
        evidence = logits + np.where(np.isnan(response), 0, -misfit - np.log(self.scales[own, None]))
        odds = np.exp(evidence - evidence.max(axis=0))
        return own, (odds / odds.sum(axis=0)).T

    def weights(self, group_column: str | None) -> Weights:
        """The prediction for a subject whose subgroup is unknown: the mean over its group's subgroups, by share."""
        starts, terms = np.flatnonzero(np.diff(self.searches, prepend=-1)), self.needed_terms()
        lines = np.column_stack([self.intercepts, self.slopes[:, terms]])
        if self.gates is None:
            table = np.add.reduceat(self.shares[:, None] * lines, starts)[:, :, None]
        else:
            places, most = np.arange(len(self)) - starts[self.searches], np.bincount(self.searches).max()
            table = np.zeros((len(starts), 1 + len(terms), 2 * most))
            table[:, 0, most:] = NEVER
            table[self.searches, :, places] = lines
            table[self.searches, :, most + places] = self.gates[:, np.r_[0, 1 + terms]]
        slopes = np.zeros((self.slopes.shape[1], table.shape[2]))
        if group_column is None:
            slopes[terms] = table[0, 1:]
            return Weights.from_dense(table[:, 0].copy(), slopes)
        else:
            return Weights.from_dense(
                table[:, 0].copy(), slopes, group=group_column, group_slopes=table[:, 1:], group_terms=terms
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
    """The mean probability of a row's label, in the known groups that split."""
    level_gap: float
    """The widest distance between the subgroups of a rough group, at the means of its columns."""

    def standardized_effects(self) -> Floats:
        """subgroups × `used_terms`: the change in the response for one standard deviation of a term."""
        return self.subgroups.slopes[:, self.subgroups.used_terms()] * self.standard_deviations

    def contrasts(self) -> Floats:
        """For each of `used_terms`, the widest range of its effects within a rough group, in standard errors."""
        found, effects = self.subgroups, self.standardized_effects()
        # An effect of zero has no standard error; this is what it would have if the labels were known.
        errors = np.broadcast_to((found.scales / np.sqrt(self.sizes))[:, None], effects.shape)
        if found.standard_errors is not None:
            errors = np.fmax(errors, found.standard_errors[:, 1 + found.used_terms()] * self.standard_deviations)
        members = (found.groups == group for group in range(len(self.groups)))
        widest: Floats = np.max(
            [np.ptp(effects[own], axis=0) / (2**0.5 * errors[own].max(axis=0)) for own in members], axis=0
        )
        return widest

    def differs_most_in_level(self) -> bool:
        effects, groups = self.standardized_effects(), self.subgroups.groups
        return all(self.level_gap > np.linalg.norm(np.ptp(effects[groups == own], axis=0)) for own in set(groups))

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
    """What the rough columns' deviations from their group's typical values add to `fitted`."""
    position: Floats
    """On the axis along which the group's subgroups are drawn."""
    axes: list[int | None]
    """For each rough group, the term that is its axis, or None for a combination of terms."""


SubgroupFit = RegressionFit[Result, Rows]
