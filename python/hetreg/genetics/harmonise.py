"""Finding a model's variants in other genotypes, and summing over them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from hetreg import _core
from hetreg._util.arrays import Flags, Floats, Integers
from hetreg._util.runtime import Run
from hetreg.data.alleles import UNKNOWN, pair_variants
from hetreg.data.genotypes import Genotypes
from hetreg.genetics.frequencies import distances
from hetreg.genetics.quality import summaries
from hetreg.serving.genome import TEXT_COLUMNS, Variants

USED, ABSENT, OTHER_ALLELES, UNCALLED = "used", "absent", "with other alleles", "without calls"
REVERSED, UNDECIDED = "with a reversed allele frequency", "whose counted allele cannot be told"

MIXED_STRANDS = 0.01
"""If this share of variants is on the other strand, so may be any A/T or C/G variant."""


def described(panel: Genotypes, positions: Integers, run: Run) -> Variants:
    """Some of a panel's variants, as a model keeps them."""
    table = panel.variants[positions]
    means, variances, calls = _statistics(panel, positions, run)
    return Variants(
        **table.select((pl.col(TEXT_COLUMNS).cast(pl.String) + "\n").str.join()).row(0, named=True),
        position=table["position"].cast(pl.Int64).to_numpy(),
        means=means,
        variances=variances,
        calls=calls,
        samples=len(panel),
    )


def _statistics(panel: Genotypes, positions: Integers, run: Run) -> tuple[Floats, Floats, Integers]:
    """The mean, variance and number of each variant's calls."""
    if not len(positions):
        return np.empty(0), np.empty(0), np.empty(0, np.int64)
    found = summaries(panel.at_variants(positions), False, run)
    calls = len(panel) - found["missing"]
    return np.clip(found["means"], 0, 2), found["squares"] / np.maximum(calls, 1), calls


@dataclass(frozen=True)
class Located:
    """Some variants of a model in a panel."""

    variants: Variants
    table: pl.DataFrame
    """A row for each: its name, `column`, `sign`, `by_position`, `flipped`, `status`, `calls`, `new_frequency` of the
    model's allele 1, and whether that is `unexpected`."""

    @property
    def lost(self) -> Flags:
        return (self.table["status"] != USED).to_numpy()


def locate(sets: Sequence[Variants], panel: Genotypes, check_frequencies: bool, run: Run) -> tuple[list[Located], bool]:
    """Several sets of variants at once, since each tells of the strand and ancestry that all share.

    Also gives whether the panel is of another genome build.
    """
    wanted = pl.concat(variants.frame() for variants in sets)
    means, calls = (np.concatenate([getattr(variants, name) for variants in sets]) for name in ("means", "calls"))
    call_rates = np.concatenate([variants.calls / max(variants.samples, 1) for variants in sets])
    pairing = pair_variants(wanted, panel.variants)
    table = wanted.with_row_index("row").join(pairing.pairs, on="row", how="left", maintain_order="left")
    table = table.with_columns(pl.col("by_position", "flipped", "ambiguous").fill_null(False))
    is_found = (~table["differs"]).fill_null(False).to_numpy()
    new_means, new_calls = np.zeros(table.height), np.zeros(table.height, np.int64)
    columns = table["column"].filter(is_found).to_numpy().astype(np.int64)
    new_means[is_found], _, new_calls[is_found] = _statistics(panel, columns, run)
    new_means = np.where(table["sign"].fill_null(1).to_numpy() < 0, 2 - new_means, new_means)

    is_reversed = undecided = unexpected = np.zeros(table.height, bool)
    if check_frequencies:
        found = distances(means, calls, new_means, new_calls)
        is_reversed = found.are_reversed((table["ambiguous"] | table["sign"].is_null()).to_numpy())
        undecided, unexpected = _needs_confirming(table) & ~found.confirmed(), found.contradicted
    status = pl.when(pl.col("column").is_null()).then(pl.lit(ABSENT)).when("differs").then(pl.lit(OTHER_ALLELES))
    for fault, name in (
        (is_reversed, REVERSED),
        (undecided & (new_calls > 0), UNDECIDED),
        (new_calls < len(panel) * call_rates / 2, UNCALLED),
    ):
        status = status.when(pl.Series(fault)).then(pl.lit(name))
    table = table.with_columns(
        status=status.otherwise(pl.lit(USED)),
        calls=new_calls,
        new_frequency=pl.Series(np.where(new_calls > 0, new_means / 2, np.nan), nan_to_null=True),
        unexpected=unexpected,
    )
    ends = np.cumsum([0, *map(len, sets)]).tolist()
    return [Located(each, table[a:b]) for each, (a, b) in zip(sets, pairwise(ends), strict=True)], pairing.other_build


def _needs_confirming(table: pl.DataFrame) -> Flags:
    """The variants whose alleles, as the files name them, leave open which one is counted."""
    sign, ambiguous = pl.col("sign"), pl.col("ambiguous")
    flipped = pl.col("flipped").filter(sign.is_not_null() & ~ambiguous).mean().fill_null(0)
    # A model without alleles can only assume that the new files count as its own did.
    has_alleles = ~pl.all_horizontal(pl.col("allele1", "allele2").is_in(UNKNOWN))
    return (
        table.select((ambiguous & (flipped >= MIXED_STRANDS)) | (sign.is_null() & has_alleles)).to_series().to_numpy()
    )


def centred_sums(
    panel: Genotypes, columns: Integers, centres: Floats, weights: Floats, per_gap: Floats, run: Run
) -> tuple[Floats, Floats]:
    """For each sample, `weights` times its copies less `centres`, over its calls; and `per_gap` over the rest."""
    if not len(columns):
        return np.zeros((len(panel), weights.shape[1])), np.zeros((len(panel), per_gap.shape[1]))
    at_centre, width = weights * centres[:, None], weights.shape[1]
    sums, gaps, start = np.zeros((len(panel), width)), np.zeros((len(panel), width + per_gap.shape[1])), 0
    for block in panel.at_variants(columns).blocks():
        rows = slice(start, start := start + block.variants.height)
        at_gaps = np.hstack([at_centre[rows], per_gap[rows]])
        found = _core.genotype_sums(block.for_core(), np.ascontiguousarray(weights[rows]), at_gaps, run)
        sums, gaps = sums + found["copies"], gaps + found["gaps"]
    return sums + gaps[:, :width] - at_centre.sum(axis=0), gaps[:, width:]


def deviations(located: Located, panel: Genotypes, weights: Floats, per_gap: Floats, run: Run) -> tuple[Floats, Floats]:
    """`centred_sums` about the training means. A variant that cannot be read is a gap in every sample."""
    read = located.table["status"].is_in([USED, UNCALLED]).to_numpy()
    rows = np.flatnonzero(read)
    columns, signs = located.table["column"].to_numpy()[rows], located.table["sign"].fill_null(1).to_numpy()[rows]
    order = np.argsort(columns, kind="stable")  # files are read fastest from front to back
    rows, columns, signs = rows[order], columns[order].astype(np.int64), signs[order]
    centres = 1 + signs * (located.variants.means[rows] - 1)
    sums, gaps = centred_sums(panel, columns, centres, weights[rows] * signs[:, None], per_gap[rows], run)
    return sums, gaps + per_gap[~read].sum(axis=0)
