"""Reading PLINK's files of samples and variants, and with them a .bed."""

import io
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import polars as pl

from hetreg._util.identity import InputFile
from hetreg.data.genotypes import PLINK_WORDS
from hetreg.errors import InputError, counted, listing
from hetreg.io.genotypes.contents import Contents
from hetreg.io.genotypes.filesets import Fileset
from hetreg.io.text.source import Source
from hetreg.serving import frames

_SAMPLE_KEYWORDS = ("FID", "IID", "SID", "PAT", "MAT", "SEX")
_VARIANT_KEYWORDS = ("CHROM", "POS", "ID", "REF", "ALT")


def read_bed(fileset: Fileset) -> Contents:
    bed, (bim, fam) = InputFile.at(fileset.genotypes), fileset.companions
    (samples, notes), variants = read_samples(fam), read_variants(bim)
    return Contents((bed, variants.height), variants, samples, notes)


def fields(path: Path) -> pl.DataFrame:
    """The cells of a file whose fields are parted by runs of spaces or tabs. R's quotes are dropped."""
    return _split(b"".join(Source(path)), path)


def _headed(
    path: Path, first: bytes, keywords: tuple[str, ...], wanted: int | None = None
) -> tuple[pl.DataFrame, bool]:
    """The cells of a PLINK 1 or PLINK 2 file, and whether they have names, from a line that `first` matches.

    Of a file with names, only the first columns are `wanted`: those after may hold anything.
    """
    blocks, start = iter(Source(path)), b""
    for block in blocks:
        start += block
        if not all(line.startswith(b"#") for line in block.splitlines()):
            break
    # R quotes the names, and drops the #.
    if not (header := re.search(rb'(?mi)(?:^"?#|\A"?)((?:%b)"?(?:[ \t].*)?)\n' % first, start)):
        return _split(b"".join([start, *blocks]), path), False
    names = [name.upper() if name.upper() in keywords else name for name in header[1].decode().replace('"', "").split()]
    rows: Iterable[bytes] = chain([start[header.end() :]], blocks)
    if len(set(names)) < len(names):
        raise InputError(f"{path} repeats a column's name")
    if wanted and len(names) > wanted:
        front = re.compile(rb"(?m)^(?:\S+[ \t]*){1,%d}" % wanted)
        names, rows = names[:wanted], (b"\n".join([*map(bytes.rstrip, front.findall(each)), b""]) for each in rows)
    table = _split(b"".join(rows), path)
    if table.width != len(names):
        raise InputError(f"{path} has {counted(table.width, 'column')}, and names for {len(names)}")
    return table.rename(dict(zip(table.columns, names, strict=True))), True


def _split(content: bytes, path: Path) -> pl.DataFrame:
    content = content.replace(b'"', b"").strip()
    if any(mark in content for mark in (b" ", b"\t\t", b"\r", b"\n\n", b"\t\n", b"\n\t")):
        content = b"\n".join(b"\t".join(words) for line in content.splitlines() if (words := line.split()))
    if not content:
        raise InputError(f"{path} is empty")
    try:
        cells = pl.read_csv(io.BytesIO(content), separator="\t", has_header=False, infer_schema=False, quote_char=None)
        if not cells[:, -1].has_nulls():
            return cells
    except pl.exceptions.PolarsError:
        pass
    widths = [line.count(b"\t") + 1 for line in content.splitlines()]
    row = next((row for row, width in enumerate(widths) if width != widths[0]), 0)
    raise InputError(f"{path}: row {row + 1} has {counted(widths[row], 'field')} and row 1 has {widths[0]}")


def read_samples(path: Path) -> tuple[pl.DataFrame, tuple[str, ...]]:
    """A .fam or .psam, and a note if PLINK would treat some samples differently. GEMMA adds traits after the first."""
    table, has_names = _headed(path, rb"FID|IID", _SAMPLE_KEYWORDS)
    if not has_names:
        if table.width < 6:
            raise InputError(f"{path} has {counted(table.width, 'column')}; a .fam file has six and no header")
        table.columns = ["FID", "IID", "PAT", "MAT", "SEX", "PHENO", *(f"PHENO{k}" for k in range(2, table.width - 4))]
    if "IID" not in table.columns:
        raise InputError(f"{path} has no column IID")
    table = table.with_columns(pl.lit("0").alias(name) for name in ("FID", "PAT", "MAT", "SEX") if name not in table)
    traits = [trait(cells).alias(cells.name) for cells in table if cells.name not in _SAMPLE_KEYWORDS]
    samples = table.select("FID", "IID", sex_label(pl.col("SEX"))).hstack(traits)
    if not (children := table.filter(pl.any_horizontal(~pl.col("PAT", "MAT").is_in(["0", "NA", "-9"]))).height):
        return samples, ()
    note = "frequencies and filters count them too, as with PLINK's --nonfounders"
    return samples, (f"The {path.suffix} names a parent for {counted(children, 'sample')}; {note}.",)


def own_traits(samples: pl.DataFrame) -> list[str]:
    """The names of the traits among a panel's samples as they were read."""
    return samples.columns[3:]


def sex_label(code: pl.Expr) -> pl.Expr:
    """ "male", "female" or null, from PLINK's 1 and 2, a letter or the word."""
    labels = dict.fromkeys(["1", "1.0", "m", "male"], "male") | dict.fromkeys(["2", "2.0", "f", "female"], "female")
    return code.cast(pl.String).str.to_lowercase().replace_strict(labels, default=None, return_dtype=pl.String)


def trait(cells: pl.Series, has_codes: bool = True) -> pl.Series:
    """Numbers, unless a cell holds a word: a model that uses the column then names that cell."""
    cells = frames.without_markers(cells.set(cells.str.to_uppercase().is_in(PLINK_WORDS), None))
    values = cells.cast(pl.Float64, strict=False)
    if values.null_count() > cells.null_count():
        return cells
    # In a case-control column, PLINK takes 0 for missing too.
    return values.replace(0.0, None) if has_codes and values.is_in([-9.0, 0.0, 1.0, 2.0]).all() else values


def read_variants(path: Path) -> pl.DataFrame:
    """A .bim or .pvar. Allele 1 is ALT."""
    table, has_names = _headed(path, rb"CHROM", _VARIANT_KEYWORDS, 5)
    if not has_names:
        if table.width not in (5, 6):
            raise InputError(f"{path} has {counted(table.width, 'column')}; a .bim file has six and no header")
        table = table.select(CHROM=pl.nth(0), ID=pl.nth(1), POS=pl.nth(-3), ALT=pl.nth(-2), REF=pl.nth(-1))
    if absent := [name for name in ("POS", "ID", "REF", "ALT") if name not in table]:
        raise InputError(f"{path} lacks {listing(absent)} among its first five columns")
    position = pl.col("POS").cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
    variants = table.select(chromosome="CHROM", id="ID", position=position, allele1="ALT", allele2="REF")
    if len(bad := variants["position"].is_null().arg_true()):
        raise InputError(f"{path}, row {bad[0] + 1}: the position {table['POS'][bad[0]]!r} is not a number")
    return variants
