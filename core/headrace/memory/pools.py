"""Pools of host, pinned and device memory, which allocate and free in an `AccessOrder`."""

import collections
import math
import os
import threading
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from headrace.dropping import Dropped
from headrace.memory import gpu as cuda
from headrace.memory import janitor
from headrace.memory.gpu import Gpu
from headrace.memory.order import HOST, AccessOrder, Mark
from headrace.memory.span import ALIGNMENT, Lease, MemoryKind, Span, StreamLease

# A pool keeps this much idle memory for good, and any more for this long.
IDLE_BYTES = 256 << 20
IDLE_SECONDS = 5.0
_SMALLEST_BLOCK = 512
# Up to this size the C library recycles host memory as well as a pool does.
_UNPOOLED_BYTES = 64 << 10
# Sizes go up in eight steps to a doubling, and a request takes a block of up to twice its size.
_STEPS = 8
# A roomy block is larger by one part in so many.
_ROOM = 10
# With this many fitting blocks still in use on streams, a stream queues for one, so that a host
# that runs far ahead of its GPU does not fill the device.
_MAX_BUSY_BLOCKS = 8


@dataclass(eq=False, slots=True)
class Block:
    address: int
    nbytes: int
    memory: object = field(repr=False)
    marks: list[Mark] = field(default_factory=list, repr=False)
    idle_since: float = 0.0

    def free_for(self, order: AccessOrder) -> bool:
        """A bare handle may have been reused by a new stream, so it proves no order."""
        return not self.marks or all(
            mark.event.done or (mark.order.keeper and mark.order == order) for mark in self.marks
        )


class Usage(NamedTuple):
    """Bytes that a pool holds, and how many of those are idle."""

    held: int
    idle: int


