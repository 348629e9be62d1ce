"""The memory guard."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from hetreg.errors import InputError


def memory_limit() -> float:
    """The bytes this process may use: the least of the machine's memory, its container's and its `ulimit -v`."""
    limits = [float("inf")]
    if sys.platform != "win32":
        import resource

        limits += [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), resource.getrlimit(resource.RLIMIT_AS)[0]]
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)


def require_memory(size: float, job: str, remedy: str) -> None:
    """Refuse, before anything is allocated, a job that needs `size` bytes and cannot have them."""
    if size > 2**26 and size > (limit := memory_limit()):
        raise InputError(f"{job} needs about {size / 1e9:,.1f} GB and there is {limit / 1e9:,.1f} GB; {remedy}")
