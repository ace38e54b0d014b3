"""Decodes windows of plain PNG files, to Pillow's pixels in under half its time."""

import itertools
from typing import Any, TypeAlias

import numpy as np
from isal import igzip_lib

from headrace.formats.images import keep_freed_memory, max_pixels
from headrace.formats.png import PngHeader, gather_data, read_png_headers
from headrace.imaging.groups import bounds_within
from headrace.kernels.png_filters import unfilter_windows
from headrace.memory.batch import Table, offsets_of
from headrace.memory.scratchpad import Scratchpad

Array: TypeAlias = np.ndarray[Any, Any]

# Small files are taken so many bytes at a time, which spares Python and stays in the cache.
_STRETCH = 256 << 10


def png_headers(files: Array, offsets: Table, channels: int | None) -> Array:
    headers: Array = PngHeader.table(len(offsets) - 1)
    read_png_headers(files, offsets, channels or 0, max_pixels(), headers)
    return headers


def decode_png_windows(headers: Array, files: Array, windows: Table, blue_first: bool) -> Array:
    """The files must be plain. Returns whether each is damaged."""
    keep_freed_memory()
    damaged, sizes = np.zeros(len(headers), bool), headers["row_bytes"]
    ends, bounds = offsets_of(headers["data_bytes"]), bounds_within(offsets_of(sizes), _STRETCH)
    with Scratchpad() as scratch:
        data = scratch.empty(int(np.diff(ends[bounds]).max()), np.uint8)
        stored = scratch.empty(int(sizes.max()), np.uint8)
        for start, stop in itertools.pairwise(bounds):
            own, view = slice(start, stop), data.data
            gather_data(headers[own], files, data)
            streams = itertools.pairwise((ends[start : stop + 1] - ends[start]).tolist())
            rows = [*map(_inflated, [view[a:b] for a, b in streams], sizes[own].tolist())]
            damaged[own] = [not part for part in rows]
            joined = np.frombuffer(b"".join(rows), np.uint8)
            unfilter_windows(
                headers[own], files, joined, stored, windows[own], blue_first, damaged[own]
            )
    return damaged


def decode_png(file: bytes, channels: int | None) -> Array | None:
    """An HWC array of 1, 3 or the file's own channels. None for other or damaged files."""
    files = np.frombuffer(bytearray(file), np.uint8)
    (header,) = headers = png_headers(files, np.array([0, len(file)]), channels)
    if not header["plain"]:
        return None
    picture = np.empty((header["height"], header["width"], header["channels"]), np.uint8)
    whole = np.array([[0, 0, *picture.shape[:2], picture.ctypes.data]])
    return None if decode_png_windows(headers, files, whole, False)[0] else picture


def _inflated(data: memoryview, size: int) -> bytes:
    """Empty if the data is damaged."""
    # Unlike zlib's, this decompressor makes its output in one piece, and so takes the GIL once.
    stream = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    try:
        rows: bytes = stream.decompress(data, size + 1)
    except igzip_lib.IsalError:
        return b""
    return rows if stream.eof and len(rows) == size else b""
