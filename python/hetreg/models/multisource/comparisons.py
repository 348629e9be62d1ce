"""Wald tests of the shared effects: across quantiles, and across the levels of a text column."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hetreg import _core
from hetreg.data.inputs import Dataset
from hetreg.models import wald
from hetreg.models.multisource.options import Settings
from hetreg.models.multisource.result import QuantileFit, by_clearness


def _errors(data: Dataset, quantile: float, answer: _core.CohortFit) -> wald.Errors:
    """Of the unpenalised effects. Among ties they have none."""
    root = answer["influence"]
    estimates = (answer["estimates"] + answer["if_added"])[: root.shape[1]]
    degrees = answer["degrees_of_freedom"][: root.shape[1]]
    clusters = None if data.clusters is None else len(root)
    degrees = np.where((degrees >= 1) & (answer["ties"][0] == 0) & np.isfinite(estimates), degrees, 0)
    return wald.Errors(quantile, estimates, root, degrees, len(data.response), clusters)


def of_levels(data: Dataset, settings: Settings, quantile: float, answer: _core.CohortFit) -> wald.Tests:
    errors = _errors(data, quantile, answer)
    # An effect's variance also holds the doubt about the selection, which is no row's influence.
    doubt = answer["errors"][: settings.unpenalized] ** 2 - np.sum(errors.root**2, axis=0)
    root = np.vstack([errors.root, np.diag(np.sqrt(np.maximum(doubt, 0)))])
    return wald.of_levels(replace(errors, root=root), data.schema, settings.shared[: settings.unpenalized])


def across_quantiles(
    data: Dataset, settings: Settings, fits: list[QuantileFit], refit: Callable[[Settings], list[_core.CohortFit]]
) -> wald.Comparison | None:
    """Each quantile has selected its own terms, so the clearest of them all are refitted at each."""
    rows, kept = len(data.response), settings.unpenalized
    inner = [quantile for quantile in settings.quantiles if _core.quantile_has_errors(rows, quantile)]
    selected = [effect for effect in by_clearness(fits) if effect < len(settings.shared)]
    terms = settings.shared[[*range(kept), *selected[: min(wald.MOST_REFITTED, rows // wald.UNITS_PER_CONTRAST)]]]
    if len(inner) < 2 or not len(terms) or any(np.isnan(at.estimates).any() for at in fits):
        return None
    quantiles = [inner[at] for at in wald.spaced(inner)]
    alone = replace(settings, shared=terms, unpenalized=len(terms), hyperparameters=None, correction=True)
    answers = refit(replace(alone, quantiles=quantiles, effects_only=True))
    errors = [_errors(data, quantile, answer) for quantile, answer in zip(quantiles, answers, strict=True)]
    names, is_selected = [data.schema.terms[term] for term in terms], np.arange(len(terms)) >= kept
    return wald.Comparison.of(errors, terms, names, is_selected, len(settings.shared) - kept, first=0)
