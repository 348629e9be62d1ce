"""Rows that belong together, such as one patient's visits. Rows of different clusters are independent."""

from typing import Any

import numpy as np

from hetreg._util.arrays import Flags, Integers
from hetreg.data.account import Account
from hetreg.errors import InputError, counted, option
from hetreg.serving.schema import array_column, is_frame, is_genotypes


def is_column(cluster: Any) -> bool:
    """Whether `cluster` is a column's name or number, and not the rows' values themselves."""
    return isinstance(cluster, str | int | np.integer)


def setting(cluster: Any) -> Any:
    """`cluster` as a model file holds it, which is never as ids."""
    return cluster if cluster is None or is_column(cluster) else "(given for each row)"


def position(X: Any, given: Any, role: str = "cluster") -> int:
    """Which column of a polars frame or an array is `given` by name or number."""
    names = X.columns if is_frame(X) else [f"x{at}" for at in range(X.shape[1])]
    if given not in (names if isinstance(given, str) else range(len(names))):
        raise InputError(f"{option(role, given)} is not a column of the table")
    return names.index(given) if isinstance(given, str) else int(given)


def column(X: Any, given: Any, role: str) -> Any:
    """That column as a series, also from the samples of genotypes."""
    import polars as pl

    if is_genotypes(X):
        return X.sample_columns([str(given)], role)[0].to_series()
    at = position(X, given, role)
    return X.to_series(at) if is_frame(X) else pl.Series(array_column(X, at).tolist(), strict=False)


def codes(X: Any, cluster: Any) -> Integers:
    """Each row's cluster from 0, or -1 if it has none, for a polars frame, an array or genotypes."""
    import polars as pl

    from hetreg.serving import frames

    values = column(X, cluster, "cluster") if is_column(cluster) else cluster
    if np.shape(values) != (X.shape[0],):
        raise InputError(f"cluster must name one column, or hold one value for each of X's {X.shape[0]:,} rows")
    ids = frames.to_polars({"cluster": values}).to_series()
    if ids.dtype in (pl.String, pl.Categorical, pl.Enum):
        ids = frames.without_markers(ids.cast(pl.String).str.strip_chars())
    ranks = (ids.fill_nan(None) if ids.dtype.is_float() else ids).rank("dense")
    return ranks.fill_null(0).to_numpy().astype(np.int64) - 1


def require_known(given: Integers, keep: Flags, missing: str, account: Account) -> None:
    """Drop the kept rows that have no cluster, or refuse them."""
    if missing == "drop":
        account.drop_where(keep, given < 0, "without a cluster")
    elif count := np.count_nonzero(keep & (given < 0)):
        raise InputError(
            f"the cluster is missing in {counted(count, 'row')}; drop them with {option('missing', 'drop')}"
        )


def renumbered(kept: Integers, cluster: Any, account: Account) -> Integers | None:
    """The kept rows' clusters from 0 without gaps; None if no two rows share one."""
    numbers, sizes = np.unique(kept, return_inverse=True, return_counts=True)[1:]
    if len(sizes) < 2:
        raise InputError(f"all rows are in one cluster; {option('cluster')} should tell patients or families apart")
    named = f" of {cluster!r}" if isinstance(cluster, str) else ""
    account.notes.append(
        f"The rows form {len(sizes):,} clusters{named}, with up to {counted(sizes.max(), 'row')} each."
    )
    return numbers if sizes.max() > 1 else None


def folds(clusters: Integers | None, rows: int, count: int, seed: int) -> Integers:
    """Each row's fold, at random, with every cluster in one fold."""
    units = np.arange(rows) if clusters is None else clusters
    of_units: Integers = np.random.default_rng(seed).permutation(units.max() + 1) % count
    return of_units[units]
