"""Takes in other libraries' arrays: through DLPack, the CUDA array interface, or as NumPy's."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.kernels.files import copy_ranges
from headrace.memory import gpu as cuda
from headrace.memory.batch import Batch, Table, new_batch, same_shapes
from headrace.memory.gpu import Gpu
from headrace.memory.order import HOST, LEGACY_STREAM, AccessOrder, current_order, on_stream
from headrace.memory.pools import Pool, host_span, pool_on
from headrace.memory.scratchpad import Scratchpad
from headrace.memory.span import Lease, MemoryKind, Span, StreamLease, copy
from headrace.types import to_numpy_type

DL_CPU, DL_CUDA, _DL_PINNED, _DL_MANAGED = 1, 2, 3, 13
# Where the device lies in the structure behind each kind of capsule.
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}
_BYTES_PER_THREAD, _MOST_THREADS = 2 << 20, 6

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Capsule:
    """Gives a bare capsule the two methods that importers look for."""

    def __init__(self, capsule: object) -> None:
        name = _capsule_name(capsule)
        if name not in _DEVICE_OFFSETS:
            used = name and name.startswith(b"used_")
            raise ValueError(
                "this DLPack capsule has already been consumed; make a new one for each use"
                if used
                else f"a capsule named {name!r} is not a DLPack capsule"
            )
        device = (ctypes.c_int32 * 2).from_address(
            _capsule_pointer(capsule, name) + _DEVICE_OFFSETS[name]
        )
        self._capsule, self._device = capsule, (device[0], device[1])

    def __dlpack__(self, **_: object) -> object:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device


class Foreign(NamedTuple):
    """A NumPy or CuPy view of someone's array, which work in `order` may read."""

    array: Any
    order: AccessOrder
    # Whether the producer's later writes are known to follow `order` too.
    traced: bool = True

    def span(self) -> Span:
        array, gpu = self.array, self.order.gpu
        if not array.flags.c_contiguous:
            raise ValueError(
                f"an array of shape {array.shape} with strides {array.strides} (in bytes) is not "
                "contiguous, so it cannot be shared; make it contiguous or let it be copied"
            )
        if gpu:
            pool_on(MemoryKind.DEVICE, gpu)  # starts the janitor, which this lease may need
            address = array.__cuda_array_interface__["data"][0]
            return Span(address, array.nbytes, gpu, StreamLease(array, gpu))
        return Span(array.ctypes.data, array.nbytes, None, Lease(array), not array.flags.writeable)


def view(data: Any, stream: Any = None) -> Foreign:
    """`stream` is the one on which device data was produced, if the data cannot say so itself."""
    if isinstance(data, np.ndarray):
        return _on_host(data)
    if isinstance(data, Foreign):
        return data
    if type(data).__name__ == "PyCapsule":
        data = _Capsule(data)
    if hasattr(data, "__dlpack_device__"):
        kind, index = data.__dlpack_device__()
        if kind in (DL_CPU, _DL_PINNED):
            return _on_host(np.from_dlpack(data))
        if kind not in (DL_CUDA, _DL_MANAGED):
            raise ValueError(f"DLPack device type {int(kind)} is neither the CPU nor a CUDA GPU")
        gpu = cuda.find_gpu(index)
        order, traced = _producer_order(gpu, data, stream)
        with gpu.on_stream(order.stream):  # the producer is asked to make this stream wait
            return _checked(Foreign(gpu.xp.from_dlpack(data), order, traced))
    interface = getattr(data, "__cuda_array_interface__", None)
    if interface is None:
        return _on_host(np.asarray(data))
    gpu = cuda.find_gpu()
    order, traced = _producer_order(
        gpu, data, interface.get("stream") if stream is None else stream
    )
    if interface.get("stream"):
        order.wait(on_stream(gpu, interface["stream"]))
    # Without its stream, CuPy does not block the host.
    array = gpu.xp.asarray(_Interface(data, {**interface, "stream": None}))
    return _checked(Foreign(array, _on_device_of(array, order), traced))


class _Interface:
    def __init__(self, owner: object, interface: dict[str, Any]) -> None:
        self.owner, self.__cuda_array_interface__ = owner, interface


def _on_device_of(array: Any, order: AccessOrder) -> AccessOrder:
    if order.gpu and array.size and array.device.id != order.gpu.index:
        raise ValueError(
            f"the array is on GPU {array.device.id}, but the current one is {order.gpu.index}"
        )
    return order


def _on_host(array: Any) -> Foreign:
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    return _checked(Foreign(array, HOST))


_check_type = functools.cache(to_numpy_type)


def _checked(foreign: Foreign) -> Foreign:
    _check_type(foreign.array.dtype)
    return foreign


def _producer_order(gpu: Gpu, data: Any, stream: Any) -> tuple[AccessOrder, bool]:
    if stream is not None:
        return on_stream(gpu, stream), True
    frameworks = (kind.__module__.partition(".")[0] for kind in type(data).__mro__)
    known = next(filter(None, (current_order(gpu, framework) for framework in frameworks)), None)
    return known or on_stream(gpu, LEGACY_STREAM), known is not None


