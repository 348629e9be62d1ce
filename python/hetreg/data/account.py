"""What became of the rows and columns that a fit was given."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import SupportsInt

from hetreg._util.arrays import Flags
from hetreg.errors import counted, listing


@dataclass
class Account:
    """It is saved with the model, so it holds counts and column names: no id, and of values only a far one."""

    rows_given: int
    rows_used: int
    notes: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    """Sentences for the end of the finding."""

    def drop_rows(self, count: SupportsInt, reason: str) -> None:
        if count:
            self.rows_used -= int(count)
            self.notes.append(f"Dropped {counted(count, 'row')} {reason}.")

    def drop_where(self, kept: Flags, unwanted: Flags, reason: str) -> None:
        """Take the `unwanted` rows out of `kept`, counting those that were still in."""
        self.drop_rows((kept & unwanted).sum(), reason)
        kept &= ~unwanted

    def note_columns(self, names: Sequence[str], fate: str) -> None:
        """Record the `fate`, such as "constant, so without effect", of any columns that are named."""
        if len(names):
            self.notes.append(f"{counted(len(names), 'column')} {fate}: {listing(names)}.")

    def note_folded(self, name: str, spellings: Sequence[str]) -> None:
        if spellings:
            self.notes.append(
                f"In {name!r}, folded {listing(spellings)} into labels that differ only by case or spaces."
            )

    def lines(self) -> list[str]:
        return [f"Used {self.rows_used:,} of {counted(self.rows_given, 'row')}.", *self.notes]
