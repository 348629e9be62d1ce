"""Many fits of one model: on subsamples, on folds, or to several responses. Each can run on an executor."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from hetreg._util.arrays import Floats, Integers
from hetreg._util.executors import run_tasks
from hetreg.data import clusters, limits
from hetreg.data.inputs import as_rows, quantile_levels, take_rows, values_beside, weights_beside
from hetreg.errors import InputError, on_command_line
from hetreg.models.base import Regressor
from hetreg.resampling.linked import signal_frequencies
from hetreg.serving import frames
from hetreg.serving.labels import natural_order
from hetreg.serving.schema import Names, has_named_columns, is_frame, is_genotypes

MOST_FITS = 100_000


@dataclass
class _Data:
    """What every fit of a run shares."""

    model: Any
    X: Any
    y: Any
    sample_weight: Any
    threads: int | None
    clusters: Integers | None

    @classmethod
    def of(cls, model: Any, X: Any, y: Any, sample_weight: Any, executor: Any) -> "_Data":
        if not isinstance(model, Regressor):
            raise InputError(f"this needs one of hetreg's regression models, not {type(model).__name__}")
        X = as_rows(model._stacked(X))
        X = X.decoded() if is_genotypes(X) else X
        weights_beside(X, sample_weight, X.shape[0])
        # An executor already runs as many fits at once as it has cores.
        threads = 1 if executor is not None and model.n_jobs is None else model.n_jobs
        cluster = getattr(model, "cluster", None)
        codes = None if cluster is None else clusters.codes(X, cluster)
        return cls(model.__sklearn_clone__(), X, y, sample_weight, threads, codes)

    def part(self, rows: Integers | None) -> tuple[Any, ...]:
        """The arguments of `fit` or `score` for some rows."""
        given = [self.X, self.y] + ([] if self.sample_weight is None else [self.sample_weight])
        return tuple(item if rows is None or isinstance(item, str) else take_rows(item, rows) for item in given)

    def fit(self, rows: Integers | None = None, **params: Any) -> Any:
        own: dict[str, Any] = {"n_jobs": self.threads, "progress": False}
        if rows is not None and self.clusters is not None and not clusters.is_column(self.model.cluster):
            own["cluster"] = np.where(self.clusters < 0, np.nan, self.clusters)[rows]
        return self.model.__sklearn_clone__().set_params(**(own | params)).fit(*self.part(rows))

    def units(self) -> tuple[Integers, Integers]:
        """The rows that have a response, and the independent unit of each from 0: its cluster, or else itself."""
        rows = np.flatnonzero(~np.isnan(values_beside(self.X, self.y, "y", self.X.shape[0])))
        return rows, np.unique(rows if self.clusters is None else self.clusters[rows], return_inverse=True)[1]

    def sources(self) -> Any:
        """Each row's source, or None."""
        name = getattr(self.model, "source", None)
        if name is None:
            raise InputError("folds='source' needs a model of several cohorts")
        codes, levels, _ = frames.encode_labels(clusters.column(self.X, name, "source"))
        return np.array([*levels, None], object)[codes]

    def unit_count(self) -> int:
        return int(self.units()[1].max(initial=-1)) + 1

    def shuffled(self, stream: int) -> tuple[Integers, Floats]:
        """The rows that have a response, and their unit's random place from 0 to 1, which is even within its group."""
        rows, units = self.units()
        name = getattr(self.model, "source", None) or getattr(self.model, "group", None)
        groups = np.zeros(len(rows), np.int64)
        if isinstance(name, str) and is_frame(self.X):
            groups = 1 + frames.encode_labels(frames.pick(self.X, [name]).to_series())[0][rows]
        groups = groups[np.unique(units, return_index=True)[1]]
        rng = np.random.default_rng([self.model._seed(), stream])
        order, sizes = np.lexsort([rng.random(len(groups)), groups]), np.bincount(groups)
        ranks = np.argsort(order) - (np.cumsum(sizes) - sizes)[groups]
        return rows, ((ranks + rng.random(len(sizes))[groups]) / sizes[groups])[units]


def _require_count(name: str, count: Any, least: int, most: int = MOST_FITS) -> None:
    if not isinstance(count, Integral) or not least <= int(count) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {count!r}")


