"""A model's effects of variants, as a file for PLINK's --score."""

import warnings
from typing import Any

import numpy as np
import polars as pl

from hetreg._util.files import PathLike, atomic_file, beginning_with, require_replaceable, resolved
from hetreg.data.alleles import plink_chromosomes
from hetreg.errors import InputError, listing
from hetreg.models.fit import RegressionFit
from hetreg.models.genotypes import variant_effects

_is_ours = beginning_with(rb"ID\tALLELE\tQ\d|#ID\tREF\tALT\tALT_FREQS\n")


def write_score(fit: RegressionFit[Any, Any], path: PathLike) -> None:
    scorer = fit.scorer
    genome, weights = scorer.schema.genome, scorer.weights
    if genome is None or not len(genome.variants):
        raise InputError("a score file needs a model with effects of variants, fitted on genotypes")
    outputs = [f"Q{level:g}" for level in np.atleast_1d(fit.settings["quantile"])]
    variants, effects = genome.variants.frame(), variant_effects(genome, weights)
    if weights.group is not None and effects.shape[1] > 1:
        groups = ["_".join(level.split()) for level in scorer.schema.levels[weights.group]]
        groups = [*groups, "unseen"][: len(weights.intercepts)]
        outputs = [f"{output}_{group}" for group in groups for output in outputs]
    ids = _plink_ids(variants, list(genome.chromosome_lengths))
    score = pl.DataFrame({"ID": ids, "ALLELE": variants["allele1"]})
    score = score.hstack(pl.DataFrame(effects.reshape(len(effects), -1), schema=outputs, orient="row"))
    score = score.hstack(variants.select(OTHER_ALLELE="allele2", CHROM="chromosome", POS="position"))
    frequencies = variants.select(ids.alias("#ID"), REF="allele2", ALT="allele1", ALT_FREQS=genome.variants.means / 2)
    require_replaceable(resolved(f"{path}.afreq"), _is_ours)
    for target, table in (path, score), (f"{path}.afreq", frequencies):
        with atomic_file(target, _is_ours) as partial:
            table.write_csv(partial, separator="\t", quote_style="never")


def _plink_ids(variants: pl.DataFrame, chromosomes: list[str]) -> pl.Series:
    """The ids, and for a variant without one the id that the warning has PLINK give it."""
    if len(unnamed := variants.filter(id=".")["name"]):
        remedy = "give plink2 --set-missing-var-ids '@:#:$a:$r' --new-id-max-allele-len 999"
        warnings.warn(f"{listing(unnamed)} has no id, so PLINK would skip it when scoring; {remedy}", stacklevel=4)
    if len(copies := variants.filter(pl.col("id") != ".", pl.col("id") != pl.col("name"))["id"]):
        warnings.warn(f"the id {listing(copies)} is repeated, so PLINK cannot score it; rename it", stacklevel=4)
    # A scaffold keeps its spelling.
    spellings = plink_chromosomes(pl.DataFrame({"chromosome": chromosomes}))
    known = {name: code for name, code in spellings.items() if code.isdecimal() or code in ("X", "Y", "XY", "MT")}
    place = pl.concat_str(pl.col("chromosome").replace(known), "position", "allele1", "allele2", separator=":")
    return variants.select(pl.when(pl.col("id") == ".").then(place).otherwise("id")).to_series()
