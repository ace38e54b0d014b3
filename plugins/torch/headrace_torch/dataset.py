"""A pipeline as a torch dataset."""

import multiprocessing
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import torch
from torch.utils.data import IterableDataset, get_worker_info

from headrace import Pipeline
from headrace.iterators import checked
from headrace_torch import sharing
from headrace_torch.ranks import EpochCheck

# What the main process shares with a DataLoader's workers.
_NEXT_EPOCH, _UNFINISHED = range(2)
_NO_EPOCH = -1


class PipelineDataset(IterableDataset[Any]):
    """Yields a pipeline's batches as tensors, in a tuple or a dict as the pipeline has them.

    Tensors share the pipeline's memory and stay valid for as long as they are kept; `copy=True`
    copies them. GPU tensors are ordered on the current stream. With `device`, outputs that are
    elsewhere are moved there.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        *,
        device: torch.device | str | int | None = None,
        copy: bool = False,
    ) -> None:
        self.pipeline, self._copy = checked(pipeline), copy
        self._device = None if device is None else torch.device(device)
        pipeline.build()  # before any fork, so that workers agree on the seed and the files
        self._shared = multiprocessing.RawArray("q", [_NO_EPOCH, False])
        #: How many samples of the latest batch are not repeats that fill it.
        self.real_samples = 0

    def __len__(self) -> int:
        return len(self.pipeline)

    def __iter__(self) -> Iterator[Any]:
        """Of a DataLoader's workers the first yields the whole epoch, on threads of its own."""
        worker, shared = get_worker_info(), self._shared
        if worker and worker.id > 0:
            return iter(())
        self._catch_up()
        batches = _Batches(self)
        if worker:
            shared[_NEXT_EPOCH], shared[_UNFINISHED] = batches.epoch.number + 1, True
            return self._in_worker(batches)
        shared[_NEXT_EPOCH], shared[_UNFINISHED] = _NO_EPOCH, False
        return batches

    def __getstate__(self) -> NoReturn:
        raise TypeError("a PipelineDataset cannot be pickled; use num_workers=0, or forked workers")

    def peek(self) -> Any:
        """The batch that comes next, without using it up."""
        self._catch_up()
        return self._convert(self.pipeline.peek())

    def set_epoch(self, epoch: int) -> None:
        self.pipeline.set_epoch(epoch)
        self._shared[:] = epoch, False

    def state_dict(self) -> dict[str, Any]:
        if self._shared[_UNFINISHED]:
            raise RuntimeError(
                "a DataLoader worker is in the middle of an epoch, and it cannot tell which "
                "batches have been used; iterate with num_workers=0 to save state mid-epoch"
            )
        self._catch_up()
        return self.pipeline.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.pipeline.load_state_dict(state)
        self._shared[:] = state["epoch"], False

    def _catch_up(self) -> None:
        """Takes on the epoch that was chosen or reached in another process."""
        epoch = self._shared[_NEXT_EPOCH]
        if epoch != _NO_EPOCH:
            self.pipeline.set_epoch(epoch)

    def _in_worker(self, batches: Iterator[Any]) -> Iterator[Any]:
        yield from batches
        self._shared[_UNFINISHED] = False

    def _convert(self, outputs: Any) -> Any:
        in_place = False
        if isinstance(outputs, sharing.Prepared):
            keys, tensors = outputs.keys, outputs.on_current_stream()
            self.real_samples = outputs.real_samples
            in_place = not self._copy and self._wants(outputs.device_id)
        else:
            keys, batches = sharing.keys_and_batches(outputs)
            tensors, self.real_samples = [*map(sharing.to_tensor, batches)], batches[0].real_samples
        placed = tensors if in_place else map(self._placed, tensors)
        return tuple(placed) if keys is None else dict(zip(keys, placed, strict=True))

    def _wants(self, device_id: int) -> bool:
        if self._device is None or self._device.type != "cuda":
            return self._device is None
        index = self._device.index
        return device_id == (torch.cuda.current_device() if index is None else index)

    def _placed(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._device is None or (self._device.type == "cpu" and tensor.is_cpu):
            return tensor.clone() if self._copy else tensor
        if tensor.is_cpu and self._device.type == "cuda":
            # Through torch's own pinned memory, which it keeps until the copy is done.
            staged = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
            return staged.to(self._device, non_blocking=True)
        return tensor.to(self._device, copy=self._copy)


class _Batches(Iterator[Any]):
    def __init__(self, dataset: PipelineDataset) -> None:
        ahead = sharing.Preparer(dataset._device is not None and dataset._device.type == "cuda")
        self._dataset, self.epoch = dataset, dataset.pipeline.iterate(sharing.allocate, ahead=ahead)
        state = dataset.pipeline.state_dict()
        shards = 1 if get_worker_info() else state["num_shards"]  # a worker must not use the group
        self._check = EpochCheck(state["readers"], shards, self.epoch.number)

    def __next__(self) -> Any:
        self._check.verify()
        return self._dataset._convert(next(self.epoch))
