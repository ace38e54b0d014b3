"""Reads the chunks of PNG files, and decides which of them our own decoder takes.

Those have 8 bits for each sample, and no interlacing, animation or EXIF data.
"""

import zlib

import numpy as np

from headrace.formats.jpeg import number_at
from headrace.kernels.language import (
    Array,
    Offset,
    Record,
    cpu_function,
    cpu_kernel,
    cpu_subroutine,
    f64,
    i64,
    u64,
)

_SIGNATURE = np.frombuffer(b"\x89PNG\r\n\x1a\n", np.uint8)
_IHDR, _PLTE, _IDAT, _IEND = map(int.from_bytes, (b"IHDR", b"PLTE", b"IDAT", b"IEND"))
_SPECIAL = tuple(map(int.from_bytes, (b"eXIf", b"acTL", b"fcTL")))
_EXIF_TEXT = int.from_bytes(b"exif\0")
# A chunk has its length and its name before its body, and a checksum after.
_BEFORE, _AFTER = 8, 4
_HEADER_BYTES, _PALETTE_KIND = 13, 3
_SAMPLES_OF_KIND = (1, 0, 3, 1, 2, 0, 4)
# Deflate can do no better, so a short file cannot claim much memory.
_BEST_COMPRESSION = 1032
_ALL_ONES = 0xFFFFFFFF
_CRC_STEPS = np.array([zlib.crc32(bytes([byte]), _ALL_ONES) ^ _ALL_ONES for byte in range(256)])


class PngHeader(Record):
    """Fields that end in `_at` are positions within the batch of files."""

    # Set only for a file that our decoder can take.
    plain: int
    width: Offset
    height: Offset
    # For each pixel: as stored, and as decoded.
    samples: int
    channels: int
    indexed: int
    palette_at: Offset
    palette_bytes: Offset
    # The first chunk of pixels, and their bytes in all: compressed, and not.
    data_at: Offset
    data_bytes: Offset
    row_bytes: Offset


@cpu_function
def _chunk_at(files: Array, at: int) -> tuple[int, int, int]:
    """Its name, and where its body starts and ends."""
    start = at + _BEFORE
    return number_at(files, at + 4, 4, False), start, start + number_at(files, at, 4, False)


@cpu_function
def _is_sound(files: Array, start: int, stop: int) -> bool:
    state = i64(_ALL_ONES)
    for at in range(start - 4, stop):
        state = state >> 8 ^ _CRC_STEPS[u64((state ^ i64(files[at])) & 255)]
    return bool(state ^ _ALL_ONES == number_at(files, stop, _AFTER, False))


@cpu_subroutine
def _read_chunks(files: Array, at: int, header: PngHeader) -> bool:
    """`files` ends with this one. Pixels have their own checksum, so their chunks' is not read."""
    before = 0
    while at + _BEFORE <= len(files):
        name, start, stop = _chunk_at(files, at)
        if (name == _IHDR) != (before == 0) or name == 0:
            return False
        if name == _IEND:
            return True
        if stop + _AFTER > len(files):
            return False
        if name == _IDAT:
            if header.data_at and before != _IDAT:
                return False
            header.data_at = header.data_at if header.data_at else at
            header.data_bytes += stop - start
        else:
            special = name in _SPECIAL or number_at(files[start:stop], 0, 5, False) == _EXIF_TEXT
            if special or not _is_sound(files, start, stop) or (name == _PLTE and header.data_at):
                return False
            if name == _PLTE:
                header.palette_at, header.palette_bytes = start, stop - start
        before, at = name, stop + _AFTER
    return False


@cpu_subroutine
def _read_format(file: Array, channels: int, max_pixels: int, header: PngHeader) -> bool:
    """Of a file whose first chunk is whole."""
    _, start, stop = _chunk_at(file, len(_SIGNATURE))
    body = file[start:stop]
    if len(body) != _HEADER_BYTES or body[8] != 8 or number_at(body, 10, 3, False):
        return False
    header.width, header.height = number_at(body, 0, 4, False), number_at(body, 4, 4, False)
    samples = _SAMPLES_OF_KIND[body[9]] if body[9] < len(_SAMPLES_OF_KIND) else 0
    header.samples, header.indexed = samples, body[9] == _PALETTE_KIND
    own = 3 if header.indexed else samples
    header.channels = channels if channels else own
    header.row_bytes = header.height * (1 + header.width * samples)
    pixels = f64(header.width) * header.height  # so that it cannot overflow
    fits = 0 < pixels <= max_pixels and pixels * samples <= _BEST_COMPRESSION * header.data_bytes
    return bool(samples and fits and not (channels == 1 and own >= 3))


@cpu_kernel
def read_png_headers(
    files: Array, offsets: Array, channels: int, max_pixels: int, headers: Array
) -> None:
    """Fills a zeroed table. `channels` is 1, 3, or 0 for each file's own."""
    for sample in range(len(headers)):
        header: PngHeader = headers[sample]
        start, stop = offsets[sample], offsets[sample + 1]
        file, signed = files[start:stop], stop - start > len(_SIGNATURE)
        for at in range(len(_SIGNATURE)):
            signed = signed and file[at] == _SIGNATURE[at]
        if signed and _read_chunks(files[:stop], start + len(_SIGNATURE), header):
            header.plain = _read_format(file, channels, max_pixels, header)


@cpu_kernel
def gather_data(headers: Array, files: Array, out: Array) -> None:
    """Lays the compressed pixels of plain files end to end."""
    done = 0
    for header in headers:
        at, end = header.data_at, done + header.data_bytes
        while done < end:
            _, start, stop = _chunk_at(files, at)
            piece, target = files[start:stop], out[done:]
            for byte in range(len(piece)):
                target[byte] = piece[byte]
            at, done = stop + _AFTER, done + len(piece)
