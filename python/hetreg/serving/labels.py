"""When two cells are the same label, and which cells mean "no value"."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

TCGA_MARKERS = (
    *("[Not Available]", "[Not Applicable]", "[Not Evaluated]", "[Not Reported]", "[Unknown]"),
    *("[Discrepancy]", "[Pending]", "[Completed]", "'--"),
)
"""Unlike NA, which may be North America, these are missing even among declared categories."""
MISSING_MARKERS = ("", "NA", "N/A", "n/a", "NaN", "nan", "NAN", ".", "#N/A", "<NA>", "NULL", "null", *TCGA_MARKERS)
MISSING, UNSEEN = -1, -2
"""In place of a level's number."""

_GENOTYPE = re.compile(r"(?:([a-z])[/|]?\1[ ;,]?)+", re.IGNORECASE)
"""Mendel's notation, such as Aa, A/a or AaBb, in which case tells the alleles apart."""


def label_text(value: Any) -> str | None:
    """A cell as a label, so that 1, 1.0 and " 1" agree; None if it is missing."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    text = "" if value is None else " ".join(str(value).split())
    return None if text in MISSING_MARKERS else text


def label_key(value: Any) -> str | None:
    """What is left of a label when case, spacing and a float's ".0" are ignored, to look it up among known ones."""
    text = label_text(value)
    return None if text is None else _key(text)


def _key(text: str) -> str:
    whole = text.removesuffix(".0")  # a column of floats, once written to a file
    return whole if whole.removeprefix("-").isdecimal() else _folded(text)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def folding(labels: Collection[str]) -> Callable[[str], str]:
    """A key on which those of a column's `labels` agree that are spellings of one level.

    Case is ignored, except in genotypes: where all labels are written like them, or some label is a heterozygote.
    """
    genotypes = {label for label in labels if _GENOTYPE.fullmatch(label)}
    if len(genotypes) < len(labels) and all(label.isupper() or label.islower() for label in genotypes):
        return _folded
    return lambda label: label if label in genotypes else _folded(label)


class Levels:
    """Finds a model's levels in new cells: as spelled, or by another spelling that can mean only one of them."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.spelled = {name: code for code, name in enumerate(names)}
        keys = [_key(" ".join(name.split())) for name in names]
        counts = Counter(keys)
        self._keyed = {key: code for code, key in enumerate(keys) if counts[key] == 1}
        self._alike = {value for value, count in Counter(map(_value, names)).items() if count > 1} - {None}
        # A model of format version 1 may have such levels, whose cells now come from files as missing.
        marked = [code for code, name in enumerate(names) if name in TCGA_MARKERS]
        self._gap = MISSING if not marked else marked[0] if len(marked) == 1 else UNSEEN

    def find(self, cell: Any) -> int:
        """The number of the cell's level, or MISSING or UNSEEN."""
        for spelling in (cell, cell.strip()) if isinstance(cell, str) else ():
            if spelling in self.spelled:  # even if it is spelled like a missing value
                return self.spelled[spelling]
        if (text := label_text(cell)) is None:
            return self._gap
        if self.is_ambiguous(cell):
            return UNSEEN
        return self.spelled[text] if text in self.spelled else self._keyed.get(_key(text), UNSEEN)

    def is_ambiguous(self, cell: Any) -> bool:
        """Whether the cell is a number that several levels spell, as 250.1 and 250.10 do."""
        return bool(self._alike) and not isinstance(cell, str) and _value(str(cell)) in self._alike


def _value(text: str) -> Decimal | None:
    return Decimal(text) if re.fullmatch(r"-?\d+(\.\d*)?", text) else None


def natural_order(label: str) -> tuple[int, float, str]:
    """A sort key that puts 2 before 10, and numbers before words."""
    return (0, float(label), label) if label.removeprefix("-").isdecimal() else (1, 0.0, label.casefold())


def chromosome_order(name: str) -> tuple[int, float, str]:
    return natural_order(name.lower().removeprefix("chr"))
