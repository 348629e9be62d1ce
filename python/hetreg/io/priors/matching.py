"""Finding a prior's variables in the data, and accounting for those that are not there."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from hetreg._util.arrays import Floats, Integers
from hetreg.data import alleles
from hetreg.errors import InputError, counted, listing
from hetreg.io.priors.request import names_only

BY_ID, BY_POSITION = "matched by id", "matched by position"
SWAPPED, FLIPPED = "with alleles swapped", "on the other strand"
ABSENT, OTHER_ALLELES, AMBIGUOUS = "not in the data", "with other alleles", "strand-ambiguous"
NO_EFFECT, REPEATED = "without an effect", "matching a column twice"
_MISSES = (ABSENT, OTHER_ALLELES, AMBIGUOUS, NO_EFFECT, REPEATED)

FEWEST_TO_JUDGE = 5
"""With fewer variants found, it says little that most have other alleles."""
TIMES_CHANCE = 3
"""Matches by position alone must be this many times as common as between unrelated builds."""
PLAIN_SHARE = 0.2
"""No real panel is so dense that this share of a prior lands on it by chance."""

_OTHER_BUILD = "Ids match but positions do not, so the prior is of another genome build; only ids were used."


@dataclass(frozen=True)
class PriorMatch:
    """The prior's variables that the data hold, smallest p first."""

    columns: Integers
    """Distinct positions in the data."""
    effects: Floats | None
    """Per copy of the counted allele."""
    p_values: Floats | None
    counts: dict[str, int]
    """Outcomes that occurred. The swapped and those on the other strand are also among the matched."""
    notes: list[str] = field(default_factory=list)

    def describe(self) -> str:
        """The counts as a sentence."""
        total = sum(count for outcome, count in self.counts.items() if outcome not in (SWAPPED, FLIPPED))
        used, missed = (
            ", ".join(f"{count:,} {outcome}" for outcome, count in self.counts.items() if (outcome in _MISSES) == side)
            for side in (False, True)
        )
        account = f"Found {len(self.columns):,} of the prior's {counted(total, 'variable')}"
        return " ".join(
            [account + f" ({used})" * bool(used) + f"; left out {missed}" * bool(missed) + ".", *self.notes]
        )


def match_names(prior: pl.DataFrame, names: Sequence[str], signed: bool, trusted: bool) -> PriorMatch:
    """Match to column names: exactly, else ignoring case, else to PLINK's exported `rs123_A` or `rs123_A(/G)`."""
    data = pl.DataFrame({"name": [str(name) for name in names]}, {"name": pl.String}).with_row_index("column")
    name, exported = pl.col("name"), r"^(.+)_([ACGT]+)(?:\(/([ACGT]+)\))?$"
    dosages = data.with_columns(
        key=name.str.extract(exported, 1),
        allele1_found=name.str.extract(exported, 2),
        allele2_found=name.str.extract(exported, 3),
    ).filter(pl.col("key").str.contains(r"^rs\d|\d:\d") | (prior["effect_allele"].count() > 0))
    folded = data.with_columns(key=name.str.to_lowercase()).filter(pl.col("key").is_unique())
    rows = _as_variants(prior).with_row_index("row")
    aliases = rows.with_columns(id=pl.col("aliases").str.extract_all(r"rs\d+")).explode("id")
    rows, ids = pl.concat([rows, aliases.drop_nulls("id")]), pl.col("id")
    routes = [(data.with_columns(key=name), ids), (folded, ids.str.to_lowercase()), (dosages, ids)]
    candidates = [
        rows.join(table, left_on=key, right_on="key", coalesce=False).with_columns(route=route, by_position=False)
        for route, (table, key) in enumerate(routes)
    ]
    pairs = alleles.best_pairs(pl.concat(candidates, how="diagonal"), "route")
    names_alleles = pairs["column"].is_in(dosages["column"].implode()).any()
    match = _settle(prior, pairs, names_alleles, signed, trusted, [])
    _require_some(match, prior, data["name"])
    return match


def match_variants(prior: pl.DataFrame, variants: pl.DataFrame, signed: bool, trusted: bool) -> PriorMatch:
    """Match by id, else by chromosome and position."""
    pairing = alleles.pair_variants(_as_variants(prior), variants)
    match = _settle(prior, pairing.pairs, True, signed, trusted, [_OTHER_BUILD] * pairing.other_build)
    _require_some(match, prior, variants["id"])
    if BY_ID not in match.counts and len(match.columns) < min(
        PLAIN_SHARE * len(prior), TIMES_CHANCE * _by_chance(prior, variants)
    ):
        raise InputError(
            f"{match.describe()} So few positions would match by chance, and no id does: "
            "the prior may be of another genome build; use one of the data's build"
        )
    return match


