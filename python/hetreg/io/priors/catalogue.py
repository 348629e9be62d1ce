"""The GWAS Catalog's exports: its full download, and the table of associations on its site."""

import polars as pl

from hetreg.errors import listing
from hetreg.io.priors.columns import Roles
from hetreg.io.priors.headers import plain
from hetreg.io.priors.identity import place
from hetreg.io.priors.request import EFFECT_ROLES, Request, named
from hetreg.io.priors.values import NO_NUMBER, NO_TEXT, commonest, numbers, text

_DOWN, _UP = "decrease|lower|less|shorter", "increase|higher|more|taller"


def catalogue_rows(rows: pl.DataFrame, roles: Roles, request: Request) -> pl.DataFrame:
    """A row may name several SNPs, and a SNP's count is of the studies that report it."""
    if roles.traits and len(traits := commonest(rows, text(roles.traits[0]))) > 1:
        request.notes.append(
            f"They are of {len(traits):,} traits ({listing(traits, 3)}); {named('trait')} chooses among them."
        )
    risk = text(roles.risk_allele).str.replace_all("</?b>", "")
    names = pl.coalesce(*map(text, roles.ids), risk.str.replace_all(r"-\s*([ACGT]+|[ID?])(\s|[;,]|$)", "${2}"))
    ids = names.str.replace_all(r"\s+x\s+|[;,]|:(?:\s*)(rs)", " ${1}").str.extract_all(r"\S+")
    alone = ids.list.len() == 1
    allele = risk.str.to_uppercase().str.extract(r"-\s*([ACGT]+)$")
    chromosome, position = place(roles)
    rows = rows.with_columns(
        id=ids,
        aliases=NO_TEXT,
        chromosome=pl.when(alone).then(chromosome),
        position=pl.when(alone & (position > 0)).then(position),
        effect_allele=pl.when(alone).then(allele),
        other_allele=NO_TEXT,
        effect=pl.when(alone & allele.is_not_null()).then(_effects(rows, roles, request)),
        study=text(next(iter(roles.studies), None)),
    )
    return rows.explode("id").with_columns(count=pl.col("study").n_unique().over("id").cast(pl.Float64))


def _effects(rows: pl.DataFrame, roles: Roles, request: Request) -> pl.Expr:
    """Betas are unsigned, and words such as "kg decrease" give their unit and sign. An odds ratio has no such words."""
    if not request.wants_effects or not roles.effects:
        return NO_NUMBER
    size, words = _sizes(rows, roles, request)
    effect = pl.when(words.str.contains(_DOWN)).then(-size).when(words.str.contains(_UP)).then(size)
    effect = effect.when((words.str.strip_chars() == "") & (size > 0)).then(size.log())
    unit = words.str.replace(f"({_DOWN}|{_UP}).*", "").str.strip_chars().replace("", "odds ratio")
    sources = map(text, [*roles.traits[:1], *roles.studies[:1]])
    scale = pl.concat_str(unit, *sources, separator=", ", ignore_nulls=True)
    scales = commonest(rows, pl.when(size.is_not_null()).then(scale))
    if len(scales) > 1 and (request.use == "effects" or request.columns.keys() & set(EFFECT_ROLES)):
        raise request.fault(
            f"its effects are on different scales: {listing(scales)}; choose with {named('trait')} and {named('study')}"
        )
    if len(scales) > 1:
        request.notes.append(f"Their effects are on {len(scales):,} scales, so only their names are used.")
    return effect if len(scales) == 1 else NO_NUMBER


def _sizes(rows: pl.DataFrame, roles: Roles, request: Request) -> tuple[pl.Expr, pl.Expr]:
    """Each row's number, and the words that go with it: after the interval, or on the site after the beta."""
    if shared := next((name for name in roles.effects if plain(name) in ("ororbeta", "orbeta")), None):
        words = text(roles.interval).fill_null("").str.replace(r"^\s*(\[[^\]]*\]|\([^)]*\))", "").str.to_lowercase()
        return pl.lit(numbers(rows, shared, request)) if roles.interval else NO_NUMBER, words
    parts = r"^(\S+)\s*(.*)$"
    split = rows.with_columns(text(name).str.extract(parts, 1).alias(name) for name in roles.effects)
    # A beta without words has no known sign, and must not pass for a ratio.
    tails = [
        pl.when(text(name).is_not_null()).then(pl.lit(""))
        if is_ratio
        else text(name).str.extract(parts, 2).replace("", "unit")
        for name, is_ratio in roles.effects.items()
    ]
    return pl.coalesce(numbers(split, name, request) for name in roles.effects), pl.coalesce(tails).str.to_lowercase()
