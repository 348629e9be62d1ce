"""The one join by id.

Ids are compared as text, without their outer spaces. If either side holds numbers, both are compared as numbers,
because a reader that took 007 for 7 cannot be undone. A row without an id matches nothing.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hetreg._util.arrays import Integers
from hetreg.errors import InputError, listing
from hetreg.serving import frames


@dataclass(frozen=True)
class Match:
    rows: pl.Series
    """For each of our rows, the position of the table's row, or null. So `table[rows]` lines up with ours."""
    unused: int
    """How many rows of the table match none of ours."""

    @property
    def unmatched(self) -> int:
        """How many of our rows have none in the table."""
        return self.rows.null_count()

    def pairs(self) -> tuple[Integers, Integers]:
        """The positions of the matched rows among ours, in order, and in the table."""
        ours, theirs = self.rows.is_not_null().arg_true(), self.rows.drop_nulls()
        return ours.to_numpy().astype(np.int64), theirs.to_numpy().astype(np.int64)


def match_ids(ours: pl.DataFrame, theirs: pl.DataFrame, table: str, remedy: str) -> Match:
    """Find each of our rows in a table. Both frames hold the id's columns, in one order and under any names.

    Several of our rows may share a row of the table. It is an error if one of ours has several, or none has any.
    For the messages, `table` names the table, and `remedy` says what to check if nothing matches.
    """
    keys = [f"key{position}" for position in range(ours.width)]
    columns = zip(*map(_comparable, ours.get_columns(), theirs.get_columns()), strict=True)
    left, right = (pl.DataFrame(dict(zip(keys, side, strict=True))) for side in columns)
    right = right.with_row_index("theirs").filter(pl.any_horizontal(pl.col(keys).is_not_null()))
    pairs = left.with_row_index("ours").join(right, on=keys, how="left", nulls_equal=True, maintain_order="left")
    if pairs.height > ours.height:
        repeated = pairs.filter(pl.col("ours").is_duplicated())["ours"]
        raise InputError(f"the id {id_listing(ours[repeated])} is repeated in {table}; keep one row for each id")
    rows = pairs["theirs"]
    if not rows.count():
        raise InputError(
            f"no id in {listing(theirs.columns)} of {table} ({id_listing(theirs[:3]) or 'it is empty'}) matches "
            f"{' and '.join(ours.columns)} ({id_listing(ours[:3])}); {remedy}"
        )
    return Match(rows, theirs.height - rows.drop_nulls().n_unique())


def id_listing(ids: pl.DataFrame) -> str:
    """The first few different ids, for a message."""
    return listing(dict.fromkeys(" ".join(map(str, row)) for row in ids.iter_rows()))


def _comparable(ours: pl.Series, theirs: pl.Series) -> tuple[pl.Series, pl.Series]:
    if ours.dtype == theirs.dtype and ours.dtype.is_integer():
        return ours, theirs
    texts = _text(ours), _text(theirs)
    if not ours.dtype.is_numeric() and not theirs.dtype.is_numeric():
        return texts
    # Decimals hold ids that are too long for floats. A word stays itself, so that it is not taken for a missing id.
    left, right = (text.cast(pl.Decimal(38, 10), strict=False).cast(pl.String).fill_null(text) for text in texts)
    return left, right


def _text(ids: pl.Series) -> pl.Series:
    ids = frames.unnamed(ids)
    return (ids.fill_nan(None) if ids.dtype.is_float() else ids).cast(pl.String).str.strip_chars().replace("", None)
