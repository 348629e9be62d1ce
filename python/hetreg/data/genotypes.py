"""A panel of genotypes, with the table of its samples."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from hetreg import _core
from hetreg._util.arrays import Flags, Floats, Integers
from hetreg._util.memory import require_memory
from hetreg._util.runtime import current_run, running
from hetreg.data.chromosomes import named_chromosomes, within_one_genome
from hetreg.data.join import id_listing, match_ids
from hetreg.data.storage import Packed
from hetreg.errors import CellError, InputError, counted, listing, option, require_columns
from hetreg.serving import frames
from hetreg.serving.genome import Components
from hetreg.serving.schema import is_frame

PLINK_MISSING = -9
PLINK_WORDS = ("NONE", "NA", "NAN")
"""Missing in any case."""


@dataclass(frozen=True, repr=False, eq=False)
class Genotypes:
    """Copies of allele 1, for some samples and variants of some files. Every method returns a new panel.

    As `X`, its columns are the variants and then the covariates, which bear no penalty.
    """

    packed: Packed
    variants: pl.DataFrame
    """chromosome, id, position, allele1, allele2, and `name`: the id, made unique where it is "." or repeated."""
    samples: pl.DataFrame
    """FID, IID, SEX, the files' own traits, and whatever has been joined."""
    covariates: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What has been dropped so far."""
    plink_columns: frozenset[str] = frozenset({"PHENO"})
    """The columns of `samples` that came from PLINK-style files, in which -9 means missing."""
    components: Components | None = None
    """The loadings of the columns that `with_components` made."""
    genome: tuple[Packed, pl.DataFrame] | None = None
    """`packed` and `variants` as they were before `restrict`."""
    file_chromosomes: tuple[str, ...] = ()
    """Those that were read, which tell whether 23 is an autosome after others are gone."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.samples.height, self.variants.height + len(self.covariates)

    def __len__(self) -> int:
        return self.samples.height

    def __repr__(self) -> str:
        covariates = f", covariates {listing(self.covariates)}" if self.covariates else ""
        return f"<Genotypes: {counted(len(self), 'sample')} × {counted(self.variants.height, 'variant')}{covariates}>"

    def __getitem__(self, rows: Any) -> Self:
        """The samples at some positions, a slice, a mask or a polars expression on `samples`."""
        rows = rows[0] if isinstance(rows, tuple) and rows[1:] == (Ellipsis,) else rows
        if isinstance(rows, pl.Expr):
            rows = _mask(self.samples, rows)
        try:
            rows = np.atleast_1d(np.arange(len(self))[rows])
        except IndexError as error:
            raise InputError(
                f"a panel takes positions, a slice or a mask of samples; see keep_variants ({error})"
            ) from None
        genome = self.genome and (self.genome[0].at_samples(rows), self.genome[1])
        return replace(self, packed=self.packed.at_samples(rows), samples=self.samples[rows], genome=genome)

    def for_core(self) -> Packed:
        """The genotypes as the core reads them, decoded if need be. Every call of the core goes through here."""
        return self.packed.for_core()

    def decoded(self, as_calls: bool = False) -> Self:
        """The same panel for repeated use: it and its parts share one decoded copy, which is made when first needed.

        With `as_calls`, dosages are rounded. A .bed needs no copy.
        """
        return replace(self, packed=self.packed.decoded(as_calls))

    def blocks(self) -> Iterator[Self]:
        """Runs of the variants, each small enough to decode in memory."""
        count, size = self.variants.height, self.packed.block_variants
        for start in range(0, max(count, 1), size):
            if count > size and (report := current_run().report):
                report("Reading genotypes", start, count)
            yield self if count <= size else self.at_variants(np.arange(start, min(start + size, count)))

    def noting(self, count: int, noun: str, reason: str) -> Self:
        """The panel with a note that so many of something were dropped."""
        return replace(self, notes=(*self.notes, f"Dropped {counted(count, noun)} {reason}.")) if count else self

    def join(self, table: Any, on: str | Sequence[str] = "IID", covariates: Sequence[str] = ()) -> Self:
        """The samples that have a row in `table`, with its columns.

        `on` names the table's column of IIDs, or its columns of FIDs and IIDs. A column FID is matched too
        if it names families on both sides, rather than holding zeros or the IIDs again.
        """
        table = frames.to_polars(table)
        table = table.rename({name: name[1:] for name in ("#FID", "#IID") if name in table.columns})
        keys = [on] if isinstance(on, str) else list(on)
        require_columns(keys, table.columns, "on")
        if len(keys) == 1 and "FID" in table.columns:
            are_families = _has_families(self.samples, "IID") and _has_families(table, keys[0])
            keys = ["FID", *keys] if are_families or self.samples["IID"].is_duplicated().any() else keys
        in_panel, in_table = self._matches(frames.pick(table, keys, "on"))
        other_ids = {"FID", "IID", "SID"} if keys[-1] == "IID" else {"FID", "IID"}
        ids = [*keys, *(other_ids & set(table.columns))]
        columns = [_take(cells, in_table).alias(cells.name) for cells in frames.without(table, ids).get_columns()]
        panel = self[in_panel].noting(len(self) - len(in_panel), "genotyped sample", "without a row in the table")
        panel = panel.noting(table.height - len(in_table), "table row", "without genotypes")
        added = frozenset(cells.name for cells in columns)
        plink_columns = self.plink_columns | added if keys[-1] == "IID" else self.plink_columns - added
        samples = panel.samples.with_columns(columns)
        if self.components and added.intersection(self.components.names):
            panel = replace(panel, components=None)
        return replace(panel, samples=samples, plink_columns=plink_columns).adjusting_for(covariates)

    def _matches(self, keys: pl.DataFrame) -> tuple[Integers, Integers]:
        """The positions of the rows that the panel and `keys` share, in the panel's order."""
        if keys.width not in (1, 2):
            raise InputError("on must name the column of IIDs, or the columns of FIDs and IIDs")
        if keys.width == 2 and (self.samples["FID"] == "0").all() and keys[:, 1].is_unique().all():
            keys = keys[:, 1:]  # VCF and BGEN know no families
        ids = self.samples[["FID", "IID"][-keys.width :]]
        match = match_ids(ids, keys, "the table", f"name the column of IIDs with {option('on', flag='--id')}")
        if (shared := match.rows.is_duplicated() & match.rows.is_not_null()).any():
            shown = id_listing(keys[match.rows.filter(shared)])
            raise InputError(f"the id {shown} is repeated in the .fam file or its like; join on FID and IID")
        return match.pairs()

    def adjusting_for(self, covariates: Sequence[str]) -> Self:
        """The panel with more columns of `samples` as covariates."""
        names = [covariates] if isinstance(covariates, str) else list(covariates)
        require_columns(names, self.samples.columns, "covariates")
        if names and len(clashes := self.variants["name"].filter(self.variants["name"].is_in(names))):
            raise InputError(f"{listing(clashes)} names both a variant and a covariate; rename the covariate")
        return replace(self, covariates=tuple(dict.fromkeys([*self.covariates, *names])))

    def keep_samples(self, ids: Any) -> Self:
        """The samples in a list of IIDs, or in a frame of IIDs or of FIDs and IIDs."""
        rows, _ = self._matches(keys := _id_table(ids))
        panel = self[rows].noting(len(self) - len(rows), "sample", "not on the list to keep")
        return panel.noting(keys.height - len(rows), "id", "on that list without genotypes")

    def remove_samples(self, ids: Any) -> Self:
        """The samples that are not in a list of IIDs, or in a frame of IIDs or of FIDs and IIDs."""
        keys, kept = _id_table(ids), np.ones(len(self), bool)
        named = keys[:, -1]
        if self.samples["IID"].cast(named.dtype, strict=False).is_in(named.implode()).any():
            kept[self._matches(keys)[0]] = False
        if not kept.any():
            raise InputError("every sample is on the list to remove")
        panel = self[kept].noting(removed := int((~kept).sum()), "sample", "on the list to remove")
        return panel.noting(keys.height - removed, "id", "on that list without genotypes")

    def restrict(self, chromosomes: Any = None, ids: Any = None) -> Self:
        """The variants on some chromosomes, such as "1-4,X", and with some ids, as PLINK's --chr and --extract.

        Unlike `keep_variants`, it leaves the others to the mixed model, the components and a scan's `condition`.
        """
        panel = replace(self, genome=self.genome or (self.packed, self.variants))
        if chromosomes is not None:
            names = named_chromosomes(chromosomes, self.chromosomes())
            panel = panel.keep_variants(pl.col("chromosome").is_in(names), "on other chromosomes")
        if ids is not None:
            wanted = pl.Series([ids] if isinstance(ids, str) else list(ids), dtype=pl.String).unique()
            known = pl.concat([self.variants["id"], self.variants["name"]]).implode()
            listed = pl.any_horizontal(pl.col("id", "name").is_in(wanted.implode()))
            panel = panel.keep_variants(listed, "not on the list to extract")
            panel = panel.noting(int((~wanted.is_in(known)).sum()), "id", "on that list without genotypes")
        return self if chromosomes is None and ids is None else panel

    def unrestricted(self) -> Self:
        """The panel with the variants that `restrict` set aside."""
        return replace(self, packed=self.genome[0], variants=self.genome[1], genome=None) if self.genome else self

    def chromosomes(self) -> list[str]:
        """The chromosomes' names, with those of the files that no variant is left on."""
        return list(dict.fromkeys([*self.file_chromosomes, *self.variants["chromosome"].unique()]))

    def lies_on(self, codes: Collection[str]) -> Flags:
        """Which variants are on some chromosomes, such as X, however the files spell or number those."""
        names = self.chromosomes()
        wanted = [name for name, code in zip(names, within_one_genome(names), strict=True) if code in codes]
        return self.variants["chromosome"].is_in(wanted).to_numpy()

    def keep_variants(self, wanted: Any, reason: str = "that were not chosen") -> Self:
        """The variants that a mask or a polars expression on `variants` picks, or those in a list of names."""
        chosen = np.atleast_1d(_mask(self.variants, wanted) if isinstance(wanted, pl.Expr) else wanted)
        if chosen.dtype != bool:
            require_columns(chosen.tolist(), self.variants["name"], "the variants to keep")
            chosen = self.variants["name"].is_in(chosen.tolist()).to_numpy()
        if chosen.shape != (self.variants.height,):
            raise InputError(f"the mask needs one entry for each of the {counted(self.variants.height, 'variant')}")
        if chosen.all():
            return self
        if not chosen.any():
            raise InputError(f"no variant is left after dropping those {reason}")
        return self.at_variants(np.flatnonzero(chosen)).noting(int((~chosen).sum()), "variant", reason)

    def at_variants(self, positions: Integers) -> Self:
        """The variants at some positions, in that order."""
        packed = replace(self.packed, variants=self.packed.variants[positions])
        return replace(self, packed=packed, variants=self.variants[positions])

    def sample_columns(self, names: Sequence[str], role: str) -> tuple[pl.DataFrame, list[str]]:
        """Columns of `samples` with PLINK's codes as missing, and a note for each column that had them."""
        notes: list[str] = []
        columns = frames.pick(self.samples, list(dict.fromkeys(names)), role).get_columns()
        columns = [_without_codes(cells, notes) if cells.name in self.plink_columns else cells for cells in columns]
        return frames.side_by_side(columns, len(self)), notes

    def require_quantitative(self, trait: str, values: Floats) -> None:
        """Refuse a trait that PLINK would read as cases and controls, with 0 for missing."""
        if trait in self.plink_columns and np.array_equal(np.unique(values), [0, 1, 2]):
            raise InputError(
                f"{trait!r} holds only 0, 1 and 2, which PLINK reads as missing, control and case; "
                "write NA for missing, or add 1 to all values if 0 is real"
            )

    @contextmanager
    def naming_samples(self) -> Iterator[None]:
        """Report a faulty cell by its sample, since a row of the panel is not the row of any file."""
        try:
            yield
        except CellError as error:
            raise InputError(f"sample {self.samples['IID'][error.row]!r}, {error.in_row(None)}") from None

    def to_numpy(self, n_jobs: int | None = None) -> Floats:
        """The copies of allele 1, samples × variants, with NaN for a missing call. This takes 32 times a .bed."""
        require_memory(8.0 * len(self) * self.variants.height, "expanding the genotypes", "keep fewer variants")
        with running(n_jobs) as run:
            return _core.genotype_dosages(self.for_core(), run)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        raise InputError("this does not take genotypes; keep a few variants, and expand them with to_numpy()")


