"""A prior's cells as text and as numbers."""

import polars as pl

from hetreg.io.priors.request import Request
from hetreg.io.text import cells
from hetreg.serving.frames import column

NO_TEXT = pl.lit(None, pl.String)
NO_NUMBER = pl.lit(None, pl.Float64)

_NOT_REPORTED = ["NR", "NS", "#NA", "?", "-"]


def text(name: str | None) -> pl.Expr:
    """A column's cells without outer spaces, and null where they report nothing or there is no such column."""
    if name is None:
        return NO_TEXT
    spelled = cells.trimmed(column(name).cast(pl.String))
    return pl.when(~spelled.is_in(_NOT_REPORTED)).then(spelled)


def as_number(spelled: pl.Expr) -> pl.Expr:
    """Numbers as papers print them, such as "<0.001" or "2 × 10−8", in the usual spelling."""
    return spelled.str.strip_chars_start("< ").str.replace(r"\s*[x×*]\s*10\^?[-−–]", "e-")


def numbers(rows: pl.DataFrame, name: str, request: Request) -> pl.Series:
    """A column as floats, without the codes for missing values. A stray word is refused by the id of its row."""
    values = _parsed(rows, name, request).fill_nan(None)
    return values.set(values.is_in([float(code) for code in request.missing_codes]), None)


def _parsed(rows: pl.DataFrame, name: str, request: Request) -> pl.Series:
    written = rows.get_column(name)
    values = written.cast(pl.Float64, strict=False)
    if written.dtype.is_numeric() or values.null_count() == written.null_count():
        return values
    written = rows.select(as_number(text(name)).alias(name)).to_series()
    values = written.cast(pl.Float64, strict=False)
    if values.count() < written.count():
        readings = cells.Numbering(request.path, request.decimal).readings([name], cells.tally([written]))
        values = cells.convert([written], readings)[0].cast(pl.Float64, strict=False)
    require(rows, name, values.is_not_null() | written.is_null(), "a number", request)
    return values


def require(
    rows: pl.DataFrame, name: str, is_right: pl.Series, kind: str, request: Request, remedy: str = "correct it"
) -> None:
    """Refuse the first cell of a column that is not of its kind."""
    if len(wrong := (~is_right).arg_true()):
        cell, row = rows.item(wrong[0], name), rows.item(wrong[0], 0)
        raise request.fault(f"column {name!r} has {cell!r} for {row!r}, which is not {kind}; {remedy}")


def commonest(rows: pl.DataFrame, values: pl.Expr) -> list[str]:
    """The distinct values, most frequent first."""
    counts = rows.group_by(values.alias("value"), maintain_order=True).len().drop_nulls()
    return counts.sort("len", descending=True, maintain_order=True)["value"].to_list()