def stability(
    model: Any,
    X: Any,
    y: Any,
    *,
    subsamples: int = 100,
    fraction: float | None = None,
    leave_one_out: bool = False,
    sample_weight: Any = None,
    executor: Any = None,
) -> pl.DataFrame:
    """How far a fit survives the loss of some rows. Cohorts and rough groups keep their shares; clusters stay whole.

    For the quantile models: each `term` that was ever selected, with its `frequency` over halves of the rows,
    whether the fit to all rows `selected` it, and the `signal_frequency` of it or any term linked to it (r² ≥ 0.5).
    For subgroups: each `subsample` of four fifths, with its `n_subgroups` and the `rand_index` of its labels against
    those from all rows. `fraction` changes the share that is kept, and `leave_one_out` drops each row or cluster in
    turn instead.
    """
    data = _Data.of(model, X, y, sample_weight, executor)
    by_labels = model.kind == "subgroups"
    fraction = (0.8 if by_labels else 0.5) if fraction is None else fraction
    if not 0 < fraction < 1:
        raise InputError(f"fraction must be between 0 and 1, not {fraction!r}")
    subsamples = data.unit_count() if leave_one_out else subsamples
    _require_count("the number of subsamples", subsamples, 1)
    whole = data.model.__sklearn_clone__().fit(*data.part(None))
    tasks = [(number, None if leave_one_out else fraction) for number in range(subsamples)]
    if by_labels:
        outcomes = run_tasks(_agreement, (data, whole.labels_), tasks, executor, "Subsamples", model.progress)
        return pl.DataFrame(outcomes, schema=["subsample", "rows", "n_subgroups", "rand_index"], orient="row")
    outcomes = run_tasks(_selection, data, tasks, executor, "Subsamples", model.progress)
    parts = [
        _frequencies(data.X, whole, [*picks]).select(pl.lit(quantile).alias("quantile"), pl.all())
        for quantile, *picks in zip(quantile_levels(model.quantile), _picks(whole), *outcomes, strict=True)
    ]
    return pl.concat(parts).sort("quantile", "frequency", "term", descending=[False, True, False])


def _frequencies(X: Any, whole: Any, picks: list[list[str]]) -> pl.DataFrame:
    """`picks` are the terms selected at one quantile from all rows, and then from each subsample."""
    place = {name: at for at, name in enumerate(dict.fromkeys(itertools.chain(*picks)))}
    picked = np.zeros((len(place), len(picks)), bool)
    for number, names in enumerate(picks):
        picked[[place[name] for name in names], number] = True
    return pl.DataFrame(
        {
            "term": pl.Series(list(place), dtype=pl.String),
            "frequency": picked[:, 1:].mean(axis=1),
            "selected": picked[:, 0],
            "signal_frequency": signal_frequencies(X, whole._schema, list(place), picked[:, 1:]),
        }
    )


def _subsample(data: _Data, number: int, fraction: float | None) -> tuple[Integers, Any]:
    rows, places = data.shuffled(number)
    rows = rows[data.units()[1] != number if fraction is None else places < fraction]
    try:
        return rows, data.fit(rows)
    except InputError as error:
        remedy = "" if on_command_line() else "; or keep more rows with fraction="
        raise InputError(f"in a subsample of {len(rows):,} rows, {error}{remedy}") from None


def _picks(model: Any) -> Any:
    return model.selected_ if np.ndim(model.quantile) else [model.selected_]


def _selection(data: _Data, task: tuple[int, float | None]) -> Any:
    return _picks(_subsample(data, *task)[1])


def _agreement(shared: tuple[_Data, Integers], task: tuple[int, float | None]) -> Any:
    rows, model = _subsample(shared[0], *task)
    both = np.stack([shared[1][rows], model.labels_])
    both = both[:, (both >= 0).all(axis=0)]

    def pairs(labels: Integers) -> int:
        sizes = np.unique(labels, axis=-1, return_counts=True)[1]
        return int(sizes @ (sizes - 1))

    disagreeing = pairs(both[0]) + pairs(both[1]) - 2 * pairs(both)
    return task[0], both.shape[1], model.n_subgroups_, 1 - disagreeing / pairs(0 * both[0])


