"""The result folder that every fit command writes."""

from __future__ import annotations

import hashlib
import itertools
import json
import re
import secrets
import shlex
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from hetreg._core import __version__
from hetreg._util.files import atomic_folder
from hetreg.cli.options import RunOptions
from hetreg.data.account import summary_text
from hetreg.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from hetreg.models.base import Estimator
    from hetreg.report.page import Section

Extras: TypeAlias = "dict[str, tuple[str, pl.DataFrame]]"
"""More tables for a result folder and its report: by file name, a caption and the table."""
RECORD = "run.json"
command_line: ContextVar[list[str]] = ContextVar("command_line")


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

    def add_model(
        self, model: Estimator[Any, Any], ids: pl.DataFrame | None = None, extras: Extras | None = None
    ) -> Section:
        """Write a fitted model with its tables and report. `ids` label its per-row results."""

        self.add_tables(model.tables() | {name: table for name, (_, table) in (extras or {}).items()})
        if (rows := model.row_table()) is not None:
            self.add_tables({"rows": labelled(rows, ids)})
        model.save(self.folder / "model.hetreg")
        section = model.report_section(self.figures)
        section.tables |= dict((extras or {}).values())
        self.add_report(section)
        return section

    def add_report(self, section: Section) -> None:
        from hetreg.report import page

        page.write(self.folder / "report.html", section.title, [section])
        self.settings = section.settings
        self.summary = summary_text(section.title, section.finding, section.details, section.account)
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
def result_folder(options: RunOptions, inputs: Sequence[Path], table: Path | None = None) -> Iterator[Results]:
    """Check the destination before the work starts, and put the results there, whole, when it ends well.

    A fault that names no file is put down to `table`, since the estimators do not know where their rows are from.
    """
    users_files = [path.resolve() for path in _files_to_keep(options.out, options.force)]
    for path in (path.resolve() for path in inputs):
        if (
            path.is_relative_to(options.out.resolve())
            and path.exists()
            and not any(map(path.is_relative_to, users_files))
        ):
            raise InputError(f"the input {path} is among the results that --force would replace; name another --out")
    if absent := [path for path in inputs if not path.exists()]:
        raise InputError(f"{absent[0]}: there is no such file")
    with atomic_folder(options.out) as folder:
        results = Results(folder, options.figures)
        try:
            yield results
        except InputError as error:
            is_about_option = re.match(r"--|\w+ must ", str(error))
            if table and not is_about_option and not any(path.name in str(error) for path in [table, *inputs]):
                raise InputError(f"{table}: {error}") from None
            raise
        (folder / "summary.txt").write_text(results.summary + "\n", encoding="utf-8")
        with ThreadPoolExecutor(2) as pool:
            checksums = dict(zip(map(str, inputs), pool.map(_checksum, inputs), strict=True))
        record = {
            "hetreg": __version__,
            "command": shlex.join(["hetreg", *command_line.get([])]),
            "settings": results.settings,
            "input_sha256": checksums,
            "files": sorted([RECORD, *(path.relative_to(folder).as_posix() for path in folder.rglob("*"))]),
        }
        (folder / RECORD).write_text(json.dumps(record, indent=2), encoding="utf-8")
        try:
            _carry_over(options, folder)
        except InputError as error:  # another run or the user got there meanwhile
            spare = options.out.resolve().with_name(f"{options.out.resolve().name}-{secrets.token_hex(3)}")
            raise InputError(f"{error}. This run's results are in {folder.rename(spare)}") from None
    if not options.quiet:
        print(results.summary + "\n", *(f"Report: {options.out / report}" for report in results.reports), sep="\n")


def _carry_over(options: RunOptions, folder: Path) -> None:
    """Copy what the user has put into the destination to the folder that will replace it."""
    for path in _files_to_keep(options.out, options.force):
        target = folder / path.relative_to(options.out)
        target.parent.mkdir(exist_ok=True)
        if target.exists():
            raise InputError(f"{path} is not from hetreg, and a result has its name")
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, target, symlinks=True)
        else:
            shutil.copy2(path, target, follow_symlinks=False)


def _files_to_keep(out: Path, force: bool) -> list[Path]:
    """What the user has put into an earlier result folder. Any other folder that holds something is refused."""
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file; name a folder")
    if Path.cwd().is_relative_to(out.resolve()):
        raise InputError(f"--out {out} holds the current folder, which cannot be replaced; name a new folder")
    if not out.exists() or not any(out.iterdir()):
        return []
    try:
        results = set(json.loads((out / RECORD).read_text(encoding="utf-8"))["files"])
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"--out {out} holds files that are not hetreg's results; name a new folder") from None
    if not force:
        raise InputError(f"--out {out} already holds results; name a new folder, or replace them with --force")
    folders = [out, *(path for path in out.iterdir() if path.name in results and path.is_dir())]
    return [path for folder in folders for path in folder.iterdir() if path.relative_to(out).as_posix() not in results]


def _checksum(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
