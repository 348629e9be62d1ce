"""Reading a slide of any platform."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from hetreg._util.files import PathLike
from hetreg.errors import InputError, option
from hetreg.io.anndata import to_slide
from hetreg.io.spatial import cosmx, merscope, tenx
from hetreg.io.spatial.exports import Export, find_export
from hetreg.io.spatial.slide import Slide
from hetreg.io.text import missing

_READERS = {"CosMx": cosmx.read, "MERSCOPE": merscope.read, "Xenium": tenx.read, "Visium": tenx.read}


def read_slide(source: Any, layer: str | None = None, *, missing_values: missing.MissingValues = ()) -> Slide:
    """Read a Xenium, MERSCOPE, Visium or CosMx folder as it was exported, an `.h5ad` file, or AnnData.

    Where a folder holds several slides, give one's file of counts. The cells have `x` and `y` on the slide and the
    rest of their metadata. Control probes are left out. `layer` names the layer of AnnData to read, or "raw".
    `missing_values` are more words or numbers that mean "no value" in the vendor's tables or in `obs`.
    """
    if hasattr(source, "obsm") or (isinstance(source, str | os.PathLike) and is_h5ad(source)):
        slide, (words, codes) = to_slide(source, layer), missing.words_and_codes(missing_values)
        cells = missing.without_codes(missing.without_words(slide.cells.lazy(), words), codes, ["obs_names"])
        return replace(slide, cells=cells.collect())
    if layer is not None:
        raise InputError(f"{option('layer')} is for AnnData and .h5ad files, and {source} is neither")
    return source if isinstance(source, Slide) else _read(find_export(source), missing_values)


def read_cosmx(folder: PathLike) -> Slide:
    """`read_slide` for a CosMx export alone: its `*exprMat_file.csv` and `*metadata_file.csv`, compressed or not."""
    return _read(find_export(folder, ["CosMx"]), ())


def is_h5ad(path: PathLike) -> bool:
    return Path(path).suffix.casefold() == ".h5ad"


def _read(export: Export, missing_values: missing.MissingValues) -> Slide:
    return replace(_READERS[export.platform](export, missing_values), name=export.name, platform=export.platform)
