"""The columns a model was fitted on, and the terms they become. NumPy only."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from hetreg._util.arrays import Integers
from hetreg.errors import InputError, require_columns
from hetreg.serving.genome import Genome


def indicator_name(column: str, level: str) -> str:
    return f"{column}={level}"


def is_frame(X: Any) -> bool:
    """Whether `X` is an eager or lazy frame of any library that narwhals knows, or other Arrow data with columns."""
    library = type(X).__module__.partition(".")[0]
    if library == "polars":
        return hasattr(type(X), "collect_schema")
    if library in ("builtins", "numpy", "scipy", "hetreg") or isinstance(X, dict):  # these need no import
        return False
    import narwhals as nw

    try:
        frame = nw.from_native(X, pass_through=True)
    except nw.exceptions.DuplicateError:
        return True
    return isinstance(frame, nw.DataFrame | nw.LazyFrame) or (hasattr(X, "schema") and hasattr(X, "__arrow_c_stream__"))


def has_named_columns(X: Any) -> bool:
    """Whether `X` is a frame or a dict of columns. One of SciPy's sparse formats is a dict too."""
    return is_frame(X) or (isinstance(X, Mapping) and not is_sparse(X))


def is_genotypes(X: Any) -> bool:
    return type(X).__module__ == "hetreg.data.genotypes"


def is_sparse(X: Any) -> bool:
    return hasattr(type(X), "tocsc")


def as_table_array(X: Any) -> Any:
    """`X` as a two-dimensional array, or an error that says what it is instead."""
    if is_genotypes(X):
        raise InputError("this model does not take genotypes; keep a few variants, and expand them with to_numpy()")
    try:
        array = X.tocsc() if is_sparse(X) and X.ndim == 2 else np.asarray(X)
    except ValueError:
        raise InputError("the rows of X differ in length") from None
    if hasattr(type(X), "filled"):  # a masked array
        array = X.astype(float).filled(np.nan)
    if array.ndim != 2:
        raise InputError(
            f"X must be a frame or a 2D array, not {type(X).__name__} of shape {array.shape}. "
            "Reshape your data with X.reshape(-1, 1) for one column or X.reshape(1, -1) for one row"
        )
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported: X must hold real numbers")
    return array


def array_column(array: Any, position: int) -> Any:
    """One column of a dense or sparse array, as a vector."""
    return array[:, position] if isinstance(array, np.ndarray) else array[:, [position]].toarray()[:, 0]


class Names(Sequence[str]):
    """The names of a panel's variants, and then some others.

    The first stay in the panel's own polars series, so that the models of many traits hold them once between them.
    """

    def __init__(self, variants: Any, others: Sequence[str]) -> None:
        self.variants, self.others, self._count = variants, others, len(variants)

    def __len__(self) -> int:
        return self._count + len(self.others)

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return list(self)[position]
        at = range(len(self))[position]
        return self.variants[at] if at < self._count else self.others[at - self._count]

    def __iter__(self) -> Iterator[str]:
        return chain(self.variants.to_list(), self.others)

    def index(self, name: Any, *bounds: Any) -> int:
        return self._count + self.others.index(name) if name in self.others else list(self).index(name)


@dataclass
class Schema:
    """The columns of `X` at `fit`. A number column is one term; a text column has one for each level but a baseline."""

    columns: list[str] | Names
    named: bool
    """False if the columns came from a bare array and are called x0, x1, …"""
    levels: dict[str, list[str]] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)
    """Columns that name a row's group. They have levels but no terms."""
    every_level: list[str] = field(default_factory=list)
    """The text columns without a baseline. In the others it is the first level."""
    fills: dict[str, float] = field(default_factory=dict)
    """The value that a missing term takes. A missing term without one is an error."""
    genome: Genome | None = None
    """After a fit to genotypes. A variant lies between 0 and 2, and takes its mean where it is missing."""

    def first_level(self, name: str) -> int:
        """The first level of a text column that has an indicator."""
        return 0 if name in self.every_level else 1

    @cached_property
    def terms(self) -> list[str] | Names:
        if not self.levels:
            return self.columns
        terms = []
        for name in self.columns.others if isinstance(self.columns, Names) else self.columns:
            if name not in self.levels:
                terms.append(name)
            elif name not in self.labels:
                terms += [indicator_name(name, level) for level in self.levels[name][self.first_level(name) :]]
        return Names(self.columns.variants, terms) if isinstance(self.columns, Names) else terms

    @cached_property
    def text_positions(self) -> dict[str, int]:
        """Where the columns that have levels are."""
        others = self.columns.others if isinstance(self.columns, Names) else self.columns if self.levels else ()
        return {name: at for at, name in enumerate(others, len(self.columns) - len(others)) if name in self.levels}

    @property
    def term_columns(self) -> Integers:
        """For each term, the position of the column it comes from. It is not kept, being as long as a genome."""
        counts = np.ones(len(self.columns), np.int64)
        for name, position in self.text_positions.items():
            counts[position] = 0 if name in self.labels else len(self.levels[name]) - self.first_level(name)
        return np.repeat(np.arange(len(self.columns)), counts)

    def terms_of(self, columns: str | Iterable[str | int], role: str) -> Integers:
        """The terms of the columns given by name or 0-based number, and terms given by name. `role` is for errors."""
        wanted = [columns] if isinstance(columns, str | int | np.integer) else list(columns)
        numbers = [int(item) for item in wanted if isinstance(item, int | np.integer) and not isinstance(item, bool)]
        names = {item for item in wanted if isinstance(item, str)}
        if len(numbers) + sum(isinstance(item, str) for item in wanted) < len(wanted):
            raise InputError(f"{role} must list column names or 0-based column numbers")
        if outside := [number for number in numbers if not 0 <= number < len(self.columns)]:
            raise InputError(f"{role}: there is no column {outside[0]}; X has columns 0 to {len(self.columns) - 1}")
        found = [position for position, name in enumerate(self.columns) if name in names] if names else []
        chosen = np.isin(self.term_columns, numbers + found)
        if others := names.difference(self.columns[position] for position in found):
            require_columns(sorted(others), self.terms, role)
            chosen |= [name in others for name in self.terms]
        return np.flatnonzero(chosen)
