"""The inverse DCT and colour conversion on the GPU. A thread block takes a share of an image."""

import numpy as np

from headrace.formats.jpeg import BLOCK_SIZE
from headrace.kernels.jpeg.job import SHARE_BLOCKS, JpegJob, shares_of, window_blocks
from headrace.kernels.jpeg.pixels import (
    COLUMN_BIAS,
    COLUMN_SHIFT,
    ROW_BIAS,
    ROW_SHIFT,
    ZIGZAG_OF,
    blend,
    blend_bias,
    chroma_neighbours,
    inverse_dct,
    quant_table_at,
    to_rgb,
)
from headrace.kernels.language import (
    WARP,
    WHOLE_WARP,
    Array,
    clamp,
    cuda,
    divide_up,
    gpu_function,
    i32,
    lane_index,
    u32,
    u64,
    warp_index,
)

THREADS = 256
_BLOCKS_AT_ONCE = THREADS // 8
_WARPS = THREADS // WARP
# A spare word in each row keeps the transposition off a single bank of shared memory.
_PITCH = 9
_TILE_WORDS = _BLOCKS_AT_ONCE * 8 * _PITCH
# A block's 64 samples overwrite the first half of its coefficients.
_BLOCK_BYTES = 2 * BLOCK_SIZE
_GREY = np.uint64(0x8080_8080_8080_8080)


@gpu_function
def _own_share(jobs: Array, count: int) -> tuple[int, int]:
    """This thread block's job, and which of that job's shares it has."""
    low, high = i32(0), i32(count - 1)
    while low < high:
        middle = i32(low + high >> 1)
        job: JpegJob = jobs[middle]
        if job.shares_end > cuda.blockIdx.x:
            high = middle
        else:
            low = i32(middle + 1)
    own: JpegJob = jobs[low]
    return i32(low), i32(own.shares_end - 1 - cuda.blockIdx.x)


@gpu_function
def _dequantised(coefficients: Array, block_at: int, files: Array, quant_at: int, at: int) -> int:
    return i32(i32(coefficients[block_at + at]) * i32(files[quant_at + at]))


@gpu_function
def _sample(value: int) -> int:
    return i32(clamp(i32(i32(value) >> ROW_SHIFT), i32(0), i32(255)))


@gpu_function
def _four_samples(a: int, b: int, c: int, d: int) -> int:
    return u64(u32(_sample(a) | _sample(b) << 8 | _sample(c) << 16 | _sample(d) << 24))


def transform_blocks(
    jobs: Array, count: int, files: Array, coefficients: Array, sample_rows: Array
) -> None:
    """Eight threads to a block. `sample_rows` is `coefficients` again, as 8-byte words."""
    tile = cuda.shared.array(_TILE_WORDS, np.int32)
    index, share = _own_share(jobs, count)
    job: JpegJob = jobs[index]
    group, line = i32(cuda.threadIdx.x >> 3), i32(cuda.threadIdx.x & 7)
    column, row = u32(group * 8 * _PITCH + line), u32((group * 8 + line) * _PITCH)
    blocks, start = i32(window_blocks(job)), i32(share * SHARE_BLOCKS)
    luma_blocks = 1 << job.shift_x + job.shift_y
    z0, z1, z2 = i32(ZIGZAG_OF[line]), i32(ZIGZAG_OF[8 + line]), i32(ZIGZAG_OF[16 + line])
    z3, z4, z5 = i32(ZIGZAG_OF[24 + line]), i32(ZIGZAG_OF[32 + line]), i32(ZIGZAG_OF[40 + line])
    z6, z7 = i32(ZIGZAG_OF[48 + line]), i32(ZIGZAG_OF[56 + line])
    for first in range(start, min(start + SHARE_BLOCKS, blocks), _BLOCKS_AT_ONCE):
        block = i32(min(first + group, blocks - 1))  # spare threads keep step, and write nothing
        unit = i32(u32(block) % u32(job.blocks_per_mcu))
        quant_at = quant_table_at(job, max(unit - luma_blocks + 1, 0))
        at = job.coefficients_at + block * BLOCK_SIZE
        down = inverse_dct(
            (
                _dequantised(coefficients, at, files, quant_at, z0),
                _dequantised(coefficients, at, files, quant_at, z1),
                _dequantised(coefficients, at, files, quant_at, z2),
                _dequantised(coefficients, at, files, quant_at, z3),
                _dequantised(coefficients, at, files, quant_at, z4),
                _dequantised(coefficients, at, files, quant_at, z5),
                _dequantised(coefficients, at, files, quant_at, z6),
                _dequantised(coefficients, at, files, quant_at, z7),
            ),
            COLUMN_BIAS,
        )
        for y in range(8):
            tile[u32(column + y * _PITCH)] = i32(down[y]) >> COLUMN_SHIFT
        cuda.syncwarp(WHOLE_WARP)
        s0, s1, s2, s3, s4, s5, s6, s7 = inverse_dct(
            (
                tile[row], tile[u32(row + 1)], tile[u32(row + 2)], tile[u32(row + 3)],
                tile[u32(row + 4)], tile[u32(row + 5)], tile[u32(row + 6)], tile[u32(row + 7)],
            ),
            ROW_BIAS,
        )  # fmt: skip
        cuda.syncwarp(WHOLE_WARP)
        if first + group < blocks:
            left, right = _four_samples(s0, s1, s2, s3), _four_samples(s4, s5, s6, s7)
            sample_rows[(at >> 2) + line] = left | right << u64(32)


