"""Each row's id, place and alleles."""

import polars as pl

from hetreg.io.priors.columns import Roles
from hetreg.io.priors.headers import PAIR, PLACE, plain
from hetreg.io.priors.request import Request, naming
from hetreg.io.priors.values import NO_TEXT, require, text


def identified(rows: pl.DataFrame, roles: Roles, request: Request) -> pl.DataFrame:
    """id, aliases, chromosome, position, effect_allele and other_allele."""
    chromosome, position = place(roles)
    table = rows.with_columns(
        id=pl.coalesce(*map(text, roles.ids), NO_TEXT), chromosome=chromosome, position=position
    ).select("id", "chromosome", "position")
    if roles.position:
        is_read = table["position"].is_not_null() | rows.select(text(roles.position).is_null()).to_series()
        require(rows, roles.position, is_read, "a position", request, f"correct it, or give {naming('position', None)}")
    name, known = pl.col("id"), pl.when(pl.col("position") > 0).then("position")
    is_list = name.str.contains(r"^rs\d+\s*[,;]\s*rs\d")
    return table.hstack(_alleles(rows, roles, request)).with_columns(
        id=pl.when(is_list)
        .then(name.str.extract(r"^(rs\d+)"))
        .otherwise(name.fill_null(pl.concat_str("chromosome", known, separator=":"))),
        aliases=pl.when(is_list).then(name),
        position=known,
    )


def place(roles: Roles) -> tuple[pl.Expr, pl.Expr]:
    """The chromosome and position, from their own columns or else from cells such as 1:100."""
    chromosomes = [text(name).str.extract(PLACE, 1) for name in roles.places]
    positions = [text(name).str.extract(PLACE, 2) for name in roles.places]
    chromosome = text(roles.chromosome).str.strip_prefix("chrom_")  # as LDpred writes it
    chromosome = _whole(chromosome).cast(pl.String).fill_null(chromosome)
    if plain(roles.position or "") == "basepairlocation":  # GWAS-SSF, in which 25 is not PLINK's XY
        chromosome = chromosome.replace("25", "MT")
    position = text(roles.position).str.replace_all(r"[.,\s](\d{3})\b", "${1}")
    return pl.coalesce(chromosome, *chromosomes), _whole(pl.coalesce(position, *positions))


def _whole(cells: pl.Expr) -> pl.Expr:
    """R writes 100000 as 1e+05, and pandas writes 1 as 1.0 in a column with gaps."""
    return cells.cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)


def _alleles(rows: pl.DataFrame, roles: Roles, request: Request) -> pl.DataFrame:
    """A cell such as A/G starts with the allele that its column is named for; an id ends with the effect allele."""

    def both(name: str | None) -> tuple[pl.Expr, pl.Expr]:
        cell = text(name).str.to_uppercase()
        return cell.str.extract(PAIR, 1), cell.str.extract(PAIR, 2)

    def in_ids(group: int) -> pl.Expr:
        return pl.coalesce(*(text(name).str.extract(PAIR, group) for name in roles.pairs), NO_TEXT)

    def has_pairs(name: str | None) -> bool:
        return bool(rows.select(text(name).str.contains("[/,>]").any()).item())

    counted, others = text(roles.effect_allele), [text(name).str.to_uppercase() for name in roles.other_alleles]
    if roles.effect_allele and not others and has_pairs(roles.effect_allele):
        counted, others = pl.coalesce(both(roles.effect_allele)[0], counted), [both(roles.effect_allele)[1]]
    elif not roles.effect_allele and others and has_pairs(roles.other_alleles[0]):
        counted, others = both(roles.other_alleles[0])[1], [both(roles.other_alleles[0])[0]]
    elif not roles.effect_allele and roles.pairs and "effect_allele" not in request.columns:
        counted = pl.when(in_ids(2) == pl.coalesce(*others, NO_TEXT)).then(in_ids(1)).otherwise(in_ids(2))
        if roles.effects and request.wants_effects:
            request.notes.append(f"Effects are per copy of the last allele in {roles.pairs[0]!r}, as in ref:alt.")
    counted = counted.str.to_uppercase()
    others.append(pl.when(in_ids(1) == counted).then(in_ids(2)).when(in_ids(2) == counted).then(in_ids(1)))
    single = [pl.when((other != counted) & ~other.str.contains("[,/]")).then(other) for other in others]
    alleles = {"effect_allele": counted, "other_allele": pl.coalesce(single)}
    return rows.lazy().with_columns(**alleles).select(list(alleles)).collect()
