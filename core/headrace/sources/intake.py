"""Turns what the user supplies into batches, and holds it to one type, rank and layout."""

import itertools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace import tensors
from headrace.graph.node import Spec
from headrace.memory import foreign
from headrace.memory.batch import Batch, new_batch
from headrace.memory.foreign import Foreign, lease_for
from headrace.memory.gpu import Gpu
from headrace.memory.order import HOST, AccessOrder
from headrace.memory.pools import pool_on
from headrace.memory.span import Lease, MemoryKind, Span, StreamLease, copy


class Intake:
    """For one output of a source. What `spec` leaves open is settled by the first batch."""

    def __init__(
        self,
        spec: Spec,
        kind: MemoryKind,
        gpu: Gpu | None,
        batch_size: int,
        share: bool,
        stream: Any,
    ) -> None:
        self._spec, self._kind, self._gpu = spec, kind, gpu
        self._batch_size, self._share, self._stream = batch_size, share, stream
        self._lock = threading.Lock()

    def snapshot(self, sample: Any) -> Any:
        """One sample, safe from a callback that reuses its buffer for the next."""
        if self._share:
            return sample
        source = self._reachable(foreign.view(sample, self._stream))
        if source.order.gpu is None:
            return source.array.copy()
        batch = self._copy([source], MemoryKind.DEVICE)
        source.order.wait_for(batch.ready)
        batch.span.lease.used_on(source.order)
        return source._replace(array=batch.sample(0))

    def take(self, data: Any, layout: str | None = None, stream: Any = None) -> Batch:
        if layout is None and self._spec.layout is None and hasattr(data, "is_dense_tensor"):
            layout = data.layout()
        copies_on_host = not self._share and self._kind is not MemoryKind.DEVICE
        if copies_on_host and isinstance(data, tensors.TensorListCPU):
            return self._copy_own(tensors.batch_of(data), layout)
        parts = None
        if isinstance(data, tensors.TensorList):
            data, parts = tensors.end_to_end(data), tensors.batch_of(data)
        source = foreign.view_batch(data, self._stream if stream is None else stream)
        first = self._reachable(source if isinstance(source, Foreign) else source[0])
        samples = len(first.array) if isinstance(source, Foreign) else len(source)
        ndim = first.array.ndim - (first is source)
        if parts is not None:
            samples, ndim = parts.shapes.shape
        layout = self._settle(first.array.dtype, samples, ndim, layout)
        batch = None
        if self._share and (first.order.gpu is not None) == (self._kind is MemoryKind.DEVICE):
            batch = (
                foreign.shared_batch(source) if isinstance(source, Foreign) else _adjacent(source)
            )
        batch = batch or self._copy(source, self._kind)
        batch.layout = layout
        if parts is not None:
            batch.shapes, batch.offsets = parts.shapes, parts.offsets
        return batch

    def _reachable(self, source: Foreign) -> Foreign:
        theirs = source.order.gpu
        if theirs is not None and theirs is not self._gpu:
            ours = f"runs on GPU {self._gpu.index}" if self._gpu else "has no stage on a GPU"
            raise ValueError(f"the data is on GPU {theirs.index}, but the pipeline {ours}")
        return source

    def _copy_own(self, batch: Batch, layout: str | None) -> Batch:
        layout = self._settle(batch.dtype, len(batch), batch.shapes.shape[1], layout)
        span = lease_for(pool_on(self._kind, self._gpu), HOST)(batch.span.nbytes)
        HOST.wait_for(batch.ready)
        copy(span, batch.span, HOST)
        return Batch(span, batch.shapes, batch.offsets, batch.dtype, layout)

    def _settle(self, dtype: np.dtype[Any], samples: int, ndim: int, layout: str | None) -> str:
        if not 1 <= samples <= self._batch_size:
            raise ValueError(
                f"a batch must have 1 to batch_size={self._batch_size} samples, not {samples}"
            )
        with self._lock:
            spec = self._spec
            if spec.dtype is not None and dtype != spec.dtype:
                raise TypeError(f"the data is {dtype}, but this source is {spec.dtype}")
            if spec.shape is not None and ndim != len(spec.shape):
                raise ValueError(
                    f"the samples have {ndim} dimension(s), but this source's have "
                    f"{len(spec.shape)}"
                )
            if layout and spec.layout is not None and layout != spec.layout:
                raise ValueError(f"the layout is {layout!r}, but this source's is {spec.layout!r}")
            layout = layout or spec.layout or ""
            if layout and len(layout) != ndim:
                raise ValueError(f"the layout {layout!r} does not fit {ndim} dimension(s)")
            self._spec = Spec(dtype, (None,) * ndim, layout)
            return layout

    def _copy(self, source: Foreign | Sequence[Foreign], kind: MemoryKind) -> Batch:
        pool = pool_on(kind, self._gpu)
        gpu = pool.device or (source if isinstance(source, Foreign) else source[0]).order.gpu
        if gpu is None:
            return foreign.pooled_copy(source, pool, HOST)
        order = AccessOrder(gpu, gpu.borrow_stream(), gpu)
        try:
            return foreign.pooled_copy(source, pool, order)
        finally:
            gpu.return_stream(order.stream)


def _adjacent(samples: list[Foreign]) -> Batch | None:
    """A batch is one buffer, so a list can be shared only if its samples lie end to end."""
    spans = [sample.span() for sample in samples]
    pairs = itertools.pairwise(spans)
    orders = {sample.order for sample in samples}
    if len(orders) > 1 or any(one.address + one.nbytes != after.address for one, after in pairs):
        return None
    first, read_only = spans[0], any(span.read_only for span in spans)
    arrays = [sample.array for sample in samples]
    lease = StreamLease(arrays, first.gpu) if first.gpu else Lease(arrays)
    batch = new_batch(
        lambda nbytes: Span(first.address, nbytes, first.gpu, lease, read_only),
        foreign.shapes_of(samples),
        samples[0].array.dtype,
    )
    batch.ready = samples[0].order.mark()
    return batch
