"""Moves a batch of bytes through the C library, so that the GIL stays released throughout.

A file is named by a folder, and by where the rest of its path starts in `names`. That rest is
closed by a zero byte. A file that cannot be opened has the descriptor -1, on which all calls fail.
"""

import os

import numpy as np
from numba import types

from headrace.kernels.language import Array, cpu_kernel, cpu_subroutine, i64
from headrace.kernels.simd import on_stack
from headrace.kernels.threads import on_threads, share_of

UNKNOWN_SIZE, UNREADABLE = -1, -2
# Without O_NONBLOCK, opening a named pipe would wait for a writer.
OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK
_PATH_MAX = 4096

_open = types.ExternalFunction("open", types.intc(types.uintp, types.intc))
_close = types.ExternalFunction("close", types.intc(types.intc))
_seek = types.ExternalFunction("lseek", types.int64(types.intc, types.int64, types.intc))
_read_at = types.ExternalFunction(
    "pread", types.intp(types.intc, types.uintp, types.intp, types.int64)
)
_set_times = types.ExternalFunction("futimens", types.intc(types.intc, types.uintp))
_move = types.ExternalFunction("memmove", types.uintp(types.uintp, types.uintp, types.intp))


@cpu_subroutine
def _open_named(folder: Array, names: Array, start: int) -> int:
    path = on_stack(_PATH_MAX, np.uint8)
    for at in range(_PATH_MAX):
        path[at] = folder[at] if at < len(folder) else names[start + at - len(folder)]
        if path[at] == 0:
            return i64(_open(path.ctypes.data, OPEN_FLAGS))
    return -1


@cpu_subroutine
def _size_of(descriptor: int) -> int:
    size = i64(_seek(descriptor, 0, os.SEEK_END))
    return size if size >= 0 else UNREADABLE


@cpu_subroutine
def _read_all(descriptor: int, address: int, size: int, start: int) -> bool:
    done = 0
    while done < size:
        count = _read_at(descriptor, address + done, size - done, start + done)
        if count <= 0:
            return False
        done += count
    return True


def _read_part(
    part: int,
    parts: int,
    folder: Array,
    names: Array,
    name_starts: Array,
    expected: Array,
    address: int,
    offsets: Array,
    found: Array,
) -> None:
    probe = on_stack(1, np.uint8)
    for file in share_of(len(found), part, parts):
        descriptor = _open_named(folder, names, name_starts[file])
        size = _size_of(descriptor)
        if size == expected[file]:
            readable = _read_all(descriptor, address + offsets[file], size, i64(0))
        else:  # a folder has an end too, but it cannot be read
            readable = _read_at(descriptor, probe.ctypes.data, 1, 0) >= 0
        found[file] = size if readable else UNREADABLE
        _close(descriptor)


_read_parts = on_threads(_read_part)


@cpu_kernel
def read_files(
    threads: int,
    folder: Array,
    names: Array,
    name_starts: Array,
    expected: Array,
    address: int,
    offsets: Array,
    found: Array,
) -> None:
    """Writes each file's size to `found`. Reads to `address + offset` those of expected size."""
    _read_parts(threads, (folder, names, name_starts, expected, address, offsets, found))


def _read_some_ranges(
    part: int, parts: int, folder: Array, names: Array, ranges: Array, found: Array, touch: bool
) -> None:
    name_starts, starts, sizes, addresses = ranges
    descriptor, size, name = i64(-1), i64(UNREADABLE), i64(-1)
    for own in share_of(len(found), part, parts):
        if name_starts[own] != name:
            _close(descriptor)
            name = name_starts[own]
            descriptor = _open_named(folder, names, name)
            size = _size_of(descriptor)
            if touch:
                _set_times(descriptor, 0)
        count = min(sizes[own], size - starts[own])
        readable = _read_all(descriptor, addresses[own], count, starts[own])
        found[own] = size if readable else UNREADABLE
    _close(descriptor)


_read_all_ranges = on_threads(_read_some_ranges)


@cpu_kernel
def read_ranges(
    threads: int, folder: Array, names: Array, ranges: Array, found: Array, touch: bool
) -> None:
    """Reads what exists of each range, and writes the size of its file to `found`.

    `ranges` has four arrays: where each name starts, where the range does, its size, and the
    address that it goes to. With `touch`, the files' times of modification become now.
    """
    _read_all_ranges(threads, (folder, names, ranges, found, touch))


def _copy_part(part: int, parts: int, sources: Array, sizes: Array, targets: Array) -> None:
    for own in share_of(len(sizes), part, parts):
        _move(targets[own], sources[own], sizes[own])


_copy_parts = on_threads(_copy_part)


@cpu_kernel
def copy_ranges(threads: int, sources: Array, sizes: Array, targets: Array) -> None:
    """From and to addresses."""
    _copy_parts(threads, (sources, sizes, targets))
