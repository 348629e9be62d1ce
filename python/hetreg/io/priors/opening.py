"""A prior's file as named columns of text, whether it is a table, a bare list or a VCF."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from hetreg.errors import listing
from hetreg.io.parquet import ParquetTable
from hetreg.io.priors.headers import Header, is_known
from hetreg.io.priors.request import Request, named
from hetreg.io.tables import open_table
from hetreg.io.text.layout import NoHeaderError
from hetreg.io.text.texttable import TextTable
from hetreg.serving.frames import column

FIRST_ROWS = 1000
"""These show what a column holds."""
MOST_COLUMNS = 2000
"""Results for some hundreds of traits side by side. A wider file is data, not a prior."""

_VCF = ["CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO"]


@dataclass(frozen=True)
class PriorFile:
    header: Header
    height: int
    scan: Callable[[Sequence[str]], pl.LazyFrame]
    """Some columns, as the file spells them."""
    has_ratio_weights: bool = False
    """A scoring file says that its weights are odds or hazard ratios."""


def open_prior(request: Request) -> PriorFile:
    table, has_header = _open(request)
    if not has_header and table.height == 1 and len(table.columns) > 1:
        words = table.read(set()).row(0)
        if all(isinstance(word, str) for word in words):  # a list on one line
            names = pl.DataFrame({"id": words})
            return PriorFile(Header(names), len(words), lambda _: names.lazy())
    if table.columns[: len(_VCF)] == _VCF:
        return _from_vcf(table, request)
    if len(table.columns) > MOST_COLUMNS:
        raise request.fault(f"it has {len(table.columns):,} columns and the limit is {MOST_COLUMNS:,}; keep fewer")
    header = Header(table.spelled(table.columns).head(FIRST_ROWS).collect(), has_header)
    file = PriorFile(header, table.height, table.spelled)
    title = table.layout.title if isinstance(table, TextTable) else []
    says = (re.match(r"#weight_type=(OR|HR|odds ratio|hazard ratio)\b", line, re.IGNORECASE) for line in title)
    return replace(file, has_ratio_weights=any(says))


def _open(request: Request) -> tuple[TextTable | ParquetTable, bool]:
    """The table, and whether it has a header. Lists and files of weights often have none."""
    opened = partial(
        open_table, request.path, decimal=request.decimal, sheet=request.sheet, missing_values=request.missing_words
    )
    try:
        table = opened()
        names = table.columns
        if isinstance(table, ParquetTable) or any(is_known(name) or name in request.columns.values() for name in names):
            return table, True
        has_numbers = any(re.match(r"-?[.,]?\d", cell) for row in table.layout.sample[:5] for cell in row[1:])
        if has_numbers and not any(re.fullmatch(r"rs\d+", name) for name in names):
            return table, True
    except NoHeaderError:
        pass
    return opened(header=False), False


def _from_vcf(table: TextTable | ParquetTable, request: Request) -> PriorFile:
    """The fields of a VCF as columns: a GWAS-VCF's, which stand in a sample's place, or else those of INFO."""
    studies = table.columns[len(_VCF) + 1 :]
    packed = ["FORMAT", _study(studies, request)] if studies else ["INFO"]
    rows = table.spelled([*_VCF[:5], *packed])
    start = rows.head(FIRST_ROWS).collect()
    keys = start[packed[0]].str.extract_all(r"\w+" if studies else r"\w+=").explode().drop_nulls()
    keys = keys.str.strip_suffix("=").unique(maintain_order=True)
    if "GT" in keys:
        raise request.fault("it is a VCF of genotypes; a prior's VCF holds a study's results, or only sites")

    def value(key: str) -> pl.Expr:
        if not studies:
            return pl.col("INFO").str.extract(rf"(?:^|;){key}=([^;]*)")
        # Each row lists its own fields.
        place = pl.col("FORMAT").str.extract(rf"^(.*?)\b{key}\b").str.count_matches(":", literal=True)
        return column(packed[1]).str.split(":").list.get(place, null_on_oob=True)

    fields = {name: pl.col(name) for name in _VCF[:5]} | {key: value(key) for key in keys if key not in _VCF}
    if "ID" in keys:
        fields["ID"] = pl.coalesce(pl.col("ID").replace(".", None), value("ID"))

    def scan(names: Sequence[str]) -> pl.LazyFrame:
        return rows.select(fields[name].alias(name) for name in names)

    return PriorFile(Header(start.select(**fields)), table.height, scan)


def _study(studies: list[str], request: Request) -> str:
    """The column of a GWAS-VCF that the request's trait or study names. It then has no rows left to choose."""
    wanted = {name.casefold() for name in [*request.traits, *filter(None, [request.study])]}
    found = [name for name in studies if not wanted or name.casefold() in wanted]
    if len(found) != 1:
        raise request.fault(
            f"it is a VCF with the columns {listing(studies)}; if they are studies, choose one with {named('trait')}"
        )
    request.traits, request.study = [], None
    return found[0]
