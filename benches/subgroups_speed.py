"""Time and memory of SubgroupRegressor, beside R's flexmix if it is installed."""

import shutil
from collections.abc import Iterator
from functools import partial

import numpy as np

from benches.common import clock, peak_megabytes, print_table, r_seconds, seconds
from benches.subgroups_measures import fit, rand_index
from hetreg.simulate.subgroups import SubgroupStudy, subgroup_study

SEED = 7000
FLEXMIX = """lapply(0:1, function(g) stepFlexmix(y ~ Z, k = 1:4, nrep = 10, verbose = FALSE,
    data = list(y = y[group == g], X = X[group == g, ], Z = Z[group == g, ]),
    model = FLXMRglmfix(fixed = ~ 0 + X, varFix = TRUE)))"""


def flexmix_seconds(study: SubgroupStudy) -> float:
    X, Z = np.split(study.table.drop("group", "y").to_numpy(), [len(study.rough)], axis=1)
    return r_seconds("library(flexmix)", FLEXMIX, X=X, Z=Z, y=study.table["y"], group=study.table["group"] == "B")[0]


def beside_flexmix() -> Iterator[list[object]]:
    for n in (120, 1000):
        study = subgroup_study(n, seed=SEED)
        theirs, ours = flexmix_seconds(study), seconds(partial(fit, study), runs=5)
        yield [f"{n:,}", theirs, ours, theirs / ours, theirs / seconds(partial(fit, study, n_jobs=1))]


def by_size() -> Iterator[list[object]]:
    fit(subgroup_study())  # the first fit loads the modules
    for n, p in (
        (120, 12),
        (5000, 12),
        (50_000, 12),
        (500_000, 12),
        (500, 100),
        (500, 1000),
        (5000, 1000),
        (500, 20_000),
    ):
        study = subgroup_study(n, p, seed=SEED)
        code = f"from benches.subgroups_speed import *; fit(subgroup_study({n}, {p}, seed={SEED}))"
        start, labels = clock(), fit(study).labels_
        yield [f"{n:,}", f"{p:,}", clock() - start, peak_megabytes(code), rand_index(study.labels, labels)]


def admm() -> Iterator[list[object]]:
    for n in (120, 500):
        yield [f"{n:,}", seconds(partial(fit, subgroup_study(n, seed=SEED), solver="admm"), runs=1)]


def main() -> None:
    if shutil.which("Rscript"):
        print_table(
            "Beside flexmix", ["Rows", "flexmix, s", "hetreg, s", "Ratio", "Ratio on one thread"], beside_flexmix()
        )
    print_table("By size", ["Rows", "Sparse columns", "Seconds", "Peak MB", "Rand index"], by_size())
    print_table("With ADMM", ["Rows", "Seconds"], admm())


if __name__ == "__main__":
    main()
