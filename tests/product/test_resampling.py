"""`stability`, `cross_validate` and `fit_many`, here and on a cluster."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster

import hetreg as hr


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def test_stability_tells_real_effects_from_noise(regression):
    table = hr.stability(regression.model, regression.table, "y", subsamples=12)
    if regression.model.kind == "subgroups":
        assert table["rows"].to_list() == pytest.approx([160] * 12, abs=2)
        assert 0.9 < table["rand_index"].mean() < 1
    else:
        assert table.filter(term="x1")["frequency"].min() > 0.9
        assert table.filter(~pl.col("selected"))["frequency"].to_numpy().max(initial=0) < 0.6


def test_the_subsamples_follow_their_options(quantile):
    def run(**options):
        return hr.stability(quantile.model, quantile.table, "y", **options)

    assert run(subsamples=10, fraction=0.2)["frequency"].mean() < run(subsamples=10, fraction=0.95)["frequency"].mean()
    assert (run(leave_one_out=True)["frequency"] * 150).to_list() == pytest.approx(
        (run(leave_one_out=True)["frequency"] * 150).round()
    )
    with pytest.raises(hr.InputError, match="between 0 and 1"):
        run(fraction=1)


def test_cross_validation_scores_held_out_rows():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((90, 60))
    y = 2 * X[:, 0] + rng.standard_normal(90)
    model = hr.QuantileRegressor(penalty="lasso")
    table = hr.cross_validate(model, X, y, folds=3, grid={"alpha": [1e-4, 0.1, 5.0]})
    overfitted, good, empty = table.group_by("alpha").mean().sort("alpha")["score"]
    assert table.height == 9
    assert overfitted < 0.2 < good
    assert -0.2 < empty <= 0


def test_fit_many_equals_single_fits_and_keeps_responses_apart(regression):
    table = regression.table.with_columns(other=pl.when(pl.col("x2") < 1.5).then(2 * pl.col("y")))
    fits = hr.fit_many(regression.model, table, ["y", "other"])
    assert fits["y"].describe() == regression.model.describe()
    alone = regression.model.__sklearn_clone__().fit(table.drop("y"), "other")
    np.testing.assert_array_equal(fits["other"].predict(table), alone.predict(table))


def test_fit_many_takes_an_array_of_responses_and_names_the_one_that_fails():
    X = np.random.default_rng(0).standard_normal((50, 4))
    assert [fit.selected_ for fit in hr.fit_many(hr.QuantileRegressor(), X, X[:, 2:]).values()] == [["x2"], ["x3"]]
    with pytest.raises(hr.InputError, match="for the response 'y1'"):
        hr.fit_many(hr.QuantileRegressor(), X, X[:, 2:] * [1, np.nan])


def test_pools_give_the_local_results(quantile):
    def run(executor):
        return hr.stability(quantile.model, quantile.table, "y", subsamples=7, executor=executor)

    for pool in (ThreadPoolExecutor(3), ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))):
        with pool:
            assert run(pool).equals(run(None))
    with pytest.raises(hr.InputError, match="spawn"):
        run(ProcessPoolExecutor(2, multiprocessing.get_context("fork")))


def test_a_cluster_gives_the_local_results(client, panel):
    model = hr.QuantileRegressor(0.8)
    assert hr.cross_validate(model, panel, "hdl", executor=client).equals(hr.cross_validate(model, panel, "hdl"))
    there, here = (
        hr.fit_many(model, panel, {"a": panel.samples["hdl"], "b": -panel.samples["hdl"]}, executor=executor)
        for executor in (client.get_executor(), None)
    )
    assert all(there[name].coefficients().equals(here[name].coefficients()) for name in "ab")
    assert there["a"].terms_ == here["a"].terms_ == model.fit(panel, "hdl").terms_
    assert there["a"]._schema.terms.variants is there["b"]._schema.terms.variants


def test_genotypes_travel_by_path_and_arrays_once(client, panel, genome, monkeypatch):
    assert len(pickle.dumps(panel.packed)) < genome.prefix.with_suffix(".bed").stat().st_size / 10
    sent, send = [], client._send_to_scheduler
    monkeypatch.setattr(
        client, "_send_to_scheduler", lambda message: (sent.append(message.get("expr_ser")), send(message))
    )
    X = np.random.default_rng(0).standard_normal((200, 2000))
    hr.stability(hr.QuantileRegressor(), X, X[:, 0], subsamples=10, executor=client)
    assert (
        X.nbytes < sum(memoryview(frame).nbytes for graph in sent if graph for frame in graph.frames) < 1.2 * X.nbytes
    )


def test_a_worker_may_die_mid_run(client, panel):
    killed = []

    def kill_a_busy_worker():
        while not killed and time.monotonic() < deadline:
            if sum(map(len, client.has_what().values())) and (
                busy := [w for w, keys in client.processing().items() if len(keys) > 1]
            ):
                killed.append(pids[busy[0]])
                os.kill(killed[0], signal.SIGKILL)

    pids, deadline = client.run(os.getpid), time.monotonic() + 60
    killer = threading.Thread(target=kill_a_busy_worker)
    killer.start()
    there = hr.stability(hr.QuantileRegressor(0.8), panel, "hdl", subsamples=80, executor=client)
    assert killed
    killer.join()
    assert there.equals(hr.stability(hr.QuantileRegressor(0.8), panel, "hdl", subsamples=80))


def test_the_command_line_takes_a_schedulers_address(client, quantile, command):
    quantile.table.write_csv("data.csv")
    words = ["quantile", "data.csv", *quantile.words, "--stability", 6, "--cross-validate", 3, "--no-figures"]
    command(*words, "--out", "here")
    command(*words, "--out", "there", "--scheduler", client.scheduler.address)
    for name in ("stability.csv", "cross_validation.csv"):
        assert pl.read_csv(f"there/{name}").equals(pl.read_csv(f"here/{name}"))