def _id_table(ids: Any) -> pl.DataFrame:
    table = frames.to_polars(ids if is_frame(ids) else {"IID": [ids] if isinstance(ids, str) else list(ids)})
    return table.unique(maintain_order=True)


def _without_codes(cells: pl.Series, notes: list[str]) -> pl.Series:
    """A column of a PLINK file with nulls for -9, NONE and na."""
    is_text = cells.dtype in (pl.String, pl.Categorical, pl.Enum)
    if not is_text and not cells.dtype.is_numeric():
        return cells
    text = frames.unnamed(cells).cast(pl.String).str.strip_chars()
    values = text.cast(pl.Float64, strict=False)
    nines, words = values.eq_missing(PLINK_MISSING), text.str.to_uppercase().is_in(PLINK_WORDS).fill_null(False)
    if nines.any() and (values.is_between(PLINK_MISSING - 1, PLINK_MISSING + 1) & ~nines).any():
        raise InputError(
            f"column {cells.name!r} has -9, PLINK's code for missing, and real values near it; "
            "write NA where it is missing, and -9.000001 where -9 is real"
        )
    for code, coded in (("-9", nines), (listing(text.filter(words).unique(maintain_order=True)), words)):
        if count := int(coded.sum()):
            notes.append(f"Took {code} for missing, as PLINK does, in {counted(count, 'row')} of {cells.name!r}.")
    if cells.dtype == pl.String and words.any() and (values.is_not_null() | words | text.is_null()).all():
        cells = values.alias(cells.name)  # only those words made it text
    return pl.select(pl.when(~(nines | words)).then(cells)).to_series().alias(cells.name)


def _take(cells: pl.Series, rows: Integers) -> pl.Series:
    """Some rows of a column, as numbers if only words in the other rows, such as units, made it text."""
    cells = frames.unnamed(cells)
    taken = cells.gather(rows)
    if cells.dtype != pl.String:
        return taken
    words = frames.without_markers(cells)
    is_word = words.is_not_null() & words.cast(pl.Float64, strict=False).is_null()
    return frames.numbers(taken) if is_word.any() and not is_word.gather(rows).any() else taken


def _has_families(table: pl.DataFrame, individuals: str) -> bool:
    families, own = (frames.unnamed(table.get_column(name)).cast(pl.String) for name in ("FID", individuals))
    return bool(((families != own) & (families != "0")).any())


def _mask(table: pl.DataFrame, condition: pl.Expr) -> Flags:
    try:
        return table.select(condition.fill_null(False)).to_series().to_numpy()
    except pl.exceptions.PolarsError as error:
        columns = ", ".join(f"{name} ({dtype})" for name, dtype in list(table.schema.items())[:8])
        raise InputError(f"the condition does not fit the columns {columns}: {str(error).splitlines()[0]}") from None
