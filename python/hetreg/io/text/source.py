"""A file's content as blocks of whole UTF-8 lines, whatever its compression and encoding."""

import bz2
import codecs
import gzip
import lzma
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from hetreg._util.files import PathLike
from hetreg.errors import InputError

BLOCK_BYTES = 2**18
"""Small enough that the several passes over a block stay in the processor's cache."""
LONGEST_LINE = 2**25
"""Bytes: a million columns of full-precision numbers."""
LARGEST_EXPANSION = 500
"""Sparse counts, the most compressible real tables, shrink about a hundredfold."""
SMALL_BYTES = 2**26
"""Content below this size may have expanded by any factor."""

_OPENERS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, rb"BZh\d1AY": bz2.open, b"\xfd7zXZ": lzma.open}
_ZSTD = b"\x28\xb5\x2f\xfd"
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
"""In order of preference: nearly any bytes are valid Windows-1252."""


def existing_file(path: PathLike) -> Path:
    """The path of a file that exists."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"{path} is not a file" if file.exists() else f"there is no file {path}")
    return file


def signature(path: Path) -> bytes:
    """A file's first bytes, which tell its kind."""
    try:
        with path.open("rb") as file:
            return file.read(8)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None


def require_modest_expansion(path: Path, expanded: int, stored: int) -> None:
    """Refuse a compression bomb."""
    if expanded > max(SMALL_BYTES, LARGEST_EXPANSION * stored):
        raise InputError(
            f"{path} expands to more than {LARGEST_EXPANSION} times its size, which no real table does; "
            "if it is genuine, decompress it first"
        )


def composed(text: bytes) -> bytes:
    """UTF-8 with one spelling for each accented letter. macOS may write the accent as a character of its own."""
    return text if text.isascii() else unicodedata.normalize("NFC", text.decode()).encode()


class Source:
    """A text file. Each iteration reads it afresh, and gives blocks that end with a line feed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.verbatim = True
        """Whether polars would read the same lines from the file itself, as far as it has been read."""

    def __iter__(self) -> Iterator[bytes]:
        pending: list[bytes] = []
        for chunk in self._as_utf8(self._decompressed()):
            if b"\0" in chunk:
                raise InputError(f"{self.path} holds NUL bytes, so it is binary or damaged; save it as CSV in UTF-8")
            # A carriage return at the very end may be half of a CRLF.
            end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
            if end:
                yield self._plain(b"".join([*pending, chunk[:end]]))
                pending = []
            pending.append(chunk[end:])
            if sum(map(len, pending)) > LONGEST_LINE:
                raise InputError(f"{self.path} has a line of more than {LONGEST_LINE >> 20} MB; save it as parquet")
        if rest := b"".join(pending):
            yield self._plain(rest + b"\n")

    def _plain(self, block: bytes) -> bytes:
        lines = re.sub(rb"\r(?!\n)", b"\n", block) if b"\r" in block else block
        lines = composed(lines)
        self.verbatim &= lines == block
        return lines

    def _decompressed(self) -> Iterator[bytes]:
        start = signature(self.path)
        opener = next((opener for magic, opener in _OPENERS.items() if re.match(magic, start)), None)
        self.verbatim &= opener is None and not start.startswith(_ZSTD)
        expanded = 0
        try:
            with self.path.open("rb") as stored:
                if start.startswith(_ZSTD):
                    chunks = _zstd_chunks(self.path)
                else:
                    file = opener(stored) if opener else stored
                    chunks = iter(lambda: file.read(BLOCK_BYTES), b"")
                for chunk in chunks:
                    expanded += len(chunk)
                    require_modest_expansion(self.path, expanded, stored.tell() or self.path.stat().st_size)
                    yield chunk
        except (OSError, EOFError, zlib.error, lzma.LZMAError, pl.exceptions.PolarsError) as error:
            raise InputError(f"{self.path} is damaged or cut short ({error}); fetch or save it again") from None

    def _as_utf8(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            if not chunk.isascii():
                break
            yield chunk
        else:
            return
        from charset_normalizer import from_bytes

        # The sample must not end within a character: cut it before an ASCII byte, at a multiple of four.
        cut, chunk = len(chunk), chunk + next(chunks, b"")
        cut = next((end for end in range(cut + -cut % 4, len(chunk), 4) if chunk[end] < 128), len(chunk))
        matches = from_bytes(chunk[:cut], cp_isolation=_ENCODINGS, threshold=float("inf"))
        encoding = min((match.encoding for match in matches), key=_ENCODINGS.index, default="utf_8")
        self.verbatim &= encoding == "utf_8"
        decoder = codecs.getincrementaldecoder("utf_8_sig" if encoding == "utf_8" else encoding)()
        try:
            yield decoder.decode(chunk).encode()
            yield from (decoder.decode(chunk).encode() for chunk in chunks)
            decoder.decode(b"", final=True)
        except UnicodeError:
            raise InputError(
                f"{self.path} is not text in one of UTF-8, UTF-16 and Windows-1252; save it as CSV in UTF-8"
            ) from None


def _zstd_chunks(path: Path) -> Iterator[bytes]:
    """The standard library reads Zstandard, which PLINK 2 writes, only from Python 3.14."""
    for lines in pl.scan_lines(path, glob=False).collect_batches(chunk_size=1000):
        yield (lines.to_series().str.join("\n").item() + "\n").encode()
