"""A source that is given its batches by `feed_input`."""

import collections
import time
from typing import Any

from headrace.promise import Promise
from headrace.runtime.order import Cursor, Step
from headrace.runtime.run import Fed
from headrace.sources.base import Pull, Source
from headrace.sources.intake import Intake


class NotFedError(RuntimeError):
    pass


class FedSource(Source):
    def __init__(self, intake: Intake, repeat_last: bool, blocking: bool) -> None:
        self.intake, self._repeat_last, self._blocking = intake, repeat_last, blocking
        # One for each step from the next to be delivered, and those that wait for `feed`.
        self._slots: collections.deque[Promise[Fed | None]] = collections.deque()
        self._unfed: collections.deque[Promise[Fed | None]] = collections.deque()
        self._head = 0
        self._last: Fed | None = None

    def feed(self, batch: Any) -> None:
        self._last = Fed((batch,), self._repeat_last, time.perf_counter())
        slot = self._unfed.popleft() if self._unfed else self._new_slot()
        slot.settle(self._last)

    def seek(self, cursor: Cursor) -> None:
        self._head = cursor.batches

    def pull(self, step: Step) -> Pull:
        index = step.cursor.batches - self._head
        if index == len(self._slots):
            if self._repeat_last and self._last:
                self._new_slot().settle(self._last)
            elif self._blocking:
                self._unfed.append(self._new_slot())
            else:
                raise NotFedError
        return self._slots[index].result

    def advance(self) -> None:
        self._slots.popleft()
        self._head += 1

    def at_hand(self, step: Step) -> bool:
        index = step.cursor.batches - self._head
        return index < len(self._slots) and self._slots[index].done

    def batches_ready(self) -> float:
        return len(self._slots) - len(self._unfed)

    def close(self, block: bool) -> None:
        while self._unfed:
            self._unfed.pop().cancel()

    def _new_slot(self) -> Promise[Fed | None]:
        self._slots.append(Promise())
        return self._slots[-1]
