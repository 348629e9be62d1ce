"""Which column of a prior's file plays which part, in the vocabularies of the programs that write them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hetreg.errors import InputError, listing, require_columns

# Names are compared in lower case and without punctuation. Earlier ones are preferred.
_VARIANT_IDS = "hmrsid rsid rsids rsnumber rs snp snps snpid markername markerid marker id variantid variant varid"
_FEATURE_IDS = "term feature variable predictor column name gene genes symbol genesymbol geneid protein probe"
_PLACES = (
    ("hmchr hmchrom", "hmpos"),
    ("chromosome chrom chr chrname chrid", "basepairlocation position pos bp chrposition chrpos genpos ps"),
)
_EFFECT_ALLELES = "effectallele ea testedallele codedallele riskallele a1 allele1 allele"
_OTHER_ALLELES = "otherallele noneffectallele nea oa noncodedallele omitted ax a2 allele2 allele0 a0 hminferotherallele"
_EFFECTS = "effectweight beta b effect effects effectsize estimate coef coefficient weight logor logodds"
_RATIOS = "or oddsratio hr hazardratio"
_P_VALUES = "p pvalue pval pvalues pboltlmm pboltlmminf pwald plrt pscore"
_LOG_P_VALUES = "neglog10pvalue neglog10p neglog10pval log10p pvaluemlog mlog10p mlogp logp lp"
_COUNTS = "count counts mentions publications papers articles citations studies nstudies npapers npublications"
_TRAITS = "diseasetrait mappedtrait trait phenotype"

_LIKE_EFFECT = re.compile(
    r"(?!.*(allele|freq|(\b|_)(se|sd|ci|p|type)(\b|_)))((beta|effect|weight)[\W_\d].*|.*[\W_]beta)"
)
_LIKE_P_VALUE = re.compile(r"(?!.*(het|hwe))(p[\W_]?(val|value)?[\W_].*|.*[\W_]p[\W_]?(val|value)?)")


def plain(name: str) -> str:
    """A header in lower case, without punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def is_known(name: str) -> bool:
    """Whether a word is a header that priors have."""
    known = (_VARIANT_IDS, _FEATURE_IDS, _EFFECTS, _P_VALUES, _COUNTS, *_PLACES[1])
    return plain(name) in " ".join(known).split()


class Header:
    """A file's column names, looked up by their plain forms."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._by_plain = {plain(name): name for name in reversed(names)}

    def all(self, words: str) -> list[str]:
        return [self._by_plain[word] for word in words.split() if word in self._by_plain]

    def first(self, words: str) -> str | None:
        return next(iter(self.all(words)), None)

    def like(self, pattern: re.Pattern[str]) -> list[str]:
        return [name for name in self.names if pattern.fullmatch(name.casefold())]


@dataclass(frozen=True)
class Roles:
    """The columns that a prior is read from. None where the file has none."""

    ids: list[str]
    """In order of preference; the first that has a value names the row."""
    chromosome: str | None
    position: str | None
    effect_allele: str | None
    other_alleles: list[str]
    """The first that differs from the effect allele is the other allele."""
    effects: list[str]
    """Candidates, of which only one may hold values."""
    p_value: str | None
    z_score: str | None
    """Only if there is no p-value."""
    count: str | None
    test: str | None
    traits: list[str]
    study: str | None
    risk_allele: str | None
    """The GWAS Catalog's "rs123-A", which marks a file as one of its exports."""
    interval: str | None
    flags: list[str]
    """The PGS Catalog's marks of weights that are not additive."""

    def columns(self) -> list[str]:
        named = (value if isinstance(value, list) else [value] for value in vars(self).values())
        return list(dict.fromkeys(name for names in named for name in names if name))


def is_ratio(name: str) -> bool:
    """Whether a column holds odds or hazard ratios, and not their logs."""
    words = re.split(r"[\W_]+", name.casefold())
    is_named = plain(name).removeprefix("hm") in _RATIOS.split() or not set(words).isdisjoint(_RATIOS.split())
    return is_named and not {"log", "ln", "beta"}.intersection(words)


def is_log_p(name: str) -> bool:
    """Whether a column holds logarithms of p-values, of either sign."""
    return plain(name) in _LOG_P_VALUES.split() or "log10" in plain(name)


def find_roles(names: Sequence[str], path: Path, effect: str | None, p_value: str | None) -> Roles:
    """The roles of a header's columns. `effect` and `p_value` are the user's choices."""
    require_columns([name for name in (effect, p_value) if name], names, str(path))
    header = Header(names)
    places = [(header.first(chromosomes), header.first(positions)) for chromosomes, positions in _PLACES]
    chromosome, position = next((place for place in places if all(place)), (None, None))
    effect_allele, other_alleles, effects = _alleles_and_effects(header, effect)
    risk_allele = header.first("strongestsnpriskallele")
    p_value = p_value or header.first(f"{_P_VALUES} {_LOG_P_VALUES}") or _only_p_value(header, path)
    return Roles(
        ids=header.all(_VARIANT_IDS) or ([] if position else header.all(_FEATURE_IDS)[:1]),
        chromosome=chromosome,
        position=position,
        effect_allele=effect_allele,
        other_alleles=other_alleles,
        effects=header.all("ororbeta orbeta") if risk_allele else effects,
        p_value=p_value,
        z_score=None if p_value else header.first("z zscore zstat"),
        count=header.first(_COUNTS),
        test=header.first("test") if effect_allele else None,
        traits=header.all(_TRAITS),
        study=header.first("pubmedid study"),
        risk_allele=risk_allele,
        interval=header.first("95citext"),
        flags=header.all("isdominant isrecessive ishaplotype isdiplotype isinteraction dosage1weight"),
    )


def _alleles_and_effects(header: Header, chosen: str | None) -> tuple[str | None, list[str], list[str]]:
    # The GWAS Catalog's harmonised columns may be turned round, so they are never mixed with the submitted ones.
    if (harmonised := header.first("hmeffectallele")) and (chosen is None or plain(chosen).startswith("hm")):
        return harmonised, header.all("hmotherallele"), [chosen] if chosen else header.all("hmbeta hmoddsratio")
    # A scoring file's OR and HR columns only report what its weights were made from.
    effects = header.all("effectweight") or header.all(f"{_EFFECTS} {_RATIOS}") or header.like(_LIKE_EFFECT)
    if header.first("zscore"):  # METAL's weight is then a sample size
        effects = [name for name in effects if plain(name) != "weight"]
    effects = [chosen] if chosen else effects
    if header.first("afallele2 acallele2"):  # SAIGE counts its second allele
        return header.first("allele2"), header.all("allele1"), effects
    others = header.all(f"{_OTHER_ALLELES} ref referenceallele alt alt1")
    return header.first(f"{_EFFECT_ALLELES} alt"), others, effects


def _only_p_value(header: Header, path: Path) -> str | None:
    found = header.like(_LIKE_P_VALUE)
    if len(found) > 1:
        raise InputError(f"{path} has the p-value columns {listing(found)}; choose one with read_prior's p_value=")
    return next(iter(found), None)
