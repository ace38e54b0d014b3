"""From coefficients to colours, in the integer arithmetic that libjpeg defines by default."""

import numpy as np

from headrace.kernels.jpeg.job import JpegJob
from headrace.kernels.language import Lanes, clamp, i32, portable, small


def _zigzag_key(position: int) -> tuple[int, int]:
    row, column = divmod(position, 8)
    return row + column, row if (row + column) % 2 else column


# A coefficient's row-major position from its place in the file, and the reverse.
POSITION_OF = np.array(sorted(range(64), key=_zigzag_key), np.uint8)
ZIGZAG_OF = np.argsort(POSITION_OF).astype(np.uint8)

# The transform's constants have 13 fraction bits. Columns keep 2 of them for the row pass, which
# also divides by 8 and centres the samples on 128.
_ONE = 1 << 13
COLUMN_SHIFT, ROW_SHIFT = 11, 18
COLUMN_BIAS = 1 << COLUMN_SHIFT - 1
ROW_BIAS = (1 << ROW_SHIFT - 1) + (128 << ROW_SHIFT)


@portable
def inverse_dct(values: tuple[Lanes, ...], bias: int) -> tuple[Lanes, ...]:
    """The 8-point transform of Loeffler, Ligtenberg and Moschytz; the caller shifts the results."""
    c0, c1, c2, c3, c4, c5, c6, c7 = values
    rotated = (c2 + c6) * 4433
    outer, inner = rotated + c2 * 6270, rotated - c6 * 15137
    total, difference = (c0 + c4) * _ONE + bias, (c0 - c4) * _ONE + bias
    even0, even1 = total + outer, difference + inner
    even2, even3 = difference - inner, total - outer

    shared = (c7 + c3 + c5 + c1) * 9633
    sum73, sum51 = shared - (c7 + c3) * 16069, shared - (c5 + c1) * 3196
    sum71, sum53 = (c7 + c1) * 7373, (c5 + c3) * 20995
    odd0, odd1 = c1 * 12299 - sum71 + sum51, c3 * 25172 - sum53 + sum73
    odd2, odd3 = c5 * 16819 - sum53 + sum51, c7 * 2446 - sum71 + sum73
    return (
        even0 + odd0, even1 + odd1, even2 + odd2, even3 + odd3,
        even3 - odd3, even2 - odd2, even1 - odd1, even0 - odd0,
    )  # fmt: skip


@portable
def quant_table_at(job: JpegJob, component: int) -> int:
    chroma = job.blue_quant_at if component == 1 else job.red_quant_at
    return job.file_start + (chroma if component else job.luma_quant_at)


@portable
def chroma_neighbours(pixel: int, shift: int, extent: int) -> tuple[int, int]:
    """The nearest chroma sample along an axis and the next nearest, which stays in the image."""
    near = pixel >> shift
    far = clamp(i32(near + shift * (2 * (pixel & 1) - 1)), i32(0), i32(i32(extent - 1) >> shift))
    return i32(near), i32(far)


@portable
def blend(near: Lanes, far: Lanes) -> Lanes:
    """Smooths chroma along one axis, and multiplies it by four."""
    return near * 3 + far


@portable
def blend_bias(job: JpegJob, x: int, y: int) -> int:
    """Added before the twice-blended chroma is divided by 16; it alternates to avoid a drift."""
    if job.shift_x and job.shift_y:
        return i32(8 - (x & 1))
    return i32(4 + 4 * ((x if job.shift_x else y) & 1))


@portable
def _plus(luma: Lanes, difference: Lanes) -> Lanes:
    return clamp(small(luma + (difference + 32768 >> 16)), small(0), small(255))


@portable
def to_rgb(luma: Lanes, blue: Lanes, red: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """JFIF's matrix, with 16 fraction bits."""
    blue, red = blue - 128, red - 128
    green = _plus(luma, blue * -22554 - red * 46802)
    return _plus(luma, red * 91881), green, _plus(luma, blue * 116130)
