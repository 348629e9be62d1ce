"""Intervals and F tests from the errors of unpenalised fits, for both quantile models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.errors import InputError, option, p_text
from hetreg.models.inversion import ScoreCurves, least_distance
from hetreg.serving.modelfile import Layout
from hetreg.serving.schema import Schema

if TYPE_CHECKING:
    import polars as pl

ALL_TERMS = "(all)"
CAPTIONS = {
    "compare_quantiles": "Tests that an effect is the same at all quantiles",
    "compare_levels": "Tests that all levels of a column are alike",
}
MOST_CONTRASTS = 1000
"""A larger covariance would take longer to invert than the fit took."""
UNITS_PER_CONTRAST = 10
"""With fewer independent rows for each, the covariance of the joint test is too rough for its p-value."""
MOST_COMPARED = 9
"""Neighbouring quantiles say much the same, and only cost the test its power."""
MOST_REFITTED = 20
"""Of the selected terms, so many are refitted to be compared."""
LEVEL = 0.05
"""A finding names the terms with an adjusted p-value below this."""
SMALLEST_P = 1e-300
"""Smaller p-values are given as this, since none is zero."""


@dataclass(frozen=True)
class Errors:
    """Some terms' effects at one quantile."""

    quantile: float
    estimates: Floats
    root: Floats
    """R, such that their covariance is RᵀR."""
    degrees_of_freedom: Floats
    """For each; not above zero where there is no error."""
    rows: int
    clusters: int | None = None
    by_unit: bool = True
    """Whether each row of `root` is how far one row or cluster moves the estimates, and so the same at any quantile."""
    smoothed: Floats | None = None
    """Where responses tie: the estimates with the ties spread out, to which the errors belong."""
    steps: Floats | None = None
    """Where they tie on the fit, a row for each other exact fit that chance leaves possible."""
    curves: ScoreCurves | None = None
    """Where they are known, the intervals and the tests of single terms come from them."""
    level_scores: Floats | None = None
    """Where they are known, they take the estimates' place in the test of a text column's levels."""

    @property
    def standard_errors(self) -> Floats:
        errors = np.linalg.norm(self.root, axis=0)
        return np.where((self.degrees_of_freedom > 0) & (errors > 0), errors, np.nan)

    @property
    def centres(self) -> Floats:
        return self.estimates if self.smoothed is None else self.smoothed

    @property
    def exact(self) -> Floats:
        return self.estimates if self.steps is None else np.vstack([self.estimates, self.steps])

    @cached_property
    def widening(self) -> Floats:
        """For each, how many times wider its 95% interval is than its error says."""
        if self.curves is None:
            return np.ones(len(self.estimates))
        critical = np.full(len(self.estimates), 1.96)
        return np.asarray(self.curves.reach(critical).mean(axis=0) / critical / self.standard_errors)

    def inflation(self, terms: Integers) -> float:
        """How many times too large a Wald statistic of some terms is."""
        return float(np.mean(self.widening[terms] ** 2))

    def intervals(self, level: float) -> dict[str, Floats]:
        return intervals(self.exact, self.centres, self.standard_errors, self.degrees_of_freedom, level, self.curves)


@dataclass
class Tests:
    """F tests, one for each name."""

    names: list[str]
    results: Floats
    """Names × the statistic, its two degrees of freedom and Wald's statistic; NaN where the rows allow no test."""

    @classmethod
    def empty(cls) -> Self:
        return cls([], np.empty((0, 4)))

    @property
    def p_values(self) -> Floats:
        from scipy.special import fdtrc

        statistic, numerator, denominator, _ = self.results.T
        return np.asarray(np.maximum(fdtrc(numerator, denominator, statistic), SMALLEST_P))

    def table(self, heading: str) -> pl.DataFrame:
        import polars as pl

        statistic, numerator, denominator, wald = self.results.T
        numbers = {
            "statistic": statistic,
            "df": numerator,
            "df_residual": denominator,
            "p_value": self.p_values,
            "wald": wald,
        }
        table = pl.DataFrame({heading: pl.Series(self.names, dtype=pl.String)} | numbers, nan_to_null=True)
        return table.cast({"df": pl.Int64})


TESTS = Layout(Tests, names=list[str], results=Floats)


