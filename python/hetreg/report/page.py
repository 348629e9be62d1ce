"""One self-contained HTML file: the finding first, then figures, tables, what was dropped and the settings."""

from __future__ import annotations

import base64
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from hetreg._core import __version__
from hetreg._util.files import PathLike, atomic_file, beginning_with

MOST_ROWS = 25


@dataclass
class Section:
    """One analysis. Figures, as PNG, and tables are keyed by their captions."""

    title: str
    finding: str
    details: list[str]
    figures: dict[str, bytes]
    tables: dict[str, pl.DataFrame]
    account: list[str]
    settings: dict[str, Any] = field(default_factory=dict)
    second_finding: str = ""
    """That of an analysis which another leads."""

    def led_by(self, first: Section, cautions: Sequence[str] = ()) -> Section:
        """This analysis behind another of the same data. The `cautions` that end its finding hold for both."""
        return replace(
            self,
            finding=" ".join([first.finding, *cautions]),
            second_finding=self.finding.removesuffix(" ".join(cautions)).rstrip(),
            details=[*first.details, *self.details],
            figures=first.figures | self.figures,
            tables=first.tables | self.tables,
        )


def drawn(subject: Any, plots: Iterable[Callable[..., Any]], **options: Any) -> dict[str, bytes]:
    """Each plot of `subject`, by the first paragraph of its function's docstring."""
    from hetreg.report.style import png

    def caption(draw: Callable[[Any], Any]) -> str:
        return " ".join((inspect.getdoc(draw) or draw.__name__).split("\n\n")[0].split())

    return {caption(draw): png(draw(subject, **options)) for draw in plots}


def write(path: PathLike, title: str, sections: list[Section]) -> None:
    environment = Environment(loader=PackageLoader("hetreg.report", "."), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"cell": _cell, "image": lambda figure: base64.b64encode(figure).decode()}
    template = environment.get_template("report.html")
    page = template.render(title=title, sections=sections, version=__version__, most_rows=MOST_ROWS)
    with atomic_file(path, _is_report) as partial:
        partial.write_text(page, encoding="utf-8")


def _is_report(path: Path) -> bool:
    page = path.read_bytes() if beginning_with(b"<!doctype html>")(path) else b""
    return b"<footer>Made by hetreg " in page


def _cell(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"
    if isinstance(value, dict):
        value = [f"{key}: {_cell(item)}" for key, item in list(value.items())[:9]] + [""] * (len(value) - 9)
    if isinstance(value, list):
        return ", ".join(map(_cell, value[:8])) + (f" and {len(value) - 8:,} more" if len(value) > 8 else "") or "–"
    return f"{value:,}" if isinstance(value, int) and abs(value) > 9999 else str(value)
