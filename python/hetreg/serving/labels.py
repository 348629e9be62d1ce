"""When two cells are the same label, and which cells mean "no value"."""

import unicodedata
from typing import Any

import numpy as np

MISSING_MARKERS = (
    *("", "NA", "N/A", "n/a", "NaN", "nan", "NAN", ".", "#N/A", "<NA>", "NULL", "null"),
    # The clinical tables of TCGA and the GDC
    *("[Not Available]", "[Not Applicable]", "[Not Evaluated]", "[Not Reported]", "[Unknown]"),
    *("[Discrepancy]", "[Pending]", "[Completed]", "'--"),
)


def label_text(value: Any) -> str | None:
    """A cell as a label, so that 1, 1.0 and " 1" agree; None if it is missing."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    text = "" if value is None else " ".join(str(value).split())
    return None if text in MISSING_MARKERS else text


def label_key(value: Any) -> str | None:
    """What is left of a label when case and spacing are ignored."""
    text = label_text(value)
    if text is None:
        return None
    whole = text.removesuffix(".0")  # a column of floats, once written to a file
    return whole if whole.removeprefix("-").isdecimal() else unicodedata.normalize("NFKC", text).casefold()


def natural_order(label: str) -> tuple[int, float, str]:
    """A sort key that puts 2 before 10, and numbers before words."""
    return (0, float(label), label) if label.removeprefix("-").isdecimal() else (1, 0.0, label.casefold())


def chromosome_order(name: str) -> tuple[int, float, str]:
    return natural_order(name.lower().removeprefix("chr"))
