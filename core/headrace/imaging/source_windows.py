"""Decodes the source pixels that a view reads, on either device, and draws the view from them."""

import itertools
import time
from typing import Any

import numpy as np

from headrace.imaging.entry_points import entry_points_for
from headrace.imaging.groups import group_bounds
from headrace.imaging.host_jpeg import decode_baseline, decode_progressive
from headrace.imaging.resampler import Resampler
from headrace.imaging.view import View
from headrace.kernels.jpeg import cuda_entropy, cuda_pixels
from headrace.kernels.jpeg.entry_rows import DAMAGED, ROW_BYTES
from headrace.kernels.jpeg.job import place_windows
from headrace.memory.batch import Batch, Table, offsets_of
from headrace.memory.order import HOST
from headrace.memory.scratchpad import Scratchpad
from headrace.memory.span import MemoryKind, Span, copy
from headrace.runtime.run import Run


class Exchange:
    """Pinned memory for the entry points, which go to the GPU and back, and for its reports."""

    def __init__(self, run: Run) -> None:
        self.reports_at = run.size * ROW_BYTES
        self.span = run.scratch.allocate(MemoryKind.PINNED, self.reports_at + run.size)
        self._bytes = self.span.array()
        self._bytes[:] = 0
        self._store, self._indices = entry_points_for(run)
        if self._store:
            self._store.recall(self._indices, self._bytes)

    def damaged(self) -> np.ndarray[Any, Any]:
        reports: np.ndarray[Any, Any] = self._bytes[self.reports_at :]
        if self._store and reports.any():
            self._store.remember(self._indices, self._bytes, reports)
        damaged: np.ndarray[Any, Any] = reports == DAMAGED
        return damaged


