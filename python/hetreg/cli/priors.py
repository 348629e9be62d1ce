"""The --prior options."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cyclopts import Parameter

from hetreg.errors import InputError


@Parameter(name="*", group="Prior knowledge")
@dataclass(frozen=True, kw_only=True)
class PriorOptions:
    prior: Path | None = None
    """A list of names, GWAS results, a GWAS Catalog export or a PGS Catalog scoring file."""
    prior_p_threshold: float = 5e-8
    """Keep the prior's variants with a p-value below this."""
    prior_effect: str | None = None
    """The prior's column of effects, if it has several."""
    prior_trait: str | None = None
    """The trait to take from a GWAS Catalog export."""
    prior_p_value: str | None = None
    """The prior's column of p-values, if it has several."""
    prior_study: str | None = None
    """The study to take from a GWAS Catalog export."""
    prior_min_count: float | None = None
    """Keep the names that a table of literature counts mentions at least this often."""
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
        from hetreg.io.priors.prior import read_prior

        prior = read_prior(
            self.prior,
            p_threshold=self.prior_p_threshold,
            p_value=self.prior_p_value,
            study=self.prior_study,
            min_count=self.prior_min_count,
            clump=None if self.prior_clump == 1 else self.prior_clump,
            effect=self.prior_effect,
            trait=self.prior_trait,
            use=self.prior_use,
        )
        return {"prior": prior, "prior_weight": "auto" if self.prior_weight is None else self.prior_weight}


NO_PRIOR = PriorOptions()
