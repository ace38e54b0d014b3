"""Draws a finished `View` into a new batch, on either device."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.imaging.samplewise import rounding_range
from headrace.imaging.view import Allocate, View
from headrace.kernels import redraw_cpu, resample_cpu, resample_cuda
from headrace.kernels.geometry import plan_reads
from headrace.kernels.resample import TONE_FIELDS, ResampleJob, lay_out_jobs
from headrace.kernels.simd import HALF
from headrace.memory.batch import Batch, Table, offsets_of
from headrace.memory.scratchpad import Scratchpad
from headrace.memory.span import MemoryKind, Span
from headrace.runtime.run import Run

_PLAIN = np.array([[[1, 0, 0]]], np.float32)
# Enough to outweigh a warp's set-up, and few enough to fill the device.
_TILES_PER_WARP = 2


class Resampler:
    def __init__(self, run: Run, view: View, allocate: Allocate | None = None) -> None:
        self._run, self._view = run, view
        shapes = np.empty((run.size, 3), np.int64)
        # The (height, width) of the source pixels that each sample needs.
        self.read_shapes = np.empty((run.size, 2), np.int64)
        self._table_sizes = plan_reads(view.axes, shapes, self.read_shapes)
        self._tallest, self._widest, _ = shapes.max(axis=0).tolist()
        shapes[:, 2] = view.channels
        layout = view.image.layout or ""
        if layout != "HWC":
            shapes = shapes.take(["HWC".index(axis) for axis in layout], axis=1)
        self.out: Batch = (allocate or run.allocate)(shapes, view.image.dtype, layout)

    def lay_out(
        self, offsets: Table, windowed: bool, copies: Table | None = None
    ) -> list[np.ndarray[Any, Any]]:
        """Plans for sources at `offsets`. Returns the tables that a GPU needs, for `use_tables`.

        With `copies`, each sample is that many like images, end to end.
        """
        view, tones = self._view, self._tones()
        shapes, out_offsets, channels = view.source_shapes, self.out.offsets, view.channels
        planar = view.source.layout == "CHW"
        planes = int(shapes[0, 2]) if planar else 1
        if planar and (shapes[:, 2] != planes).any():
            raise ValueError("CHW images must have the same number of channels throughout a batch")
        self._types = view.source.dtype, self.out.dtype
        self._jobs = ResampleJob.table(len(shapes) * planes)
        lay_out_jobs(
            self._jobs, view.axes, offsets, shapes, windowed, planar,
            out_offsets, channels, view.image.layout == "CHW", tones.shape[1] * (len(tones) > 1),
        )  # fmt: skip
        self._jobs["filtered_low"], self._jobs["filtered_high"] = rounding_range(view.filtered)
        self._jobs["out_low"], self._jobs["out_high"] = rounding_range(self._types[1])
        self._tone_table = tones.astype(np.float32).ravel()
        self._first_jobs: Sequence[int] = range(0, len(self._jobs) + 1, planes)
        if copies is not None:
            self._repeat_jobs(copies, planes, offsets)
        if not self._run.gpu:
            self._starts = self._run.scratch.empty(self._table_sizes[0], np.int32)
            self._weights = self._run.scratch.empty(self._table_sizes[1], np.float32)
        return [self._jobs, view.axes, self._tone_table]

    def use_tables(self, uploaded: list[Span]) -> None:
        run = self._run
        self._device_jobs, axes, tones = uploaded
        starts, weights = (
            run.scratch.allocate(MemoryKind.DEVICE, 4 * n) for n in self._table_sizes
        )
        taps = (
            axes.pointer(self._view.axes.dtype),
            starts.pointer(np.int32),
            weights.pointer(np.float32),
        )
        run.launch(resample_cuda.write_tap_tables, 2 * run.size, 1, resample_cuda.THREADS, *taps)
        self._device_tables = *taps, tones.pointer(np.float32)

    def draw_on_gpu(self, source: Span, start: int, stop: int) -> None:
        size, start, stop = self._jobs.itemsize, self._first_jobs[start], self._first_jobs[stop]
        tiles = resample_cuda.tiles_of(self._tallest, self._widest)
        self._run.launch(
            resample_cuda.resample,
            stop - start,
            -(-tiles // (resample_cuda.WARPS * _TILES_PER_WARP)),
            resample_cuda.THREADS,
            self._device_jobs.part(start * size, (stop - start) * size).pointer(self._jobs.dtype),
            *self._device_tables,
            source.pointer(self._types[0]),
            self.out.span.pointer(self._types[1]),
        )

    def draw_on_cpu(self, source: Any, scratch: Scratchpad, start: int, stop: int) -> None:
        view, jobs = self._view, self._jobs[self._first_jobs[start] : self._first_jobs[stop]]
        out = self.out.span.array(HALF if self._types[1] == np.float16 else self._types[1])
        tables = jobs, view.axes, self._starts, self._weights, self._tone_table
        source = source.view(self._types[0])
        if view.filtered is None or not view.filters_across:
            redraw_cpu.redraw(*tables, source, out, view.filtered is not None)
            return
        widths = int(self.read_shapes[start:stop, 1].max()), self._widest
        channels = int(jobs["channels"].max())
        bands = (scratch.empty(resample_cpu.band_size(w * channels), np.float32) for w in widths)
        resample_cpu.resample(*tables, source, out, *bands)

    def _tones(self) -> np.ndarray[Any, Any]:
        given = _PLAIN if self._view.tones is None else self._view.tones
        tones = np.empty((len(given), int(self._view.channels.max()), TONE_FIELDS))
        tones[:] = given
        return tones

    def _repeat_jobs(self, copies: Table, planes: int, offsets: Table) -> None:
        firsts = offsets_of(copies)
        samples = np.repeat(np.arange(len(copies)), copies)
        jobs = self._jobs.reshape(-1, planes)[samples]
        for field, ends in ("source_at", offsets), ("out_at", self.out.offsets):
            sizes = np.diff(ends)[samples] // copies[samples]
            jobs[field] += ((np.arange(len(samples)) - firsts[samples]) * sizes)[:, None]
        self._jobs, self._first_jobs = jobs.ravel(), (firsts * planes).tolist()
