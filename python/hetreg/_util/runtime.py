"""The threads and the progress bar that every computation shares."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING

from hetreg._util.identity import watching_inputs
from hetreg._util.memory import core_count, memory_limit
from hetreg.errors import InputError, on_command_line

if TYPE_CHECKING:
    from rich.progress import Progress

QUIET_SECONDS = 1.5
"""Work that ends sooner shows no bar."""


@dataclass(frozen=True)
class Run:
    """What a function of `_core` needs to know about its caller."""

    threads: int
    report: Callable[[str, int, int], None] | None = None

    @property
    def memory(self) -> int:
        """The bytes that the core may take, which it asks at each call."""
        return memory_limit()


_current: ContextVar[Run] = ContextVar("current")


def current_run() -> Run:
    """That of the innermost `running`, for work that starts on demand, as decoding does."""
    return _current.get(None) or Run(thread_count(None))


class _Bar:
    """A progress bar on standard error that appears only once the work has proved slow."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._display: Progress | None = None

    def __call__(self, stage: str, done: int, total: int) -> None:
        if time.monotonic() - self._started < QUIET_SECONDS:
            return
        if self._display is None:
            from rich.console import Console
            from rich.progress import Progress

            self._display = Progress(console=Console(stderr=True), transient=True)
            self._task = self._display.add_task(stage)
            self._display.start()
        self._display.update(self._task, description=stage, completed=done, total=total or None)

    def close(self) -> None:
        if self._display is not None:
            self._display.stop()


def thread_count(n_jobs: int | None) -> int:
    """The threads that `n_jobs` asks for. None and -1 mean every core this process may use; -2, all but one."""
    cores = core_count()
    if n_jobs is None:
        return cores
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        name = "--threads" if on_command_line() else "n_jobs"
        raise InputError(f"{name} must be a number of threads, or -1 for all cores, not {n_jobs!r}")
    return min(int(n_jobs), 4 * cores) if n_jobs > 0 else max(1, cores + 1 + int(n_jobs))


def show(text: str) -> None:
    """Print, escaping what the output's encoding lacks, as a redirected one on Windows lacks Greek letters."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


@contextmanager
def running(n_jobs: int | None = None, progress: bool = True) -> Iterator[Run]:
    """The `Run` for a stretch of work, with a bar if `progress` is set and standard error is a terminal."""
    bar = _Bar()
    run = Run(thread_count(n_jobs), bar if progress and sys.stderr and sys.stderr.isatty() else None)
    token = _current.set(run)
    try:
        with watching_inputs():
            yield run
    except TypeError as error:
        # Genotypes are decoded while the core takes its arguments, and it reports any failure there as a TypeError.
        cause: BaseException = error
        while isinstance(cause, TypeError) and cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, InputError | KeyboardInterrupt | MemoryError):
            raise cause from None
        raise
    finally:
        _current.reset(token)
        bar.close()
