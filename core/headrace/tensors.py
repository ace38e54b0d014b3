"""Batches and their samples, as pipelines deliver them and as other libraries take them."""

import dataclasses
import operator
from collections.abc import Iterator
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from headrace.memory import export, foreign
from headrace.memory.batch import Batch
from headrace.memory.export import Dense
from headrace.memory.order import HOST, on_stream
from headrace.memory.pools import pool_on
from headrace.memory.span import MemoryKind, Span
from headrace.types import DALIDataType, to_dali_type

__all__ = ["TensorCPU", "TensorGPU", "TensorList", "TensorListCPU", "TensorListGPU"]


class _Data:
    """What tensors and batches share: both can be handed over as one dense array."""

    _on_gpu: ClassVar[bool]
    _layout: str
    # Whether a stream has been told to wait for the values.
    _ordered = False

    def _memory(self) -> Dense:
        """All the values, whatever their shape."""
        raise NotImplementedError

    def _dense(self) -> Dense:
        return self._memory()

    def _check(self, span: Span, ndim: int) -> None:
        if (span.gpu is not None) != self._on_gpu:
            where = "a GPU" if span.gpu else "the CPU"
            raise ValueError(f"{type(self).__name__} cannot share data that is on {where}")
        if self._layout and len(self._layout) != ndim:
            raise ValueError(f"the layout {self._layout!r} does not fit {ndim} dimensions")

    def layout(self) -> str:
        return self._layout

    @property
    def dtype(self) -> DALIDataType:
        return to_dali_type(self._memory().dtype)

    def device_id(self) -> int | None:
        gpu = self._memory().span.gpu
        return gpu.index if gpu else None

    @property
    def owner(self) -> object:
        """What holds the memory: for `Pipeline.iterate(allocator)`, what the allocator returned."""
        return self._memory().span.lease.holder

    def order_on(self, cuda_stream: Any) -> None:
        """Makes the stream wait for the values, and keeps the memory until the stream is done."""
        memory = self._memory()
        if memory.span.gpu:
            memory.use_on(on_stream(memory.span.gpu, cuda_stream))
            self._ordered = True

    def data_ptr(self) -> int:
        """The address of the values. Blocks until they are there, unless a stream waits already."""
        memory = self._memory()
        if not self._ordered:
            memory.use_on(None if memory.span.gpu else HOST)
        return memory.span.address

    def copy_to_external(
        self, ptr: Any, cuda_stream: Any = None, non_blocking: bool = False
    ) -> None:
        """Copies the values to a contiguous array, or to an address on the same device."""
        export.copy_out(self._memory(), ptr, cuda_stream, non_blocking)

    def __dlpack_device__(self) -> tuple[int, int]:
        return export.dlpack_device(self._memory().span.gpu)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return export.to_dlpack(self._dense(), stream, max_version, dl_device, copy)


class _OnCpu(_Data):
    _on_gpu = False

    def as_cpu(self) -> Self:
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self._dense().on_host().array(), dtype, copy=copy)


class _OnGpu(_Data):
    _on_gpu = True

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return export.cuda_array_interface(self._dense())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        raise TypeError(f"a {type(self).__name__} is on the GPU; call as_cpu() first")


class _Tensor(_Data):
    def __init__(self, data: Any, layout: str | None = None, *, stream: Any = None) -> None:
        """Shares a contiguous array. `stream` is the one on which GPU data was produced."""
        source = foreign.view(data, stream)
        array = source.array
        self._values = Dense(source.span(), array.shape, array.dtype, source.order.mark())
        self._layout, self._source = layout or "", ""
        self._check(self._values.span, array.ndim)

    @classmethod
    def _of(cls, values: Dense, layout: str, source: str, ordered: bool = False) -> Self:
        tensor = cls.__new__(cls)
        tensor._values, tensor._layout = values, layout
        tensor._source, tensor._ordered = source, ordered
        return tensor

    def _memory(self) -> Dense:
        return self._values

    def shape(self) -> list[int]:
        return list(self._values.shape)

    def ndim(self) -> int:
        return len(self._values.shape)

    def source_info(self) -> str:
        """The file that the sample came from, or ""."""
        return self._source

    def __repr__(self) -> str:
        name, dtype = type(self).__name__, self.dtype.name
        return f"{name}(shape={self.shape()}, dtype={dtype}, layout={self._layout!r})"


class TensorCPU(_Tensor, _OnCpu):
    """One array in host memory."""


class TensorGPU(_Tensor, _OnGpu):
    """One array in device memory."""

    def as_cpu(self) -> TensorCPU:
        return TensorCPU._of(self._values.on_host(), self._layout, self._source)


Sample = TypeVar("Sample", bound=_Tensor)


