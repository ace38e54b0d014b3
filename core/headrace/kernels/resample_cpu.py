"""Resampling on the CPU: output rows are blended from source rows, then filtered along.

For the second step a band of rows is turned on its side, so that one weight serves a whole vector.
"""

import numpy as np

from headrace.kernels.geometry import Axis
from headrace.kernels.language import (
    Array,
    Lanes,
    cpu_function,
    cpu_kernel,
    cpu_subroutine,
    f32,
    i64,
    u64,
)
from headrace.kernels.resample import (
    FILL,
    SCALE,
    SHIFT,
    TONE_FIELDS,
    ResampleJob,
    finish,
    write_taps,
)
from headrace.kernels.simd import load, on_stack, splat, store, transpose

# A vector holds four channels of one pixel in each row of a band.
_BAND, _GROUP = 8, 4
_LANES = _GROUP * _BAND
_STRETCH = 32
# A band is blended this many values at a time, which stay in the fastest cache.
_TILE = 256
_TILE_SIZE = _BAND * _TILE
_FILL_LANES = 16


@cpu_subroutine
def write_tap_table(axis: Axis, starts: Array, weights: Array) -> None:
    for pixel in range(axis.length):
        write_taps(axis, pixel, starts, weights)


@cpu_function
def blend_rows(source: Array, top: int, pitch: int, weights: Array, line: Array, size: int) -> None:
    if size < _STRETCH:
        for at in range(size):
            line[at] = 0
            for tap in range(len(weights)):
                line[at] += weights[tap] * f32(source[top + tap * pitch + at])
        return
    for start in range(0, size, _STRETCH):
        at = min(
            start, size - _STRETCH
        )  # the last stretch overlaps, so nothing is read past the row
        total = load(source, top + at, _STRETCH, np.float32) * weights[0]
        for tap in range(1, len(weights)):
            row = load(source, top + tap * pitch + at, _STRETCH, np.float32)
            total = total + row * weights[u64(tap)]
        store(line, at, total)


def band_size(longest_row: int) -> int:
    """The floats that hold a turned band of rows with so many values, and what is read past it."""
    return (longest_row + _BAND) * _BAND


@cpu_function
def _turned(values: Array, at: int, step: int) -> Lanes:
    """The transpose of eight vectors that lie `step` apart."""
    return transpose((
        load(values, at, _BAND, np.float32), load(values, at + step, _BAND, np.float32),
        load(values, at + 2 * step, _BAND, np.float32),
        load(values, at + 3 * step, _BAND, np.float32),
        load(values, at + 4 * step, _BAND, np.float32),
        load(values, at + 5 * step, _BAND, np.float32),
        load(values, at + 6 * step, _BAND, np.float32),
        load(values, at + 7 * step, _BAND, np.float32),
    ))  # fmt: skip


@cpu_subroutine
def _blend_band(
    job: ResampleJob, down: Axis, starts: Array, weights: Array, source: Array, size: int, y: int,
    band: Array,
) -> None:  # fmt: skip
    """Rows from `y` on. The last one is repeated to fill the band."""
    tile, pitch, count = on_stack(_TILE_SIZE, np.float32), job.source_pitch, min(size, _TILE)
    for start in range(0, size, _TILE):
        count = min(max(size - start, _STRETCH), count)
        left = min(start, size - count)
        for row in range(_BAND):
            line = min(y + row, down.valid_stop - 1)
            top, at = starts[down.starts_at + line] * pitch, down.weights_at + line * down.taps
            taps, target = weights[at : at + down.taps], tile[row * _TILE :]
            blend_rows(source, job.source_at + top + left, pitch, taps, target, count)
        for column in range(0, count, _BAND):
            columns = _turned(tile, column, _TILE)
            for each in range(_BAND):
                store(band, (left + column + each) * _BAND, columns[each])
    store(band, size * _BAND, splat(f32(0), _LANES))  # stray denormals would be slow


@cpu_function
def _tone_lanes(job: ResampleJob, tones: Array, first_channel: int, field: int) -> Lanes:
    lanes = on_stack(_LANES, np.float32)
    for lane in range(_GROUP):
        channel = min(first_channel + lane, job.channels - 1)
        tone = tones[job.tones_at + channel * TONE_FIELDS + field]
        store(lanes, lane * _BAND, splat(tone, _BAND))
    return load(lanes, 0, _LANES, np.float32)


