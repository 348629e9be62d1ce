"""`hetreg multisource`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from hetreg.cli.cluster import NO_RESAMPLING, ResamplingOptions
from hetreg.cli.options import (
    DEFAULT_TABLE_OPTIONS,
    NO_CLINICAL_OPTIONS,
    ClinicalOptions,
    RunOptions,
    Switch,
    TableOptions,
)
from hetreg.cli.results import after_the_fit, labelled, result_folder
from hetreg.errors import InputError, counted

if TYPE_CHECKING:
    import polars as pl


@Parameter(name="*", group="Clinical table")
@dataclass(frozen=True, kw_only=True)
class JoinOptions:
    clinical: Path | None = None
    """A further table, such as one with the response, joined to the files by --id."""
    clinical_id: str | None = None
    """Its column of ids, if that has another name."""
    id_length: int | None = None
    """Join on this many leading characters of the ids: 12 takes a TCGA sample's barcode to its patient's."""
    first_sample: Switch = False
    """Of several rows with one clinical id, keep the one whose own id sorts first."""


NO_CLINICAL_TABLE = JoinOptions()


def multisource(
    files: list[Path],
    /,
    *,
    response: str,
    source: str | None = None,
    cohorts: tuple[str, ...] = (),
    specific: tuple[str, ...] = (),
    shared: tuple[str, ...] | None = None,
    unpenalized: tuple[str, ...] = (),
    weights: str | None = None,
    quantile: tuple[float, ...] = (0.5,),
    unseen_source: Literal["error", "pool"] = "error",
    leave_source_out: Switch = False,
    select: Literal["shared", "both"] = "shared",
    method: Literal["search", "cavi"] = "search",
    correction: bool = True,
    hyperparameter: Annotated[dict[str, float] | None, Parameter(consume_multiple=False)] = None,
    join: JoinOptions = NO_CLINICAL_TABLE,
    clinical: ClinicalOptions = NO_CLINICAL_OPTIONS,
    table: TableOptions = DEFAULT_TABLE_OPTIONS,
    resampling: ResamplingOptions = NO_RESAMPLING,
    run: RunOptions,
) -> None:
    """Bayesian quantile regression across cohorts, with influence diagnostics.

    Parameters
    ----------
    files
        One table with a column of cohorts, or one table for each cohort.
    response
        The column to explain.
    source
        The column of cohorts. Without one, each file is a cohort, and the model calls that column "source".
    cohorts
        A name for each file's cohort; by default, the file's name without its ending.
    specific
        Columns with one effect in each cohort.
    shared
        The candidates for one effect across cohorts; by default, all other columns.
    unpenalized
        Columns, such as an exposure or a confounder, whose shared effect is always in the model.
    weights
        The column of the rows' weights.
    quantile
        One or more quantiles of the response.
    unseen_source
        What the model does when asked to predict in another cohort: stop, or treat it like all rows together.
    leave_source_out
        Score each cohort by a fit to the others, and write left_out_sources.csv.
    select
        Select among the shared effects only, or among the specific ones too.
    method
        The search for the most probable effects, or the paper's mean-field algorithm after it.
    correction
        Refit the selected effects with the others at zero.
    hyperparameter
        A prior of --method cavi, such as --hyperparameter.spike_variance 0.01.
    """
    from hetreg.models.multisource import MultiSourceQuantileRegressor
    from hetreg.models.multisource.tables import INFLUENTIAL_ROWS
    from hetreg.resampling.refits import cross_validate

    inputs = [*files, *filter(None, [join.clinical])]
    with (
        result_folder(run, inputs, files[0] if len(inputs) == 1 else None) as results,
        resampling.executor() as executor,
    ):
        needed = [response, *specific, *unpenalized, *filter(None, [weights]), *clinical.text()]
        rows, notes = _read(files, _cohort_names(files, cohorts, source), source, needed, clinical.text(), table, join)
        ids, features, params = _split(rows, table, clinical, source or "source", notes)
        model = MultiSourceQuantileRegressor(
            quantile[0] if len(quantile) == 1 else list(quantile),
            source=source or "source",
            specific=specific,
            shared=shared,
            unpenalized=unpenalized,
            unseen_source=unseen_source,
            select=select,
            method=method,
            correction=correction,
            hyperparameters=hyperparameter,
            missing=table.missing,
            **params,
            **run.for_estimator(),
        ).fit(features, response, weights)
        model.account_.notes[:0] = notes
        extras = resampling.tables(model, features, response, executor, weights)
        if leave_source_out:
            with after_the_fit():
                extras["left_out_sources"] = (
                    "Score of each cohort under a fit to the others (0 is no better than its own constant)",
                    cross_validate(model, features, response, folds="source", sample_weight=weights, executor=executor),
                )
        if (flagged := model.highlights().get(INFLUENTIAL_ROWS)) is not None:
            # Under the same caption, this replaces the report's table by one that names the rows.
            extras["influential_rows"] = (
                INFLUENTIAL_ROWS,
                labelled(flagged, ids[flagged["row"] - 1]) if ids.width else flagged,
            )
        results.add_model(model, ids, extras)


def _cohort_names(files: list[Path], given: tuple[str, ...], source: str | None) -> list[str]:
    """A name for each file: its cohort's, or its path if a column names the cohorts."""
    if source is not None and given:
        raise InputError("give --source if a column names the cohorts, or --cohorts if each file is one, not both")
    if source is None and not given and len(files) == 1:
        raise InputError("name the column of cohorts with --source, or give one file for each cohort")
    stems = [Path(file.name.removesuffix(".gz")).stem if source is None else str(file) for file in files]
    if len(set(names := list(given) or stems)) != len(files) or len(names) != len(files):
        raise InputError(f"the {len(files)} files need as many different names; give them with --cohorts")
    return names


