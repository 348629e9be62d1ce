"""Tables with a row for each feature and a column for each sample."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

from hetreg._util.arrays import Floats
from hetreg._util.memory import require_memory
from hetreg.errors import InputError, counted, listing, require_columns
from hetreg.io.parquet import ParquetTable
from hetreg.io.text import cells
from hetreg.io.text.layout import GCT, MOST_COLUMNS, ROW_NAMES, SAMPLE_ROWS
from hetreg.io.text.lines import NUMBER
from hetreg.io.text.texttable import TextTable
from hetreg.serving import frames

SAMPLE_IDS = "sample"
"""The column that the header becomes."""
OUTER_COLUMNS = 100
"""Annotation stands beside the samples, so only this many columns on either side have their values examined."""
LEAST_EVIDENCE = 20
"""With fewer features, a sample may hold only whole numbers by chance."""

_OF = r"(genes?|transcript|probe(set)?|feature|protein|entrez|ensembl|hugo|hgnc|ncbi|refseq|uniprot|locus)"
_PLACES = re.compile(
    rf"(?i)(({_OF}|tx|chrom|exon(ic)?|eff(ective)?)[ _.]?)*(chr(om(osome)?)?|seqnames?|start|end|stop|pos(ition)?"
    r"|strand|len(gth)?|width|size|bp|m/?z|cytoband|gc[ _.]?content)([ _.]?(\(?(bp|kb)\)?|name|pos(ition)?))?"
    r"|.*[ _.]length"
)
_NAMES = re.compile(rf"(?i)(({_OF}|symbol|name|id|description|accession|(bio)?type)[ _.]?)+|.*[ _.]ids?")


def transposed(table: TextTable | ParquetTable, text: list[str], path: Path, decimal: str | None) -> pl.DataFrame:
    """A row for each sample. Columns that describe the features are left out."""
    described = _named_annotation(table)
    rows = table.read(set(described), ids=False)
    if rows.height > MOST_COLUMNS or not rows.height or rows.width == len(described):
        samples = rows.width - len(described)
        raise InputError(f"{path} has {rows.height:,} features and {samples:,} samples; it cannot be transposed")
    others = [name for name in rows.columns if name not in described]
    outer = others[:OUTER_COLUMNS] + others[OUTER_COLUMNS:][-OUTER_COLUMNS:]
    described += _evident_annotation(frames.pick(rows, outer).head(SAMPLE_ROWS[1]))
    features, naming = _feature_names(table, frames.pick(rows, described))
    values, is_named = frames.without(rows, described), features.is_not_null()
    id_name = described[0] if described[0] in text else SAMPLE_IDS
    names, repeated = _numbered([id_name, *features.drop_nulls()])
    for concerned, remark in (
        (unused := [name for name in described if name != naming], f"not samples, so left out: {listing(unused, 8)}"),
        (features.null_count(), f"left out {counted(features.null_count(), 'row')} without a name"),
        (repeated, f"later rows of a repeated name are numbered: {listing(repeated)}"),
    ):
        if concerned:
            warnings.warn(f"{path}: {remark}", stacklevel=3)
    require_columns(text, names, str(path))
    require_memory(2.0 * rows.estimated_size(), f"transposing {path}", "keep fewer features")
    # Polars would take a matrix of one feature for a column of lists.
    if all(dtype.is_numeric() for dtype in set(values.dtypes)) and set(text) <= {id_name} and len(names) > 2:
        values = values.filter(is_named) if features.has_nulls() else values
        flipped = pl.from_numpy(values.cast(pl.Float64).to_numpy(order="c"), schema=names[1:], orient="col")
        flipped = flipped.fill_nan(None) if any(values.null_count().row(0)) else flipped
    else:
        # Rows such as sex or cohort stand among the numbers, so types are settled after turning.
        spelled = frames.pick(table.read(set(table.columns)), values.columns).filter(is_named)
        columns = spelled.transpose(column_names=names[1:]).get_columns()
        counts = cells.tally(columns)
        counts[[name in text or frames.is_id_name(name) for name in names[1:]]] = cells.ONE_WORD
        flipped = pl.DataFrame(cells.convert(columns, cells.Numbering(path, decimal).readings(names[1:], counts)))
    return flipped.insert_column(0, pl.Series(id_name, values.columns))


def _named_annotation(table: TextTable | ParquetTable) -> list[str]:
    """The column of names, and then the others that the header shows to describe the features."""
    first, last = table.columns[0], table.columns[-1]
    named = [name for name in table.columns if name == ROW_NAMES or _PLACES.fullmatch(name) or _NAMES.fullmatch(name)]
    if first not in named and _NAMES.fullmatch(last):  # R users add the names to a matrix as its last column
        start = table.spelled([first]).head(SAMPLE_ROWS[1]).collect().to_series().alias("").cast(pl.String)
        first = last if all(map(NUMBER.fullmatch, start.drop_nulls())) else first
    title = "\n".join(table.layout.title[:2]) if isinstance(table, TextTable) else ""
    declared = int(gct[1] or 0) if (gct := GCT.match(title)) else 0
    return list(dict.fromkeys([first, *table.columns[1 : 1 + declared], *named]))


def _evident_annotation(head: pl.DataFrame) -> list[str]:
    """Columns with words where the samples have numbers, and ids or lengths at the table's edges."""
    numbers = head.cast(pl.Float64, strict=False).to_numpy()
    is_measured = ~np.isnan(numbers[:, np.isnan(numbers).sum(axis=0).argmin()])
    head, numbers = head.filter(pl.Series(is_measured)), numbers[is_measured]
    counts = (~np.isnan(numbers)).sum(axis=0)
    # A sample that is mostly below a detection limit has many words, but few different ones.
    worded = [
        at
        for at in np.flatnonzero(2 * counts < head.height).tolist()
        if head.to_series(at).alias("").drop_nulls().n_unique() > 2 * counts[at]
    ]
    rest = np.setdiff1d(np.flatnonzero(counts), worded)
    if head.height >= LEAST_EVIDENCE:
        likeness = np.array([_likeness_to_ids(numbers[:, at]) for at in rest])
        if 2 * np.count_nonzero((np.floor(numbers) < numbers).any(axis=0)[rest]) > len(rest):
            likeness = np.ceil(likeness)  # beside samples with fractions, ids need not differ to stand out
        unlike = np.flatnonzero(likeness < 0.9)
        inner = slice(unlike[0], unlike[-1] + 1) if len(unlike) else slice(None)
        if 2 * len(unlike) > len(rest) and likeness[inner].max() < 0.5:
            worded += np.delete(rest, inner).tolist()
    return [head.columns[at] for at in sorted(worded)]


