"""Waits for many slow things at once."""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from headrace.promise import Promise
from headrace.threads import Threads

T = TypeVar("T")
R = TypeVar("R")


def concurrently(function: Callable[[T], R], items: Iterable[T], width: int) -> Iterator[R]:
    """`map`, on up to `width` threads. An error or an interrupt waits for none of them."""
    if width == 1:
        yield from map(function, items)
        return
    pool = Threads(width, "headrace-storage")
    started: collections.deque[Promise[R]] = collections.deque()
    try:
        for item in items:
            started.append(pool.submit(function, item))
            if len(started) > 4 * width:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
        pool.shutdown()
    finally:
        pool.shutdown(wait=False)
