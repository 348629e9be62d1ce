"""Applying a fitted model to other genotypes, here or in PLINK."""

import warnings
from dataclasses import asdict

import numpy as np
import polars as pl

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg._util.files import PathLike, atomic_file, beginning_with, require_replaceable, resolved
from hetreg.data.alleles import pair_variants
from hetreg.data.genotypes import Genotypes
from hetreg.errors import InputError, listing
from hetreg.models.fit import RegressionFit
from hetreg.models.quantile.result import QuantileResult, Variant
from hetreg.serving import frames
from hetreg.serving.labels import chromosome_order

BATCH_ENTRIES = 2**24
"""Samples are scored in batches of this many genotypes, so that a biobank is never expanded at once."""


def predict_genotypes(fit: RegressionFit[QuantileResult, None], panel: Genotypes, n_jobs: int | None) -> Floats:
    required, variants = fit.scorer.encoder.columns, fit.result.variants
    if not fit.result.chromosome_lengths:
        raise InputError("this model was fitted on a table, so it does not know its alleles; pass a table")
    covariates, _ = panel.sample_columns(
        [name for name in required if name not in variants], "the model's covariates, from join (--covar or --pheno)"
    )
    positions, swapped = _locate(variants, panel)
    chosen, batch = panel.at_variants(positions), BATCH_ENTRIES // max(len(variants), 1)
    parts = []
    for start in range(0, max(len(panel), 1), batch):
        samples = chosen[start : start + batch]
        dosages = samples.to_numpy(n_jobs)
        dosages[:, swapped] = 2 - dosages[:, swapped]
        columns = [pl.Series(name, values) for name, values in zip(variants, dosages.T, strict=True)]
        rows = frames.side_by_side(columns + covariates.slice(start, batch).get_columns(), len(dosages))
        with samples.naming_samples():
            parts.append(fit.scorer.predict(rows))
    return np.concatenate(parts)


def _locate(variants: dict[str, Variant], panel: Genotypes) -> tuple[Integers, Flags]:
    """Where the model's variants are in the panel, and which of them have their alleles the other way round."""
    if not variants:
        return np.empty(0, np.int64), np.empty(0, bool)
    ours = pl.DataFrame([{"name": name, **asdict(variant)} for name, variant in variants.items()])
    pairs = pair_variants(ours, panel.variants).pairs
    pairs = pairs.filter(~pl.col("by_position") | (ours["id"].gather(pairs["row"]) == "."))
    if (clashes := pairs.filter(pl.col("differs") | pl.col("flipped"))).height:
        old, new = ours.row(clashes["row"][0], named=True), panel.variants.row(clashes["column"][0], named=True)
        raise InputError(
            f"the variant {old['name']!r} has the alleles {new['allele1']}/{new['allele2']} here and "
            f"{old['allele1']}/{old['allele2']} in the model; put both files on one strand"
        )
    if len(lost := ours.filter(~pl.row_index().is_in(pairs["row"].implode()))["name"]):
        raise InputError(
            f"the genotypes lack the model's variant {listing(lost)}; refit on the variants that both have"
        )
    return pairs["column"].to_numpy().astype(np.int64), (pairs["sign"] < 0).fill_null(False).to_numpy()


def write_score(fit: RegressionFit[QuantileResult, None], path: PathLike) -> None:
    result, weights = fit.result, fit.scorer.weights
    if not result.variants:
        raise InputError("a score file needs a model with effects of variants, fitted on genotypes")
    slopes = {fit.scorer.schema.terms[term]: row for term, row in zip(weights.terms, weights.slopes, strict=True)}
    ids = {name: name if variant.id == "." else variant.id for name, variant in result.variants.items()}
    if unnamed := [name for name, variant in result.variants.items() if variant.id == "."]:
        remedy = "give plink2 --set-missing-var-ids '@:#:$a:$r' --new-id-max-allele-len 999"
        warnings.warn(f"{listing(unnamed)} has no id, so PLINK would skip it when scoring; {remedy}", stacklevel=3)
    lines = [(ids[name], variant.allele1, slopes[name]) for name, variant in result.variants.items()]
    # A score file has no intercept. But everyone has two alleles of an autosomal variant, so half goes on each.
    variants = list(result.variants.values())
    carrier = min(range(len(lines)), key=lambda k: chromosome_order(variants[k].chromosome))
    name, allele, effects = lines[carrier]
    half = weights.intercepts[0] / 2
    lines[carrier : carrier + 1] = [(name, allele, effects + half), (name, variants[carrier].allele2, half)]
    score = [["ID", "ALLELE", *(f"Q{estimate.quantile:g}" for estimate in result.estimates)]]
    score += [[name, allele, *map(repr, effects.tolist())] for name, allele, effects in lines]
    frequencies = [["#ID", "REF", "ALT", "ALT_FREQS"]]
    for name, variant in result.variants.items():
        frequencies.append(
            [ids[name], variant.allele2, variant.allele1, repr(float(fit.scorer.schema.fills[name]) / 2)]
        )
    is_ours = beginning_with(rb"ID\tALLELE\tQ|#ID\tREF\tALT\tALT_FREQS\n")
    require_replaceable(resolved(f"{path}.afreq"), is_ours)
    for target, rows in ((path, score), (f"{path}.afreq", frequencies)):
        with atomic_file(target, is_ours) as partial:
            partial.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
