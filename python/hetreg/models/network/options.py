"""The estimator's parameters, checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from hetreg.errors import InputError, option, require_choice


@dataclass(frozen=True)
class Options:
    """The estimator's parameters that shape the result."""

    cell_type: str | None
    within: Any
    fov: str | None
    coords: Sequence[str]
    region: Any
    slide: str | None
    genes: Any
    total: str | None
    values: str
    layer: str | None
    borrow: bool
    fdr: float
    basis: str
    recheck_types: bool
    random_state: int

    @classmethod
    def of(cls, parameters: dict[str, Any]) -> "Options":
        return cls(**{name: parameters[name] for name in cls.__annotations__})

    def __post_init__(self) -> None:
        require_choice("values", self.values, ("counts", "continuous"))
        require_choice("basis", self.basis, ("legendre", "hermite"))
        if not isinstance(self.fdr, Real) or not 0 < self.fdr < 1:
            raise InputError(f"fdr must be a share between 0 and 1, such as 0.05, not {self.fdr!r}")
        coords = self.coords
        if (
            not isinstance(coords, tuple | list)
            or [type(name) for name in coords] != [str, str]
            or coords[0] == coords[1]
        ):
            raise InputError(f"coords must be the names of two columns, such as ('x', 'y'), not {coords!r}")
        for name in ("cell_type", "fov", "slide", "total"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(f"{name} must be a column's name or None, not a {type(value).__name__}")
        for name in ("borrow", "recheck_types"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r}")
        if self.within is not None and self.cell_type is None:
            raise InputError(f"{option('within')} names a cell type, so it needs their column in {option('cell_type')}")

    @property
    def counts(self) -> bool:
        return self.values == "counts"

    @property
    def roles(self) -> list[str]:
        """The columns that describe the cells."""
        named = [*self.coords, self.cell_type, self.fov, self.slide, self.total, self.region]
        return [name for name in named if isinstance(name, str)]
