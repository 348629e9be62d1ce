"""The rows of a prior's file that count, in one vocabulary."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import NormalDist

import polars as pl

from hetreg._util.memory import require_memory
from hetreg.errors import InputError, counted, listing
from hetreg.io.priors.columns import Roles, find_roles, is_known, is_log_p, is_ratio, plain
from hetreg.io.tables import ParquetTable, open_table
from hetreg.io.text import cells
from hetreg.io.text.layout import NoHeaderError
from hetreg.io.text.texttable import TextTable
from hetreg.serving.frames import column

MEMORY_PER_ROW = 500
"""Bytes, at the peak of reading."""

_ADDITIVE_TESTS = ("ADD", "ADD-WGR-LR", "ADD-WGR-FIRTH", "ADD-WGR-SPA", "TREND")
"""As PLINK and REGENIE name them, in order of preference. Other rows are covariates' or other models'."""
_OTHER_TESTS = ("DOM", "REC", "HET", "HOM", "GENO_2DF")
_NOT_REPORTED = ["NR", "NS", "#NA", "?", "-"]
_EVIDENCE = ("p_value", "neg_log10_p", "count")
_NO_TEXT = pl.lit(None, pl.String)
_NO_NUMBER = pl.lit(None, pl.Float64)
_TO_NAMES = "pass use='variables' to take only the names"


@dataclass
class Request:
    """What the user asked of a prior's file. The fields are `read_prior`'s options."""

    path: Path
    p_threshold: float
    effect: str | None
    p_value: str | None
    min_count: float | None
    traits: list[str]
    study: str | None
    use: str
    decimal: str | None
    sheet: str | None
    notes: list[str] = field(default_factory=list)

    def fault(self, message: str) -> InputError:
        return InputError(f"{self.path}: {message}")


def read_rows(request: Request) -> pl.DataFrame:
    """The table of a `Prior`, strongest evidence first."""
    table = _open(request)
    if table.height == 1 and len(table.columns) > 1 and not any(map(is_known, table.columns)):
        words = table.read(set()).row(0)
        if all(isinstance(word, str) for word in words):  # a list on one line
            return _standard(pl.DataFrame({"id": words}), find_roles(["id"], request.path, None, None), request)
    roles = _completed(find_roles(table.columns, request.path, request.effect, request.p_value), table, request)
    rows = table.spelled(roles.columns())
    if roles.test:
        rows = rows.filter(_text(roles.test).is_in([*_ADDITIVE_TESTS, *_OTHER_TESTS]))
    if roles.p_value and request.p_threshold < 1:
        rows = rows.filter(_may_pass(roles.p_value, request.p_threshold))
    else:
        require_memory(MEMORY_PER_ROW * table.height, f"the prior in {request.path}", "keep its strongest variants")
    request.notes.append(f"{request.path.name} has {counted(table.height, 'row')}.")
    return _standard(rows.collect(engine="streaming"), roles, request, _weights_are_ratios(table))


def _open(request: Request) -> TextTable | ParquetTable:
    """Lists and PLINK score files have no header."""
    try:
        table = open_table(request.path, decimal=request.decimal, sheet=request.sheet)
        if isinstance(table, ParquetTable) or any(map(is_known, table.columns)):
            return table
        has_numbers = any(re.match(r"-?[.,]?\d", cell) for row in table.layout.sample[:5] for cell in row[1:])
        if has_numbers and not re.fullmatch(r"rs\d+", table.columns[0]):
            return table
    except NoHeaderError:
        pass
    return open_table(request.path, decimal=request.decimal, sheet=request.sheet, header=False)


def _completed(roles: Roles, table: TextTable | ParquetTable, request: Request) -> Roles:
    """Roles for the columns of a small table whose header, if it has one, says too little."""
    is_told = roles.effects or roles.p_value or roles.z_score or roles.count or roles.flags
    if roles.position or (roles.ids and (is_told or len(table.columns) == 1)):
        return roles
    start = table.spelled(table.columns).head(1000).collect()
    filled = [series.cast(pl.String).drop_nulls() for series in start if series.count()]
    numeric = [series for series in filled if series.str.contains(r"^\s*[-+−]?[.,]?\d[-+\d.,eE]*\s*$").mean() > 0.5]  # type: ignore[operator]
    words = [series for series in filled if series.name not in {other.name for other in numeric}]
    spare = [name for name in [*(series.name for series in words), *table.columns] if name not in roles.columns()]
    if not roles.ids and not spare:
        raise request.fault(f"none of {listing(table.columns)} names the variables; add a column headed 'id'")
    roles = replace(roles, ids=roles.ids or spare[:1])
    alleles = [series.name for series in words if series.str.contains(r"^\s*(?i:[ACGT]+)\s*$").all()]
    if len(alleles) == 1 and alleles != roles.ids and not roles.effect_allele:
        roles = replace(roles, effect_allele=alleles[0])
    numeric = [series for series in numeric if series.name not in roles.columns()]
    if is_told or len(numeric) != 1 or request.use == "variables":
        return roles
    if not roles.effect_allele and not numeric[0].str.contains(r"^\s*[-−]").any():
        raise request.fault(
            f"column {numeric[0].name!r} may hold effects, p-values or counts; "
            f"head it 'effect', 'p' or 'count', or {_TO_NAMES}"
        )
    request.notes.append(f"Column {numeric[0].name!r} is taken for the effects.")
    return replace(roles, effects=[numeric[0].name])


def _weights_are_ratios(table: TextTable | ParquetTable) -> bool:
    title = table.layout.title if isinstance(table, TextTable) else []
    return any(re.match(r"#weight_type=(OR|HR|odds ratio|hazard ratio)\b", line, re.IGNORECASE) for line in title)


def _text(name: str | None) -> pl.Expr:
    if name is None:
        return _NO_TEXT
    text = cells.trimmed(column(name).cast(pl.String))
    return pl.when(~text.is_in(_NOT_REPORTED)).then(text)


def _may_pass(name: str, threshold: float) -> pl.Expr:
    """A quick sieve, so that only a few of millions of rows are held. Odd spellings pass, to be looked at later."""
    value = column(name).cast(pl.Float64, strict=False)
    passes = value.abs() >= -math.log10(threshold) - 1e-6 if is_log_p(name) else (value <= threshold) | (value > 1)
    return passes.fill_null(True) & column(name).is_not_null()


def _numbers(rows: pl.DataFrame, name: str, request: Request) -> pl.Series:
    """A column as floats. A stray word is refused by the id of its row."""
    if rows.schema[name].is_numeric():
        return rows.get_column(name).cast(pl.Float64).fill_nan(None)
    text = rows.select(_text(name).str.strip_chars_start("< ").alias(name)).to_series()
    values = text.cast(pl.Float64, strict=False)
    if values.count() < text.count():
        readings = cells.Numbering(request.path, request.decimal).readings([name], cells.tally([text]))
        values = cells.convert([text], readings)[0].cast(pl.Float64, strict=False)
    _require(rows, name, values.is_not_null() | text.is_null(), "a number", request)
    return values.fill_nan(None)


def _require(rows: pl.DataFrame, name: str, is_right: pl.Series, kind: str, request: Request) -> None:
    if len(wrong := (~is_right).arg_true()):
        where = f"for {rows.item(wrong[0], 0)!r}"
        raise request.fault(
            f"column {name!r} has {rows.item(wrong[0], name)!r} {where}, which is not {kind}; correct it"
        )


def _keep(rows: pl.DataFrame, wanted: pl.Expr | pl.Series, reason: str, request: Request) -> pl.DataFrame:
    kept = rows.filter(wanted)
    if rows.height > kept.height:
        request.notes.append(f"Left out {counted(rows.height - kept.height, 'row')} {reason}.")
    return kept


def _standard(rows: pl.DataFrame, roles: Roles, request: Request, ratio_weights: bool = False) -> pl.DataFrame:
    rows = _significant(rows, roles, request)
    rows = _of_one_test(rows, roles, request)
    rows = _chosen(rows, roles.traits, request.traits, "trait", request)
    rows = _chosen(
        rows, [roles.study] if roles.study else [], [request.study] if request.study else [], "study", request
    )
    if roles.risk_allele:
        table = _catalogue_rows(rows, roles, request)
    else:
        effects = _effects(rows, roles, request, ratio_weights)
        count = pl.lit(_numbers(rows, roles.count, request)) if roles.count else _NO_NUMBER
        table = rows.with_columns(**_identity(roles), effect=effects, count=count)
    names = ["id", "chromosome", "position", "effect_allele", "other_allele", "effect", *_EVIDENCE]
    table = _keep(table.select(names), pl.col("id").is_not_null(), "with neither an id nor a position", request)
    if table["count"].count():
        least = 1 if request.min_count is None else request.min_count
        table = _keep(table, pl.col("count") >= least, f"with a count below {least:g}", request)
    elif request.min_count is not None:
        raise request.fault("min_count needs a column of counts, headed 'count'")
    if table.is_empty():
        raise request.fault(f"no variable is left for the prior. {' '.join(request.notes)}")
    return _distinct(table.sort("neg_log10_p", descending=True, maintain_order=True), request)


def _significant(rows: pl.DataFrame, roles: Roles, request: Request) -> pl.DataFrame:
    """The rows that pass the threshold, with their −log10 p, which unlike p does not underflow."""
    p = None
    if roles.p_value and is_log_p(roles.p_value):
        strength = _numbers(rows, roles.p_value, request).abs()
    elif roles.p_value:
        p = _numbers(rows, roles.p_value, request)
        _require(rows, roles.p_value, p.is_between(0, 1), "a p-value", request)
        strength = -p.log10()
        tiny = (p == 0).arg_true()
        parts = rows.get_column(roles.p_value).gather(tiny).cast(pl.String).str.replace(",", ".", literal=True)
        mantissa, exponent = (
            parts.str.extract(r"([\d.]+)[eE](-\d+)", group).cast(pl.Float64, strict=False) for group in (1, 2)
        )
        strength = strength.scatter(tiny, (-mantissa.log10() - exponent).fill_null(math.inf))
    elif roles.z_score:
        z = _numbers(rows, roles.z_score, request).abs()
        passes = z >= -NormalDist().inv_cdf(request.p_threshold / 2)
        rows, strength = rows.filter(passes), pl.Series(map(_strength_of_z, z.filter(passes)), dtype=pl.Float64)
    else:
        return rows.with_columns(p_value=_NO_NUMBER, neg_log10_p=_NO_NUMBER)
    rows = rows.with_columns(p_value=10.0**-strength if p is None else p, neg_log10_p=strength).drop_nulls(
        "neg_log10_p"
    )
    if request.p_threshold < 1:
        # The margin keeps a p-value that equals the threshold out, however its logarithm is rounded.
        rows = rows.filter(pl.col("neg_log10_p") > -math.log10(request.p_threshold) + 1e-12)
    if rows.is_empty():
        kind = "additive test" if roles.test else "row"
        raise request.fault(f"no {kind} has a p-value below {request.p_threshold:g}; raise the threshold (p_threshold)")
    return rows


def _strength_of_z(z: float) -> float:
    if p := math.erfc(z / math.sqrt(2)):
        return -math.log10(p)
    return z * z / (2 * math.log(10)) + math.log10(z * math.sqrt(math.pi / 2))


def _of_one_test(rows: pl.DataFrame, roles: Roles, request: Request) -> pl.DataFrame:
    if roles.test:
        present = rows.select(_text(roles.test).unique()).to_series().to_list()
        additive = [test for test in _ADDITIVE_TESTS if test in present]
        if not additive and request.use != "variables":
            raise request.fault(f"its hits are of the test {listing(present)}, which is not additive; {_TO_NAMES}")
        rows = rows.filter(_text(roles.test).is_in(additive[:1] or present))
    if roles.p_value or roles.z_score:
        request.notes.append(f"{counted(rows.height, 'row')} passed p < {request.p_threshold:g}.")
    return rows


def _chosen(rows: pl.DataFrame, names: Sequence[str], wanted: list[str], option: str, request: Request) -> pl.DataFrame:
    """The rows of some traits or of a study."""
    if not wanted:
        return rows
    if not names:
        raise request.fault(f"{option}= needs a column that names each row's {option}")
    for value in wanted:
        if rows.filter(_is_among(names, [value])).is_empty():
            present = listing(_commonest(rows, _text(names[0])), 10)
            raise request.fault(f"no hit is of the {option} {value!r}; there are {present}")
    return _keep(rows, _is_among(names, wanted), f"of another {option}", request)


def _is_among(names: Sequence[str], wanted: list[str]) -> pl.Expr:
    folded = [value.strip().lower() for value in wanted]
    return pl.any_horizontal(_text(name).str.to_lowercase().is_in(folded) for name in names)


def _commonest(rows: pl.DataFrame, values: pl.Expr) -> list[str]:
    counts = rows.group_by(values.alias("value"), maintain_order=True).len().drop_nulls()
    return counts.sort("len", descending=True, maintain_order=True)["value"].to_list()


def _identity(roles: Roles) -> dict[str, pl.Expr]:
    """Expressions for a variant's id, place and alleles."""
    name = pl.coalesce(*map(_text, roles.ids), _NO_TEXT)
    chromosome = _text(roles.chromosome).str.strip_suffix(".0")
    position = (
        _text(roles.position)
        .str.replace_all(r"[.,\s](\d{3})\b", "${1}")
        .cast(pl.Float64, strict=False)
        .cast(pl.Int64, strict=False)
    )
    if not roles.position:
        place = r"^(?i:chr)?(\d{1,2}|X|Y|MT?)[:_](\d+)(?:$|[:_])"
        chromosome, position = name.str.extract(place, 1), name.str.extract(place, 2).cast(pl.Int64, strict=False)
    position = pl.when(position > 0).then(position)
    counted_allele = _text(roles.effect_allele).str.to_uppercase()
    others = [_text(other).str.to_uppercase() for other in roles.other_alleles]
    single = [pl.when((other != counted_allele) & ~other.str.contains("[,/]")).then(other) for other in others]
    return {
        "id": name.fill_null(pl.concat_str(chromosome, position, separator=":")),
        "chromosome": chromosome,
        "position": position,
        "effect_allele": counted_allele,
        "other_allele": pl.coalesce(*single, _NO_TEXT),
    }


