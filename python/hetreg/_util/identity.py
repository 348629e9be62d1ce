"""Noticing that an input is no longer the file that was opened."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hetreg._util.files import PathLike, resolved
from hetreg.errors import InputError

SAMPLED_BLOCKS, BLOCK_BYTES = 32, 4096
"""Enough to tell two files apart within one tick of the clock, yet as quick for a biobank as for an example."""

_in_use: ContextVar[set["InputFile"]] = ContextVar("in_use")


def _stamp(path: Path) -> tuple[int, int, int] | None:
    """Size, time of change and a sample of the content. Devices and inodes would differ between a cluster's nodes."""
    if not path.is_file():
        return None
    with path.open("rb", buffering=0) as file:
        status, sample = path.stat(), 0
        for start in range(0, status.st_size, max(BLOCK_BYTES, status.st_size // SAMPLED_BLOCKS)):
            file.seek(start)
            sample = zlib.crc32(file.read(BLOCK_BYTES), sample)
    return status.st_size, status.st_mtime_ns, sample


@dataclass(frozen=True)
class InputFile:
    """A path that can be used only while it leads to the file first found there, in this process or another.

    The core takes the path afresh at each call, which checks it; `watching_inputs` checks it again afterwards.
    """

    path: Path
    stamp: tuple[int, int, int] | None

    @classmethod
    def at(cls, path: PathLike) -> Self:
        return cls(place := resolved(path), _stamp(place))

    def require_unchanged(self) -> None:
        if _stamp(self.path) != self.stamp:
            fate = "has been changed or replaced" if self.path.exists() else "has been removed, or is out of reach,"
            raise InputError(f"{self.path} {fate} since it was opened; read it again")

    def __fspath__(self) -> str:
        _in_use.get(set()).add(self)
        self.require_unchanged()
        return str(self.path)


@contextmanager
def watching_inputs() -> Iterator[None]:
    """Fail if a file that the block used has changed, also in place of whatever error the change has caused."""
    token = _in_use.set(used := set[InputFile]())
    try:
        yield
    finally:
        _in_use.reset(token)
        for file in used:
            file.require_unchanged()