@cpu_subroutine
def _filter_band(
    job: ResampleJob, across: Axis, starts: Array, weights: Array, tones: Array, band: Array,
    filtered: Array,
) -> None:  # fmt: skip
    taps, step = i64(across.taps), i64(job.channels) * _BAND
    starts, weights = starts[across.starts_at :], weights[across.weights_at :]
    # The last group goes first, since its spare lanes fall on the next pixel.
    for first in range((job.channels - 1) // _GROUP * _GROUP, -1, -_GROUP):
        scale, shift = _tone_lanes(job, tones, first, SCALE), _tone_lanes(job, tones, first, SHIFT)
        for x in range(across.length):
            at, total = starts[u64(x)] * step + first * _BAND, splat(f32(0), _LANES)
            for tap in range(taps):
                pixel = load(band, at + tap * step, _LANES, np.float32)
                total = total + pixel * weights[u64(x * taps + tap)]
            store(filtered, x * step + first * _BAND, finish(job, total, scale, shift))


@cpu_subroutine
def _write_band(
    job: ResampleJob, length: int, filtered: Array, out: Array, y: int, rows: int
) -> None:
    channels, step_x, step_y = i64(job.channels), job.out_step_x, job.out_step_y
    # Each row is some planes of neighbouring values, unless its pixels are padded.
    planes, count = (channels, length) if step_x == 1 else (i64(1), length * channels)
    top = job.out_at + y * step_y
    if count >= _BAND and step_x in (1, channels):
        for plane in range(planes):
            for start in range(0, count, _BAND):
                x = min(start, count - _BAND)
                lines = _turned(filtered, (x * planes + plane) * _BAND, planes * _BAND)
                at = top + plane * job.out_step_channel + x
                for row in range(_BAND):
                    if row < rows:
                        store(out, at + row * step_y, lines[row])
        return
    for row in range(min(rows, _BAND)):
        for x in range(length):
            for channel in range(channels):
                value = load(filtered, (x * channels + channel) * _BAND + row, 1, np.float32)
                store(out, top + row * step_y + x * step_x + channel * job.out_step_channel, value)


@cpu_function
def _fill(out: Array, at: int, step: int, start: int, stop: int, fill: float) -> None:
    if step == 1 and stop - start >= _FILL_LANES:
        for x in range(start, stop, _FILL_LANES):
            store(out, at + min(x, stop - _FILL_LANES), splat(fill, _FILL_LANES))
    else:
        for x in range(start, stop):
            store(out, at + x * step, splat(fill, 1))


@cpu_subroutine
def pad(job: ResampleJob, down: Axis, across: Axis, tones: Array, out: Array) -> None:
    step, length = job.out_step_x, across.length
    valid = down.valid_stop - down.valid_start, across.valid_stop - across.valid_start
    whole = valid[0] == down.length and valid[1] == length and down.hole_stop <= down.hole_start
    for channel in range(job.channels if whole else 0, job.out_channels):
        fill = tones[job.tones_at + channel * TONE_FIELDS + FILL]
        for y in range(down.length):
            at = job.out_at + y * job.out_step_y + channel * job.out_step_channel
            drawn = channel < job.channels and down.valid_start <= y < down.valid_stop
            _fill(out, at, step, 0, across.valid_start if drawn else length, fill)
            _fill(out, at, step, across.valid_stop if drawn else length, length, fill)
            if down.hole_start <= y < down.hole_stop:
                _fill(out, at, step, across.hole_start, across.hole_stop, fill)


@cpu_kernel
def resample(
    jobs: Array,
    axes: Array,
    starts: Array,
    weights: Array,
    tones: Array,
    source: Array,
    out: Array,
    band: Array,
    filtered: Array,
) -> None:
    """`band` and `filtered` are working space, for the longest rows read and written."""
    for index in range(len(jobs)):
        job: ResampleJob = jobs[index]
        down: Axis = axes[2 * job.sample]
        across: Axis = axes[2 * job.sample + 1]
        if index == 0 or job.sample != jobs[index - 1].sample:
            write_tap_table(down, starts, weights)
            write_tap_table(across, starts, weights)
        size = across.read_length * job.channels
        for y in range(down.valid_start, down.valid_stop, _BAND):
            _blend_band(job, down, starts, weights, source, size, y, band)
            _filter_band(job, across, starts, weights, tones, band, filtered)
            _write_band(job, i64(across.length), filtered, out, y, down.valid_stop - y)
        pad(job, down, across, tones, out)
