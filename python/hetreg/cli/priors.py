"""The --prior options."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cyclopts import Parameter

from hetreg.errors import InputError

if TYPE_CHECKING:
    from hetreg.io.priors.prior import Prior


@Parameter(name="*", group="Prior knowledge")
@dataclass(frozen=True, kw_only=True)
class PriorFileOptions:
    """What any command needs to read a prior's file."""

    prior: Path | None = None
    """A list of names, literature counts, GWAS results, a GWAS Catalog export or a polygenic score."""
    prior_columns: tuple[str, ...] = ()
    """ROLE=COLUMN for any column whose header does not show its role, as in effect_allele=A2. ROLE= names none."""
    prior_p_threshold: float | None = None
    """Keep the prior's variants with a p-value below this; by default 5e-8."""
    prior_p_value: str | None = None
    """The prior's column of p-values, if it has several."""
    prior_trait: str | None = None
    """The trait to take, if the prior has several."""
    prior_study: str | None = None
    """The study to take from a GWAS Catalog export."""
    prior_min_count: float | None = None
    """Keep the names that a table of literature counts mentions at least this often."""
    prior_decimal: Literal[".", ","] | None = None
    """The prior's decimal mark, if its numbers do not show it."""
    prior_sheet: str | None = None
    """The prior's sheet, if it is a workbook of several tables."""

    def read(self, path: Path, **options: Any) -> Prior:
        from hetreg.io.priors.prior import read_prior

        if odd := [entry for entry in self.prior_columns if "=" not in entry]:
            raise InputError(f"--prior-columns takes ROLE=COLUMN, as in effect_allele=A2, not {odd[0]!r}")
        entries = (entry.split("=", 1) for entry in self.prior_columns)
        try:
            return read_prior(
                path,
                columns={role: name or None for role, name in entries},
                p_threshold=self.prior_p_threshold,
                p_value=self.prior_p_value,
                trait=self.prior_trait,
                study=self.prior_study,
                min_count=self.prior_min_count,
                decimal=self.prior_decimal,
                sheet=self.prior_sheet,
                **options,
            )
        except InputError as error:  # the reader of tables names the options of the main table
            raise InputError(re.sub(r"--(decimal|sheet)\b", r"--prior-\1", str(error))) from None


@Parameter(name="*", group="Prior knowledge")
@dataclass(frozen=True, kw_only=True)
class PriorOptions(PriorFileOptions):
    prior_effect: str | None = None
    """The prior's column of effects, if it has several."""
    prior_clump: float = 0.2
    """Of linked variants with p-values, keep the strongest; this is the r² that links them. 1 keeps all."""
    prior_use: Literal["auto", "variables", "effects"] = "auto"
    """Whether to use the prior's effects, or only its names. By default, names if it has p-values."""
    prior_weight: float | None = None
    """The prior's share of the loss, from 0 to 1. By default the data choose."""

    def for_estimator(self) -> dict[str, Any]:
        if self.prior is None:
            if self != NO_PRIOR:
                raise InputError("the --prior-… options need --prior, with the prior's file")
            return {}
        clump = None if self.prior_clump == 1 else self.prior_clump
        prior = self.read(self.prior, clump=clump, effect=self.prior_effect, use=self.prior_use)
        return {"prior": prior, "prior_weight": "auto" if self.prior_weight is None else self.prior_weight}


NO_PRIOR = PriorOptions()
