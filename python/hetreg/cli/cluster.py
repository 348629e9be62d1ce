"""Options for the work that can go to a Dask cluster."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from cyclopts import Parameter

from hetreg.cli.results import Extras, after_the_fit
from hetreg.errors import InputError


@contextmanager
def cluster(scheduler: str | None) -> Iterator[Any]:
    """A Dask client, or None without an address."""
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask; install hetreg's extra `dask`") from None
    with Client(scheduler, set_as_default=False) as client:
        yield client


@Parameter(name="*", group="Resampling")
@dataclass(frozen=True, kw_only=True)
class ResamplingOptions:
    stability: int = 0
    """Refit on this many subsamples, and write stability.csv."""
    cross_validate: int = 0
    """Score held-out rows in this many folds, and write cross_validation.csv."""
    scheduler: str | None = None
    """The address of a Dask scheduler, such as tcp://node1:8786, to run those refits and several traits on."""

    def __post_init__(self) -> None:
        if self.stability < 0 or self.cross_validate < 0 or self.cross_validate == 1:
            raise InputError("--stability needs 1 subsample or more, and --cross-validate 2 folds or more")

    def executor(self) -> AbstractContextManager[Any]:
        return cluster(self.scheduler)

    def tables(self, model: Any, X: Any, y: Any, executor: Any, sample_weight: Any = None) -> Extras:
        from hetreg.resampling import refits as resampling

        tables: Extras = {}
        shared = {"sample_weight": sample_weight, "executor": executor}
        with after_the_fit():
            if self.stability:
                tables["stability"] = (
                    "Stability over subsamples",
                    resampling.stability(model, X, y, subsamples=self.stability, **shared),
                )
            if self.cross_validate:
                tables["cross_validation"] = (
                    "Held-out score of each fold (1 is perfect; 0 is no better than a constant)",
                    resampling.cross_validate(model, X, y, folds=self.cross_validate, **shared),
                )
        return tables


NO_RESAMPLING = ResamplingOptions()
