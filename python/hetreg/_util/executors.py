"""Running many fits of the same data, here or on an executor, without sending the data with each."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures import wait as wait_for
from typing import Any, TypeVar

from hetreg._util.runtime import running
from hetreg.errors import InputError

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Outcome = TypeVar("Outcome")


class _Parcel:
    """Dask searches containers and dataclasses for tasks, but leaves a plain object closed."""

    def __init__(self, work: Callable[[Any, Any], Any], shared: Any) -> None:
        self.work, self.shared = work, shared


def _unchanged(parcel: _Parcel) -> _Parcel:
    return parcel


def _run(parcel: _Parcel, tasks: Sequence[Any]) -> list[Any]:
    return [parcel.work(parcel.shared, task) for task in tasks]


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
    if hasattr(client := getattr(executor, "_client", executor), "get_executor"):
        # As a task's result, unlike scattered data, the parcel outlives any worker: the scheduler can make it again.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            held = client.submit(_unchanged, parcel, pure=False)
        pool = client.get_executor(pure=False) if client is executor else executor
        return [pool.submit(_run, held, (task,)) for task in tasks]
    if (context := getattr(executor, "_mp_context", None)) and context.get_start_method() == "fork":
        raise InputError(
            "polars hangs in forked processes; give the pool mp_context=multiprocessing.get_context('spawn')"
        )
    # Threads share the data. Other pools copy it with each submission, so each worker gets one.
    batches = len(tasks) if isinstance(executor, ThreadPoolExecutor) else getattr(executor, "_max_workers", 16)
    size = -(-len(tasks) // batches)
    return [executor.submit(_run, parcel, tasks[start : start + size]) for start in range(0, len(tasks), size)]
