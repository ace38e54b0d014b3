import threading

from headrace.runtime.workers import Workers


def test_the_collector_may_close_workers_while_they_start_a_thread(monkeypatch):
    workers, started, start, parts = Workers(3), [], threading.Thread.start, []

    def close_and_start(thread):
        workers.close(block=False)
        started.append(thread)
        start(thread)

    arguments = lambda *bounds: parts.append(bounds), range(4)
    lane = threading.Thread(target=workers.share, args=arguments, daemon=True)
    monkeypatch.setattr(threading.Thread, "start", close_and_start)
    start(lane)
    lane.join(30)
    for thread in started:
        thread.join(30)
    assert sorted(parts) == [(0, 1), (1, 2), (2, 3)]
    assert [thread.is_alive() for thread in started] == [False, False]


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
