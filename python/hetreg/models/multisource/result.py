"""What a multi-source fit leaves behind."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.errors import InputError
from hetreg.models import wald
from hetreg.models.fit import RegressionFit
from hetreg.serving.schema import Schema

MEASURES = ("bayes_factor", "phi_divergence", "mean_distance", "score", "p_nominal")
"""The columns of every array of influence measures."""
ERROR_RATE = 0.05
"""The chance that any source is flagged, or any effect said to differ, when all sources share the same effects."""
MOST_SHOWN_QUANTILES = 3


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
    """NaN, as is its scale, for a source that lies beyond a detection limit."""
    estimates: Floats
    """NaN where the sources' units leave no pooled effect."""
    if_added: Floats
    """An unselected effect's estimate if it were in the model; what `confounders` add to an unpenalised one's."""
    errors: Floats
    degrees_of_freedom: Floats
    """Below one, the effect rests on too few rows or clusters for an interval."""
    probabilities: Floats
    estimable: Flags
    active: list[int]
    """The selected effects, ascending."""
    confounders: list[int]
    """The unselected effects that the unpenalised ones are adjusted for, the strongest first."""
    alternatives: list[Alternative]
    scales: Floats
    """Each source's residual scale."""
    source_weights: Floats
    """The share of its weight that each source kept; zero if it was left out."""
    source_estimates: Floats
    """Sources × the shared effects in the model, each from that source alone; NaN where it cannot show one."""
    source_errors: Floats
    source_degrees: Floats
    p_heterogeneity: Floats
    levels: wald.Tests
    """Of the text columns that are unpenalised."""
    prior_influence: Floats
    """For all of `active` together, then for each."""
    source_influence: Floats
    elbo: Floats
    flagged_rows: int
    tied: bool
    """Whether so many responses tie on the fit that its estimates move in steps."""
    ridge: bool
    converged: bool

    def vagueness(self, effect: int) -> float:
        """An effect's error over its size."""
        return float(np.nan_to_num(self.errors[effect] / (abs(self.estimates[effect]) or 1)))

    @property
    def deviant_sources(self) -> Flags:
        """The sources whose score test survives Bonferroni's correction."""
        return self.source_influence[:, MEASURES.index("p_nominal")] < ERROR_RATE / len(self.intercepts)


@dataclass
class Result:
    shared: Integers
    """The terms with one effect for all sources."""
    unpenalized: int
    """How many of them, from the first, are in every model."""
    sds: Floats | None
    """Their standard deviations within sources. Files of version 1 lack them."""
    specific: Integers
    """The terms with one effect in each source."""
    select_specific: bool
    source_rows: Integers
    several: bool
    """Whether `quantile` was a list, so that results have an axis for it."""
    fits: list[QuantileFit]
    comparison: wald.Comparison | None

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
        """The selected effects, and those that are always kept."""
        kept = self.always_kept & at.estimable
        kept[at.active] = True
        return kept

    @property
    def always_kept(self) -> Flags:
        """The effects that no selection touches."""
        kept = (self.effect_sources >= 0) & (not self.select_specific)
        kept[: self.unpenalized] = True
        return kept

    def compared(self, at: QuantileFit) -> Integers:
        """The shared effects in the model, for which each source has an estimate of its own."""
        return np.flatnonzero(self.in_model(at)[: len(self.shared)])

    @property
    def shown_fits(self) -> list[QuantileFit]:
        """The quantiles that words and plots have room for: of many, the outermost and the middle."""
        if len(self.fits) <= MOST_SHOWN_QUANTILES + 2:
            return self.fits
        ranks = np.linspace(0, len(self.fits) - 1, MOST_SHOWN_QUANTILES).round().astype(int)
        return [sorted(self.fits, key=lambda at: at.quantile)[rank] for rank in ranks]

    def reported(self, at: QuantileFit) -> Floats:
        """The sparse fit's estimates, with the unpenalised ones adjusted for their confounders."""
        return np.where(self.always_kept, at.estimates + at.if_added, at.estimates)

    def intervals(self, at: QuantileFit, level: float) -> tuple[Floats, Floats]:
        """Each effect's bounds, which take in zero unless it is in the model with a probability of `level`."""
        centres, reach = at.estimates + at.if_added, half_widths(at.errors, at.degrees_of_freedom, level)
        lower, upper, may_be_zero = centres - reach, centres + reach, ~self.in_model(at) | (at.probabilities < level)
        return np.where(may_be_zero, np.minimum(lower, 0), lower), np.where(may_be_zero, np.maximum(upper, 0), upper)

    def effect_names(self, schema: Schema, effects: list[int] | Integers) -> list[str]:
        """`term` for a shared effect, and `term in source` for a specific one."""
        terms, sources, labels = self.effect_terms[effects], self.effect_sources[effects], source_labels(schema)
        return [schema.terms[t] + (f" in {labels[s]}" if s >= 0 else "") for t, s in zip(terms, sources, strict=True)]


@dataclass
class QuantileCases:
    residuals: Floats
    fitted_sds: Floats
    influence: Floats
    flagged: Flags


@dataclass
class Cases:
    """Per-row results, for the rows that were used."""

    rows: Integers
    """The rows' positions in the input."""
    rows_given: int
    sources: Integers
    fits: list[QuantileCases]


MultiSourceFit = RegressionFit[Result, Cases]


def by_clearness(fits: list[QuantileFit]) -> dict[int, QuantileFit]:
    """Every selected effect, the largest against its error first, with the quantile at which it is so."""
    pairs = [(effect, at) for at in fits for effect in at.active]
    clearest: dict[int, QuantileFit] = {}
    for effect, at in sorted(pairs, key=lambda pair: pair[1].vagueness(pair[0])):
        clearest.setdefault(effect, at)
    return clearest


def half_widths(errors: Floats, degrees: Floats, level: float) -> Floats:
    """Of Student's intervals; NaN without a degree of freedom."""
    from scipy.special import stdtrit

    if not isinstance(level, Real) or not 0 < level < 1 - 1e-12:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
    distinct, places = np.unique(np.where(degrees >= 1, degrees, np.nan), return_inverse=True)
    widths: Floats = errors * stdtrit(distinct, 0.5 + level / 2)[places]
    return widths


def benchmark(measure: Floats) -> float:
    """The paper's line for an influential perturbation: the mean plus two standard deviations."""
    return float(measure.mean() + 2 * measure.std()) if len(measure) else 0.0


def above_benchmark(measures: Floats) -> Flags:
    """Which perturbations' Bayes factor measure passes the line, by more than rounding."""
    bayes_factors = measures[:, MEASURES.index("bayes_factor")]
    return bayes_factors > benchmark(bayes_factors) * (1 + 1e-6) + 1e-6


def source_labels(schema: Schema) -> list[str]:
    return schema.levels[schema.labels[0]]
