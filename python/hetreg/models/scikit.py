"""What scikit-learn asks of an estimator beyond its parameters. Its import takes seconds, so it waits until then."""

import inspect
import sys
from functools import cache
from typing import Any, Self

from hetreg.errors import NotFittedError


class Routing:
    """Metadata routing: which of the arguments of `fit` and `score` a pipeline or search should pass on."""

    def get_metadata_routing(self) -> Any:
        """The requests, as scikit-learn reads them."""
        from sklearn.utils.metadata_routing import MetadataRequest

        requests = MetadataRequest(owner=type(self).__name__)
        for method in "fit", "score":
            for name, alias in (dict.fromkeys(self._metadata(method)) | self._requests().get(method, {})).items():
                getattr(requests, method).add_request(param=name, alias=alias)
        return requests

    def set_fit_request(self, **requests: bool | str | None) -> Self:
        """Ask for metadata in `fit`, as in `sample_weight=True`."""
        return self._request("fit", requests)

    def set_score_request(self, **requests: bool | str | None) -> Self:
        """Ask for metadata in `score`."""
        return self._request("score", requests)

    def _metadata(self, method: str) -> list[str]:
        parameters = inspect.signature(getattr(self, method)).parameters if hasattr(self, method) else ()
        return [name for name in parameters if name not in ("X", "y")]

    def _requests(self) -> dict[str, dict[str, Any]]:
        requests: dict[str, dict[str, Any]] = vars(self).get("_routed", {})
        return requests

    def _request(self, method: str, requests: dict[str, Any]) -> Self:
        if unknown := requests.keys() - set(self._metadata(method)):
            raise TypeError(f"{type(self).__name__}.{method} takes no {min(unknown)!r}")
        self._routed = self._requests() | {method: self._requests().get(method, {}) | requests}
        return self

    def _with_requests(self, clone: Self) -> Self:
        if self._requests():
            clone._routed = self._requests()
        return clone


def not_fitted(message: str) -> NotFittedError:
    """The error, which is also scikit-learn's own if the caller has imported that."""
    theirs = sys.modules.get("sklearn.exceptions")
    return (NotFittedError if theirs is None else _joint_error(theirs.NotFittedError))(message)


@cache
def _joint_error(theirs: type) -> type[NotFittedError]:
    # Pickle cannot find this class by its name, so another process makes the error anew.
    return type("NotFittedError", (NotFittedError, theirs), {"__reduce__": lambda self: (not_fitted, self.args)})
