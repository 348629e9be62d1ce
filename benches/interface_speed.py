"""What each way of calling hetreg costs beside the solver behind it, on small and on large input."""

import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from sklearn.linear_model import QuantileRegressor

import hetreg as hr
from benches.common import peak_megabytes, print_table, seconds

COMMAND = [sys.executable, "-m", "hetreg"]


def process(*words: object) -> float:
    return seconds(partial(subprocess.run, list(map(str, words)), check=True, capture_output=True))


def starting() -> Iterator[list[object]]:
    yield ["`python -c pass`", process(sys.executable, "-c", "pass")]
    for code in ("import hetreg", "from hetreg import QuantileRegressor", "from hetreg import read_table"):
        yield [f"`{code}`", process(sys.executable, "-c", code)]
    for words in (["--help"], ["quantile", "--help"]):
        yield [f"`hetreg {' '.join(words)}`", process(*COMMAND, *words)]


def analyses() -> Iterator[tuple[str, Any, pl.DataFrame, str]]:
    """Each method on small and large input, with its command's options."""
    for rows, columns in ((300, 500), (2000, 20_000), (300_000, 60)):
        yield "quantile", hr.QuantileRegressor(), hr.simulate.prior_study(n=rows, p=columns, seed=9).table, ""
    for rows, columns in ((80, 300), (150, 15_000)):
        model = hr.MultiSourceQuantileRegressor(source="source", specific=["z0", "z1"])
        table = hr.simulate.cohort_study(rows=rows, features=columns, specific=2, seed=9).table
        yield "multisource", model, table, "--source source --specific z0 z1"
    for rows in (300, 30_000):
        model = hr.SubgroupRegressor(group="group", rough=["x0", "x1", "x2"])
        yield "subgroups", model, hr.simulate.subgroup_study(rows, seed=9).table, "--group group --rough x0 x1 x2"
    for genes, cells in ((12, 300), (150, 1000)):
        model = hr.SpatialNetwork(cell_type=None, fov="fov", region="region", values="continuous")
        options = "--cell-type none --fov fov --region region --values continuous"
        yield "network", model, hr.simulate.tissue_study(genes=genes, cells=cells, seed=9).table, options


def fitting(folder: Path) -> Iterator[list[object]]:
    for kind, model, table, options in analyses():
        y = [] if kind == "network" else ["y"]
        table.write_csv(path := folder / "data.csv", float_precision=5)
        words = [
            *COMMAND,
            kind,
            path,
            *options.split(),
            *(["--response", *y] if y else []),
            "--out",
            folder / "run",
            "--force",
        ]
        times: list[object] = ["–"]
        if kind == "quantile":
            times = [seconds(partial(model.fit, table.drop("y").to_numpy(order="c"), table["y"].to_numpy()))]
        times += [seconds(partial(model.fit, frame, *y)) for frame in (table, table.to_pandas())]
        times += [seconds(partial(hr.read_table, path)), process(*words, "--no-figures"), process(*words)]
        times.append(seconds(partial(model.predict, table)) if y else "–")
        yield [
            kind,
            f"{table.height:,} × {table.width:,}",
            *times,
            seconds(model.tables),
            seconds(partial(model.report, folder / "r.html")),
        ]


def microseconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=1000, repeat=5)) * 1e3


def one_row() -> Iterator[list[object]]:
    study = hr.simulate.cohort_study(features=50, specific=1, seed=9)
    X, y = study.table.drop("y", "source").to_numpy(), study.table["y"].to_numpy()
    theirs = microseconds(partial(QuantileRegressor(alpha=0.02).fit(X, y).predict, X[:1].copy()))
    yield ["scikit-learn, an array", theirs, 1]
    plain, patients = hr.QuantileRegressor().fit(X, y), hr.simulate.subgroup_study(seed=9)
    cohorts = hr.MultiSourceQuantileRegressor(source="source", specific=["z0"]).fit(study.table, "y")
    subgroups = hr.SubgroupRegressor(group="group", rough=patients.rough).fit(patients.table, "y")
    for name, model, row in (
        ("quantile, an array", plain, X[:1].copy()),
        ("quantile, a dict", plain, dict(zip(plain.terms_, X[0].tolist(), strict=True))),
        ("three quantiles, an array", hr.QuantileRegressor([0.1, 0.5, 0.9]).fit(X, y), X[:1].copy()),
        (f"multisource, a dict of {len(cohorts.required_columns_)} columns", cohorts, study.table.row(0, named=True)),
        ("subgroups, a dict", subgroups, patients.table.row(0, named=True)),
    ):
        yield [name, (ours := microseconds(partial(model.predict, row))), theirs / ours]


def streaming(folder: Path) -> Iterator[list[object]]:
    table = hr.simulate.prior_study(n=100_000, p=30, seed=9).table
    hr.QuantileRegressor().fit(table[:2000], "y").save(folder / "model")
    block = table.write_csv(include_header=False, float_precision=4)
    for copies in (10, 100):
        with (folder / "new.csv").open("w") as file:
            file.writelines([",".join(table.columns) + "\n", *[block] * copies])
        words = ["predict", "model", "new.csv", "--out", "scores.csv", "--force"]
        start = timeit.default_timer()
        peak = peak_megabytes(f"from hetreg.cli import main\nassert not main({words})", folder)
        yield [f"{copies * table.height:,}", copies * len(block) / 1e6, timeit.default_timer() - start, peak]


def main() -> None:
    print_table("Starting", ["", "Seconds"], starting())
    with tempfile.TemporaryDirectory() as folder:
        headers = ["Method", "Input", "NumPy", "polars", "pandas", "Read CSV", "Command, no figures", "Command"]
        print_table("Fitting, in seconds", [*headers, "Predict", "Tables", "Report"], fitting(Path(folder)))
        print_table("Scoring one row", ["Model and row", "Microseconds", "Times faster"], one_row())
        print_table("`hetreg predict`", ["Rows", "CSV, MB", "Seconds", "Peak MB"], streaming(Path(folder)))


if __name__ == "__main__":
    main()
