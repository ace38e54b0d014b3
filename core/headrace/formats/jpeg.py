"""Reads JPEG headers, and decides which files our own decoders fully understand.

They check no bounds of their own on the tables, so everything they rely on is checked here.
"""

import numpy as np

from headrace.kernels.language import (
    Array,
    Offset,
    Record,
    cpu_function,
    cpu_kernel,
    cpu_subroutine,
    divide_up,
    i64,
)
from headrace.kernels.simd import on_stack
from headrace.kernels.threads import on_threads, share_of

MARKER = 0xFF
SOF0, SOF2, DHT, RST0, RST7, SOI, EOI, SOS, DQT, DRI = (
    0xC0, 0xC2, 0xC4, 0xD0, 0xD7, 0xD8, 0xD9, 0xDA, 0xDB, 0xDD,
)  # fmt: skip
APP0, APP1, APP14, APP15, COM = 0xE0, 0xE1, 0xEE, 0xEF, 0xFE
MAX_CODE_LENGTH = 16
BLOCK_SIZE = 64

# With these two, positions within one image fit 32 bits. Larger images are left to Pillow.
MAX_PIXELS = 178_956_970
MAX_FILE_BYTES = 1 << 27

_EXIF, _ADOBE = int.from_bytes(b"Exif\0\0"), int.from_bytes(b"Adobe")
_RGB_COMPONENTS = int.from_bytes(b"RGB")
_LITTLE_ENDIAN, _BIG_ENDIAN = int.from_bytes(b"II"), int.from_bytes(b"MM")
_ORIENTATION_TAG, _SHORT = 0x112, 3

# Where each table was last defined: four slots each for quantisation, DC and AC tables.
_QUANT_TABLES, DC_TABLES, AC_TABLES = 0, 4, 8
TABLE_SLOTS = 12


class JpegHeader(Record):
    """Fields that end in `_at` are positions within the file."""

    file_start: Offset
    file_length: int
    # At most one of these is set, and only for a file that our decoder of that kind can take.
    baseline: int
    progressive: int
    width: int
    height: int
    orientation: int
    components: int
    # Chroma has 2**shift times fewer samples than luma.
    shift_x: int
    shift_y: int
    mcus_across: int
    mcus_down: int
    blocks_per_mcu: int
    # A scan without restart markers is one segment.
    mcus_per_segment: int
    segments: int
    scan_at: int
    luma_quant_at: int
    blue_quant_at: int
    red_quant_at: int
    luma_dc_at: int
    luma_ac_at: int
    chroma_dc_at: int
    chroma_ac_at: int


@cpu_function
def number_at(data: Array, at: int, length: int, little_endian: bool) -> int:
    """An unsigned number, or -1 if it does not lie within `data`."""
    if at < 0 or at + length > len(data):
        return -1
    value = 0
    for k in range(length):
        value = value << 8 | i64(data[at + (length - 1 - k if little_endian else k)])
    return value


@cpu_subroutine
def _orientation(tiff: Array) -> int:
    byte_order = number_at(tiff, 0, 2, False)
    little = byte_order == _LITTLE_ENDIAN
    if little or byte_order == _BIG_ENDIAN:
        directory = number_at(tiff, 4, 4, little)
        for k in range(number_at(tiff, directory, 2, little)):
            entry = directory + 2 + 12 * k
            if number_at(tiff, entry, 2, little) == _ORIENTATION_TAG:
                length = 2 if number_at(tiff, entry + 2, 2, little) == _SHORT else 4
                value = number_at(tiff, entry + 8, length, little)
                return value if 1 <= value <= 8 else 1
    return 1


@cpu_subroutine
def _note_quant_tables(file: Array, at: int, end: int, tables: Array) -> bool:
    while at + 1 + BLOCK_SIZE <= end and file[at] < 4:  # 16-bit tables set a higher bit
        tables[_QUANT_TABLES + file[at]] = at + 1
        at += 1 + BLOCK_SIZE
    return at == end


@cpu_subroutine
def note_huffman_tables(file: Array, at: int, end: int, tables: Array) -> bool:
    while at + 1 + MAX_CODE_LENGTH <= end:
        is_ac, slot = i64(file[at] >> 4), i64(file[at] & 15)
        symbols = codes = 0
        for length in range(1, MAX_CODE_LENGTH + 1):
            symbols += i64(file[at + length])
            codes = 2 * codes + i64(file[at + length])
            # No code is all ones, which is how a segment's padding is told from its data.
            if codes >= 1 << length:
                return False
        symbols_at = at + 1 + MAX_CODE_LENGTH
        if is_ac > 1 or slot > 3 or symbols > 256 or symbols_at + symbols > end:
            return False
        for k in range(0 if is_ac else symbols):
            if file[symbols_at + k] > 15:
                return False
        tables[(AC_TABLES if is_ac else DC_TABLES) + slot] = at + 1
        at = symbols_at + symbols
    return at == end


