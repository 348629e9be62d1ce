"""Small operations on polars frames that never treat a column's name as a pattern."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from hetreg._util.arrays import Floats, Integers
from hetreg.errors import CellError, InputError, require_columns
from hetreg.serving.labels import MISSING, MISSING_MARKERS, TCGA_MARKERS, folding, label_text, natural_order
from hetreg.serving.schema import has_named_columns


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
    """Any frame or a dict of columns as a polars DataFrame; only `names`, if they are given."""
    if isinstance(table, pl.DataFrame):
        frame = table
    elif isinstance(table, pl.LazyFrame):
        require_columns(names or (), table.collect_schema().names(), "X")
        frame = (table.select(map(column, names)) if names else table).collect()
    elif has_named_columns(table):
        from hetreg.serving import conversion

        is_dict = isinstance(table, Mapping)
        frame = conversion.from_dict(table) if is_dict else side_by_side(*conversion.frame_columns(table, names))
    else:
        raise InputError(f"a table must be a frame or a dict of columns, not {type(table).__name__}; see read_table")
    return frame if names is None else pick(frame, list(names))


def column_names(table: Any) -> list[str]:
    """The header of any frame, without reading its rows."""
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.collect_schema().names()
    from hetreg.serving import conversion

    return conversion.header(conversion.wrapped(table))


def without_markers(text: pl.Series) -> pl.Series:
    """Text without its outer spaces, and null where it spells a missing value. The result is `unnamed`."""
    text = unnamed(text).str.strip_chars()
    return text.set(text.is_in(MISSING_MARKERS), None)


def numbers(series: pl.Series, remedy: str = "correct it, or leave the cell empty", strict: bool = True) -> pl.Series:
    """A column as floats. A cell that is neither a number nor missing is refused by its row, or else is infinite."""
    if series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Null):
        return series.cast(pl.Float64)
    if series.dtype not in (pl.String, pl.Categorical, pl.Enum):
        raise InputError(f"column {series.name!r} holds {series.dtype} values; convert it to numbers or leave it out")
    text = without_markers(series.cast(pl.String))
    values = text.cast(pl.Float64, strict=False)
    if not values.count():  # Booleans, once written to a file
        values = text.str.to_lowercase().replace_strict({"false": 0, "true": 1}, default=None, return_dtype=pl.Float64)
    if len(stray := (values.is_null() & text.is_not_null()).arg_true()) and strict:
        raise CellError(series.name, f"{text[stray[0]]!r} is not a number; {remedy}", stray[0])
    return values.scatter(stray, np.inf).alias(series.name)


def not_floats(frame: pl.DataFrame) -> list[str]:
    """The columns that are not Float64. `frame.dtypes` makes an object a column, which sets off garbage collections."""
    return frame.lazy().select(~pl.selectors.by_dtype(pl.Float64)).collect_schema().names()


def number_matrix(frame: pl.DataFrame, strict: bool = True) -> Floats:
    """Every column as floats, with NaN for missing values, in column-major order."""
    if not frame.width:
        return np.empty((frame.height, 0))
    if not_floats(frame):
        frame = pl.DataFrame([numbers(series, strict=strict) for series in frame.get_columns()])
    return frame.to_numpy(order="fortran")


def encode_labels(series: pl.Series) -> tuple[Integers, list[str], list[str]]:
    """Each row's level (-1 if missing), the levels that occur, and the spellings folded into a commoner one.

    The levels of a Categorical or Enum are taken as they are. An Enum's keep their order, and others are sorted.
    """
    if series.dtype.is_nested() or series.dtype == pl.Object:
        raise InputError(f"column {series.name!r} holds {series.dtype} values; convert it to text or leave it out")
    is_declared = series.dtype in (pl.Categorical, pl.Enum)
    cells = unnamed(series.cast(pl.String) if is_declared or series.dtype == pl.Null else series)
    spellings, counts = cells.drop_nulls().value_counts().get_columns()
    gaps = {"", *TCGA_MARKERS}
    texts = [cell if is_declared and cell.strip() not in gaps else label_text(cell) for cell in spellings]
    key = str if is_declared else folding({text for text in texts if text is not None})
    commonest: dict[str, str] = {}
    level_of, folded = {}, []
    for _, cell, text in sorted(zip(counts, spellings, texts, strict=True), key=lambda row: (-row[0], row[1])):
        if text is not None:
            folded += [str(cell)] if key(text) in commonest else []
            level_of[text] = commonest.setdefault(key(text), text)
    if isinstance(series.dtype, pl.Enum):
        levels = [level for level in series.dtype.categories if level in level_of]
    else:
        levels = sorted(sorted(commonest.values()), key=natural_order)
    code_of = {level: code for code, level in enumerate(levels)}
    found = [MISSING if text is None else code_of[level_of[text]] for text in texts]
    if cells.dtype == pl.String:  # A cast takes a tenth of the time of an expression.
        places = cells.cast(pl.Enum(spellings)).to_physical().to_numpy()
        return np.array([*found, MISSING])[np.nan_to_num(places, nan=len(found)).astype(np.int64)], levels, folded
    codes = cells.replace_strict(spellings, found, default=MISSING, return_dtype=pl.Int64)
    return codes.fill_null(MISSING).to_numpy(), levels, folded


def is_id_name(name: str) -> bool:
    """Whether a header is one that people give to a column of ids or row numbers."""
    plain = r"#?(f?id|iid|eid|index|barcode|patient|sample|subject|participant|unnamed: 0|__index_level_0__|)"
    return bool(re.fullmatch(rf"(?i:{plain}|.*[ _.-]id|(patient|sample|subject)id)|.*[a-z]I[Dd]", name.strip()))
