"""Which column of a prior's file plays which part.

The user's choice comes first, then a plain name, then a name with a label attached, then what the cells look like.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

import polars as pl

from hetreg.errors import listing, require_columns
from hetreg.io.priors import headers as known
from hetreg.io.priors.headers import ALLELE, CHROMOSOME, NUMBER, PAIR, PLACE, WHOLE, Header, label, plain
from hetreg.io.priors.request import EFFECT_ROLES, EVIDENCE_ROLES, Request, named, names_only, naming

Chosen = dict[str, str | None]
"""The columns that the user, or a known layout, gives for some roles."""

_ANY_P = f"{known.P_VALUES} {known.LOG_P_VALUES}"
_ANY_EFFECT = f"{known.SLOPES} {known.RATIOS}"
_DESCRIPTIVE = "freq frequency frq af maf eaf n info se"
"""Numbers that are neither evidence nor effects."""

_LAYOUTS = {
    "[cw]twaa[cwn]": ("chromosome", "id", "position", "effect_allele", "other_allele", "effect"),  # PRS-CS
    "[cw]t[cwn][cw]aa": ("chromosome", "id", None, "position", "effect_allele", "other_allele"),  # a .bim
    "cw(aa)?": ("chromosome", "position"),
    ".a[cwn]": ("id", "effect_allele", "effect"),  # plink --score
}
"""Files without a header, by their columns: allele, chromosome, whole number, other number or text."""


@dataclass
class Roles:
    """The columns that a prior is read from. Empty where the file has none."""

    ids: list[str] = field(default_factory=list)
    """In order of preference; the first that has a value names the row."""
    chromosome: str | None = None
    position: str | None = None
    places: list[str] = field(default_factory=list)
    """Columns of cells such as 1:100, for the rows that have no other place."""
    pairs: list[str] = field(default_factory=list)
    """Columns of cells such as 1:100:G:A, for the alleles that no column of their own gives."""
    effect_allele: str | None = None
    other_alleles: list[str] = field(default_factory=list)
    """The first that differs from the effect allele is the other allele."""
    effects: dict[str, bool] = field(default_factory=dict)
    """Candidates, of which only one may hold values, and whether each holds ratios."""
    evidence: dict[str, str] = field(default_factory=dict)
    """The forms in which the file gives one test's p-value: each column, with one of `EVIDENCE_ROLES`."""
    count: str | None = None
    test: str | None = None
    traits: list[str] = field(default_factory=list)
    studies: list[str] = field(default_factory=list)
    risk_allele: str | None = None
    """The GWAS Catalog's "rs123-A", which marks a file as one of its exports."""
    interval: str | None = None
    flags: list[str] = field(default_factory=list)
    """The PGS Catalog's marks of weights that are not additive."""
    htp: dict[str, str] = field(default_factory=dict)
    """The columns of REGENIE's --htp output that tell the scale of its effects, by their plain names."""

    def columns(self) -> list[str]:
        values = [*(vars(self) | {"htp": list(self.htp.values())}).values()]
        names = (name for value in values for name in ([value] if isinstance(value, str | None) else value))
        return list(dict.fromkeys(filter(None, names)))


def find_roles(whole: Header, request: Request) -> Roles:
    """The roles of a file's columns. One that may play a part and cannot be placed is an error."""
    require_columns(filter(None, request.columns.values()), whole.names, str(request.path))
    chosen = _layout(whole, request) | request.columns
    header, roles = whole.without(list(chosen.values())), Roles()

    def columns(role: str, found: list[str]) -> list[str]:
        return found if role not in chosen else [name] if (name := chosen[role]) else []

    def column(role: str, found: str | None) -> str | None:
        return chosen.get(role, found)

    risk_alleles = header.all("strongestsnpriskallele variantandriskallele riskallele")
    roles.risk_allele = next((name for name in risk_alleles if not header.holds(name, ALLELE)), None)
    roles.chromosome, roles.position = _place(header, chosen, request)
    roles.ids = columns("id", _ids(header, roles))
    roles.evidence = _evidence(header, chosen, request)
    roles.effects = _effects(header, chosen, roles.evidence)
    effect_allele, others = _alleles(header, roles, chosen, request)
    roles.effect_allele = column("effect_allele", effect_allele)
    roles.other_alleles = columns("other_allele", [name for name in others if name != roles.effect_allele])
    roles.count = column("count", header.first(known.COUNTS))
    roles.traits = columns(
        "trait", header.all("diseasetrait traitname reportedtrait mappedtrait efotraits trait phenotype")
    )
    roles.studies = columns("study", header.all("pubmedid studyaccession accessionid study"))
    roles.flags = header.all("isdominant isrecessive ishaplotype isdiplotype isinteraction dosage1weight")
    if header.first("lcieffect"):
        roles.htp = {plain(name): name for name in header.all("lcieffect numcontrols info")}
    roles.test = column("test", header.first("model" if roles.htp else "test") if roles.effect_allele else None)
    if roles.risk_allele:
        roles.interval = header.first("95citext ci")
        roles.effects = dict.fromkeys(header.all("ororbeta orbeta"), False) or roles.effects
    _find_in_cells(roles, whole, chosen, request)
    _account_for_the_rest(roles, whole, chosen, request)
    return roles


