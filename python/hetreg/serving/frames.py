"""Small operations on polars frames that never treat a column's name as a pattern."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from hetreg._util.arrays import Floats, Integers
from hetreg.errors import CellError, InputError, listing, require_columns
from hetreg.serving.labels import MISSING_MARKERS, label_key, label_text, natural_order

FEW_LEVELS = 10
"""Text with no more levels than this is never taken for ids."""


def column(name: str) -> pl.Expr:
    """`pl.col`, for names such as `^a$` and `*` too."""
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return pl.col(f"^{pl.escape_regex(name)}$" if is_pattern else name)


def unnamed(series: pl.Series) -> pl.Series:
    """A series to compute with. Most of a series' methods look it up by its name, and fail if that is a pattern."""
    return series.alias("cell")


def side_by_side(columns: list[pl.Series], height: int) -> pl.DataFrame:
    """A frame that has `height` rows even if there are no columns."""
    return pl.DataFrame(columns) if columns else pl.DataFrame(height=height)


def pick(frame: pl.DataFrame, names: Sequence[str], role: str = "X") -> pl.DataFrame:
    """The named columns, in that order."""
    present = frame.columns
    if present == names:
        return frame
    require_columns(names, present, role)
    return side_by_side([frame.get_column(name) for name in names], frame.height)


def without(frame: pl.DataFrame, names: Sequence[str], role: str = "X") -> pl.DataFrame:
    """All but the named columns."""
    require_columns(names, frame.columns, role)
    rest = frame.clone()
    for name in dict.fromkeys(names):
        rest.drop_in_place(name)
    return rest if rest.width else pl.DataFrame(height=frame.height)


def to_polars(table: Any, names: Sequence[str] | None = None) -> pl.DataFrame:
    """A polars or pandas frame or a dict of columns as a polars DataFrame; only `names`, if they are given."""
    if isinstance(table, pl.LazyFrame):
        if names:
            require_columns(names, table.collect_schema().names(), "X")
            table = table.select(map(column, names))
        table = table.collect()
    elif isinstance(table, Mapping):
        try:
            table = pl.DataFrame(dict(table), strict=False)
        except (pl.exceptions.PolarsError, TypeError) as error:
            raise InputError(f"the dict is not a table of columns of one length: {error}") from None
    elif hasattr(table, "iloc"):
        table = _from_pandas(table, names)
    elif not isinstance(table, pl.DataFrame):
        raise InputError(f"a table must be a frame or a dict of columns, not {type(table).__name__}; see read_table")
    frame: pl.DataFrame = table
    return frame if names is None else pick(frame, list(names))


def _from_pandas(table: Any, names: Sequence[str] | None) -> pl.DataFrame:
    """Floats move as one block: `pl.from_pandas` takes seconds on a wide frame, and needs pyarrow for text."""
    headers = [str(name) for name in table.columns]
    if repeated := [name for name, count in Counter(headers).items() if count > 1]:
        raise InputError(f"the column name {listing(repeated)} is repeated; rename or drop the copies")
    if names is not None:
        require_columns(names, headers, "X")
    wanted = set(headers if names is None else names)
    kinds = {at: dtype.kind for at, dtype in enumerate(table.dtypes) if headers[at] in wanted}
    floats = [at for at, kind in kinds.items() if kind == "f"]
    block = np.ascontiguousarray(table.take(floats, axis=1).to_numpy(np.float64, na_value=np.nan).T)
    series = {headers[at]: pl.Series(headers[at], values) for at, values in zip(floats, block, strict=True)}
    for at in (at for at, kind in kinds.items() if kind != "f"):
        name, cells = headers[at], table.iloc[:, at]
        if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iubMm":
            series[name] = pl.Series(name, cells.to_numpy())
        elif cells.dtype == "category":
            series[name] = pl.Series(name, map(label_text, cells), pl.String).cast(pl.Categorical)
        else:
            series[name] = pl.Series(name, cells.astype(object).where(cells.notna(), None).tolist(), strict=False)
    return side_by_side([series[headers[at]] for at in kinds], len(table))


def without_markers(text: pl.Series) -> pl.Series:
    """Text without its outer spaces, and null where it spells a missing value."""
    text = text.str.strip_chars()
    return text.set(text.is_in(MISSING_MARKERS), None)


