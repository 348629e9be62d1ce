"""Matching the names in a prior to the data's."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from hetreg.data.account import Account
from hetreg.errors import InputError, counted, listing


def matching_names(entries: list[Any], known: Sequence[str], account: Account) -> dict[Any, str | int]:
    """The known name or column number that each entry stands for.

    Published lists seldom match in full, so misses are counted, not refused. Case is ignored where only one name
    fits, as in EGFR and Egfr.
    """
    if not entries:
        raise InputError("the prior names no column; pass prior=None to fit without one")
    if odd := [entry for entry in entries if isinstance(entry, bool) or not isinstance(entry, str | Integral)]:
        raise InputError(f"prior must list column names or 0-based column numbers, not {odd[0]!r}")
    inexact = {entry for entry in entries if isinstance(entry, str)}.difference(known)
    similar: dict[str, list[str]] = {entry.strip().casefold(): [] for entry in inexact}
    for name in known if inexact else ():
        similar.get(name.strip().casefold(), []).append(name)
    matches: dict[Any, str | int] = {}
    for entry in entries:
        if entry not in inexact:
            matches[entry] = entry if isinstance(entry, str) else int(entry)
        elif len(names := similar[entry.strip().casefold()]) == 1:
            matches[entry] = names[0]
    if not matches:
        raise InputError(
            f"none of the prior's {counted(len(entries), 'name')} ({listing(entries)}) is a column of X "
            f"({listing(known)}); use the same kind of name in both"
        )
    account.note_columns([str(matches[entry]) for entry in matches if entry in inexact], "matched regardless of case")
    if absent := [entry for entry in entries if entry not in matches]:
        account.notes.append(
            f"{len(absent):,} of the prior's {len(entries):,} names match no column: {listing(absent)}."
        )
    return matches
