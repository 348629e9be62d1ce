"""Time and memory of the multi-source model: `python -m benches.multisource_speed`."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benches.common import peak_megabytes, print_table, seconds
from hetreg import MultiSourceQuantileRegressor
from hetreg.simulate.multisource import CohortStudy, cohort_study
from tests.reference.multisource import MeanField

SHAPES: dict[str, dict[str, Any]] = {
    "5 × 100 rows, 200 columns": {},
    "5 × 100 rows, 2,000 columns": {"features": 2000},
    "5 × 100 rows, 20,000 columns": {"features": 20_000},
}
LARGE_SHAPES: dict[str, dict[str, Any]] = {
    "5 × 140 rows, 60,000 columns": {"rows": 140, "features": 60_000},
    "5 × 1,000 rows, 5,000 columns": {"rows": 1000, "features": 5000},
    "5 × 40,000 rows, 50 columns": {"rows": 40_000, "features": 50},
    "1,000 × 20 rows, 200 columns": {"sources": 1000, "rows": 20},
    "5 × 100 rows, 2,000 columns, 60 effects": {"features": 2000, "effects": np.arange(1200) % 20 == 0},
    "5 × 1,000 rows, 5,000 columns, all with weak effects": {
        "rows": 1000,
        "features": 5000,
        "effects": np.random.default_rng(0).normal(0, 0.02, 5000),
    },
}


def model_of(study: CohortStudy, **options: Any) -> MultiSourceQuantileRegressor:
    return MultiSourceQuantileRegressor(source="source", specific=study.specific, **options)


def methods(name: str) -> list[object]:
    study = cohort_study(**SHAPES[name])
    search, cavi, table = model_of(study), model_of(study, method="cavi"), study.table
    times = [seconds(lambda model=model: model.fit(table, "y"), 5) for model in (search, cavi)]
    width = len(study.shared_effects)
    arrays = [part.to_numpy() for part in (table[:, :width], table[study.specific], table["source"], table["y"])]
    plain = seconds(lambda: MeanField(*arrays, 0.5, search.coef_[:width]), 1)
    return [name, *(1000 * time for time in (*times, plain))]


def scaling(name: str) -> list[object]:
    study = cohort_study(**LARGE_SHAPES[name])
    return [name, seconds(lambda: model_of(study).fit(study.table, "y"), 1)]


def interfaces(folder: Path) -> Iterator[list[object]]:
    study = cohort_study(features=2000)
    table, model = study.table, model_of(study)
    frame, array = table.to_pandas(), table.drop("y").with_columns(pl.col("source").rank("dense")).to_numpy(order="c")
    cohorts = {name: part.drop("source") for (name,), part in table.group_by("source", maintain_order=True)}
    by_number = MultiSourceQuantileRegressor(source=2005, specific=range(2000, 2005))
    table.write_csv(folder / "all.csv")
    command = [sys.executable, "-m", "hetreg", "multisource", "all.csv", "--response", "y", "--source", "source"]
    command += ["--specific", *study.specific, "--out", "run", "--force", "--quiet"]
    calls = {
        "fit, polars": lambda: model.fit(table, "y"),
        "fit, pandas": lambda: model.fit(frame, "y"),
        "fit, NumPy": lambda: by_number.fit(array, table["y"]),
        "fit, one frame for each cohort": lambda: model.fit(cohorts, "y"),
        "predict, all rows": lambda: model.predict(table),
        "coefficients": model.coefficients,
        "influence": model.influence,
        "report": lambda: model.report(folder / "report.html"),
        "command, from CSV": lambda: subprocess.run(command, cwd=folder, check=True),
        "command, with --no-figures": lambda: subprocess.run([*command, "--no-figures"], cwd=folder, check=True),
    }
    return ([name, 1000 * seconds(call)] for name, call in calls.items())


def transcriptome_memory() -> Iterator[list[object]]:
    """The table is built column by column, so that building it sets no peak of its own."""
    setup = (
        "import hetreg, numpy as np, polars as pl; rng = np.random.default_rng(0); "
        "table = pl.DataFrame({f'g{j}': rng.normal(size=700) for j in range(60_000)}); "
        "table = table.with_columns(source=np.arange(700) % 4, y=table['g0'] + rng.normal(size=700)); "
    )
    before, matrix = peak_megabytes(setup), 700 * 60_000 * 8 / 1e6
    for method in ("search", "cavi"):
        fit = f"hetreg.MultiSourceQuantileRegressor(source='source', method={method!r}).fit(table, 'y')"
        peak = peak_megabytes(setup + fit)
        yield [method, before, peak, (peak - before) / matrix]


def main() -> None:
    print_table(
        "Milliseconds to fit a polars frame", ["Data", "search", "cavi", "cavi in plain NumPy"], map(methods, SHAPES)
    )
    print_table("Larger data", ["Data", "Seconds"], map(scaling, LARGE_SHAPES))
    with tempfile.TemporaryDirectory() as folder:
        print_table("500 rows and 2,000 columns", ["Task", "Milliseconds"], interfaces(Path(folder)))
    print_table(
        "Peak memory for a polars frame of 700 × 60,000 (336 MB)",
        ["Method", "Process before, MB", "Process, MB", "Added, in matrices"],
        transcriptome_memory(),
    )


if __name__ == "__main__":
    main()
