"""Where a panel's genotypes are, and decoding those that the core cannot map."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from operator import length_hint
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hetreg import _core
from hetreg._util.arrays import Integers
from hetreg._util.identity import InputFile, watching_inputs
from hetreg._util.memory import amount, memory_limit
from hetreg._util.runtime import current_run
from hetreg.errors import InputError, counted

MAPPED_BLOCK, DECODED_BLOCK, LEAST_BLOCK_VARIANTS = 2**30, 15_000_000, 256
"""The genotypes of a block: enough to pay for its set-up. Below 32 MB, glibc gives each block the last one's memory."""
CHUNK = 2**18
"""The genotypes that a thread decodes at a time, which stay in its cache."""
LEAST_FOR_A_THREAD = 2**20
"""The genotypes that pay for starting another thread."""
MOST_BYTES_IN_MEMORY = 2**29
"""A larger copy is a temporary file."""

Copies: TypeAlias = NDArray[np.float32]
Read: TypeAlias = Callable[[Integers, Integers, Copies], None]
"""Fills a row for each of some rising records and alleles with every sample's copies; NaN or -9 is missing."""


@dataclass(frozen=True)
class GenotypeFile(ABC):
    """A PGEN, BGEN, VCF or BCF file. It travels between processes, so it holds nothing open."""

    path: InputFile
    records: Integers
    """Each variant's record, by its number or offset."""
    alleles: Integers
    """Its allele in that record, where the reference is 0."""

    @abstractmethod
    def reader(self, in_parallel: bool, stop: threading.Event) -> AbstractContextManager[Read]:
        """A read that would take long may give up once `stop` is set."""


@dataclass(frozen=True)
class Files:
    """Files whose variants are numbered on from one to the next."""

    files: Sequence[GenotypeFile]