def view_batch(data: Any, stream: Any = None) -> Foreign | list[Foreign]:
    """One array whose first axis is the samples, or a list of samples."""
    if hasattr(data, "is_dense_tensor") and not data.is_dense_tensor():
        data = list(data)
    if not isinstance(data, list | tuple):
        whole = view(data, stream)
        if whole.array.ndim == 0:
            raise ValueError("a batch needs a first axis for its samples, but this is a scalar")
        return whole
    alike = {*map(type, data)} == {np.ndarray} and len({(a.dtype, a.ndim) for a in data}) == 1
    if alike and view(data[0]).array is data[0]:  # what holds for one then holds for all
        return [Foreign(array, HOST) for array in data]
    samples = [view(sample, stream) for sample in data]
    if not samples:
        raise ValueError("a batch needs at least one sample")
    kind = _kind_of(samples[0])
    for index, sample in enumerate(samples):
        if _kind_of(sample) != kind:
            raise ValueError(
                f"sample {index} is {_describe(sample)}, but sample 0 is {_describe(samples[0])}"
            )
    return samples


def _kind_of(sample: Foreign) -> tuple[Any, ...]:
    return sample.array.dtype, sample.array.ndim, sample.order.gpu


def _describe(sample: Foreign) -> str:
    dtype, ndim, gpu = _kind_of(sample)
    return f"{dtype} with {ndim} dimensions on {f'GPU {gpu.index}' if gpu else 'the CPU'}"


def shapes_of(samples: Sequence[Foreign]) -> Table:
    return np.array([sample.array.shape for sample in samples], np.int64)


def shared_batch(whole: Foreign, layout: str = "") -> Batch:
    array, span = whole.array, whole.span()
    batch = new_batch(lambda _: span, same_shapes(len(array), array.shape[1:]), array.dtype, layout)
    batch.ready = whole.order.mark()
    return batch


def copied_batch(
    data: Foreign | Sequence[Foreign],
    allocate: Callable[[Table, np.dtype[Any]], Batch],
    order: AccessOrder,
) -> Batch:
    """Copies into a batch from `allocate`. `order` is a stream if either side is on a GPU.

    When this returns, the producer may overwrite its arrays.
    """
    if isinstance(data, Foreign):
        parts, shapes = [data], same_shapes(len(data.array), data.array.shape[1:])
    else:
        parts, shapes = list(data), shapes_of(data)
    batch = allocate(shapes, parts[0].array.dtype)
    arrays = [part.array for part in parts]
    for producer in {part.order for part in parts if part.order.gpu}:
        order.wait(producer)
    if order.gpu is None or not (parts[0].order.gpu or batch.span.gpu):
        _pack_on_host(arrays, batch)
        return batch
    with Scratchpad(order) as scratch, order.gpu.on_stream(order.stream):
        on_device = parts[0].order.gpu is not None
        direct = on_device and batch.span.gpu is not None
        kind = MemoryKind.DEVICE if on_device else MemoryKind.PINNED
        packed = batch.span if direct else scratch.allocate(kind, batch.span.nbytes)
        _pack(order.gpu.xp if on_device else np, arrays, packed.array(batch.dtype))
        if not direct:
            copy(batch.span, packed, order)
    batch.ready = order.mark()
    batch.span.lease.used_on(order)
    for producer in {part.order if part.traced else HOST for part in parts if part.order.gpu}:
        producer.wait_for(batch.ready)
    return batch


def lease_for(pool: Pool, order: AccessOrder) -> Callable[[int], Span]:
    if pool.kind is MemoryKind.HOST:
        return host_span
    return functools.partial(pool.lease, order=order if pool.device else HOST)


def pooled_copy(data: Foreign | Sequence[Foreign], pool: Pool, order: AccessOrder) -> Batch:
    return copied_batch(data, functools.partial(new_batch, lease_for(pool, order)), order)


def _pack_on_host(arrays: Sequence[Any], batch: Batch) -> None:
    """NumPy would give up the GIL for each array. Where memory is pinned, cores are idle."""
    threads = min(batch.span.nbytes // _BYTES_PER_THREAD, _MOST_THREADS, len(arrays))
    if threads < 2 or not all(a.flags.c_contiguous and a.dtype == batch.dtype for a in arrays):
        _pack(np, arrays, batch.flat())
        return
    sources = np.array([array.ctypes.data for array in arrays])
    ends, pinned = batch.offsets * batch.dtype.itemsize, isinstance(batch.span.lease, StreamLease)
    copy_ranges(threads if pinned else 1, sources, np.diff(ends), batch.span.address + ends[:-1])


def _pack(xp: Any, arrays: Sequence[Any], flat: Any) -> None:
    if xp is np and len(arrays) > 1:
        np.concatenate(arrays, axis=None, out=flat)
        return
    at = 0
    for array in arrays:
        xp.copyto(flat[at : at + array.size].reshape(array.shape), array)
        at += array.size
