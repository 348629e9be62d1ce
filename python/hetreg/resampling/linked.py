"""Terms that stand in for each other, such as the variants of one locus."""

from typing import Any

import numpy as np

from hetreg._util.arrays import Flags, Floats, Integers
from hetreg.data.inputs import take_rows
from hetreg.data.matrix import Matrix
from hetreg.serving.encoder import Encoder
from hetreg.serving.schema import Schema, is_genotypes

LINKED = 0.5
"""The squared correlation from which two terms mark one signal, as in PLINK's clumping."""
MOST_ROWS = 5000
"""So many rows give a correlation to within about 0.01."""
BLOCK = 1000


def signal_frequencies(X: Any, schema: Schema, names: list[str], picked: Flags) -> Floats:
    """For each term of `names`, the share of subsamples (columns of `picked`) with it or a term linked to it."""
    place = {name: at for at, name in enumerate(names)}
    pairs = [(term, place[name]) for term, name in enumerate(schema.terms) if name in place]
    terms, known = np.array(pairs, np.int64).reshape(-1, 2).T
    frequencies: Floats = picked.mean(axis=1)
    if len(terms) < 2:
        return frequencies
    values = _values(take_rows(X, np.arange(0, X.shape[0], -(-X.shape[0] // MOST_ROWS))), schema, terms)
    values = values - values.sum(axis=0) / max(len(values), 1)
    values /= np.maximum(np.linalg.norm(values, axis=0), np.finfo(float).tiny)
    for start in range(0, len(terms), BLOCK):
        block = known[start : start + BLOCK]
        links = (values[:, start : start + BLOCK].T @ values) ** 2 >= LINKED
        frequencies[block] = (picked[block] | (links.astype(np.float32) @ picked[known] > 0)).mean(axis=1)
    return frequencies


def _values(X: Any, schema: Schema, terms: Integers) -> Floats:
    if is_genotypes(X):
        return Matrix([X.at_variants(terms)]).dense()
    encoder = Encoder(schema, terms)
    return encoder.read(take_rows(X, np.flatnonzero(encoder.readable(X))))[0]