@dataclass
class Comparison:
    """Whether some terms' effects are the same at several quantiles."""

    quantiles: Floats
    """Ascending."""
    terms: Integers
    effects: Floats
    """The estimates and the ends of their 95% intervals × `quantiles` × `terms`."""
    tests: Tests
    """For each term, and then for all together unless some were selected."""
    multiplicity: Floats
    """For each test, the number that its p-value is multiplied by."""

    @classmethod
    def of(
        cls, fits: Sequence[Errors], terms: Integers, names: list[str], selected: Flags, candidates: int, first: int = 1
    ) -> Self:
        """`fits` hold `terms` from their `first` place on. Some of these were `selected` from so many `candidates`."""
        fits, places = sorted(fits, key=lambda fit: fit.quantile), first + np.arange(len(terms))
        bounds = [fit.intervals(0.95) for fit in fits]
        effects = [[fit.estimates for fit in fits], *([ends[side] for ends in bounds] for side in ("lower", "upper"))]
        multiplicity = np.where(selected, candidates, np.count_nonzero(~selected)).astype(float)
        return cls(
            np.array([fit.quantile for fit in fits]),
            terms,
            np.array(effects)[:, :, places],
            across_quantiles(fits, places, names, jointly=not selected.any()),
            multiplicity if selected.any() else np.append(multiplicity, 1),
        )

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty(0), np.empty(0, np.int64), np.empty((3, 0, 0)), Tests.empty(), np.empty(0))

    @property
    def adjusted(self) -> Floats:
        """Bonferroni's p-values. A selected term answers for every candidate, since any might have been tested."""
        return np.minimum(self.tests.p_values * self.multiplicity, 1)

    def table(self) -> pl.DataFrame:
        import polars as pl

        return self.tests.table("term").with_columns(p_adjusted=pl.Series(self.adjusted, nan_to_null=True))

    def finding(self, named: int = 3) -> list[str]:
        """A sentence, unless the rows allowed no test."""
        adjusted = self.adjusted[: len(self.terms)]
        if np.isnan(adjusted).all():
            return []
        differing = np.argsort(adjusted, kind="stable")[: np.count_nonzero(adjusted < LEVEL)]
        if not len(differing):
            return ["No single effect is shown to differ across the quantiles."]
        shown = ", ".join(f"{self.tests.names[at]} (adjusted {p_text(adjusted[at])})" for at in differing[:named])
        more = f" and {len(differing) - named:,} more" if len(differing) > named else ""
        return [f"The effect differs across the quantiles for {shown}{more}."]


COMPARISON = Layout(Comparison, quantiles=Floats, terms=Integers, effects=Floats, tests=TESTS, multiplicity=Floats)


def quantile_table(comparison: Comparison | None, quantiles: int) -> pl.DataFrame:
    """What `compare_quantiles` gives after a fit of so many `quantiles`."""
    if quantiles < 2:
        raise InputError(f"to compare quantiles, fit several, as in {option('quantile', [0.25, 0.5, 0.75])}")
    return (comparison or Comparison.empty()).table()


def level_table(by_quantile: dict[float, Tests]) -> pl.DataFrame:
    """What `compare_levels` gives."""
    import polars as pl

    return pl.concat(
        tests.table("column").select(pl.repeat(quantile, pl.len()).alias("quantile"), pl.all())
        for quantile, tests in by_quantile.items()
    )


def spaced(quantiles: Sequence[float], most: int = MOST_COMPARED) -> list[int]:
    """The places of up to `most` of some `quantiles`, evenly spaced in rank, from the lowest to the highest."""
    ranks = np.linspace(0, len(quantiles) - 1, min(most, len(quantiles))).round().astype(int)
    return list(np.argsort(quantiles)[ranks].tolist())


def intervals(
    estimates: Floats, centres: Floats, errors: Floats, degrees: Floats, level: float, curves: ScoreCurves | None = None
) -> dict[str, Floats]:
    """Student's intervals about `centres`, widened to hold each row of `estimates`, and their p-values."""
    from scipy.special import stdtr, stdtrit

    degrees = np.where(np.isnan(errors), np.nan, degrees)
    critical = stdtrit(degrees, 0.5 + level / 2)
    down, up = (critical * errors,) * 2 if curves is None else curves.reach(critical)
    scores = abs(centres) / errors if curves is None else abs(curves.after(-centres))
    exact = np.vstack([estimates, np.where(_is_zero(estimates, errors), 0, estimates)])
    return {
        "std_error": errors,
        "lower": np.minimum(centres - down, exact.min(axis=0)),
        "upper": np.maximum(centres + up, exact.max(axis=0)),
        "p_value": np.maximum(2 * stdtr(degrees, -scores * _agree(estimates, centres, errors)), SMALLEST_P),
    }


def _agree(estimates: Floats, centres: Floats, errors: Floats) -> Flags:
    """Whether every row of `estimates` has the sign of `centres`."""
    return np.asarray(np.atleast_2d((estimates * centres > 0) & ~_is_zero(estimates, errors)).all(axis=0))


def _is_zero(estimates: Floats, errors: Floats) -> Flags:
    """But for rounding."""
    return abs(estimates) < 1e-7 * errors


