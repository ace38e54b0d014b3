"""Keeps the next few batches from some cursor in flight, and hands them over in order."""

import collections
import functools
from collections.abc import Mapping
from typing import NamedTuple

from headrace.dropping import on_drop
from headrace.errors import PipelineError
from headrace.graph.node import Node
from headrace.runtime import joining
from headrace.runtime.executor import Executor, Pending
from headrace.runtime.order import Cursor, Step
from headrace.runtime.run import Ahead, Allocator, Fed, Request
from headrace.sources.group import Sources


class Mode(NamedTuple):
    seed: int
    endless: bool
    allocator: Allocator | None = None
    # A look that uses nothing up.
    peeking: bool = False
    ahead: Ahead | None = None

    def request(self, step: Step, fed: Mapping[Node, Fed]) -> Request:
        if self.peeking:
            fed = {node: data._replace(reused=True) for node, data in fed.items()}
        return Request(step, self.seed, self.allocator, fed, None, self.ahead)


def _cancel(queue: collections.deque[tuple[Step, Pending]]) -> None:
    while queue:
        queue.pop()[1].cancel()


class Feed:
    """Without Python sources it runs on into the next epoch, so that one starts with no pause."""

    def __init__(self, executor: Executor, sources: Sources, cursor: Cursor, mode: Mode) -> None:
        self._executor, self._sources = executor, sources
        self.cursor, self.mode = cursor, mode
        self._queue: collections.deque[tuple[Step, Pending]] = collections.deque()
        # The sizes of the groups that are computed as one, until a group's first batch is taken.
        self._groups: collections.deque[int] = collections.deque()
        self._under_way = False
        self._guard = on_drop(functools.partial(_cancel, self._queue))
        sources.seek(cursor)

    def __len__(self) -> int:
        return len(self._queue)

    def submit(self) -> bool:
        """Starts one more batch, or several small ones as one. False if there is none."""
        tail = self._queue[-1][0].after if self._queue else self.cursor
        step = self._executor.program.schedule.step(tail, self.mode.endless)
        if step is None or (self._sources and tail.epoch != self.cursor.epoch):
            return False
        if len(requests := self._joinable(step)) > 1:
            results = self._executor.submit_joined([*requests.values()])
            self._queue += zip(requests, results, strict=True)
            self._groups.append(len(requests))
            return True
        wait, mode = self._sources.pull(step), self.mode

        def prepare() -> Request | None:
            return None if (pulled := wait()) is None else mode.request(*pulled)

        self._queue.append((step, self._executor.submit(prepare)))
        self._groups.append(1)
        return True

    def _joinable(self, first: Step) -> dict[Step, Request]:
        """The steps from `first` on that can be computed as one. Their data is all at hand."""
        schedule, mode = self._executor.program.schedule, self.mode
        most = 1 if mode.peeking else self._executor.pace.steps
        requests: dict[Step, Request] = {}
        step = first if most > 1 else None
        while step and len(requests) < most and self._sources.at_hand(step):
            try:
                pulled = self._sources.pull(step)()
            except PipelineError:  # it is raised again with its own batch
                break
            if pulled is None or not joining.can_join(*pulled):
                break
            requests[step] = mode.request(*pulled)
            if step.ends_epoch or pulled[0].size < schedule.batch_size:
                break
            step = schedule.step(step.after, mode.endless)
        return requests

    def fill(self) -> None:
        if len(self._groups) >= self._executor.pace.depth:
            return
        pace, ready = self._executor.pace, self._sources.batches_ready()
        while len(self._groups) < pace.depth:
            # While the lanes have work, fed batches are left to gather into a whole group.
            wanted = pace.steps if len(self._groups) > 1 else 1
            if len(self._queue) + wanted > ready or not self.submit():
                return
            if self._sources and pace.steps > 1:
                self._pull_ahead(ready)

    def _pull_ahead(self, ready: float) -> None:
        """So that the next group's data is at hand. None waits for a callback that may block."""
        step: Step | None = self._queue[-1][0]
        schedule = self._executor.program.schedule
        for _ in range(int(min(self._executor.pace.steps, ready - len(self._queue)))):
            if step is None or step.ends_epoch:
                return
            if step := schedule.step(step.after, self.mode.endless):
                self._sources.start(step)

    def head(self) -> Pending | None:
        """The next batch, which is not used up until `pop`."""
        return self._queue[0][1] if self._queue or self.submit() else None

    def pop(self, waited: bool) -> Step:
        """`waited` says that the batch was asked for before it was ready, as the first must be."""
        if len(self._queue) <= sum(self._groups):
            self._groups.popleft()
        step, _ = self._queue.popleft()
        self.cursor = step.after
        self._sources.advance()
        self._executor.pace.delivered(waited and self._under_way)
        self._under_way = True
        if not (self._sources and step.ends_epoch):
            self.fill()
        return step
