"""Applying any regression to the genotypes of other samples."""

import re
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import polars as pl

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg._util.runtime import Run
from hetreg.data.genotypes import Genotypes
from hetreg.errors import InputError, counted, listing, on_command_line, option
from hetreg.genetics import harmonise
from hetreg.genetics.harmonise import REVERSED, UNDECIDED, USED, Located
from hetreg.serving.expression import output_names
from hetreg.serving.genome import Components, Genome
from hetreg.serving.schema import Schema
from hetreg.serving.scorer import Scorer, Weights

LANDMARKS = 400
"""Enough to tell the drift between two cohorts to about a tenth, also if some are rare or absent."""
MOST_IMPUTED_OF_COMPONENTS = 0.5
"""Ancestry is spread over many variants, so what is left of them can be scaled up."""


@dataclass(frozen=True, repr=False)
class GenotypePredictions:
    """What `predict_genotypes` gives."""

    predictions: Floats
    """As `predict` gives them."""
    table: pl.DataFrame
    """FID, IID, the predictions, and `imputed_share`: how much of the variants' variance a sample has no call for."""
    variants: pl.DataFrame
    """The model's variants, each with its `status`, its `share`, and its `frequency` at the fit and `new_frequency`."""
    notes: list[str]
    """How the variants were matched, and the `cautions`."""
    cautions: list[str]
    """What `predict` warns of."""

    def __repr__(self) -> str:
        return "\n".join([*self.notes, repr(self.table)])


def genome_of(panel: Genotypes, schema: Schema, weights: Weights, run: Run) -> Genome:
    """What a fit to a panel keeps of it. The panel's variants are the first terms."""
    terms, count = np.union1d(weights.terms, weights.group_terms), panel.variants.height
    covariates = {schema.terms[term] for term in terms[terms >= count].tolist()}
    terms = terms[terms < count]
    landmarks = np.setdiff1d(np.linspace(0, count - 1, LANDMARKS).astype(np.int64), terms)
    lengths = panel.variants.group_by("chromosome", maintain_order=True).agg(pl.col("position").max())
    return Genome(
        terms,
        harmonise.described(panel, terms, run),
        harmonise.described(panel, landmarks, run),
        panel.components if panel.components and covariates.intersection(panel.components.names) else None,
        dict(lengths.iter_rows()),
    )


def require_genome(schema: Schema) -> Genome:
    if schema.genome is None:
        raise InputError("this model was fitted on a table, so it does not know its alleles; pass a table")
    return schema.genome


def variant_effects(genome: Genome, weights: Weights) -> Floats:
    """Variants × groups × outputs, per copy of allele 1. There is one group unless a variant's effect differs."""
    shared, own = genome.places(weights.terms), genome.places(weights.group_terms)
    groups = len(weights.intercepts) if (own >= 0).any() else 1
    effects = np.zeros((len(genome.terms), groups, weights.slopes.shape[1]))
    effects[shared[shared >= 0]] = weights.slopes[shared >= 0, None]
    if (own >= 0).any():
        effects[own[own >= 0]] += weights.group_slopes[:, own >= 0].swapaxes(0, 1)
    return effects


def can_predict(scorer: Scorer, panel: Genotypes) -> Flags:
    """Only covariates can keep one sample from being scored."""
    genome = require_genome(scorer.schema)
    rest = _without_variants(scorer, genome)
    projected = dict.fromkeys(genome.components.names if genome.components else (), np.zeros(len(panel)))
    return rest.encoder.readable(_covariates(rest, panel, projected))


