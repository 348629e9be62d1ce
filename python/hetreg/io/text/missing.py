"""The words and numbers that a user says stand for "no value"."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import reduce
from operator import or_

import polars as pl
import polars.selectors as cs

from hetreg.errors import InputError
from hetreg.serving.frames import is_id_name

MissingValues = str | float | Iterable[str | float]


def spellings(values: MissingValues) -> list[str]:
    """One value or several, as text."""
    if isinstance(values, Mapping):
        raise InputError("missing_values holds for every column, so it takes a list and not a dict")
    several = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    return [str(value).strip().replace("−", "-") for value in several]


def words_and_codes(values: MissingValues) -> tuple[list[str], list[str]]:
    """A word is removed before a column's type is settled. A code, such as -9999, is found by its value afterwards."""
    given = spellings(values)
    codes = [value for value in given if re.fullmatch(r"[-+]?\.?\d+\.?\d*([eE][-+]?\d+)?", value)]
    return [value for value in given if value not in codes], codes


def without_words(rows: pl.LazyFrame, words: Collection[str], among: cs.Selector | None = None) -> pl.LazyFrame:
    """Null in place of some words."""
    text = (cs.string(include_categorical=True) | cs.enum()) & (cs.all() if among is None else among)
    is_word = text.as_expr().cast(pl.String).str.strip_chars().is_in(list(words))
    return rows.with_columns(pl.when(~is_word).then(text)) if words else rows


def without_codes(rows: pl.LazyFrame, codes: Collection[str], ids: Collection[str]) -> pl.LazyFrame:
    """Null in place of some numbers, except among ids. In text, 250.1 and 250.10 are different codes."""
    if not codes:
        return rows
    among = ~cs.by_index([at for at, name in enumerate(rows.collect_schema()) if name in ids or is_id_name(name)])
    numbers = (cs.numeric() & among).as_expr()
    is_code = reduce(or_, (numbers == float(code) for code in codes))
    wholes = [f"{value:.0f}{ending}" for value in map(float, codes) if value.is_integer() for ending in ("", ".0")]
    return without_words(rows.with_columns(pl.when(~is_code).then(numbers)), [*codes, *wholes], among)
