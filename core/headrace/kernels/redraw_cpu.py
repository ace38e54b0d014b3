"""Draws on the CPU what needs no filtering along its rows: crops, flips, tones and row blends."""

import numpy as np

from headrace.kernels.geometry import Axis
from headrace.kernels.language import Array, cpu_function, cpu_kernel, i64
from headrace.kernels.resample import SCALE, SHIFT, TONE_FIELDS, ResampleJob, finish
from headrace.kernels.resample_cpu import pad, write_tap_table
from headrace.kernels.simd import load, on_stack, shuffler, store

# Rows go this many values at a time: whole pixels of 1 to 4 channels.
_RUN = 24
_plane_0, _plane_1, _plane_2 = (shuffler(range(c, _RUN, 3)) for c in range(3))
_mirror_1, _mirror_3, _mirror_4 = (
    shuffler(np.arange(_RUN).reshape(-1, channels)[::-1].ravel().tolist()) for channels in (1, 3, 4)
)


@cpu_function
def _read_at(axis: Axis, pixel: int) -> int:
    """On an unfiltered axis, an output pixel's source, counted from read_start."""
    return axis.source_start + axis.first + pixel * axis.direction - axis.read_start


@cpu_kernel
def redraw(
    jobs: Array,
    axes: Array,
    starts: Array,
    weights: Array,
    tones: Array,
    source: Array,
    out: Array,
    filters_down: bool,
) -> None:
    """Gives what `resample` would, where nothing is filtered across."""
    scales, shifts = on_stack(_RUN, np.float32), on_stack(_RUN, np.float32)
    for index in range(len(jobs)):
        job: ResampleJob = jobs[index]
        down: Axis = axes[2 * job.sample]
        across: Axis = axes[2 * job.sample + 1]
        if filters_down and (index == 0 or job.sample != jobs[index - 1].sample):
            write_tap_table(down, starts, weights)
        channels, step_x, step_channel = i64(job.channels), job.out_step_x, job.out_step_channel
        left, right, mirrored = across.valid_start, across.valid_stop, across.direction < 0
        planar, pixels = channels == 3 and step_x == 1, _RUN // channels
        wide = planar or (step_x == channels and (channels == 1 or step_channel == 1))
        wide &= channels in (1, 3, 4) and right - left >= pixels
        for pixel in range(pixels if wide else 0):
            for channel in range(channels):
                tone, lane = job.tones_at + channel * TONE_FIELDS, pixel * channels + channel
                scales[lane], shifts[lane] = tones[tone + SCALE], tones[tone + SHIFT]
        scale, shift = load(scales, 0, _RUN, np.float32), load(shifts, 0, _RUN, np.float32)
        pitch, stride = job.source_pitch, across.direction * channels
        for y in range(down.valid_start, down.valid_stop):
            row, taps = _read_at(down, y), weights[:0]
            if filters_down:
                row, taps_at = starts[down.starts_at + y], down.weights_at + y * down.taps
                taps = weights[taps_at : taps_at + down.taps]
            top = job.source_at + row * pitch + _read_at(across, 0) * channels
            row_at = job.out_at + y * job.out_step_y
            for start in range(left, right if wide else left, max(pixels, 1)):
                x = min(start, right - pixels)
                at, to = top + (x + (pixels - 1) * mirrored) * stride, row_at + x * step_x
                values = load(source, at, _RUN, np.float32)
                if filters_down:
                    values = values * taps[0]
                    for tap in range(1, len(taps)):
                        values = (
                            values + load(source, at + tap * pitch, _RUN, np.float32) * taps[tap]
                        )
                if mirrored and channels == 3:
                    values = _mirror_3(values, values)
                elif mirrored:
                    values = (
                        _mirror_1(values, values) if channels == 1 else _mirror_4(values, values)
                    )
                values = finish(job, values, scale, shift)
                if planar:
                    store(out, to, _plane_0(values, values))
                    store(out, to + step_channel, _plane_1(values, values))
                    store(out, to + 2 * step_channel, _plane_2(values, values))
                else:
                    store(out, to, values)
            for channel in range(0 if wide else channels):
                tone, to = job.tones_at + channel * TONE_FIELDS, row_at + channel * step_channel
                factor, term = tones[tone + SCALE], tones[tone + SHIFT]
                for x in range(left, right):
                    at = top + x * stride + channel
                    value = load(source, at, 1, np.float32)
                    if filters_down:
                        value = value * taps[0]
                        for tap in range(1, len(taps)):
                            value = (
                                value + load(source, at + tap * pitch, 1, np.float32) * taps[tap]
                            )
                    store(out, to + x * step_x, finish(job, value, factor, term))
        pad(job, down, across, tones, out)