@cpu_subroutine
def _read_frame(frame: Array, tables: Array, header: JpegHeader) -> bool:
    if len(frame) < 9 or frame[0] != 8 or len(frame) != 6 + 3 * frame[5]:
        return False
    header.height, header.width = number_at(frame, 1, 2, False), number_at(frame, 3, 2, False)
    header.components = frame[5]
    across, down = i64(frame[7] >> 4), i64(frame[7] & 15)
    if header.components == 3:
        names = i64(frame[6]) << 16 | i64(frame[9]) << 8 | i64(frame[12])
        if names == _RGB_COMPONENTS or frame[10] != 0x11 or frame[13] != 0x11:
            return False
        # libjpeg does not smooth chroma that is only two samples wide.
        if not (1 <= across <= 2 and 1 <= down <= 2) or (across == 2 and header.width <= 4):
            return False
        header.shift_x, header.shift_y = across - 1, down - 1
    elif header.components != 1:
        return False
    for k in range(header.components):
        if frame[8 + 3 * k] > 3 or tables[_QUANT_TABLES + frame[8 + 3 * k]] == 0:
            return False
    header.luma_quant_at = tables[_QUANT_TABLES + frame[8]]
    header.blue_quant_at = tables[_QUANT_TABLES + frame[8 + 3 * (header.components // 2)]]
    header.red_quant_at = tables[_QUANT_TABLES + frame[len(frame) - 1]]
    header.mcus_across = divide_up(header.width, 8 << header.shift_x)
    header.mcus_down = divide_up(header.height, 8 << header.shift_y)
    header.blocks_per_mcu = (1 << header.shift_x + header.shift_y) + header.components - 1
    return 0 < header.width * header.height <= MAX_PIXELS


@cpu_subroutine
def _read_scan(scan: Array, frame: Array, tables: Array, header: JpegHeader) -> bool:
    """Accepts one scan that holds all coefficients of all components, in the frame's order."""
    count = header.components
    if len(scan) != 4 + 2 * count or scan[0] != count:
        return False
    for k in range(count):
        if scan[1 + 2 * k] != frame[6 + 3 * k] or scan[2 + 2 * k] & 0xCC:
            return False
    luma, chroma = scan[2], scan[2 * count]
    header.luma_dc_at, header.luma_ac_at = (
        tables[DC_TABLES + (luma >> 4)],
        tables[AC_TABLES + (luma & 3)],
    )
    header.chroma_dc_at = tables[DC_TABLES + (chroma >> 4)]
    header.chroma_ac_at = tables[AC_TABLES + (chroma & 3)]
    defined = min(header.luma_dc_at, header.luma_ac_at, header.chroma_dc_at, header.chroma_ac_at)
    sequential = number_at(scan, 1 + 2 * count, 3, False) == (BLOCK_SIZE - 1) << 8
    return bool(defined > 0 and sequential and scan[2 + 2 * (count // 2)] == chroma)


@cpu_subroutine
def next_segment(file: Array, at: int) -> tuple[int, int, int]:
    """The marker at `at`, or 0 if there is no whole one; and where its body starts and ends."""
    while at + 2 < len(file) and file[at] == file[at + 1] == MARKER:  # a fill byte
        at += 1
    marker, end = number_at(file, at, 2, False), at + 2 + number_at(file, at + 2, 2, False)
    if marker >> 8 == MARKER and (marker & 255 == EOI or at + 4 <= end <= len(file)):
        return marker & 255, at + 4, end
    return 0, at, at


@cpu_function
def is_remark(marker: int) -> bool:
    return APP0 <= marker <= APP15 or marker == COM


@cpu_subroutine
def _read_header(file: Array, tables: Array, header: JpegHeader) -> int:
    """Returns the frame's marker, or 0 for a file that is left to Pillow."""
    if len(file) > MAX_FILE_BYTES or number_at(file, 0, 2, False) != MARKER << 8 | SOI:
        return 0
    frame, kind, end, interval = file[:0], 0, i64(2), 0
    while True:
        marker, start, end = next_segment(file, end)
        body, understood = file[start:end], True
        if marker == SOS:
            if not _read_frame(frame, tables, header):
                return 0
            mcus = header.mcus_across * header.mcus_down
            header.scan_at, header.file_length = end, len(file)
            header.mcus_per_segment = min(interval, mcus) if interval else mcus
            header.segments = divide_up(mcus, header.mcus_per_segment)
            # A block takes two bits, or one if progressive, so a short file claims little memory.
            fits = mcus * header.blocks_per_mcu <= (8 if kind == SOF2 else 4) * (len(file) - end)
            return kind if fits and (kind == SOF2 or _read_scan(body, frame, tables, header)) else 0
        if SOF0 <= marker <= SOF2:
            frame, kind, understood = body, marker, kind == 0
        elif marker == DQT:
            understood = _note_quant_tables(file, start, end, tables)
        elif marker == DHT:
            understood = note_huffman_tables(file, start, end, tables)
        elif marker == DRI:
            interval, understood = number_at(body, 0, 2, False), len(body) == 2
        elif marker == APP1 and header.orientation == 0 and number_at(body, 0, 6, False) == _EXIF:
            header.orientation = _orientation(body[6:])
        elif marker == APP14 and number_at(body, 0, 5, False) == _ADOBE:
            understood = number_at(body, 11, 1, False) == 1  # YCbCr
        else:
            understood = is_remark(marker)
        if not understood:
            return 0


def _read_part(
    part: int, parts: int, files: Array, offsets: Array, max_pixels: int, headers: Array
) -> None:
    tables = on_stack(TABLE_SLOTS, np.int32)
    for sample in share_of(len(headers), part, parts):
        header: JpegHeader = headers[sample]
        for slot in range(TABLE_SLOTS):
            tables[slot] = 0
        header.file_start = offsets[sample]
        kind = _read_header(files[offsets[sample] : offsets[sample + 1]], tables, header)
        if kind and header.width * header.height <= max_pixels:
            header.baseline, header.progressive = kind != SOF2, kind == SOF2


_read_parts = on_threads(_read_part)


@cpu_kernel
def read_headers(threads: int, files: Array, offsets: Array, max_pixels: int, out: Array) -> None:
    """Fills a zeroed table of headers."""
    _read_parts(threads, (files, offsets, max_pixels, out))


def not_ours(headers: Array) -> list[int]:
    """The samples that neither of our decoders can take."""
    samples: list[int] = (headers["baseline"] == headers["progressive"]).nonzero()[0].tolist()
    return samples