class Copy:
    """Genotypes that are decoded at their first use. Another process decodes its own, and none outlives its users."""

    def __init__(self, origin: Packed, as_calls: bool) -> None:
        self.origin, self.as_calls = origin, as_calls
        self._lock = threading.Lock()
        self._values: NDArray[Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Copy, (self.origin, self.as_calls)

    def values(self) -> NDArray[Any]:
        """A row for each variant: packed calls if those lose nothing or were asked for, and else 16-bit dosages."""
        with self._lock, watching_inputs():
            if self._values is None:
                # One variant spares most files of dosages a false start.
                first = replace(self.origin, variants=self.origin.variants[:1])
                if self.as_calls or _decode(first, True, False) is not None:
                    self._values = _decode(self.origin, True, self.as_calls)
                if self._values is None:
                    self._values = _decode(self.origin, False, False)
            assert self._values is not None
            return self._values


@dataclass(frozen=True)
class Packed:
    """A choice of samples and variants. Only this travels between processes, never the genotypes."""

    store: Sequence[tuple[InputFile, int]] | Files | Copy | NDArray[Any]
    """Each .bed with its number of variants, which the core maps; or what must be decoded; or the result of that."""
    stored_samples: int
    samples: Integers
    variants: Integers

    @classmethod
    def whole(cls, store: Any, samples: int, variants: int) -> Packed:
        return cls(store, samples, np.arange(samples), np.arange(variants))

    def at_samples(self, rows: Integers) -> Packed:
        return replace(self, samples=self.samples[rows])

    @property
    def block_variants(self) -> int:
        if isinstance(self.store, Files):
            return max(DECODED_BLOCK // max(len(self.samples), 1), LEAST_BLOCK_VARIANTS)
        return max(MAPPED_BLOCK // max(len(self.samples), 1), 1)

    def decoded(self, as_calls: bool = False) -> Packed:
        if isinstance(self.store, Copy) and as_calls and not self.store.as_calls:
            origin = self.store.origin
            origin = replace(origin, samples=origin.samples[self.samples], variants=origin.variants[self.variants])
            return origin.decoded(as_calls)
        if not isinstance(self.store, Files):
            return self
        rising, places = np.unique(self.variants, return_inverse=True)
        copy = Copy(replace(self, variants=rising), as_calls)
        return Packed(copy, len(self.samples), np.arange(len(self.samples)), places)

    def for_core(self) -> Packed:
        packed = self.decoded()
        return replace(packed, store=packed.store.values()) if isinstance(packed.store, Copy) else packed


def _room(variants: int, samples: int, as_calls: bool) -> NDArray[Any]:
    """An array for a copy. A large one maps a file without a name, which goes with it even if the process is killed."""
    shape, dtype = ((variants, -(-samples // 4)), np.dtype("u1")) if as_calls else ((variants, samples), np.dtype("u2"))
    size = shape[0] * shape[1] * dtype.itemsize
    if size <= min(MOST_BYTES_IN_MEMORY, memory_limit() // 4):
        return np.empty(shape, dtype)
    folder = tempfile.gettempdir()
    need = f"{counted(samples, 'sample')} × {counted(variants, 'variant')} need a temporary copy of {amount(size)}"
    remedy = "name another folder in TMPDIR, or keep fewer variants"
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(f"{need}, and {folder} has {amount(free)} free; {remedy}")
    logging.getLogger("hetreg").warning("%s in %s. It is removed afterwards.", need, folder)
    try:
        with tempfile.TemporaryFile() as file:
            if hasattr(os, "posix_fallocate"):  # a disk that filled up under a map would end the process
                os.posix_fallocate(file.fileno(), 0, size)
            return np.memmap(file, dtype, "r+", shape=shape)
    except OSError as error:
        raise InputError(f"{need}, which {folder} cannot hold ({error.strerror}); {remedy}") from None


def _decode(packed: Packed, as_calls: bool, rounding: bool) -> NDArray[Any] | None:
    """The rising variants of `packed`, from its files. None if they are wanted as calls, unrounded, and are not."""
    assert isinstance(packed.store, Files)
    files, run = packed.store.files, current_run()
    values, size = _room(len(packed.variants), len(packed.samples), as_calls), max(CHUNK // packed.stored_samples, 1)
    samples = None if np.array_equal(packed.samples, np.arange(packed.stored_samples)) else packed.samples
    firsts = np.cumsum([0, *(len(file.records) for file in files)])
    bounds = np.searchsorted(packed.variants, firsts).tolist()
    starts = [(number, at) for number in range(len(files)) for at in range(bounds[number], bounds[number + 1], size)]
    for number in {number for number, _ in starts}:
        os.fspath(files[number].path)  # which checks it, now and afterwards
    threads = max(min(run.threads, len(packed.variants) * packed.stored_samples // LEAST_FOR_A_THREAD), 1)
    pending, stop = iter(starts), threading.Event()

    def work() -> None:
        buffer, opened = np.empty((size, packed.stored_samples), np.float32), None
        with ExitStack() as stack:
            for number, start in pending:
                if number != opened:
                    stack.close()
                    read, opened = stack.enter_context(files[number].reader(threads > 1, stop)), number
                rows = slice(start, min(start + size, bounds[number + 1]))
                variants = packed.variants[rows] - firsts[number]
                file, copies = files[number], buffer[: len(variants)]
                read(file.records[variants], file.alleles[variants], copies)
                if stop.is_set():
                    return
                stray, is_exact = _core.genotype_encode(copies, samples, values[rows])
                if stray is not None:
                    raise InputError(
                        f"{file.path.path}: variant {variants[stray] + 1:,} has a dosage outside 0 to 2, "
                        "or outside 0 to 1 beside a haploid call"
                    )
                if not (is_exact or rounding):
                    return stop.set()

    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(work) for _ in range(threads)]
        try:
            while wait(futures, 0.2, FIRST_EXCEPTION).not_done:
                for future in filter(lambda future: future.done(), futures):
                    future.result()
                if run.report:
                    run.report("Decoding", len(starts) - length_hint(pending), len(starts))
            for future in futures:
                future.result()
            return None if stop.is_set() else values
        finally:
            stop.set()
