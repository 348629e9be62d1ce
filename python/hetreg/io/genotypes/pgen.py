"""Reading PLINK 2 filesets, with pgenlib."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event
from typing import Any

import numpy as np
import polars as pl

from hetreg._util.arrays import Integers
from hetreg._util.identity import InputFile
from hetreg.data.storage import Copies, GenotypeFile, Read
from hetreg.errors import InputError
from hetreg.io.genotypes.contents import Contents, blaming, reader_package, split_alleles
from hetreg.io.genotypes.filesets import Fileset
from hetreg.io.genotypes.idle import borrowed
from hetreg.io.genotypes.plink import read_samples, read_variants


@dataclass(frozen=True)
class PgenFile(GenotypeFile):
    sample_count: int
    allele_offsets: Any
    """Where each record's alleles begin among all; None if every record has two."""

    @contextmanager
    def reader(self, in_parallel: bool, stop: Event) -> Iterator[Read]:
        def read(numbers: Integers, alleles: Integers, copies: Copies) -> None:
            reader.read_dosages_list(numbers.astype(np.uint32), copies)
            for row in np.flatnonzero(alleles > 1):
                reader.read_dosages(numbers[row], copies[row], alleles[row])

        key = self.path, self.sample_count, len(self.records)
        with blaming(self.path.path), borrowed(key, self._open) as reader:
            yield read

    def _open(self) -> Any:
        records = int(self.records[-1]) + 1
        try:
            return reader_package("pgenlib", "pgen").PgenReader(
                os.fsencode(self.path), self.sample_count, records, allele_idx_offsets=self.allele_offsets
            )
        except RuntimeError as error:
            if "was called with" not in str(error):
                raise
            raise InputError(
                f"{self.path.path} does not hold the .pvar's {records:,} variants for the .psam's "
                f"{self.sample_count:,} samples; one is cut short, or the three files do not belong together"
            ) from None


def read_pgen(fileset: Fileset) -> Contents:
    reader_package("pgenlib", "pgen")  # before a long .pvar is read
    path, (pvar, psam) = InputFile.at(fileset.genotypes), fileset.companions
    samples, notes = read_samples(psam)
    records = read_variants(pvar).with_columns(pl.col("allele1").str.split(","))
    variants, offsets = split_alleles(records), None
    if variants.height > records.height:
        offsets = np.concatenate([[0], np.cumsum(records["allele1"].list.len().to_numpy() + 1)]).astype(np.uintp)
    file = PgenFile(path, variants["record"].to_numpy(), variants["allele"].to_numpy(), samples.height, offsets)
    with file.reader(False, Event()) as read:  # a cut file lacks its last variant
        read(file.records[-1:], file.alleles[-1:], np.empty((1, samples.height), np.float32))
    return Contents(file, variants.drop("record", "allele"), samples, notes)
