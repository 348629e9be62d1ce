"""The variants that carry the polygenic term, and whether relatives show where there are none."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from hetreg import _core
from hetreg._util.arrays import Flags, Floats, Integers
from hetreg._util.runtime import running
from hetreg.data.chromosomes import chromosome_code
from hetreg.data.genotypes import Genotypes
from hetreg.data.join import match_ids
from hetreg.data.matrix import Matrix
from hetreg.errors import InputError, counted, option
from hetreg.genetics.quality import is_autosomal, variant_statistics

LEAST_MAF, MOST_MISSING = 0.01, 0.1
"""REGENIE's advice for its background. Rarer variants would make a kinship of their few carriers."""
LEAST_VARIANTS, THIN_VARIANTS = 100, 1000
"""Outside each tested chromosome. With m variants a kinship is known to 1/√m: first siblings show, then cousins."""
MOST_GROUPS = 32
"""Each group costs a solve, so the scaffolds of a draft genome are left out in this many sets."""
RELATED = 1.1
"""The inflation between unlinked variants from which relatives or ancestry are said to show."""


@dataclass(frozen=True)
class Background:
    """A kinship's columns, as the core reads them."""

    matrix: Matrix
    groups: Integers
    """For each column, the chromosome or set of chromosomes that it is left out with."""
    keys: Integers
    """Numbers for the rows that do not depend on their order, to seed the random vectors."""
    tested: Flags
    """The groups that are ever left out."""
    forced: bool = False
    group_of: dict[str, int] = field(default_factory=dict)
    """By the chromosome's code."""

    def of_rows(self, rows: Integers) -> Self:
        return replace(self, matrix=self.matrix.take_rows(rows), keys=self.keys[rows])

    def groups_of(self, variants: pl.DataFrame) -> Integers:
        """The group to leave out for each variant, or -1."""
        names = variants["chromosome"]
        spellings = names.unique()
        groups = [self.group_of.get(code, -1) for code in _codes(spellings)]
        return names.replace_strict(spellings, groups, return_dtype=pl.Int64).to_numpy()


@dataclass(frozen=True)
class Heritability:
    """The share of a trait's variance, after the covariates, that follows the background's kinship."""

    estimate: float
    std_error: float


@dataclass(frozen=True)
class Adjustment:
    """How an analysis dealt with relatives."""

    mixed_model: bool
    heritability: Heritability | None
    background_variants: int
    obstacle: str
    """Why relatives cannot be adjusted for, or not fully; empty if they can."""
    relatedness: float | None
    """The inflation between unlinked variants, where there is an obstacle and they are evidently correlated."""

    def warning(self) -> str:
        """The sentence that a finding begins with, if any."""
        if self.relatedness is None:
            return ""
        return (
            f"Relatives or ancestry show in these genotypes and are not {'fully ' * self.mixed_model}adjusted for, "
            f"so some results may be false: {self.obstacle}. "
        )

    def detail(self) -> str:
        if self.heritability is None:
            return f"No mixed model: {self.obstacle}."
        found = (
            f"The heritability is {self.heritability.estimate:.2f} (standard error {self.heritability.std_error:.2f})"
        )
        used = (
            "A mixed model adjusts for relatives and ancestry, and leaves out the tested chromosome"
            if self.mixed_model
            else "The trait shows no polygenic or family component, so no mixed model is used"
        )
        return f"{found}, from {counted(self.background_variants, 'background variant')}. {used}."


@dataclass(frozen=True)
class Choice:
    """The background for a panel, if it can have one."""

    background: Background | None
    obstacle: str

    def adjustment(self, fitted: Any, panel: Genotypes, covariates: Floats, n_jobs: int | None) -> Adjustment:
        """`fitted` is the core's account of a trait's heritability."""
        return Adjustment(
            bool(fitted and fitted["mixed"]),
            fitted and Heritability(fitted["estimate"], fitted["std_error"]),
            0 if self.background is None else len(self.background.groups),
            self.obstacle,
            _relatedness(panel, covariates, n_jobs) if self.obstacle else None,
        )


def require_mode(mixed_model: Any) -> None:
    if not isinstance(mixed_model, bool | np.bool_) and not (isinstance(mixed_model, str) and mixed_model == "auto"):
        raise InputError(f"mixed_model must be 'auto', True or False, not {mixed_model!r}")


