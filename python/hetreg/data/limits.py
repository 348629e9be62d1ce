"""Detection limits: a response at or beyond one is known only to lie beyond it."""

from numbers import Real
from typing import Any

import numpy as np

from hetreg._util.arrays import Floats
from hetreg.data.account import Account
from hetreg.errors import InputError, counted, option

OPTIONS = ("lower_limit", "upper_limit")


def checked(limits: tuple[Any, Any]) -> tuple[float, float]:
    """The lower and upper limit, infinite where there is none."""
    for name, limit in zip(OPTIONS, limits, strict=True):
        if limit is not None and (not isinstance(limit, Real) or np.isnan(float(limit))):
            raise InputError(f"{option(name).rstrip('=')} must be a number, not {limit!r}")
    lower, upper = (
        end if limit is None else float(limit) for limit, end in zip(limits, (-np.inf, np.inf), strict=True)
    )
    if not lower < upper:
        raise InputError(f"the lower limit, {lower:g}, must lie below the upper, {upper:g}")
    return lower, upper


def of_settings(settings: dict[str, Any]) -> tuple[float, float]:
    """The limits among an estimator's parameters."""
    return checked((settings.get(OPTIONS[0]), settings.get(OPTIONS[1])))


def censored(response: Floats, limits: tuple[float, float], account: Account) -> Floats:
    """The response with each value beyond a limit set to it, since laboratories write 0 or half the limit there."""
    if np.isinf(limits).all():
        return response
    counts = np.count_nonzero(response <= limits[0]), np.count_nonzero(response >= limits[1])
    if sum(counts) == len(response):
        raise InputError("no response lies between the detection limits; give them in the response's units")
    for count, side, limit in zip(counts, ("below", "above"), limits, strict=True):
        if np.isfinite(limit):
            account.notes.append(f"Censored {counted(count, 'response')} at or {side} the limit of {limit:g}.")
    return np.clip(response, *limits)
