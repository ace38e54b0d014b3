"""Checks TFRecord records, and takes apart the `tf.train.Example` in each.

The bytes are untrusted. Each function is given where its message stops, reads nothing from there
on, and reports a place past it as damage.

A record is its length (8 bytes), that length's checksum (4), the data, and its checksum (4).
The data is nested protobuf fields: features (1) > entry (1) > name (1) and feature (2) > a list of
strings (1), floats (2) or integers (3) > values (1), which are packed or come one to a field.
"""

from headrace.kernels.crc import masked_crc
from headrace.kernels.language import (
    Array,
    Offset,
    Record,
    cpu_function,
    cpu_kernel,
    cpu_subroutine,
    i64,
    table_kernel,
)
from headrace.kernels.threads import on_threads, share_of

HEADER_BYTES, FOOTER_BYTES = 12, 4
GOOD, BAD_LENGTH, BAD_CHECKSUM, NOT_AN_EXAMPLE = range(4)
ABSENT, STRINGS, FLOATS, INTEGERS = range(4)
_VARINT, _FIXED_64, _SIZED, _FIXED_32 = 0, 1, 2, 5
_FIRST, _SECOND = 1 << 3 | _SIZED, 2 << 3 | _SIZED


class Found(Record):
    """A feature in a record. It spans its list's message, or for strings the last string."""

    kind: Offset
    count: Offset
    start: Offset
    stop: Offset


@cpu_function
def _little_endian(data: Array, at: int, size: int) -> int:
    value = i64(0)
    for byte in range(size):
        value |= i64(data[at + byte]) << 8 * byte
    return value


@cpu_subroutine
def _varint(data: Array, at: int, stop: int) -> tuple[int, int]:
    """The value and where it ends."""
    value = i64(0)
    for byte in range(min(stop - at, 10)):
        value |= (i64(data[at + byte]) & 127) << 7 * byte
        if data[at + byte] < 128:
            return value, at + byte + 1
    return value, stop + 1


@cpu_subroutine
def _field(data: Array, at: int, stop: int) -> tuple[int, int, int]:
    """Its tag, and where its content starts and ends. If it is damaged, the tag is 0."""
    tag, start = _varint(data, at, stop)
    value, end = _varint(data, start, stop)
    if tag & 7 == _SIZED:
        start, end = end, end + value if 0 <= value <= stop else stop + 1
    elif tag & 7 == _FIXED_32 or tag & 7 == _FIXED_64:
        end = start + (4 if tag & 7 == _FIXED_32 else 8)
    elif tag & 7 != _VARINT:
        end = stop + 1
    if end > stop or tag < 8:
        return i64(0), stop, stop + 1
    return tag, start, end


@cpu_function
def _holds_values(kind: int, tag: int) -> bool:
    single = _FIXED_32 if kind == FLOATS else _VARINT if kind == INTEGERS else _SIZED
    return tag in (_FIRST, 1 << 3 | single)


@cpu_subroutine
def _count_values(data: Array, at: int, stop: int, found: Found) -> bool:
    while at < stop:
        tag, start, at = _field(data, at, stop)
        if not _holds_values(found.kind, tag):
            continue
        if found.kind == STRINGS:
            found.count, found.start, found.stop = found.count + 1, start, at
        elif found.kind == FLOATS:
            found.count += (at - start) // 4
            start += (at - start) // 4 * 4
        while found.kind == INTEGERS and start < at:
            _, start = _varint(data, start, at)
            found.count += 1
        if found.kind != STRINGS and start != at:
            return False
    return at == stop


@cpu_subroutine
def _read_feature(data: Array, at: int, stop: int, found: Found) -> bool:
    found.kind = found.count = found.start = found.stop = 0
    while at < stop:
        tag, start, at = _field(data, at, stop)
        if tag & 7 == _SIZED and tag >> 3 <= INTEGERS:
            found.kind, found.count, found.start, found.stop = tag >> 3, 0, start, at
            if not _count_values(data, start, at, found):
                return False
    return at == stop


@cpu_function
def _same(data: Array, at: int, stop: int, names: Array, name: int, name_stop: int) -> bool:
    if stop - at != name_stop - name:
        return False
    while at < stop and data[at] == names[name]:
        at, name = at + 1, name + 1
    return at == stop


@cpu_subroutine
def _read_entry(data: Array, at: int, stop: int, names: Array, ends: Array, row: Array) -> bool:
    name = name_stop = feature = feature_stop = at
    while at < stop:
        tag, start, at = _field(data, at, stop)
        if tag == _FIRST:
            name, name_stop = start, at
        elif tag == _SECOND:
            feature, feature_stop = start, at
    for column in range(len(row)):
        if _same(data, name, name_stop, names, ends[column], ends[column + 1]):
            return at == stop and _read_feature(data, feature, feature_stop, row[column])
    return at == stop


@cpu_subroutine
def _read_example(data: Array, at: int, stop: int, names: Array, ends: Array, row: Array) -> bool:
    while at < stop:
        tag, entry, at = _field(data, at, stop)
        while tag == _FIRST and entry < at:
            inner, start, entry = _field(data, entry, at)
            if inner == 0:
                return False
            if inner == _FIRST and not _read_entry(data, start, entry, names, ends, row):
                return False
    return at == stop


@cpu_subroutine
def _checks_out(data: Array, at: int, stop: int) -> bool:
    """Whether the checksum of `data[at:stop]` follows it."""
    return masked_crc(data, at, stop) == _little_endian(data, stop, 4)


@table_kernel
def record_length(header: Array) -> int:
    """Negative if the header is damaged."""
    return _little_endian(header, 0, 8) if _checks_out(header, i64(0), i64(8)) else -1


def _find_some(
    part: int,
    parts: int,
    data: Array,
    offsets: Array,
    names: Array,
    ends: Array,
    found: Array,
    verdicts: Array,
) -> None:
    for record in share_of(len(verdicts), part, parts):
        at = offsets[record]
        start, stop = at + HEADER_BYTES, offsets[record + 1] - FOOTER_BYTES
        if _little_endian(data, at, 8) != stop - start or not _checks_out(data, at, at + 8):
            verdicts[record] = BAD_LENGTH
        elif not _checks_out(data, start, stop):
            verdicts[record] = BAD_CHECKSUM
        elif not _read_example(data, start, stop, names, ends, found[record]):
            verdicts[record] = NOT_AN_EXAMPLE
        else:
            verdicts[record] = GOOD


_find_all = on_threads(_find_some)


@cpu_kernel
def find_features(
    threads: int,
    data: Array,
    offsets: Array,
    names: Array,
    ends: Array,
    found: Array,
    verdicts: Array,
) -> None:
    """`found` starts as zeros, with a row for each record and a column for each of the `names`.

    No record is shorter than a header and a footer.
    """
    _find_all(threads, (data, offsets, names, ends, found, verdicts))


@table_kernel
def unpack_numbers(data: Array, found: Array, out: Array, offsets: Array) -> None:
    """Writes the bytes of each feature's `count` numbers from its offset in `out` on."""
    for record in range(len(found)):
        kind, at, stop = found[record].kind, found[record].start, found[record].stop
        to = offsets[record]
        while at < stop:
            tag, start, at = _field(data, at, stop)
            while _holds_values(kind, tag) and start < at:
                if kind == FLOATS:
                    value, start, size = _little_endian(data, start, 4), start + 4, 4
                else:
                    (value, start), size = _varint(data, start, at), 8
                for byte in range(size):
                    out[to + byte] = value >> 8 * byte & 255
                to += size
