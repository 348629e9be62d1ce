"""Options of the mixed model."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter


@Parameter(name="*", group="Relatives")
@dataclass(frozen=True, kw_only=True)
class RelativesOptions:
    mixed_model: Annotated[bool | None, Parameter(show_default=False)] = None
    """Always or never use the mixed model. By default it is used where the trait shows a polygenic or family part."""
    background: tuple[str, ...] = ()
    """The path of the same samples' genotypes for the polygenic term, as for imputed data or a single chromosome."""

    @property
    def need_genome(self) -> bool:
        """Whether the background may come from beyond --chr and --extract."""
        return self.mixed_model is not False and not self.background

    def paths(self) -> list[Path]:
        from hetreg.io.genotypes.filesets import filesets

        return [path for each in filesets(self.background) for path in each.paths] if self.background else []

    def read(self) -> dict[str, Any]:
        """The arguments of `scan` and `fine_map`."""
        from hetreg.io.genotypes.reading import read_genotypes

        background = read_genotypes(self.background) if self.background else None
        return {"mixed_model": "auto" if self.mixed_model is None else self.mixed_model, "background": background}


DEFAULT_RELATIVES = RelativesOptions()
