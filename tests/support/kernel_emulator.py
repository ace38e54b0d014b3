"""Runs GPU kernels as plain Python, one greenlet to a thread, with every access checked."""

import ctypes
import functools
import struct
import threading
from types import SimpleNamespace

import numpy as np
from greenlet import getcurrent, greenlet

from headrace.kernels import language
from headrace.kernels.cuda_source import WORD, translate
from headrace.memory.gpu import Pointer

WARP = 32
# Shared memory starts with this in every byte, so that a read before a write shows.
POISON = 0x5A
_one_launch = threading.Lock()


class CheckedArray:
    def __init__(self, array):
        self._array, self._size = array, len(array)
        self._wrap = _wrapper(array.dtype) if array.dtype.kind in "iu" else float

    def _check(self, index):
        if not 0 <= index < self._size:
            raise IndexError(f"a kernel touched element {index} of {self._size}")
        return index

    def __getitem__(self, index):
        return self._array.item(self._check(index))

    def __setitem__(self, index, value):
        self._array[self._check(index)] = self._wrap(value)


def _wrapper(dtype):
    low, span = int(np.iinfo(dtype).min), 1 << 8 * np.dtype(dtype).itemsize
    return lambda value: (int(value) - low) % span + low


class _Cuda:
    """Stands in for the compiler's `cuda` module."""

    libdevice = SimpleNamespace(
        hiloint2double=lambda high, low: struct.unpack("d", struct.pack("ii", low, high))[0]
    )

    def __init__(self):
        self.atomic = SimpleNamespace(add=lambda array, at, n: array.__setitem__(at, array[at] + n))
        self.shared = SimpleNamespace(array=self._shared_array)

    @property
    def threadIdx(self):
        return getcurrent().index

    def _shared_array(self, size, dtype):
        thread = getcurrent()
        thread.arrays += 1
        if thread.arrays > len(self.arrays):
            memory = np.full(size * np.dtype(dtype).itemsize, POISON, np.uint8)
            self.arrays.append(CheckedArray(memory.view(dtype)))
        return self.arrays[thread.arrays - 1]

    def syncthreads_or(self, value=0):
        return int(any(getcurrent().parent.switch(("block", value))))

    syncthreads = syncthreads_or

    def ballot_sync(self, mask, value=0):
        votes = getcurrent().parent.switch(("warp", value))
        return sum(bool(vote) << lane for lane, vote in enumerate(votes))

    syncwarp = ballot_sync

    @staticmethod
    def selp(condition, one, other):
        return one if condition else other

    @staticmethod
    def popc(value):
        return value.bit_count()


_cuda = _Cuda()
_BINDINGS = {
    "cuda": _cuda,
    "f32": np.float32,
    "f64": float,
    "small": _wrapper(np.int32),
    **{name: _wrapper(getattr(language, name)) for name in ("i32", "u32", "i64", "u64")},
}


@functools.cache
def _translated(function):
    return translate(function, _BINDINGS, _translated)


def host_bytes(address, nbytes):
    return np.frombuffer((ctypes.c_char * nbytes).from_address(address), np.uint8)


def _argument(value):
    if not isinstance(value, Pointer):
        return value
    dtype = WORD if value.dtype.names else value.dtype
    whole = value.nbytes - value.nbytes % dtype.itemsize
    assert value.address % dtype.itemsize == 0
    return CheckedArray(host_bytes(value.address, whole).view(dtype))


def _run_warp(threads, reply):
    """Runs a warp to its next block-wide barrier. Returns its votes there, or None if it ended."""
    while True:
        stops = [thread.switch(reply) for thread in threads]
        kinds = {stop and stop[0] for stop in stops}
        assert len(kinds) == 1, f"the threads of a warp stopped at different places: {kinds}"
        if kinds == {None}:
            return None
        reply = [vote for _, vote in stops]
        if kinds == {"block"}:
            return reply


def launch(kernel, grid, thread_count, arguments):
    body, values = _translated(kernel), [*map(_argument, arguments)]
    with _one_launch:
        _cuda.gridDim = SimpleNamespace(x=grid[0], y=grid[1])
        for x, y in np.ndindex(grid):
            _cuda.blockIdx, _cuda.arrays = SimpleNamespace(x=x, y=y), []
            threads = [greenlet(lambda _: body(*values)) for _ in range(thread_count)]
            for index, thread in enumerate(threads):
                thread.index, thread.arrays = SimpleNamespace(x=index), 0
            # The last warp goes first, so that a missing barrier shows.
            warps = [threads[at : at + WARP] for at in range(0, thread_count, WARP)][::-1]
            reply = None
            while any(votes := [_run_warp(warp, reply) for warp in warps]):
                assert all(votes), "some warps ended while others wait at a barrier"
                reply = [vote for warp in votes for vote in warp]
