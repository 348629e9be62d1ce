"""Slides of cases and controls, with known pairs of genes."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hetreg.errors import InputError
from hetreg.simulate.features import numbered

TYPES = ("tumour", "T cell", "fibroblast")
GENES = 40
MARKERS = 6
"""Of each type. They are the last genes."""
PROGRAMMES = (
    ("everywhere", (0, 1, 2, 3)),
    ("everywhere", (4, 5, 6)),
    ("everywhere", (7, 8)),
    ("in T cells", (9, 10)),
    ("on the right", (11, 12)),
    ("in cases", (13, 14)),
    ("in cases", (15, 16)),
)
"""Where some genes share a factor in their log rates."""
FACTOR_SD, OWN_SD = 0.55, 0.3
PATIENT_SD = 0.08
"""Of the log of a programme's strength."""


@dataclass(frozen=True)
class PatientStudy:
    slides: dict[str, pl.DataFrame]
    """For each patient, a row for each cell: `cell_id`, `x`, `y`, `cell_type`, `total`, and then the genes' counts."""
    groups: dict[str, str]
    """Whether each patient is a "case" or a "control"."""
    genes: list[str]
    pairs: pl.DataFrame
    """The true pairs: `gene_a`, `gene_b`, and where they are `linked`."""


def patient_study(*, patients: int = 10, cells: int = 1200, seed: int = 0) -> PatientStudy:
    """One slide for each of the `patients`, half of them cases, with 40 genes of a larger panel in three cell types.

    There are two modules, and single pairs that are linked everywhere, in T cells, on the right of each slide, or in
    cases. Patients differ in depth and in the strength of each.
    """
    if patients < 2 or cells < 1:
        raise InputError("patient_study needs two patients or more, and some cells")
    rng = np.random.default_rng(seed)
    groups = {f"P{number + 1:02}": "case" if 2 * number < patients else "control" for number in range(patients)}
    profiles = np.tile(rng.uniform(3, 8, GENES), (len(TYPES), 1))
    profiles[:, -MARKERS * len(TYPES) :] *= 0.1 + 2 * np.eye(len(TYPES)).repeat(MARKERS, axis=1)
    slides = {}
    for name, group in groups.items():
        x, y = 10 * np.sqrt(cells) * rng.random((2, cells))
        in_nest = np.hypot(x - x.mean(), y - y.mean()) < rng.normal(0.33, 0.08, cells) * x.max()
        kinds = np.where(in_nest, 0, rng.integers(1, len(TYPES), size=cells))
        where = {
            "everywhere": True,
            "in T cells": kinds == 1,
            "on the right": x > x.mean(),
            "in cases": group == "case",
        }
        logs = rng.normal(0, OWN_SD, (GENES, cells))
        for place, members in PROGRAMMES:
            factors = rng.normal(0, FACTOR_SD * rng.lognormal(0, PATIENT_SD), (len(members), cells))
            logs[list(members)] += np.where(where[place], factors[0], factors)
        depths = rng.lognormal(rng.normal(0, 0.15), 0.35, cells)
        counts = rng.poisson(depths[:, None] * profiles[kinds] * np.exp(logs.T))
        columns = {"cell_id": [f"{name}_{cell + 1}" for cell in range(cells)], "x": x.round(1), "y": y.round(1)}
        columns |= {"cell_type": np.array(TYPES)[kinds], "total": counts.sum(axis=1) + rng.poisson(2000 * depths)}
        slides[name] = pl.DataFrame(columns).hstack(numbered("g", counts))
    planted = [(f"g{a}", f"g{b}", place) for place, members in PROGRAMMES for a in members for b in members if a < b]
    pairs = pl.DataFrame(planted, ["gene_a", "gene_b", "linked"], orient="row")
    return PatientStudy(slides, groups, [f"g{gene}" for gene in range(GENES)], pairs)