def _read(
    files: list[Path],
    names: list[str],
    source: str | None,
    needed: list[str],
    text: tuple[str, ...],
    options: TableOptions,
    join: JoinOptions,
) -> tuple[pl.DataFrame, list[str]]:
    """All rows in one table, with notes on what was left out."""
    from hetreg.io.tables import table_columns
    from hetreg.models.multisource.cohorts import join_clinical, stack

    if join.clinical is None and join != NO_CLINICAL_TABLE:
        raise InputError("--clinical-id, --id-length and --first-sample need --clinical")
    if join.clinical is not None and len(options.id) != 1:
        raise InputError("--clinical needs --id, with the one column of ids that the tables are joined by")
    clinical_columns = set() if join.clinical is None else set(table_columns(join.clinical))

    def read(file: Path, options: TableOptions, clinical: bool) -> pl.DataFrame:
        def own(columns: Iterable[str | None]) -> tuple[str, ...]:
            return tuple(name for name in columns if name is not None and (name in clinical_columns) == clinical)

        return replace(options, categorical=own(options.categorical)).read(file, own([source, *text]), own(needed))

    tables = {name: read(file, options, clinical=False) for name, file in zip(names, files, strict=True)}
    rows, notes = next(iter(tables.values())), list[str]()
    if len(files) > 1 or source is None:
        kept = [name for name in [*options.id, *needed, source] if name is not None and name not in clinical_columns]
        rows, notes = stack(tables, None if source else "source", kept, options.missing == "impute", options.exclude)
    if join.clinical is not None:
        key = join.clinical_id or options.id[0]
        clinical = read(join.clinical, replace(options, id=(key,), transpose=False, sheet=None), clinical=True)
        rows = join_clinical(rows, clinical, (options.id[0], key), join.id_length, join.first_sample, notes)
    return rows, notes


def _split(
    rows: pl.DataFrame, options: TableOptions, clinical: ClinicalOptions, source: str, notes: list[str]
) -> tuple[pl.DataFrame, pl.DataFrame, dict[str, Any]]:
    """As `clinical.split`, with an id matched within its source: each cohort may number its patients from 1."""
    if not options.id or clinical.cluster is not None or source not in rows.columns:
        return clinical.split(options, rows)
    own = tuple(name for name in options.id if name != source)
    ids, features, params = clinical.split(replace(options, id=(*own, source)), rows)
    if own and (count := (people := ids.unique().drop_nulls().drop(source)).filter(people.is_duplicated()).n_unique()):
        notes.append(
            f"{counted(count, 'id')} found in several sources, and taken for different people there; "
            "if they are the same, name that column with --cluster."
        )
    return ids.drop(source), features.with_columns(ids.get_column(source)), params
