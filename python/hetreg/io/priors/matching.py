"""Finding a prior's variables in the data, and accounting for those that are not there."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from hetreg._util.arrays import Floats, Integers
from hetreg.data.genotypes import chromosome_code
from hetreg.errors import InputError, counted, listing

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

_COMPLEMENT = {"A": "T", "T": "A", "C": "G", "G": "C"}
_PLINK_CHROMOSOMES = {"23": "X", "24": "Y", "25": "X", "XY": "X", "PAR1": "X", "PAR2": "X", "26": "MT"}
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
    rows, name, exported = prior.with_row_index("row"), pl.col("name"), r"^(.+)_([ACGT]+)(?:\(/([ACGT]+)\))?$"
    bare = data.with_columns(allele1=pl.lit(None, pl.String), allele2=pl.lit(None, pl.String))
    folded = bare.with_columns(key=name.str.to_lowercase()).filter(pl.col("key").is_unique())
    dosages = data.with_columns(
        allele1=name.str.extract(exported, 2), allele2=name.str.extract(exported, 3), key=name.str.extract(exported, 1)
    ).filter(pl.col("key").str.contains(r"^rs\d|\d:\d") | (prior["effect_allele"].count() > 0))
    candidates = [
        rows.join(table, left_on=key, right_on="key", coalesce=False).with_columns(route=pl.lit(route))
        for route, (table, key) in enumerate(
            [
                (bare.with_columns(key=name), pl.col("id")),
                (folded, pl.col("id").str.to_lowercase()),
                (dosages, pl.col("id")),
            ]
        )
    ]
    pairs = pl.concat(candidates).with_columns(how=pl.lit(BY_ID))
    match = _settle(prior, pairs, signed, trusted, [])
    _require_some(match, prior, data["name"])
    return match


def match_variants(prior: pl.DataFrame, variants: pl.DataFrame, signed: bool, trusted: bool) -> PriorMatch:
    """Match by id, else by chromosome and position."""
    rows = prior.with_row_index("row").with_columns(
        key=pl.col("id").str.replace("^(?i:rs)([0-9]+)$", "rs${1}"), chromosome=_chromosome()
    )
    data = variants.lazy().with_row_index("column")

    def among(wanted: pl.Expr) -> pl.DataFrame:
        alleles = pl.col("allele1", "allele2").cast(pl.String).str.to_uppercase()
        return data.filter(wanted).select("column", alleles, key="id", on=_chromosome(), at="position").collect()

    by_id = rows.join(among(pl.col("id").is_in(rows["key"].implode())), on="key")
    placed = by_id.filter(pl.col("position").is_not_null(), pl.col("at") > 0)
    agrees = ((pl.col("position") == pl.col("at")) & (pl.col("chromosome") == pl.col("on"))).any()
    agreement = placed.group_by("row").agg(agrees=agrees)["agrees"]
    other_build = agreement.sum() < len(agreement) / 2
    pairs = [by_id.with_columns(route=0, how=pl.lit(BY_ID))]
    if rows["position"].count() and not other_build:
        near = among(pl.col("position").is_in(rows["position"].drop_nulls().implode())).drop("key")
        by_place = rows.join(near, left_on=["chromosome", "position"], right_on=["on", "at"], coalesce=False)
        pairs.append(by_place.with_columns(route=1, how=pl.lit(BY_POSITION)))
    match = _settle(prior, pl.concat(pairs, how="diagonal"), signed, trusted, [_OTHER_BUILD] * other_build)
    _require_some(match, prior, variants["id"])
    if BY_ID not in match.counts and len(match.columns) < min(
        PLAIN_SHARE * len(prior), TIMES_CHANCE * _by_chance(rows, data)
    ):
        raise InputError(
            f"{match.describe()} So few positions would match by chance, and no id does: "
            "the prior may be of another genome build; use one of the data's build"
        )
    return match


def _chromosome() -> pl.Expr:
    return chromosome_code(pl.col("chromosome")).replace(_PLINK_CHROMOSOMES)


def _by_chance(prior: pl.DataFrame, data: pl.LazyFrame) -> float:
    """How many of the prior's positions would hit a variant if they were unrelated to the data's."""
    at = pl.col("position")
    spans = data.filter(at > 0).group_by("chromosome").agg(low=at.min(), high=at.max(), variants=pl.len()).collect()
    inside = prior.join(spans.with_columns(_chromosome()), on="chromosome").filter(at.is_between("low", "high"))
    return float(inside.select((pl.col("variants") / (pl.col("high") - pl.col("low") + 1)).sum()).item())


def _oriented(pairs: pl.DataFrame) -> pl.DataFrame:
    """Adds `sign` (null if the alleles differ, or one side names none), `flipped` and `ambiguous`."""
    ours, second = pl.col("allele1"), pl.col("allele2")

    def sign(effect: pl.Expr, other: pl.Expr) -> pl.Expr:
        same = (effect == ours) & (other == second).fill_null(True)
        swapped = (
            pl.when(second.is_null())
            .then(other == ours)
            .otherwise((effect == second) & (other == ours).fill_null(True))
        )
        return pl.when(same).then(1.0).when(swapped).then(-1.0)

    def complement(allele: pl.Expr) -> pl.Expr:
        return allele.replace_strict(_COMPLEMENT, default=None, return_dtype=pl.String)

    effect, other = pl.col("effect_allele"), pl.col("other_allele")
    direct = sign(effect, other)
    # Without the other allele, the opposite strand cannot be told from a third allele.
    opposite = pl.when(complement(other).is_not_null()).then(sign(complement(effect), complement(other)))
    return pairs.with_columns(
        sign=pl.coalesce(direct, opposite),
        flipped=direct.is_null() & opposite.is_not_null(),
        ambiguous=pl.coalesce(complement(ours) == second, complement(effect) == other, False),
        comparable=effect.is_not_null() & ours.is_not_null(),
    )


def _settle(prior: pl.DataFrame, pairs: pl.DataFrame, signed: bool, trusted: bool, notes: list[str]) -> PriorMatch:
    """Choose among each row's candidate columns, and count the outcomes."""
    pairs, sign, outcome = _oriented(pairs), pl.col("sign"), pl.col("outcome")
    one_sided = (pl.col("effect_allele").is_null() != pl.col("allele1").is_null()).any()
    if signed and not pairs["comparable"].any() and pairs.select(one_sided).item() and not trusted:
        signed = False
        notes = [*notes, "Its effects are not used, as the prior and the data do not both name the counted allele."]
    differs = pl.col("comparable") & sign.is_null()
    judged = pl.when(differs & (signed | (pl.col("how") == BY_POSITION))).then(pl.lit(OTHER_ALLELES))
    unoriented = ~pl.col("comparable") & pl.col("comparable").any() & (not trusted)
    best = (
        pairs.with_columns(
            outcome=judged.when((pl.col("effect").is_null() | unoriented) & signed)
            .then(pl.lit(NO_EFFECT))
            .when(pl.col("ambiguous") & pl.col("comparable") & signed)
            .then(pl.lit(AMBIGUOUS))
            .otherwise("how")
        )
        .sort("row", differs, "flipped", "route", "column")
        .unique("row", keep="first", maintain_order=True)
    )
    is_used = outcome.is_in([BY_ID, BY_POSITION])
    used = best.filter(is_used).unique("column", keep="first", maintain_order=True)
    counts = {how: int((used["how"] == how).sum()) for how in (BY_ID, BY_POSITION)}
    counts |= {SWAPPED: int((used["sign"] < 0).sum()), FLIPPED: int(used["flipped"].sum())}
    counts[ABSENT] = prior.height - best.height
    counts |= {miss: int((best["outcome"] == miss).sum()) for miss in (OTHER_ALLELES, AMBIGUOUS, NO_EFFECT)}
    counts[REPEATED] = best.filter(is_used).height - used.height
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
        remedy = "Check the genome build and how alleles are coded, or pass use='variables' to take only the names"
    raise InputError(f"the prior matches too little. {match.describe()} {remedy}")
