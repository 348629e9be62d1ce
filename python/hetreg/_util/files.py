"""Writing files so that a killed run or a full disk leaves the old content or the new, never a part."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from hetreg.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


def _hidden_sibling(path: Path, purpose: str) -> Path:
    return path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.{purpose}")


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic_file(path: PathLike) -> Iterator[Path]:
    """A temporary path that becomes `path` when the block ends well."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is not a file; give the name of a file to write")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = _hidden_sibling(target, "partial")
    try:
        yield partial
        _flush(partial)
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """A temporary folder that takes the place of `path`, and of all it holds, when the block ends well."""
    target = Path(path).expanduser().resolve()
    partial, previous = _hidden_sibling(target, "partial"), _hidden_sibling(target, "previous")
    partial.mkdir(parents=True)
    try:
        if target.exists():
            shutil.copymode(target, partial)
        yield partial
        for file in partial.iterdir():
            if file.is_file() and not file.is_symlink() and os.access(file, os.W_OK):
                _flush(file)
        if target.exists():
            target.rename(previous)
        partial.rename(target)
        shutil.rmtree(previous, ignore_errors=True)
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
        shutil.rmtree(partial, ignore_errors=True)