def _effects(rows: pl.DataFrame, roles: Roles, request: Request, ratio_weights: bool) -> pl.Expr:
    """Additive effects per copy of the effect allele."""
    if request.use == "variables":
        return _NO_NUMBER
    for flag in roles.flags:
        marked = ~_text(flag).str.to_lowercase().is_in(["false", "f", "0", "no"] if "is" in plain(flag) else [])
        if count := rows.select(marked.sum()).item():
            kind = plain(flag).removeprefix("is") if "is" in plain(flag) else "per-dosage"
            raise request.fault(
                f"it has {kind} weights in {counted(count, 'row')}, and a prior's are additive; {_TO_NAMES}"
            )
    names = [name for name in roles.effects if rows.select(_text(name).count()).item()]
    if len(names) > 1:
        raise request.fault(f"it has the effect columns {listing(names)}; choose one with effect=, or {_TO_NAMES}")
    if not names:
        return _NO_NUMBER
    if roles.traits and len(traits := _commonest(rows, _text(roles.traits[0]))) > 1:
        raise request.fault(f"it has effects on {listing(traits)}; choose one with trait=, or {_TO_NAMES}")
    values = _numbers(rows, names[0], request)
    _require(rows, names[0], values.is_finite(), "finite", request)
    if roles.effect_allele:
        request.notes.append(f"Effects are per copy of the allele in {roles.effect_allele!r}.")
    # Scoring files that say "OR" often hold logs already, which lie round 0 and not round 1.
    if is_ratio(names[0]) or (ratio_weights and (values > 0).all() and (values > 0.7).sum() > len(values) / 2):
        _require(rows, names[0], values > 0, "a ratio above zero", request)
        request.notes.append(f"The effects are the logarithms of {names[0]!r}.")
        values = values.log()
    return pl.lit(values)


