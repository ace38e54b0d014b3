"""Moves rows of entry points between a batch and the memory file that keeps them."""

from numba import types

from headrace.kernels.language import Array, cpu_kernel, i64

# The GPU has a 16-bit entry for each slice of a scan. Zero is the guess of a first visit.
SLICES = 512
ROW_BYTES = 2 * SLICES
# What a decoder reports of an image, if it has anything to report.
DAMAGED, LEARNT = 1, 2

_TRANSFER = types.intp(types.intc, types.uintp, types.intp, types.int64)
_read_at, _write_at = (types.ExternalFunction(name, _TRANSFER) for name in ("pread", "pwrite"))


@cpu_kernel
def read_rows(descriptor: int, limit: int, indices: Array, rows: Array) -> None:
    """`rows` is bytes. What was never written, or lies past `limit`, is zero."""
    for at in range(len(rows)):
        rows[at] = 0
    for sample in range(len(indices)):
        if indices[sample] < limit:
            address = i64(rows.ctypes.data) + sample * ROW_BYTES
            _read_at(descriptor, address, ROW_BYTES, indices[sample] * ROW_BYTES)


@cpu_kernel
def write_rows(descriptor: int, limit: int, indices: Array, rows: Array, reports: Array) -> None:
    for sample in range(len(indices)):
        if reports[sample] == LEARNT and indices[sample] < limit:
            address = i64(rows.ctypes.data) + sample * ROW_BYTES
            _write_at(descriptor, address, ROW_BYTES, indices[sample] * ROW_BYTES)
