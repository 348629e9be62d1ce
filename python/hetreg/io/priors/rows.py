"""The rows of a prior's file that count, in one vocabulary."""

import re
from collections.abc import Sequence

import polars as pl

from hetreg._util.memory import require_memory
from hetreg.errors import counted, listing
from hetreg.io.priors import evidence
from hetreg.io.priors.catalogue import catalogue_rows
from hetreg.io.priors.columns import Roles, find_roles
from hetreg.io.priors.headers import plain
from hetreg.io.priors.identity import identified
from hetreg.io.priors.opening import PriorFile, open_prior
from hetreg.io.priors.request import Request, named, names_only, naming
from hetreg.io.priors.values import NO_NUMBER, commonest, numbers, require, text

MEMORY_PER_ROW = 500
"""Bytes, at the peak of reading."""

_TESTS = r"^((ADD|DOM|REC)(-.*)?|HET|HOM|GENO(_2DF)?|TREND|ALLELIC)$"
"""Tests of a variant, as PLINK and REGENIE name them. Other rows are the covariates'."""
_ADDITIVE = r"(ADD|TREND)(-(WGR|LR|LOG|FIRTH|SPA|POISSON|COX|META|CONDTL))*"
_COLUMNS = "id chromosome position effect_allele other_allele effect p_value neg_log10_p count aliases"


def read_rows(request: Request) -> pl.DataFrame:
    """The table of a `Prior`, strongest evidence first."""
    file = open_prior(request)
    roles = find_roles(file.header, request)
    request.notes.insert(0, f"{request.path.name} has {counted(file.height, 'row')}.")
    rows = evidence.significant(_candidates(file, roles, request), roles, request)
    rows = _chosen(rows, roles.traits, request.traits, "trait", request)
    rows = _chosen(rows, roles.studies, [request.study] if request.study else [], "study", request)
    rows = _of_one_test(rows, roles, request)
    if roles.risk_allele:
        table = catalogue_rows(rows, roles, request)
    else:
        count = pl.lit(numbers(rows, roles.count, request)) if roles.count else NO_NUMBER
        effect = _effects(rows, roles, request, file.has_ratio_weights)
        table = identified(rows, roles, request).with_columns(*rows[evidence.COLUMNS], effect=effect, count=count)
    table = request.keep(
        table.select(_COLUMNS.split()), pl.col("id").is_not_null(), "with neither an id nor a position"
    )
    if table["count"].count():
        least = 1 if request.min_count is None else request.min_count
        table = request.keep(table, pl.col("count") >= least, f"with a count below {least:g}")
    elif request.min_count is not None:
        raise request.fault(f"{named('min_count')} needs a column of counts; name it with {naming('count')}")
    if table.is_empty():
        raise request.fault(f"no variable is left for the prior. {' '.join(request.notes)}")
    return _distinct(table.sort("neg_log10_p", descending=True, maintain_order=True), request)


def _candidates(file: PriorFile, roles: Roles, request: Request) -> pl.DataFrame:
    """The columns that have a role, in the rows that may count. Of millions of rows, only these are ever held."""
    rows = every = file.scan(roles.columns())
    if (sieve := evidence.sieve(roles, request)) is None:
        require_memory(MEMORY_PER_ROW * file.height, f"the prior in {request.path}", "keep its strongest variants")
    else:
        rows = rows.filter(sieve)
    if not roles.test:
        return rows.collect(engine="streaming")
    is_test = text(roles.test).str.contains(_TESTS)
    found = rows.filter(is_test).collect(engine="streaming")
    if found.is_empty() and every.filter(is_test).head(1).collect().is_empty():
        tests = listing(commonest(every.head(1000).collect(), text(roles.test)))
        raise request.fault(
            f"column {roles.test!r} has {tests} and no additive test; to take every row, give {naming('test', None)}"
        )
    return found


def _of_one_test(rows: pl.DataFrame, roles: Roles, request: Request) -> pl.DataFrame:
    if not roles.test:
        return rows
    present = commonest(rows, text(roles.test))
    additive = [test for test in present if re.fullmatch(_ADDITIVE, test)]
    if not additive and request.wants_effects:
        raise request.fault(f"its hits are of the test {listing(present)}, which is not additive; {names_only()}")
    tests = [test for test in additive if "CONDTL" not in test] or additive or present
    if any("CONDTL" in test for test in tests):
        request.notes.append(f"The test is conditional ({listing(tests)}).")
    return request.keep(rows, text(roles.test).is_in(tests), "of another test")


