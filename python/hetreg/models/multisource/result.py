"""What a multi-source fit leaves behind."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.models.fit import RegressionFit
from hetreg.serving.schema import Schema
from hetreg.serving.scorer import Weights

if TYPE_CHECKING:
    from hetreg._core import CohortFit

MEASURES = ("bayes_factor", "phi_divergence", "mean_distance", "score", "p_nominal")
"""The columns of every array of influence measures."""
SOURCE_ERROR_RATE = 0.05
"""The chance that any source is flagged when all share the same effects."""


@dataclass(frozen=True)
class Settings:
    """What the core is told."""

    shared: Integers
    specific: Integers
    quantiles: list[float]
    select_specific: bool
    correction: bool
    hyperparameters: dict[str, float] | None


@dataclass
class Alternative:
    """An effect that could take the place of a selected one."""

    selected: int
    effect: int
    correlation: float


@dataclass
class QuantileFit:
    """One quantile's results. Effects are numbered shared ones first, then the specific ones source by source."""

    quantile: float
    intercepts: Floats
    estimates: Floats
    if_added: Floats
    """The estimate that an unselected effect would have in the model."""
    errors: Floats
    probabilities: Floats
    estimable: Flags
    active: list[int]
    """The selected effects, ascending."""
    alternatives: list[Alternative]
    scales: Floats
    """Each source's residual scale."""
    prior_influence: Floats
    """For all of `active` together, then for each."""
    source_influence: Floats
    elbo: Floats
    flagged_rows: int
    wide_spike: bool
    converged: bool

    @classmethod
    def from_core(cls, quantile: float, at: CohortFit) -> QuantileFit:
        prior = at["prior_influence"]
        prior[1:] = prior[1:][np.argsort(at["active"])]
        return cls(
            quantile=quantile,
            active=sorted(at["active"]),
            alternatives=[Alternative(*alternative) for alternative in sorted(at["alternatives"])],
            scales=at["scales"],
            prior_influence=prior,
            source_influence=at["source_influence"],
            flagged_rows=int(above_benchmark(at["case_influence"]).sum()),
            wide_spike=at["predictive"] is not None,
            converged=at["converged"],
            intercepts=at["intercepts"],
            estimates=at["estimates"],
            if_added=at["if_added"],
            errors=at["errors"],
            probabilities=at["probabilities"],
            estimable=at["estimable"],
            elbo=at["elbo"],
        )

    @property
    def deviant_sources(self) -> Flags:
        """The sources whose score test survives Bonferroni's correction."""
        return self.source_influence[:, MEASURES.index("p_nominal")] < SOURCE_ERROR_RATE / len(self.intercepts)


@dataclass
class Result:
    shared: Integers
    """The terms with one effect for all sources."""
    specific: Integers
    """The terms with one effect in each source."""
    select_specific: bool
    source_rows: Integers
    several: bool
    """Whether `quantile` was a list, so that results have an axis for it."""
    fits: list[QuantileFit]

    def split(self, values: Any) -> tuple[Any, Any]:
        """One value for each effect, as the shared ones and as sources × specific terms."""
        count = len(self.shared)
        return values[:count], values[count:].reshape(len(self.source_rows), len(self.specific))

    @property
    def effect_terms(self) -> Integers:
        return np.concatenate([self.shared, np.tile(self.specific, len(self.source_rows))])

    @property
    def effect_sources(self) -> Integers:
        """Each effect's source, or -1 if it is shared."""
        specific = np.repeat(np.arange(len(self.source_rows)), len(self.specific))
        return np.concatenate([np.full(len(self.shared), -1), specific])

    def in_model(self, at: QuantileFit) -> Flags:
        """The selected effects, and the specific ones that are always kept."""
        kept = at.estimable & (self.effect_sources >= 0) & (not self.select_specific)
        kept[at.active] = True
        return kept

    def effect_names(self, schema: Schema, effects: list[int]) -> list[str]:
        """`term` for a shared effect, and `term in source` for a specific one."""
        terms, sources, labels = self.effect_terms[effects], self.effect_sources[effects], source_labels(schema)
        return [schema.terms[t] + (f" in {labels[s]}" if s >= 0 else "") for t, s in zip(terms, sources, strict=True)]

    def weights(self, schema: Schema, fits: list[CohortFit]) -> Weights:
        """What predicts: the fit under the wide spike where there is one, else the sparse fit."""
        intercepts, effects = zip(
            *(at["predictive"] or (at["intercepts"], at["estimates"]) for at in fits), strict=True
        )
        shared, specific = zip(*map(self.split, effects), strict=True)
        slopes = np.zeros((len(schema.terms), len(fits)))
        slopes[self.shared] = np.stack(shared, axis=-1)
        return Weights.from_dense(
            np.stack(intercepts, axis=-1),
            slopes,
            group=schema.labels[0],
            group_slopes=np.stack(specific, axis=-1),
            group_terms=self.specific,
            quantiles=[at.quantile for at in self.fits] if self.several else None,
        )


@dataclass
class Cases:
    """Per-row results, for the rows that were used."""

    rows: Integers
    """The rows' positions in the input."""
    rows_given: int
    sources: Integers
    fits: list[tuple[Floats, Floats, Floats]]
    """For each quantile: the residuals, the fitted values' standard deviations and the influence measures."""


MultiSourceFit = RegressionFit[Result, Cases]


def benchmark(measure: Floats) -> float:
    """The paper's line for an influential perturbation: the mean plus two standard deviations."""
    return float(measure.mean() + 2 * measure.std()) if len(measure) else 0.0


def above_benchmark(measures: Floats) -> Flags:
    """Which perturbations' Bayes factor measure passes the line, by more than rounding."""
    bayes_factors = measures[:, MEASURES.index("bayes_factor")]
    return bayes_factors > benchmark(bayes_factors) * (1 + 1e-6) + 1e-6


def source_labels(schema: Schema) -> list[str]:
    return schema.levels[schema.labels[0]]
