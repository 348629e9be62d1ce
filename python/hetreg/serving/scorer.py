"""Predictions of any fitted regression. NumPy only."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hetreg._util.arrays import Floats, Integers
from hetreg.errors import InputError
from hetreg.serving.encoder import Encoder
from hetreg.serving.schema import Schema


@dataclass
class Weights:
    """A prediction is intercepts[g] + x[terms]·slopes + x[group_terms]·group_slopes[g], for a row in group g.

    Everything is in the user's units. The last axis has one entry per quantile, or one entry if there are none.
    """

    intercepts: Floats
    """groups × outputs; one row if there is no `group`."""
    terms: Integers
    slopes: Floats
    """terms × outputs."""
    group_terms: Integers
    group_slopes: Floats
    """groups × group terms × outputs."""
    group: str | None
    """The label column whose levels are the groups."""
    quantiles: list[float] | None
    """The outputs' levels if predictions keep a trailing axis, else None."""

    @classmethod
    def shared(cls, intercepts: Floats, terms: Integers, slopes: Floats, quantiles: list[float] | None) -> Weights:
        """Weights that are the same for every row."""
        no_slopes = np.empty((1, 0, len(intercepts)))
        return cls(intercepts[None], terms, np.ascontiguousarray(slopes), terms[:0], no_slopes, None, quantiles)

    @classmethod
    def from_dense(
        cls,
        intercepts: Floats,
        slopes: Floats,
        *,
        group: str | None = None,
        group_slopes: Floats | None = None,
        group_terms: Integers | None = None,
        quantiles: list[float] | None = None,
    ) -> Weights:
        """Keep the terms that have an effect, given `slopes` for every term and `group_slopes` for `group_terms`."""
        if group_slopes is None or group_terms is None:
            group_slopes, group_terms = np.empty((len(intercepts), 0, slopes.shape[1])), np.empty(0, np.int64)
        used, in_group = np.flatnonzero(slopes.any(axis=1)), group_slopes.any(axis=(0, 2))
        return cls(intercepts, used, slopes[used], group_terms[in_group], group_slopes[:, in_group], group, quantiles)


class Scorer:
    """Applies `Weights` to new rows. It never changes, so threads and forked processes may share it."""

    def __init__(self, schema: Schema, weights: Weights) -> None:
        self.schema, self.weights = schema, weights
        self.terms = np.concatenate([weights.terms, weights.group_terms])
        self.encoder = Encoder(schema, self.terms, weights.group)
        self._ranks = None if weights.quantiles is None else np.argsort(np.argsort(weights.quantiles))
        groups, outputs = len(schema.levels[weights.group]) if weights.group is not None else 1, weights.slopes.shape[1]
        shapes = weights.intercepts.shape, weights.slopes.shape, weights.group_slopes.shape
        if shapes != ((groups, outputs), (len(weights.terms), outputs), (groups, len(weights.group_terms), outputs)):
            raise InputError(f"the model's weights have the shapes {shapes}, which do not fit together")

    def predict(self, X: Any) -> Floats:
        values, groups = self.encoder.read_unchecked(X)
        predictions = self._combine(values, groups)
        # A missing or infinite value spreads to its prediction, so the few predictions are checked, not the inputs.
        if not math.isfinite(predictions.item() if predictions.size == 1 else predictions.sum()):
            predictions = self._combine(self.encoder.complete(values), groups)
            if not np.isfinite(predictions).all():
                raise InputError("X holds values so large that the predictions overflow")
        if self._ranks is None:
            return predictions.ravel()
        # Rearranging keeps the quantiles from crossing, and never adds to the error.
        predictions.sort()
        ordered: Floats = predictions.take(self._ranks, 1)
        return ordered

    def _combine(self, values: Floats, groups: Integers | None) -> Floats:
        weights = self.weights
        if groups is None and not weights.group_terms.size:
            predictions: Floats = values.dot(weights.slopes) + weights.intercepts
            return predictions
        shared = len(weights.terms)
        groups = np.zeros(len(values), np.int64) if groups is None else groups
        own = (values[:, None, shared:] @ weights.group_slopes.take(groups, 0))[:, 0]
        total: Floats = values[:, :shared].dot(weights.slopes) + weights.intercepts.take(groups, 0) + own
        return total
