"""The result folder that every fit command writes."""

from __future__ import annotations

import itertools
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from hetreg._core import __version__
from hetreg._util.files import atomic_file, checksum, expanded, writing
from hetreg._util.identity import InputFile
from hetreg.cli.destination import Destination
from hetreg.cli.options import RunOptions
from hetreg.errors import InputError, OutputError, listing
from hetreg.report.findings import summary_text

if TYPE_CHECKING:
    import polars as pl

    from hetreg.models.base import Estimator
    from hetreg.report.page import Section

Extras: TypeAlias = "dict[str, tuple[str, pl.DataFrame]]"
"""More tables for a result folder and its report: by file name, a caption and the table."""
command_line: ContextVar[list[str]] = ContextVar("command_line")
_postponed: ContextVar[list[Exception]] = ContextVar("postponed")


class Results:
    """A result folder in the making."""

    def __init__(self, folder: Path, figures: bool) -> None:
        self.folder, self.figures = folder, figures
        self.settings: dict[str, Any] = {}
        self.summary = ""
        self.reports: list[Path] = []

    def add_tables(self, tables: dict[str, pl.DataFrame]) -> None:
        from hetreg.io.export import write_table

        for name, table in tables.items():
            write_table(table, self.folder / f"{name}.csv")

    def add_figure(self, name: str, png: bytes) -> None:
        with atomic_file(self.folder / f"{name}.png") as partial:
            partial.write_bytes(png)

    def add_model(
        self,
        model: Estimator[Any, Any],
        ids: pl.DataFrame | None = None,
        extras: Extras | None = None,
        first: Section | None = None,
    ) -> Section:
        """Write a fitted model with its tables and report. `ids` label its rows, and `first` leads the report."""
        self.add_tables(model.tables() | {name: table for name, (_, table) in (extras or {}).items()})
        if (rows := model.row_table()) is not None:
            self.add_tables({"rows": labelled(rows, ids)})
        model.save(self.folder / "model.hetreg")
        section = model.report_section(self.figures)
        section.tables |= dict((extras or {}).values())
        self.add_report(section := section if first is None else section.led_by(first, model.account_.cautions))
        return section

    def add_report(self, section: Section) -> None:
        from hetreg.report import page

        page.write(self.folder / "report.html", section.title, [section])
        self.settings = section.settings
        findings = "\n\n".join(filter(None, [section.finding, section.second_finding]))
        self.summary = summary_text(section.title, findings, section.details, section.account)
        self.reports = [Path("report.html")]

    @contextmanager
    def part(self, name: str | None) -> Iterator[Results]:
        """The results of one response among several, in a folder named after it; without a name, these results."""
        if name is None:
            yield self
            return
        stem = re.sub(r"[^\w-]+", "_", name)[:60] or "_"
        taken = {path.name.casefold() for path in self.folder.iterdir()}
        names = (stem if copy == 1 else f"{stem}-{copy}" for copy in itertools.count(1))
        part = Results(self.folder / next(name for name in names if name.casefold() not in taken), self.figures)
        with writing(part.folder):
            part.folder.mkdir()
        yield part
        self.settings, self.summary = part.settings, f"{self.summary}\n\n{part.summary}".lstrip()
        self.reports += [part.folder.name / report for report in part.reports]


def labelled(rows: pl.DataFrame, ids: pl.DataFrame | None) -> pl.DataFrame:
    """Per-row results behind their ids or, without ids, their row numbers from 1."""
    if ids is None or not ids.width:
        return rows.with_row_index("row", offset=1)
    return ids.rename({name: f"{name}_id" for name in ids.columns if name in rows.columns}).hstack(rows)


@contextmanager
def after_the_fit() -> Iterator[None]:
    """Hold back a failure of further work until the finished fit has been written."""
    try:
        yield
    except Exception as error:
        _postponed.get().append(error)


@contextmanager
def result_folder(options: RunOptions, inputs: Sequence[Path], table: Path | None = None) -> Iterator[Results]:
    """Check the destination before the work starts, and put the results there, whole, when it ends well.

    A fault that names no file is put down to `table`, since the estimators do not know where their rows are from.
    """
    destination = Destination(options.out, options.force)
    opened = {str(path): InputFile.at(path) for path in inputs}
    for name, file in opened.items():
        if not expanded(name).exists():  # a pipe has no resolved path
            raise InputError(f"{name}: there is no such file")
        if file.path in destination.earlier:
            raise InputError(f"the input {name} is among the results that --force would replace; name another --out")
    with writing(destination.folder):
        destination.staging.mkdir(parents=True)
    results = Results(destination.staging, options.figures)
    _postponed.set(failures := list[Exception]())
    try:
        with _blaming(table, inputs, destination):
            yield results
            _record(results, opened, destination)
            if failures:
                raise failures[0]
        destination.deliver()
    except BaseException as error:
        can_write = not isinstance(error, OutputError)
        if not results.reports and not (can_write and any(results.folder.rglob("model.hetreg"))):
            shutil.rmtree(destination.staging, ignore_errors=True)
            raise
        note = f"This run's results are in {destination.keep_elsewhere()}"
        if isinstance(error, InputError | OSError):
            raise InputError(f"{error}. {note}") from None
        error.add_note(note)
        raise
    if not options.quiet:
        print(results.summary + "\n", *(f"Report: {options.out / report}" for report in results.reports), sep="\n")


@contextmanager
def _blaming(table: Path | None, inputs: Sequence[Path], destination: Destination) -> Iterator[None]:
    """Make an error name the file that the user knows."""
    try:
        yield
    except OutputError as error:
        raise OutputError(str(error).replace(str(destination.staging), str(destination.folder))) from None
    except InputError as error:
        is_about_option = re.match(r"--|\w+ must ", str(error))
        if table and not is_about_option and not any(path.name in str(error) for path in [table, *inputs]):
            raise InputError(f"{table}: {error}") from None
        raise


def _record(results: Results, inputs: dict[str, InputFile], destination: Destination) -> None:
    """Write the summary and run.json. An input that changed during the run may not be what was fitted."""

    def fitted_checksum(name: str) -> str | None:
        found = checksum(inputs[name].path) if inputs[name].stamp and inputs[name].path.is_file() else None
        return found if InputFile.at(name) == inputs[name] else None

    with atomic_file(results.folder / "summary.txt") as partial:
        partial.write_text(results.summary + "\n", encoding="utf-8", errors="backslashreplace")
    with ThreadPoolExecutor(2) as pool:
        checksums = dict(zip(inputs, pool.map(fitted_checksum, inputs), strict=True))
    command = shlex.join(["hetreg", *command_line.get([])])
    destination.write_record(
        {"hetreg": __version__, "command": command, "settings": results.settings, "input_sha256": checksums}
    )
    if changed := [name for name, file in inputs.items() if file.stamp and checksums[name] is None]:
        raise InputError(f"{listing(changed)} changed during the run, so what was fitted is not certain; run it again")
