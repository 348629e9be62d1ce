"""Options that read genotypes, spelled as in PLINK."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from hetreg.cli.options import ColumnOptions
from hetreg.errors import InputError, listing, require_columns

if TYPE_CHECKING:
    import polars as pl

    from hetreg.data.genotypes import Genotypes
    from hetreg.io.genotypes.filesets import Fileset

FILTERS = ("chr", "mind", "maf", "geno", "hwe", "imputation_r2", "pcs")
"""The options that a report lists."""
_PLINK_MODIFIER = re.compile("ref-(first|last|unknown)|dosage=DS|vzs")
"""Words that follow a file's name in PLINK 2, and change no result here."""


@dataclass
class SampleTable:
    """A phenotype or covariate file."""

    path: Path
    table: pl.DataFrame
    keys: list[str]

    @classmethod
    def read(cls, path: Path, stem: str, panel: Genotypes, columns: ColumnOptions) -> SampleTable:
        import polars as pl

        from hetreg.io.genotypes.samples import read_sample_table
        from hetreg.serving import frames

        sheet = columns.sheet if path.suffix.lower() in (".xlsx", ".xls", ".ods") else None
        table = read_sample_table(
            path, panel, stem, columns.id, columns.categorical, **columns.for_reader() | {"sheet": sheet}
        )
        labels = [frames.column(name) for name in columns.categorical if name in table.columns]
        keys = list(columns.id) or [_id_column(table, panel, path)]
        return cls(path, table.with_columns(label.cast(pl.String).cast(pl.Categorical) for label in labels), keys)

    @property
    def names(self) -> list[str]:
        ids = (*self.keys, "FID", "IID", *(["SID"] if self.keys[-1] == "IID" else []))
        return [name for name in self.table.columns if name not in ids]

    def joined_to(self, panel: Genotypes, without: Collection[str] = ()) -> Genotypes:
        from hetreg.serving import frames

        try:
            return panel.join(frames.without(self.table, [name for name in without if name in self.names]), self.keys)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None


@Parameter(name="*", group="Genotypes")
@dataclass(frozen=True, kw_only=True)
class SampleOptions:
    bfile: tuple[str, ...] = ()
    """The prefix of the .bed, .bim and .fam files; or several, such as one for each chromosome."""
    pfile: tuple[str, ...] = ()
    """The same for .pgen, .pvar and .psam files."""
    bgen: tuple[str, ...] = ()
    """A BGEN file, or several."""
    sample: Path | None = None
    """Its .sample file."""
    vcf: Annotated[tuple[str, ...], Parameter(alias="--bcf")] = ()
    """A VCF or BCF file, or several. Dosages come from DS, or else from GT."""
    pheno: Path | None = None
    """A table of traits, and perhaps covariates, with the samples' IID."""
    covar: Path | None = None
    """A table of covariates, with the samples' IID."""
    keep: Path | None = None
    """A list of the samples to use."""
    remove: Path | None = None
    """A list of the samples to leave out."""
    chr: tuple[str, ...] = ()
    """The chromosomes to use, such as 1-4,22,X. The mixed model and the components still use all."""
    extract: Path | None = None
    """A list of the ids of the variants to use. The mixed model and the components still use all."""
    mind: float = 1.0
    """Drop samples that are missing at more than this share of those variants."""

    def files(self) -> dict[str, tuple[str, ...]]:
        """The names that were given, by format."""
        given = {"bed": self.bfile, "pgen": self.pfile, "bgen": self.bgen, "vcf": self.vcf}
        return {format: names for format, names in given.items() if names}

    def _filesets(self) -> list[Fileset]:
        from hetreg.io.genotypes.filesets import filesets

        if len(self.files()) != 1:
            raise InputError("name the genotypes with one of --bfile, --pfile, --bgen and --vcf")
        ((format, names),) = self.files().items()
        return filesets([name for name in names if not _PLINK_MODIFIER.fullmatch(name)], format)

    def paths(self) -> list[Path]:
        tables = self.sample, self.pheno, self.covar, self.keep, self.remove, self.extract
        return list(dict.fromkeys([*(path for each in self._filesets() for path in each.paths), *filter(None, tables)]))

    def read_files(
        self, columns: ColumnOptions, threads: int | None = None
    ) -> tuple[Genotypes, dict[Path, SampleTable]]:
        """The chosen samples and variants, and the tables, not yet joined. Where they share a name, --covar is last."""
        from hetreg.genetics.quality import filter_samples
        from hetreg.io.genotypes.reading import read_filesets
        from hetreg.io.genotypes.samples import read_sample_ids, read_variant_ids

        panel = read_filesets(self._filesets(), self.sample, threads)
        if self.keep:
            panel = panel.keep_samples(read_sample_ids(self.keep))
        if self.remove:
            panel = panel.remove_samples(read_sample_ids(self.remove, may_be_empty=True))
        panel = panel.restrict(self.chr or None, read_variant_ids(self.extract) if self.extract else None)
        panel = filter_samples(panel, mind=self.mind, n_jobs=threads)
        stems = {self.pheno: "PHENO"} | ({} if self.covar == self.pheno else {self.covar: "COVAR"})
        return panel, {path: SampleTable.read(path, stem, panel, columns) for path, stem in stems.items() if path}


