"""The errors that hetreg raises, and the wording that their messages share."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice
from typing import SupportsInt

_commands: list[None] = []
"""An entry for each command that is running. Unlike a context variable, it is seen by polars' and Dask's threads."""


class InputError(ValueError):
    """The data, a file or an option is at fault. The message names the cause and the remedy."""


class CellError(InputError):
    """A fault in one cell. It is built from the column, the fault and the 0-based row, if that is known."""

    @property
    def row(self) -> int:
        return int(self.args[2])

    def in_row(self, row: int | None) -> "CellError":
        return CellError(*self.args[:2], row)

    def __str__(self) -> str:
        if len(self.args) == 1:  # polars raises it again as text, with its query plan below
            return str(self.args[0]).split("\n\n")[0]
        column, fault, row = self.args
        return f"column {column!r}{'' if row is None else f', row {row + 1}'}: {fault}"


class OutputError(OSError):
    """A file could not be written. The message names it."""


class NotFittedError(InputError, AttributeError):
    """A result was asked of a model that does not hold it."""


@contextmanager
def wording_for_command_line() -> Iterator[None]:
    """Within the block, messages name the command line's options rather than Python's."""
    _commands.append(None)
    try:
        yield
    finally:
        _commands.pop()


def on_command_line() -> bool:
    """Whether a message will be read by someone who typed a command."""
    return bool(_commands)


def option(name: str, value: object = None, *, flag: str | None = None) -> str:
    """An option as this user would type it: `missing='drop'` or `--missing drop`, `sheet=` or `--sheet`.

    `flag` is the command line's name, where that is not the keyword with dashes. Call this as the message is made.
    """
    if not on_command_line():
        return f"{name}={'' if value is None else repr(value)}"
    flag = flag or f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
    if value is None or isinstance(value, bool):
        return flag
    return " ".join(map(str, [flag, *(value if isinstance(value, list | tuple) else [value])]))


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few items, quoted, and a count of the rest."""
    items = list(items)
    shown = ", ".join(repr(str(item)) for item in islice(items, most))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def p_text(p_value: float) -> str:
    """Tables give no p-value below 1e-300, and the bound leaves room for one that was adjusted."""
    return f"p = {p_value:.2g}" if p_value > 1e-290 else "p < 1e-290"


def counted(count: SupportsInt, noun: str, plural: str | None = None) -> str:
    """A count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{int(count):,} {noun if count == 1 else plural or noun + 's'}"


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not one of an option's choices."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {listing(choices, len(choices))}, not {value!r}")


def require_columns(wanted: Iterable[str], present: Iterable[str], role: str) -> None:
    """Refuse names that are not columns, suggesting the nearest. `role` says what the names were given as."""
    known = dict.fromkeys(present)
    if absent := [name for name in dict.fromkeys(wanted) if name not in known]:
        folded = {name.strip().casefold(): name for name in islice(known, 5000)}
        near = get_close_matches(str(absent[0]).casefold(), folded, n=1)
        hint = f"did you mean {folded[near[0]]!r}?" if near else f"the columns are {listing(known, 8) or 'none'}"
        raise InputError(f"{role}: there is no column {listing(absent)}; {hint}")