def predict(
    scorer: Scorer, panel: Genotypes, max_imputed: float, check_frequencies: bool, run: Run
) -> GenotypePredictions:
    if not isinstance(max_imputed, Real) or not 0 <= max_imputed <= 1:
        raise InputError(f"{option('max_imputed').rstrip('=')} must be a share from 0 to 1, not {max_imputed!r}")
    genome = require_genome(scorer.schema)
    rest, effects = _without_variants(scorer, genome), variant_effects(genome, scorer.weights)
    sets = [genome.variants, genome.landmarks, *([genome.components.variants] if genome.components else [])]
    (located, _, *ancestry), other_build = harmonise.locate(sets, panel, check_frequencies, run)
    notes = [_matching(located), *["The genotypes are of another genome build, so only ids were used."] * other_build]

    flat = effects.reshape(len(effects), effects.shape[1] * effects.shape[2])
    shares = _shares(flat, genome.variants.variances)
    cautions = _require_enough(located, shares, max_imputed, "the model's", notes[1:])
    projected = _project(genome.components, ancestry[0], panel, max_imputed, notes, run) if genome.components else {}
    covariates = _covariates(rest, panel, projected)
    with panel.naming_samples():
        predictions = rest.unsorted(covariates)
    group = scorer.weights.group
    groups = rest.encoder.read_columns(covariates)[1][group] if group and effects.shape[1] > 1 else 0

    sums, gaps = harmonise.deviations(located, panel, flat, np.c_[shares, np.ones(len(shares))], run)
    sums += genome.variants.means @ flat
    predictions = scorer.arranged(predictions + _of_own_group(sums, groups, effects))
    imputed = _of_own_group(gaps[:, :-1], groups, effects).max(axis=1).clip(0, 1)

    cautions += _unexpected(located, shares, max_imputed) + _own_components(rest, panel, projected, notes)
    # One or two missing calls are ordinary, even where they hold most of a small model.
    missing = gaps[:, -1] - located.lost.sum()
    if len(poor := panel.samples["IID"].filter((imputed > 0.5) & (missing > 2.5))):
        cautions.append(f"Most of the prediction rests on training means for the sample {listing(poor)}.")
    cautions += _low_call_rate(located, shares, len(panel), max_imputed)
    outputs = pl.DataFrame(predictions.reshape(len(panel), effects.shape[2]), schema=output_names(scorer), orient="row")
    table = panel.samples.select("FID", "IID").hstack(outputs).with_columns(imputed_share=imputed)
    variants = located.table.select(
        *("name", "chromosome", "position", "allele1", "allele2", "status"),
        share=shares.max(axis=1),
        frequency=genome.variants.means / 2,
        new_frequency="new_frequency",
    )
    return GenotypePredictions(predictions, table, variants, notes + cautions, cautions)


def _without_variants(scorer: Scorer, genome: Genome) -> Scorer:
    weights = scorer.weights
    shared, own = genome.places(weights.terms) < 0, genome.places(weights.group_terms) < 0
    weights = replace(weights, terms=weights.terms[shared], slopes=weights.slopes[shared])
    weights = replace(weights, group_terms=weights.group_terms[own], group_slopes=weights.group_slopes[:, own])
    return Scorer(scorer.schema, weights)


def _covariates(scorer: Scorer, panel: Genotypes, projected: dict[str, Floats]) -> pl.DataFrame:
    names = [name for name in scorer.encoder.columns if name not in projected]
    given, _ = panel.sample_columns(names, "the model's covariates, from join (--covar or --pheno)")
    return given.with_columns(**projected)


def _of_own_group(values: Floats, groups: Integers | int, effects: Floats) -> Floats:
    own: Floats = values.reshape(len(values), *effects.shape[1:])[np.arange(len(values)), groups]
    return own


def _shares(weights: Floats, variances: Floats) -> Floats:
    """Each variant's part of the variance of each weighted sum, leaving linkage aside."""
    scale = np.maximum(abs(weights).max(axis=0, initial=0), np.finfo(float).tiny)
    parts = (weights / scale) ** 2 * variances[:, None]
    shares: Floats = parts / np.maximum(parts.sum(axis=0), np.finfo(float).tiny)
    return shares


