"""The columns that describe the cells: checked, encoded, and with the unusable cells counted."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.data.account import Account
from hetreg.data.features import require_bounded
from hetreg.errors import InputError, on_command_line, require_columns
from hetreg.serving import frames


@dataclass
class Labels:
    """A column of categories. Where it is missing, the code is -1."""

    codes: Integers
    names: list[str]


def without_fields() -> str:
    return "--fov none" if on_command_line() else "fov=None"


class Cells:
    """Reads one column at a time. A cell that lacks a value it needs leaves `used`."""

    def __init__(self, frame: pl.DataFrame, account: Account) -> None:
        self.frame, self.account = frame, account
        self.used: Flags = np.ones(frame.height, bool)

    def drop(self, unwanted: Flags, reason: str) -> None:
        self.account.drop_where(self.used, unwanted, reason)

    def _column(self, name: str, role: str) -> pl.Series:
        require_columns([name], self.frame.columns, role)
        return self.frame.get_column(name)

    def numbers(self, name: str, role: str) -> Floats:
        values = np.array(frames.numbers(self._column(name, role)).to_numpy())
        require_bounded(values, name)
        self.drop(np.isnan(values), f"without a value of {name!r}")
        return values

    def labels(self, name: str | None, role: str, *, needed: bool = True) -> Labels | None:
        if name is None:
            return None
        codes, levels, folded = frames.encode_labels(self._column(name, role))
        self.account.note_folded(name, folded)
        if role == "fov" and len(codes) and not levels:
            raise InputError(f"the column {name!r} is empty for every cell; set {without_fields()} to tile the slide")
        if needed:
            self.drop(codes < 0, f"without a value of {name!r}")
        return Labels(codes, levels)
