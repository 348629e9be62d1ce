"""Options that read genotypes, spelled as in PLINK."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import Parameter

from hetreg.cli.options import ColumnOptions
from hetreg.errors import InputError, listing, require_columns

if TYPE_CHECKING:
    import polars as pl

    from hetreg.data.genotypes import Genotypes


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
    pheno: Path | None = None
    """A table of traits, and perhaps covariates, with the samples' IID."""
    covar: Path | None = None
    """A table of covariates, with the samples' IID."""
    keep: Path | None = None
    """A list of the samples to use."""

    def paths(self) -> list[Path]:
        from hetreg.io.genotypes.plink import ENDINGS, filesets

        if not self.bfile:
            raise InputError("name the PLINK files with --bfile")
        binary = [Path(prefix + ending) for prefix in filesets(self.bfile) for ending in ENDINGS]
        return binary + [path for path in dict.fromkeys((self.pheno, self.covar, self.keep)) if path]

    def read_files(self, columns: ColumnOptions) -> tuple[Genotypes, dict[Path, SampleTable]]:
        """The samples to keep, and the tables, not yet joined. Where they share a name, --covar comes last."""
        from hetreg.io.genotypes.plink import read_plink
        from hetreg.io.genotypes.samples import read_sample_ids

        panel = read_plink(self.bfile)
        if self.keep:
            panel = panel.keep_samples(read_sample_ids(self.keep))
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
    pcs: int = 0
    """Adjust for this many principal components of the genotypes."""

    def read(
        self, columns: ColumnOptions, threads: int | None, traits: tuple[str, ...] = ()
    ) -> tuple[Genotypes, list[str]]:
        """The filtered panel with its covariates, and the names of the traits."""
        from hetreg.genetics import filter_variants, with_components
        from hetreg.io.genotypes.plink import fam_traits

        panel, tables = self.read_files(columns)
        headers = {path: table.names for path, table in tables.items()}
        in_pheno, in_covar = (headers[path] if path else [] for path in (self.pheno, self.covar))
        covariates = _expand(self.covar_name, [in_covar, in_pheno])
        in_fam = fam_traits(panel.samples)
        if not self.pheno and not (traits or self.pheno_name):
            others = f"also has {listing(in_fam[1:])}, to choose with --pheno-name"
            if panel.sample_columns(["PHENO"], ".fam")[0]["PHENO"].is_null().all():
                remedy = f"it {others}" if in_fam[1:] else "give a table of them with --pheno"
                raise InputError(f"the .fam file has no phenotypes in its sixth column; {remedy}")
            if in_fam[1:]:
                panel = replace(panel, notes=(*panel.notes, f"Used the first trait of the .fam, which {others}."))
        offered = [name for name in in_pheno if name not in covariates] if self.pheno else ["PHENO"]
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
        panel = filter_variants(panel, maf=self.maf, geno=self.geno, hwe=self.hwe, n_jobs=threads)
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