def _layout(header: Header, request: Request) -> Chosen:
    """The roles that the order of the columns gives in a file without a header."""
    if header.is_given:
        return {}
    filled = header.names if len(header.cells(header.names[-1])) else header.names[:-1]
    kinds = {"a": ALLELE, "c": CHROMOSOME, "w": WHOLE, "n": NUMBER}
    shape = "".join(next((k for k in kinds if header.holds(name, kinds[k])), "t") for name in filled)
    # A small position looks like a chromosome.
    shapes = shape, shape[:1] + shape[1:].replace("c", "w")
    roles = next((roles for form, roles in _LAYOUTS.items() if any(re.fullmatch(form, s) for s in shapes)), ())
    found = zip(roles, header.names, strict=False)
    return {role: name for role, name in found if role and name not in request.columns.values()}


def _only(names: Collection[str], role: str, request: Request) -> str | None:
    if len(names) > 1:
        kind = role.replace("p_", "p-").replace("_", " ")
        remedy = named(role) if role == "p_value" else naming(role)
        raise request.fault(f"it has the {kind} columns {listing(names, 12)}; choose one with {remedy}")
    return next(iter(names), None)


def _place(header: Header, chosen: Chosen, request: Request) -> tuple[str | None, str | None]:
    if header.first("hmchr hmchrom") and header.first("hmpos") and not {"chromosome", "position"} & chosen.keys():
        return header.first("hmchr hmchrom"), header.first("hmpos")
    chromosomes = header.all(known.CHROMOSOMES) or list(header.labelled(known.CHROMOSOMES, CHROMOSOME))
    if "position" in chosen:
        position = chosen["position"]
    elif not (chromosomes or chosen.get("chromosome")):
        position = None
    else:
        positions = [name for name in header.all(known.POSITIONS) if not header.holds(name, PLACE)]
        position = _only(positions[:1] or header.labelled(known.POSITIONS, WHOLE), "position", request)
    build = label(position or "", known.POSITIONS)
    same = [name for name in header.names if build and label(name, known.CHROMOSOMES) == build]
    chromosome = chosen.get("chromosome", next(iter(same + chromosomes), None))
    if chosen.get("position") and not chromosome and not header.holding(PLACE):
        raise request.fault(f"its positions need chromosomes; name their column with {naming('chromosome')}")
    return chromosome, position


def _ids(header: Header, roles: Roles) -> list[str]:
    ids, features = header.all(known.VARIANT_IDS), header.all(known.FEATURE_IDS)[:1]
    if roles.risk_allele or (features and not ids and not roles.position):
        return ids or ([] if roles.risk_allele else features)
    # Some programs head their row numbers "Id".
    if all(header.holds(name, WHOLE) for name in ids):
        return header.holding(r"^rs\d")[:1] + ids or [name for name in features if header.holds(name, PLACE)]
    return ids


def _choice(chosen: Chosen, roles: Collection[str]) -> tuple[str, str] | None:
    """Which of some alternative roles the user gave, and to which column."""
    return next(((role, name) for role in roles if (name := chosen.get(role))), None)