def across_quantiles(fits: Sequence[Errors], terms: Integers, names: list[str], jointly: bool = True) -> Tests:
    """Whether the effect of each of `terms` is the same in all `fits`, and whether all are, as in R's `anova.rq`."""
    quantiles, steps = np.array([fit.quantile for fit in fits]), np.diff(np.eye(len(fits)), axis=0)
    shared = np.minimum.outer(quantiles, quantiles) - np.outer(quantiles, quantiles)
    shared = np.ones_like(shared) if fits[0].by_unit else shared / np.sqrt(np.outer(*[shared.diagonal()] * 2))

    curves = [fit.curves for fit in fits if fit.curves is not None]

    def test(tested: Integers) -> Floats:
        roots, contrasts = np.hstack([fit.root[:, tested] for fit in fits]), np.kron(steps, np.eye(len(tested)))
        joint = roots.T @ roots * np.kron(shared, np.ones((len(tested),) * 2))
        estimates = np.concatenate([fit.estimates[tested] for fit in fits])
        centres = np.concatenate([fit.centres[tested] for fit in fits])
        degrees = np.min([fit.degrees_of_freedom[tested] for fit in fits], axis=0)
        covariance = contrasts @ joint @ contrasts.T
        wald = _distance(contrasts @ centres, covariance)
        if curves and len(tested) == 1:
            distance = least_distance(curves, tested[0], centres, joint)
        else:
            distance = wald / max(fit.inflation(tested) for fit in fits)
        is_flat = _is_zero(contrasts @ estimates, np.sqrt(abs(covariance.diagonal()))).all()
        return _test(distance * (not is_flat), wald, len(contrasts), degrees, fits[0].clusters)

    known = np.isfinite(np.sum([fit.standard_errors[terms] for fit in fits], axis=0))
    untested = _untested(len(steps))
    results = [test(terms[[at]]) if known[at] else untested for at in range(len(terms))]
    if not jointly:
        return Tests(names, np.array(results))
    count, most = known.sum() * len(steps), min(MOST_CONTRASTS, (fits[0].clusters or fits[0].rows) / UNITS_PER_CONTRAST)
    joint = test(terms[known]) if known.any() and (count <= most or known.sum() == 1) else _untested(count)
    return Tests([*names, ALL_TERMS], np.array([*results, joint]))


def of_levels(fit: Errors, schema: Schema, terms: Integers) -> Tests:
    """Whether all levels of a text column have the same effect. `terms` are those of `fit`, or -1 for others."""
    columns, names, results = np.where(terms < 0, -1, schema.term_columns[terms]), [], []
    known = np.isfinite(fit.standard_errors)
    for name, position in schema.text_positions.items():
        if (columns == position).any():
            tested = np.flatnonzero((columns == position) & known)
            result = _untested(len(tested))
            if 0 < len(tested) <= MOST_CONTRASTS:
                covariance = fit.root[:, tested].T @ fit.root[:, tested]
                wald = _distance(fit.centres[tested], covariance)
                if fit.curves is None or fit.level_scores is None:
                    distance = wald
                elif len(tested) == 1:
                    score = fit.curves.along(tested[0], -fit.centres[tested[0]])
                    distance = float(score**2 * _agree(fit.exact, fit.centres, fit.standard_errors)[tested[0]])
                else:
                    distance = _distance(fit.level_scores[tested], covariance)
                distance *= not _is_zero(fit.estimates[tested], fit.standard_errors[tested]).all()
                result = _test(distance, wald, len(tested), fit.degrees_of_freedom[tested], fit.clusters)
            names.append(name)
            results.append(result)
    return Tests(names, np.array(results).reshape(-1, 4))


def _distance(values: Floats, covariance: Floats) -> float:
    """Mahalanobis's, squared; NaN if the covariance is singular."""
    errors = np.sqrt(np.maximum(covariance.diagonal(), np.finfo(float).tiny))
    variances, directions = np.linalg.eigh(covariance / errors / errors[:, None])
    return np.nan if variances[0] < 1e-10 else float(np.sum((directions.T @ (values / errors)) ** 2 / variances))


def _test(distance: float, wald: float, count: int, degrees: Floats, clusters: int | None) -> Floats:
    """That so many contrasts are all zero, from their squared distances. `degrees` are those of the terms in them."""
    residual, shrinkage = degrees.mean(), 1.0
    if clusters is not None:
        # Hotelling's law, as in Pustejovsky and Tipton, "Small-sample methods for cluster-robust variance estimation".
        freedom = min(clusters - 1, degrees.mean() * (len(degrees) + 1) / 2)
        residual = freedom - count + 1
        shrinkage = residual / freedom
    if residual < 1 or np.isnan(distance + wald):
        return _untested(count)
    return np.array([shrinkage * distance / count, count, residual, shrinkage * wald / count])


def _untested(contrasts: int) -> Floats:
    return np.array([np.nan, contrasts, np.nan, np.nan])
