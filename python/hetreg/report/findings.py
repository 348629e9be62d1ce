"""How any result tells of itself: as text, and as a page."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from hetreg._util.files import PathLike
from hetreg._util.runtime import show

if TYPE_CHECKING:
    from hetreg.report.page import Section


class Summary(str):
    """The text that `summary` has printed. A prompt or notebook does not show it a second time."""

    def __repr__(self) -> str:
        return ""


class Findings(ABC):
    title: ClassVar[str]

    @abstractmethod
    def finding(self) -> str:
        """What was found, in two or three sentences."""

    @abstractmethod
    def details(self) -> list[str]:
        """What was chosen, and whether the fit converged."""

    @abstractmethod
    def _account_lines(self) -> list[str]:
        """What was used and dropped."""

    @abstractmethod
    def report_section(self, figures: bool = True) -> Section:
        """The report's content, for a page of several analyses."""

    def describe(self) -> str:
        """The text of `summary`."""
        return summary_text(self.title, self.finding(), self.details(), self._account_lines())

    def summary(self) -> Summary:
        """Print what was found, how it was reached, and what was used and dropped."""
        show(text := self.describe())
        return Summary(text)

    def report(self, path: PathLike) -> None:
        """Write one self-contained HTML file with the finding, figures, tables and settings."""
        from hetreg.report import page

        page.write(path, self.title, [self.report_section()])


def summary_text(title: str, finding: str, details: list[str], account: list[str]) -> str:
    return "\n".join([title, "", finding, "", *details, "", *account])