def numbers(series: pl.Series, remedy: str = "correct it, or leave the cell empty") -> pl.Series:
    """A column as floats. A cell that is neither a number nor missing is refused by its row."""
    if series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Null):
        return series.cast(pl.Float64)
    if series.dtype not in (pl.String, pl.Categorical, pl.Enum):
        raise InputError(f"column {series.name!r} holds {series.dtype} values; convert it to numbers or leave it out")
    text = without_markers(series.cast(pl.String))
    values = text.cast(pl.Float64, strict=False)
    if len(stray := (values.is_null() & text.is_not_null()).arg_true()):
        raise CellError(series.name, f"{text[stray[0]]!r} is not a number; {remedy}", stray[0])
    return values


def not_floats(frame: pl.DataFrame) -> list[str]:
    """The columns that are not Float64. `frame.dtypes` makes an object a column, which sets off garbage collections."""
    return frame.lazy().select(~pl.selectors.by_dtype(pl.Float64)).collect_schema().names()


def number_matrix(frame: pl.DataFrame) -> Floats:
    """Every column as floats, with NaN for missing values, in column-major order."""
    if not frame.width:
        return np.empty((frame.height, 0))
    if not_floats(frame):
        frame = pl.DataFrame([numbers(series) for series in frame.get_columns()])
    return frame.to_numpy(order="fortran")


def encode_labels(series: pl.Series) -> tuple[Integers, list[str], list[str]]:
    """Each row's level (-1 if missing), the sorted levels, and the spellings folded into a commoner one."""
    if series.dtype.is_nested() or series.dtype == pl.Object:
        raise InputError(f"column {series.name!r} holds {series.dtype} values; convert it to text or leave it out")
    if series.dtype in (pl.Categorical, pl.Enum, pl.Null):
        series = series.cast(pl.String)
    spellings = series.alias("cell").drop_nulls().value_counts().sort("count", "cell", descending=[True, False])["cell"]
    keys = [label_key(cell) for cell in spellings]
    level_of: dict[str, str] = {}
    folded = []
    for cell, key in zip(spellings, keys, strict=True):
        if key in level_of:
            folded.append(str(cell))
        elif key is not None:
            level_of[key] = str(label_text(cell))
    order = sorted(level_of, key=natural_order)
    code_of: dict[str | None, int] = {key: code for code, key in enumerate(order)}
    codes = series.replace_strict(spellings, [code_of.get(key, -1) for key in keys], default=-1, return_dtype=pl.Int64)
    return codes.fill_null(-1).to_numpy(), [level_of[key] for key in order], folded


def is_id_name(name: str) -> bool:
    """Whether a header is one that people give to a column of ids or row numbers."""
    plain = r"#?(f?id|iid|eid|index|barcode|patient|sample|subject|participant|unnamed: 0|)"
    return bool(re.fullmatch(rf"(?i:{plain}|.*[ _.-]id|(patient|sample|subject)id)|.*[a-z]I[Dd]", name.strip()))


def is_text(series: pl.Series) -> bool:
    """Whether a column holds categories, not numbers. Ids, and text that may be either, are refused."""
    if series.dtype != pl.String:
        if series.dtype.is_integer() and is_id_name(series.name) and series.n_unique() == len(series):
            raise _ids_error(series)
        return series.dtype in (pl.Categorical, pl.Enum)
    cells = without_markers(series).drop_nulls()
    values, levels = cells.cast(pl.Float64, strict=False), cells.n_unique()
    categorical = "mark the column as categorical (pl.Categorical, --categorical)"
    if len(cells) / 2 < values.count() < len(cells):
        numbers(series, f"correct it, or {categorical}")
    are_codes = values.has_nulls() or is_id_name(series.name) or cells.str.contains(r"^0\d").any()
    # Numbers stay text in polars when "NA" stands among them.
    if not are_codes and (len(cells) < series.count() or not len(cells) or (values != values.round()).any()):
        return False
    if levels > FEW_LEVELS and not are_codes:
        raise InputError(f"column {series.name!r} holds whole numbers as text; cast it to numbers, or {categorical}")
    if levels > max(FEW_LEVELS, len(cells) / 2):
        raise _ids_error(series)
    return True


def _ids_error(series: pl.Series) -> InputError:
    return InputError(
        f"column {series.name!r} looks like ids ({series.n_unique():,} different values in {len(series):,} rows); "
        "leave it out (--id or --exclude), or cast it to floats or pl.Categorical if it is a feature"
    )
