"""Finding variants among other variants, and telling which way round their alleles are.

Both sides are frames with id, chromosome, position, allele1 (the counted one) and allele2. Any of these may be unknown.
"""

from dataclasses import dataclass

import polars as pl

from hetreg.data.chromosomes import HUMAN_LETTERS, chromosome_code

UNKNOWN = ["0", "."]
"""How PLINK writes an allele that no sample has. It writes a missing id as "." too."""

_COMPOUND = "^(R[Ss][0-9]|rs[0-9]+[,;:_ ])"
_COMPLEMENT = {"A": "T", "T": "A", "C": "G", "G": "C"}
_PSEUDOAUTOSOMAL = ("XY", "PAR1", "PAR2")


@dataclass(frozen=True)
class Pairing:
    pairs: pl.DataFrame
    """See `best_pairs`."""
    other_build: bool
    """Ids match and most of their positions do not, so positions were not used."""


def pair_variants(wanted: pl.DataFrame, variants: pl.DataFrame) -> Pairing:
    """Each wanted variant's counterpart: by id, else by chromosome and position.

    An id also stands for the rs numbers within it, as do the wanted variants' `aliases`, if they have any.
    """
    spellings = chromosome_spellings(wanted, variants)
    ours, candidates = _comparable(wanted.with_row_index("row"), spellings), variants.with_row_index("column")
    if 10 * wanted.height < variants.height:  # most of a genome need not be spelled out for a few variants
        few, ids = _keyed(ours).collect(), pl.col("id").cast(pl.String)
        is_near = pl.col("position").is_in(few["position"].implode())
        candidates = candidates.filter(ids.is_in(few["key"].implode()) | is_near | ids.str.contains(_COMPOUND))
    theirs = _comparable(candidates, spellings)
    pairs = _keyed(ours).join(_keyed(theirs), on="key", suffix="_found").with_columns(by_position=False).collect()
    in_place = (pl.col("position") == pl.col("position_found")) & (pl.col("chromosome") == pl.col("chromosome_found"))
    agreeing, placed = (pl.col("row").filter(test).n_unique() for test in (in_place, in_place.is_not_null()))
    other_build = pairs.select(2 * agreeing < placed).item()
    pairs = _oriented(pairs)
    settled = pairs.filter(~pl.col("differs") & ~pl.col("flipped")).select("row")
    if not other_build and settled["row"].n_unique() < wanted.height:
        rest = ours.join(settled.lazy(), on="row", how="anti")
        near = rest.join(theirs, on=["chromosome", "position"], suffix="_found", coalesce=False)
        pairs = pl.concat([pairs, _oriented(near.with_columns(by_position=True).collect())], how="diagonal")
    # Among copies of an id, the one at the same position and then with the same name is meant.
    return Pairing(_best(pairs, "by_position", ~in_place, pl.col("name") != pl.col("name_found")), other_build)


def best_pairs(candidates: pl.DataFrame, preference: str) -> pl.DataFrame:
    """For each `row`, the `column` whose alleles fit best, and among equals that with the lowest `preference`.

    `candidates` also has `by_position`, and the alleles of both sides, the column's ending in `_found`. The result has:

    - `sign`: 1 if both count the same allele, -1 if they count different ones, null if that cannot be told;
    - `flipped`: the alleles fit only on the other strand;
    - `ambiguous`: they are A/T or C/G, so the strand cannot be told;
    - `differs`: both sides name alleles, and they do not fit.
    """
    return _best(_oriented(candidates), preference)


def chromosome_spellings(*tables: pl.DataFrame) -> dict[str, str]:
    """One name for each way in which the tables write a chromosome, with all of X as X."""
    return {name: "X" if code in _PSEUDOAUTOSOMAL else code for name, code in plink_chromosomes(*tables).items()}


