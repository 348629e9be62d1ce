"""Random features that the designs share."""

from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hetreg._util.arrays import Floats


def autoregressive(rng: np.random.Generator, rows: int, columns: int, correlation: float = 0.5) -> Floats:
    """Standard normal columns whose correlation is `correlation` to the power of their distance."""
    values = rng.standard_normal((columns, rows))
    for previous, current in pairwise(values):
        current *= np.sqrt(1 - correlation**2)
        current += correlation * previous
    return values.T


def numbered(prefix: str, matrix: NDArray[Any]) -> pl.DataFrame:
    """A frame whose columns are called prefix0, prefix1, …"""
    return pl.DataFrame(matrix, schema=[f"{prefix}{number}" for number in range(matrix.shape[1])], orient="row")
