"""`hetreg subgroups`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cyclopts import Parameter

from hetreg.cli.cluster import NO_RESAMPLING, ResamplingOptions
from hetreg.cli.options import DEFAULT_TABLE_OPTIONS, RunOptions, Switch, TableOptions
from hetreg.cli.priors import PriorFileOptions
from hetreg.cli.results import result_folder
from hetreg.errors import InputError, counted

if TYPE_CHECKING:
    import polars as pl

COMPARISON = "Outside columns across the subgroups (p_within_groups leaves out the differences between rough groups)"


@Parameter(name="*", group="Prior knowledge")
@dataclass(frozen=True, kw_only=True)
class PriorOptions(PriorFileOptions):
    prior: Path | None = None
    """A list of names, or a table of names and literature counts."""
    prior_min_count: float | None = None
    """Keep the names with at least this count; by default, those with the median count or more."""
    prior_names: tuple[str, ...] = ()
    """The names themselves, in place of a file."""

    def for_estimator(self, missing_values: tuple[str, ...]) -> dict[str, Any]:
        if self.prior is None:
            if replace(self, prior_names=()) != NO_PRIOR:
                raise InputError("an option such as --prior-min-count needs --prior, with the prior's file")
            return {"prior": list(self.prior_names) or None}
        if self.prior_names:
            raise InputError("give the prior with --prior or with --prior-names, not both")
        prior = self.read(self.prior, use="variables", missing_values=missing_values)
        counts = prior.table["count"]
        is_chosen = self.prior_min_count is not None or counts.has_nulls()
        return {"prior": prior if is_chosen else dict(zip(prior.names, counts, strict=True))}


NO_PRIOR = PriorOptions()


def subgroups(
    table: Path,
    /,
    *,
    response: str,
    group: str | None = None,
    rough: tuple[str, ...] = (),
    n_subgroups: str = "auto",
    find_groups: Switch = False,
    compare: tuple[str, ...] = (),
    compare_file: Path | None = None,
    penalty: Literal["mcp", "scad"] = "mcp",
    solver: Literal["collapsed", "admm"] = "collapsed",
    start: Literal["mixture", "paper"] = "mixture",
    criterion: Literal["bic", "paper"] = "bic",
    knowledge: PriorOptions = NO_PRIOR,
    reading: TableOptions = DEFAULT_TABLE_OPTIONS,
    resampling: ResamplingOptions = NO_RESAMPLING,
    run: RunOptions,
) -> None:
    """Find hidden subgroups whose effects differ.

    Parameters
    ----------
    table
        A table with a row for each subject.
    response
        The column to explain.
    group
        The column of known rough groups. Subgroups are sought within each.
    rough
        Columns with one effect in each rough group. All others have sparse effects in each subgroup.
    n_subgroups
        The number of subgroups in each rough group, or auto.
    find_groups
        Find the rough groups too, from the effects of the --rough columns.
    compare
        Columns to keep out of the fit and to test across the subgroups, such as stage or survival time.
    compare_file
        A table of such columns, joined by --id. Without --compare, all of them are tested.
    penalty
        The penalty on effects and on their differences.
    solver
        "admm" works on all pairs of subjects, as in the paper, and is far slower.
    start
        "paper" is ridge fusion and a split at quantiles, with no guard against false splits.
    criterion
        What chooses the penalties; "paper" is the paper's modified BIC.
    """
    from hetreg.models.subgroups import SubgroupRegressor
    from hetreg.serving import frames

    if response in compare:
        raise InputError("the subgroups are found from the response, so it cannot test them; take it out of --compare")
    inputs = [path for path in (table, knowledge.prior, compare_file) if path]
    with result_folder(run, inputs, table) as results, resampling.executor() as executor:
        ids, features = reading.split(reading.read(table, () if group is None else (group,), (response, *rough)))
        if compare_file:
            outside, notes = _read_outside(compare_file, compare, ids, reading)
        else:
            outside, notes = frames.pick(features, list(dict.fromkeys(compare)), "--compare"), []
            features = frames.without(features, compare)
        model = SubgroupRegressor(
            group=group,
            rough=rough,
            n_subgroups=int(n_subgroups) if n_subgroups.isdecimal() else n_subgroups,
            find_groups=find_groups,
            penalty=penalty,
            solver=solver,
            start=start,
            criterion=criterion,
            missing=reading.missing,
            **knowledge.for_estimator(reading.missing_values),
            **run.for_estimator(),
        ).fit(features, response)
        model.account_.notes += notes
        model.account_.note_columns(outside.columns, "kept out of the fit, for comparison")
        extras = {"comparison": (COMPARISON, model.compare(outside))} if outside.width else {}
        results.add_model(model, ids, extras | resampling.tables(model, features, response, executor))


def _read_outside(
    path: Path, names: tuple[str, ...], ids: pl.DataFrame, reading: TableOptions
) -> tuple[pl.DataFrame, list[str]]:
    """The file's columns for the rows of `ids`, and a note on the rows that do not match."""
    from hetreg.data.join import match_ids
    from hetreg.serving import frames

    if not ids.width:
        raise InputError("--compare-file needs --id, with the column that both tables are joined by")
    plain = replace(
        DEFAULT_TABLE_OPTIONS, id=reading.id, decimal=reading.decimal, missing_values=reading.missing_values
    )
    own_ids, columns = plain.split(plain.read(path, needed=names))
    columns = frames.pick(columns, list(dict.fromkeys(names))) if names else columns
    match = match_ids(ids, own_ids, path.name, "check that both tables use the same ids")
    note = (
        f"{path.name} matches {ids.height - match.unmatched:,} of {counted(ids.height, 'row')}; "
        f"it has {counted(match.unused, 'other id')}."
    )
    return columns[match.rows], [note]
