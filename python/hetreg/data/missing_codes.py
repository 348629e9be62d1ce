"""Numbers such as -9999 that stand for a missing value, and would ruin a fit if they were taken as they are."""

from collections.abc import Sequence

import numpy as np

from hetreg import _core
from hetreg._util.arrays import Floats
from hetreg.data.matrix import Matrix
from hetreg.errors import InputError, counted, on_command_line

_RUNS = [digit * length for digit in "678" for length in range(3, 10)]
_NINES = ["9" * length + end for length in range(2, 9) for end in ("6", "7", "8", "9", ".9", ".99", ".999")]
_NEGATIVE = [-9, -9.9, -66, -77, -88, -97, -98, -(2**15), -(2**31), *(-(10**power) for power in range(3, 10))]
_EXACT = np.array([*_NEGATIVE, *(float(sign + digits) for digits in ("99", *_RUNS, *_NINES) for sign in "+-")])
CODES = np.union1d(_EXACT, _EXACT.astype(np.float32))
"""What surveys, registries and instruments write for no answer: -9, ±99, ±777, ±9998, ±999.9 and their like."""
COMPANIONS = (66, 77, 88, 97, 98)
"""Codes only beside a larger one, as when 77 is "refused" and 99 "does not know"."""
FAR = 2
"""A code is far outside the data if the gap to them is this many times their range, and this part of its own size."""


def missing_values_option() -> str:
    return "--missing-values" if on_command_line() else "read_table(missing_values=)"


def refuse(values: Floats, name: str) -> None:
    """Refuse a repeated code that lies far outside the other values, or is negative where they never are."""
    if not len(values) or not np.isin([np.fmin.reduce(values), np.fmax.reduce(values)], CODES).any():
        return
    is_code = np.isin(values, [*CODES, *COMPANIONS])
    if not len(others := values[~is_code & ~np.isnan(values)]):
        return
    low, high = others.min(), others.max()
    for code, count in zip(*np.unique(values[is_code], return_counts=True), strict=True):
        gap = max(low - code, code - high)
        is_far = 0 < FAR * (high - low) < gap and gap > abs(code) / FAR  # so that 99 is real among 98.6 and 98.7
        if count > 1 and (code < 0 <= low or is_far):
            raise InputError(
                f"column {name!r} has {code:.10g} in {counted(count, 'row')}, far outside its other values "
                f"({low:g} to {high:g}); if that means missing, empty those cells or name it with "
                f"{missing_values_option()}, and if it is real, write {code + 1e-6:.6f}"
            )


def refuse_in_features(X: Matrix, names: Sequence[str]) -> None:
    """`refuse` for each dense term."""
    terms, start = np.arange(X.shape[1]) if X.order is None else np.argsort(X.order), 0
    for part in X.parts:
        if isinstance(part, np.ndarray):
            for column in np.flatnonzero(np.isin(_core.column_ranges(part), CODES).any(axis=0)):
                refuse(part[:, column], names[terms[start + column]])
        start += part.shape[1]
