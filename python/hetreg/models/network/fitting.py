"""From the estimator's parameters and the data to the core, and back."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hetreg import _core
from hetreg._util.arrays import Floats, Integers
from hetreg._util.memory import require_memory
from hetreg._util.runtime import Run
from hetreg.data.account import Account
from hetreg.errors import InputError, counted, listing, option
from hetreg.models.network import layout, panel
from hetreg.models.network.cells import Cells, Labels, without_fields
from hetreg.models.network.options import Options
from hetreg.models.network.result import Adjustments, Edges, Fields, Result, Rows, Tests
from hetreg.serving import frames
from hetreg.serving.labels import Levels

LEAST_CELLS = 50
"""A smaller field gets no calls."""
MOST_GENES = 5000
MOST_CELL_TYPES = 500
BASIS_FUNCTIONS = 10
ARTEFACT_GENES = 100
"""A smaller choice of genes is made up to this many from the panel, so that most pairs are independent."""


@dataclass(frozen=True)
class Tissue:
    """The cells as the core takes them."""

    matrix: Any
    genes: int
    """The network is of this many first columns. The others help to estimate the artefacts."""
    panel: Any
    """Every gene that was counted, or None if the values are not counts."""
    x: Floats
    y: Floats
    totals: Floats | None
    types: Integers | None
    slides: list[Integers]
    """The usable rows of each, of every cell type."""
    fields: list[tuple[Integers, int, int]]
    """Each field's rows, slide and region."""


def fit(options: Options, data: Any, run: Run) -> tuple[Result, Rows, Account, dict[str, Any]]:
    """The fit's results and account, and plain values for the parameters that are objects."""
    if panel.is_several(data):
        data, options = panel.stacked(data, options), replace(options, slide=options.slide or "slide", layer=None)
    genes, account = panel.read(data, options)
    if len(genes.chosen) > MOST_GENES:
        raise InputError(
            f"there are {len(genes.chosen):,} genes and the limit is {MOST_GENES:,}; name some in {option('genes')}, "
            f"or take those found in most cells with {option('genes', 1000, flag='--top-genes')}"
        )

    cells = Cells(genes.cells, account)
    x, y = (cells.numbers(name, "coords") for name in options.coords)
    fov, slide = cells.labels(options.fov, "fov"), cells.labels(options.slide, "slide")
    labels = cells.labels(options.cell_type, "cell_type")
    region: Labels | dict[str, str] | None
    if isinstance(options.region, str | None):
        region = cells.labels(options.region, "region", needed=False)
    else:
        region = layout.listed_regions(options.region, options.fov, options.slide)
    totals = None if options.total is None else cells.numbers(options.total, "total")
    genes.check(cells.used, options.counts)
    if not options.counts and (sparse_genes := genes.with_zeros()):
        genes, options, totals = _of_normalised(sparse_genes, options, totals, cells)
    if options.counts and totals is None:
        totals = genes.totals()
    if totals is not None:
        _drop_empty(cells, totals, options.total)
    _require_cells(account)

    whole = genes.for_core(genes.genes)
    types = labels and _cell_types(labels, options.recheck_types, whole, cells, totals if options.counts else None, run)
    slides = layout.rows_by_slide(cells, slide)
    if labels and types and options.within is not None:
        _keep_one_type(cells, labels, types, options.within)
    fields, members = layout.divide(cells, x, y, fov, slide, region)
    if fields.cells.max() < LEAST_CELLS:
        raise InputError(
            f"a field of view needs {LEAST_CELLS} cells, and the largest has {fields.cells.max()}; "
            f"merge fields or regions, or set {without_fields()} to tile the slide"
        )
    _require_memory(fields, len(genes.chosen), run.threads)
    regions, region_codes = np.unique(fields.regions, return_inverse=True)
    large = [rows if len(rows) >= LEAST_CELLS else rows[:0] for rows in members]
    views = list(zip(large, fields.slides.tolist(), region_codes.tolist(), strict=True))
    matrix = (
        whole if genes.chosen == genes.genes else genes.for_core(genes.chosen + genes.commonest_others(ARTEFACT_GENES))
    )
    codes = types.codes if types else None
    tissue = Tissue(matrix, len(genes.chosen), whole if options.counts else None, x, y, totals, codes, slides, views)
    found = _core.network_fit(tissue, options, run)

    adjustments = _adjustments(found["adjustments"], fields, genes.chosen, account)
    if types and len(types.names) > 1 and not found["has_spillover"]:
        account.notes.append(
            "Too few genes mark the types to estimate spillover, so a pair of one type's markers may be due to it."
        )
    analysed = np.flatnonzero(adjustments.analysed)
    tests = _tests(found, regions.tolist(), types, np.concatenate([members[field] for field in analysed]))
    edges = Edges(
        analysed[found["edge_fields"]],
        tests.candidates[found["edge_candidates"]],
        found["probabilities"],
        found["summaries"].reshape(-1, 3),
    )
    learned = found["density"], found["local_correlation"], found["global_correlation"]
    result = Result(genes.chosen, fields, adjustments, edges, tests, *learned, found["rounds"], found["converged"])
    linked = [genes.chosen[gene] for gene in np.unique(tests.candidates)]
    ids = [name for name in genes.cells.columns if frames.is_id_name(name) and name not in genes.genes]
    rows = Rows(
        ids=frames.pick(genes.cells, ids),
        x=x,
        y=y,
        members=members,
        cell_types=codes,
        type_names=types.names if types else [],
        levels=found["levels"].reshape(-1, len(analysed)),
        shaped_edges=np.flatnonzero(found["shaped"]),
        shapes=found["shapes"].reshape(-1, BASIS_FUNCTIONS),
        linked_genes=linked,
        expression=genes.copy_of(linked, options.counts),
        totals=totals if options.counts else None,
    )
    resolved = {
        "genes": None if options.genes is None else genes.chosen,
        "region": region if isinstance(region, dict) else options.region,
        "slide": options.slide,
    }
    return result, rows, account, resolved


