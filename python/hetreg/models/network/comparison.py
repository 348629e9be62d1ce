"""Comparing the pairs of two regions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hetreg import _core
from hetreg._util.runtime import running
from hetreg.errors import InputError, option
from hetreg.models.network import tables
from hetreg.models.network.pairs import LEAST_P, estimated, is_called
from hetreg.models.network.result import NetworkFit, Tests
from hetreg.models.network.tables import PAIR

REST = "all others"


@dataclass(frozen=True)
class Sides:
    """A comparison as the core takes it."""

    slides: list[int]
    """The slide of each section."""
    sections: tuple[list[int], list[int]]
    linked: list[bool]
    """Whether each candidate's strength in the whole tissue is clear of zero."""
    pairs: int


def differences(fit: NetworkFit, region: Any = None, other: Any = None) -> pl.DataFrame:
    if len(names := tables.region_names(fit)) < 2:
        raise InputError(f"differences need two regions or more; give them with {option('region')}")
    versus = None if other is None else tables.one_of(other, names, "region")
    chosen = [name for name in names if name != versus] if region is None else [tables.one_of(region, names, "region")]
    if chosen == [versus]:
        raise InputError(f"differences compares two regions, and {versus!r} was given twice")
    if region is None and len(names) == 2:
        chosen, versus = chosen[:1], versus or names[1]
    table = pl.concat(_compared(fit, name, versus) for name in chosen)
    order = [*(["q_value", "p_value"] if fit.result.tests else []), -pl.col("difference").abs().round(9)]
    return table.sort(order, nulls_last=True, maintain_order=True)


def _compared(fit: NetworkFit, region: str, other: str | None) -> pl.DataFrame:
    here = pl.col("region") == region
    ours, theirs = (
        tables.edges_by_pair(fit, side).select(*PAIR, "share", "partial_correlation")
        for side in (here, ~here if other is None else pl.col("region") == other)
    )
    both = ours.join(theirs, on=PAIR, how="full", coalesce=True, suffix="_other", maintain_order="left_right")
    shares = pl.col("share", "share_other").fill_null(0.0)
    if fit.result.tests is None:
        difference = pl.col("share") - pl.col("share_other")
        table = both.with_columns(shares).select(
            *PAIR, shares, difference.alias("difference"), "partial_correlation", "partial_correlation_other"
        )
    else:
        table = _tested(fit, fit.result.tests, region, other)
        table = table.join(both.select(*PAIR, shares), on=PAIR, how="left", maintain_order="left").with_columns(shares)
    return table.insert_column(0, pl.lit(region).alias("region")).insert_column(1, pl.lit(other or REST).alias("other"))


def _tested(fit: NetworkFit, tests: Tests, region: str, other: str | None) -> pl.DataFrame:
    """The candidates that are called in the tissue or on either side, or that differ."""
    numbers, regions = fit.result.pair_numbers(tests.candidates), np.array(tests.section_regions)
    called = is_called(fit, tests.log_q[:, numbers])
    pooled = estimated(tests.estimates[0, numbers], tests.standard_errors[0, numbers])
    linked = called[0] & (pooled["lower"] * pooled["upper"] > 0)
    ours, theirs = regions == region, (regions != region) if other is None else (regions == other)
    sections = np.flatnonzero(ours).tolist(), np.flatnonzero(theirs).tolist()
    sides = Sides(tests.section_slides.tolist(), sections, linked.tolist(), tests.log_q.shape[1])
    with running(1, False) as run:
        found = _core.network_compare(tests.by_section.ravel(), sides, run)
    first, second = found["estimates"].T
    columns = {
        "partial_correlation": first,
        "partial_correlation_other": second,
        "difference": first - second,
        "lower": found["bounds"][:, 0],
        "upper": found["bounds"][:, 1],
        "p_value": found["p_values"].clip(LEAST_P),
        "q_value": found["q_values"].clip(LEAST_P),
    }
    scopes = [True, *np.isin(tests.regions, regions[ours | theirs])]
    shown = called[scopes].any(axis=0) | (found["q_values"] <= fit.settings["fdr"])
    table = pl.DataFrame(tables.of_pairs(fit.result, tests.candidates) | columns, nan_to_null=True)
    return table.with_columns(replicates=pl.lit(found["replicates"])).filter(shown)
