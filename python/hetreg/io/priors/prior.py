"""Prior knowledge from a file: lists, effect tables, association results and polygenic scores."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Literal

import polars as pl

from hetreg._util.files import PathLike
from hetreg.errors import InputError, counted, require_choice
from hetreg.io.priors.matching import PriorMatch, match_names, match_variants
from hetreg.io.priors.request import Request, chosen_columns, named
from hetreg.io.priors.rows import read_rows
from hetreg.io.tables import reading
from hetreg.io.text.missing import MissingValues, words_and_codes
from hetreg.io.text.source import existing_file

__all__ = ["Prior", "PriorMatch", "read_prior"]


@dataclass(repr=False, eq=False)
class Prior:
    """Variables that earlier work points to, and perhaps their effects. Made by `read_prior`."""

    table: pl.DataFrame
    """One row a variable, smallest p first: id, chromosome, position, effect_allele, other_allele, effect,
    p_value, neg_log10_p, count and aliases (the cell, where it lists several ids). What the file lacks is null."""
    use: str = "auto"
    clump: float | None = 0.2
    notes: list[str] = field(default_factory=list)
    """What the file held, and what was left out."""

    @property
    def names(self) -> list[str]:
        """The ids. A variant without one is named chromosome:position."""
        return self.table["id"].to_list()

    @property
    def has_effects(self) -> bool:
        """Whether the file gave signed effects."""
        return self.table["effect"].count() > 0

    @property
    def has_p_values(self) -> bool:
        return self.table["p_value"].count() > 0

    def __len__(self) -> int:
        return self.table.height

    def __repr__(self) -> str:
        return f"<Prior of {counted(len(self), 'variable')}{' with effects' * self.has_effects}>"

    def match(self, variants: Sequence[str] | pl.DataFrame, *, signed: bool) -> PriorMatch:
        """Find the prior's variables among column names, or among variants.

        `variants` as a frame has chromosome, id, position (0 if unknown), allele1 (the counted one) and allele2.
        With `signed`, effects are turned to the counted allele, and variants whose sign is in doubt are left out.
        If only one of the prior and the data names alleles, no sign can be checked: the match then has no effects,
        unless `use` is "effects", which takes them as they stand.
        """
        signed, trusted = signed and self.has_effects, self.use == "effects"
        if isinstance(variants, pl.DataFrame):
            return match_variants(self.table, variants, signed, trusted)
        return match_names(self.table, variants, signed, trusted)


def read_prior(
    path: PathLike,
    *,
    p_threshold: float | None = None,
    columns: Mapping[str, str | None] | None = None,
    effect: str | None = None,
    p_value: str | None = None,
    min_count: float | None = None,
    trait: str | Iterable[str] | None = None,
    study: str | int | None = None,
    use: Literal["auto", "variables", "effects"] = "auto",
    clump: float | None = 0.2,
    decimal: str | None = None,
    sheet: str | None = None,
    missing_values: MissingValues = (),
) -> Prior:
    """Read a list of ids, a table of effects or of literature counts, PLINK or other GWAS results, a GWAS Catalog
    export or a PGS Catalog scoring file. Odds and hazard ratios become their logarithms.

    Parameters
    ----------
    p_threshold
        Keep p-values below this; 1 keeps all. By default 5e-8, if the file has p-values.
    columns
        The column for any role that its header does not show, as in {"effect_allele": "A2"}, or None for no column.
        The roles are id, chromosome, position, effect_allele, other_allele, effect, odds_ratio, p_value, neg_log10_p,
        ln_p, z_score, count, trait, study and test.
    effect, p_value
        Short for those two entries of `columns`.
    min_count
        Keep variables that at least this many publications report: a `count` column, or the studies in a GWAS
        Catalog export. By default, any.
    trait, study
        Keep the rows of these traits, or of the study with this PubMed id or accession.
    use
        "variables" takes only the names; "effects" requires effects; "auto" reads effects if there are any.
    clump
        In a fit, keep only the strongest of variants whose r² exceeds this; None keeps all. It needs p-values.
    decimal, sheet, missing_values
        As in `read_table`.
    """
    require_choice("use", use, ("auto", "variables", "effects"))
    for name, value in ("p_threshold", p_threshold), ("clump", clump):
        if value is not None and not (isinstance(value, Real) and 0 < float(value) <= 1):
            raise InputError(f"{named(name).rstrip('=')} must be a number above 0 and at most 1, not {value!r}")
    request = Request(
        existing_file(path),
        p_threshold,
        chosen_columns(columns, effect=effect, p_value=p_value),
        min_count,
        [trait] if isinstance(trait, str) else list(trait or ()),
        None if study is None else str(study),
        use,
        decimal,
        sheet,
        *words_and_codes(missing_values),
    )
    with reading(request.path):
        prior = Prior(read_rows(request), use, clump, request.notes)
    if use == "effects" and not prior.has_effects:
        raise request.fault(f"{named('use', use)} needs a column of effects; name it with {named('effect')}")
    return prior