def cross_validate(
    model: Any,
    X: Any,
    y: Any,
    *,
    folds: int | str = 5,
    grid: Mapping[str, Sequence[Any]] | None = None,
    sample_weight: Any = None,
    executor: Any = None,
) -> pl.DataFrame:
    """The held-out `score` of each `fold`, with all tuning repeated inside it. Higher is better.

    The quantile models add `r2`, the share of the response's variance that the fit nearest the median explains, and
    `coverage`, the share of rows between the outermost fits or under the only one, beside its `nominal_coverage`.
    Clusters stay whole. `rows` counts the rows scored: not those with a missing value or a label unseen in training.
    For several cohorts, `folds="source"` holds out each in turn and predicts it as an unseen one.
    `grid` maps parameters to values to compare, such as {"alpha": [0.01, 0.02]}; each becomes a column.
    """
    data = _Data.of(model, X, y, sample_weight, executor)
    if folds == "source":
        names: Sequence[Any] = sorted(set(data.sources()[data.units()[0]]) - {None}, key=natural_order)
        _require_count("the number of sources to leave out in turn", len(names), 2)
    else:
        most = min(MOST_FITS, data.unit_count() // 2)
        _require_count("--cross-validate" if on_command_line() else "folds", folds, 2, most)
        names = range(int(folds))
    grid = {
        name: np.asarray(values).tolist() if isinstance(values, np.ndarray) else values
        for name, values in (grid or {}).items()
    }
    if not all(isinstance(values, list | tuple | range) for values in grid.values()):
        raise InputError("grid must map each parameter to a list of values")
    settings = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    _require_count("the number of settings in the grid", len(settings), 1)
    tasks = [(params, fold, folds) for params in settings for fold in names]
    scores = run_tasks(_held_out_score, data, tasks, executor, "Folds", model.progress)
    shown = [
        {k: v if isinstance(v, int | float | str) else repr(v) for k, v in params.items()} for params, _, _ in tasks
    ]
    rows = [params | {"fold": task[1]} | score for params, task, score in zip(shown, tasks, scores, strict=True)]
    return pl.DataFrame(rows, infer_schema_length=None, strict=False)


def _held_out_score(data: _Data, task: tuple[dict[str, Any], Any, Any]) -> dict[str, float]:
    params, fold, folds = task
    rows, places = data.shuffled(0)
    if folds == "source":
        held_out, params = data.sources()[rows] == fold, params | {"unseen_source": "pool"}
    else:
        held_out = (places * folds).astype(int) == fold
    # A cluster that reaches into the held-out source must not be trained on.
    units = data.units()[1]
    model, tested = data.fit(rows[~np.isin(units, units[held_out])], **params), rows[held_out]
    tested = tested[model.can_predict(take_rows(data.X, tested))]
    scores = {"rows": len(tested), "score": float(model.score(*data.part(tested)))}
    return scores | _calibration(model, *data.part(tested)) if hasattr(model, "quantile") else scores


def _calibration(model: Any, X: Any, y: Any, sample_weight: Any = None) -> dict[str, float]:
    response, weights = values_beside(X, y, "y", X.shape[0]), weights_beside(X, sample_weight, X.shape[0])
    bounds, quantiles = limits.of_settings(model.get_params()), np.array(quantile_levels(model.quantile))
    response, fits = np.clip(response, *bounds), np.clip(model.predict(X).reshape(len(response), -1), *bounds)
    residuals = response - fits[:, np.argmin(abs(quantiles - 0.5))]
    left, total = (np.cov(values, aweights=weights, ddof=0) for values in (residuals, response))
    several = len(quantiles) > 1
    covered = (response <= fits.max(axis=1)) & (response >= (fits.min(axis=1) if several else -np.inf))
    return {
        "r2": float(1 - left / total) if total > 0 else np.nan,
        "coverage": float(np.average(covered, weights=weights)),
        "nominal_coverage": round(float(np.ptp(quantiles) if several else quantiles[0]), 12),
    }


def fit_many(model: Any, X: Any, responses: Any, *, sample_weight: Any = None, executor: Any = None) -> dict[str, Any]:
    """A fitted copy of `model` for each response, by name. Each uses the rows that have its response.

    `responses` names columns of `X` (which are then not features) or of a panel's samples; or it is a frame,
    a dict or a 2D array with a column for each response, and the rows of `X` in their order.
    """
    data = _Data.of(model, X, None, sample_weight, executor)
    if has_named_columns(responses):
        table = frames.to_polars(responses)
    elif np.ndim(responses) == 2:
        table = pl.DataFrame({f"y{number}": values for number, values in enumerate(np.asarray(responses).T)})
    else:
        names = list(dict.fromkeys([responses] if isinstance(responses, str) else responses))
        if not is_frame(data.X) and not is_genotypes(data.X):
            raise InputError("responses are named, but X is an array; pass a frame, or the responses as a 2D array")
        table = frames.pick(data.X if is_frame(data.X) else data.X.samples, names, "responses")
    _require_count("the number of responses", table.width, 1)
    if ids := [name for name in table.columns if frames.is_id_name(name) and table.get_column(name).is_unique().all()]:
        raise InputError(
            f"the responses include the ids {ids[0]!r}; join them to X by id, and pass the responses' names"
        )
    if table.height != data.X.shape[0]:
        raise InputError(f"the responses have {table.height:,} rows and X has {data.X.shape[0]:,}")
    if is_frame(data.X):
        data.X = frames.without(data.X, [name for name in table.columns if name in data.X.columns])
    fits = run_tasks(_fit_response, (data, table), table.columns, executor, "Responses", model.progress)
    own = {"n_jobs": model.n_jobs, "progress": model.progress}
    shared = (data.X.variants["name"], data.X.components) if is_genotypes(data.X) else ()
    return {name: _sharing(fit, *shared).set_params(**own) for name, fit in zip(table.columns, fits, strict=True)}


def _sharing(model: Any, names: Any = None, components: Any = None) -> Any:
    """Models leave a worker without the variants' names. Here they share the panel's, and its loadings."""
    for held in (model._schema.columns, model._schema.terms):
        if isinstance(held, Names):
            held.variants = names
    if (genome := model._schema.genome) and components is not None and genome.components:
        model._schema.genome = replace(genome, components=components)
    return model


def _fit_response(shared: tuple[_Data, pl.DataFrame], name: str) -> Any:
    data, response = shared[0], shared[1].get_column(name)
    X: Any = data.X
    y: Any = name
    if is_frame(X):
        X = X.with_columns(response)
    elif is_genotypes(X):
        X = replace(X, samples=X.samples.with_columns(response))
    else:
        y = response
    try:
        return _sharing(replace(data, X=X, y=y).fit())
    except InputError as error:
        raise InputError(f"for the response {name!r}, {error}") from None
