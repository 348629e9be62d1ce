"""The limits on memory, and jobs that do not fit under them."""

import os
import subprocess
import sys

import numpy as np
import pytest

import hetreg as hr
from hetreg._util import memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
MB = 2**20
UNLIMITED = 9223372036854771712


@pytest.mark.parametrize(
    ("membership", "root", "kind", "files", "free"),
    [
        (  # SLURM limits the job, and the process is in a task below it. Its cached files can be given up.
            "0::/slurm/job/step/task",
            "/",
            "cgroup2 cgroup2 rw",
            {
                "slurm/job/step/task/memory.max": "max",
                "slurm/job/step/memory.max": 900 * MB,
                "slurm/job/memory.max": 500 * MB,
                "slurm/job/memory.stat": f"anon {200 * MB}\nfile {290 * MB}\nanon_thp {300 * MB}",
                "slurm/other/memory.max": MB,
            },
            300,
        ),
        (
            "5:cpu:/\n4:memory,hugetlb:/slurm/job/step\n0::/",
            "/",
            "cgroup cgroup rw,memory,hugetlb",
            {
                "memory.limit_in_bytes": UNLIMITED,
                "slurm/job/step/memory.limit_in_bytes": UNLIMITED,
                "slurm/job/memory.limit_in_bytes": 500 * MB,
                "slurm/job/memory.stat": f"rss 0\ntotal_cache {300 * MB}\ntotal_rss {150 * MB}",
            },
            350,
        ),
        ("4:memory:/docker/abc", "/docker/abc", "cgroup cgroup rw,memory", {"memory.limit_in_bytes": 500 * MB}, 400),
        ("0::/", "/", "cgroup2 cgroup2 rw", {"memory.max": 50 * MB}, 0),
    ],
)
def test_the_tightest_cgroup_counts_less_what_is_in_use(tmp_path, monkeypatch, membership, root, kind, files, free):
    pages = MB // os.sysconf("SC_PAGE_SIZE")
    files = {f"groups/{name}": content for name, content in files.items()} | {
        "cgroup": membership,
        "mountinfo": f"1 0 0:1 / / rw - ext4 disk rw\n2 1 0:2 {root} {tmp_path}/groups rw shared:4 - {kind}",
        "statm": f"{900 * pages} {130 * pages} {30 * pages} 0 0 {200 * pages} 0",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "PROCESS", tmp_path)
    assert memory.memory_limit() == free * MB


def test_the_core_stays_within_what_is_free(monkeypatch):
    X = np.random.default_rng(0).standard_normal((20_000, 5))
    with monkeypatch.context() as patch:
        patch.setattr("hetreg._util.runtime.memory_limit", lambda: 100_000)
        with pytest.raises(hr.InputError, match="more memory than"):
            hr.QuantileRegressor().fit(X, X[:, 0])
    assert hr.QuantileRegressor().fit(X, X[:, 0]).selected_ == ["x0"]


CAPPED = """
import resource, numpy as np, hetreg as hr
X = np.random.default_rng(0).standard_normal((1_000_000, 4))
y = X[:, 0] + X[:, 1]
hr.SubgroupRegressor().fit(X[:100, 1:], y[:100])
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 60_000_000,) * 2)
hr._util.runtime.memory_limit = hr._util.memory.memory_limit = lambda: 2**60  # so that the system has to refuse
try:
    hr.QuantileRegressor(alpha="cv", n_jobs=2).fit(X, y)
except (hr.InputError, MemoryError) as error:
    print(error)
"""


def test_an_allocation_that_the_system_refuses_is_an_error():
    assert "more memory than" in subprocess.check_output([sys.executable, "-c", CAPPED], text=True, timeout=120)
