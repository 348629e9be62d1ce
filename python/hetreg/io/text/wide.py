"""Very wide tables, read as one long column.

Polars keeps an array for every column of every chunk of a file. With tens of thousands of columns, that takes
several times the memory of the values.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl

from hetreg.io.text.delimited import Delimited
from hetreg.io.text.missing import without_words
from hetreg.serving.labels import MISSING_MARKERS

SLAB_BYTES = 2**23


def read_wide(rows: Delimited, dtypes: Mapping[int, pl.DataType], common: pl.DataType) -> dict[int, pl.Series]:
    """The columns by position, without those of the `common` type that hold something else. Others are text."""
    width, height = len(dtypes), rows.height
    others = np.array([at for at, dtype in dtypes.items() if dtype != common], np.int64)
    values = np.empty((width, height), np.float64 if common.is_float() else np.int64)
    is_missing, is_unfit = np.zeros((width, height), bool), np.zeros(width, bool)
    texts, start, markers = [], 0, [*MISSING_MARKERS, *rows.layout.words]
    for cells in rows.cells(SLAB_BYTES):
        count = len(cells) // width
        texts.append(cells.gather((np.arange(count)[:, None] * width + others).ravel()))
        numbers = (cells.str.replace(",", ".", literal=True) if rows.decimal_commas else cells).cast(
            common, strict=False
        )
        values[:, start : start + count] = numbers.fill_null(0).to_numpy().reshape(count, width).T
        gaps = numbers.is_null() | numbers.is_nan() if common.is_float() else numbers.is_null()
        where = gaps.arg_true().to_numpy()
        is_missing[where % width, start + where // width] = True
        is_unfit[where[~cells.gather(where).fill_null("").is_in(markers).to_numpy()] % width] = True
        start += count
    # Slices share the matrix's memory.
    flat = pl.Series(values.ravel())
    text = without_words(pl.concat(texts, rechunk=True).to_frame().lazy(), rows.layout.words).collect().to_series()
    is_unfit[others] = True
    if (is_missing.any(axis=1) & ~is_unfit).any():
        flat = pl.select(pl.when(~pl.Series(is_missing.ravel())).then(flat)).to_series()
    columns = {at: flat.slice(at * height, height) for at in np.flatnonzero(~is_unfit).tolist()}
    return columns | {at: text.gather_every(len(others), offset) for offset, at in enumerate(others.tolist())}
