"""Decodes the common kinds of PNG, to Pillow's pixels in under half its time.

Those have 8 bits for each sample, and no interlacing, animation or EXIF data.
"""

import struct
import zlib
from typing import Any, NamedTuple

import numpy as np
from isal import igzip_lib

from headrace.formats.images import max_pixels
from headrace.kernels.packing import drop_fourth_bytes, look_up_colours
from headrace.kernels.png_filters import unfilter
from headrace.memory.pools import host_array

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK, _HEADER = struct.Struct(">I4s"), struct.Struct(">IIBB3s")
_PALETTE_KIND = 3
_SAMPLES_OF_KIND = {0: 1, 2: 3, _PALETTE_KIND: 1, 4: 2, 6: 4}
_GREYS = np.repeat(np.arange(256, dtype=np.uint8), 3)
# Deflate can do no better, so a short file cannot claim much memory.
_BEST_COMPRESSION = 1032


class _Parts(NamedTuple):
    header: memoryview
    palette: memoryview
    data: bytes


def decode_png(file: memoryview, channels: int | None) -> np.ndarray[Any, Any] | None:
    """An HWC array of 1, 3 or the file's own channels. None for other or damaged files."""
    if file[: len(_SIGNATURE)] != _SIGNATURE or (parts := _parts(file)) is None:
        return None
    width, height, depth, kind, methods = _HEADER.unpack(parts.header)
    samples, indexed = _SAMPLES_OF_KIND.get(kind, 0), kind == _PALETTE_KIND
    own, size = 3 if indexed else samples, height * (1 + width * samples)
    plain = samples and depth == 8 and not any(methods) and not (channels == 1 and own >= 3)
    fits = 0 < width * height <= max_pixels() and size <= _BEST_COMPRESSION * len(parts.data)
    if not (plain and fits) or (rows := _inflated(parts.data, size)) is None:
        return None
    stored = host_array(height, width, samples)
    if not unfilter(np.frombuffer(rows, np.uint8), height, samples, stored.ravel()):
        return None
    if not indexed and channels in (None, samples):
        return stored
    picture = host_array(height, width, channels or own)
    if samples == 4:
        drop_fourth_bytes(stored.ravel(), picture.ravel())
        return picture
    colours = np.array(parts.palette) if indexed else _GREYS
    known = look_up_colours(stored.ravel(), samples, colours, picture.ravel())
    return picture if known else None


def _parts(file: memoryview) -> _Parts | None:
    """The pixels have a checksum of their own, so their chunks' are passed over."""
    at, pieces, others, before = len(_SIGNATURE), list[memoryview](), {b"PLTE": file[:0]}, b""
    while at + _CHUNK.size <= len(file):
        length, name = _CHUNK.unpack_from(file, at)
        start, stop = at + _CHUNK.size, at + _CHUNK.size + length
        body, at = file[start:stop], stop + 4
        if (name == b"IHDR") != (not before) or (name == b"IHDR" and length != _HEADER.size):
            return None
        if name == b"IEND":
            return _Parts(others[b"IHDR"], others[b"PLTE"], b"".join(pieces))
        if name == b"IDAT":
            understood = before == name or not pieces
            pieces.append(body)
        else:
            sound = zlib.crc32(file[start - 4 : stop]).to_bytes(4) == file[stop:at]
            special = name in (b"eXIf", b"acTL", b"fcTL") or bytes(body[:5]) == b"exif\0"
            understood = sound and not special and not (name == b"PLTE" and pieces)
            others[name] = body
        if not understood:
            return None
        before = name
    return None


def _inflated(data: bytes, size: int) -> bytes | None:
    # Unlike zlib's, this decompressor makes its output in one piece, and so takes the GIL once.
    stream = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    try:
        rows: bytes = stream.decompress(data, size + 1)
    except igzip_lib.IsalError:
        return None
    return rows if stream.eof and len(rows) == size else None
