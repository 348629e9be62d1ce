"""Writing files. Only what hetreg wrote is ever replaced, and a killed run or a full disk leaves no part of a file."""

import errno
import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from hetreg.errors import InputError, OutputError

PathLike: TypeAlias = str | os.PathLike[str]
Recogniser: TypeAlias = Callable[[Path], bool]
"""Tells whether a file is one that the caller wrote earlier."""

LEDGER = ".hetreg-examples.json"


def expanded(path: PathLike) -> Path:
    """A path after `~`. A name such as ~draft.csv, for which pathlib's method raises, stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def resolved(path: PathLike) -> Path:
    """The one place that a path means, after `~`, `..` and links. Checks and writes must both use this."""
    return Path(os.path.realpath(expanded(path)))  # pathlib raises for a loop of links


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_as_written(path: Path, written: object) -> bool:
    """Whether a file with the checksum `written` is at `path`, and is not reached through a link."""
    return path == resolved(path) and path.is_file() and checksum(path) == written


def read_record(path: Path) -> dict[str, Any]:
    """A JSON object, or an empty one if the file holds anything else."""
    with suppress(OSError, ValueError, RecursionError):
        if path.is_file() and isinstance(record := json.loads(path.read_bytes()), dict):
            return record
    return {}


def beginning_with(pattern: bytes) -> Recogniser:
    """Recognise a kind of file by a regular expression for its first bytes."""

    def matches(path: Path) -> bool:
        with path.open("rb") as file:
            return re.match(pattern, file.read(4096), re.DOTALL) is not None

    return matches


def unused_name(path: Path, purpose: str | None = None) -> Path:
    """A new name beside `path`: hidden if it is for a passing `purpose`, and otherwise for the user to find."""
    token = secrets.token_hex(4)
    return path.parent / (
        f".{path.name[:50]}.{token}.{purpose}" if purpose else f"{path.stem[:50]}-{token}{path.suffix}"
    )


def flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Report what the system refuses as a failure to write `target`, not under a temporary name or none."""
    try:
        yield
    except OutputError:
        raise
    except OSError as error:
        raise OutputError(f"{target} could not be written: {error.strerror or error}") from error


def require_replaceable(target: Path, is_ours: Recogniser) -> None:
    """Refuse a destination that holds anything but an earlier file of the same kind. An empty file holds nothing."""
    if os.path.lexists(target) and not target.is_file():
        raise InputError(f"{target} is not a file; give the name of a file to write")
    if target.exists() and target.stat().st_size and not is_ours(target):
        raise InputError(f"{target} is not an earlier output of this kind, so it is not replaced; name another file")


@contextmanager
def atomic_file(path: PathLike, is_ours: Recogniser = lambda _: False) -> Iterator[Path]:
    """A temporary path that becomes `path` when the block ends well. It replaces only a file that `is_ours`."""
    target = resolved(path)
    partial = unused_name(target, "partial")
    with writing(target):
        require_replaceable(target, is_ours)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            flush(partial)
            try:
                require_replaceable(target, is_ours)
                _replace(target, partial)
            except (InputError, OSError) as error:
                spare = partial.rename(unused_name(target))
                raise OutputError(f"{target} could not be written: {error}. The output is in {spare}") from None
        finally:
            partial.unlink(missing_ok=True)


def _replace(target: Path, partial: Path) -> None:
    if target.exists():
        shutil.copymode(target, partial)
    try:
        partial.replace(target)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        shutil.copyfile(partial, target)  # a file that is mounted into a container can only be written in place


@contextmanager
def example_files(folder: PathLike) -> Iterator[Path]:
    """A temporary folder whose files move to `folder` when the block ends well.

    Simulated files look like real ones, so a hidden ledger of checksums tells which of them may be replaced.
    """
    folder = resolved(folder)
    staging = unused_name(folder / "examples", "partial")
    with writing(folder):
        staging.mkdir(parents=True)
        try:
            yield staging
            earlier, new = read_record(folder / LEDGER), {file.name: checksum(file) for file in staging.iterdir()}
            for name, content in sorted(new.items()):
                path = folder / name
                if os.path.lexists(path) and not any(is_as_written(path, sha) for sha in (earlier.get(name), content)):
                    raise InputError(f"{path} is not a file as hetreg simulated it, so it is not replaced; move it")
            (staging / LEDGER).write_text(json.dumps(earlier | new, sort_keys=True), encoding="utf-8")
            for name in (*new, LEDGER):
                (staging / name).replace(folder / name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