def _as_variants(prior: pl.DataFrame) -> pl.DataFrame:
    return prior.select("id", "aliases", "chromosome", "position", allele1="effect_allele", allele2="other_allele")


def _by_chance(prior: pl.DataFrame, variants: pl.DataFrame) -> float:
    """How many of the prior's positions would hit a variant if they were unrelated to the data's."""
    at, chromosome = pl.col("position"), alleles.chromosome_in(alleles.chromosome_spellings(prior, variants))
    spans = variants.filter(at > 0).group_by(chromosome).agg(low=at.min(), high=at.max(), variants=pl.len())
    inside = prior.with_columns(chromosome).join(spans, on="chromosome").filter(at.is_between("low", "high"))
    return float(inside.select((pl.col("variants") / (pl.col("high") - pl.col("low") + 1)).sum()).item())


def _settle(
    prior: pl.DataFrame, pairs: pl.DataFrame, data_name_alleles: bool, signed: bool, trusted: bool, notes: list[str]
) -> PriorMatch:
    """Choose the pairs to use, and count the outcomes."""
    pairs = pairs.hstack(prior.select("effect_allele", "effect", "p_value")[pairs["row"]])
    comparable, outcome = pl.col("sign").is_not_null() | pl.col("differs"), pl.col("outcome")
    any_comparable = pairs.select(comparable.any()).item()
    one_sided = pairs.height and not any_comparable and (data_name_alleles or pairs["effect_allele"].count())
    if signed and one_sided and not trusted:
        signed = False
        notes = [*notes, "Its effects are not used, as the prior and the data do not both name the counted allele."]
    unoriented = ~comparable & (any_comparable and not trusted)
    pairs = pairs.with_columns(
        outcome=pl.when(pl.col("differs") & (pl.col("by_position") | signed))
        .then(pl.lit(OTHER_ALLELES))
        .when((pl.col("effect").is_null() | unoriented) & signed)
        .then(pl.lit(NO_EFFECT))
        .when(pl.col("ambiguous") & signed)
        .then(pl.lit(AMBIGUOUS))
        .when("by_position")
        .then(pl.lit(BY_POSITION))
        .otherwise(pl.lit(BY_ID))
    )
    usable = pairs.filter(outcome.is_in([BY_ID, BY_POSITION]))
    used = usable.filter(pl.col("column").is_first_distinct())
    if signed and data_name_alleles and (unchecked := used["sign"].null_count()):
        notes = [
            *notes,
            f"No allele confirms the sign of {counted(unchecked, 'effect')}, taken on trust.",
        ]
    counts = {how: int((used["outcome"] == how).sum()) for how in (BY_ID, BY_POSITION)}
    counts |= {SWAPPED: int((used["sign"] < 0).sum()), FLIPPED: int(used["flipped"].sum())}
    counts[ABSENT] = prior.height - pairs.height
    counts |= {miss: int((pairs["outcome"] == miss).sum()) for miss in (OTHER_ALLELES, AMBIGUOUS, NO_EFFECT)}
    counts[REPEATED] = usable.height - used.height
    return PriorMatch(
        used["column"].cast(pl.Int64).to_numpy(),
        (used["effect"] * used["sign"].fill_null(1.0)).to_numpy() if signed else None,
        used["p_value"].to_numpy() if prior["p_value"].count() else None,
        {name: count for name, count in counts.items() if count},
        notes,
    )


def _require_some(match: PriorMatch, prior: pl.DataFrame, names: pl.Series) -> None:
    """A small share is ordinary: a chip holds few of a genome's hits. A share of wrong alleles is not."""
    wrong = match.counts.get(OTHER_ALLELES, 0)
    if len(match.columns) and wrong < max(FEWEST_TO_JUDGE, len(match.columns) + match.counts.get(AMBIGUOUS, 0)):
        return
    if set(match.counts) == {ABSENT}:
        remedy = f"The prior names {listing(prior['id'].head(3))} and the data {listing(names.head(3))}"
        remedy += "; check that both have one kind of id or one genome build" if prior["position"].count() else ""
    else:
        remedy = f"Check the genome build and how alleles are coded, or {names_only()}"
    raise InputError(f"the prior matches too little. {match.describe()} {remedy}")
