"""Timing, memory and printing for the benchmarks.

Times are wall seconds. On a busy machine, set BENCH_CLOCK=cpu to count CPU seconds instead.
"""

import ctypes
import ctypes.util
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

COUNT_CPU = os.environ.get("BENCH_CLOCK") == "cpu"
THREADS = [1] if COUNT_CPU else sorted({1, os.cpu_count() or 1})
"""Each peer runs with each of these thread counts, and the fastest counts. More threads never save CPU seconds."""


@cache
def require_fast_blas() -> None:
    """Stop unless the BLAS and LAPACK that R and PLINK load are tuned ones. Call it before timing peers."""
    marks = ("openblas_get_config", "MKL_Get_Version", "bli_info_get_version_str", "appleblas_dgeadd")
    for name in ("blas", "lapack"):
        library = ctypes.CDLL(ctypes.util.find_library(name))
        if not any(hasattr(library, mark) for mark in marks):
            sys.exit(f"The reference {name.upper()} slows the peers several times over. Install libopenblas0-pthread.")


def clock() -> float:
    """Wall seconds; with BENCH_CLOCK=cpu, the CPU seconds of all threads and of finished child processes."""
    if not COUNT_CPU:
        return time.perf_counter()
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def seconds(call: Callable[[], object], runs: int = 3) -> float:
    """The median time of `call`."""
    times = []
    for _ in range(runs):
        start = clock()
        call()
        times.append(clock() - start)
    return float(np.median(times))


def peer_seconds(call: Callable[[int], object], runs: int = 3) -> float:
    """The time of `call(threads)` at its best thread count, which this process's BLAS and OpenMP are held to too."""
    require_fast_blas()
    times = []
    for threads in THREADS:
        with threadpool_limits(threads):
            times.append(seconds(partial(call, threads), runs))
    return min(times)


def r_seconds(setup: str, call: str, *, result: str = "0", runs: int = 1, **arrays: Any) -> tuple[float, Any]:
    """The median time of `fit <- call` in R at its best thread count, and the numbers in the expression `result`.

    The `arrays` are variables there.
    """
    require_fast_blas()
    with tempfile.TemporaryDirectory() as name:
        folder, lines, outcomes = Path(name), [], []
        for variable, values in arrays.items():
            array = np.asarray(values, float)
            array.ravel("F").tofile(folder / variable)
            lines.append(f'{variable} <- readBin("{variable}", "double", {array.size})')
            lines += [f"dim({variable}) <- c{array.shape}"] if array.ndim == 2 else []
        lines += [setup, "times <- c()"]
        lines += [f"times <- c(times, sum(system.time(fit <- {call})[{'1:2' if COUNT_CPU else '3'}]))"] * runs
        lines.append(f'writeBin(as.double(c(median(times), {result})), "out")')
        (folder / "script.R").write_text("\n".join(lines))
        for threads in THREADS:
            limited = os.environ | dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), str(threads))
            subprocess.run(["Rscript", "script.R"], cwd=folder, env=limited, capture_output=True, check=True)
            outcomes.append(np.fromfile(folder / "out"))
    numbers = min(outcomes, key=lambda numbers: numbers[0])
    return float(numbers[0]), numbers[1:]


def peak_megabytes(code: str, folder: Path | None = None) -> float:
    """The peak resident memory of a new Python process that runs `code`. Linux only."""
    code += "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, stdout=subprocess.PIPE, check=True)
    return int(done.stdout.split()[-1]) * 1024 / 1e6


def print_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(headers)} |\n|{'---|' * len(headers)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"
    return str(value)
