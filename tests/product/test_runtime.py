"""Ctrl-C, the GIL, fork and the progress bar."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import hetreg as hr

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and terminals")

ENDLESS = """
import numpy as np, hetreg as hr
rng = np.random.default_rng(0)
X = rng.standard_normal((1500, 3000))
hr.quantile_path(X, X.sum(axis=1), alphas=np.geomspace(1e-3, 1e-4, 10_000), penalty="scad")
"""


def test_ctrl_c_ends_a_fit_while_other_threads_run():
    # The timer's thread needs the GIL to send the signal at all.
    threading.Timer(0.7, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        exec(ENDLESS)


def test_a_long_fit_shows_a_bar_on_a_terminal():
    import pty

    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS], stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        shown = b""
        while b"%" not in shown:
            shown += os.read(ours, 4096)
        process.kill()
        watchdog.cancel()
    os.close(ours)
    assert b"Following the path" in shown or b"Estimating the noise" in shown


def fit_and_send(pipe):
    X = np.random.default_rng(0).standard_normal((300, 2000))
    pipe.send(hr.QuantileRegressor(n_jobs=2).fit(X, X[:, 0] + X[:, 1]).selected_)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_fit_after_its_parent_has():
    receiver, sender = multiprocessing.Pipe()
    fit_and_send(sender)
    multiprocessing.get_context("fork").Process(target=fit_and_send, args=(sender,), daemon=True).start()
    assert receiver.recv() == ["x0", "x1"]
    assert receiver.poll(60)
    assert receiver.recv() == ["x0", "x1"]


def test_the_answer_does_not_depend_on_the_threads(analysis):
    one, many = analysis.fit(n_jobs=1).tables(), analysis.fit(n_jobs=3).tables()
    assert all(one[name].equals(many[name]) for name in one)
