"""A thread pool that cannot keep the process alive.

The standard library's waits for its tasks at exit, without limit. Ours call users' code, which may
be blocked for good while it fetches a batch that nobody will ask for.
"""

import atexit
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from headrace.promise import Promise

# How long work under way may take to end: normally, and after Ctrl-C.
_PATIENCE, _PATIENCE_IF_INTERRUPTED = 5.0, 0.3


def join_all(threads: Iterable[threading.Thread]) -> None:
    error = sys.exception() or getattr(sys, "last_value", None)
    interrupted = isinstance(error, KeyboardInterrupt)
    deadline = time.monotonic() + (_PATIENCE_IF_INTERRUPTED if interrupted else _PATIENCE)
    for thread in set(threads) - {threading.current_thread()}:
        thread.join(max(deadline - time.monotonic(), 0))


class Threads:
    """Tasks start in the order given. `prepare` is called on each thread first."""

    def __init__(self, count: int, name: str, prepare: Callable[[], None] | None = None) -> None:
        self._count, self._name, self._prepare = count, name, prepare
        self._tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._closed = False
        _pools.add(self)

    def submit(
        self, function: Callable[..., Any], *arguments: Any, others: Iterable[Promise[Any]] = ()
    ) -> Promise[Any]:
        """`others` are cancelled with the task, if that never begins."""
        promise: Promise[Any] = Promise()
        self._tasks.put((promise, others, function, arguments))
        if self._closed:
            raise RuntimeError("the pipeline is closed")
        if len(self._threads) < self._count:
            name = f"{self._name}_{len(self._threads)}"
            thread = threading.Thread(target=self._serve, name=name, daemon=True)
            thread.start()
            self._threads.append(thread)
        return promise

    def shutdown(self, wait: bool = True) -> None:
        """Tasks that have not begun are cancelled."""
        self._closed = True
        self._tasks.put(None)
        if wait:
            join_all(self._threads)

    def _serve(self) -> None:
        if self._prepare:
            self._prepare()
        while self._run_next():
            pass
        self._tasks.put(None)

    def _run_next(self) -> bool:
        """A call of its own, so that nothing of a finished task is kept while the thread idles."""
        if (task := self._tasks.get()) is None:
            return False
        promise, others, function, arguments = task
        if self._closed:
            for each in (promise, *others):
                each.cancel()
            return True
        try:
            promise.settle(function(*arguments))
        except BaseException as error:
            promise.settle(None, error)
        return True


_pools: weakref.WeakSet[Threads] = weakref.WeakSet()
os.register_at_fork(after_in_child=_pools.clear)


@atexit.register
def _end_all() -> None:
    """Kernels and CUDA calls should not be under way while the interpreter is taken apart."""
    pools = list(_pools)
    for pool in pools:
        pool.shutdown(wait=False)
    join_all(thread for pool in pools for thread in pool._threads)
