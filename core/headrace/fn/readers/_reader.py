"""What all readers share: their arguments, their order, and their place in the graph."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace.fn._call import Call, one_of, seed_of, whole_number
from headrace.graph.arguments import Argument
from headrace.graph.node import DataNode, Operator, Spec
from headrace.kernels.cuda_compiler import cache_folder
from headrace.kernels.files import copy_ranges
from headrace.memory.batch import Batch, Table
from headrace.runtime.dataset import Dataset
from headrace.runtime.order import Order
from headrace.runtime.run import Run
from headrace.runtime.sampling import EVERY_SAMPLE, Sampling
from headrace.storage.access import Access
from headrace.storage.cache import BlockCache
from headrace.storage.file_table import MAX_RECORD_BYTES, share_bytes
from headrace.storage.paths import PathLike, absolute, digest_of

OneOrMore: TypeAlias = PathLike | Sequence[PathLike]
BYTES = Spec(np.dtype(np.uint8), (None,), "")


class Records(NamedTuple):
    """A data set that has been opened."""

    size: int
    digest: str
    # A batch for each output. Those that nothing uses may be None.
    read: Callable[[Run, Table], tuple[Any, ...]]
    remote: bool = False
    # Lets the way the samples are stored bear on their order. It is told whether that is shuffled.
    arrange: Callable[[Sampling, bool], Sampling] | None = None
    # For showing the samples: the name of each label, and "xyXY" or "xyWH" if there are boxes.
    class_names: Mapping[int, str] = {}
    box_layout: str = ""


@dataclass(frozen=True, eq=False)
class _Opened(Dataset):
    read: Callable[[Run, Table], tuple[Any, ...]]
    class_names: Mapping[int, str]
    box_layout: str


@dataclass(frozen=True, eq=False)
class _Reader(Operator):
    opener: Callable[[], _Opened]
    arguments: tuple[Argument, ...]

    def open(self) -> _Opened:
        return self.opener()

    def run(self, run: Run, *inputs: Batch) -> tuple[Batch, ...]:
        opened: _Opened = run.resource
        return opened.read(run, run.indices(opened.order))


def strings(name: str, value: Any) -> list[str]:
    items = [value] if isinstance(value, str | bytes | os.PathLike) else value
    try:
        found = [os.fsdecode(item) for item in items]
    except TypeError:
        raise TypeError(f"{name} must be one string or path, or a list of them") from None
    if not found:
        raise ValueError(f"{name} is empty")
    return found


def wanted(run: Run) -> list[int]:
    """The outputs that something uses."""
    return [value.index for value in run.stage.outputs]


def gathered(
    run: Run, addresses: Table, shapes: Table, dtype: np.dtype[Any], output: int, layout: str = ""
) -> Batch:
    """An output whose samples are copied from those places in host memory."""
    batch = run.allocate(shapes, dtype, layout, output)
    sizes = np.diff(batch.offsets) * dtype.itemsize
    targets = batch.span.address + batch.offsets[:-1] * dtype.itemsize

    def copy(threads: int, a: int, b: int) -> None:
        copy_ranges(threads, addresses[a:b], sizes[a:b], targets[a:b])

    share_bytes(run, copy, sizes)
    return batch


def outputs_of(
    run: Run, take: Callable[[int], Batch], source: Callable[[int], str]
) -> tuple[Any, ...]:
    """Makes, by number, the outputs that something uses."""
    batches = {output: take(output) for output in wanted(run)}
    for batch in batches.values():
        batch.source = source
    return tuple(map(batches.get, range(max(batches, default=0) + 1)))


def _vector(name: str, value: Any, kinds: str, what: str) -> np.ndarray:
    is_range = isinstance(value, range)
    values = (
        np.arange(value.start, value.stop, value.step) if is_range else np.asarray(value).copy()
    )
    if values.size == 0:
        raise ValueError(f"{name} is empty")
    if values.ndim != 1 or values.dtype.kind not in kinds:
        raise TypeError(f"{name} must be a list of {what}, not {values.ndim}-D {values.dtype}")
    return values


def _subset(indices: np.ndarray, size: int) -> Table:
    if indices.dtype == bool:
        if len(indices) != size:
            raise ValueError(f"indices is a mask of {len(indices)}, but there are {size} samples")
        if not indices.any():
            raise ValueError("indices selects no sample")
        return np.flatnonzero(indices)
    for extreme in (indices.min(), indices.max()):
        if not 0 <= extreme < size:
            raise ValueError(f"indices holds {extreme}, but the samples are 0 to {size - 1}")
    return indices.astype(np.int64, copy=False)


def _weights(weights: np.ndarray, subset: Table | None, size: int) -> np.ndarray:
    if len(weights) != size:
        note = "" if subset is None else "; give one for each, also for those not in indices"
        raise ValueError(f"there are {size} samples but {len(weights)} weights{note}")
    used = (weights if subset is None else weights[subset]).astype(np.float64)
    if not (np.isfinite(used).all() and used.min() >= 0 and used.max() > 0):
        raise ValueError("weights must be finite, not negative, and not all zero")
    return used


class ReaderCall(Call):
    """A call of a reader. It takes from the options those that `fn.readers` describes."""

    def __init__(self, kind: str, options: Mapping[str, Any], *, to_gpu: bool = False) -> None:
        super().__init__(f"readers.{kind}", options)
        self._devices = ["cpu", "gpu"] if to_gpu else ["cpu"]

    def add_reader(
        self,
        load: Callable[[Access], Records],
        specs: Sequence[Spec],
        arguments: Sequence[Argument] = (),
    ) -> tuple[DataNode, ...]:
        """`load` is called as the pipeline is built."""
        device, self.device = one_of("device", self.device or "cpu", self._devices), "cpu"
        access, deal = self._access(), self._dealer()
        outputs = self.add(_Reader(lambda: deal(load(access())), (*arguments,)), [], specs)
        return tuple(output.gpu() for output in outputs) if device == "gpu" else outputs

    def _access(self) -> Callable[[], Access]:
        take = self._options.pop
        options, folder = dict(take("storage_options", None) or {}), take("cache_dir", None)
        limit = whole_number("max_record_bytes", take("max_record_bytes", MAX_RECORD_BYTES), 1)
        room = whole_number("cache_bytes", take("cache_bytes", 0), 0)
        if folder is not None and not room:
            raise ValueError("cache_dir needs cache_bytes, the most that the cache may hold")
        path = cache_folder() if folder is None else Path(absolute(os.path.expanduser(folder)))
        return lambda: Access(options, BlockCache(path, room) if room else None, limit)

    def _dealer(self) -> Callable[[Records], _Opened]:
        take = self._options.pop
        shards = whole_number("num_shards", take("num_shards", 1), 1)
        shard = whole_number("shard_id", take("shard_id", 0), 0)
        if shard >= shards:
            raise ValueError(f"shard_id must be below num_shards={shards}, not {shard}")
        seed = seed_of(take("seed", None))
        key = seed_of(take("shuffle_after_epoch_seed", None), "shuffle_after_epoch_seed")
        if key is None:
            key = 0 if shards > 1 else seed
        indices, weights = take("indices", None), take("weights", None)
        if indices is not None:
            indices = _vector("indices", indices, "iub", "integers or of booleans")
        if weights is not None:
            weights = _vector("weights", weights, "iubf", "numbers")
        shuffles = take("random_shuffle", False), take("shuffle_after_epoch", False)
        shuffled, pad = any(shuffles) or weights is not None, bool(take("pad_last_batch", False))

        def deal(records: Records) -> _Opened:
            size, digest, subset, sampling = records.size, records.digest, None, EVERY_SAMPLE
            if not size:
                raise ValueError("the data set has no samples")
            if indices is not None:
                subset = _subset(indices, size)
                digest = digest_of(np.array(digest), subset)
            if subset is not None or weights is not None:
                used = None if weights is None else _weights(weights, subset, size)
                sampling = Sampling(subset, used)
            if records.arrange:
                sampling = records.arrange(sampling, shuffled)
            size = size if subset is None else len(subset)
            order = Order(size, shards, shard, shuffled, key, pad, sampling)
            shown = records.class_names, records.box_layout
            return _Opened(order, digest, records.remote, records.read, *shown)

        return deal
