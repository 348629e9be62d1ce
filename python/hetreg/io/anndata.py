"""AnnData objects and `.h5ad` files as slides."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hetreg._util.memory import require_memory
from hetreg.errors import InputError, listing
from hetreg.io.spatial.slide import BATCH_VALUES, Slide, measured_genes, stack_sparse
from hetreg.io.text.source import existing_file
from hetreg.serving import frames


def to_slide(data: Any, layer: str | None = None) -> Slide:
    """The slide in an AnnData object or file, which is left unchanged.

    The cells are `obs`, with its index as `cell_id` and `obsm["spatial"]` as `x` and `y`. The matrix is `X`, or
    the `layer` of that name; "raw" means `raw.X` unless a layer is so named.
    """
    if not isinstance(data, str | os.PathLike):
        return _slide(data, layer)
    path = existing_file(data)
    opened = _open(path)
    try:
        return replace(_slide(opened, layer), name=path.stem)
    except (InputError, OSError) as error:
        raise InputError(f"{path}: {error}") from None
    finally:
        opened.file.close()


def _open(path: Path) -> Any:
    try:
        import anndata
    except ImportError:
        raise InputError(f"reading {path} needs anndata; install it with: pip install 'hetreg[anndata]'") from None
    try:
        return anndata.read_h5ad(path, backed="r")
    except Exception as error:  # anndata passes on whatever h5py, pandas or its own registry raise
        raise InputError(f"{path} is not an .h5ad file that anndata can read ({error}); save it again") from None


def _slide(data: Any, layer: str | None) -> Slide:
    notes: list[str] = []
    values, features = _values(data, layer)
    names = [str(name) for name in features.index]
    kinds = next((list(map(str, features[key])) for key in ("feature_types", "feature_type") if key in features), None)
    kept = measured_genes(names, notes, kinds)
    genes = [names[gene] for gene in kept]
    if repeated := [name for name, count in Counter(genes).items() if count > 1]:
        raise InputError(f"the gene {listing(repeated)} is repeated; call var_names_make_unique(), or drop the copies")
    if not genes or not data.n_obs:
        raise InputError(f"the AnnData has {data.n_obs:,} cells and {len(genes):,} genes")
    matrix = _as_csr(values)
    if len(genes) < len(names):
        matrix = matrix[:, kept]
    return Slide(_cells(data, notes), genes, matrix, notes, count_layers=_count_layers(data, layer))


def _count_layers(data: Any, read: str | None) -> list[str]:
    """The other layers whose first cells have whole numbers alone, and some above one."""

    def holds_counts(layer: str) -> bool:
        values = _as_csr(_values(data, layer)[0][:100]).data
        return bool((values == np.rint(abs(values))).all() and (values > 1).any())

    layers = [name for name in data.layers if name is not None] + ["raw"] * (data.raw is not None)
    return [layer for layer in layers if layer != read and holds_counts(layer)]


def _values(data: Any, layer: str | None) -> tuple[Any, Any]:
    holder = data.raw if layer == "raw" and layer not in data.layers and data.raw is not None else data
    layers = [name for name in data.layers if name is not None]
    if layer in layers:
        values = data.layers[layer]
    elif layer is None or holder is not data:
        try:
            values = holder.X
        except KeyError:  # a file without X
            values = None
    else:
        values = None
    if values is None:
        choices = listing(layers + ["raw"] * (data.raw is not None), 10) or "none"
        raise InputError(f"the AnnData has no {'X' if layer is None else f'layer {layer!r}'}; its layers are {choices}")
    return values, holder.var


def _as_csr(values: Any) -> Any:
    from scipy import sparse

    height, width = values.shape
    if hasattr(values, "to_memory"):
        stored = values.group["data"]
        require_memory(stored.size * (stored.dtype.itemsize + 8.0), "the slide's matrix", "save fewer cells or genes")
        values = values.to_memory()
    dtype = np.promote_types(values.dtype, np.float32) if values.dtype.kind not in "iu" else values.dtype
    if not sparse.issparse(values):
        step = max(1, BATCH_VALUES // width)
        blocks = (np.asarray(values[start : start + step], dtype) for start in range(0, height, step))
        return stack_sparse(blocks, height, width)
    matrix = sparse.csr_array(values, dtype=dtype)
    try:
        matrix.check_format()
    except ValueError as error:
        raise InputError(f"the sparse matrix is damaged ({error}); save it again") from None
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _cells(data: Any, notes: list[str]) -> pl.DataFrame:
    cells = frames.to_polars(data.obs) if data.obs.shape[1] else pl.DataFrame()
    index = pl.Series("obs_names" if "cell_id" in cells else "cell_id", data.obs_names.astype(str).tolist(), pl.String)
    cells = pl.DataFrame([index, *cells])
    key = next((key for key in ("spatial", "X_spatial") if key in data.obsm), None)
    if key is None:
        return cells
    try:
        place = np.asarray(data.obsm[key], np.float64)
    except (TypeError, ValueError):
        place = np.empty((0, 0))
    if place.ndim != 2 or place.shape[1] < 2:
        raise InputError(f"obsm[{key!r}] must hold two numbers for each cell, its x and y")
    if place.shape[1] > 2:
        notes.append(f"Used the first two of the {place.shape[1]} coordinates in obsm[{key!r}].")
    cells.columns = [f"{name}_obs" if name in ("x", "y") else name for name in cells.columns]
    return cells.with_columns(x=pl.Series(place[:, 0]), y=pl.Series(place[:, 1]))
