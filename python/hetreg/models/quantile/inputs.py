"""One view of the data of a quantile fit, whether it is a table or a panel of genotypes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hetreg._util.arrays import Floats, Integers
from hetreg._util.memory import require_memory
from hetreg.data.inputs import Dataset, prepare, prepare_genotypes, require_independent, vector
from hetreg.data.matrix import Matrix
from hetreg.data.problem import Problem
from hetreg.errors import InputError, require_choice, require_columns
from hetreg.serving.schema import is_genotypes, is_sparse

if TYPE_CHECKING:
    from hetreg.data.genotypes import Genotypes


@dataclass
class Inputs:
    data: Dataset
    """With genotypes its schema lists the variants first, and its matrix holds the covariates alone."""
    panel: Genotypes | None

    @classmethod
    def of(cls, X: Any, y: Any, sample_weight: Any, missing: str) -> Inputs:
        if not is_genotypes(X):
            return cls(prepare(X, y, sample_weight=sample_weight, missing=missing, sparse=True), None)
        panel, data = prepare_genotypes(X, y, sample_weight=sample_weight, missing=missing)
        data.schema = replace(data.schema, columns=panel.variants["name"].to_list() + data.schema.columns)
        return cls(data, panel)

    @property
    def variant_count(self) -> int:
        return 0 if self.panel is None else self.panel.variants.height

    @property
    def matrix(self) -> Any:
        """As the core reads it."""
        return (
            Matrix([self.data.matrix])
            if self.panel is None
            else Matrix([self.data.matrix]).behind(replace(self.panel, covariates=()))
        )

    def problem(self, penalty: str, unpenalized: Any, factor: Any, standardize: bool, solver: str) -> Problem:
        require_choice("penalty", penalty, ("scad", "mcp", "lasso", "none"))
        require_choice("solver", solver, ("auto", "cd"))
        schema, factors = self.data.schema, self._factors(factor)
        factors[schema.terms_of(() if unpenalized is None else unpenalized, "unpenalized")] = 0
        if self.panel is not None:
            factors[self.variant_count :] = 0
        if penalty == "none":
            factors[:] = 0
        free = np.flatnonzero(factors == 0)
        require_independent(self._columns(free), [schema.terms[term] for term in free])
        return Problem(self.matrix, self.data.response, self.data.weights, factors, penalty, bool(standardize), solver)

    def by_name(self, factors: Any) -> Any:
        """Penalty factors that come as a mapping or a pandas series, keyed by column name; others as they are."""
        if not hasattr(factors, "items"):
            return factors
        given, schema = dict(factors.items()), self.data.schema
        require_columns([key for key in given if isinstance(key, str)], schema.columns, "penalty_factor")
        schema.terms_of([key for key in given if not isinstance(key, str)], "penalty_factor")
        return {key if isinstance(key, str) else schema.columns[key]: factor for key, factor in given.items()}

    def _factors(self, given: Any) -> Floats:
        schema = self.data.schema
        if given is None:
            return np.ones(len(schema.terms))
        if isinstance(given := self.by_name(given), Mapping):
            given = [given.get(name, 1.0) for name in schema.columns]
        if np.shape(given) != (len(schema.columns),):
            raise InputError(f"penalty_factor must map names to numbers, or list {len(schema.columns):,} numbers")
        factors = vector(given, "penalty_factor", len(schema.columns))
        if not ((factors == 0) | ((factors >= 1e-12) & (factors <= 1e12))).all():
            raise InputError("each penalty_factor must be zero, or a number between 1e-12 and 1e12")
        return factors[schema.term_columns]

    def _columns(self, terms: Integers) -> Floats:
        """Some terms as a dense matrix."""
        matrix, variants = self.data.matrix, terms[terms < self.variant_count]
        require_memory(16.0 * len(self.data.response) * len(terms), "holding the unpenalised columns", "penalise them")
        if len(terms) - len(variants) < matrix.shape[1]:
            matrix = matrix[:, terms[len(variants) :] - self.variant_count]
        dense: Floats = matrix.toarray() if is_sparse(matrix) else matrix
        if self.panel is None or not len(variants):
            return dense
        dosages = np.ma.masked_invalid(self.panel.at_variants(variants).to_numpy())
        return np.column_stack([(dosages - dosages.mean(axis=0)).filled(0), dense])
