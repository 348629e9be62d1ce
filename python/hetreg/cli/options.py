"""Options that several commands share."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter, Token

if TYPE_CHECKING:
    import polars as pl

Switch = Annotated[bool, Parameter(negative=(), show_default=False)]


def _with_comma_lists(_: object, tokens: Sequence[Token]) -> tuple[str, ...]:
    """`ND,-9` is two values. `-99,9` and `No, never` are one each."""
    given = (token.value for token in tokens)
    return tuple(v for text in given for v in ([text] if re.fullmatch(r"-?\d+,\d+|.*, .*", text) else text.split(",")))


MissingValues = Annotated[tuple[str, ...], Parameter(converter=_with_comma_lists)]


@Parameter(name="*", group="Run")
@dataclass(frozen=True, kw_only=True)
class RunOptions:
    out: Path
    """The result folder."""
    force: Switch = False
    """Replace the results of an earlier run in that folder."""
    threads: int | None = None
    """Threads to use; by default, one for each core."""
    seed: int = 0
    """Seed of the random numbers."""
    figures: Annotated[bool, Parameter(show_default=False)] = True
    """Draw the report's figures, as by default. On small data they take longer than the fit."""
    quiet: Switch = False
    """Print neither progress nor the summary."""

    def for_estimator(self) -> dict[str, Any]:
        return {"n_jobs": self.threads, "random_state": self.seed, "progress": not self.quiet}


@Parameter(name="*", group="Table")
@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    id: tuple[str, ...] = ()
    """Columns that identify a row. They are not features, and are copied to per-row results."""
    exclude: tuple[str, ...] = ()
    """Columns to leave out."""
    categorical: tuple[str, ...] = ()
    """Columns to treat as categories even though they hold numbers."""
    missing: Literal["error", "drop", "impute"] = "error"
    """What to do with missing features: stop, drop those rows, or use the column's mean."""
    missing_values: MissingValues = ()
    """More words or numbers that mean "no value", such as ND or -9999."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for files in which it is ambiguous."""
    sheet: str | None = None
    """The sheet of a workbook."""

    def for_reader(self) -> dict[str, Any]:
        return {"decimal": self.decimal, "sheet": self.sheet, "missing_values": self.missing_values}


@Parameter(name="*", group="Table")
@dataclass(frozen=True, kw_only=True)
class TableOptions(ColumnOptions):
    transpose: Switch = False
    """The file has one row for each feature and one column for each sample."""

    def read(self, path: Path, text: tuple[str, ...] = (), needed: tuple[str, ...] = ()) -> pl.DataFrame:
        """The file's table, ids included. Columns in `text`, such as a cohort's label, keep their spelling.

        A file without a `needed` column, such as the response, is refused.
        """
        import polars as pl

        from hetreg.io.tables import read_table, require_table_columns
        from hetreg.serving import frames

        as_text = (*self.categorical, *text)
        table = read_table(path, text=as_text, ids=self.id, transpose=self.transpose, **self.for_reader())
        require_table_columns(needed, table.columns, table.to_series(), path)
        return table.with_columns(frames.column(name).cast(pl.Categorical) for name in self.categorical)

    def split(self, table: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The id columns, checked for repeats, and the columns that go to the model."""
        from hetreg.errors import InputError, listing
        from hetreg.serving import frames

        ids = frames.pick(table, list(self.id), "--id")
        if self.id and (repeated := ids.filter(ids.is_duplicated()).unique(maintain_order=True)).height:
            shown = listing(" ".join(map(str, row)) for row in repeated.rows())
            raise InputError(f"the id {shown} is repeated in {listing(self.id)}; keep one row for each id")
        return ids, frames.without(table, [*self.id, *self.exclude], "--exclude")


@Parameter(name="*", group="Repeated measures and detection limits")
@dataclass(frozen=True, kw_only=True)
class ClinicalOptions:
    cluster: str | None = None
    """The column, such as the patient or family, whose rows are not independent. By default an --id that repeats."""
    lower_limit: float | None = None
    """The detection limit: a response at or below it is known only to be that low."""
    upper_limit: float | None = None
    """The same for responses at or above it."""

    def for_estimator(self) -> dict[str, Any]:
        return asdict(self)

    def text(self) -> tuple[str, ...]:
        """The columns to read as text, so that the patients 01 and 1 stay two."""
        return () if self.cluster is None else (self.cluster,)

    def split(self, reading: TableOptions, table: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, dict[str, Any]]:
        """The id columns, the columns that go to the model with the cluster's, and the estimator's parameters."""
        import polars as pl

        from hetreg.serving import frames

        ids = frames.pick(table, list(reading.id), "--id")
        features = frames.without(table, [*reading.id, *reading.exclude], "--exclude")
        if (cluster := self.cluster) is not None:
            features = features.with_columns(frames.pick(table, [cluster], "--cluster"))
        elif reading.id and ids.is_duplicated().any():
            cluster = " and ".join(reading.id)
            numbers = pl.when(~pl.any_horizontal(pl.all().is_null())).then(pl.struct(pl.all()).rank("dense"))
            features = features.with_columns(ids.select(numbers.alias(cluster)))
        return ids, features, self.for_estimator() | {"cluster": cluster}


NO_CLINICAL_OPTIONS = ClinicalOptions()
DEFAULT_COLUMN_OPTIONS = ColumnOptions()
DEFAULT_TABLE_OPTIONS = TableOptions()