def _likeness_to_ids(values: Floats) -> float:
    """The share of different values, if all are positive whole numbers. Counts have zeros or ties."""
    values = values[~np.isnan(values)]
    return len(np.unique(values)) / len(values) if (values > 0).all() and (values == values.round()).all() else 0.0


def _feature_names(table: TextTable | ParquetTable, annotation: pl.DataFrame) -> tuple[pl.Series, str]:
    """Each row's name, and the column that gives most. Where that is empty, another id stands in."""
    columns, first = {series.name: series.alias("").cast(pl.String) for series in annotation}, annotation.columns[0]
    if isinstance(table, TextTable) and annotation.to_series().has_nulls():
        spelled = table.rows.scan({table.layout.names.index(first): pl.String()}, raw=True).collect().to_series()
        columns[first] = spelled.zip_with(spelled.is_in(["nan", "NaN", "NAN"]), columns[first])  # also a gene
    naming = [
        name
        for at, (name, ids) in enumerate(columns.items())
        if not _PLACES.fullmatch(name)
        and not (name == ROW_NAMES and ids.str.contains(r"^\d+$").all())
        and (at == 0 or 2 * ids.n_unique() > len(ids))
    ] or [first]
    return pl.select(pl.coalesce(columns[name] for name in naming)).to_series(), naming[0]


def _numbered(names: list[str]) -> tuple[list[str], list[str]]:
    """The names with #2, #3 and so on after later copies, as variants have them; and those copies."""
    seen, copies = Counter[str](), []
    for at, name in enumerate(names):
        seen[name] += 1
        if seen[name] > 1:
            names[at] = f"{name}#{seen[name]}"
            copies.append(names[at])
    return names, copies
