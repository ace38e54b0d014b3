"""Temporary memory for one piece of work."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from headrace.memory.order import HOST, AccessOrder, Mark
from headrace.memory.pools import Block, Pool, pool_on, staging_kind
from headrace.memory.span import ALIGNMENT, Lease, MemoryKind, Span, copy

_LARGEST_CHUNK = 4 << 20
# Enough for the tables of a usual batch.
_FIRST_CHUNKS = {
    MemoryKind.HOST: 256 << 10,
    MemoryKind.PINNED: 1 << 20,
    MemoryKind.DEVICE: _LARGEST_CHUNK,
}
_DEVICE = MemoryKind.DEVICE


class _Arena:
    __slots__ = ("blocks", "chunk", "end", "next", "order", "pool")

    def __init__(self, pool: Pool, order: AccessOrder) -> None:
        self.pool, self.order = pool, order
        self.blocks: list[Block] = []
        self.next, self.end, self.chunk = 1, 0, _FIRST_CHUNKS[pool.kind]

    def grow(self, nbytes: int, alignment: int) -> int:
        needed = nbytes + (alignment if alignment > ALIGNMENT else 0)
        block = self.pool.allocate(max(needed, self.chunk), self.order, needed > self.chunk)
        self.blocks.append(block)
        address = block.address + -block.address % alignment
        if needed <= self.chunk:  # a large request has a block to itself
            self.next, self.end = address + nbytes, block.address + block.nbytes
            self.chunk = min(2 * self.chunk, _LARGEST_CHUNK)
        return address


class Scratchpad:
    """An arena for each kind of memory. It starts empty, grows, and frees everything on closing.

    Device memory is allocated in `order`. Pinned memory is allocated in host order and freed in
    `order`, so the host can fill it at once, start a copy, and forget it. For one thread at a time.
    """

    def __init__(self, order: AccessOrder = HOST) -> None:
        self.order = order
        self._arenas: dict[str, _Arena] = {}
        self._lease = Lease(None)  # the scratchpad decides how long its spans last
        self._closed = False

    def allocate(self, kind: str, nbytes: int, alignment: int = ALIGNMENT) -> Span:
        """Uninitialised "host", "pinned" or "device" memory, valid until the scratchpad closes."""
        if nbytes < 0 or alignment < 1 or alignment & alignment - 1:
            raise ValueError(
                f"cannot allocate {nbytes} bytes aligned to {alignment}: the size must not be "
                "negative, and the alignment must be a power of two"
            )
        arena = self._arenas.get(kind) or self._open(MemoryKind(kind))
        address = arena.next + -arena.next % alignment
        if address + nbytes <= arena.end:
            arena.next = address + nbytes
        else:
            address = arena.grow(nbytes, alignment)
        return Span(address, nbytes, arena.pool.device, self._lease)

    def empty(self, size: int, dtype: Any) -> Any:
        """A flat NumPy array in host memory."""
        return self.allocate(MemoryKind.HOST, size * np.dtype(dtype).itemsize).array(dtype)

    def upload(self, arrays: Sequence[np.ndarray[Any, Any]]) -> list[Span]:
        """Puts small host arrays on the device, all in one copy."""
        starts = [0]
        for array in arrays:
            starts.append(starts[-1] + array.nbytes + -array.nbytes % ALIGNMENT)
        staged = self.allocate(MemoryKind.PINNED, starts[-1])
        # A memoryview keeps the GIL, which NumPy would give up for each of these short copies.
        target = memoryview(staged.array())
        for start, array in zip(starts, arrays, strict=False):
            target[start : start + array.nbytes] = array.tobytes()
        uploaded = self.allocate(_DEVICE, starts[-1])
        copy(uploaded, staged, self.order)
        return [uploaded.part(at, array.nbytes) for at, array in zip(starts, arrays, strict=False)]

    def close(self, last_use: Mark | None = None) -> None:
        """Frees everything after the work queued so far, or after `last_use` if that is known."""
        arenas, self._arenas, self._closed = self._arenas, {}, True
        mark = last_use or (self.order.mark() if arenas else None)
        for kind, arena in arenas.items():
            for block in arena.blocks:
                arena.pool.free_after(block, [mark] if mark and kind != MemoryKind.HOST else [])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, kind: MemoryKind) -> _Arena:
        if self._closed:
            raise RuntimeError("the scratchpad is closed")
        if kind is not MemoryKind.HOST and self.order.gpu is None:
            raise ValueError(f"{kind} memory needs a scratchpad whose order is a stream")
        pool = pool_on(staging_kind() if kind is MemoryKind.PINNED else kind, self.order.gpu)
        self._arenas[kind] = _Arena(pool, self.order if kind is _DEVICE else HOST)
        return self._arenas[kind]
