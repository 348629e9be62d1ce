"""Other libraries' frames, and dicts of columns, as polars series. Categories keep their order, as an Enum."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from hetreg.errors import InputError, listing, require_columns
from hetreg.serving.labels import label_text


def wrapped(table: Any) -> Any:
    """A narwhals frame. Other Arrow data, such as a record batch, first becomes a table."""
    try:
        frame = nw.from_native(table, pass_through=True)
    except nw.exceptions.DuplicateError:
        raise _repeats_error(getattr(table, "column_names", None) or table.columns) from None
    if isinstance(frame, nw.DataFrame | nw.LazyFrame):
        return frame
    return nw.from_arrow(table, backend="polars" if nw.dependencies.get_pyarrow() is None else "pyarrow")


def header(frame: Any) -> list[str]:
    """The columns' names as text."""
    names = [str(name) for name in (frame.collect_schema() if isinstance(frame, nw.LazyFrame) else frame.columns)]
    if len(set(names)) < len(names):
        raise _repeats_error(names)
    return names


def _repeats_error(names: Iterable[Any]) -> InputError:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    return InputError(f"the column name {listing(repeated)} is repeated; rename or drop the copies")


def frame_columns(table: Any, names: Sequence[str] | None) -> tuple[list[pl.Series], int]:
    """A frame's columns, or at least those in `names`, and its number of rows."""
    frame = wrapped(table)
    headers = header(frame)
    require_columns(names or (), headers, "X")
    if isinstance(frame, nw.LazyFrame):
        frame = (frame.select(names) if names else frame).collect()
        headers = header(frame)
    wanted = set(headers if names is None else names)
    positions = {name: at for at, name in enumerate(headers) if name in wanted}
    if frame.implementation.is_pandas():
        return _pandas_columns(frame.to_native(), positions), len(frame)
    part = frame if names is None else frame[:, list(positions.values())]
    columns = part.to_polars().get_columns()
    for at, dtype in enumerate(part.schema.values()):
        if dtype == nw.Categorical and not frame.implementation.is_polars():
            columns[at] = _declared(columns[at], part[:, at].cat.get_categories().to_list())
    return columns, len(frame)


def _pandas_columns(table: Any, positions: dict[str, int]) -> list[pl.Series]:
    """Numbers move in a block for each type: column by column takes seconds on a wide frame."""
    blocks: dict[Any, list[str]] = {}
    dtypes = table.dtypes.tolist()
    for name, at in positions.items():
        if isinstance(dtypes[at], np.dtype) and dtypes[at].kind in "fiub" and dtypes[at].isnative:
            blocks.setdefault(dtypes[at], []).append(name)
    found: dict[str, pl.Series] = {}
    for names in blocks.values():
        block = _native(table.take([positions[name] for name in names], axis=1).to_numpy().T)
        found |= {name: pl.Series(name, cells) for name, cells in zip(names, block, strict=True)}
    return [found[name] if name in found else series(name, table.iloc[:, at]) for name, at in positions.items()]


def from_dict(table: Mapping[Any, Any]) -> pl.DataFrame:
    """A single value stands for a column of that value."""
    try:
        return pl.DataFrame({str(name): _column(str(name), cells) for name, cells in table.items()})
    except (pl.exceptions.PolarsError, TypeError) as error:
        raise InputError(f"the dict is not a table of columns of one length: {error}") from None


def _column(name: str, cells: Any) -> Any:
    is_single = isinstance(cells, str | bytes | Mapping) or not isinstance(cells, Iterable)
    return cells if is_single else series(name, cells)


def series(name: str, cells: Any) -> pl.Series:
    """One column, from a list, an array or any library's series."""
    if isinstance(cells, pl.Series):
        return cells.alias(name)
    if isinstance(cells, np.ndarray):
        if cells.dtype.kind in "fiubMm" and not isinstance(cells, np.ma.MaskedArray):
            return pl.Series(name, _native(cells))
        return _from_objects(name, cells.tolist())
    if not isinstance(other := nw.from_native(cells, allow_series=True, pass_through=True), nw.Series):
        return _from_objects(name, list(cells))
    if not other.implementation.is_pandas():
        return frame_columns(other.alias(name).to_frame().to_native(), None)[0][0]
    # pandas' own route to polars needs pyarrow, and guesses the type of objects from the first.
    if cells.dtype == "category":
        codes = pl.Series(cells.cat.codes.to_numpy()).replace(-1, None)
        levels = pl.Series([_level(value) for value in cells.cat.categories], dtype=pl.String)
        return _declared(levels.gather(codes).alias(name), levels.to_list())
    if hasattr(cells.dtype, "pyarrow_dtype"):
        return series(name, cells.array.__arrow_array__())
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind != "O":
        return series(name, cells.to_numpy())
    if cells.dtype.kind == "f":
        return series(name, cells.to_numpy(np.float64, na_value=np.nan))
    return _from_objects(name, cells.astype(object).where(cells.notna(), None).tolist())


def _native(array: Any) -> Any:
    """An array in a byte order, alignment and unit that polars reads."""
    kind = array.dtype.kind
    dtype = np.float64 if kind == "f" else f"{kind}8[us]" if kind in "Mm" else array.dtype.newbyteorder("=")
    return np.require(array, dtype, ["C", "A"])


def _level(value: Any) -> str | None:
    return value if isinstance(value, str) else label_text(value)


def _declared(cells: pl.Series, categories: list[Any]) -> pl.Series:
    """Cells as an Enum of the categories, in their order."""
    values = pl.Series(categories).cast(pl.String if cells.dtype == pl.Categorical else cells.dtype)
    values = values.drop_nulls().unique(maintain_order=True)
    levels = [_level(value) for value in values]
    enum = pl.Enum([level for level in dict.fromkeys(levels) if level is not None])
    found = cells.alias("cell").cast(values.dtype).replace_strict(values, levels, default=None, return_dtype=pl.String)
    return found.cast(enum).alias(cells.name)


def _from_objects(name: str, cells: list[Any]) -> pl.Series:
    """A column whose type suits every cell, and not only the first."""
    kinds = set(map(type, cells)) - {type(None)}

    def all_are(wanted: Any) -> bool:
        return all(issubclass(kind, wanted) for kind in kinds)

    if kinds <= {str}:
        return pl.Series(name, cells)
    if all_are(bool | np.bool_):
        return pl.Series(name, [None if cell is None else bool(cell) for cell in cells])
    with suppress(OverflowError):  # numbers too long for their type are read from text
        if all_are(Integral):
            return pl.Series(name, [None if cell is None else int(cell) for cell in cells])
        if all_are(Real | Decimal | np.bool_):
            return pl.Series(name, np.array(cells, np.float64))
    if any(issubclass(kind, str | Real) for kind in kinds):
        return pl.Series(name, [_level(cell) for cell in cells], pl.String)
    return pl.Series(name, cells, strict=False)
