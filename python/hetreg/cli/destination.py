"""The place of a result folder: what may be replaced there, and how finished results move in."""

import hashlib
import json
import os
import shutil
import warnings
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from hetreg._util.files import checksum, flush, is_as_written, read_record, resolved, unused_name, writing
from hetreg.errors import InputError, listing

RECORD = "run.json"
SYSTEM_FOLDERS = ("lost+found", "System Volume Information", "$RECYCLE.BIN")
"""What a new volume holds, beside hidden files."""


class Destination:
    """A folder named by --out. Results gather in `staging`, and the folder itself is never removed or renamed."""

    def __init__(self, out: Path, force: bool) -> None:
        self.folder, self._force = resolved(out), force
        self.earlier = self._earlier_results()
        # Inside a folder that exists, since it may be a mount point, or the only place that the user can write to.
        self.staging = unused_name(self.folder / "results" if self.folder.exists() else self.folder, "partial")

    def _earlier_results(self) -> list[Path]:
        """The files that may be removed, run.json last. A folder that the results must not enter is refused."""
        folder = self.folder
        if not os.path.lexists(folder):
            return []
        if not folder.is_dir():
            raise InputError(f"--out {folder} is a file; name a folder")
        if all(path.name.startswith(".") or path.name in SYSTEM_FOLDERS for path in folder.iterdir()):
            return []
        record = read_record(folder / RECORD)
        if "hetreg" not in record or not isinstance(record.get("files"), list) or (folder / RECORD).is_symlink():
            raise InputError(f"--out {folder} holds files that are not hetreg's results; name a new folder")
        if not self._force:
            raise InputError(f"--out {folder} already holds results; name a new folder, or replace them with --force")
        if "output_sha256" not in record:
            return []
        is_sealed = record.pop("record_sha256", None) == _seal(record)
        written = {folder / name: sha for name, sha in record["output_sha256"].items()} if is_sealed else {}
        present = [path for path in written if path.is_relative_to(folder) and os.path.lexists(path)]
        if changed := [path for path in present if not is_as_written(path, written[path])] + [RECORD] * (not is_sealed):
            raise InputError(
                f"{listing(folder / path for path in changed)} has changed since hetreg wrote it, so --force does not "
                "replace it; move it, or name a new folder"
            )
        return [*present, folder / RECORD]

    def write_record(self, record: dict[str, Any]) -> None:
        """Complete the staged results with run.json, by which a later run knows them."""
        with writing(self.folder / RECORD):
            paths = {path.relative_to(self.staging).as_posix(): path for path in sorted(self.staging.rglob("*"))}
            written = {name: checksum(path) for name, path in paths.items() if path.is_file()}
            record = json.loads(json.dumps(record | {"files": sorted([RECORD, *paths]), "output_sha256": written}))
            record["record_sha256"] = _seal(record)
            (self.staging / RECORD).write_text(json.dumps(record, indent=2), encoding="utf-8")
            for name in (*written, RECORD):
                flush(self.staging / name)

    def deliver(self) -> None:
        """Move the staged results in. On any failure, every file goes back to where it was."""
        earlier = self._earlier_results()  # again, as another run or the user may have got there meanwhile
        with writing(self.folder):
            if self.folder.exists():
                self._exchange(earlier)
            else:
                self.staging.rename(self.folder)

    def _exchange(self, earlier: list[Path]) -> None:
        folder = self.folder
        staged = [path.relative_to(self.staging) for path in self.staging.rglob("*") if path.is_file()]
        # The old record leaves last and the new one enters first, so that even after a kill each result is on record.
        staged.sort(key=lambda name: name != Path(RECORD))
        # Without checksums nothing shows that a listed file is unedited, so those in the way are moved, not removed.
        listed = [] if earlier else read_record(folder / RECORD).get("files", [])
        unproven = [folder / name for name in staged[::-1] if name.as_posix() in listed and (folder / name).is_file()]
        leaving = dict.fromkeys([*earlier, *unproven])
        for path in (folder / name for name in staged):
            if path != resolved(path) or (os.path.lexists(path) and path not in leaving):
                raise InputError(f"{path} is not from hetreg, and a result has its name")
        aside = unused_name(folder / "earlier", None if unproven else "previous")
        moves = [(path, aside / path.relative_to(folder)) for path in leaving]
        try:
            with ExitStack() as undo:
                for source, target in [*moves, *((self.staging / name, folder / name) for name in staged)]:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    source.rename(target)
                    undo.callback(target.rename, source)
                undo.pop_all()
            for path in earlier:
                (aside / path.relative_to(folder)).unlink()
        finally:
            _remove_emptied([*leaving, *(target for _, target in moves)], folder)
        shutil.rmtree(self.staging, ignore_errors=True)
        if unproven:
            warnings.warn(
                f"the earlier results have no checksums, so none was removed; those in the way are now in {aside}",
                stacklevel=1,
            )

    def keep_elsewhere(self) -> Path:
        """Put results that cannot be delivered beside the folder, or else in it, and return where they are."""
        for place in (self.folder, self.folder / "results"):
            with suppress(OSError):
                return self.staging.rename(unused_name(place))
        return self.staging


def _seal(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record).encode()).hexdigest()


def _remove_emptied(files: list[Path], root: Path) -> None:
    """Remove the folders below `root` that held those files and now hold nothing."""
    for folder in sorted({parent for path in files for parent in path.parents if root in parent.parents}, reverse=True):
        with suppress(OSError):
            folder.rmdir()
