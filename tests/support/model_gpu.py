"""A model of a GPU, its streams and its events, which takes the place of `headrace.memory.gpu.Gpu`.

Streams are as late as CUDA allows: queued work runs only when something waits for it. So a missing
wait gives wrong data every time, and not now and then.
"""

import collections
import contextlib
import itertools
import os
import threading
from types import SimpleNamespace

import numpy as np

from support import kernel_emulator
from support.kernel_emulator import POISON, host_bytes

LEGACY = 1


class Stream:
    def __init__(self, gpu, handle):
        self._gpu, self.ptr, self.queue = gpu, handle, collections.deque()
        gpu.streams[handle] = self

    def __cuda_stream__(self):
        return 0, self.ptr

    def enqueue(self, work):
        with self._gpu.lock:
            self.queue.append(work)

    def synchronize(self, until=None):
        with self._gpu.lock:
            while self.queue and not (until and until.done):
                self.queue.popleft()()

    def destroy(self):
        """As in CUDA, its queued work still happens, but its handle must never be used again."""
        self._gpu.destroyed.append(self._gpu.streams.pop(self.ptr))


class Event:
    def __init__(self, gpu, stream):
        self._gpu, self.stream, self.done = gpu, stream, not stream.queue
        if not self.done:
            stream.enqueue(lambda: setattr(self, "done", True))

    def synchronize(self):
        self._gpu.host_waits[threading.current_thread().name] += 1
        self.stream.synchronize(until=self)


class DeviceArray(np.ndarray):
    device = SimpleNamespace(id=0)

    @property
    def __cuda_array_interface__(self):
        return self.__array_interface__

    def __dlpack__(self, *, stream=None, **options):
        return np.ndarray.__dlpack__(self, **options)


class _ArrayModule:
    """NumPy in CuPy's place. Its work is done at once, after all that the current stream holds."""

    def __init__(self, gpu):
        self._gpu = gpu

    def __getattr__(self, name):
        self._gpu.current_stream().synchronize()
        return getattr(np, name)

    def asarray(self, data):
        holder = SimpleNamespace(data=data, __array_interface__=data.__cuda_array_interface__)
        return np.asarray(holder).view(DeviceArray)

    def from_dlpack(self, data):
        return import_capsule(data.__dlpack__(stream=self._gpu.current_stream().ptr))


def import_capsule(capsule):
    holder = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (1, 0))
    return np.from_dlpack(holder).view(DeviceArray)


class ModelGpu:
    index, memory = 0, 1 << 30

    def __init__(self):
        self.process, self.lock, self.xp = os.getpid(), threading.RLock(), _ArrayModule(self)
        self.streams, self.destroyed = {}, []
        self.host_waits, self.ranges = collections.Counter(), collections.Counter()
        # (whether the host side was pinned, bytes) of each copy from the host.
        self.uploads = []
        self.allocations, self.memory_limit = 0, None
        self._pinned, self._device = {}, {}
        self._handles, self._idle, self._local = itertools.count(100), [], threading.local()
        Stream(self, LEGACY)
        self.idle_stream = self.new_stream().ptr

    def new_stream(self):
        return Stream(self, next(self._handles))

    def enter_thread(self):
        pass

    def borrow_stream(self):
        with self.lock:
            return self._idle.pop() if self._idle else self.new_stream().ptr

    def return_stream(self, stream):
        self._idle.append(stream)

    @contextlib.contextmanager
    def on_stream(self, stream):
        before, self._local.stream = getattr(self._local, "stream", None), self.streams[stream]
        try:
            yield
        finally:
            self._local.stream = before

    def current_stream(self):
        return getattr(self._local, "stream", None) or self.streams[LEGACY]

    def record(self, stream, timed=False):
        with self.lock:
            return Event(self, self.streams[stream])

    def seconds_between(self, first, second):
        assert first.done
        assert second.done
        return 1e-6

    def begin_range(self, name):
        self.ranges[name] += 1

    def end_range(self):
        pass

    def wait(self, stream, event):
        self.streams[stream].enqueue(lambda: event.stream.synchronize(until=event))

    def synchronize(self):
        self.host_waits[threading.current_thread().name] += 1
        for stream in [*self.streams.values(), *self.destroyed]:
            stream.synchronize()

    def allocate(self, nbytes, pinned):
        ranges = self._pinned if pinned else self._device
        if not pinned and self.memory_limit and sum(ranges.values()) + nbytes > self.memory_limit:
            raise MemoryError
        self.allocations += 1
        memory = _Memory(nbytes, ranges)
        return memory.address, memory

    def copy(self, target, source, nbytes, stream):
        if nbytes and not _within(self._device, source):
            self.uploads.append((_within(self._pinned, source), nbytes))
        self.streams[stream].enqueue(
            lambda: np.copyto(host_bytes(target, nbytes), host_bytes(source, nbytes))
        )

    def clear(self, address, nbytes, stream):
        self.streams[stream].enqueue(lambda: host_bytes(address, nbytes).fill(0))

    def array(self, address, shape, dtype, owner):
        if threading.current_thread().name.startswith("headrace-lane"):
            self.current_stream().synchronize()  # an operator is about to compute with it
        interface = {"version": 3, "shape": shape, "typestr": dtype.str, "data": (address, False)}
        return self.xp.asarray(SimpleNamespace(owner=owner, __cuda_array_interface__=interface))

    def expect(self, kernel, types):
        pass

    def launch(self, kernel, grid, threads, arguments):
        self.current_stream().enqueue(
            lambda: kernel_emulator.launch(kernel, grid, threads, arguments)
        )


class _Memory:
    def __init__(self, nbytes, ranges):
        self._bytes, self._ranges = np.full(nbytes + 256, POISON, np.uint8), ranges
        self.address = self._bytes.ctypes.data + -self._bytes.ctypes.data % 256
        ranges[self.address] = nbytes

    def __del__(self):
        del self._ranges[self.address]


def _within(ranges, address):
    return any(start <= address < start + size for start, size in list(ranges.items()))
