import threading

from headrace.runtime.workers import Workers


def test_a_long_job_on_many_threads_leaves_one_to_the_next_lane():
    workers, begun, go_on = Workers(8, lanes=2), threading.Semaphore(0), threading.Event()

    def block(start, stop):
        begun.release()
        go_on.wait()

    first = threading.Thread(target=workers.share, args=(block, range(30)))
    first.start()
    try:
        assert all(begun.acquire(timeout=60) for _ in range(7))
        parts = []
        workers.share(lambda *bounds: parts.append(bounds), [0, 1, 2])
        assert parts == [(0, 1), (1, 2)]
        assert not begun.acquire(blocking=False)
    finally:
        go_on.set()
        first.join()
        workers.close(block=True)
