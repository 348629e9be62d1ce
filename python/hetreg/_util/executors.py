"""Running many fits of the same data, here or on an executor, without sending the data with each."""

import multiprocessing
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures import wait as wait_for
from contextlib import nullcontext
from typing import Any, TypeVar

from hetreg._util.runtime import running, thread_count
from hetreg.errors import InputError, on_command_line, wording_for_command_line

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

REMOTE_BATCHES = 64
"""An executor does not tell its size. This many batches keep most clusters busy, and bound the copies of the data."""


class _Parcel:
    """Dask searches containers and dataclasses for tasks, but leaves a plain object closed."""

    def __init__(self, work: Callable[[Any, Any], Any], shared: Any) -> None:
        self.work, self.shared = work, shared
        self.on_command_line = on_command_line()


def _unchanged(parcel: _Parcel) -> _Parcel:
    return parcel


def _run(parcel: _Parcel, tasks: Sequence[Any]) -> list[Any]:
    with wording_for_command_line() if parcel.on_command_line else nullcontext():
        return [parcel.work(parcel.shared, task) for task in tasks]


def _was_forked() -> bool:
    return type(multiprocessing.current_process()) is getattr(multiprocessing.context, "ForkProcess", None)


def run_tasks(
    work: Callable[[Shared, Task], Outcome],
    shared: Shared,
    tasks: Sequence[Task],
    executor: Any,
    stage: str,
    progress: bool,
) -> list[Outcome]:
    """`work(shared, task)` for each task, in order. `executor` is None, an `Executor` or a Dask client."""
    with running(progress=progress) as run:
        report = run.report or (lambda stage, done, total: None)
        if executor is None:
            outcomes: list[Outcome] = []
            for task in tasks:
                report(stage, len(outcomes), len(tasks))
                outcomes.append(work(shared, task))
            return outcomes
        futures = _submit(_Parcel(work, shared), tasks, executor)
        try:
            pending = set(futures)
            while pending:
                done, pending = wait_for(pending, timeout=0.2)
                for future in done:
                    future.result()  # the first failure ends the run
                report(stage, len(futures) - len(pending), len(futures))
            return [outcome for future in futures for outcome in future.result()]
        finally:
            for future in futures:
                future.cancel()


def _submit(parcel: _Parcel, tasks: Sequence[Any], executor: Any) -> list[Future[list[Any]]]:
    if not hasattr(executor, "submit"):
        raise InputError(f"executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}")
    if hasattr(executor, "get_executor"):
        # As a task's result, unlike scattered data, the parcel outlives any worker: the scheduler can make it again.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            held = executor.submit(_unchanged, parcel, pure=False)
        pool = executor.get_executor(pure=False)
        return [pool.submit(_run, held, (task,)) for task in tasks]
    # Threads share the data. Other pools copy it with each submission, so they get the tasks in batches.
    batches = len(tasks) if isinstance(executor, ThreadPoolExecutor) else REMOTE_BATCHES
    if isinstance(executor, ProcessPoolExecutor):
        batches = thread_count(None)
        if executor.submit(_was_forked).result():
            raise InputError(
                "polars hangs in forked processes; give the pool mp_context=multiprocessing.get_context('spawn')"
            )
    size = -(-len(tasks) // batches)
    return [executor.submit(_run, parcel, tasks[start : start + size]) for start in range(0, len(tasks), size)]
