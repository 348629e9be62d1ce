"""Reading PLINK 1 binary filesets."""

import glob
import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from hetreg import _core
from hetreg._util.files import PathLike
from hetreg._util.identity import InputFile
from hetreg.data.genotypes import PLINK_WORDS, Genotypes, Packed
from hetreg.errors import InputError, counted, listing
from hetreg.io.text.source import Source
from hetreg.serving import frames
from hetreg.serving.labels import natural_order

ENDINGS = (".bed", ".bim", ".fam")


def read_plink(prefix: PathLike | Sequence[PathLike]) -> Genotypes:
    """The genotypes in `prefix`.bed, .bim and .fam. The .bed is mapped into memory, never expanded.

    Several prefixes, or a pattern such as "chr*", give one panel from files that hold the same samples.
    """
    prefixes = filesets(prefix)
    beds = [InputFile.at(f"{prefix}.bed") for prefix in prefixes]
    samples, notes = _read_fam(Path(f"{prefixes[0]}.fam"))
    for other in prefixes[1:]:
        if not _read_fam(Path(f"{other}.fam"))[0].select("FID", "IID").equals(samples.select("FID", "IID")):
            raise InputError(f"{other}.fam and {prefixes[0]}.fam differ; the files need the same samples in one order")
    bims = [_read_bim(Path(f"{prefix}.bim")) for prefix in prefixes]
    variants = pl.concat(bims, rechunk=True)
    files = [(bed, bim.height) for bed, bim in zip(beds, bims, strict=True)]
    packed = Packed(files, samples.height, np.arange(samples.height), np.arange(variants.height))
    _core.check_genotypes(packed)
    panel = Genotypes(
        packed, variants.with_columns(name=_names(variants)), samples, (), notes, frozenset(fam_traits(samples))
    )
    return panel.keep_variants(variants["position"] >= 0, "with a negative position, which PLINK ignores")


def filesets(prefix: PathLike | Sequence[PathLike]) -> list[str]:
    """The prefixes that names or patterns stand for, checked for their three files."""
    prefixes: list[str] = []
    for given in prefix if isinstance(prefix, list | tuple) else [prefix]:
        name = str(Path(str(given)).expanduser())
        name = name[:-4] if name.endswith(ENDINGS) and not Path(f"{name}.bed").exists() else name
        matches = [] if Path(f"{name}.bed").exists() else glob.glob(f"{name}.bed")  # noqa: PTH207
        found = [match[:-4] for match in matches] or [name]
        prefixes += sorted(found, key=lambda path: [natural_order(part) for part in re.split(r"(\d+)", path)])
    if not prefixes:
        raise InputError("give the prefix of at least one PLINK fileset")
    for name in prefixes:
        if absent := [name + ending for ending in ENDINGS if not Path(name + ending).is_file()]:
            hint = "; convert the .pgen with plink2 --make-bed" if Path(f"{name}.pgen").exists() else ""
            raise InputError(f"there is no file {listing(absent)}{hint}")
    return list(dict.fromkeys(prefixes))


def _fields(path: Path) -> pl.DataFrame:
    """The cells of a file whose fields are parted by runs of spaces or tabs. R's quotes are dropped."""
    content = b"".join(Source(path)).replace(b'"', b"").strip()
    if any(mark in content for mark in (b" ", b"\t\t", b"\r", b"\n\n", b"\t\n", b"\n\t")):
        content = b"\n".join(b"\t".join(cells) for line in content.splitlines() if (cells := line.split()))
    if not content:
        raise InputError(f"{path} is empty")
    try:
        fields = pl.read_csv(io.BytesIO(content), separator="\t", has_header=False, infer_schema=False, quote_char=None)
        if not fields[:, -1].has_nulls():
            return fields
    except pl.exceptions.PolarsError:
        pass
    widths = [line.count(b"\t") + 1 for line in content.splitlines()]
    row = next((row for row, width in enumerate(widths) if width != widths[0]), 0)
    raise InputError(f"{path}: row {row + 1} has {counted(widths[row], 'field')} and row 1 has {widths[0]}")


def _read_fam(path: Path) -> tuple[pl.DataFrame, tuple[str, ...]]:
    """The samples, and a note if PLINK would treat some of them differently. GEMMA adds traits after the first."""
    fields = _fields(path)
    if fields.width < 6:
        raise InputError(f"{path} has {counted(fields.width, 'column')}; a .fam file has six and no header")
    traits = [_trait(cells).alias(f"PHENO{k + 1 if k else ''}") for k, cells in enumerate(fields.get_columns()[5:])]
    samples = fields.select(FID=pl.nth(0), IID=pl.nth(1), SEX=sex_label(pl.nth(4))).hstack(traits)
    if not (children := fields.filter(pl.any_horizontal(~pl.nth(2, 3).is_in(["0", "NA", "-9"]))).height):
        return samples, ()
    note = "frequencies and filters count them too, as with PLINK's --nonfounders"
    return samples, (f"The .fam names a parent for {counted(children, 'sample')}; {note}.",)


def fam_traits(samples: pl.DataFrame) -> list[str]:
    """The names of the traits among a panel's samples as they were read."""
    return [name for name in samples.columns if name.startswith("PHENO")]


def sex_label(code: pl.Expr) -> pl.Expr:
    """ "male", "female" or null, from PLINK's 1 and 2, a letter or the word."""
    labels = dict.fromkeys(["1", "m", "male"], "male") | dict.fromkeys(["2", "f", "female"], "female")
    return code.cast(pl.String).str.to_lowercase().replace_strict(labels, default=None, return_dtype=pl.String)


def _trait(cells: pl.Series) -> pl.Series:
    """Numbers, unless a cell holds a word: a model that uses the column then names that cell."""
    cells = frames.without_markers(cells.set(cells.str.to_uppercase().is_in(PLINK_WORDS), None))
    values = cells.cast(pl.Float64, strict=False)
    if values.null_count() > cells.null_count():
        return cells
    # In a case-control column, PLINK takes 0 for missing too.
    return values.replace(0.0, None) if values.is_in([-9.0, 0.0, 1.0, 2.0]).all() else values


def _read_bim(path: Path) -> pl.DataFrame:
    fields = _fields(path)
    if fields.width not in (5, 6):
        raise InputError(f"{path} has {counted(fields.width, 'column')}; a .bim file has six and no header")
    position = pl.nth(-3).cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
    variants = fields.select(
        chromosome=pl.nth(0), id=pl.nth(1), position=position, allele1=pl.nth(-2), allele2=pl.nth(-1)
    )
    if len(bad := variants["position"].is_null().arg_true()):
        raise InputError(f"{path}, row {bad[0] + 1}: the position {fields.row(bad[0])[-3]!r} is not a number")
    return variants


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