def _evidence(header: Header, chosen: Chosen, request: Request) -> dict[str, str]:
    """Where there are p-values and effects for each of several labels, a choice of one decides the other."""
    if choice := _choice(chosen, EVIDENCE_ROLES):
        role, name = choice
        return {name: known.p_scale(name) if role == "p_value" else role}
    if chosen.keys() & set(EVIDENCE_ROLES):
        return {}
    labels = header.labelled(_ANY_P, NUMBER)
    effect = _choice(chosen, EFFECT_ROLES)
    names = _with_label(labels, label(effect[1], _ANY_EFFECT) if effect else None)
    names = names or header.all(known.P_VALUES)[:1] + header.all(known.LOG_P_VALUES)[:1]
    if not names:
        _only(list({words: name for name, words in labels.items()}.values()), "p_value", request)
    if names := names or list(labels):
        return {name: known.p_scale(name) for name in names}
    z = header.first(known.Z_SCORES) or _only(header.labelled("zscore zstat", NUMBER), "z_score", request)
    return {z: "z_score"} if z else {}


def _effects(header: Header, chosen: Chosen, evidence: Collection[str]) -> dict[str, bool]:
    if choice := _choice(chosen, EFFECT_ROLES):
        role, name = choice
        return {name: role == "odds_ratio" or known.is_ratio(name)}
    if chosen.keys() & set(EFFECT_ROLES):
        return {}
    labels = header.labelled(_ANY_EFFECT, NUMBER)
    labels = {name: words for name, words in labels.items() if label(name, _ANY_P) is None}
    if header.first("hmeffectallele") and "effect_allele" not in chosen:
        names = header.all("hmbeta hmoddsratio")
    else:
        names = (
            _with_label(labels, label(next(iter(evidence), ""), _ANY_P))
            # A scoring file's other columns only report what its weights were made from.
            or header.all("effectweight ldpredbeta ldpredinfbeta")[:1]
            or header.all(_ANY_EFFECT)
            or (header.all("es") if header.first("lp alt") else [])  # GWAS-VCF
            or list(labels)
            or [name for name in header.names if re.match(r"Q(0\.\d|[\d.]+e-)", name)]  # `write_score`
        )
    # Beside z-scores, METAL's weight is a sample size. limma's B is the log-odds that a gene differs at all.
    false_friends = header.all("weight" if header.first("zscore") else "b" if header.first("logfc") else "")
    return {name: known.is_ratio(name) for name in names if name not in false_friends}


def _with_label(labels: dict[str, tuple[str, ...]], wanted: tuple[str, ...] | None) -> list[str]:
    return [name for name, words in labels.items() if wanted and words == wanted]


def _alleles(header: Header, roles: Roles, chosen: Collection[str], request: Request) -> tuple[str | None, list[str]]:
    """The effect allele's column, and those that may hold the other allele."""
    # The GWAS Catalog's harmonised columns may be turned round, so they are never mixed with the submitted ones.
    harmonised = header.first("hmeffectallele")
    if harmonised and "effect_allele" not in chosen and all(plain(name).startswith("hm") for name in roles.effects):
        return harmonised, header.all("hmotherallele")
    header = header.without([roles.risk_allele, *header.all("hmeffectallele hmotherallele")])

    def found(vocabulary: str) -> list[str]:
        return header.all(vocabulary) or [
            name for name in header.labelled(vocabulary, ALLELE) if header.holds(name, ALLELE)
        ]

    alternates = found(known.ALTERNATES)
    others = [*found(known.OTHER_ALLELES), *header.all("hminferotherallele"), *found(known.REFERENCES), *alternates]
    if "effect_allele" in chosen:
        return None, header.all(known.EFFECT_ALLELES) + others
    if any(re.match("a[fc]allele2", plain(name)) for name in header.names):  # SAIGE counts its second allele
        return header.first("allele2"), header.all("allele1")
    named_so = header.all(f"{known.EFFECT_ALLELES} allele")[:1] or [
        n for n in found(known.EFFECT_ALLELES) if n not in others
    ]
    candidates = named_so or alternates
    return _only(
        candidates if roles.effects and request.wants_effects else candidates[:1], "effect_allele", request
    ), others