def _tests(found: "_core.Network", regions: list[str], types: Labels | None, rows: Integers) -> Tests:
    scopes, sections = regions if len(regions) > 1 else [], found["sections"].reshape(-1, 2)
    candidates = found["candidates"].reshape(-1, 2)
    cells = np.bincount(types.codes[rows]) if types else np.array([len(rows)])
    present = np.flatnonzero(cells) if types else np.arange(0)
    return Tests(
        regions=scopes,
        estimates=found["estimates"].reshape(1 + len(scopes), -1),
        standard_errors=found["standard_errors"].reshape(1 + len(scopes), -1),
        log_p=found["log_p"].reshape(1 + len(scopes), -1),
        log_q=found["log_q"].reshape(1 + len(scopes), -1),
        candidates=candidates,
        variation=found["variation"],
        section_slides=sections[:, 0],
        section_regions=[regions[code] for code in sections[:, 1]],
        by_section=found["by_section"].reshape(len(candidates), len(sections), 2, 6),
        types=[types.names[code] for code in present] if types else [],
        type_cells=cells[present],
        by_type=found["by_type"].reshape(len(candidates), len(cells), 3)[:, present],
    )


def _of_normalised(
    genes: panel.Panel, options: Options, totals: Floats | None, cells: Cells
) -> tuple[panel.Panel, Options, Floats | None]:
    """Normalising leaves the zeros, which shallow cells have more of, so all genes still follow the depth."""
    from hetreg.models.network.normalised import counts_behind

    notes = cells.account.notes
    if totals is None and not genes.is_whole:
        raise InputError(
            f"these {len(genes.genes)} genes have many zeros, as normalised counts do, so they all follow the cells' "
            f"depth and would seem linked; name the column of each cell's total count or size with {option('total')}, "
            "or give all the genes that were measured"
        )
    if (counts := counts_behind(genes.matrix, cells.used, totals, genes.is_whole)) is not None:
        notes.append("The values are counts that were scaled or logged, so the counts themselves were analysed.")
        return replace(genes, matrix=counts), replace(options, values="counts"), totals
    if totals is None:
        notes.append("The values have many zeros, so each cell's number of detected genes served as its depth.")
        totals = np.asarray((genes.matrix != 0).sum(axis=1), np.float64).ravel()
    return genes, options, totals


def _require_cells(account: Account) -> None:
    if account.rows_used < LEAST_CELLS:
        raise InputError(" ".join([f"a network needs {LEAST_CELLS} cells or more.", *account.lines()]))


def _keep_one_type(cells: Cells, labels: Labels, types: Labels, wanted: Any) -> None:
    if (code := Levels(labels.names).find(wanted)) < 0:
        raise InputError(f"within: there is no cell type {wanted!r}; choose from {listing(labels.names, 20)}")
    cells.drop(labels.codes != code, f"of other types than {labels.names[code]!r}, which count only as neighbours")
    cells.drop(types.codes != code, "whose expression fits another type")
    _require_cells(cells.account)


def _drop_empty(cells: Cells, totals: Floats, column: str | None) -> None:
    if len(negative := np.flatnonzero(cells.used & (totals < 0))):
        raise InputError(f"total: {column!r} is negative in row {negative[0] + 1}; give each cell's raw total count")
    cells.drop(totals == 0, "with a total count of zero")


def _require_memory(fields: Fields, genes: int, threads: int) -> None:
    cells, count = float(fields.cells.sum()), len(fields.names)
    kept = 4 * cells * (genes + 30) + count * (6 * genes**2 + 4000 * genes) + 24 * count**2 + 50 * genes**2
    # A thread that waits for help with one field takes up another.
    at_work = min(count, 2 * threads) * (float(fields.cells.max()) * (16 * genes + 3000) + 40 * genes**2)
    job = f"A network of {counted(genes, 'gene')} in {counted(count, 'field')}"
    require_memory(kept + at_work, job, f"choose fewer genes with {option('genes')}, or fit one slide at a time")


def _cell_types(types: Labels, recheck: bool, matrix: Any, cells: Cells, totals: Floats | None, run: Run) -> Labels:
    """The type that each cell is adjusted as."""
    if len(types.names) > MOST_CELL_TYPES:
        raise InputError(
            f"cell_type has {len(types.names):,} different values and the limit is {MOST_CELL_TYPES}; "
            "name the column of the types, not of ids or measurements"
        )
    if not recheck or len(types.names) < 2:
        return types
    rows = np.flatnonzero(cells.used)
    codes = _core.network_reassign_types(matrix, rows, types.codes, totals, run)
    if moved := np.count_nonzero(codes[rows] != types.codes[rows]):
        cells.account.notes.append(
            f"Adjusted {counted(moved, 'cell')} ({moved / len(rows):.1%}) as the type that their expression fits, "
            f"not as labelled, since wrong labels make false edges; {option('recheck_types', False)} keeps the labels."
        )
    return Labels(codes, types.names)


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
