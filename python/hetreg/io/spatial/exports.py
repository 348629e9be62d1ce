"""Finding a slide's files in a vendor's folder."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hetreg._util.files import PathLike, expanded
from hetreg.errors import InputError, listing

_LAYOUTS = {
    "CosMx": ("exprMat_file", ["metadata_file"]),
    "MERSCOPE": ("cell_by_gene", ["cell_metadata"]),
    "Xenium": ("cell_feature_matrix", ["cells.parquet", "cells.csv"]),
    "Visium": ("filtered_feature_bc_matrix", ["tissue_positions", "spatial/tissue_positions"]),
}
"""What the name of each platform's counts holds, and how the names of its cells' files go on from the same prefix."""
_ARCHIVES = re.compile(r".*\.(zarr(\.zip)?|tar(\.gz)?)", re.IGNORECASE)


@dataclass(frozen=True)
class Export:
    platform: str
    counts: Path
    """A file, or a folder in Matrix Market form."""
    cells: Path
    name: str


def platform_of(path: Path) -> str | None:
    """The platform whose counts have such a name."""
    if path.name.startswith(".") or _ARCHIVES.fullmatch(path.name):
        return None
    name = path.name.lower().replace("raw_feature", "filtered_feature")
    return next((platform for platform, (part, _) in _LAYOUTS.items() if part.lower() in name), None)


def find_export(place: PathLike, platforms: Iterable[str] = _LAYOUTS) -> Export:
    """The one slide in a folder or the folders within it, or the slide of a file of counts."""
    place, platforms = expanded(place), list(platforms)
    if not place.exists():
        raise InputError(f"there is no folder {place}")
    slides: dict[tuple[Path, str], Path] = {}
    for pattern in None, "*", "*/*", "*/*/*":
        paths = [place] if pattern is None else [] if slides else place.glob(pattern)
        # One slide's counts may lie there in several forms. Filtered ones come first, and then the plainest file.
        for path in sorted(paths, key=lambda path: ("raw_feature" in path.name, path.is_dir(), path)):
            if platform_of(path) in platforms:
                slides.setdefault((path.parent, _prefix(path)), path)
    if not slides:
        names = ", ".join(f"{platform}'s {_LAYOUTS[platform][0]}" for platform in platforms)
        raise InputError(f"{place} holds no slide's counts ({names}); give the folder as it was exported")
    if len(slides) > 1:
        raise InputError(f"{place} holds several slides, {listing(slides.values())}; give one of these, or a list")
    [((folder, prefix), counts)] = slides.items()
    platform = str(platform_of(counts))
    for wanted in map(Path, _LAYOUTS[platform][1]):
        beside = sorted((folder / wanted.parent).glob("*"))
        for start in dict.fromkeys([prefix.lower(), "" if wanted.parent.name else prefix.lower()]):
            if cells := [path for path in beside if path.name.lower().startswith(start + wanted.name)]:
                home = folder.resolve()
                return Export(
                    platform,
                    counts,
                    cells[0],
                    prefix.strip("_-. ") or (home.parent if home.name == "outs" else home).name,
                )
    raise InputError(f"there is no {prefix}{wanted} file beside {counts}; it holds the cells' positions")


def _prefix(path: Path) -> str:
    parts = "|".join(["raw_feature", *(part for part, _ in _LAYOUTS.values())])
    return re.split(parts, path.name, flags=re.IGNORECASE)[0]
