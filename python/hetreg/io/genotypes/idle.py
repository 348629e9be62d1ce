"""Keeping readers open from one block of variants to the next, since opening can cost more than a block."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from hetreg._util.memory import core_count

Reader = TypeVar("Reader")

IDLE_SECONDS = 2.0
"""A reader waits this long for the next block, and is then dropped, which closes it."""

_idle: dict[threading.Timer, tuple[Hashable, Any]] = {}


@contextmanager
def borrowed(key: Hashable, make: Callable[[], Reader]) -> Iterator[Reader]:
    """An idle reader that was made under `key`, or a new one. One that has failed is not used again."""
    key = os.getpid(), key  # a forked child would share its parent's place in the file
    taken = (_take(timer) for timer, (own, _) in _idle.copy().items() if own == key)
    reader = next(filter(None, taken), (key, None))[1]
    yield (reader := make() if reader is None else reader)
    timer: threading.Timer = threading.Timer(IDLE_SECONDS, lambda: _take(timer))
    timer.daemon, _idle[timer] = True, (key, reader)
    timer.start()
    for oldest in list(_idle)[: -4 * core_count()]:
        _take(oldest)


def _take(timer: threading.Timer) -> tuple[Hashable, Any] | None:
    """None if another thread was first."""
    timer.cancel()
    return _idle.pop(timer, None)
