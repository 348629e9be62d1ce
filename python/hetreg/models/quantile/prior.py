"""From any form of prior to what the core takes: columns believed to matter, or a score for each row."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from hetreg import _core
from hetreg._util.arrays import Floats, Integers
from hetreg._util.runtime import Run
from hetreg.data.inputs import Dataset, as_rows, take_rows, vector
from hetreg.errors import InputError, counted, listing
from hetreg.models.priors import matching_names
from hetreg.serving.schema import is_frame

if TYPE_CHECKING:
    from hetreg.io.priors.prior import Prior


@dataclass
class ResolvedPrior:
    terms: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    scores: list[Floats] = field(default_factory=list)
    """One for each quantile, if the prior brings effects or a model."""
    saved: Any = None
    """The prior as plain values, for the model file."""
    effects: Floats | None = None
    """Of `terms`, if they make the score."""


def resolve(prior: Any, data: Dataset, X: Any, levels: list[float], run: Run) -> ResolvedPrior:
    """Match the prior to the data, and note in the account how that went."""
    if prior is None:
        return ResolvedPrior()
    if isinstance(prior, str | os.PathLike):
        raise InputError(f"prior={prior!r} is text; pass read_prior(path) for a file, or a list of names")
    if hasattr(prior, "predict"):
        return _from_model(prior, data, X, levels)
    schema = data.schema
    if hasattr(prior, "match"):
        terms, effects = _from_file(prior, data, run)
    elif hasattr(prior, "items") and not is_frame(prior) and not (hasattr(prior, "iloc") and prior.dtype.kind == "O"):
        given = dict(prior.items())
        terms, effects = _from_effects(given, data)
    elif hasattr(prior, "__iter__") and not is_frame(prior):
        matches = matching_names(list(prior), [*schema.terms, *schema.levels], data.account)
        terms, effects = schema.terms_of(matches.values(), "prior"), None
    else:
        raise InputError(
            "prior must be names or column numbers, a mapping of name to effect, a Prior or a fitted model"
        )
    if effects is not None:
        score = _core.matrix_times(data.X, terms, effects[:, None], run)[:, 0]
        names = [schema.terms[term] for term in terms]
        return ResolvedPrior(terms, [score] * len(levels), dict(zip(names, effects.tolist(), strict=True)), effects)
    if len(terms) > len(data.response) / 2:
        raise InputError(
            f"the prior names {counted(len(terms), 'column')}, too many to fit freely on {len(data.response):,} "
            "rows; keep at most half as many as there are rows, or give their effects"
        )
    return ResolvedPrior(terms, [], [schema.terms[term] for term in terms])


def _from_effects(given: Mapping[Any, Any], data: Dataset) -> tuple[Integers, Floats]:
    schema = data.schema
    if texts := [key for key in given if key in schema.levels]:
        raise InputError(
            f"the prior gives one effect for the text column {listing(texts)}; give one to each 'column=level'"
        )
    matches = matching_names(list(given), schema.terms, data.account)
    keys, wanted = list(matches), set(matches.values())
    term_of = {name: term for term, name in enumerate(schema.terms) if name in wanted}
    terms = [
        [term_of[name]] if isinstance(name, str) else schema.terms_of([name], "prior") for name in matches.values()
    ]
    effects = vector([given[key] for key in keys], "the prior's effects", len(keys))
    if not (abs(effects) < 1e50).all():
        raise InputError(f"the prior's effect of {keys[np.argmin(abs(effects) < 1e50)]!r} is not a finite number")
    return np.concatenate(terms).astype(np.int64), np.repeat(effects, [len(each) for each in terms])


def _from_file(prior: Prior, data: Dataset, run: Run) -> tuple[Integers, Floats | None]:
    # A list of significant hits is a part of the truth. As a score it would crowd out the rest, so its names serve
    # instead, unless they are too many to fit freely.
    signed = prior.use == "effects" or (prior.use == "auto" and not prior.has_p_values)
    terms, effects, notes = _matched(prior, data, signed, run)
    if prior.use == "auto" and not signed and prior.has_effects and len(terms) > len(data.response) / 4:
        terms, effects, notes = _matched(prior, data, True, run)
    data.account.notes += [*notes, f"The fit uses the prior's {'names' if effects is None else 'effects'}."]
    return terms, effects


def _matched(prior: Prior, data: Dataset, signed: bool, run: Run) -> tuple[Integers, Floats | None, list[str]]:
    panel = data.X.panel
    match = prior.match(data.schema.terms if panel is None else panel.variants, signed=signed)
    notes = [*prior.notes, match.describe()]
    kept = np.arange(len(match.columns))
    if match.p_values is not None:
        kept = np.argsort(match.p_values, kind="stable")
        if prior.clump is not None:
            ranked, nowhere = match.columns[kept], np.zeros(len(kept), np.int64)
            if panel is None:
                leads = _core.clump(data.X, ranked, nowhere, nowhere, 0, prior.clump, run)
            else:
                from hetreg.genetics.linkage import lead_variants

                leads = lead_variants(panel, ranked, prior.clump, None, run).tolist()
            kept = kept[np.unique(leads)]
            notes.append(f"Clumping at r² < {prior.clump:g} kept {len(kept):,} of the prior's {len(ranked):,} matches.")
    return match.columns[kept], None if match.effects is None else match.effects[kept], notes


def _from_model(model: Any, data: Dataset, X: Any, levels: list[float]) -> ResolvedPrior:
    rows = take_rows(X, data.rows) if len(data.rows) < data.account.rows_given else X
    if is_frame(rows) and not hasattr(model, "feature_names_in_"):  # it was fitted on an array
        rows = (
            data.X.dense() if len(data.schema.terms) == len(data.schema.columns) else as_rows(rows)[data.schema.columns]
        )
    elif is_frame(rows) and not hasattr(model, "required_columns_"):  # scikit-learn's models refuse other columns
        rows = rows[list(model.feature_names_in_)]
    predictions = np.asarray(model.predict(rows), float).reshape(len(data.rows), -1)
    theirs = np.atleast_1d(getattr(model, "quantile", 0.5)).astype(float)
    if predictions.shape[1] != len(theirs) or not (abs(predictions) < 1e100).all():
        raise InputError("the prior model must predict one finite number for each row")
    data.account.notes.append(f"The prior is the prediction of a fitted {type(model).__name__}.")
    scores = [np.ascontiguousarray(predictions[:, np.argmin(abs(theirs - level))]) for level in levels]
    return ResolvedPrior(scores=scores, saved=f"a fitted {type(model).__name__}")
