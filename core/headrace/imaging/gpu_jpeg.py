"""Queues the GPU's JPEG decoder on a batch's jobs, and collects what it reports."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace.imaging.entry_points import entry_points_for
from headrace.kernels.jpeg import cuda_entropy, cuda_pixels, cuda_scan
from headrace.kernels.jpeg.entry_rows import DAMAGED, ROW_BYTES
from headrace.kernels.jpeg.job import JpegJob
from headrace.memory.gpu import Types
from headrace.memory.order import HOST, Mark
from headrace.memory.pools import pool_on
from headrace.memory.span import ALIGNMENT, Lease, MemoryKind, Span, copy
from headrace.runtime.run import Run

# A group of more images than this fills the GPU, so such groups take turns with one working memory.
_FILLING = 256
_U8, _U16, _U32, _U64, _I16, _I32 = map(np.dtype, ("u1", "u2", "u4", "u8", "i2", "i4"))
_ARGUMENTS: dict[Callable[..., None], Types] = {
    cuda_entropy.decode_coefficients: (JpegJob.dtype, _U8, _U32, _U8, _U32, _I32, _U64, _U16, _U8),
    cuda_pixels.transform_blocks: (JpegJob.dtype, None, _U8, _I16, _U64),
    cuda_pixels.convert_colours: (JpegJob.dtype, None, _U8, _U8),
}


class GpuDecoder:
    """The entry points go to the GPU and back, and a report for each sample comes with them."""

    def __init__(self, run: Run, files: Span) -> None:
        """The files start on their way at once, while the host goes on planning."""
        assert run.gpu
        for kernel, types in _ARGUMENTS.items():
            run.gpu.expect(kernel, types)
        self._run, self._reports_at = run, run.size * ROW_BYTES
        self._files = run.scratch.allocate(MemoryKind.DEVICE, files.nbytes)
        copy(self._files, files, run.order)
        self._on_host = run.scratch.allocate(MemoryKind.PINNED, self._reports_at + run.size)
        self._exchanged = run.scratch.allocate(MemoryKind.DEVICE, self._on_host.nbytes)
        self._bytes = self._on_host.array()
        self._store, self._indices = entry_points_for(run)
        if self._store:
            self._store.recall(self._indices, self._bytes, run.helpers)
        else:
            self._bytes.fill(0)
        self._reported: Mark | None = None

    @contextlib.contextmanager
    def working(self, sizes: tuple[int, int, int], spare_bytes: int, groups: int) -> Iterator[Span]:
        """Around the calls of `decode`. Gives memory that a group may use for its pixels.

        `sizes` are from `place_windows`.
        """
        run, (words, segments, coefficients) = self._run, sizes
        self._segment_ends = run.scratch.allocate(MemoryKind.DEVICE, 4 * segments)
        copy(self._exchanged, self._on_host, run.order)
        # A group's scans have been used up by the time that its pixels are written.
        shared_at = 2 * coefficients + -2 * coefficients % ALIGNMENT
        nbytes = shared_at + max(4 * words, spare_bytes)
        pool = pool_on(MemoryKind.DEVICE, run.gpu, "decoding")
        block = pool.allocate(nbytes, run.order, roomy=True, queue=run.size > _FILLING * groups)
        try:
            working = Span(block.address, nbytes, run.gpu, Lease(None))
            self._coefficients = working.part(0, 2 * coefficients)
            self._scans = working.part(shared_at, 4 * words)
            yield working.part(shared_at, spare_bytes)
        finally:
            pool.free(block, run.order)

    def decode(self, jobs: Any, uploaded: Span, start: int, stop: int, pixels: Span) -> None:
        """One group. `uploaded` is the device's copy of `jobs`."""
        run, count, coefficients = self._run, stop - start, self._coefficients
        group = uploaded.part(start * jobs.itemsize, count * jobs.itemsize)
        run.clear(coefficients)
        self._launch(
            cuda_entropy.decode_coefficients, count, cuda_scan.THREADS,
            group, self._files, self._files, self._scans, self._scans, self._segment_ends,
            coefficients, self._exchanged.part(start * ROW_BYTES, count * ROW_BYTES),
            self._exchanged.part(self._reports_at + start, count),
        )  # fmt: skip
        if stop == run.size:
            copy(self._on_host, self._exchanged, run.order)
            self._reported = run.order.mark()
        if shares := int(jobs["shares_end"][stop - 1]):
            common = shares, cuda_pixels.THREADS, group, count
            self._launch(
                cuda_pixels.transform_blocks, *common, self._files, coefficients, coefficients
            )
            self._launch(cuda_pixels.convert_colours, *common, coefficients, pixels)

    def damaged(self) -> list[int]:
        """Waits for the reports, and no longer."""
        self._run.workers.turn.give()
        began = time.perf_counter()
        HOST.wait_for(self._reported)
        self._run.workers.ledger.seconds -= time.perf_counter() - began
        reports = self._bytes[self._reports_at :]
        if self._store and np.count_nonzero(reports):
            self._store.remember(self._indices, self._bytes, reports)
        found: list[int] = (reports == DAMAGED).nonzero()[0].tolist()
        return found

    def _launch(self, kernel: Callable[..., None], blocks: int, threads: int, *given: Any) -> None:
        pairs = zip(given, _ARGUMENTS[kernel], strict=True)
        arguments = [value if dtype is None else value.pointer(dtype) for value, dtype in pairs]
        self._run.launch(kernel, blocks, 1, threads, *arguments)