def _project(
    components: Components, located: Located, panel: Genotypes, max_imputed: float, notes: list[str], run: Run
) -> dict[str, Floats]:
    shares = _shares(components.loadings, components.variants.variances)
    limit = max(max_imputed, MOST_IMPUTED_OF_COMPONENTS)
    remarks = _require_enough(located, shares, limit, "the principal components'", [])
    notes += [
        f"Projected the samples on the model's {counted(len(components.names), 'principal component')}.",
        *remarks,
    ]
    loadings = components.loadings * ~located.lost[:, None]
    scores, _ = harmonise.deviations(located, panel, loadings, shares[:, :0], run)
    kept = 1 - shares[located.lost].sum(axis=0)
    return dict(zip(components.names, (scores / np.maximum(kept, np.finfo(float).eps)).T, strict=True))


def _matching(located: Located) -> str:
    used = located.table.filter(status=USED)
    ways = {"by position": used["by_position"], "with alleles swapped": used["sign"] < 0}
    ways["on the other strand"] = used["flipped"]
    how = ", ".join(f"{flags.sum():,} {way}" for way, flags in ways.items() if flags.any())
    return f"Used {used.height:,} of the model's {counted(len(located.variants), 'variant')}{f' ({how})' * bool(how)}."


def _require_enough(located: Located, shares: Floats, limit: float, whose: str, remarks: list[str]) -> list[str]:
    """Refuse genotypes that lack too much. Otherwise say what they lack, if anything."""
    if not located.lost.any():
        return []
    lost = located.table.with_columns(share=shares.max(axis=1)).filter(located.lost).sort("share", descending=True)
    by_status = lost.group_by("status", maintain_order=True).agg("name").iter_rows()
    reasons = "; ".join(f"{len(names):,} {status} ({listing(names)})" for status, names in by_status)
    share = min(shares[located.lost].sum(axis=0).max(), 1)
    account = f"{lost.height:,} of {whose} {counted(len(shares), 'variant')}, with {share:.1%} of their variance"
    if share <= limit:
        return [f"Training means stand in for {account}: {reasons}."]
    remedy = f"Refit on the variants that both cohorts have, or accept the loss by raising {option('max_imputed')}"
    if lost["status"].is_in([REVERSED, UNDECIDED]).any():
        remedy += f". Check the strand and the alleles; if they are right, give {option('check_frequencies', False)}"
    remedy += "" if on_command_line() else ", in predict_genotypes"
    raise InputError(
        " ".join([f"the genotypes cannot give {account}, and the limit is {limit:.0%}: {reasons}.", *remarks, remedy])
    )


def _low_call_rate(located: Located, shares: Floats, samples: int, limit: float) -> list[str]:
    """Scattered missing calls are each sample's own affair, unless they are far commoner than in training."""
    variants = located.variants
    fewer = variants.calls / max(variants.samples, 1) - located.table["calls"].to_numpy() / samples
    share = ((fewer * ~located.lost) @ shares).max()
    if share <= limit or share * samples < 2.5:
        return []
    return [f"Missing calls take {share:.0%} more of the variants' variance than they did in training."]


def _unexpected(located: Located, shares: Floats, limit: float) -> list[str]:
    """Selection of the samples moves frequencies too, so these variants are used."""
    moved = located.table["unexpected"].to_numpy() & ~located.lost
    if shares[moved].sum(axis=0).max() <= limit:
        return []
    names = listing(located.table["name"].filter(moved))
    return [f"The allele frequency of {names} differs from the training one far more than those of other variants."]


def _own_components(scorer: Scorer, panel: Genotypes, projected: dict[str, Floats], notes: list[str]) -> list[str]:
    """Components that came to the fit as ordinary columns have no loadings, and are taken as they are given."""
    names = [name for name in scorer.encoder.columns if re.fullmatch(r"PC\d+", name) and name not in projected]
    remark = f"The model has no loadings for {listing(names)}, so they must be on the axes of its training samples."
    if panel.components and set(names) & set(panel.components.names):
        return [f"{remark} Another cohort's own components give wrong predictions; refit with components."]
    notes += [remark] * bool(names)
    return []