def plink_chromosomes(*tables: pl.DataFrame) -> dict[str, str]:
    """PLINK 2's name for each way in which the tables write a chromosome. 23 is X, unless there are more than 26."""
    written = pl.concat([table["chromosome"].cast(pl.String).unique() for table in tables]).drop_nulls().unique()
    codes = written.to_frame().select(chromosome_code(pl.first())).to_series()
    has_more = (codes.cast(pl.Int64, strict=False) > 26).any()
    return dict(zip(written, codes if has_more else codes.replace(HUMAN_LETTERS), strict=True))


def chromosome_in(spellings: dict[str, str]) -> pl.Expr:
    return pl.col("chromosome").cast(pl.String).replace(spellings)


def _comparable(table: pl.DataFrame, spellings: dict[str, str]) -> pl.LazyFrame:
    """The first column, and the others in one spelling with null for unknown."""

    def known(text: pl.Expr) -> pl.Expr:
        return pl.when(~text.is_in(UNKNOWN)).then(text)

    ids, position = pl.col("id").cast(pl.String), pl.col("position").cast(pl.Int64)
    return table.lazy().select(
        pl.first(),
        *(known(pl.col(name).cast(pl.String).str.to_uppercase()) for name in ("allele1", "allele2")),
        key=pl.when(ids != ".").then(ids),
        name="name" if "name" in table.columns else ids,
        aliases=pl.coalesce("aliases", ids) if "aliases" in table.columns else ids,
        chromosome=chromosome_in(spellings),
        position=pl.when(position > 0).then(position),
    )


def _keyed(table: pl.LazyFrame) -> pl.LazyFrame:
    """The rows, and again for each rs number in an id such as "rs1;rs2", "rs1:100:G:A" or "RS1"."""
    aliases = pl.col("aliases")
    compound = table.filter(aliases.str.contains(_COMPOUND))
    numbers = compound.with_columns(key=aliases.str.to_lowercase().str.extract_all("rs[0-9]+")).explode("key")
    return pl.concat([table, numbers]).drop("aliases")


def _oriented(pairs: pl.DataFrame) -> pl.DataFrame:
    ours, theirs = (pl.col("allele1"), pl.col("allele2")), (pl.col("allele1_found"), pl.col("allele2_found"))
    opposite = pl.col("complement1"), pl.col("complement2")

    def agree(first: pl.Expr, second: pl.Expr) -> pl.Expr:
        # An unknown allele contradicts nothing, but one must be known to be the same.
        return pl.coalesce((first == theirs[0]) & (second == theirs[1]), first == theirs[0], second == theirs[1], False)

    def sign(alleles: tuple[pl.Expr, pl.Expr]) -> pl.Expr:
        return pl.when(agree(*alleles)).then(1.0).when(agree(*alleles[::-1])).then(-1.0)

    def complement(allele: pl.Expr) -> pl.Expr:
        return allele.replace_strict(_COMPLEMENT, default=None, return_dtype=pl.String)

    # Without the other allele, the opposite strand cannot be told from a third allele.
    turned = pl.when(opposite[0].is_not_null() & opposite[1].is_not_null()).then(sign(opposite))
    comparable = pl.coalesce(ours).is_not_null() & pl.coalesce(theirs).is_not_null()
    return (
        pairs.lazy()
        .with_columns(complement1=complement(ours[0]), complement2=complement(ours[1]), direct=sign(ours))
        .with_columns(sign=pl.coalesce("direct", turned))
        .with_columns(
            flipped=pl.col("direct").is_null() & pl.col("sign").is_not_null(),
            ambiguous=comparable & pl.coalesce(complement(theirs[0]) == theirs[1], opposite[0] == ours[1], False),
            differs=comparable & pl.col("sign").is_null(),
        )
        .collect()
    )


def _best(pairs: pl.DataFrame, *preferences: str | pl.Expr) -> pl.DataFrame:
    if pairs["row"].n_unique() < pairs.height:
        # AT/A and A/AT at one place may be a deletion and an insertion, so the same order is preferred.
        ranked = pairs.sort("row", "differs", "flipped", *preferences, -pl.col("sign"), "column", nulls_last=True)
        pairs = ranked.filter(pl.col("row").is_first_distinct())
    return pairs.select("row", "column", "by_position", "sign", "flipped", "ambiguous", "differs").sort("row")
