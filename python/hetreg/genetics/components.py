"""Principal components of genotypes."""

from dataclasses import replace

import numpy as np
import polars as pl

from hetreg import _core
from hetreg._util.arrays import Floats
from hetreg._util.memory import require_memory
from hetreg._util.runtime import running
from hetreg.data.genotypes import Genotypes
from hetreg.errors import InputError, counted
from hetreg.genetics.harmonise import centred_sums, described
from hetreg.genetics.quality import is_autosomal
from hetreg.serving.genome import Components

COMPONENT_VARIANTS = 50_000
"""Ancestry shows as well in this many variants, spread evenly, as in millions."""


def principal_components(
    panel: Genotypes, count: int = 10, *, most_variants: int = COMPONENT_VARIANTS, n_jobs: int | None = None
) -> tuple[pl.DataFrame, Floats]:
    """FID, IID and PC1, PC2, …, and their eigenvalues, as `plink2 --pca meanimpute` defines them.

    They come from at most `most_variants` autosomal variants, spread evenly.
    """
    _, scores, eigenvalues = _decomposed(panel, count, most_variants, n_jobs)
    return panel.samples.select("FID", "IID").hstack(scores), eigenvalues


def with_components(panel: Genotypes, count: int, *, n_jobs: int | None = None) -> Genotypes:
    """The panel with its first principal components as covariates. A model projects new samples on them."""
    components, scores, _ = _decomposed(panel, count, COMPONENT_VARIANTS, n_jobs)
    if taken := set(components.names) & set(panel.covariates):
        raise InputError(f"the covariates already have {min(taken)}; use those components or these, not both")
    notes = (*panel.notes, f"Adjusted for {counted(count, 'principal component')} of the genotypes.")
    panel = replace(panel, samples=panel.samples.with_columns(scores.get_columns()), notes=notes, components=components)
    return panel.adjusting_for(components.names)


def _decomposed(
    panel: Genotypes, count: int, most_variants: int, n_jobs: int | None
) -> tuple[Components, pl.DataFrame, Floats]:
    panel = panel.unrestricted()
    autosomal = np.flatnonzero(is_autosomal(panel))
    if not 0 < count <= 100 or not len(autosomal) or most_variants < 1:
        raise InputError("principal components need autosomal variants, and a count from 1 to 100")
    require_memory(8.0 * len(panel) * (count + 11) * 100, "the principal components", "ask for fewer")
    chosen = autosomal[np.linspace(0, len(autosomal) - 1, min(len(autosomal), most_variants)).astype(np.int64)]
    panel, chosen = panel.at_variants(chosen).decoded(), np.arange(len(chosen))
    with running(n_jobs) as run:
        found = _core.genotype_components(panel.for_core(), count, run)
        variants, loadings = described(panel, chosen, run), found["loadings"]
        # These samples are projected as new ones will be, so that scoring them again gives the same numbers.
        scores, _ = centred_sums(panel, chosen, variants.means, loadings, loadings[:, :0], run)
    names = [f"PC{number + 1}" for number in range(count)]
    return Components(names, variants, loadings), pl.DataFrame(scores, schema=names, orient="row"), found["eigenvalues"]