def _block_size(nbytes: int) -> int:
    step = max((1 << nbytes.bit_length()) // (2 * _STEPS), _SMALLEST_BLOCK)
    return max(-(-nbytes // step), 1) * step


class Pool:
    """Grows on demand, and never makes the host wait for a block. Get one from `pool()`."""

    def __init__(self, kind: MemoryKind, gpu: Gpu | None) -> None:
        self.kind, self._gpu = kind, gpu
        self.device = gpu if kind is MemoryKind.DEVICE else None
        self._held = 0
        self._idle: dict[int, list[Block]] = collections.defaultdict(list)
        # Freeing only appends here, so it is safe in a finaliser and never waits for the lock.
        self._returned: collections.deque[Block] = collections.deque()
        self._dropped: Dropped[Block] = Dropped()
        self._lock = threading.Lock()

    def allocate(
        self, nbytes: int, order: AccessOrder = HOST, roomy: bool = False, queue: bool = False
    ) -> Block:
        """A block of `nbytes` or more, which work in `order` may use from now on.

        `roomy` is for sizes that vary: a new block is then made to fit somewhat larger ones too.
        With `queue`, a stream waits for a block that another is using, rather than have a new one.
        """
        if nbytes < 0:
            raise ValueError(f"cannot allocate {nbytes} bytes")
        with self._lock:
            block = self._reuse(_block_size(nbytes), order, 1 if queue else _MAX_BUSY_BLOCKS)
        if block is None:
            return self._grow(_block_size(nbytes + roomy * nbytes // _ROOM))
        block.marks = []
        return block

    def free(self, block: Block, order: AccessOrder = HOST) -> None:
        """The block is reused only after the work queued in `order` so far."""
        mark = order.mark()
        self.free_after(block, [mark] if mark else [])

    def free_after(self, block: Block, marks: list[Mark]) -> None:
        block.marks, block.idle_since = marks, time.monotonic()
        self._returned.append(block)

    def lease(self, nbytes: int, order: AccessOrder = HOST) -> Span:
        """Memory that frees itself when the last reference to it goes."""
        block = self.allocate(nbytes, order, self.kind is MemoryKind.PINNED)  # pinning is slow
        if self._gpu:
            lease: Lease = StreamLease(block, self._gpu, self.free_after)
        else:
            self._dropped.watch(lease := Lease(block), block)
        return Span(block.address, nbytes, self.device, lease)

    def in_order(self, order: AccessOrder) -> "OrderedPool":
        return OrderedPool(self, order)

    def usage(self) -> Usage:
        with self._lock:
            return Usage(self._held, sum(block.nbytes for block in self._idle_blocks()))

    def trim(self, keep_bytes: int = 0, keep_seconds: float = 0.0) -> None:
        """Gives idle blocks back to the system, oldest first, once their streams are done."""
        with self._lock:
            blocks = sorted(self._idle_blocks(), key=lambda block: block.idle_since)
            excess = sum(block.nbytes for block in blocks) - keep_bytes
            dropped = []
            for block in blocks:
                if excess > 0 and block.idle_since <= time.monotonic() - keep_seconds:
                    self._idle[block.nbytes].remove(block)
                    self._held, excess = self._held - block.nbytes, excess - block.nbytes
                    dropped.append(block)
        for block in dropped:
            for mark in block.marks:
                HOST.wait_for(mark)
            block.memory = None

    def _collect_returned(self) -> None:
        for block in self._dropped.take():
            self.free_after(block, [])
        while self._returned:
            block = self._returned.popleft()
            self._idle[block.nbytes].append(block)

    def _idle_blocks(self) -> list[Block]:
        self._collect_returned()
        return [block for blocks in self._idle.values() for block in blocks]

    def _reuse(self, size: int, order: AccessOrder, most_busy: int) -> Block | None:
        self._collect_returned()
        busy = []
        for _ in range(_STEPS + 1):
            blocks = self._idle[size]
            for at in range(len(blocks) - 1, -1, -1):  # the newest first, so that spares age
                if blocks[at].free_for(order):
                    return blocks.pop(at)
                busy.append(blocks[at])
            size = _block_size(size + 1)
        if order.gpu is None or len(busy) < most_busy:
            return None
        oldest = min(busy, key=lambda block: block.idle_since)
        for mark in oldest.marks:
            order.wait_for(mark)
        self._idle[oldest.nbytes].remove(oldest)
        return oldest

    def _grow(self, size: int) -> Block:
        try:
            address, memory = self._from_system(size)
        except MemoryError:
            for each in {self, *_pools.values()}:
                if each.device is self.device:
                    each.trim()
            try:
                address, memory = self._from_system(size)
            except MemoryError:
                raise MemoryError(
                    f"out of {self.kind} memory: {size / 2**20:,.1f} MiB was asked for, with "
                    f"{self._held / 2**20:,.1f} MiB already held by Headrace; lower batch_size or "
                    "prefetch_queue_depth, or keep fewer batches"
                ) from None
        with self._lock:
            self._held += size
        return Block(address, size, memory)

    def _from_system(self, size: int) -> tuple[int, object]:
        if self._gpu:
            return self._gpu.allocate(size, pinned=self.kind is MemoryKind.PINNED)
        memory = np.empty(size + ALIGNMENT, np.uint8)
        return memory.ctypes.data + -memory.ctypes.data % ALIGNMENT, memory


class OrderedPool(NamedTuple):
    """A pool whose order is fixed, for code that knows nothing of streams."""

    pool: Pool
    order: AccessOrder

    def allocate(self, nbytes: int) -> Block:
        return self.pool.allocate(nbytes, self.order)

    def free(self, block: Block) -> None:
        self.pool.free(block, self.order)


_pools: dict[tuple[MemoryKind, Gpu | None, str], Pool] = {}
_creating = threading.Lock()


def pinning_enabled() -> bool:
    return os.environ.get("HEADRACE_PINNED") != "0"


def pool_on(kind: MemoryKind, gpu: Gpu | None, purpose: str = "") -> Pool:
    """Blocks with a `purpose` are kept apart, so that no other request takes them."""
    key = kind, None if kind is MemoryKind.HOST else gpu, purpose
    if key not in _pools:
        with _creating:
            _pools.setdefault(key, Pool(*key[:2]))
            janitor.start(_trim_idle)
    return _pools[key]


def staging_kind() -> MemoryKind:
    """The host memory that copies to and from a GPU go through."""
    return MemoryKind.PINNED if pinning_enabled() else MemoryKind.HOST


def pool(kind: str, device_id: int | None = None) -> Pool:
    """The process's pool of "host", "pinned" or "device" memory."""
    kind = MemoryKind(kind)
    return pool_on(kind, None if kind is MemoryKind.HOST else cuda.find_gpu(device_id))


def host_array(*shape: int) -> np.ndarray[Any, Any]:
    """Uninitialised bytes. Many come from the pool, or the system would clear pages for each."""
    if (size := math.prod(shape)) <= _UNPOOLED_BYTES:
        return np.empty(shape, np.uint8)
    array: np.ndarray[Any, Any] = host_span(size).array(np.uint8, shape)
    return array


def host_span(nbytes: int) -> Span:
    if nbytes <= _UNPOOLED_BYTES:
        return Span.on_heap(nbytes)
    return pool_on(MemoryKind.HOST, None).lease(nbytes)


def memory_usage() -> dict[str, Usage]:
    """What the pools hold, by kind of memory, over all devices."""
    totals = {str(kind): Usage(0, 0) for kind in MemoryKind}
    for each in list(_pools.values()):
        held, idle = each.usage()
        totals[each.kind] = Usage(totals[each.kind].held + held, totals[each.kind].idle + idle)
    return totals


def release_unused_memory() -> None:
    """Gives all idle memory back to the system."""
    for each in list(_pools.values()):
        each.trim()


def _trim_idle() -> None:
    for (_, gpu, _), each in list(_pools.items()):
        if each.usage().idle > IDLE_BYTES:
            if gpu:
                gpu.enter_thread()
            each.trim(IDLE_BYTES, IDLE_SECONDS)


_inherited: list[Pool] = []


def _forget_parent() -> None:
    """A forked child starts with empty pools, and must not free its parent's CUDA memory."""
    global _creating
    _inherited.extend(_pools.values())
    _pools.clear()
    _creating = threading.Lock()


os.register_at_fork(after_in_child=_forget_parent)
