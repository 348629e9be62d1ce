"""Chromosomes' names."""

import re
from collections.abc import Iterable
from typing import Any

import polars as pl

from hetreg.errors import InputError, listing

HUMAN_NUMBERS = {"X": 23, "Y": 24, "XY": 25, "MT": 26}
"""PLINK's."""
HUMAN_LETTERS = {str(number): letters for letters, number in HUMAN_NUMBERS.items()}
NOT_AUTOSOMES = frozenset({"X", "Y", "Z", "W", "MT"})


def chromosome_code(name: pl.Expr) -> pl.Expr:
    """One spelling for each chromosome: no "chr", no leading zeros, capitals, and MT for M."""
    return name.cast(pl.String).str.to_uppercase().str.replace("^(CHR)?0*", "").replace("M", "MT")


def _codes(names: list[str]) -> list[str]:
    codes = pl.Series(names, dtype=pl.String).to_frame().select(chromosome_code(pl.first())).to_series()
    return [code or "0" for code in codes]


def within_one_genome(names: list[str]) -> list[str]:
    """The codes of one genome's chromosomes. PLINK's numbers for X, Y and MT are autosomes beside those letters, and
    beside higher numbers."""
    codes = _codes(names)
    if NOT_AUTOSOMES.intersection(codes) or any(code.isdecimal() and int(code) > 26 for code in codes):
        return codes
    return [HUMAN_LETTERS.get(code, code) for code in codes]


def named_chromosomes(wanted: Any, present: list[str]) -> list[str]:
    """Those of `present` that names, numbers, ranges such as 1-4 or lists with commas stand for."""
    codes = _codes(present)
    numbers = {code: int(code) for code in codes if code.isdecimal()}
    # X is 23 unless the numbers show another species, or both occur.
    is_human = max(numbers.values(), default=0) <= 26 and not (numbers.get("23") and "X" in codes)
    numbers |= HUMAN_NUMBERS if is_human else {}
    items = [wanted] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else wanted
    chosen = set()
    for word in (word for item in items for word in re.findall(r"[^,\s]+", str(item))):
        code, *ends = _codes([word, *word.split("-")])
        span = [int(end) if end.isdecimal() else numbers.get(end, -1) for end in ends]
        if code in codes or code in HUMAN_NUMBERS:
            chosen.add(code)
        elif len(span) > 2 or not 0 <= span[0] <= span[-1]:
            raise InputError(f"{word!r} is no chromosome or range of them; the genotypes have {listing(present, 30)}")
        chosen |= {code for code, number in numbers.items() if len(span) < 3 and 0 <= span[0] <= number <= span[-1]}
    return [name for name, code in zip(present, codes, strict=True) if code in chosen]
