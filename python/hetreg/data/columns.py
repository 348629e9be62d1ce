"""Whether a column of a frame holds numbers, categories or ids."""

import re

import polars as pl

from hetreg.data.missing_codes import missing_values_option
from hetreg.errors import InputError, listing, on_command_line
from hetreg.serving import frames
from hetreg.serving.labels import MISSING_MARKERS

FEW_LEVELS = 10
"""Text with no more levels than this is never taken for ids."""
MAY_BE_NUMBER = re.compile(r"[-+]?(nan.*|inf|infinity|[\d.][-+\d.e]*)", re.IGNORECASE)


def is_text(series: pl.Series) -> bool:
    """Whether a column holds categories, not numbers. Ids, and text that may be either, are refused."""
    name = series.name
    if series.dtype != pl.String:
        if series.dtype.is_integer() and frames.is_id_name(name) and _are_many(series.n_unique(), len(series)):
            raise _ids_error(series)
        return series.dtype in (pl.Categorical, pl.Enum)
    if _is_few_words(series):
        return True
    cells = frames.without_markers(series).drop_nulls()
    spellings = cells.unique(maintain_order=True)
    values, levels = spellings.cast(pl.Float64, strict=False), len(spellings)
    categorical = f"mark the column as categorical with {'--categorical' if on_command_line() else 'pl.Categorical'}"
    # Numbers with a stray word are most of the different values or of the rows, or have fractions among few words.
    rows = cells.cast(pl.Float64, strict=False).count()
    has_fractions = (values != values.round()).any()
    is_measured = values.count() > levels / 2 or rows > len(cells) / 2
    if values.has_nulls() and (is_measured or (has_fractions and values.null_count() <= FEW_LEVELS)):
        frames.numbers(series, f"correct it, declare it missing with {missing_values_option()}, or {categorical}")
    are_codes = values.has_nulls() or frames.is_id_name(name) or spellings.str.contains(r"^0\d").any()
    twice = values.filter(values.is_duplicated() & (values != 0))  # such as the codes 250.1 and 250.10
    if not are_codes and levels <= len(cells) / 2 and len(twice):
        alike = spellings.filter(values == twice[0])
        raise InputError(f"column {name!r} has both {listing(alike)}; cast it to numbers, or {categorical}")
    # Numbers stay text in polars when "NA" stands among them.
    if not are_codes and (len(cells) < series.count() or not len(cells) or has_fractions):
        return False
    if levels > FEW_LEVELS and not are_codes:
        raise InputError(f"column {name!r} holds whole numbers as text; cast it to numbers, or {categorical}")
    if levels > FEW_LEVELS and (levels > len(cells) / 2 or (frames.is_id_name(name) and _are_many(levels, len(cells)))):
        raise _ids_error(series)
    return True


def _is_few_words(series: pl.Series) -> bool:
    """The usual case, told without polars' expressions, each of which costs more than a short column does."""
    counts = frames.unnamed(series).value_counts()
    if len(counts) > FEW_LEVELS:
        return False
    words = {cell.strip() for cell in counts["cell"] if cell is not None}.difference(MISSING_MARKERS)
    return bool(words) and not any(map(MAY_BE_NUMBER.fullmatch, words))


def _are_many(ids: int, rows: int) -> bool:
    """Patients with a few visits each outnumber their rows; sites or batches do not."""
    return ids == rows or ids > max(FEW_LEVELS, rows**0.5)


def _ids_error(series: pl.Series) -> InputError:
    remedy = (
        "name it with --id or --exclude, or with --categorical if it is a feature"
        if on_command_line()
        else "leave it out, name it with cluster= if it repeats, or cast a feature to floats or pl.Categorical"
    )
    counts = f"{series.n_unique():,} different values in {len(series):,} rows"
    return InputError(f"column {series.name!r} looks like ids ({counts}); {remedy}")
