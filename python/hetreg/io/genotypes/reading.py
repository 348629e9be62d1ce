"""From files of any format to a panel."""

from collections.abc import Callable
from functools import partial

import polars as pl

from hetreg import _core
from hetreg._util.files import PathLike
from hetreg._util.runtime import running
from hetreg.data.genotypes import Genotypes
from hetreg.data.storage import Files, Packed
from hetreg.errors import InputError, option
from hetreg.io.genotypes.bgen import read_bgen
from hetreg.io.genotypes.contents import Contents
from hetreg.io.genotypes.filesets import Fileset, Names, filesets
from hetreg.io.genotypes.pgen import read_pgen
from hetreg.io.genotypes.plink import own_traits, read_bed
from hetreg.io.genotypes.vcf import read_vcf
from hetreg.io.text.source import existing_file


def read_genotypes(path: Names, sample: PathLike | None = None, *, n_jobs: int | None = None) -> Genotypes:
    """The genotypes or dosages in a .bed, .pgen, .bgen, .vcf, .vcf.gz or .bcf file. They stay on disk until used.

    Several paths, or a pattern such as "chr*.bgen", give one panel from files that hold the same samples. `sample`
    is a BGEN's .sample file.
    """
    return read_filesets(filesets(path), sample, n_jobs)


def read_plink(prefix: Names) -> Genotypes:
    """The genotypes in `prefix`.bed, .bim and .fam. The .bed is mapped into memory, never expanded.

    Several prefixes, or a pattern such as "chr*", give one panel from files that hold the same samples.
    """
    return read_filesets(filesets(prefix, "bed"), None, None)


def read_filesets(sets: list[Fileset], sample: PathLike | None, n_jobs: int | None) -> Genotypes:
    format = sets[0].format
    if sample is not None and format != "bgen":
        raise InputError(f"{option('sample')} is for a BGEN file, and {sets[0].genotypes} is none")
    readers: dict[str, Callable[[Fileset], Contents]] = {"bed": read_bed, "pgen": read_pgen, "vcf": read_vcf}
    readers["bgen"] = partial(read_bgen, sample=None if sample is None else existing_file(sample))
    with running(n_jobs):
        first = readers[format](sets[0])
        files, tables, is_seekable = [first.file], [first.variants], first.is_seekable
        for other in sets[1:]:
            part = readers[format](other)
            if not part.samples["FID", "IID"].equals(first.samples["FID", "IID"]):
                names = f"{other.paths[-1]} and {sets[0].paths[-1]}"
                raise InputError(f"{names} differ; the files need the same samples in one order")
            files.append(part.file)
            tables.append(part.variants)
            is_seekable &= part.is_seekable
    variants = pl.concat(tables, rechunk=True)
    store = files if format == "bed" else Files(files)
    packed = Packed.whole(store, first.samples.height, variants.height)
    if format == "bed":
        _core.check_genotypes(packed)
    panel = Genotypes(
        packed if is_seekable else packed.decoded(),
        variants.with_columns(name=_names(variants)),
        first.samples,
        notes=first.notes,
        file_chromosomes=tuple(variants["chromosome"].unique(maintain_order=True)),
        plink_columns=frozenset(own_traits(first.samples)),
    )
    return panel.keep_variants(variants["position"] >= 0, "with a negative position, which PLINK ignores")


def _names(variants: pl.DataFrame) -> pl.Series:
    """A name of its own for each variant: its id, unless that is "." or repeated."""
    ids = variants["id"]
    if ids.n_unique() == len(ids) and not (ids == ".").any():
        return ids
    place = pl.concat_str("chromosome", "position", "allele1", "allele2", separator=":")
    name = pl.when(pl.col("id") == ".").then(place).otherwise("id").alias("name")
    copy = pl.int_range(1, pl.len() + 1).over("name")
    numbered = pl.when(copy > 1).then(pl.format("{}#{}", "name", copy)).otherwise("name")
    return variants.select(name).select(numbered).to_series()