class SourceWindows:
    """Fills each sample's window of source pixels, group by group, and resamples from there.

    Where the view is no more than those windows, they are decoded straight into the output.
    """

    def __init__(
        self,
        run: Run,
        view: View,
        files: Batch,
        jobs: np.ndarray[Any, Any],
        pictures: dict[int, np.ndarray[Any, Any]],
        blue_first: bool,
    ) -> None:
        self._run, self._view, self._files = run, view, files
        self._jobs, self._pictures = jobs, pictures
        self._resampler = resampler = Resampler(run, view)
        self.out, self._dtype = resampler.out, np.dtype(view.source.dtype)
        sizes = resampler.read_shapes[:, 0] * resampler.read_shapes[:, 1] * view.source_shapes[:, 2]
        written = 0 if run.gpu else np.diff(self.out.offsets)
        self._bounds = group_bounds(run, sizes + files.shapes[:, 0] + written)
        self._sizes, self._starts = sizes, (ends := offsets_of(sizes))
        self._tables, self._most_pixels = [], 0
        if view.redrawn:
            group_starts = ends[self._bounds]
            self._starts = ends[:-1] - np.repeat(group_starts[:-1], np.diff(self._bounds))
            self._most_pixels = int(np.diff(group_starts).max())
            self._tables = resampler.lay_out(self._starts, windowed=True)
        self._working_sizes = place_windows(
            jobs, view.axes, self._starts, np.array(self._bounds), blue_first
        )

    def draw_on_cpu(self) -> np.ndarray[Any, Any]:
        """Returns which samples are damaged."""
        reports, files = np.zeros(self._run.size, np.uint8), self._files.flat()
        store, indices = entry_points_for(self._run)

        def draw(start: int, stop: int) -> None:
            with Scratchpad() as scratch:
                pixels = self._pixel_memory(scratch, MemoryKind.HOST)
                flat, jobs, own = pixels.array(), self._jobs[start:stop], reports[start:stop]
                if jobs["baseline"].any():
                    rows = np.zeros((stop - start) * ROW_BYTES if store else 0, np.uint8)
                    if store:
                        store.recall(indices[start:stop], rows)
                    decode_baseline(jobs, files, self._working_sizes, scratch, flat, rows, own)
                    if store:
                        store.remember(indices[start:stop], rows, own)
                decode_progressive(jobs, files, scratch, flat, own)
                for sample in self._pictures.keys() & range(start, stop) if self._pictures else ():
                    self._copy_window(sample, flat, int(self._starts[sample]))
                if self._view.redrawn:
                    self._resampler.draw_on_cpu(flat, scratch, start, stop)

        self._run.workers.share(draw, self._bounds)
        damaged: np.ndarray[Any, Any] = reports == DAMAGED
        return damaged

    def draw_on_gpu(self, exchange: Exchange) -> np.ndarray[Any, Any]:
        """Returns which samples are damaged, as soon as that is known; the rest is left queued."""
        run, scratch, device = self._run, self._run.scratch, MemoryKind.DEVICE
        words, segments, coefficient_count = self._working_sizes
        on_host = np.flatnonzero(self._jobs["baseline"] == 0)
        damaged, uploads = np.zeros(run.size, bool), dict[int, Span]()
        if len(on_host):
            damaged[on_host], uploads = self._stage(on_host)
            run.workers.turn.take()
        jobs, *tables = scratch.upload([self._jobs, *self._tables])
        pixels = self._pixel_memory(scratch, device)
        files = scratch.allocate(device, self._files.span.nbytes)
        exchanged = scratch.allocate(device, exchange.span.nbytes)
        scan = scratch.allocate(device, 4 * words)
        segment_ends = scratch.allocate(device, 4 * segments)
        coefficients = scratch.allocate(device, 2 * coefficient_count)
        ours, reported = len(on_host) < run.size, None
        if ours:
            copy(exchanged, exchange.span, run.order)
            copy(files, self._files.span, run.order)
        if tables:
            self._resampler.use_tables(tables)
        for start, stop in itertools.pairwise(self._bounds):
            if ours:
                count, size = stop - start, self._jobs.itemsize
                group = jobs.part(start * size, count * size).pointer(self._jobs.dtype)
                run.clear(coefficients)
                run.launch(
                    cuda_entropy.decode_coefficients, count, 1, cuda_entropy.THREADS,
                    group, files.pointer(np.uint8), files.pointer(np.uint32),
                    scan.pointer(np.uint8), scan.pointer(np.uint32),
                    segment_ends.pointer(np.int32), coefficients.pointer(np.int16),
                    exchanged.part(start * ROW_BYTES, count * ROW_BYTES).pointer(np.uint16),
                    exchanged.part(exchange.reports_at + start, count).pointer(np.uint8),
                )  # fmt: skip
                if stop == run.size:
                    copy(exchange.span, exchanged, run.order)
                    reported = run.order.mark()
                if shares := int(self._jobs["shares_end"][stop - 1]):
                    run.launch(
                        cuda_pixels.transform_blocks, shares, 1, cuda_pixels.THREADS,
                        group, count, files.pointer(np.uint8),
                        coefficients.pointer(np.int16), coefficients.pointer(np.uint64),
                    )  # fmt: skip
                    run.launch(
                        cuda_pixels.convert_colours, shares, 1, cuda_pixels.THREADS,
                        group, count, coefficients.pointer(np.uint8), pixels.pointer(np.uint8),
                    )  # fmt: skip
            for sample in uploads.keys() & range(start, stop) if uploads else ():
                at = int(self._starts[sample]) * self._dtype.itemsize
                copy(pixels.part(at, uploads[sample].nbytes), uploads[sample], run.order)
            if tables:
                self._resampler.draw_on_gpu(pixels, start, stop)
        if not ours:
            return damaged
        run.workers.turn.give()
        began = time.perf_counter()
        HOST.wait_for(reported)
        run.workers.ledger.seconds -= time.perf_counter() - began
        damaged |= exchange.damaged()
        return damaged

    def _stage(self, samples: Table) -> tuple[np.ndarray[Any, Any], dict[int, Span]]:
        """Puts the windows that the GPU cannot decode in pinned memory.

        Returns which are damaged, and each stretch of neighbours in one group, by its first sample.
        """
        run, size, files = self._run, self._dtype.itemsize, self._files.flat()
        starts, jobs = offsets_of(self._sizes[samples]), self._jobs[samples]
        staged = run.scratch.allocate(MemoryKind.PINNED, int(starts[-1]) * size)
        flat, reports = staged.array(), np.zeros(len(samples), np.uint8)
        jobs["out_at"] += starts[:-1] - self._starts[samples]

        def fill(start: int, stop: int) -> None:
            with Scratchpad() as scratch:
                decode_progressive(jobs[start:stop], files, scratch, flat, reports[start:stop])
            for sample, at in zip(samples[start:stop].tolist(), starts[start:stop], strict=True):
                if sample in self._pictures:
                    self._copy_window(sample, flat, int(at))

        run.workers.share(fill, run.workers.split(len(samples)))
        leads = np.flatnonzero((np.diff(samples, prepend=-2) > 1) | np.isin(samples, self._bounds))
        edges = itertools.pairwise((starts[[*leads, -1]] * size).tolist())
        stretches = [staged.part(start, stop - start) for start, stop in edges]
        return reports == DAMAGED, dict(zip(samples[leads].tolist(), stretches, strict=True))

    def _pixel_memory(self, scratch: Scratchpad, kind: MemoryKind) -> Span:
        if self._view.redrawn:
            return scratch.allocate(kind, self._most_pixels * self._dtype.itemsize)
        return self.out.span

    def _copy_window(self, sample: int, memory: np.ndarray[Any, Any], at: int) -> None:
        top, left = self._view.axes["read_start"][2 * sample : 2 * sample + 2]
        rows, columns = self._resampler.read_shapes[sample]
        window = self._pictures[sample][top : top + rows, left : left + columns]
        np.ndarray(window.shape, self._dtype, memory, at * self._dtype.itemsize)[:] = window
