"""Where a pipeline stands: its epoch, and how far into it the user has got."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from headrace.graph.node import Node
from headrace.runtime import state
from headrace.runtime.dataset import Dataset
from headrace.runtime.executor import Executor, Result
from headrace.runtime.feed import Feed, Mode
from headrace.runtime.order import Cursor
from headrace.runtime.recording import Recorder
from headrace.runtime.run import Ahead, Allocator, Program
from headrace.runtime.skipping import SkipLog
from headrace.sources.fed import NotFedError
from headrace.sources.group import Sources


class Pass:
    """One epoch, for one reader of it. `feed` is None once it is over."""

    def __init__(self, feed: Feed) -> None:
        self.feed: Feed | None = feed
        self.epoch, self.seed = feed.cursor.epoch, feed.mode.seed

    @property
    def cursor(self) -> Cursor:
        feed = self.feed
        return Cursor(self.epoch + 1) if feed is None else feed.cursor


def _datasets(program: Program) -> dict[Node, Dataset]:
    return {node: r for node, r in program.resources.items() if isinstance(r, Dataset)}


class Driver:
    def __init__(
        self,
        program: Program,
        seed: int,
        threads: int,
        depth: int,
        processes: int,
        skips: SkipLog,
        recorder: Recorder,
    ) -> None:
        self.program, self.seed, self.cursor, self._skips = program, seed, Cursor(), skips
        self.datasets = _datasets(program)
        self._threads, self.depth, self._recorder = threads, depth, recorder
        self._executor, self._sources = self._new_executor(), Sources(program, processes)
        # Whether the cursor's epoch has been handed out, so that the next pass needs a new one.
        self._begun = False
        # The pass that moves the cursor. Older ones go on with their own epochs.
        self._leader: weakref.ref[Pass] | None = None
        # Batches from the cursor on that no pass owns: those of `run()`, or the next epoch's first.
        self._spare: Feed | None = None
        # Never held while waiting for a batch, so that another thread may feed or close.
        self._lock = threading.RLock()

    def open_pass(
        self,
        allocator: Allocator | None,
        ahead: Ahead | None,
        endless: bool,
        saved: Mapping[str, Any] | None,
        own_seed: int | None,
    ) -> Pass:
        with self._checked_lock():
            if saved is not None:
                self.load(saved, own_seed)
            if self.program.schedule.orders and not endless:
                self.program.schedule.check_epochs_agree()
            if self._begun or not endless:  # an endless position may lie past the epoch's end
                self._move_to(self._upcoming())
            opened = Pass(self._feed(Mode(self.seed, endless, allocator, ahead=ahead)))
            self._spare, self._leader, self._begun = None, weakref.ref(opened), True
            return opened

    def next_of(self, active: Pass, has_input: Callable[[], bool]) -> Result | None:
        feed = active.feed
        if feed is None:
            return None
        if self._sources and not self._leads(active):
            raise RuntimeError("a pipeline with an external_source has one iterator at a time")
        try:
            result = self._take(feed, active) if has_input() else None
        except NotFedError:
            result = None
        if result is None:
            with self._lock:
                self._finish(active, Cursor(active.epoch + 1), None)
        return result

    def schedule(self, batches: int) -> None:
        """Starts at least so many batches of `run()`."""
        with self._checked_lock():
            feed = self._endless_feed()
            while len(feed) < batches:
                feed.submit()
            feed.fill()

    def next_endless(self) -> Result | None:
        with self._checked_lock():
            feed = self._endless_feed()
        return self._take(feed, None)

    def peek(self) -> Result | None:
        with self._checked_lock():
            live = self._leader and self._leader()
            if self._sources and not (live or self._is_running()):
                self._move_to(self._upcoming())
            cursor = self.cursor if live or self._is_running() else self._upcoming()
            mode = Mode(self.seed, self._is_running(), peeking=True)
            if not mode.endless:
                self.program.schedule.check_epochs_agree()
            feed = Feed(self._executor, self._sources, cursor, mode)
            head = feed.head()
        return head.result() if head else None

    def feed_input(self, which: Any, data: Any, layout: str | None, stream: Any) -> None:
        source = self._sources.fed_source(which)
        batch = source.intake.take(data, layout, stream)
        with self._checked_lock():
            source.feed(batch)
            if self._spare is not None:
                self._spare.fill()

    def reset(self) -> None:
        with self._checked_lock():
            if self._begun:
                self._move_to(self._upcoming())

    def set_epoch(self, epoch: int) -> None:
        with self._checked_lock():
            resumed = not self._begun and epoch == self.cursor.epoch
            self._move_to(self.cursor if resumed else Cursor(epoch))

    def save(self, active: Pass | None = None) -> dict[str, Any]:
        owner = active or self
        return state.save(
            owner.cursor, owner.seed, self.program.schedule, [*self.datasets.values()]
        )

    def load(self, saved: Mapping[str, Any], own_seed: int | None) -> None:
        with self._checked_lock():
            datasets = [*self.datasets.values()]
            cursor, self.seed = state.load(saved, own_seed, self.program.schedule, datasets)
            self._leader = None
            self._move_to(cursor)

    def reschedule(self, program: Program) -> None:
        """Goes on from the same place with a program that differs only in its schedule."""
        with self._checked_lock():
            if program.schedule == self.program.schedule:
                return
            self.reset()
            datasets = _datasets(program)
            # This refuses another order in mid-epoch.
            state.load(self.save(), None, program.schedule, [*datasets.values()])
            self._executor.close(block=not self._sources)
            self.program, self.datasets, self._spare, self._leader = program, datasets, None, None
            self._executor = self._new_executor()

    def close(self, block: bool) -> None:
        if self._executor.process == os.getpid():
            self._spare = None
            self._sources.close(False)  # lanes may be waiting for them
            self._executor.close(block)

    def _new_executor(self) -> Executor:
        return Executor(self.program, self._threads, self.depth, self._recorder)

    def _checked_lock(self) -> threading.RLock:
        if self._executor.process != os.getpid():  # forked, so the threads are gone
            if self.program.gpu or self._sources:
                raise RuntimeError(
                    "a pipeline with GPU stages or an external_source cannot be used in a forked "
                    "process once it is built; use it in the main process, or build it later"
                )
            self._executor = self._new_executor()
            self._spare, self._leader, self._lock = None, None, threading.RLock()
            self._recorder.forget_lock()
        return self._lock

    def _leads(self, active: Pass) -> bool:
        return self._leader is not None and self._leader() is active

    def _is_running(self) -> bool:
        return self._spare is not None and self._spare.mode.endless

    def _upcoming(self) -> Cursor:
        """Where the next pass starts."""
        schedule, cursor = self.program.schedule, self.cursor
        if self._begun or (cursor.position and schedule.step(cursor, endless=False) is None):
            return schedule.next_epoch(cursor)
        return cursor

    def _move_to(self, cursor: Cursor) -> None:
        if cursor != self.cursor:
            self._leader = None
            if self._spare is not None and self._spare.cursor != cursor:
                self._spare = None
        self.cursor, self._begun = cursor, False

    def _feed(self, mode: Mode) -> Feed:
        spare = self._spare
        if spare is not None and (spare.cursor, spare.mode) == (self.cursor, mode):
            return spare
        return Feed(self._executor, self._sources, self.cursor, mode)

    def _endless_feed(self) -> Feed:
        self._spare, self._leader = self._feed(Mode(self.seed, True)), None
        return self._spare

    def _take(self, feed: Feed, active: Pass | None) -> Result | None:
        asked = time.perf_counter()
        with self._checked_lock():
            head = feed.head()
            feed.fill()
        waited = head is not None and not head.done
        # An interrupt here leaves the batch in line. A batch that failed counts as delivered.
        if head is None or head.outcome() == (None, None):
            self._begun = self._begun or active is None
            return None
        with self._lock:
            step = feed.pop(waited)
            if active is None or self._leads(active):
                self.cursor, self._begun = step.after, True
            if active and step.ends_epoch:
                self._finish(active, step.after, None if self._sources else feed)
        result = head.result()
        assert result
        self._recorder.delivered(len(result.outputs[0]), asked, result.finished)
        if result.skipped:
            self._skips.add(result.skipped, step, self.program.schedule)
        return result

    def _finish(self, active: Pass, after: Cursor, spare: Feed | None) -> None:
        if self._leads(active):
            self.cursor, self._begun, self._leader, self._spare = after, False, None, spare
        active.feed = None
