"""What each format's reader gives, and what they share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import polars as pl

from hetreg.errors import InputError


@dataclass(frozen=True)
class Contents:
    """Those of one fileset."""

    file: Any
    """Its entry in the panel's store."""
    variants: pl.DataFrame
    """chromosome, id, position, allele1 and allele2."""
    samples: pl.DataFrame
    """FID, IID, SEX and any traits."""
    notes: tuple[str, ...] = ()
    is_seekable: bool = True


def named_samples(ids: list[str]) -> pl.DataFrame:
    """Samples of which only the ids are known. As in PLINK 2, their family is 0."""
    return pl.DataFrame({"IID": pl.Series(ids, dtype=pl.String)}).select(
        FID=pl.lit("0"), IID="IID", SEX=pl.lit(None, pl.String)
    )


def split_alleles(variants: pl.DataFrame) -> pl.DataFrame:
    """A row for each entry of the lists in `allele1`, with the `record` that it came from and its `allele` number."""
    alleles = variants.with_row_index("record").with_columns(allele=pl.int_ranges(1, pl.col("allele1").list.len() + 1))
    return alleles.explode("allele1", "allele")


def reader_package(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f"{extra.upper()} files need the package {module}: pip install 'hetreg[{extra}]'") from None


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Report a reader's own errors as faults of the file."""
    try:
        yield
    except InputError:
        raise
    except (RuntimeError, ValueError, IndexError, OverflowError) as error:
        cause = (error.args[0].decode() if error.args and isinstance(error.args[0], bytes) else str(error)).strip()
        raise InputError(f"{path} is damaged or cut short ({cause}); fetch or write it again") from None