def choose_background(panel: Genotypes, other: Genotypes | None, mixed_model: Any, n_jobs: int | None) -> Choice:
    """A thinned set of common autosomal variants, from `other` if that is given, with a row for each of the panel's."""
    require_mode(mixed_model)
    if not mixed_model:
        if other is not None:
            raise InputError(f"{option('background')} is for the mixed model, which is turned off")
        return Choice(None, "the mixed model was turned off")
    source, forced = (
        replace(panel.unrestricted() if other is None else lined_up(other, panel), covariates=()),
        mixed_model != "auto",
    )
    tested = set(_codes(panel.variants["chromosome"].unique()))
    chosen, outside = source, 0
    if len(tested.union(_codes(source.variants["chromosome"].unique()))) > 1:
        chosen = _thinned(source, _background_size(len(source)), n_jobs)
        codes = _codes(chosen.variants["chromosome"])
        outside = len(codes) - max((count for code, count in codes.value_counts().rows() if code in tested), default=0)
    remedy = f"give genotypes of the other chromosomes with {option('background')}"
    obstacle = f"only {counted(outside, 'common variant')} outside a tested chromosome can show the kinship; {remedy}"
    if outside < LEAST_VARIANTS:
        if forced or other is not None:
            raise InputError(f"there can be no mixed model, since {obstacle}")
        return Choice(None, obstacle if outside else f"a mixed model needs several chromosomes; {remedy}")
    group_of = _grouped(codes)
    groups = codes.replace_strict(group_of, return_dtype=pl.Int64).to_numpy()
    is_tested = np.isin(np.arange(groups.max() + 1), [group_of.get(code, -1) for code in tested])
    background = Background(
        Matrix([chosen.decoded(as_calls=True)]), groups, sample_keys(panel), is_tested, forced, group_of
    )
    return Choice(background, obstacle if outside < THIN_VARIANTS else "")


def sample_keys(panel: Genotypes) -> Integers:
    return panel.samples.select(pl.struct("IID", "FID").rank("ordinal")).to_series().to_numpy().astype(np.int64)


def _background_size(samples: int) -> int:
    """A kinship tells relatives apart while its variants outnumber the samples. Small panels can afford more."""
    return int(min(max(5 * samples, 1.5e8 / samples), 200_000))


def _codes(chromosomes: pl.Series) -> pl.Series:
    return chromosomes.to_frame().select(chromosome_code(pl.first())).to_series()


def _spread(positions: Integers, count: int) -> Integers:
    return positions[np.linspace(0, len(positions) - 1, min(count, len(positions))).astype(np.int64)]


def _thinned(panel: Genotypes, count: int, n_jobs: int | None) -> Genotypes:
    """Up to `count` common autosomal variants, spread evenly."""
    autosomal = np.flatnonzero(is_autosomal(panel))
    # Most variants of a sequenced or imputed panel are rare, so more are looked at until enough are common.
    for looked_at in (2 * count, 16 * count):
        candidates = _spread(autosomal, looked_at)
        statistics = variant_statistics(panel.at_variants(candidates), hwe=False, n_jobs=n_jobs)
        common = candidates[((statistics["maf"] >= LEAST_MAF) & (statistics["missing"] <= MOST_MISSING)).to_numpy()]
        if len(common) >= count or len(candidates) == len(autosomal):
            break
    return panel.at_variants(_spread(common, count))


def _grouped(codes: pl.Series) -> dict[str, int]:
    counts = codes.value_counts(name="count").sort(codes.name)
    numbers = np.arange(counts.height)
    if counts.height > MOST_GROUPS:
        before = (counts["count"].cum_sum() - counts["count"]).to_numpy().astype(np.int64)
        numbers = np.unique(before * MOST_GROUPS // len(codes), return_inverse=True)[1]
    return dict(zip(counts[codes.name], numbers.tolist(), strict=True))


def lined_up(other: Genotypes, panel: Genotypes) -> Genotypes:
    """The samples of `other` that are the panel's, in its order."""
    if not isinstance(other, Genotypes):
        raise InputError(f"background must be genotypes, not {type(other).__name__}")
    ids = ["FID", "IID"] if any(each.samples["IID"].is_duplicated().any() for each in (panel, other)) else ["IID"]
    match = match_ids(panel.samples[ids], other.samples[ids], "the background", "it needs the same samples")
    if match.unmatched:
        absent = panel.samples["IID"].filter(match.rows.is_null())[0]
        raise InputError(
            f"the background lacks {counted(match.unmatched, 'sample')}, such as {absent!r}; "
            f"keep the samples that both have ({option('keep_samples', flag='--keep').rstrip('=')})"
        )
    return other[match.pairs()[1]]


def _relatedness(panel: Genotypes, covariates: Floats, n_jobs: int | None) -> float | None:
    """Correlates variants from the two ends of the panel, unless those lie within half a megabase."""
    chromosomes, positions = panel.variants["chromosome"], panel.variants["position"].to_numpy()
    order = np.lexsort((positions, chromosomes.rank("dense").to_numpy()))
    order = order[is_autosomal(panel)[order]]
    if not (fifth := len(order) // 5):
        return None
    inner = order[[fifth - 1, -fifth]]
    if chromosomes[inner].n_unique() == 1 and positions.any() and np.ptp(positions[inner]) < 500_000:
        return None
    ends = _spread(order[:fifth], 64), _spread(order[-fifth:], 1000)
    chosen = panel.at_variants(np.concatenate(ends))
    common = np.flatnonzero(variant_statistics(chosen, hwe=False, n_jobs=n_jobs)["maf"] >= 5 * LEAST_MAF)
    split = np.count_nonzero(common < len(ends[0]))
    if not (pairs := split * (len(common) - split)):
        return None
    with running(n_jobs, progress=False) as run:
        inflation = _core.scan_distant_inflation(chosen.at_variants(common).for_core(), int(split), covariates, run)
    # Linkage within each end leaves fewer independent pairs than there are, hence so many standard errors.
    return inflation if inflation > max(RELATED, 1 + 8 * np.sqrt(2 / pairs)) else None
