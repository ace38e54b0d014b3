import threading
from concurrent.futures import CancelledError

import pytest

from headrace.promise import Promise
from headrace.threads import Threads


def test_every_waiter_gets_the_first_outcome():
    promise, found = Promise(), []
    waiters = [threading.Thread(target=lambda: found.append(promise())) for _ in range(3)]
    for waiter in waiters:
        waiter.start()
    promise.settle("first")
    promise.settle("second")
    promise.cancel()
    for waiter in waiters:
        waiter.join()
    assert found == ["first"] * 3


def test_closing_cancels_only_the_tasks_that_have_not_begun():
    pool, begun, go_on, other = Threads(1, "test"), Promise(), Promise(), Promise()
    running = pool.submit(lambda: begun.settle(None) or 1 / go_on())
    waiting = pool.submit(int, others=[other])
    begun()
    pool.shutdown(wait=False)
    go_on.settle(0)
    with pytest.raises(ZeroDivisionError):
        running.result()
    for cancelled in waiting, other:
        with pytest.raises(CancelledError):
            cancelled.result()
