"""`hetreg demo`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from hetreg.cli.options import RunOptions, Switch
from hetreg.cli.results import result_folder


def demo(*, out: Path = Path("hetreg-demo"), force: Switch = False, seed: int = 0, quiet: Switch = False) -> None:
    """Run all four methods on simulated files.

    Parameters
    ----------
    out
        The folder for the files, the results and the report.
    force
        Replace an earlier demo in that folder.
    seed
        Seed of the simulations.
    quiet
        Print nothing.
    """
    from hetreg.cli.showcases import SHOWCASES
    from hetreg.errors import InputError
    from hetreg.report import page

    if seed < 0:
        raise InputError(f"--seed must be a whole number from 0 up, not {seed}")
    with result_folder(RunOptions(out=out, force=force, quiet=quiet), []) as results:
        (data := results.folder / "data").mkdir()
        sections = []
        for showcase in SHOWCASES:
            shown = showcase(data, seed)
            with results.part(shown.name) as part:
                section = shown.write(part)
            tables = {"What was planted, and what was found": shown.comparison} | section.tables
            details = [*section.details, f"To repeat it, in the folder {out / 'data'}: {shown.command} --out run"]
            sections.append(replace(section, finding=shown.verdict, tables=tables, details=[section.finding, *details]))
        page.write(results.folder / "report.html", "hetreg on simulated data", sections)
        results.summary = "\n".join(f"{section.title}: {section.finding}" for section in sections)
        results.settings, results.reports = {"seed": seed}, [Path("report.html")]
