"""The threads that share the bulk work of a batch."""

import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeAlias

from headrace.threads import join_all

Task: TypeAlias = Callable[[int, int], None]

# Below this many bytes to a sample, more than a few threads only fight over the GIL.
_WORTH_THE_GIL, _FEW_THREADS = 32 << 10, 2
# From so many threads on, one is left to a second lane. Its batch is then read and planned by the
# time that the others come to it.
MANY_THREADS = 8


def is_worth_the_gil(samples: int, nbytes: int) -> bool:
    return nbytes >= samples * _WORTH_THE_GIL


class Turn:
    """Lets one lane at a time queue work on the GPU.

    Each CUDA call gives up the GIL. Lanes that interleave there finish no sooner, and all hold
    their device memory meanwhile.
    """

    def __init__(self, ledger: "Ledger") -> None:
        self._lock, self._holder, self._ledger = threading.Lock(), 0, ledger

    def take(self) -> None:
        if self._holder != threading.get_ident():
            began = time.perf_counter()
            self._lock.acquire()
            self._ledger.seconds -= time.perf_counter() - began
            self._holder = threading.get_ident()

    def give(self) -> None:
        """Called before anything that takes long."""
        if self._holder == threading.get_ident():
            self._holder = 0
            self._lock.release()


class _Job:
    """Parts that any thread may take, and that the caller waits for."""

    def __init__(self, task: Task, bounds: Sequence[int]) -> None:
        self.task: Task | None = task
        self.parts = iter([*itertools.pairwise(bounds)])
        self.seconds: list[float] = []
        self.errors: dict[int, BaseException] = {}
        self._unfinished = itertools.count(len(bounds) - 2, -1)
        self.finished = threading.Lock()
        self.finished.acquire()

    def work(self) -> None:
        for start, stop in self.parts:
            began = time.perf_counter()
            try:
                self.task(start, stop)  # type: ignore[misc]
            except BaseException as error:
                self.errors[start] = error
            self.seconds.append(time.perf_counter() - began)
            if not next(self._unfinished):
                self.finished.release()


class Ledger(threading.local):
    """What to add to a lane's own time to get the time worked: helpers' time, less its waits."""

    seconds = 0.0


class Workers:
    """At most `count` tasks run at once, whichever batches they belong to."""

    def __init__(self, count: int, lanes: int = 1) -> None:
        self.count, self.ledger = count, Ledger()
        self._most_helpers = count - (2 if lanes > 1 and count >= MANY_THREADS else 1)
        self.turn = Turn(self.ledger)
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._permits: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(count):
            self._permits.put(None)
        self._threads: list[threading.Thread] = []
        self._crowded = threading.Lock()
        self._starting, self._closed = threading.Lock(), False

    def share(self, task: Task, bounds: Sequence[int]) -> None:
        """Calls `task(start, stop)` between each two bounds. The first error in order is raised."""
        self.turn.give()
        if len(bounds) < 2:
            return
        began = time.perf_counter()
        job, helpers = _Job(task, bounds), min(len(bounds) - 2, self._most_helpers)
        with self._starting:
            helpers = 0 if self._closed else helpers
            while helpers and len(self._threads) < self._most_helpers:
                thread = threading.Thread(target=self._serve, name="headrace-worker", daemon=True)
                thread.start()
                self._threads.append(thread)
            for _ in range(helpers):
                self._jobs.put(job)
        self._work_on(job)
        job.finished.acquire()
        self.ledger.seconds += sum(job.seconds) - (time.perf_counter() - began)
        job.task = None  # a helper that has yet to see the job must not keep its memory
        if job.errors:
            try:
                raise job.errors[min(job.errors)]
            finally:
                job.errors.clear()

    def share_python(self, task: Task, samples: int, nbytes: int) -> None:
        """For a task that runs Python for each sample, of which there are `nbytes` in all."""
        if is_worth_the_gil(samples, nbytes):
            self.share(task, self.split(samples))
            return
        self.turn.give()
        began = time.perf_counter()
        with self._crowded:
            self.ledger.seconds -= time.perf_counter() - began
            self.share(task, self.split(samples, -(-samples // _FEW_THREADS)))

    def lend(self, task: Callable[[int], None], wanted: int) -> None:
        """Tells `task` how many threads it may keep busy: one, or up to `wanted` free ones."""
        self.turn.give()
        asked, count = time.perf_counter(), 1
        self._permits.get()
        with contextlib.suppress(queue.Empty):
            while count < wanted:
                self._permits.get_nowait()
                count += 1
        began = time.perf_counter()
        try:
            task(count)
        finally:
            for _ in range(count):
                self._permits.put(None)
        self.ledger.seconds += (count - 1) * (time.perf_counter() - began) - (began - asked)

    def split(self, samples: int, at_least: int = 1) -> list[int]:
        """Even bounds, one part for each thread, but with `at_least` samples in a part."""
        parts = max(min(self.count, samples // at_least), 1)
        return [samples * part // parts for part in range(parts + 1)]

    def close(self, block: bool) -> None:
        """Batches under way go on, on their own lanes.

        It takes no lock, since the collector may call it on any thread, at any point.
        """
        self._closed = True
        self._jobs.put(None)
        if block:
            join_all(self._threads)

    def _serve(self) -> None:
        while job := self._jobs.get():
            if job.task:
                self._work_on(job)
        self._jobs.put(None)

    def _work_on(self, job: _Job) -> None:
        self._permits.get()
        try:
            job.work()
        finally:
            self._permits.put(None)
