"""What a column's name and first cells show it to be, in the vocabularies of the programs that write priors."""

import re
from collections.abc import Collection
from functools import cache
from itertools import combinations, product

import polars as pl

from hetreg.io.priors.values import as_number, text
from hetreg.serving import frames

# Names are compared in lower case and without punctuation. Earlier ones are preferred.
VARIANT_IDS = "hmrsid rsid rsids rsnumber rs snp snps snpid markername markerid marker id variantid variant varid sid"
FEATURE_IDS = "term feature variable predictor column name gene genes symbol genesymbol geneid protein probe"
CHROMOSOMES = "chromosome chrom chr chrname chrid contig"
POSITIONS = "basepairlocation position pos bp chrposition chrpos bppos genpos ps"
EFFECT_ALLELES = "effectallele ea testedallele testallele codedallele riskallele a1 allele1 nt1 alleleb eaoa eanea"
OTHER_ALLELES = "otherallele noneffectallele nea oa noncodedallele omitted ax a2 allele2 allele0 a0 nt2 allelea"
ALTERNATES = "alt alternate alternative"
REFERENCES = "ref reference"
LOG_RATIOS = "logor lnor logodds logoddsratio loghr lnhr"
SLOPES = f"effectweight beta b effect effects effectsize effsize estimate coef coefficient slope weight {LOG_RATIOS}"
RATIOS = "or oddsratio orvalue hr hazardratio"
P_VALUES = "p pvalue pval pvalues pvals pboltlmm pboltlmminf pwald plrt pscore"
_P, _SIGNS, _LOGS = ("p", "pval", "pvalue"), ("neg", "minus", "m", "n", ""), ("log10", "log", "ln")
LOG_P_VALUES = " ".join(
    map("".join, [*product(_SIGNS, _LOGS, _P), *product(_P, ("mlog", "mlog10", "log10", "neglog10")), "lp"])
)
Z_SCORES = "z zscore zstat ez"
COUNTS = "count counts mentions publications papers articles citations studies nstudies npapers npublications"

NUMBER = r"^\W{0,3}\d[-+−\d.,eE]*($|[\s%*])"
"""Also one with a unit or a mark, so that its column is refused by that cell and not passed over."""
WHOLE = r"^\d+([.,\s]\d{3})*(\.0)?$|^\d(\.\d+)?[eE]\+\d+$"
CHROMOSOME = r"^(?i:(chr(om_)?)?(\d{1,2}(\.0)?|X|Y|XY|MT?))$"
PLACE = r"^(?i:chr)?(\d{1,2}|X|Y|XY|MT?)[:_-](\d+)(?:$|[:_,;\s-])"
"""The start of an id such as 1:100:G:A."""
PAIR = r"""(?:^\W*|\d[:_-])([ACGT]+)[:_/>,"' -]+([ACGT]+)\W*(?:_b3\d)?$"""
"""Two alleles, alone or at the end of an id."""
ALLELE = r"""^(?i:[ACGT]+|[ID]|\W*[ACGT]+[/>,"' ]+[ACGT]+\W*)$"""

_BUILD = re.compile(r"(grch|hg|build|b)_?(1[89]|3[678])", re.IGNORECASE)
_RUN_TOGETHER = re.compile(r"(pvalues?|pvals?)", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")
_ABOUT_ANOTHER = re.compile(
    r"se|sd|std|stderr|err|error|[lu]?ci|[lu]?95|lower|upper|het|hetero.*|hwe|q|miss.*|freq(uency)?|frq|[em]?af|non|other"
)
"""Words that make a name that of a related quantity, as in beta_se, p_het or non_effect_allele."""


def plain(name: str) -> str:
    """A header in lower case, without punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


@cache
def _terms(vocabulary: str) -> frozenset[str]:
    return frozenset(vocabulary.split())


def label(name: str, vocabulary: str) -> tuple[str, ...] | None:
    """The words attached to a term in a name, such as a population, trait or build; None if it has no such term."""
    marked = _RUN_TOGETHER.sub(r"_\1_", _BUILD.sub(r"_build_\2_", name))
    words = [word.casefold() for word in _WORD.findall(marked)][:20]
    runs = [(a, b) for a, b in combinations(range(len(words) + 1), 2) if "".join(words[a:b]) in _terms(vocabulary)]
    if not runs:
        return None
    start, end = max(runs, key=lambda run: run[1] - run[0])
    return (*words[:start], *words[end:])


def is_known(name: str) -> bool:
    """Whether a word is a header that priors have."""
    known = VARIANT_IDS, FEATURE_IDS, SLOPES, P_VALUES, COUNTS, CHROMOSOMES, POSITIONS
    return any(plain(name) in _terms(vocabulary) for vocabulary in known)


def is_ratio(name: str) -> bool:
    """Whether a column holds odds or hazard ratios, and not their logs."""
    return label(name, RATIOS) is not None and label(name, "log ln beta") is None and label(name, LOG_RATIOS) is None


def p_scale(name: str) -> str:
    """The role of a column of p-values, which its name may show to be logarithms."""
    if label(name, LOG_P_VALUES) is None and "log10" not in plain(name):
        return "p_value"
    return "ln_p" if "lnp" in plain(name) and "log" not in plain(name) else "neg_log10_p"


class Header:
    """A file's column names, and its first rows."""

    def __init__(self, start: pl.DataFrame, is_given: bool = True) -> None:
        self.names = start.columns
        self.is_given = is_given
        """False if the file starts with values."""
        self._start = start
        self._cells: dict[str, pl.Series] = {}

    def without(self, names: Collection[str | None]) -> "Header":
        return Header(frames.without(self._start, [name for name in self.names if name in names]), self.is_given)

    def all(self, vocabulary: str) -> list[str]:
        """The columns that are named by a term alone."""
        by_plain = {plain(name): name for name in reversed(self.names)}
        return [by_plain[term] for term in vocabulary.split() if term in by_plain]

    def first(self, vocabulary: str) -> str | None:
        return next(iter(self.all(vocabulary)), None)

    def labelled(self, vocabulary: str, pattern: str) -> dict[str, tuple[str, ...]]:
        """The columns whose names hold a term and whose cells do not contradict it, with their labels."""
        labels = {name: words for name in self.names if (words := label(name, vocabulary)) is not None}
        return {
            name: words
            for name, words in labels.items()
            if not any(map(_ABOUT_ANOTHER.fullmatch, words))
            and (self.holds(name, pattern) or self.cells(name).is_empty())
        }

    def cells(self, name: str) -> pl.Series:
        """A column's first cells that are not missing."""
        if name not in self._cells:
            self._cells[name] = self._start.select(as_number(text(name))).to_series().drop_nulls()
        return self._cells[name]

    def holds(self, name: str, pattern: str) -> bool:
        """Whether most of a column's first cells fit a pattern."""
        return bool(self.cells(name).str.contains(pattern).sum() > len(self.cells(name)) / 2)

    def holding(self, pattern: str) -> list[str]:
        return [name for name in self.names if self.holds(name, pattern)]