def _catalogue_rows(rows: pl.DataFrame, roles: Roles, request: Request) -> pl.DataFrame:
    """A GWAS Catalog export: a row may name several SNPs, and a SNP's count is of the studies that report it."""
    if roles.traits and len(traits := _commonest(rows, _text(roles.traits[0]))) > 1:
        request.notes.append(f"They are of {len(traits):,} traits ({listing(traits, 3)}); trait= chooses among them.")
    identity = _identity(roles)
    ids = identity["id"].str.replace_all(r"\s+x\s+|[;,]|:(?:\s*)(rs)", " ${1}").str.extract_all(r"\S+")
    alone = ids.list.len() == 1
    allele = _text(roles.risk_allele).str.to_uppercase().str.extract(r"-\s*([ACGT]+)$")
    rows = rows.with_columns(
        id=ids,
        chromosome=pl.when(alone).then(identity["chromosome"]),
        position=pl.when(alone).then(identity["position"]),
        effect_allele=pl.when(alone).then(allele),
        other_allele=_NO_TEXT,
        effect=pl.when(alone & allele.is_not_null()).then(_catalogue_effects(rows, roles, request)),
        study=_text(roles.study),
    )
    return rows.explode("id").with_columns(count=pl.col("study").n_unique().over("id").cast(pl.Float64))


