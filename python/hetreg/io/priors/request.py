"""What the user asked of a prior's file, and how messages name those options."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from hetreg.errors import InputError, counted, listing, on_command_line, option

GENOME_WIDE = 5e-8
"""The conventional threshold of significance in a GWAS."""

EVIDENCE_ROLES = ("p_value", "neg_log10_p", "ln_p", "z_score")
EFFECT_ROLES = ("effect", "odds_ratio")
ROLES = (
    *("id", "chromosome", "position", "effect_allele", "other_allele"),
    *EFFECT_ROLES,
    *EVIDENCE_ROLES,
    *("count", "trait", "study", "test"),
)


@dataclass
class Request:
    """The fields are `read_prior`'s options."""

    path: Path
    p_threshold: float | None
    columns: dict[str, str | None]
    min_count: float | None
    traits: list[str]
    study: str | None
    use: str
    decimal: str | None
    sheet: str | None
    missing_words: list[str]
    missing_codes: list[str]
    notes: list[str] = field(default_factory=list)

    @property
    def threshold(self) -> float:
        return self.p_threshold or GENOME_WIDE

    @property
    def wants_effects(self) -> bool:
        return self.use != "variables"

    def fault(self, message: str) -> InputError:
        return InputError(f"{self.path}: {message}")

    def keep(self, rows: pl.DataFrame, wanted: pl.Expr, reason: str) -> pl.DataFrame:
        """The wanted rows. The others are counted in the notes."""
        kept = rows.filter(wanted)
        if rows.height > kept.height:
            self.notes.append(f"Left out {counted(rows.height - kept.height, 'row')} {reason}.")
        return kept


def chosen_columns(columns: Mapping[str, str | None] | None, **short: str | None) -> dict[str, str | None]:
    """The column that the user gave for each role, with `columns` or with an option of the role's own name."""
    if not isinstance(columns, Mapping | None):
        raise InputError(f"columns must map roles to columns, as in {naming('effect_allele', 'A2')}")
    chosen = dict(columns or {})
    if not chosen.keys() <= set(ROLES) and all(role in ROLES for role in chosen.values()):  # written as for a rename
        chosen = {str(role): name for name, role in chosen.items()}
    if unknown := [role for role in chosen if role not in ROLES]:
        raise InputError(f"a prior has no role {listing(unknown)}; the roles are {listing(ROLES, len(ROLES))}")
    for role, name in short.items():
        if name is not None and chosen.setdefault(role, name) != name:
            raise InputError(f"{named(role)} and {named('columns')} name different columns; give one")
    for roles in EFFECT_ROLES, EVIDENCE_ROLES:
        if len(given := [role for role in roles if chosen.get(role)]) > 1:
            raise InputError(f"name a column for only one of {listing(given)}")
    return chosen


def named(name: str, value: object = None) -> str:
    """One of `read_prior`'s options, as this user would type it."""
    return option(name, value, flag=f"--prior-{name.replace('_', '-')}")


def naming(role: str, column: str | None = "COLUMN") -> str:
    """How this user would give a role to a column, or to none."""
    return named("columns", f"{role}={column or ''}" if on_command_line() else {role: column})


def names_only() -> str:
    return f"give {named('use', 'variables')} to take only the names"
