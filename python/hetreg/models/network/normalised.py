"""The counts behind normalised values. Scaling each cell and taking log(1 + x) loses nothing, so it can be undone."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from hetreg._util.arrays import Flags, Floats

LOG_BASES = (None, np.e, 2.0, 10.0)
MOST_ERROR = 0.02
"""The relative error of a count, which allows for logarithms that were saved with two or three decimals."""
LEAST_WHOLE = 0.98
"""The share of values that must come out whole. Of values that never were counts, at most half do."""
MOST_LEAST_COUNT = 4
"""A cell's rarest gene is taken to have this count at most. It nearly always has one."""
TRIAL_CELLS = 500

Units = Callable[[Any, Floats], Floats]
"""From the unlogged values and the totals, what one count is worth in each cell."""


def counts_behind(matrix: Any, used: Flags, totals: Floats | None, is_whole_panel: bool) -> Any:
    """The counts of the `used` cells as a CSR array, or None if the values are not scaled and perhaps logged counts."""
    values = sparse.csr_array(matrix, copy=True)
    values.data[~np.repeat(used, np.diff(values.indptr))] = 0
    values.eliminate_zeros()
    if not values.nnz or values.data.min() < 0:
        return None
    # Among few genes a cell's rarest need not have one count, so only the total can tell.
    ways = [_one_unit, *([] if totals is None else [_by_total]), *([_by_rarest_gene] if is_whole_panel else [])]
    totals = np.ones(len(used)) if totals is None else totals
    filled = np.flatnonzero(np.diff(values.indptr))
    trial = filled[:: -(-len(filled) // TRIAL_CELLS)]
    for base in LOG_BASES:
        for units in ways:
            holds = _undone(values[trial], totals[trial], base, units) is not None
            if holds and (counts := _undone(values, totals, base, units)) is not None:
                return counts
    return None


def _undone(values: Any, totals: Floats, base: float | None, units: Units) -> Any:
    with np.errstate(all="ignore"):  # a wrong base overflows, and then nothing is whole
        scaled = values.copy() if base is None else (values * np.log(base)).expm1()
        scaled.data /= np.repeat(units(scaled, totals), np.diff(scaled.indptr))
        if not np.isfinite(scaled.data).all() or _is_whole(scaled.data).mean() < LEAST_WHOLE:
            return None
    return scaled.rint()


def _is_whole(counts: Floats) -> Flags:
    """Past 2²⁴, every single-precision number is."""
    return np.asarray((abs(counts - np.rint(counts)) <= np.minimum(MOST_ERROR * counts, 0.25)) & (counts < 2**24))


def _by_cell(combine: np.ufunc, entries: Any, scaled: Any) -> Floats:
    """Of each cell's entries; NaN if it has none."""
    combined, filled = np.full(scaled.shape[0], np.nan), np.diff(scaled.indptr) > 0
    combined[filled] = combine.reduceat(entries, scaled.indptr[:-1][filled])
    return combined


def _one_unit(scaled: Any, totals: Floats) -> Floats:
    return np.ones(len(totals))


def _by_total(scaled: Any, totals: Floats) -> Floats:
    """Every cell was scaled to one total, which shows in the cells that have a count of one."""
    multiples = _by_cell(np.minimum, scaled.data, scaled) * totals
    multiples = np.append(multiples[multiples > 0], np.inf)
    return np.asarray(np.median(multiples[multiples <= 1.5 * multiples.min()]) / totals)


def _by_rarest_gene(scaled: Any, totals: Floats) -> Floats:
    least, entries = _by_cell(np.minimum, scaled.data, scaled), np.diff(scaled.indptr)
    units = least
    for count in range(2, MOST_LEAST_COUNT + 1):
        whole = _by_cell(np.add, 1.0 * _is_whole(scaled.data / np.repeat(units, entries)), scaled)
        units = np.where(whole < 0.9 * entries, least / count, units)
    return units
