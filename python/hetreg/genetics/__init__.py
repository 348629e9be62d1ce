"""The usual steps before and beside a joint fit: filters, principal components, a one-variant scan and clumping."""

from hetreg.genetics.association.scanning import scan
from hetreg.genetics.components import principal_components, with_components
from hetreg.genetics.linkage import clump
from hetreg.genetics.quality import filter_samples, filter_variants, variant_statistics

__all__ = [
    "clump",
    "filter_samples",
    "filter_variants",
    "principal_components",
    "scan",
    "variant_statistics",
    "with_components",
]
