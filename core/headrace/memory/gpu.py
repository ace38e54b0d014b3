"""The only module that calls CUDA, which it does through CuPy. Streams are plain handles here."""

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace.kernels.cuda_compiler import Target, binary_for, compile_ahead
from headrace.kernels.cuda_source import WORD

_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")  # Linux, and Linux under Windows
_OUT_OF_MEMORY = 2
_RELAXED_CAPTURE = 2
_ALREADY_SELECTED = contextlib.nullcontext()
_compiling = threading.Lock()


class NoGpuError(RuntimeError):
    """No GPU is usable; the message says why."""


class Pointer(NamedTuple):
    """A kernel's argument: `nbytes` of device memory, read as `dtype`."""

    address: int
    nbytes: int
    dtype: np.dtype[Any]


# What each of a kernel's arguments points to; None for an integer.
Types: TypeAlias = Sequence[np.dtype[Any] | None]


def _names_of(types: Types) -> tuple[str, ...]:
    return tuple("index" if t is None else (WORD if t.names else t).name for t in types)


@functools.cache
def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise NoGpuError(
            f"CuPy cannot be imported; install Headrace's cuda12 or cuda13 extra ({error})"
        ) from error
    return cupy


def find_gpu(device_id: int | None = None) -> "Gpu":
    """The given device, or the current one. Where there is plainly none, CUDA is left alone."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        raise NoGpuError("CUDA_VISIBLE_DEVICES hides every GPU")
    if not any(map(os.path.exists, _DRIVER_FILES)):
        raise NoGpuError("no NVIDIA driver is loaded")
    runtime = _cupy().cuda.runtime
    try:
        count, current = runtime.getDeviceCount(), runtime.getDevice()
    except runtime.CUDARuntimeError as error:
        raise NoGpuError(f"CUDA does not start ({error})") from error
    if device_id is not None and not 0 <= device_id < count:
        raise ValueError(f"device_id={device_id}, but the visible GPUs are 0 to {count - 1}")
    return _gpu(current if device_id is None else device_id)


class Gpu:
    def __init__(self, index: int) -> None:
        self.index, self.process = index, os.getpid()
        self.xp = _cupy()
        self._cuda, self._runtime = self.xp.cuda, self.xp.cuda.runtime
        self._driver = ctypes.CDLL("libcuda.so.1")
        self.memory: int = self._runtime.getDeviceProperties(index)["totalGlobalMem"]
        major = self._runtime.runtimeGetVersion() // 1000
        self._target = Target(self._cuda.Device(index).compute_capability, str(major))
        self._kernels: dict[tuple[Any, ...], Any] = {}
        self._streams: dict[int, Any] = {}
        self._spare_streams: list[int] = []
        # For allocators that pool memory by stream. Nothing is ever queued on it.
        self.idle_stream = self.borrow_stream()

    def _selected(self) -> Any:
        if self._runtime.getDevice() == self.index:
            return _ALREADY_SELECTED
        return self._cuda.Device(self.index)

    def enter_thread(self) -> None:
        """Prepares one of our own threads, so that it does not spoil a user's graph capture."""
        self._runtime.setDevice(self.index)
        mode = ctypes.c_int(_RELAXED_CAPTURE)
        self._driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))

    def borrow_stream(self) -> int:
        """Our streams are reused and never destroyed, since frameworks remember their handles."""
        with contextlib.suppress(IndexError):
            return self._spare_streams.pop()
        with self._selected():
            stream = self._cuda.Stream(non_blocking=True)
        self._streams[stream.ptr] = stream
        return int(stream.ptr)

    def return_stream(self, stream: int) -> None:
        self._spare_streams.append(stream)

    @contextlib.contextmanager
    def on_stream(self, stream: int) -> Any:
        """Makes `stream` the one that `xp` and `launch` use."""
        own = self._streams.get(stream)
        with self._selected(), own or self._cuda.Stream.from_external(_StreamHandle(stream)):
            yield

    def current_stream(self) -> Any:
        return self._cuda.get_current_stream(self.index)

    def record(self, stream: int, timed: bool = False) -> Any:
        """An event with `done` and `synchronize()`. Waiting for it takes no CPU time."""
        with self._selected():
            event = self._cuda.Event(block=True, disable_timing=not timed)
            self._runtime.eventRecord(event.ptr, stream)
        return event

    def seconds_between(self, first: Any, second: Any) -> float:
        return float(self._cuda.get_elapsed_time(first, second)) / 1e3

    def begin_range(self, name: str) -> None:
        """Names what this thread does until `end_range`, for GPU profilers."""
        self._cuda.nvtx.RangePush(name)

    def end_range(self) -> None:
        self._cuda.nvtx.RangePop()

    def wait(self, stream: int, event: Any) -> None:
        with self._selected():
            self._runtime.streamWaitEvent(stream, event.ptr, 0)

    def synchronize(self) -> None:
        with self._selected():
            self._runtime.deviceSynchronize()

    def allocate(self, nbytes: int, pinned: bool) -> tuple[int, object]:
        """An address, and an object whose death frees it."""
        try:
            with self._selected():
                if pinned:
                    memory = self._cuda.PinnedMemory(nbytes, self._runtime.hostAllocPortable)
                else:
                    memory = self._cuda.Memory(nbytes)
        except self._runtime.CUDARuntimeError as error:
            if error.status == _OUT_OF_MEMORY:
                raise MemoryError from error
            raise
        return memory.ptr, memory

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        with self._selected():
            self._runtime.memcpyAsync(target, source, nbytes, self._runtime.memcpyDefault, stream)

    def clear(self, address: int, nbytes: int, stream: int) -> None:
        self._runtime.memsetAsync(address, 0, nbytes, stream)

    def array(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: Any) -> Any:
        """A CuPy array over existing memory, which keeps `owner` alive."""
        memory = self._cuda.UnownedMemory(address, owner.nbytes, owner, self.index)
        return self.xp.ndarray(shape, dtype, self._cuda.MemoryPointer(memory, 0))

    def launch(
        self,
        kernel: Callable[..., None],
        grid: tuple[int, int],
        threads: int,
        arguments: Sequence[Pointer | int],
    ) -> None:
        key = (kernel, *[a.dtype for a in arguments if isinstance(a, Pointer)])
        if key not in self._kernels:
            with _compiling:
                self._kernels[key] = self._kernels.get(key) or self._load(kernel, arguments)
        values = tuple([a.address if isinstance(a, Pointer) else a for a in arguments])
        self._kernels[key](grid, (threads,), values)

    def expect(self, kernel: Callable[..., None], types: Types) -> None:
        """Says what will be launched, so that compiling can start now."""
        key = (kernel, *[dtype for dtype in types if dtype is not None])
        if key not in self._kernels and _compiling.acquire(blocking=False):
            try:
                compile_ahead(kernel, _names_of(types), self._target)
            finally:
                _compiling.release()

    def _load(self, kernel: Callable[..., None], arguments: Sequence[Pointer | int]) -> Any:
        types = [a.dtype if isinstance(a, Pointer) else None for a in arguments]
        binary = binary_for(kernel, _names_of(types), self._target)
        module = self._cuda.Module()
        module.load(binary.cubin)
        return module.get_function(binary.entry_point)


class _StreamHandle(NamedTuple):
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


_gpu = functools.cache(Gpu)