@gpu_function
def _across(job: JpegJob, mcu_x: int, unit: int, x: int) -> int:
    """A sample's place is this plus `_down`."""
    return i32(((mcu_x - job.mcu_left) * job.blocks_per_mcu + unit) * _BLOCK_BYTES + (x & 7))


@gpu_function
def _down(job: JpegJob, mcu_y: int, y: int) -> int:
    row_bytes = job.mcu_columns * job.blocks_per_mcu * _BLOCK_BYTES
    return i32((mcu_y - job.mcu_top) * row_bytes + 8 * (y & 7))


@gpu_function
def _column(job: JpegJob, samples: Array, x: int, strip: int, unit: int) -> int:
    """The eight samples from row `8 * strip` down, as bytes. They are not subsampled."""
    unit = i32(unit + ((strip & job.shift_y) << job.shift_x | x >> 3 & job.shift_x))
    within = _across(job, i32(x >> 3 + job.shift_x), unit, x)
    within += _down(job, i32(strip >> job.shift_y), i32(0))
    at, column = 2 * job.coefficients_at + u32(within), u64(0)
    for row in range(8):
        column |= u64(samples[at + 8 * row]) << u64(8 * row)
    return column


@gpu_function
def _blended_across(job: JpegJob, samples: Array, near_at: int, far_at: int, row: int) -> int:
    """A row that has not been decoded is no pixel's neighbour, so any other may stand for it."""
    last = min(i32(8 * (job.mcu_top + job.mcu_rows) - 1), i32(job.height - 1 >> job.shift_y))
    row = i32(clamp(row, i32(8 * job.mcu_top), i32(last)))
    at, down = 2 * job.coefficients_at, _down(job, i32(row >> 3), row)
    near, far = samples[at + u32(down + near_at)], samples[at + u32(down + far_at)]
    return i32(blend(i32(near), i32(far)))


@gpu_function
def _blended_down(job: JpegJob, near: int, far: int, x: int, row: int) -> int:
    return u64(u32(blend(near, far) + blend_bias(job, x, row)) >> u32(4)) << u64(8 * row)


@gpu_function
def _chroma_column(job: JpegJob, samples: Array, x: int, strip: int, unit: int) -> int:
    if job.shift_x + job.shift_y == 0:
        return _column(job, samples, x, strip, unit)
    near, far = chroma_neighbours(x, job.shift_x, job.width)
    near, far = _across(job, i32(near >> 3), unit, near), _across(job, i32(far >> 3), unit, far)
    column = u64(0)
    if job.shift_y == 0:
        for row in range(8):
            middle = _blended_across(job, samples, near, far, i32(8 * strip + row))
            column |= _blended_down(job, middle, middle, x, row)
        return column
    above = _blended_across(job, samples, near, far, i32(4 * strip - 1))
    middle = _blended_across(job, samples, near, far, i32(4 * strip))
    for row in range(4):
        below = _blended_across(job, samples, near, far, i32(4 * strip + row + 1))
        column |= _blended_down(job, middle, above, x, 2 * row)
        column |= _blended_down(job, middle, below, x, 2 * row + 1)
        above, middle = middle, below
    return column


@gpu_function
def _byte(column: int, row: int) -> int:
    return i32(u32(column >> u64(8 * row)) & 255)


@gpu_function
def _convert_column(job: JpegJob, samples: Array, out: Array, x: int, strip: int) -> None:
    """All is read before anything is written, so that the waits for memory overlap."""
    luma = _column(job, samples, x, strip, i32(0))
    blue = red = u64(_GREY)
    if job.components == 3 and job.out_channels == 3:
        blue = _chroma_column(job, samples, x, strip, i32(job.blocks_per_mcu - 2))
        red = _chroma_column(job, samples, x, strip, i32(job.blocks_per_mcu - 1))
    top = i32(8 * strip - job.top)
    at = job.out_at + i32((x - job.left) * job.out_step_x) + top * job.out_step_y
    for row in range(8):
        if u32(top + row) < u32(job.rows):
            r, g, b = to_rgb(_byte(luma, row), _byte(blue, row), _byte(red, row))
            out[at] = cuda.selp(job.blue_first != 0, i32(b), i32(r))
            if job.out_channels == 3:
                out[at + 1], out[at + 2] = i32(g), cuda.selp(job.blue_first != 0, i32(r), i32(b))
        at += job.out_step_y


def convert_colours(jobs: Array, count: int, samples: Array, out: Array) -> None:
    """A warp to a tile of 8 rows. `samples` is what `transform_blocks` wrote, as bytes."""
    index, share = _own_share(jobs, count)
    job: JpegJob = jobs[index]
    across, first_strip = u32(divide_up(job.columns, WARP)), i32(job.top >> 3)
    tiles = i32(across * (divide_up(job.top + job.rows, 8) - first_strip))
    tile = i32(share * _WARPS + warp_index())
    while tile < tiles:
        strip = i32(u32(tile) // across)
        column = i32((tile - strip * across) * WARP + lane_index())
        if column < job.columns:
            _convert_column(job, samples, out, i32(job.left + column), i32(first_strip + strip))
        tile = i32(tile + shares_of(job) * _WARPS)
