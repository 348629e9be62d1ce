"""Predictions of any fitted regression. NumPy only."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hetreg._util.arrays import Floats, Integers
from hetreg.errors import InputError
from hetreg.serving.encoder import Encoder
from hetreg.serving.labels import MISSING
from hetreg.serving.schema import Schema


@dataclass
class Weights:
    """A prediction is intercepts[g] + x[terms]·slopes + x[group_terms]·group_slopes[g], for a row in group g.

    Everything is in the user's units. The last axis has one entry per quantile, or one entry if there are none.
    Without quantiles, 2K entries are the means of K subgroups and then the logits of their shares.
    """

    intercepts: Floats
    """groups × outputs; one row if there is no `group`. A row past the last level serves any unseen one."""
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
        self._ranks = None if weights.quantiles is None else np.argsort(np.argsort(weights.quantiles))
        groups, outputs = len(schema.levels[weights.group]) if weights.group is not None else 1, weights.slopes.shape[1]
        pooled = weights.group is not None and len(weights.intercepts) == groups + 1
        self.encoder, groups = Encoder(schema, self.terms, weights.group, pooled), groups + pooled
        shapes = weights.intercepts.shape, weights.slopes.shape, weights.group_slopes.shape
        if shapes != ((groups, outputs), (len(weights.terms), outputs), (groups, len(weights.group_terms), outputs)):
            raise InputError(f"the model's weights have the shapes {shapes}, which do not fit together")
        shared, numbers = len(weights.terms), self.encoder.number_slots
        self._slopes = weights.slopes[numbers[numbers < shared]]
        self._group_slopes = weights.group_slopes[:, numbers[numbers >= shared] - shared]
        self._level_effects = {name: self._by_level(name) for name in self.encoder.indicators}

    def _by_level(self, name: str) -> Floats:
        """groups × levels × outputs: what a text column adds. One more level stands for a missing value.

        Looking this up spares the rows their indicators, of which there may be thousands.
        """
        weights, (slots, levels) = self.weights, self.encoder.indicators[name]
        groups, outputs = weights.intercepts.shape
        effects = np.zeros((groups, len(self.schema.levels[name]) + 1, outputs))
        for slot, level in zip(slots.tolist(), levels.tolist(), strict=True):
            own = slot - len(weights.terms)
            effect = weights.slopes[slot] if own < 0 else weights.group_slopes[:, own]
            effects[:, level] += effect
            effects[:, MISSING] += self.encoder.fills[slot] * effect
        return effects

    def predict(self, X: Any) -> Floats:
        return self.arranged(self.unsorted(X))

    def predict_or_nan(self, X: Any) -> Floats:
        """As `predict`, with NaN for each row that cannot be scored."""
        numbers, codes, known = self.encoder.read_leniently(X)
        with np.errstate(all="ignore"):
            predictions = self._combine(numbers, {name: code * known for name, code in codes.items()})
        predictions[~known | ~np.isfinite(predictions).all(axis=1)] = np.nan
        return self.arranged(predictions)

    def unsorted(self, X: Any) -> Floats:
        """Rows × outputs."""
        numbers, codes = self.encoder.read_columns(X)
        predictions = self._combine(numbers, codes)
        # A missing or infinite value spreads to its prediction, so the few predictions are checked, not the inputs.
        if not math.isfinite(predictions.item() if predictions.size == 1 else predictions.sum()):
            predictions = self._combine(self.encoder.complete(numbers), codes)
            if not np.isfinite(predictions).all():
                raise InputError("X holds values so large that the predictions overflow")
        return predictions

    def arranged(self, predictions: Floats) -> Floats:
        """`unsorted` predictions as `predict` gives them."""
        if self._ranks is None:
            return predictions.ravel() if predictions.shape[1] == 1 else _averaged_by_share(predictions)
        # Rearranging keeps the quantiles from crossing, and never adds to the error.
        predictions.sort()
        ordered: Floats = predictions.take(self._ranks, 1)
        return ordered

    def _combine(self, numbers: Floats, codes: dict[str, Integers]) -> Floats:
        weights, shared = self.weights, len(self._slopes)
        if weights.group is None and not self._group_slopes.size:
            predictions: Floats = numbers.dot(self._slopes) + weights.intercepts
            for name, effects in self._level_effects.items():
                predictions += effects[0].take(codes[name], 0)
            return predictions
        groups = np.zeros(len(numbers), np.int64) if weights.group is None else codes[weights.group]
        total: Floats = numbers[:, :shared].dot(self._slopes) + weights.intercepts.take(groups, 0)
        total += (numbers[:, None, shared:] @ self._group_slopes.take(groups, 0))[:, 0]
        for name, effects in self._level_effects.items():
            total += effects[groups, codes[name]]
        return total


def _averaged_by_share(outputs: Floats) -> Floats:
    count = outputs.shape[1] // 2
    odds = np.exp(outputs[:, count:] - outputs[:, count:].max(axis=1, keepdims=True))
    average: Floats = (odds * outputs[:, :count]).sum(axis=1) / odds.sum(axis=1)
    return average