class _TensorList(_Data, Generic[Sample]):
    _sample_type: type[Sample]
    #: How many samples, from the first on, are not repeats that fill the batch.
    real_samples: int
    # The output that it is a batch of, which tells a notebook how it was normalised.
    _origin: Any = None

    def __init__(self, data: Any, layout: str | None = None, *, stream: Any = None) -> None:
        """Shares a contiguous array whose first axis is the samples, or copies a list of them."""
        source = foreign.view_batch(data, stream)
        if isinstance(source, foreign.Foreign):
            batch = foreign.shared_batch(source, layout or "")
        else:
            if layout is None and isinstance(data[0], _Tensor):
                layout = data[0].layout()
            order = source[0].order
            pool = pool_on(MemoryKind.DEVICE if order.gpu else MemoryKind.HOST, order.gpu)
            batch = foreign.pooled_copy(source, pool, order)
            batch.layout = layout or ""
        self._hold(batch, len(batch))
        self._check(batch.span, self.ndim())

    def _hold(self, batch: Batch, real_samples: int) -> None:
        self._batch, self._layout, self.real_samples = batch, batch.layout, real_samples
        self._shape = batch.common_shape()
        self._flat = Dense(batch.span, (int(batch.offsets[-1]),), batch.dtype, batch.ready)

    @classmethod
    def _of(cls, batch: Batch, real_samples: int, origin: Any = None) -> Self:
        samples = cls.__new__(cls)
        samples._origin = origin
        samples._hold(batch, real_samples)
        return samples

    def _memory(self) -> Dense:
        return self._flat

    def _dense(self) -> Dense:
        if self._shape is None:
            raise BufferError(
                f"the batch is not one tensor: {self._batch.describe_ragged()}; resize or crop "
                "to one shape, or take the samples one at a time"
            )
        return Dense(self._flat.span, (len(self), *self._shape), self._flat.dtype, self._flat.ready)

    def __len__(self) -> int:
        return len(self._batch)

    def __getitem__(self, index: int) -> Sample:
        batch, sample = self._batch, range(len(self))[operator.index(index)]
        shape = tuple(batch.shapes[sample].tolist())
        values = Dense(batch.sample_span(sample), shape, batch.dtype, batch.ready)
        source = batch.source(sample) if batch.source else ""
        return self._sample_type._of(values, self._layout, source, self._ordered)

    def __iter__(self) -> Iterator[Sample]:
        return (self[sample] for sample in range(len(self)))

    def shape(self) -> list[tuple[int, ...]]:
        return [tuple(shape) for shape in self._batch.shapes.tolist()]

    def ndim(self) -> int:
        """Of each sample."""
        return int(self._batch.shapes.shape[1])

    def is_dense_tensor(self) -> bool:
        """Whether all samples have one shape."""
        return self._shape is not None

    def as_tensor(self) -> Sample:
        """The same memory, as one tensor whose first axis is the samples."""
        layout = self._layout and "N" + self._layout
        return self._sample_type._of(self._dense(), layout, "", self._ordered)

    def __repr__(self) -> str:
        shape = "ragged" if self._shape is None else self._shape
        return (
            f"{type(self).__name__}({len(self)} samples, shape={shape}, dtype={self.dtype.name}, "
            f"layout={self._layout!r})"
        )

    def _repr_png_(self) -> bytes | None:
        """A notebook shows pictures as a contact sheet."""
        from headrace.tools.previewing import as_png  # it imports this module

        return as_png(self)  # type: ignore[arg-type]


class TensorListCPU(_TensorList[TensorCPU], _OnCpu):
    """A batch in host memory. Its samples may differ in shape."""

    _sample_type = TensorCPU

    def as_array(self) -> np.ndarray[Any, Any]:
        return np.asarray(self)

    def at(self, index: int) -> np.ndarray[Any, Any]:
        return np.asarray(self[index])


class TensorListGPU(_TensorList[TensorGPU], _OnGpu):
    """A batch in device memory. Its samples may differ in shape."""

    _sample_type = TensorGPU

    def at(self, index: int) -> TensorGPU:
        return self[index]

    def as_cpu(self) -> TensorListCPU:
        batch = dataclasses.replace(self._batch, span=self._flat.on_host().span, ready=None)
        return TensorListCPU._of(batch, self.real_samples, self._origin)


TensorList = TensorListCPU | TensorListGPU


def end_to_end(samples: TensorList) -> Any:
    """All the values as one sample, so that they move in one copy."""
    flat = samples._flat._replace(shape=(1, *samples._flat.shape))
    return TensorGPU._of(flat, "", "") if flat.span.gpu else flat.on_host().array()


def batch_of(samples: TensorList) -> Batch:
    return samples._batch


def deliver(batch: Batch, real_samples: int, origin: Any = None) -> TensorList:
    if batch.span.gpu:
        return TensorListGPU._of(batch, real_samples, origin)
    return TensorListCPU._of(batch, real_samples, origin)
