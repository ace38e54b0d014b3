"""Turns a batch into a torch tensor, in the order of the current stream."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from headrace.tensors import TensorList, TensorListCPU


class _Allocated(NamedTuple):
    """Memory from torch's own allocator, where `record_stream` takes effect."""

    tensor: torch.Tensor


@functools.cache
def _stream(handle: int, device_id: int) -> Any:
    return torch.cuda.ExternalStream(handle, device_id)  # type: ignore[no-untyped-call]


@functools.cache
def torch_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(torch, dtype.name)


def allocate(
    shape: tuple[int, ...], dtype: np.dtype[Any], device_id: int, handle: int
) -> tuple[int, object]:
    stream = _stream(handle, device_id)
    with torch.cuda.stream(stream):
        tensor = torch.empty(shape, dtype=torch_dtype(dtype), device=stream.device)
    return tensor.data_ptr(), _Allocated(tensor)


def _part(whole: torch.Tensor, batch: TensorList) -> torch.Tensor:
    if len(whole) == len(batch):
        return whole
    # Batches were computed as one. `data` gives each its own count of in-place changes.
    row = (batch.data_ptr() - whole.data_ptr()) // max(whole.nbytes // len(whole), 1)
    return whole[row : row + len(batch)].data


@functools.cache
def side_stream(device: torch.device) -> Any:
    """For uploads. One serves all loaders, since torch pools memory by stream."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def keys_and_batches(outputs: Any) -> tuple[list[Any] | None, list[Any]]:
    return ([*outputs], [*outputs.values()]) if isinstance(outputs, dict) else (None, [*outputs])


class Prepared(NamedTuple):
    """A batch's tensors, whose values are complete, and the keys of a dict."""

    tensors: list[torch.Tensor]
    keys: list[Any] | None
    real_samples: int
    device_id: int

    def on_current_stream(self) -> list[torch.Tensor]:
        stream = torch.accelerator.current_stream(self.device_id)
        for tensor in self.tensors:
            if tensor.is_cuda:
                tensor.record_stream(stream)
        return self.tensors


@dataclass(frozen=True)
class Preparer:
    """For `Pipeline.iterate(ahead=)`. With `uploads`, host outputs join the others on the GPU."""

    uploads: bool

    def __call__(self, outputs: Any) -> Prepared | None:
        keys, batches = keys_and_batches(outputs)
        on_gpu = [batch for batch in batches if not isinstance(batch, TensorListCPU)]
        ours = on_gpu and all(isinstance(batch.owner, _Allocated) for batch in on_gpu)
        if not (ours and all(batch.is_dense_tensor() for batch in batches)):
            return None
        device, tensors = on_gpu[0].owner.tensor.device, []
        with torch.cuda.stream(side_stream(device)):
            for batch in batches:
                if isinstance(batch, TensorListCPU):
                    tensors.append(from_dlpack(batch).to(device if self.uploads else "cpu"))
                else:
                    tensors.append(_part(batch.owner.tensor, batch))
        return Prepared(tensors, keys, batches[0].real_samples, device.index)


def to_tensor(batch: TensorList) -> torch.Tensor:
    if isinstance(batch, TensorListCPU):
        return from_dlpack(batch)
    stream, owner = torch.cuda.current_stream(batch.device_id()), batch.owner
    batch.order_on(stream)
    if isinstance(owner, _Allocated):
        owner.tensor.record_stream(stream)
        return _part(owner.tensor, batch)
    # torch cannot tell which streams go on to use memory that is not its own, such as an external
    # source's. So none is named, and the memory is held until the whole device has finished.
    return from_dlpack(batch.__dlpack__(stream=-1))


def to_tensors(outputs: Any) -> list[torch.Tensor]:
    """Of a pipeline whose outputs are a tuple."""
    if isinstance(outputs, Prepared):
        return outputs.on_current_stream()
    return [*map(to_tensor, outputs)]


def to_samples(batch: TensorList) -> list[torch.Tensor]:
    """A tensor for each sample, whatever their shapes."""
    if batch.is_dense_tensor():
        return list(to_tensor(batch))
    if isinstance(batch, TensorListCPU):
        return [*map(from_dlpack, batch)]
    batch.order_on(torch.cuda.current_stream(batch.device_id()))
    return [from_dlpack(sample.__dlpack__(stream=-1)) for sample in batch]