def _catalogue_effects(rows: pl.DataFrame, roles: Roles, request: Request) -> pl.Expr:
    """One column holds odds ratios and unsigned betas; the text after the interval tells which, and the sign."""
    if request.use == "variables" or not (roles.effects and roles.interval):
        return _NO_NUMBER
    size = pl.lit(_numbers(rows, roles.effects[0], request))
    words = _text(roles.interval).fill_null("").str.replace(r"^\s*(\[[^\]]*\]|\([^)]*\))", "").str.to_lowercase()
    down, up = "decrease|lower|less|shorter", "increase|higher|more|taller"
    effect = pl.when(words.str.contains(down)).then(-size).when(words.str.contains(up)).then(size)
    effect = effect.when((words.str.strip_chars() == "") & (size > 0)).then(size.log())
    unit = words.str.replace(f"({down}|{up}).*", "").str.strip_chars().replace("", "odds ratio")
    scale = pl.concat_str(
        unit, *(_text(name) for name in (*roles.traits[:1], roles.study)), separator=", ", ignore_nulls=True
    )
    scales = _commonest(rows, pl.when(size.is_not_null()).then(scale))
    is_asked = request.use == "effects" or request.effect
    if len(scales) > 1 and is_asked:
        raise request.fault(f"its effects are on different scales: {listing(scales)}; choose with trait= and study=")
    if len(scales) > 1:
        request.notes.append(f"Their effects are on {len(scales):,} scales, so only their names are used.")
    return effect if len(scales) == 1 else _NO_NUMBER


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
    return _keep(table, variant.is_first_distinct(), "repeating an earlier or stronger one", request)
