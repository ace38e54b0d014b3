"""Decodes the source pixels that a view reads, on either device, and draws the view from them."""

import contextlib
import itertools
from typing import Any

import numpy as np

from headrace.imaging.entry_points import entry_points_for
from headrace.imaging.gpu_jpeg import GpuDecoder
from headrace.imaging.groups import group_bounds, restart_by_group
from headrace.imaging.host_jpeg import decode_baseline, decode_progressive
from headrace.imaging.pictures import Pictures
from headrace.imaging.resampler import Resampler
from headrace.imaging.view import View
from headrace.kernels.jpeg.entry_rows import DAMAGED, ROW_BYTES
from headrace.kernels.jpeg.job import place_windows
from headrace.kernels.packing import COLUMNS, LEFT, ROWS, TARGET, TOP
from headrace.memory.batch import Batch, Table, offsets_of
from headrace.memory.scratchpad import Scratchpad
from headrace.memory.span import MemoryKind, Span, copy
from headrace.runtime.run import Run


class SourceWindows:
    """Fills each sample's window of source pixels, group by group, and resamples from there.

    Where the view is no more than those windows, they are decoded straight into the output.
    """

    def __init__(
        self, run: Run, view: View, files: Batch, jobs: np.ndarray[Any, Any], pictures: Pictures
    ) -> None:
        self._run, self._view, self._files = run, view, files
        self._jobs, self._pictures = jobs, pictures
        self._resampler = resampler = Resampler(run, view)
        self.out, self._dtype = resampler.out, np.dtype(view.source.dtype)
        sizes = resampler.read_shapes[:, 0] * resampler.read_shapes[:, 1] * view.source_shapes[:, 2]
        touched, written = sizes + files.shapes[:, 0], self.out.offsets
        self._bounds = group_bounds(
            run, touched if run.gpu else touched + written[1:] - written[:-1]
        )
        self._sizes, self._starts, bounds = sizes, offsets_of(sizes), np.array(self._bounds)
        self._tables, self._pixel_bytes = [], 0
        if view.redrawn:
            self._pixel_bytes = restart_by_group(self._starts, bounds) * self._dtype.itemsize
            self._tables = resampler.lay_out(self._starts, windowed=True)
        self._working_sizes = place_windows(
            jobs, view.axes, self._starts, bounds, pictures.blue_first
        )

    def draw_on_cpu(self) -> list[int]:
        """Returns which samples are damaged."""
        reports, files = np.zeros(self._run.size, np.uint8), self._files.flat()
        store, indices = entry_points_for(self._run)

        def draw(start: int, stop: int) -> None:
            with Scratchpad() as scratch:
                pixels = self.out.span
                if self._view.redrawn:
                    pixels = scratch.allocate(MemoryKind.HOST, self._pixel_bytes)
                flat, jobs, own = pixels.array(), self._jobs[start:stop], reports[start:stop]
                if jobs["baseline"].any():
                    rows = np.empty((stop - start) * ROW_BYTES if store else 0, np.uint8)
                    if store:
                        store.recall(indices[start:stop], rows)
                    decode_baseline(jobs, files, self._working_sizes, scratch, flat, rows, own)
                    if store:
                        store.remember(indices[start:stop], rows, own)
                decode_progressive(jobs, files, scratch, flat, own)
                if self._pictures:
                    samples, starts = np.arange(start, stop), self._starts[start:stop]
                    reports[self._fill_pictures(samples, pixels, starts)] = DAMAGED
                if self._view.redrawn:
                    self._resampler.draw_on_cpu(flat, scratch, start, stop)

        self._run.workers.share(draw, self._bounds)
        damaged: list[int] = (reports == DAMAGED).nonzero()[0].tolist()
        return damaged

    def draw_on_gpu(self, decoder: GpuDecoder | None) -> list[int]:
        """Returns which samples are damaged, as soon as that is known; the rest is left queued."""
        run, on_host = self._run, (self._jobs["baseline"] == 0).nonzero()[0]
        damaged, uploads = self._stage(on_host) if len(on_host) else ([], {})
        run.workers.turn.take()
        jobs, *tables = run.scratch.upload([self._jobs, *self._tables])
        if tables:
            self._resampler.use_tables(tables)
        memory = (
            decoder.working(self._working_sizes, self._pixel_bytes, len(self._bounds) - 1)
            if decoder
            else contextlib.nullcontext(run.scratch.allocate(MemoryKind.DEVICE, self._pixel_bytes))
        )
        with memory as spare:
            pixels = spare if tables else self.out.span
            for start, stop in itertools.pairwise(self._bounds):
                if decoder:
                    decoder.decode(self._jobs, jobs, start, stop, pixels)
                for sample in uploads.keys() & range(start, stop) if uploads else ():
                    at = int(self._starts[sample]) * self._dtype.itemsize
                    copy(pixels.part(at, uploads[sample].nbytes), uploads[sample], run.order)
                if tables:
                    self._resampler.draw_on_gpu(pixels, start, stop)
        return sorted(damaged + decoder.damaged()) if decoder else damaged

    def _stage(self, samples: Table) -> tuple[list[int], dict[int, Span]]:
        """Puts the windows that the GPU cannot decode in pinned memory.

        Returns which are damaged, and each stretch of neighbours in one group, by its first sample.
        """
        run, size, files = self._run, self._dtype.itemsize, self._files.flat()
        starts, jobs = offsets_of(self._sizes[samples]), self._jobs[samples]
        staged = run.scratch.allocate(MemoryKind.PINNED, int(starts[-1]) * size)
        flat, reports = staged.array(), np.zeros(len(samples), np.uint8)
        jobs["out_at"] += starts[:-1] - self._starts[samples]

        def fill(start: int, stop: int) -> None:
            own = slice(start, stop)
            with Scratchpad() as scratch:
                decode_progressive(jobs[own], files, scratch, flat, reports[own])
            if self._pictures:
                damaged = self._fill_pictures(samples[own], staged, starts[own])
                reports[np.searchsorted(samples, damaged)] = DAMAGED

        if jobs["progressive"].any():
            run.workers.share(fill, run.workers.split(len(samples)))
        else:
            nbytes = staged.nbytes + self._pictures.bytes_to_inflate(samples)
            run.workers.share_python(fill, len(samples), nbytes)
        leads = np.flatnonzero((np.diff(samples, prepend=-2) > 1) | np.isin(samples, self._bounds))
        edges = itertools.pairwise((starts[[*leads, -1]] * size).tolist())
        stretches = [staged.part(start, stop - start) for start, stop in edges]
        damaged = samples[reports == DAMAGED].tolist()
        return damaged, dict(zip(samples[leads].tolist(), stretches, strict=True))

    def _fill_pictures(self, samples: Table, memory: Span, starts: Table) -> Table:
        """Returns which are damaged."""
        windows = np.empty((len(samples), TARGET + 1), np.int64)
        windows[:, TOP : LEFT + 1] = self._view.axes["read_start"].reshape(-1, 2)[samples]
        windows[:, ROWS : COLUMNS + 1] = self._resampler.read_shapes[samples]
        windows[:, TARGET] = memory.address + starts * self._dtype.itemsize
        return self._pictures.fill(samples, windows)
