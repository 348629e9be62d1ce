"""Reading PLINK 2 filesets, with pgenlib."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hetreg._util.arrays import Integers
from hetreg._util.identity import InputFile
from hetreg.data.storage import Copies, Read
from hetreg.errors import InputError
from hetreg.io.genotypes.contents import Contents, blaming, reader_package, split_alleles
from hetreg.io.genotypes.filesets import Fileset
from hetreg.io.genotypes.plink import read_samples, read_variants


@dataclass(frozen=True)
class PgenFile:
    path: InputFile
    sample_count: int
    records: NDArray[np.uint32]
    alleles: Integers
    allele_offsets: Any
    """Where each record's alleles begin among all; None if every record has two."""

    @property
    def variant_count(self) -> int:
        return len(self.records)

    @contextmanager
    def reader(self) -> Iterator[Read]:
        pgenlib, records = reader_package("pgenlib", "pgen"), int(self.records[-1]) + 1

        def read(variants: Integers, copies: Copies) -> None:
            reader.read_dosages_list(self.records[variants], copies)
            for row in np.flatnonzero(self.alleles[variants] > 1):
                reader.read_dosages(self.records[variants[row]], copies[row], self.alleles[variants[row]])

        with blaming(self.path.path):
            try:
                reader = pgenlib.PgenReader(
                    os.fsencode(self.path), self.sample_count, records, allele_idx_offsets=self.allele_offsets
                )
            except RuntimeError as error:
                if "was called with" not in str(error):
                    raise
                raise InputError(
                    f"{self.path.path} does not hold the .pvar's {records:,} variants for the .psam's "
                    f"{self.sample_count:,} samples; one is cut short, or the three files do not belong together"
                ) from None
            with reader:
                yield read


def read_pgen(fileset: Fileset) -> Contents:
    path, (pvar, psam) = InputFile.at(fileset.genotypes), fileset.companions
    samples, notes = read_samples(psam)
    records = read_variants(pvar).with_columns(pl.col("allele1").str.split(","))
    variants, offsets = split_alleles(records), None
    if variants.height > records.height:
        offsets = np.concatenate([[0], np.cumsum(records["allele1"].list.len().to_numpy() + 1)]).astype(np.uintp)
    file = PgenFile(path, samples.height, variants["record"].to_numpy(), variants["allele"].to_numpy(), offsets)
    with file.reader() as read:  # a cut file lacks its last variant
        read(np.array([variants.height - 1]), np.empty((1, samples.height), np.float32))
    return Contents(file, variants.drop("record", "allele"), samples, notes)
