"""Timing, memory and printing for the benchmarks."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np


def seconds(call: Callable[[], object], runs: int = 3) -> float:
    """The median wall time of `call`."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def r_seconds(setup: str, call: str, *, result: str = "0", threads: int = 1, **arrays: Any) -> tuple[float, Any]:
    """The wall time of `fit <- call` in R, where `arrays` are variables, and the numbers in the expression `result`."""
    with tempfile.TemporaryDirectory() as name:
        folder, lines = Path(name), []
        for variable, values in arrays.items():
            array = np.asarray(values, float)
            array.ravel("F").tofile(folder / variable)
            lines.append(f'{variable} <- readBin("{variable}", "double", {array.size})')
            lines += [f"dim({variable}) <- c{array.shape}"] if array.ndim == 2 else []
        lines += [setup, f'elapsed <- system.time(fit <- {call})[["elapsed"]]']
        lines.append(f'writeBin(as.double(c(elapsed, {result})), "out")')
        (folder / "script.R").write_text("\n".join(lines))
        limits = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), str(threads))
        subprocess.run(["Rscript", "script.R"], cwd=folder, env=os.environ | limits, capture_output=True, check=True)
        numbers = np.fromfile(folder / "out")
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
