"""The paper's measures of a subgroup fit."""

import numpy as np

import hetreg as hr
from hetreg._util.arrays import Floats, Integers
from hetreg.simulate.subgroups import SubgroupStudy


def rand_index(first: Integers, second: Integers) -> float:
    """The share of pairs of rows that two labellings treat alike."""
    counts = np.zeros((first.max() + 1, second.max() + 1))
    np.add.at(counts, (first, second), 1)
    disagreeing = (counts.sum(0) ** 2).sum() + (counts.sum(1) ** 2).sum() - 2 * (counts**2).sum()
    return float(1 - disagreeing / (len(first) * (len(first) - 1)))


def measures(study: SubgroupStudy, labels: Integers, effects: Floats) -> dict[str, float]:
    """How close labels and effects (subgroups × columns, the rough ones first) come to the truth."""
    rough, sparse = np.split(effects[labels], [len(study.rough)], axis=1)
    truth = study.sparse_effects[study.labels]
    return {
        "right count": float(len(effects) == len(study.sparse_effects)),
        "Rand index": rand_index(study.labels, labels),
        "TPR": float(np.mean(sparse[truth != 0] != 0)),
        "FPR": float(np.mean(sparse[truth == 0] != 0)),
        "RMSE of β": float(np.sqrt(np.mean((rough - study.rough_effects[study.labels]) ** 2))),
        "RMSE of γ": float(np.sqrt(np.mean((sparse - truth) ** 2))),
    }


def fit(study: SubgroupStudy, **options: object) -> hr.SubgroupRegressor:
    """A fit to a simulated study, whose rough groups are known unless `find_groups` is set."""
    if options.get("find_groups"):
        return hr.SubgroupRegressor(rough=study.rough, **options).fit(study.table.drop("group"), "y")
    return hr.SubgroupRegressor(group="group", rough=study.rough, **options).fit(study.table, "y")


def mean_measures(studies: list[SubgroupStudy], prior: str | None = None, **options: object) -> dict[str, float]:
    """The measures of `fit`, averaged over studies. `prior` names one of the paper's priors."""
    models = (fit(study, prior=study.priors[prior] if prior else None, **options) for study in studies)
    return average([measures(study, model.labels_, model.coef_) for study, model in zip(studies, models, strict=True)])


def average(rows: list[dict[str, float]]) -> dict[str, float]:
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
