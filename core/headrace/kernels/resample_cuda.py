"""Resampling on the GPU: one kernel for the tap tables, then a thread for four pixels of a column.

Those four share most of their source rows, and each row is filtered across only once for them.
"""

from typing import TypeAlias

from headrace.kernels.geometry import Axis
from headrace.kernels.language import (
    WARP,
    Array,
    clamp,
    cuda,
    divide_up,
    f32,
    gpu_function,
    i32,
    lane_index,
    portable,
    u32,
    warp_index,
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

THREADS = 128
WARPS = THREADS // WARP
_ROWS = 4
# So many taps across are taken at once, with their weights in registers.
_TAPS = 4

Colour: TypeAlias = tuple[float, float, float]


@portable
def tiles_of(height: int, width: int) -> int:
    """A tile is what a warp draws at once."""
    return divide_up(height, _ROWS) * divide_up(width, WARP)


def write_tap_tables(axes: Array, starts: Array, weights: Array) -> None:
    axis: Axis = axes[cuda.blockIdx.x]
    for pixel in range(cuda.threadIdx.x, axis.length, THREADS):
        write_taps(axis, pixel, starts, weights)


@gpu_function
def _tapped(total: Colour, weight: float, source: Array, at: int, spare: int) -> Colour:
    """Adds three channels. Only `spare` more follow the first; the last stands for any others."""
    return (
        total[0] + weight * f32(source[at]),
        total[1] + weight * f32(source[at + i32(min(spare, 1))]),
        total[2] + weight * f32(source[at + i32(min(spare, 2))]),
    )


@gpu_function
def _added(total: Colour, row: Colour, weights: Array, at: int, reached: bool) -> Colour:
    a, b, c = total
    if reached:
        weight = weights[at]
        a, b, c = a + weight * row[0], b + weight * row[1], c + weight * row[2]
    return a, b, c


@gpu_function
def _filtered(
    job: ResampleJob,
    down: Axis,
    across: Axis,
    starts: Array,
    weights: Array,
    source: Array,
    y: int,
    x: int,
    first: int,
    channels: int,
) -> tuple[Colour, Colour, Colour, Colour]:
    """Three channels, from `first` on, of the pixels from `y` down."""
    below, taps, spare = i32(down.length - 1 - y), down.taps, i32(channels - 1 - first)
    y1, y2, y3 = i32(min(below, 1)), i32(min(below, 2)), i32(min(below, 3))
    at, d0 = down.starts_at + y, down.weights_at + y * taps
    s0, s1, s2, s3 = starts[at], starts[at + y1], starts[at + y2], starts[at + y3]
    d1, d2, d3 = d0 + i32(y1 * taps), d0 + i32(y2 * taps), d0 + i32(y3 * taps)
    top, stop = i32(min(s0, s3)), i32(max(s0, s3) + taps)
    corner = job.source_at + top * job.source_pitch + starts[across.starts_at + x] * channels
    at, left = across.weights_at + x * across.taps, across.taps
    p0 = p1 = p2 = p3 = nothing = f32(0), f32(0), f32(0)
    while left > 0:
        w0, w1 = weights[at], weights[at + i32(left > 1)]
        w2, w3 = weights[at + 2 * i32(left > 2)], weights[at + 3 * i32(left > 3)]
        row, pixel = top, corner + first
        while row < stop:
            in0, in1 = u32(row - s0) < u32(taps), u32(row - s1) < u32(taps)
            in2, in3 = u32(row - s2) < u32(taps), u32(row - s3) < u32(taps)
            if in0 | in1 | in2 | in3:
                line = _tapped(nothing, w0, source, pixel, spare)
                if left > 1:
                    line = _tapped(line, w1, source, pixel + channels, spare)
                if left > 2:
                    line = _tapped(line, w2, source, pixel + 2 * channels, spare)
                if left > 3:
                    line = _tapped(line, w3, source, pixel + 3 * channels, spare)
                p0 = _added(p0, line, weights, d0 - s0 + row, in0)
                p1 = _added(p1, line, weights, d1 - s1 + row, in1)
                p2 = _added(p2, line, weights, d2 - s2 + row, in2)
                p3 = _added(p3, line, weights, d3 - s3 + row, in3)
            row, pixel = i32(row + 1), pixel + job.source_pitch
        at, corner, left = at + _TAPS, corner + _TAPS * channels, i32(left - _TAPS)
    return p0, p1, p2, p3


@gpu_function
def _rows_between(start: int, stop: int, y: int) -> int:
    """A bit for each of the rows from `y` down."""
    low, high = clamp(i32(start - y), i32(0), i32(_ROWS)), clamp(i32(stop - y), i32(0), i32(_ROWS))
    return i32(i32(-1 << low) & ~i32(-1 << high))


@gpu_function
def _shown(down: Axis, across: Axis, y: int, x: int) -> int:
    """A bit for each pixel from `y` down that is not padding."""
    valid, in_hole = i32(0), i32(0)
    if (across.valid_start <= x) & (x < across.valid_stop):
        valid = _rows_between(down.valid_start, down.valid_stop, y)
    if (across.hole_start <= x) & (x < across.hole_stop):
        in_hole = _rows_between(down.hole_start, down.hole_stop, y)
    return i32(valid & ~in_hole)


@gpu_function
def _put(
    job: ResampleJob,
    tones: Array,
    out: Array,
    corner: int,
    channel: int,
    rows: int,
    shown: int,
    values: tuple[float, float, float, float],
) -> None:
    """Writes one channel of the first `rows` pixels. `shown` has a bit for each."""
    if channel < job.out_channels:
        tone, at = job.tones_at + channel * TONE_FIELDS, corner + channel * job.out_step_channel
        scale, shift, fill = tones[tone + SCALE], tones[tone + SHIFT], tones[tone + FILL]
        shown = i32(shown * i32(channel < job.channels))
        for row in range(_ROWS):
            result = cuda.selp(shown & 1 << row != 0, finish(job, values[row], scale, shift), fill)
            if row < rows:
                if job.out_high:  # through a wider type: the compiler takes every integer as signed
                    out[at] = i32(result)
                else:
                    out[at] = result
            at += job.out_step_y


def resample(
    jobs: Array, axes: Array, starts: Array, weights: Array, tones: Array, source: Array, out: Array
) -> None:
    """The grid is (job, share of its tiles)."""
    job: ResampleJob = jobs[cuda.blockIdx.x]
    down: Axis = axes[2 * job.sample]
    across: Axis = axes[2 * job.sample + 1]
    in_row, tiles = u32(divide_up(across.length, WARP)), i32(tiles_of(down.length, across.length))
    tile, channel = i32(cuda.blockIdx.y * WARPS + warp_index()), i32(0)
    while tile < tiles:
        strip = i32(u32(tile) // in_row)
        x, y = i32((tile - strip * in_row) * WARP + lane_index()), i32(strip * _ROWS)
        if x < across.length:
            if job.channels == job.out_channels == 3:  # the same, with constant offsets
                p0, p1, p2, p3 = _filtered(
                    job, down, across, starts, weights, source, y, x, i32(0), i32(3)
                )
            else:
                first = i32(min(channel, job.channels - 1))
                p0, p1, p2, p3 = _filtered(
                    job, down, across, starts, weights, source, y, x, first, job.channels
                )
            at = job.out_at + y * job.out_step_y + x * job.out_step_x
            rows, shown = i32(down.length - y), _shown(down, across, y, x)
            _put(job, tones, out, at, channel, rows, shown, (p0[0], p1[0], p2[0], p3[0]))
            _put(job, tones, out, at, i32(channel + 1), rows, shown, (p0[1], p1[1], p2[1], p3[1]))
            _put(job, tones, out, at, i32(channel + 2), rows, shown, (p0[2], p1[2], p2[2], p3[2]))
        channel = i32(channel + 3)
        if channel >= job.out_channels:
            tile, channel = i32(tile + cuda.gridDim.y * WARPS), i32(0)
