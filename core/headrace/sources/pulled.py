"""Sources that call the user's code: in order on one thread, or in worker processes."""

import collections
import contextlib
import functools
import itertools
import pickle
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, cast

from headrace.memory import foreign
from headrace.promise import Promise
from headrace.runtime.order import Cursor, Step
from headrace.runtime.run import Fed
from headrace.sources.base import Pull, Source
from headrace.sources.intake import Intake
from headrace.sources.puller import Puller, Wanted
from headrace.threads import Threads


class _PulledSource(Source):
    def __init__(self, puller: Puller, intakes: Sequence[Intake]) -> None:
        self._puller, self._intakes = puller, intakes
        self._ahead: collections.deque[Pull] = collections.deque()
        self._epoch = self._head = 0
        self._restart_due = False

    def _request(self, wanted: Wanted, skip: int | None) -> Pull:
        """Starts to fetch a batch, after a restart if `skip` is given."""
        raise NotImplementedError

    def seek(self, cursor: Cursor) -> None:
        if (cursor.epoch, cursor.batches) == (self._epoch, self._head):
            return
        self._epoch, self._head = cursor.epoch, cursor.batches
        if self._puller.rewinds or self._at_end():
            self._ahead.clear()
            self._restart_due = True

    def pull(self, step: Step) -> Pull:
        index = step.cursor.batches - self._head
        if index == len(self._ahead):
            skip = None
            if self._restart_due:
                passed = step.cursor.batches if self._puller.per_batch else step.turn
                skip, self._restart_due = passed * self._puller.rewinds, False
            wanted = Wanted(step.cursor.epoch, step.cursor.batches, step.turn, range(step.size))
            self._ahead.append(self._request(wanted, skip))
        return self._ahead[index]

    def advance(self) -> None:
        self._ahead.popleft()
        self._head += 1

    def _at_end(self) -> bool:
        with contextlib.suppress(Exception):  # an error stays in line, for its own batch
            return bool(self._ahead) and self._ahead[0]() is None
        return False

    def _taken(self, outputs: Sequence[Any] | None) -> Fed | None:
        if outputs is None:
            return None
        batches = [intake.take(data) for intake, data in zip(self._intakes, outputs, strict=True)]
        return Fed(tuple(batches), made=time.perf_counter())


class ThreadSource(_PulledSource):
    """`thread` is shared by a pipeline's sources, so that they are called in a fixed order."""

    def __init__(self, puller: Puller, intakes: Sequence[Intake], thread: Threads) -> None:
        super().__init__(puller, intakes)
        self._thread = thread

    def _request(self, wanted: Wanted, skip: int | None) -> Pull:
        return self._thread.submit(self._fetch, wanted, skip)

    def at_hand(self, step: Step) -> bool:
        index = step.cursor.batches - self._head
        return index < len(self._ahead) and cast("Promise[Any]", self._ahead[index]).done

    def _fetch(self, wanted: Wanted, skip: int | None) -> Fed | None:
        if skip is not None:
            self._puller.restart(skip)
        if self._puller.per_batch:
            batches = self._puller.pull(wanted, [intake.take for intake in self._intakes])
            return None if batches is None else Fed(tuple(batches), made=time.perf_counter())
        return self._taken(self._puller.pull(wanted, [intake.snapshot for intake in self._intakes]))

    def close(self, block: bool) -> None:
        self._thread.shutdown(block)


class ProcessSource(_PulledSource):
    """Workers are started afresh, not forked, so CUDA and threads in this process do no harm."""

    def __init__(self, puller: Puller, intakes: Sequence[Intake], workers: int) -> None:
        import cloudpickle  # only this feature pays for these imports
        import loky

        super().__init__(puller, intakes)
        self._workers = workers if puller.indexed else 1  # an iterator has one state
        self._last_is_short: Callable[[], bool] | None = None
        self._pool = loky.ProcessPoolExecutor(
            self._workers, initializer=_install, initargs=[cloudpickle.dumps(puller)]
        )

    def _request(self, wanted: Wanted, skip: int | None) -> Pull:
        size = len(wanted.samples)
        count = 1 if self._puller.per_batch else min(self._workers, size)
        bounds = itertools.pairwise(size * part // count for part in range(count + 1))
        parts = [wanted._replace(samples=range(*bound)) for bound in bounds]
        try:
            futures = [self._pool.submit(_pull, part, skip, len(self._intakes)) for part in parts]
        except Exception as error:  # a worker has died; that too arrives with a batch
            return functools.partial(_raise, error)
        if self._last_is_short is None:
            # loky has just arranged to wait for its tasks at exit. This comes before that.
            threading._register_atexit(_kill, weakref.ref(self._pool))  # type: ignore[attr-defined]

        def samples() -> list[list[Any]]:
            outputs: list[list[Any]] = [[] for _ in self._intakes]
            for part, future in zip(parts, futures, strict=True):
                for column, more in zip(outputs, future.result() or (), strict=False):
                    column += more
                if len(outputs[0]) < part.samples.stop:
                    break
            return outputs

        def is_short() -> bool:
            return not any(f.exception() for f in futures) and len(samples()[0]) < size

        # Only one worker saw the end of the data, so the batch before must be asked.
        follows_end = self._last_is_short if skip is None else None
        self._last_is_short = is_short

        @functools.cache
        def gather() -> Fed | None:
            if self._puller.per_batch:
                return self._taken(futures[0].result())
            if follows_end and follows_end():
                return None
            outputs = samples()
            return self._taken(outputs if outputs[0] else None)

        return gather

    def close(self, block: bool) -> None:
        self._pool.shutdown(block, kill_workers=True)


def _kill(pool: Callable[[], Any]) -> None:
    if alive := pool():
        alive.shutdown(kill_workers=True)


def _raise(error: Exception) -> None:
    raise error


# In a worker process. Unpickled at the first task, so that a failure has a task to be reported by.
_pickled_puller = b""


def _install(pickled: bytes) -> None:
    global _pickled_puller
    _pickled_puller = pickled


@functools.cache
def _worker_puller() -> Puller:
    puller: Puller = pickle.loads(_pickled_puller)
    return puller


def _pull(wanted: Wanted, skip: int | None, outputs: int) -> list[Any] | None:
    puller = _worker_puller()
    if skip is not None:
        puller.restart(skip)
    return puller.pull(wanted, [_host_batch if puller.per_batch else _host_array] * outputs)


def _host_array(data: Any) -> Any:
    source = foreign.view(data)
    if source.order.gpu:
        raise ValueError("with parallel=True the source must return data on the CPU")
    return source.array.copy()


def _host_batch(data: Any) -> Any:
    source = foreign.view_batch(data)
    return (
        _host_array(source) if isinstance(source, foreign.Foreign) else [*map(_host_array, source)]
    )
