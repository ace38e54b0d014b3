"""Turns pixels as decoders give them into plain, packed ones."""

from typing import Any

import numpy as np
from numba import types

from headrace.kernels.language import Array, cpu_function, cpu_kernel, cpu_subroutine, i64, u64
from headrace.kernels.simd import intrinsic, load, shuffler, store

# The columns of a table of windows. `TARGET` is the address that the packed pixels go to.
TOP, LEFT, ROWS, COLUMNS, TARGET = range(5)

_STRIP = 8
_PACKED_STRIP, _PADDED_STRIP = 3 * _STRIP, 4 * _STRIP
_drop_fourth_bytes = shuffler([lane for lane in range(_PADDED_STRIP) if lane % 4 < 3])
_swap_ends = shuffler([lane + 2 - 2 * (lane % 3) for lane in range(_PACKED_STRIP)])


@intrinsic
def bytes_at(_: Any, address: Any, size: Any) -> Any:
    kind = types.Array(types.uint8, 1, "C")

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        array, one = context.make_array(kind)(context, builder), values[1].type(1)
        data = builder.inttoptr(values[0], array.data.type)
        context.populate_array(
            array, data=data, shape=[values[1]], strides=[one], itemsize=one, meminfo=None
        )
        return array._getvalue()

    return kind(types.int64, types.int64), generate


@cpu_function
def _pack_row(
    source: Array, columns: int, across: int, channels: int, step: int, out: Array
) -> None:
    first = channels - 1 if step < 0 else 0
    for pixel in range(columns):
        for channel in range(channels):
            at = pixel * across + first + channel * step
            out[u64(pixel * channels + channel)] = source[u64(at)]


@cpu_subroutine
def pack(corner: int, steps: tuple[int, ...], shape: tuple[int, ...], target: int) -> None:
    """Copies HWC bytes from one address to another. Rows and channels may run backwards."""
    (down, across, step), (rows, columns, channels) = steps, shape
    corner, pitch = corner + min(step, 0) * (channels - 1), columns * channels
    for row in range(rows):
        source = bytes_at(corner + row * down, columns * max(across, 1))
        out = bytes_at(target + row * pitch, pitch)
        # Constants, so that the usual cases have vectorised loops.
        if across == channels and (step == 1 or channels == 1):
            _pack_row(source, pitch, 1, 1, 1, out)
        elif channels == 3 and (across, step) in ((4, 1), (3, -1)) and columns >= _STRIP:
            for start in range(0, columns, _STRIP):
                at = min(start, columns - _STRIP)  # the last strip overlaps the one before
                if across == 4:
                    padded = load(source, 4 * at, _PADDED_STRIP, np.uint8)
                    store(out, 3 * at, _drop_fourth_bytes(padded, padded))
                else:
                    backwards = load(source, 3 * at, _PACKED_STRIP, np.uint8)
                    store(out, 3 * at, _swap_ends(backwards, backwards))
        elif (across, channels, step) == (1, 3, 0):
            _pack_row(source, columns, 1, 3, 0, out)
        else:
            _pack_row(source, columns, across, channels, step, out)


@cpu_kernel
def pack_pixels(corner: int, steps: tuple[int, ...], shape: tuple[int, ...], target: int) -> None:
    pack(corner, steps, shape, target)


@cpu_subroutine
def look_up_colours(indices: Array, colours: Array, blue_first: bool, target: int) -> bool:
    """In a table of RGB. False if an index lies beyond it."""
    out, red = bytes_at(target, 3 * len(indices)), 2 * blue_first
    for pixel in range(len(indices)):
        at = 3 * i64(indices[pixel])
        if at + 3 > len(colours):
            return False
        out[3 * pixel + red] = colours[u64(at)]
        out[3 * pixel + 1] = colours[u64(at + 1)]
        out[3 * pixel + 2 - red] = colours[u64(at + 2)]
    return True


@cpu_kernel
def inks_to_light(pixels: Array) -> None:
    """From CMYK words to RGB in their low bytes, rounded as Pillow does it."""
    for at in range(len(pixels)):
        inks, light = i64(pixels[at]), 0
        white = 255 - (inks >> 24)
        for shift in (0, 8, 16):
            absorbed = (inks >> shift & 255) * white + 128
            light |= white - (absorbed + (absorbed >> 8) >> 8) << shift
        pixels[at] = light