@Parameter(name="*", group="Genotypes")
@dataclass(frozen=True, kw_only=True)
class GenotypeOptions(SampleOptions):
    pheno_name: tuple[str, ...] = ()
    """The trait, or several. Needed unless there is only one."""
    covar_name: tuple[str, ...] = ()
    """Covariates, from --covar or --pheno, or ranges such as PC1-PC5. By default, all columns of --covar."""
    maf: float = 0.0
    """Drop variants with a minor allele frequency below this."""
    geno: float = 1.0
    """Drop variants that are missing in more than this share of the samples."""
    hwe: float = 0.0
    """Drop autosomal variants with an exact Hardy-Weinberg p-value below this."""
    imputation_r2: float = 0.0
    """Drop variants whose imputation quality, MaCH's r² in these samples, is below this."""
    pcs: int = 0
    """Adjust for this many principal components of the genotypes."""

    def read(
        self, columns: ColumnOptions, threads: int | None, traits: tuple[str, ...] = (), genome: bool = True
    ) -> tuple[Genotypes, list[str]]:
        """The filtered panel with its covariates, and the names of the traits.

        `genome` says whether the variants beyond --chr and --extract are needed, and so must be filtered too.
        """
        from hetreg.genetics import filter_variants, with_components
        from hetreg.io.genotypes.plink import own_traits

        panel, tables = self.read_files(columns, threads)
        headers = {path: table.names for path, table in tables.items()}
        in_pheno, in_covar = (headers[path] if path else [] for path in (self.pheno, self.covar))
        covariates = _expand(self.covar_name, [in_covar, in_pheno])
        in_fam = own_traits(panel.samples)
        source = ".fam file" if self.bfile else ".psam file" if self.pfile else ".sample file" if self.bgen else "VCF"
        if not self.pheno and not (traits or self.pheno_name):
            others = f"also has {listing(in_fam[1:])}, to choose with --pheno-name"
            if not in_fam or panel.sample_columns(in_fam[:1], ".fam")[0].to_series().is_null().all():
                remedy = f"it {others}" if in_fam[1:] else "give a table of them with --pheno"
                raise InputError(f"the {source} has no phenotypes{' in its sixth column' * bool(self.bfile)}; {remedy}")
            if in_fam[1:]:
                note = f"Used the first trait of the {source.removesuffix(' file')}, which {others}."
                panel = replace(panel, notes=(*panel.notes, note))
        offered = [name for name in in_pheno if name not in covariates] if self.pheno else in_fam[:1]
        chosen = _expand(traits or self.pheno_name, [in_pheno, in_fam])
        if not chosen and len(offered) != 1:
            raise InputError(f"name the trait with --pheno-name; {self.pheno} has {listing(offered, 12)}")
        chosen = chosen or offered
        if self.covar and not covariates:
            if self.covar == self.pheno:
                raise InputError("--covar and --pheno are one file, so name the covariates with --covar-name")
            covariates = in_covar
        if both := set(chosen) & set(covariates):
            raise InputError(f"{listing(both)} is both a trait and a covariate; name the covariates with --covar-name")
        for path, table in tables.items():
            panel = table.joined_to(panel, without=() if path == self.pheno else set(chosen) & set(in_pheno))
        require_columns([*columns.categorical, *columns.exclude], panel.samples.columns, "--categorical or --exclude")
        panel = panel.adjusting_for([name for name in covariates if name not in columns.exclude])
        panel = panel if genome or self.pcs else replace(panel, genome=None)
        limits = {"maf": self.maf, "geno": self.geno, "hwe": self.hwe, "imputation_r2": self.imputation_r2}
        panel = filter_variants(panel, **limits, n_jobs=threads)
        return with_components(panel, self.pcs, n_jobs=threads) if self.pcs else panel, chosen

    def components(self, panel: Genotypes) -> dict[str, pl.DataFrame]:
        """The table of principal components, if there are any. It can serve as a later run's --covar."""
        names = panel.covariates[len(panel.covariates) - self.pcs :]
        return {"components": panel.samples.select("FID", "IID", *names)} if names else {}


NO_SAMPLE_OPTIONS = SampleOptions()
NO_GENOTYPE_OPTIONS = GenotypeOptions()


def _id_column(table: pl.DataFrame, panel: Genotypes, path: Path) -> str:
    """IID, or else the one column that holds the samples' ids."""
    import polars as pl

    from hetreg.serving import frames

    if "IID" in table.columns:
        return "IID"
    known = panel.samples["IID"].implode()
    texts = [cells for cells in table.get_columns() if cells.dtype == pl.String and cells.is_in(known).any()]
    found = [cells.name for cells in texts if cells.name.upper() != "FID"]
    found = [name for name in found if frames.is_id_name(name)] or found
    if len(found) != 1:
        raise InputError(f"{path} has no column IID; name its column of sample ids with --id")
    return found[0]


def _expand(given: tuple[str, ...], headers: list[list[str]]) -> list[str]:
    """Names, with PLINK's commas and first-last ranges spelled out. A range lies within one file's header."""
    known, names = {name for header in headers for name in header}, []
    for item in (part for word in given for part in ([word] if word in known else word.split(",")) if part):
        ends = [(item[: dash.start()], item[dash.end() :]) for dash in re.finditer("-", item) if item not in known]
        ranges = (h[h.index(a) : h.index(b) + 1] for h in headers for a, b in ends if a in h and b in h)
        names += next(ranges, []) or [item]
    return list(dict.fromkeys(names))