def _chosen(rows: pl.DataFrame, names: Sequence[str], wanted: list[str], role: str, request: Request) -> pl.DataFrame:
    """The rows of some traits or of a study."""
    if not wanted:
        return rows
    if not names:
        raise request.fault(f"{named(role)} needs a column that names each row's {role}; give {naming(role)}")

    def is_among(values: list[str]) -> pl.Expr:
        folded = [value.strip().lower() for value in values]
        return pl.any_horizontal(text(name).str.to_lowercase().is_in(folded) for name in names)

    for value in wanted:
        if rows.filter(is_among([value])).is_empty():
            present = listing(commonest(rows, text(names[0])), 10)
            raise request.fault(f"no hit is of the {role} {value!r}; there are {present}")
    return request.keep(rows, is_among(wanted), f"of another {role}")


def _effects(rows: pl.DataFrame, roles: Roles, request: Request, ratio_weights: bool) -> pl.Expr:
    """Additive effects per copy of the effect allele."""
    if not request.wants_effects:
        return NO_NUMBER
    for flag in roles.flags:
        marked = ~text(flag).str.to_lowercase().is_in(["false", "f", "0", "no"] if "is" in plain(flag) else [])
        if count := rows.select(marked.sum()).item():
            kind = plain(flag).removeprefix("is") if "is" in plain(flag) else "per-dosage"
            raise request.fault(
                f"it has {kind} weights in {counted(count, 'row')}, and a prior's are additive; {names_only()}"
            )
    names = [name for name in roles.effects if rows.select(text(name).count()).item()]
    if len(names) > 1:
        raise request.fault(
            f"it has the effect columns {listing(names)}; choose one with {named('effect')}, or {names_only()}"
        )
    if not names:
        return NO_NUMBER
    if roles.traits and len(traits := commonest(rows, text(roles.traits[0]))) > 1:
        raise request.fault(f"it has effects on {listing(traits)}; choose one with {named('trait')}, or {names_only()}")
    name = names[0]
    values = numbers(rows, name, request)
    require(rows, name, values.is_finite(), "finite", request)
    if roles.effect_allele:
        request.notes.append(f"Effects are per copy of the allele in {roles.effect_allele!r}.")
    # Scoring files that say "OR" often hold logs already, which lie round 0 and not round 1.
    ratio_weights = ratio_weights and (values > 0).all() and (values > 0.7).sum() > len(values) / 2
    if not (roles.effects[name] or ratio_weights or _is_binary_htp(rows, roles)):
        return pl.lit(values)
    require(rows, name, values > 0, "a ratio above zero", request)
    request.notes.append(f"The effects are the logarithms of {name!r}.")
    # Without Firth's correction, REGENIE's ratio is of raw allele counts, and the model's effect stands in Info.
    fitted = text(roles.htp.get("info")).str.extract(r"REGENIE_BETA=([^;]+)").cast(pl.Float64, strict=False)
    if rows.select(fitted.count()).item():
        request.notes.append("REGENIE_BETA is preferred where a row has it.")
    return pl.lit(rows.with_columns(effect=pl.coalesce(fitted, values.log()))["effect"])


def _is_binary_htp(rows: pl.DataFrame, roles: Roles) -> bool:
    """REGENIE's --htp output heads both slopes and odds ratios "Effect"."""
    has_controls = text(roles.htp.get("numcontrols")).cast(pl.Float64, strict=False) > 0
    is_binary = text(roles.test).str.contains("-(LOG|FIRTH|SPA|POISSON|COX)") | has_controls
    return bool(roles.htp and rows.select(is_binary.any()).item())


def _distinct(table: pl.DataFrame, request: Request) -> pl.DataFrame:
    """One row for each variant. Rows that share an id but not their place or alleles are different variants."""
    if table["id"].n_unique() == table.height:
        return table
    alleles = pl.col("effect_allele"), pl.col("other_allele")
    pair = {"low": pl.min_horizontal(alleles), "high": pl.max_horizontal(alleles)}
    place = pl.col("position").fill_null(pl.col("position").max().over("id"))
    known = pl.col("other_allele").is_not_null()
    variant = pl.struct("id", place, *(pl.when(known).then(allele).alias(name) for name, allele in pair.items()))
    if not table["neg_log10_p"].count():
        oriented = pl.when(alleles[0] > alleles[1]).then(-pl.col("effect")).otherwise("effect")
        clashes = table.filter(oriented.drop_nulls().n_unique().over(variant) > 1)["id"].unique(maintain_order=True)
        if len(clashes):
            raise request.fault(f"{listing(clashes)} has several rows with different effects; keep one for each")
    return request.keep(table, variant.is_first_distinct(), "repeating an earlier or stronger one")
