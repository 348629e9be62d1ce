"""Decoding BGEN variants, here or in helper processes: the package bgen holds Python's lock, so threads would wait.

A helper runs this module, which therefore imports little.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings
import weakref
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from hetreg._util.arrays import Integers
from hetreg._util.identity import InputFile
from hetreg.errors import InputError

_silencing = threading.Lock()


def open_bgen(path: InputFile) -> Any:
    from bgen import BgenReader

    # It logs to the root logger, which without a handler would configure the user's logging.
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        return BgenReader(os.fspath(path), delay_parsing=True)
    finally:
        logging.root.removeHandler(handler)


class Decoder:
    def __init__(self, path: InputFile) -> None:
        self._reader = open_bgen(path)
        # Indexing a reader would list the whole file again. A variant's pickled form makes one from any offset.
        with _silencing, warnings.catch_warnings(action="ignore"):
            self._variant_at, (self._handle, _, *self._layout) = next(self._reader).__reduce__()

    def read(self, offsets: Integers, alleles: Integers, copies: Any) -> None:
        for row, (offset, allele) in enumerate(zip(offsets.tolist(), alleles.tolist(), strict=True)):
            copies[row] = _copies(self._variant_at(self._handle, offset, *self._layout), allele)


def _copies(variant: Any, allele: int) -> Any:
    """The expected copies of an allele. As in a .bed, a haploid call counts twice."""
    count, ploidy = len(variant.alleles), variant.ploidy
    is_diploid = ploidy.tobytes() == b"\2" * len(ploidy)
    if not is_diploid and ploidy.max() > 2:
        raise InputError(f"the variant {variant.rsid!r} has samples with more than two alleles")
    if count == 2:
        copies = variant.alt_dosage
    elif variant.is_phased:
        by_haplotype = variant.probabilities[:, allele::count]
        copies = by_haplotype[:, 0] + np.where(ploidy == 2, by_haplotype[:, -1], 0)
    else:
        chances, pairs = variant.probabilities, [(a, b) for b in range(count) for a in range(b + 1)]
        in_pairs = chances @ [pair.count(allele) for pair in pairs[: chances.shape[1]]]
        copies = np.where(ploidy == 2, in_pairs, chances[:, allele])
    return copies if is_diploid else copies * np.array([np.nan, 2, 1], np.float32)[ploidy]


class Helper:
    """A `Decoder` in another process, which ends with this object. Unlike a pool it imports no user's script."""

    def __init__(self) -> None:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        words = [sys.executable, "-P", "-m", __name__]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        # In a session of its own it does not get the terminal's Ctrl-C.
        process: Any = subprocess.Popen(words, **pipes, env=environment, start_new_session=True)
        self._process, self._close = process, weakref.finalize(self, _end, process)
        with suppress(ImportError, AttributeError, OSError):  # a wider pipe spares most of the switching
            import fcntl

            fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, 2**20)

    def read(self, path: InputFile, offsets: Integers, alleles: Integers, copies: Any) -> None:
        with suppress(EOFError, BrokenPipeError):
            pickle.dump((path, offsets, alleles, copies.shape), self._process.stdin)
            self._process.stdin.flush()
            if error := pickle.load(self._process.stdout):
                self._close()
                raise error
            if self._process.stdout.readinto(memoryview(copies).cast("B")) == copies.nbytes:
                return
        raise InputError(
            f"the process that decoded {path.path} ended with status {self._process.wait()}; "
            "the file is damaged, or memory ran out"
        )


def _end(process: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), process:
        process.kill()


def _serve() -> None:
    opened = lru_cache(1)(Decoder)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, BrokenPipeError):
        while True:
            path, offsets, alleles, shape = pickle.load(sys.stdin.buffer)
            copies, failure = np.empty(shape, np.float32), None
            try:
                opened(path).read(offsets, alleles, copies)
            except Exception as error:
                failure = error
            pickle.dump(failure, sys.stdout.buffer)
            sys.stdout.buffer.write(copies.data)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
