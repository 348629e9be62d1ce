"""Time and memory of each estimator at a usual size and at ten times that, each in a process of its own."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benches.common import peak_megabytes, print_table

COHORTS = "MultiSourceQuantileRegressor(source='source', specific=['z0', 'z1', 'z2', 'z3', 'z4'])"
NETWORK = "SpatialNetwork(cell_type=None, fov='fov', region='region', values='continuous')"
CASES = {
    "quantile, 1,000 rows × {:,} columns": (5000, "prior_study(n=1000, p={})", "QuantileRegressor()"),
    "quantile, {:,} rows × 100 columns": (50_000, "prior_study(n={}, p=100)", "QuantileRegressor()"),
    "multisource, 500 rows × {:,} columns": (5000, "cohort_study(features={})", COHORTS),
    "multisource, 5 × {:,} rows × 200 columns": (1000, "cohort_study(rows={})", COHORTS),
    "subgroups, {:,} rows × 15 columns": (
        20_000,
        "subgroup_study({})",
        "SubgroupRegressor(group='group', rough=[0, 1, 2])",
    ),
    "network, 24 fields × {:,} cells × 30 genes": (1000, "tissue_study(cells={})", NETWORK),
}
"""The usual size, the simulation and the model."""
FIT = """
import pathlib, time, hetreg as hr, polars as pl
table, model = pl.read_ipc("table"), hr.{model}
start = time.perf_counter()
model.fit(table, None if model.kind == "network" else "y")
pathlib.Path("figures").write_text(f"{{time.perf_counter() - start}} {{table.estimated_size() / 1e6}}")
"""


def measure() -> Iterator[list[object]]:
    for title, (usual, study, model) in CASES.items():
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                peak_megabytes(f"import hetreg\nhetreg.simulate.{study.format(size)}.table.write_ipc('table')", folder)
                peak = peak_megabytes(FIT.format(model=model), folder)
                time, megabytes = map(float, (folder / "figures").read_text().split())
            yield [title.format(size), megabytes, time, peak]


def main() -> None:
    print_table("A usual size, and ten times that", ["Fit", "Frame, MB", "Seconds", "Peak MB"], measure())


if __name__ == "__main__":
    main()