def _find_in_cells(roles: Roles, header: Header, chosen: Chosen, request: Request) -> None:
    """Places, names and pairs of alleles that no header shows."""
    spare = header.without(roles.columns())
    if roles.position and header.holds(roles.position, PLACE):
        roles.places, roles.position = [roles.position], None
    elif not roles.position and "position" not in chosen:
        in_ids = any(header.holds(name, PLACE) for name in roles.ids)
        elsewhere = None if in_ids else _only(spare.holding(PLACE), "position", request)
        roles.places = [elsewhere, *roles.ids] if elsewhere else roles.ids
    if not (roles.ids or roles.position or roles.places or roles.risk_allele):
        if not spare.names:
            raise request.fault(f"none of {listing(header.names)} names the variables; name one with {naming('id')}")
        words = [name for name in spare.names if len(spare.cells(name)) and not spare.holds(name, NUMBER)]
        roles.ids = (words or spare.names)[:1]
    candidates = dict.fromkeys([*roles.ids, *roles.places, *spare.holding(PLACE)])
    roles.pairs = [name for name in candidates if header.cells(name).str.contains(PAIR).any()]


def _account_for_the_rest(roles: Roles, header: Header, chosen: Chosen, request: Request) -> None:
    """Use, ask about or note each column of numbers or alleles that could fill a role that is still empty."""
    spare = header.without(roles.columns())
    numeric = [name for name in spare.holding(NUMBER) if label(name, _DESCRIPTIVE) is None]
    alleles = [name for name in spare.holding(ALLELE) if spare.cells(name).str.contains(ALLELE).all()]
    is_told = roles.effects or roles.evidence or roles.count or roles.flags or roles.position
    if numeric and request.wants_effects and not (is_told or chosen.keys() & {*EFFECT_ROLES, *EVIDENCE_ROLES}):
        _guess_effects(roles, header, numeric, alleles, request)
    if not roles.evidence and not chosen.keys() & set(EVIDENCE_ROLES):
        _account_for_numbers(header, [name for name in numeric if name not in roles.effects], request)
    if not roles.evidence and request.p_threshold not in (None, 1):
        raise request.fault(
            f"{named('p_threshold')} needs p-values, and it has none; name their column with {named('p_value')}"
        )
    if roles.effect_allele and not roles.other_alleles and len(alleles) == 1 and "other_allele" not in chosen:
        roles.other_alleles = alleles
    if roles.effects and request.wants_effects and not (roles.effect_allele or "effect_allele" in chosen):
        _require_effect_allele(roles, header, alleles, request)


def _require_effect_allele(roles: Roles, header: Header, alleles: list[str], request: Request) -> None:
    if roles.pairs:  # the Neale lab gives the minor allele beside ids that end in the counted one
        unplaced = [name for name in alleles if label(name, "minor") is None]
    else:
        unplaced = [*alleles, *(name for name in roles.other_alleles if not header.holds(name, PAIR))]
    if unplaced and not roles.risk_allele:
        raise request.fault(
            f"it has alleles in {listing(unplaced)}, but no header says which its effects count; "
            f"name that column with {naming('effect_allele')}, or {names_only()}"
        )


def _guess_effects(roles: Roles, header: Header, numeric: list[str], alleles: list[str], request: Request) -> None:
    """The numbers of a small table whose header, if it has one, says too little."""
    if len(alleles) == 1 and not roles.effect_allele:
        roles.effect_allele = alleles.pop()
    if len(numeric) == 1 and (roles.effect_allele or header.cells(numeric[0]).str.contains("^[-−]").any()):
        request.notes.append(f"Column {numeric[0]!r} is taken for the effects.")
        roles.effects = {numeric[0]: False}
    elif len(numeric) == 1 or not header.is_given:
        raise request.fault(
            f"column {listing(numeric)} may hold effects, p-values or counts; head it 'effect', 'p' or 'count', "
            f"name its role as in {naming('effect', numeric[-1])}, or {names_only()}"
        )


def _account_for_numbers(header: Header, unused: list[str], request: Request) -> None:
    """Without p-values every row is kept, so no column that might have chosen among them goes unmentioned."""
    for name in unused:
        values = header.cells(name).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if values.is_between(0, 1).all() and values.is_between(0, 1e-5, closed="none").any():
            raise request.fault(
                f"column {name!r} looks like p-values; use them with {named('p_value', name)}, "
                f"or keep every row with {naming('p_value', None)}"
            )
    if unused:
        request.notes.append(f"It has no column of p-values, and {listing(unused)} is not used.")
