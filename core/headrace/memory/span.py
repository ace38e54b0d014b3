"""A stretch of memory, and what keeps it from being reused."""

import ctypes
import enum
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.dropping import on_drop
from headrace.memory import janitor
from headrace.memory.gpu import Gpu, Pointer
from headrace.memory.janitor import GiveBack
from headrace.memory.order import AccessOrder, Mark

ALIGNMENT = 64
# To copy this much takes less time than to win the GIL back.
_BRIEF_BYTES = 128 << 10
_move_holding_gil = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memmove", ctypes.CDLL(None))
)


class MemoryKind(enum.StrEnum):
    HOST = "host"
    PINNED = "pinned"
    DEVICE = "device"


# The collector finalises a dead cycle all at once, so if a lease alone held its memory or its
# streams, they could be freed just before it passes them on. They are held here until it has.
_claims: set["_Claim"] = set()


class _Claim:
    """The streams that have used some memory, for when its lease has gone."""

    __slots__ = ("give_back", "gpu", "holder", "orders", "untraceable")

    def __init__(self, holder: Any, gpu: Gpu, give_back: GiveBack | None) -> None:
        self.holder, self.gpu, self.give_back = holder, gpu, give_back
        self.orders: set[AccessOrder] = set()
        self.untraceable = False
        _claims.add(self)

    def release_marks(self) -> list[Mark]:
        return [mark for order in self.orders if (mark := order.mark())]

    def release(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if exiting() or self.gpu.process != os.getpid():
            return
        if self.untraceable:
            janitor.hold(self.holder, self.give_back, self.gpu)
        elif self.give_back:
            self.give_back(self.holder, self.release_marks() if self.orders else [])
        elif self.orders:
            janitor.hold(self.holder, None, self.release_marks())
        _claims.discard(self)


class Lease:
    """Holds memory while anything refers to it. Streams are someone else's concern."""

    __slots__ = ("__weakref__", "holder")

    def __init__(self, holder: Any) -> None:
        self.holder = holder

    def used_on(self, order: AccessOrder | None) -> None:
        """`None` stands for a stream that is not known."""


class StreamLease(Lease):
    """Passes its memory on in the order of the streams that used it.

    `give_back` returns it to a pool with the marks that its next user must wait for. Memory that is
    not ours has none, and is simply held until those marks are reached.
    """

    __slots__ = ("_claim", "_guard")

    def __init__(self, holder: Any, gpu: Gpu, give_back: GiveBack | None = None) -> None:
        self.holder, self._claim = holder, _Claim(holder, gpu, give_back)
        self._guard = on_drop(self._claim.release)

    def used_on(self, order: AccessOrder | None) -> None:
        if order is None or (order.gpu and not order.keeper):
            self._claim.untraceable = True
        elif order.gpu:
            self._claim.orders.add(order)


class Span:
    """`nbytes` of memory at `address`. `gpu` is set only for device memory."""

    __slots__ = ("_bytes", "address", "gpu", "lease", "nbytes", "read_only")

    def __init__(
        self, address: int, nbytes: int, gpu: Gpu | None, lease: Lease, read_only: bool = False
    ) -> None:
        self.address, self.nbytes, self.gpu = address, nbytes, gpu
        self.lease, self.read_only = lease, read_only
        self._bytes: Any = None

    @staticmethod
    def on_heap(nbytes: int) -> "Span":
        """Host memory that belongs to no pool, which for a few bytes is the quicker."""
        memory = np.empty(nbytes + ALIGNMENT, np.uint8)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))
        start = -address % ALIGNMENT
        span = Span(address + start, nbytes, None, Lease(memory))
        span._bytes = memory[start : start + nbytes]
        return span

    def part(self, start: int, nbytes: int) -> "Span":
        return Span(self.address + start, nbytes, self.gpu, self.lease, self.read_only)

    def array(self, dtype: Any = np.uint8, shape: tuple[int, ...] | None = None) -> Any:
        """A NumPy or CuPy array over the memory, flat unless `shape` is given. Nothing waits."""
        dtype = np.dtype(dtype)
        if shape is None:
            shape = (self.nbytes // dtype.itemsize,)
        if self.gpu:
            return self.gpu.array(self.address, shape, dtype, self)
        if self._bytes is None:
            self._bytes = np.asarray(_HostBytes(self))
        return np.ndarray(shape, dtype, self._bytes)

    def pointer(self, dtype: Any) -> Pointer:
        return Pointer(self.address, self.nbytes, np.dtype(dtype))


class _HostBytes:
    def __init__(self, span: Span) -> None:
        self.lease = span.lease
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (span.nbytes,),
            "data": (span.address, span.read_only),
        }


def copy(target: Span, source: Span, order: AccessOrder) -> None:
    """Copies in `order`, which must be a stream if either side is device memory."""
    if order.gpu and (target.gpu or source.gpu):
        order.gpu.copy(target.address, source.address, source.nbytes, order.stream)
    else:
        assert source.nbytes <= target.nbytes
        move = ctypes.memmove if source.nbytes > _BRIEF_BYTES else _move_holding_gil
        move(target.address, source.address, source.nbytes)
