"""Options of the mixed model."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from hetreg.cli.genotypes import GenotypeOptions, SampleOptions


@Parameter(name="*", group="Relatives")
@dataclass(frozen=True, kw_only=True)
class RelativesOptions:
    mixed_model: Annotated[bool | None, Parameter(show_default=False)] = None
    """Always or never use the mixed model. By default it is used where the trait shows a polygenic or family part."""
    background: tuple[str, ...] = ()
    """Other genotypes of the same samples for the polygenic term, as for imputed data or a single chromosome."""

    def paths(self) -> list[Path]:
        return SampleOptions(bfile=self.background).paths() if self.background else []

    def read(self, genotypes: GenotypeOptions) -> dict[str, Any]:
        """The arguments of `scan` and `fine_map`."""
        from hetreg.io.genotypes.plink import read_plink

        background = read_plink(self.background) if self.background else None
        return {"mixed_model": "auto" if self.mixed_model is None else self.mixed_model, "background": background}


DEFAULT_RELATIVES = RelativesOptions()
