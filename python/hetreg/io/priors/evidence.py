"""The rows that pass the threshold, however their p-values are written."""

import math
from statistics import NormalDist

import polars as pl

from hetreg.errors import counted, listing
from hetreg.io.priors.columns import Roles
from hetreg.io.priors.request import Request, named, naming
from hetreg.io.priors.values import NO_NUMBER, as_number, numbers, require, text
from hetreg.serving.frames import column

COLUMNS = ["p_value", "neg_log10_p"]
"""The second, unlike the first, does not underflow."""

_MARGIN = 1e-12
"""Keeps a p-value that equals the threshold out, however its logarithm is rounded."""


def sieve(roles: Roles, request: Request) -> pl.Expr | None:
    """A quick test of which rows may pass. Odd spellings and values do, to be looked at later."""
    if not roles.evidence or request.threshold == 1:
        return None
    threshold = request.threshold
    least = {"neg_log10_p": -math.log10(threshold), "ln_p": -math.log(threshold), "z_score": _z_at(threshold)}

    def may_pass(name: str, role: str) -> pl.Expr:
        value = column(name).cast(pl.Float64, strict=False)
        passes = (value <= threshold) | (value > 1) if role == "p_value" else value.abs() >= least[role] - 1e-6
        return passes.fill_null(True) & column(name).is_not_null()

    return pl.any_horizontal(may_pass(name, role) for name, role in roles.evidence.items())


def significant(rows: pl.DataFrame, roles: Roles, request: Request) -> pl.DataFrame:
    """The rows that pass the threshold, with `COLUMNS`."""
    if not roles.evidence:
        return rows.with_columns(p_value=NO_NUMBER, neg_log10_p=NO_NUMBER)
    p: pl.Series | pl.Expr = NO_NUMBER
    strengths = []
    for name, role in roles.evidence.items():
        values = numbers(rows, name, request)
        if role == "p_value":
            p = values
            strengths.append(_strength_of_p(rows, name, values, request))
        elif role == "z_score":
            strengths.append(values.abs().map_elements(_strength_of_z, pl.Float64))
        else:
            strengths.append(values.abs() / (math.log(10) if role == "ln_p" else 1))
    # Where p was rounded to 0, its logarithm beside it still ranks the row.
    strength = pl.coalesce(*(each.replace(math.inf, None) for each in strengths), *strengths)
    rows = rows.with_columns(p_value=pl.coalesce(p, 10.0**-strength), neg_log10_p=strength).drop_nulls("neg_log10_p")
    if request.threshold < 1:
        rows = rows.filter(pl.col("neg_log10_p") > -math.log10(request.threshold) + _MARGIN)
    if rows.is_empty():
        raise request.fault(
            f"no {'additive test' if roles.test else 'row'} has a p-value below {request.threshold:g} in "
            f"{listing(roles.evidence)}; raise the threshold with {named('p_threshold')}"
        )
    request.notes.append(
        f"{counted(rows.height, 'row')} passed p < {request.threshold:g} in {listing(roles.evidence)}."
    )
    return rows


def _strength_of_p(rows: pl.DataFrame, name: str, p: pl.Series, request: Request) -> pl.Series:
    logarithm = "ln_p" if (p < 0).any() else "neg_log10_p"
    remedy = f"correct it, or give the column's scale, as in {naming(logarithm, name)}"
    require(rows, name, p.is_between(0, 1), "a p-value", request, remedy)
    tiny = (p == 0).arg_true()
    spelled = rows[tiny].select(as_number(text(name)).str.replace(",", ".", literal=True)).to_series()
    mantissa, exponent = (
        spelled.str.extract(r"([\d.]+)[eE](-\d+)", group).cast(pl.Float64, strict=False) for group in (1, 2)
    )
    return (-p.log10()).scatter(tiny, (-mantissa.log10() - exponent).fill_null(math.inf))


def _z_at(threshold: float) -> float:
    return -NormalDist().inv_cdf(threshold / 2)


def _strength_of_z(z: float) -> float:
    if p := math.erfc(z / math.sqrt(2)):
        return -math.log10(p)
    return z * z / (2 * math.log(10)) + math.log10(z * math.sqrt(math.pi / 2))
