"""How much memory this process can still have, and the guard that refuses a job which needs more."""

import os
import re
import sys
from contextlib import suppress
from functools import cache
from math import inf
from pathlib import Path, PurePosixPath

from hetreg.errors import InputError


def core_count() -> int:
    """The cores that this process may use, which under a scheduler are few of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


PROCESS = Path("/proc/self")
SMALL_BYTES = 2**24
"""Smaller needs pass without a look at the cgroups, which would cost more than many of them."""
HEADROOM = 2**27 + 2**23 * core_count()
"""Address space that is left to polars and OpenBLAS for threads and buffers. They abort if they are refused it."""
ARENA_BYTES, M_ARENA_MAX = 2**26, -8
"""glibc's: the address space that it reserves for each thread that allocates, and the setting that limits that."""


def _process_limits() -> tuple[float, float]:
    """`ulimit -v` and `ulimit -d`."""
    if sys.platform == "win32":
        return inf, inf
    import resource

    address_space, data = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return address_space if address_space > 0 else inf, data if data > 0 else inf


def spare_address_space() -> None:
    """Under `ulimit -v`, let threads share arenas, so that these take a sixteenth of the limit and not most of it."""
    if (limit := _process_limits()[0]) < inf and "MALLOC_ARENA_MAX" not in os.environ:
        import ctypes

        with suppress(AttributeError):  # other C libraries have no arenas
            ctypes.CDLL(None).mallopt(M_ARENA_MAX, int(min(1 + limit / 16 / ARENA_BYTES, 8 * core_count())))


def memory_limit() -> int:
    """The bytes still free to this process, under the machine's memory, its cgroups, `ulimit -v` and `ulimit -d`.

    Cached files are not counted as used, since the system gives them up.
    """
    if sys.platform == "win32":  # which refuses an allocation that it cannot back, and the core reports that
        return sys.maxsize
    page = os.sysconf("SC_PAGE_SIZE")
    machine, sizes = os.sysconf("SC_PHYS_PAGES") * page, _read(PROCESS / "statm").split() or ["0"] * 7
    mapped, resident, shared, _, _, data, _ = (int(pages) * page for pages in sizes)
    own = resident - shared
    free = [limit - used - HEADROOM for limit, used in zip(_process_limits(), (mapped, data), strict=True)]
    for file in _limit_files(PROCESS, _read(PROCESS / "cgroup")):
        if (text := _read(file).strip()).isdecimal() and int(text) < machine:
            # The group's other processes count too. Version 1 and version 2 have their own names for the figures.
            held = re.findall(r"^(?:total_rss|anon) (\d+)", _read(file.with_name("memory.stat")), re.MULTILINE)
            free.append(int(text) - max([own, *map(int, held)]))
    return int(max(0, min(machine - own, *free)))


@cache
def _limit_files(process: Path, membership: str) -> list[Path]:
    """The files that limit the process's cgroup and each group above it, as a SLURM job does its steps and tasks."""
    groups: dict[str, PurePosixPath] = {}
    for _, controllers, group in (line.split(":", 2) for line in membership.splitlines()):
        groups |= dict.fromkeys(controllers.split(","), PurePosixPath(group))
    files = []
    for line in _read(process / "mountinfo").splitlines():
        (*_, kind, _, options), (root, mount) = line.split(" "), line.split(" ")[3:5]
        controller, name = ("", "memory.max") if kind == "cgroup2" else ("memory", "memory.limit_in_bytes")
        if controller in groups and (kind == "cgroup2" or (kind == "cgroup" and "memory" in options.split(","))):
            # A container sees only its own part of the tree.
            below = groups[controller].relative_to(root) if groups[controller].is_relative_to(root) else PurePosixPath()
            files += [Path(mount, level, name) for level in (below, *below.parents)]
    return [file for file in files if _read(file)]


def _read(path: Path) -> str:
    with suppress(OSError), path.open("rb", buffering=0) as file:
        return os.fsdecode(file.readall())
    return ""


def require_memory(size: float, job: str, remedy: str) -> None:
    """Refuse, before anything is allocated, a job that needs `size` more bytes and cannot have them."""
    if (size > SMALL_BYTES or min(_process_limits()) < inf) and size > (free := memory_limit()):
        raise InputError(f"{job} needs about {amount(size)}, {amount(size - free)} more than is free; {remedy}")


def amount(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 5e7 else f"{max(size / 1e6, 1):.0f} MB"
