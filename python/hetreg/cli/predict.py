"""`hetreg predict`."""

from __future__ import annotations

import re
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from hetreg._util.files import atomic_file, beginning_with, require_replaceable, resolved
from hetreg.cli.genotypes import NO_SAMPLE_OPTIONS, SampleOptions
from hetreg.cli.options import ColumnOptions, MissingValues, Switch
from hetreg.errors import InputError, counted
from hetreg.serving.genome import MAX_IMPUTED

if TYPE_CHECKING:
    import polars as pl


@Parameter(name="*", group="Genotypes")
@dataclass(frozen=True, kw_only=True)
class MatchingOptions:
    max_imputed: float = MAX_IMPUTED
    """The share of the model's genetic variance that may lie in variants that are absent, uncalled or in doubt."""
    check_frequencies: Annotated[bool, Parameter(show_default=False)] = True
    """Set aside variants whose allele frequency shows them to be reversed, as by default."""


DEFAULT_MATCHING = MatchingOptions()


def predict(
    model: Path,
    table: Path | None = None,
    /,
    *,
    out: Path,
    id: tuple[str, ...] = (),
    force: Switch = False,
    transpose: Switch = False,
    missing_values: MissingValues = (),
    decimal: Literal[".", ","] | None = None,
    sheet: str | None = None,
    genotypes: SampleOptions = NO_SAMPLE_OPTIONS,
    matching: MatchingOptions = DEFAULT_MATCHING,
) -> None:
    """Score a table or genotypes with a saved model.

    Parameters
    ----------
    model
        A model.hetreg file.
    table
        A table with the columns that the model uses. It is streamed, so it may be larger than memory.
    out
        The file to write: .csv, .tsv or .parquet.
    id
        Columns to copy beside the predictions. By default, those that are named like ids.
    force
        Replace earlier predictions in that file.
    transpose
        The table has one row for each feature and one column for each sample.
    missing_values
        More words or numbers that mean "no value", such as ND or -9999.
    decimal
        The decimal mark, for files in which it is ambiguous.
    sheet
        The sheet of a workbook.
    """
    from hetreg.io.export import sink
    from hetreg.io.tables import reading
    from hetreg.models import load

    if (table is None) == (not genotypes.files()) or (
        table and (genotypes, matching) != (NO_SAMPLE_OPTIONS, DEFAULT_MATCHING)
    ):
        raise InputError("give either a table, or --bfile, --pfile, --bgen or --vcf with their options")
    target, ending = resolved(out), out.suffix.lower()
    inputs = map(resolved, [model, *([table] if table else genotypes.paths())])
    if target.exists() and any(path.exists() and target.samefile(path) for path in inputs):
        raise InputError(f"--out {out} is one of the inputs; name another file")
    require_replaceable(target, _holds_predictions)
    if target.exists() and target.stat().st_size and not force:
        raise InputError(f"--out {out} exists; name another file, or replace it with --force")
    if ending not in (".csv", ".tsv", ".txt", ".parquet", ""):
        raise InputError(f"--out {out}: predictions are written as .csv, .tsv or .parquet")
    fitted = load(model)
    if not hasattr(fitted, "predict"):
        raise InputError(f"{model} holds a {type(fitted).__name__}, which does not predict")
    columns = ColumnOptions(id=id, missing_values=missing_values, decimal=decimal, sheet=sheet)
    with reading(table) if table else nullcontext():
        if table:
            scores = _score_table(fitted, table, id, transpose, columns.for_reader())
        else:
            scores = _score_genotypes(fitted, genotypes, columns, matching).lazy()
        with atomic_file(target, lambda path: force and _holds_predictions(path)) as partial:
            sink(scores, partial, ending)


def _holds_predictions(path: Path) -> bool:
    """Whether a file ends with the column that this command writes last."""
    import polars as pl

    last_column = rb"(prediction_?|imputed_share|q0\.\d+|q[\d.]+e-\d+)"
    if not beginning_with(b"PAR1")(path):
        return beginning_with(rb"[^\n]*[,\t]" + last_column + rb"\n")(path)
    try:
        return re.fullmatch(last_column, list(pl.read_parquet_schema(path))[-1].encode()) is not None
    except (pl.exceptions.PolarsError, IndexError):
        return False


def _score_table(
    model: Any, path: Path, ids: tuple[str, ...], transpose: bool, options: dict[str, Any]
) -> pl.LazyFrame:
    import polars as pl

    from hetreg.io.tables import read_table, scan_table, table_columns
    from hetreg.serving import frames
    from hetreg.serving.expression import prediction

    required = model.required_columns_
    labels = [name for name in required if name in model._schema.levels]
    whole = read_table(path, ids=ids, text=labels, transpose=True, **options) if transpose else None
    header = table_columns(path, sheet=options["sheet"]) if whole is None else whole.columns
    shown = list(ids) or [name for name in header if frames.is_id_name(name) and name not in required]
    columns = list(dict.fromkeys([*shown, *required])) or header[:1]
    rows = (
        scan_table(path, columns=columns, ids=shown, text=labels, **options)
        if whole is None
        else frames.pick(whole, columns, str(path)).lazy()
    )
    number = "row" + "_" * max(map(len, columns))  # longer than any column's name
    predictions = prediction(model._scorer, row_number=number)
    labelling = [frames.column(name) for name in shown] or [(pl.col(number) + 1).alias("row")]
    several = model._scorer.weights.quantiles is not None
    scored = rows.with_row_index(number).select(*labelling, predictions.alias(number + "_"))
    if several:
        return scored.unnest(number + "_")
    return scored.rename({number + "_": "prediction_" if "prediction" in shown else "prediction"})


def _score_genotypes(
    model: Any, options: SampleOptions, columns: ColumnOptions, matching: MatchingOptions
) -> pl.DataFrame:
    panel, tables = options.read_files(replace(columns, categorical=tuple(model._schema.levels)))
    for table in tables.values():
        panel = table.joined_to(panel)
    result = model.predict_genotypes(panel, **asdict(matching))
    scores: pl.DataFrame = result.table
    if gaps := (scores["imputed_share"] > matching.max_imputed).sum():
        result.notes.append(
            f"Missing calls put imputed_share above {matching.max_imputed:g} in {counted(gaps, 'sample')}."
        )
    print(*panel.notes, *result.notes, sep="\n")
    return scores
