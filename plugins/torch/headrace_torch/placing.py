"""Pins batches and moves them to a GPU, on a background thread and a stream of its own."""

import collections
import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from headrace.promise import Promise
from headrace.threads import Threads
from headrace_torch.fetching import Exhausted, Job
from headrace_torch.sharing import side_stream
from headrace_torch.suppliers import Outcome, Supplier


def map_leaves(function: Callable[[Any], Any], data: Any) -> Any:
    """Applies `function` to tensors, and to other objects that know how to move themselves."""
    if isinstance(data, Mapping):
        mapped = {key: map_leaves(function, value) for key, value in data.items()}
        if not isinstance(data, MutableMapping):
            return mapped
        clone = copy.copy(data)
        clone.update(mapped)
        return clone
    if callable(getattr(data, "to", None)):
        return function(data)
    if isinstance(data, list | tuple):
        items = [map_leaves(function, item) for item in data]
        return type(data)(*items) if hasattr(data, "_fields") else type(data)(items)
    if dataclasses.is_dataclass(data) and not isinstance(data, type):
        twin = copy.copy(data)
        for field in dataclasses.fields(data):
            object.__setattr__(twin, field.name, map_leaves(function, getattr(data, field.name)))
        return twin
    return data


class Placed(Supplier):
    """Without `device` it only pins."""

    def __init__(self, inner: Supplier, device: torch.device | None) -> None:
        self._inner, self._device, self.depth = inner, device, max(inner.depth, 2)
        index = device.index if device else torch.cuda.current_device()
        self._thread = Threads(
            1, "headrace-placer", functools.partial(torch.cuda.set_device, index)
        )
        self._pending: collections.deque[Promise[tuple[Outcome, Any]]] = collections.deque()
        self._stream: Any = device and side_stream(device)

    def has_room(self) -> bool:
        return self._inner.has_room()

    def submit(self, job: Job) -> None:
        self._inner.submit(job)
        outcome = None if self._inner.remote else self._inner.take()
        self._pending.append(self._thread.submit(self._start, outcome))

    def take(self) -> Outcome:
        outcome, copied = self._pending[0].result()
        self._pending.popleft()
        if copied is None:
            return outcome
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(copied)

        def arrive(leaf: Any) -> Any:
            if torch.is_tensor(leaf) and leaf.device == self._device:
                leaf.record_stream(stream)
                return leaf
            # Anything else moves here, on the stream that will use it.
            return leaf.to(self._device)

        return outcome._replace(batch=map_leaves(arrive, outcome.batch))

    def close(self) -> None:
        self._thread.shutdown(wait=False)
        self._inner.close()

    def _start(self, fetched: Outcome | None) -> tuple[Outcome, Any]:
        outcome = fetched or self._inner.take()
        if outcome.error or outcome.batch is Exhausted:
            return outcome, None
        try:
            if self._device is None:
                return outcome._replace(batch=pin_memory(outcome.batch)), None  # type: ignore[no-untyped-call]
            with torch.cuda.stream(self._stream):
                batch = map_leaves(self._upload, outcome.batch)
            return outcome._replace(batch=batch), self._stream.record_event()
        except Exception as error:
            return Outcome(outcome.number, None, error), None

    def _upload(self, leaf: Any) -> Any:
        if torch.is_tensor(leaf) and leaf.is_cpu and leaf.layout == torch.strided:
            return leaf.contiguous().pin_memory().to(self._device, non_blocking=True)
        return leaf
