"""Reading VCF and BCF files, which the core does."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from threading import Event

import polars as pl

from hetreg import _core
from hetreg._util.identity import InputFile
from hetreg._util.runtime import current_run
from hetreg.data.storage import GenotypeFile, Read
from hetreg.errors import InputError
from hetreg.io.genotypes.contents import Contents, named_samples
from hetreg.io.genotypes.filesets import Fileset
from hetreg.io.genotypes.idle import borrowed

LISTED = {"chromosome": pl.String, "id": pl.String, "position": pl.Int64, "allele1": pl.String, "allele2": pl.String}


@dataclass(frozen=True)
class VcfFile(GenotypeFile):
    is_seekable: bool

    @contextmanager
    def reader(self, in_parallel: bool, stop: Event) -> Iterator[Read]:
        # A reader of ordinary gzip cannot go back, so nobody else may have it.
        with borrowed(self.path if self.is_seekable else object(), lambda: _core.VcfReader(self.path)) as reader:
            yield partial(reader.read, is_stopped=stop.is_set)


def read_vcf(fileset: Fileset) -> Contents:
    path = InputFile.at(fileset.genotypes)
    ids, text, is_seekable = _core.vcf_list(path, current_run())
    if not ids or not text:
        raise InputError(f"{fileset.genotypes} has no {'variants' if ids else 'samples'}")
    schema = LISTED | {"offset": pl.Int64, "allele": pl.Int64}
    listed = pl.read_csv(text, separator="\t", has_header=False, schema=schema, quote_char=None)
    file = VcfFile(path, listed["offset"].to_numpy(), listed["allele"].to_numpy(), is_seekable)
    return Contents(file, listed.select(*LISTED), named_samples(ids), is_seekable=is_seekable)
