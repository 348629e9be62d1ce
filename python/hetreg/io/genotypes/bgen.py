"""Reading BGEN files, with the package bgen."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from threading import Event

import polars as pl

from hetreg._util.identity import InputFile
from hetreg.data.storage import GenotypeFile, Read
from hetreg.errors import InputError, counted, option
from hetreg.io.genotypes.bgen_decoding import Decoder, Helper, open_bgen
from hetreg.io.genotypes.contents import Contents, blaming, named_samples, reader_package, split_alleles
from hetreg.io.genotypes.filesets import Fileset
from hetreg.io.genotypes.idle import borrowed
from hetreg.io.genotypes.plink import fields, sex_label, trait

LISTED_AT_ONCE = 2**16
"""The variants that are held as Python objects."""


class BgenFile(GenotypeFile):
    @contextmanager
    def reader(self, in_parallel: bool, stop: Event) -> Iterator[Read]:
        reader_package("bgen", "bgen")  # a cluster's worker may lack it
        with blaming(self.path.path):
            # Where Python is embedded, as in a web server, the executable is another program.
            if in_parallel and Path(sys.executable or "").name.lower().startswith("python"):
                with borrowed(Helper, Helper) as helper:
                    yield partial(helper.read, self.path)
            else:
                with borrowed(self.path, partial(Decoder, self.path)) as decoder:
                    yield decoder.read


def read_bgen(fileset: Fileset, sample: Path | None) -> Contents:
    path = InputFile.at(fileset.genotypes)
    reader_package("bgen", "bgen")
    with blaming(path.path), open_bgen(path) as reader:
        header = reader.header
        if not header.nvariants or not header.nsamples:
            raise InputError(f"{fileset.genotypes} has no {'variants' if header.nsamples else 'samples'}")
        samples = _samples(fileset, sample, reader.samples if header.has_sample_ids else None, header.nsamples)
        rows = (
            (v.chrom, v.rsid, v.varid, v.pos, ",".join(v.alleles), v.fileoffset, v.next_variant_offset)
            for v in islice(reader, header.nvariants)
        )
        schema, parts = ["chromosome", "rsid", "varid", "position", "alleles", "offset", "end"], []
        while batch := list(islice(rows, LISTED_AT_ONCE)):
            parts.append(pl.DataFrame(batch, schema, orient="row"))
        records = pl.concat(parts, rechunk=True)
        if (end := records["end"][-1]) > (size := path.path.stat().st_size):
            raise ValueError(f"it has {size:,} of {end:,} bytes")
    ids = (pl.when(~pl.col(name).is_in(["", "."])).then(name) for name in ("rsid", "varid"))
    alleles = pl.col("alleles").str.split(",")
    records = records.select(
        "chromosome",
        pl.coalesce(*ids, pl.lit(".")).alias("id"),
        "position",
        allele1=alleles.list.slice(1),
        allele2=alleles.list.first(),
        offset="offset",
    )
    variants = split_alleles(records.filter(pl.col("allele1").list.len() > 0))
    file = BgenFile(path, variants["offset"].to_numpy(), variants["allele"].to_numpy())
    return Contents(file, variants.drop("record", "allele", "offset"), samples)


def _samples(fileset: Fileset, given: Path | None, own: list[str] | None, count: int) -> pl.DataFrame:
    """From the given .sample file; else from the one beside the BGEN, if it agrees with any ids within; else those."""
    if (path := given or next(iter(fileset.companions), None)) is None:
        if own is None:
            raise InputError(f"{fileset.genotypes} has no sample ids; name its .sample file with {option('sample')}")
        return named_samples(own)
    samples = _read_sample_file(path)
    spellings = [each.to_list() for each in (samples["IID"], samples["FID"] + "_" + samples["IID"], samples["FID"])]
    if own is not None and own not in spellings:
        if given is None:
            return named_samples(own)
        if any(set(own) == set(ids) for ids in spellings):
            raise InputError(f"{path} has the samples of {fileset.genotypes} in another order; leave it out")
    if samples.height != count:
        raise InputError(f"{path} lists {counted(samples.height, 'sample')}, and {fileset.genotypes} has {count:,}")
    return samples


def _read_sample_file(path: Path) -> pl.DataFrame:
    """A line of names, a line of types, and a line for each sample. Type 0 is for the ids and the missing share."""
    table = fields(path)
    if table.height < 2 or (types := table.row(1))[0] != "0":
        raise InputError(f"{path} is no .sample file: its second line should give the columns' types, as in 0 0 0 D")
    names, columns = table.row(0), table[2:].get_columns()
    has_families = table.width > 1 and types[1] == "0" and names[1].lower() != "missing"
    samples = named_samples(columns[has_families].to_list())
    samples = samples.with_columns(FID=columns[0]) if has_families else samples
    for name, kind, cells in zip(names, types, columns, strict=True):
        if name.lower() == "sex":
            samples = samples.with_columns(SEX=sex_label(pl.lit(cells)))
        elif kind != "0":
            values = cells.replace("NA", None).cast(pl.Categorical) if kind == "D" else trait(cells, False)
            samples = samples.with_columns(values.alias(name))
    return samples
