"""Which files a name or a pattern stands for, and in what format."""

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hetreg._util.files import PathLike, expanded
from hetreg.errors import InputError, listing, on_command_line
from hetreg.serving.labels import natural_order

Names = PathLike | Sequence[PathLike]

ENDINGS = {"bed": (".bed",), "pgen": (".pgen",), "bgen": (".bgen",), "vcf": (".vcf.gz", ".vcf", ".vcf.bgz", ".bcf")}
FLAGS = {"bed": "--bfile", "pgen": "--pfile", "bgen": "--bgen", "vcf": "--vcf"}
COMPANIONS = {"bed": ((".bim",), (".fam",)), "pgen": ((".pvar", ".pvar.zst", ".bim"), (".psam", ".fam"))}
"""The files of variants and of samples, each with its alternatives."""


@dataclass(frozen=True)
class Fileset:
    format: str
    genotypes: Path
    companions: tuple[Path, ...]
    """The variants' and samples' files of PLINK, or the .sample beside a BGEN."""

    @property
    def paths(self) -> list[Path]:
        return [self.genotypes, *self.companions]


def filesets(names: Names, format: str | None = None) -> list[Fileset]:
    """The files that paths, prefixes or patterns stand for. They have one format: `format`, if that is given."""
    given = names if isinstance(names, list | tuple) else [names]
    found = [each for name in given for each in _matches(str(expanded(str(name))), format)]
    if not found:
        raise InputError("give the path or prefix of at least one genotype file")
    if other := next((each for each in found if each.format != found[0].format), None):
        raise InputError(
            f"{found[0].genotypes} and {other.genotypes} differ in format; name files of one, by their ending"
        )
    return list(dict.fromkeys(found))


def _matches(name: str, format: str | None) -> list[Fileset]:
    endings = {ending: kind for kind in ENDINGS for ending in ENDINGS[kind] if format in (None, kind)}
    paths = {name + ending: kind for ending, kind in endings.items()}
    aliases = {".bim": ".bed", ".fam": ".bed", ".pvar": ".pgen", ".psam": ".pgen"}
    suffix = Path(name).suffix
    own = name.removesuffix(suffix) + aliases.get(suffix, suffix)
    ending = next(filter(own.lower().endswith, endings), None)
    paths = {own: endings[ending]} | paths if ending else paths
    if format in ("bgen", "vcf"):  # an option has said what it is
        paths[name] = format
    for as_pattern in (False, True):
        for path, kind in paths.items():
            if files := glob.glob(path) if as_pattern else [path] * Path(path).is_file():  # noqa: PTH207
                files.sort(key=lambda path: [natural_order(part) for part in re.split(r"(\d+)", path)])
                return [_fileset(kind, Path(file)) for file in files]
    if format is None and Path(name).is_file():
        raise InputError(f"the format of {name} is not known; its name should end with {listing(endings, 7)}")
    wanted = next(iter(paths)) if format in COMPANIONS else name
    others = [(name + end, kind) for kind in ENDINGS for end in ENDINGS[kind] if Path(name + end).is_file()]
    hint = (
        f"; read {others[0][0]} with {FLAGS[others[0][1]] if on_command_line() else 'read_genotypes'}" if others else ""
    )
    raise InputError(f"there is no file {wanted!r}{hint}")


def _fileset(format: str, path: Path) -> Fileset:
    if format == "bgen":
        return Fileset(format, path, tuple(filter(Path.is_file, [path.with_suffix(".sample")])))
    choices = [[path.with_suffix(ending) for ending in endings] for endings in COMPANIONS.get(format, ())]
    if absent := [paths[0] for paths in choices if not any(map(Path.is_file, paths))]:
        raise InputError(f"there is no file {listing(absent)}")
    return Fileset(format, path, tuple(next(filter(Path.is_file, paths)) for paths in choices))
