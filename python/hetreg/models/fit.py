"""What a fit leaves. Tables, wording and plots take this, and never the estimator."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from hetreg.data.account import Account
from hetreg.errors import NotFittedError
from hetreg.serving.scorer import Scorer

Result = TypeVar("Result")
Rows = TypeVar("Rows")


@dataclass(frozen=True)
class Fit(Generic[Result, Rows]):
    result: Result
    per_row: Rows | None
    """Model files leave these out."""
    account: Account
    settings: dict[str, Any]
    """The estimator's parameters at the time of the fit."""

    def rows(self, wanted: str) -> Rows:
        """The per-row results. `wanted` names the one asked for, in case they are gone."""
        if self.per_row is None:
            raise NotFittedError(
                f"{wanted} is a per-row result, which model files leave out; "
                "read it from the run's result folder, or fit again"
            )
        return self.per_row


@dataclass(frozen=True)
class RegressionFit(Fit[Result, Rows]):
    scorer: Scorer
    response: str
    """The name of the response."""
