"""The features of a fit, however they are stored, and the one form in which the core reads them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from hetreg._util.arrays import Floats, Integers
from hetreg._util.memory import require_memory
from hetreg.serving.schema import is_genotypes, is_sparse

if TYPE_CHECKING:
    from scipy.sparse import csc_array

    from hetreg.data.genotypes import Genotypes

Part: TypeAlias = "Floats | csc_array | Genotypes"


@dataclass(frozen=True, eq=False)
class Matrix:
    """Rows × terms. A missing genotype stands for its variant's mean in these rows."""

    parts: list[Part]
    """Side by side: contiguous float64 arrays, which may be the user's own and must not be written to; CSC matrices
    with sorted indices; and at most one panel, without covariates, which comes first."""
    order: Integers | None = None
    """For each term, its column among the parts; None if they are in the order of the terms."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.parts[0].shape[0], sum(part.shape[1] for part in self.parts)

    @property
    def panel(self) -> Genotypes | None:
        """The genotypes, if there are any. In what `prepare` gives, their variants are the first terms."""
        first: Any = self.parts[0]
        return first if is_genotypes(first) else None

    @property
    def variant_count(self) -> int:
        return 0 if self.panel is None else self.panel.shape[1]

    @property
    def blocks(self) -> list[Any]:
        """The parts as the core reads them."""
        return [_for_core(part) for part in self.parts]

    def take_terms(self, terms: Any) -> Matrix:
        """The terms at some positions or in a slice, in that order, each stored as it is here."""
        places = (np.arange(self.shape[1]) if self.order is None else self.order)[_index(terms)]
        parts, slots, start = [], [], 0
        for part in self.parts:
            inside = np.flatnonzero((places >= start) & (places < start + part.shape[1]))
            if len(inside):
                parts.append(_take_columns(part, places[inside] - start))
                slots.append(inside)
            start += part.shape[1]
        return Matrix.of(parts, slots) if parts else Matrix([np.empty((self.shape[0], 0))])

    def take_rows(self, rows: Integers) -> Matrix:
        """The rows at some positions, in that order."""
        parts: list[Any] = [part[rows] for part in self.parts]
        return Matrix([part.sorted_indices() if is_sparse(part) else part for part in parts], self.order)

    def dense(self, terms: Any = None) -> Floats:
        """All terms, or those that `take_terms` would give, as a contiguous array that must not be written to."""
        if terms is not None:
            return self.take_terms(terms).dense()
        if len(self.parts) == 1 and self.order is None and isinstance(self.parts[0], np.ndarray):
            return self.parts[0]
        rows, width = self.shape
        require_memory(16.0 * rows * width, f"holding {width:,} columns as 64-bit numbers", "use fewer columns")
        if len(self.parts) == 1 and self.order is None:
            return _expanded(self.parts[0])
        values, start = np.empty((rows, width), order="F"), 0
        slots = np.arange(width) if self.order is None else np.argsort(self.order)
        for part in self.parts:
            values[:, slots[start : start + part.shape[1]]] = _expanded(part)
            start += part.shape[1]
        return values

    @classmethod
    def of(cls, parts: list[Part], terms: list[Integers]) -> Matrix:
        """From parts, and for each of them the terms that its columns hold."""
        held = np.concatenate(terms)
        return cls(parts, None if (np.diff(held) > 0).all() else np.argsort(held))

    def behind(self, panel: Genotypes) -> Matrix:
        """The variants of a panel without covariates, and then these terms."""
        count = panel.shape[1]
        order = None if self.order is None else np.concatenate([np.arange(count), count + self.order])
        return Matrix([panel, *(part for part in self.parts if part.shape[1])], order)


def _index(terms: Any) -> Any:
    return terms if isinstance(terms, slice | np.ndarray) else np.array(terms, np.int64)


def _for_core(part: Any) -> Any:
    if is_sparse(part):
        return part.shape[0], np.asarray(part.indptr, np.int64), np.asarray(part.indices, np.int64), part.data
    return part.for_core() if is_genotypes(part) else part


def _take_columns(part: Any, columns: Integers) -> Any:
    if np.array_equal(columns, np.arange(part.shape[1])):
        return part
    if is_genotypes(part):
        return part.at_variants(columns)
    return part[:, columns] if is_sparse(part) else np.asfortranarray(part[:, columns])


def _expanded(part: Any) -> Floats:
    values: Floats = part.to_numpy() if is_genotypes(part) else part.toarray(order="F") if is_sparse(part) else part
    if not is_genotypes(part):
        return values
    gaps = np.isnan(values)
    values[gaps] = 0
    np.copyto(values, values.sum(axis=0) / np.maximum(len(values) - gaps.sum(axis=0), 1), where=gaps)
    return values
