"""From the estimator's parameters and the data to the core, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from hetreg import _core
from hetreg._util.arrays import Floats, Integers
from hetreg._util.memory import require_memory
from hetreg._util.runtime import Run
from hetreg.data.account import Account
from hetreg.errors import InputError, counted, listing, on_command_line, option, require_choice
from hetreg.models.network import layout, panel
from hetreg.models.network.cells import Cells, Labels
from hetreg.models.network.result import Adjustments, Edges, Fields, Result, Rows

LEAST_CELLS = 50
"""A smaller field gets no calls."""
MOST_GENES = 5000
MOST_CELL_TYPES = 500


@dataclass(frozen=True)
class Options:
    """The estimator's parameters that shape the result, checked."""

    cell_type: str | None
    fov: str | None
    coords: Sequence[str]
    region: Any
    slide: str | None
    genes: Any
    total: str | None
    values: str
    borrow: bool
    fdr: float
    basis: str
    recheck_types: bool
    random_state: int

    @classmethod
    def of(cls, parameters: dict[str, Any]) -> "Options":
        return cls(**{name: parameters[name] for name in cls.__annotations__})

    def __post_init__(self) -> None:
        require_choice("values", self.values, ("counts", "continuous"))
        require_choice("basis", self.basis, ("legendre", "hermite"))
        if not isinstance(self.fdr, Real) or not 0 < self.fdr < 1:
            raise InputError(f"fdr must be a share between 0 and 1, such as 0.05, not {self.fdr!r}")
        coords = self.coords
        if (
            not isinstance(coords, tuple | list)
            or [type(name) for name in coords] != [str, str]
            or coords[0] == coords[1]
        ):
            raise InputError(f"coords must be the names of two columns, such as ('x', 'y'), not {coords!r}")
        for name in ("cell_type", "fov", "slide", "total"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(f"{name} must be a column's name or None, not a {type(value).__name__}")
        for name in ("borrow", "recheck_types"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r}")


@dataclass(frozen=True)
class Tissue:
    """The cells as the core takes them."""

    matrix: Any
    are_counts: bool
    x: Floats
    y: Floats
    depths: Floats | None
    types: Integers | None
    fields: list[tuple[Integers, int, int]]
    """Each field's rows, slide and region."""


def fit(options: Options, data: Any, run: Run) -> tuple[Result, Rows, Account, dict[str, Any]]:
    """The fit's results and account, and plain values for the parameters that are objects."""
    counts, by_column = options.values == "counts", isinstance(options.region, str)
    roles = [
        *options.coords,
        options.cell_type,
        options.fov,
        options.slide,
        options.total,
        options.region,
    ]
    genes, account = panel.read(data, options.genes, counts, [name for name in roles if isinstance(name, str)])
    if len(genes.chosen) > MOST_GENES:
        raise InputError(
            f"there are {len(genes.chosen):,} genes and the limit is {MOST_GENES:,}; choose some with {option('genes')}"
        )

    cells = Cells(genes.cells, account)
    x, y = (cells.numbers(name, "coords") for name in options.coords)
    fov, slide = cells.labels(options.fov, "fov"), cells.labels(options.slide, "slide")
    types = cells.labels(options.cell_type, "cell_type")
    region: Labels | dict[str, str] | None
    if by_column or options.region is None:
        region = cells.labels(options.region, "region", needed=False)
    else:
        region = layout.region_by_field(options.region, options.fov, options.slide)
    depths = None if options.total is None else cells.numbers(options.total, "total")
    genes.check(cells.used, counts)
    if counts and depths is None:
        depths = genes.totals()
    if depths is not None:
        _drop_empty(cells, depths, options.total)
    if account.rows_used < LEAST_CELLS:
        raise InputError(" ".join([f"a network needs {LEAST_CELLS} cells or more.", *account.lines()]))

    fields, members = layout.divide(cells, x, y, fov, slide, region)
    if fields.cells.max() < LEAST_CELLS:
        raise InputError(
            f"a field of view needs {LEAST_CELLS} cells, and the largest has {fields.cells.max()}; "
            f"merge fields or regions, or set {'--fov none' if on_command_line() else 'fov=None'} to tile the slide"
        )
    _require_memory(fields, len(genes.chosen), run.threads)
    type_codes = None
    if types is not None:
        type_codes = _cell_types(types, options.recheck_types, genes, cells, depths if counts else None, run)
    region_codes = np.unique(fields.regions, return_inverse=True)[1]
    large = [rows if len(rows) >= LEAST_CELLS else rows[:0] for rows in members]
    views = list(zip(large, fields.slides.tolist(), region_codes.tolist(), strict=True))
    found = _core.network_fit(
        Tissue(genes.for_core(whole=False), counts, x, y, depths, type_codes, views), options, run
    )
    adjustments = _adjustments(found["adjustments"], fields, genes.chosen, account)
    edges = Edges(found["field"], found["genes"].reshape(-1, 2), found["probability"], found["summary"])
    local, shared = found["local_correlation"], found["global_correlation"]
    result = Result(
        genes.chosen, fields, adjustments, edges, found["density"], local, shared, found["rounds"], found["converged"]
    )
    rows = Rows(x, y, members, type_codes, types.names if types else [], found["coefficients"])
    resolved = {
        "genes": None if options.genes is None else genes.chosen,
        "region": region if isinstance(region, dict) else options.region,
    }
    return result, rows, account, resolved


def _drop_empty(cells: Cells, depths: Floats, column: str | None) -> None:
    if len(negative := np.flatnonzero(cells.used & (depths < 0))):
        raise InputError(f"total: {column!r} is negative in row {negative[0] + 1}; give each cell's raw total count")
    cells.drop(depths == 0, "with a total count of zero")


def _require_memory(fields: Fields, genes: int, threads: int) -> None:
    cells, count = float(fields.cells.sum()), len(fields.names)
    kept = 4 * cells * (genes + 30) + count * (4 * genes**2 + 4000 * genes) + 24 * count**2
    # A thread that waits for help with one field takes up another.
    at_work = min(count, 2 * threads) * (float(fields.cells.max()) * (16 * genes + 3000) + 4 * genes**2)
    job = f"A network of {counted(genes, 'gene')} in {counted(count, 'field')}"
    require_memory(kept + at_work, job, f"choose fewer genes with {option('genes')}, or fit one slide at a time")


def _cell_types(
    types: Labels, recheck: bool, genes: panel.Panel, cells: Cells, depths: Floats | None, run: Run
) -> Integers:
    """The type that each cell is adjusted as."""
    if len(types.names) > MOST_CELL_TYPES:
        raise InputError(
            f"cell_type has {len(types.names):,} different values and the limit is {MOST_CELL_TYPES}; "
            "name the column of the types, not of ids or measurements"
        )
    if not recheck or len(types.names) < 2:
        return types.codes
    rows = np.flatnonzero(cells.used)
    codes = _core.network_reassign_types(genes.for_core(whole=True), rows, types.codes, depths, run)
    if moved := np.count_nonzero(codes[rows] != types.codes[rows]):
        cells.account.notes.append(
            f"Adjusted {counted(moved, 'cell')} ({moved / len(rows):.1%}) as the type that their expression fits, "
            f"not as labelled, since wrong labels make false edges; {option('recheck_types', False)} keeps the labels."
        )
    return codes


def _adjustments(of_fields: list[Any], fields: Fields, genes: list[str], account: Account) -> Adjustments:
    """The core's report on each field as arrays, with the fields and genes that it could not use accounted for."""
    analysed = np.array([field is not None for field in of_fields])
    small = fields.cells < LEAST_CELLS
    for left_out, reason in (
        (small, f"under {LEAST_CELLS} cells"),
        (~analysed & ~small, "too few cells for their types"),
    ):
        names = [fields.names[field] for field in np.flatnonzero(left_out)]
        account.drop_rows(
            fields.cells[left_out].sum(), f"in {counted(len(names), 'field')} with {reason}: {listing(names)}"
        )
    degrees, patterns, varying = map(np.array, zip(*filter(None, of_fields), strict=True))
    for flagged, where in (
        (~varying.any(axis=0), "every field"),
        (varying.any(axis=0) & ~varying.all(axis=0), "some fields"),
    ):
        if names := [genes[gene] for gene in np.flatnonzero(flagged)]:
            account.notes.append(
                f"{counted(len(names), 'gene')} constant in {where}, so without edges there: {listing(names)}."
            )
    counts = np.zeros((3, len(of_fields)), np.int64)
    counts[:, analysed] = degrees, patterns, (~varying).sum(axis=1)
    return Adjustments(analysed, *counts)
