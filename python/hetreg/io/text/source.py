"""A file's content as blocks of whole UTF-8 lines, whatever its compression and encoding."""

import codecs
import io
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from xopen import xopen

from hetreg._util.files import PathLike, expanded
from hetreg.errors import InputError

BLOCK_BYTES = 2**18
"""Small enough that the several passes over a block stay in the processor's cache."""
LONGEST_LINE = 2**25
"""Characters: a million columns of full-precision numbers."""
LARGEST_EXPANSION = 500
"""Sparse counts, the most compressible real tables, shrink about a hundredfold."""
SMALL_BYTES = 2**26
"""Content below this size may have expanded by any factor."""
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")


def existing_file(path: PathLike) -> Path:
    """The path of a file that exists."""
    file = expanded(path)
    if not file.is_file():
        raise InputError(f"{path} is not a file" if file.exists() else f"there is no file {path}")
    return file


def require_modest_expansion(path: Path, size: int, stored: int) -> None:
    """Refuse a compression bomb."""
    if size > max(SMALL_BYTES, LARGEST_EXPANSION * stored):
        raise InputError(
            f"{path} expands to more than {LARGEST_EXPANSION} times its size, which no real table does; "
            "if it is genuine, decompress it first"
        )


class Source:
    """A text file. Each iteration reads it afresh, and gives blocks whose lines end with a line feed alone."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.verbatim = True
        """Whether polars would read the same lines from the file itself, as far as it has been read."""

    def __iter__(self) -> Iterator[bytes]:
        line_ends, rest = io.IncrementalNewlineDecoder(None, translate=True), ""
        for text in self._decoded():
            lines, end, rest = (rest + line_ends.decode(text)).rpartition("\n")
            self.verbatim &= line_ends.newlines in (None, "\n", "\r\n", ("\n", "\r\n"))
            if len(rest) > LONGEST_LINE:
                raise InputError(f"{self.path} has a line of more than {LONGEST_LINE >> 20} MB; save it as parquet")
            if end:
                yield self._block(lines)
        if rest:
            yield self._block(rest)

    def _block(self, lines: str) -> bytes:
        composed = unicodedata.normalize("NFC", lines)  # macOS may write an accent as a character of its own
        self.verbatim &= composed == lines
        return composed.encode() + b"\n"

    def _decoded(self) -> Iterator[str]:
        decoder, size = None, 0
        # Opened by its number the file has no name, so xopen goes by the content.
        with self.path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as stored:
            try:
                file = xopen(stored, "rb", threads=0)
                self.verbatim &= file is stored
                while chunk := file.read(BLOCK_BYTES) + file.readline(BLOCK_BYTES):
                    require_modest_expansion(self.path, size := size + len(chunk), stored.tell())
                    if decoder is None and not chunk.isascii():  # ASCII is the same in all, so it shows nothing
                        import chardet

                        found = chardet.detect(chunk, max_bytes=len(chunk), include_encodings=ENCODINGS)["encoding"]
                        decoder = codecs.getincrementaldecoder(str(found))()
                        self.verbatim &= str(found).lower().startswith("utf-8")
                    if "\0" in (text := decoder.decode(chunk) if decoder else chunk.decode()):
                        raise UnicodeError
                    yield text
                if decoder:
                    decoder.decode(b"", final=True)
            except (UnicodeError, LookupError):
                raise InputError(
                    f"{self.path} holds NUL or other binary bytes, or its encoding is unusual; save it as CSV in UTF-8"
                ) from None
            except (InputError, MemoryError):
                raise
            except Exception as error:  # each decompressor has errors of its own
                raise InputError(f"{self.path} is damaged or cut short ({error}); fetch or save it again") from None
