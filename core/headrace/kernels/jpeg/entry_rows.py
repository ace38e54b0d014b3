"""Moves rows of entry points between a batch and the memory file that keeps them."""

from numba import types

from headrace.kernels.language import Array, cpu_kernel, i64
from headrace.kernels.threads import on_threads, share_of

# The GPU has a 16-bit entry for each slice of a scan. Zero is the guess of a first visit.
SLICES = 512
ROW_BYTES = 2 * SLICES
# What a decoder reports of an image, if it has anything to report.
DAMAGED, LEARNT = 1, 2

_TRANSFER = types.intp(types.intc, types.uintp, types.intp, types.int64)
_read_at, _write_at = (types.ExternalFunction(name, _TRANSFER) for name in ("pread", "pwrite"))


def _read_part(
    part: int, parts: int, descriptor: int, limit: int, indices: Array, rows: Array
) -> None:
    for sample in share_of(len(indices), part, parts):
        row = rows[sample * ROW_BYTES :]
        for at in range(ROW_BYTES):
            row[at] = 0
        if indices[sample] < limit:
            _read_at(descriptor, row.ctypes.data, ROW_BYTES, indices[sample] * ROW_BYTES)


_read_parts = on_threads(_read_part)


@cpu_kernel
def read_rows(threads: int, descriptor: int, limit: int, indices: Array, rows: Array) -> None:
    """`rows` is bytes. What was never written, or lies past `limit`, is zero."""
    _read_parts(threads, (descriptor, limit, indices, rows))


@cpu_kernel
def write_rows(descriptor: int, limit: int, indices: Array, rows: Array, reports: Array) -> None:
    for sample in range(len(indices)):
        if reports[sample] == LEARNT and indices[sample] < limit:
            address = i64(rows.ctypes.data) + sample * ROW_BYTES
            _write_at(descriptor, address, ROW_BYTES, indices[sample] * ROW_BYTES)
