"""RayExecutor, on a real cluster of two nodes. Only the second has CPUs, so batches must travel."""

import itertools
import json
import os
import signal
import threading
import time

import numpy as np
import pytest

import headrace
from headrace import PipelineError, RayExecutor, fn, tfrecord, types
from support import data_files
from support.data_files import cache_folder  # noqa: F401
from support.local_ray import local_cluster
from support.pictures import write_classes
from support.pipelines import build, classification, numbers, samples, values
from support.processes import run_python

pytestmark = pytest.mark.usefixtures("cluster")
ON_RAY = RayExecutor(workers=2)


@pytest.fixture(scope="module")
def cluster():
    with local_cluster([0, 2]) as started:
        yield started


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("classes"), per_class=11)


def contents(batches):
    """All that a user can see of some batches."""
    return [
        (
            output.layout(),
            [(each.dtype, each.shape, each.tobytes()) for each in samples(output)],
            [sample.source_info() for sample in output],
        )
        for outputs in batches
        for output in outputs
    ]


def two_epochs(pipe):
    return contents([*pipe, *pipe])


def assert_same_on_ray(graph, look=two_epochs, executor=ON_RAY, **settings):
    with build(graph, **settings) as local, build(graph, executor=executor, **settings) as remote:
        expected = look(local)
        assert expected
        assert look(remote) == expected
        assert "[ray]" in remote.explain()
    return expected


def failures(pipe):
    """What comes of each of the first batches."""
    found = []
    for _ in range(5):
        try:
            found.append(contents([pipe.run()]))
        except PipelineError as error:
            found.append(str(error))
    assert {type(each) for each in found} == {str, list}
    return found


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("last_batch", ["partial", "fill"])
def test_batches_equal_the_local_ones(root, last_batch):
    executor = RayExecutor(1, threads=2) if last_batch == "fill" else ON_RAY
    assert_same_on_ray(
        lambda: classification(root, "cpu"), two_epochs, executor, last_batch=last_batch
    )


def reader_graphs(folder):
    import pyarrow.parquet

    ragged = [np.arange(k) for k in range(9)]
    for k, array in enumerate(ragged):
        np.save(folder / f"{k}.npy", array)
    coco = data_files.write_coco(folder, data_files.coco_document())
    tar = data_files.write_tar(folder / "a.tar", [(f"{k}.txt", b"x" * k) for k in range(9)])
    records = data_files.write_tfrecord(
        folder / "a.rec", [data_files.example(n=k) for k in range(9)]
    )
    pyarrow.parquet.write_table(pyarrow.table({"n": ragged}), folder / "a.parquet", 2)
    features, read = {"n": tfrecord.FixedLenFeature([], tfrecord.int64, 0)}, fn.readers
    return {
        "arrays": lambda **shuffle: read.arrays(ragged, np.arange(9.0), **shuffle),
        "coco": lambda **shuffle: read.coco(**coco, **shuffle),
        "numpy": lambda **shuffle: read.numpy(file_root=folder, **shuffle),
        "parquet": lambda **shuffle: read.parquet(folder / "a.parquet", "n", **shuffle),
        "tfrecord": lambda **shuffle: read.tfrecord(path=records, features=features, **shuffle)[
            "n"
        ],
        "webdataset": lambda **shuffle: read.webdataset(paths=tar, ext="txt", **shuffle),
    }


@pytest.mark.parametrize("reader", sorted({*fn.readers.__all__} - {"file"}))
def test_every_reader_runs_on_workers(reader, tmp_path):
    graph = reader_graphs(tmp_path)[reader]
    assert_same_on_ray(lambda: graph(random_shuffle=True))


def test_delivered_batches_are_the_users(root):
    with build(lambda: classification(root, "cpu", 96), executor=ON_RAY) as pipe:
        kept = [images.as_array() for images, _ in pipe]
        for number, array in enumerate(kept):
            assert array.ctypes.data % 64 == 0
            array[...] = number
        list(pipe)
    assert [np.unique(array).tolist() for array in kept] == [[k] for k in range(6)]


def test_small_batches_computed_as_one_equal_the_local_ones(monkeypatch):
    always_four = property(lambda _: 4, lambda *_: None)
    monkeypatch.setattr(headrace.runtime.pace.Pace, "steps", always_four, raising=False)
    assert_same_on_ray(lambda: (numbers(50, random_shuffle=True), fn.random.uniform(shape=[3])))


def test_gpu_stages_stay_here_and_draw_the_same_numbers(model_gpu):
    def graph():
        first = fn.random.uniform(shape=[2], device="gpu")
        second = fn.random.uniform(shape=[2])
        total = first + second.gpu()
        return numbers(6, random_shuffle=True), total, total.cpu() * 2

    assert_same_on_ray(graph)
    with build(graph, executor=ON_RAY) as pipe:
        lines = [line for line in pipe.explain().splitlines() if line[0].isdigit()]
    assert [line.split()[1] for line in lines[:4]] == ["[gpu]", "[ray]", "[gpu]", "[gpu]"]
    assert "[cpu]" in lines[-1]


def test_the_gpu_decodes_what_workers_read_and_remembers_it(model_gpu, tmp_path):
    write_classes(tmp_path, per_class=1, size=(8, 8))

    def graph():
        return fn.decoders.image(fn.readers.file(file_root=tmp_path)[0], device="mixed")

    assert_same_on_ray(graph, contents, prefetch_queue_depth=1)
    known = headrace.imaging.entry_points._of_dataset
    known.clear()
    with build(graph, executor=ON_RAY, prefetch_queue_depth=1) as pipe:
        pipe.peek()
        assert [dataset.digest for dataset in known] == [
            dataset.digest for dataset in pipe._driver.datasets.values()
        ]


def test_branches_on_both_sides(device):
    def graph():
        number = numbers(9, random_shuffle=True)
        if number > 6:
            result = (number + fn.random.coin_flip()).gpu() * 2
        elif fn.random.coin_flip():
            result = (-number).gpu()
        else:
            result = number.gpu()
        return result

    settings = {"device_id": None if device == "gpu" else types.CPU_ONLY_DEVICE_ID}
    assert_same_on_ray(graph, batch_size=2, enable_conditionals=True, **settings)


@pytest.mark.parametrize(("saver", "loader"), [(None, ON_RAY), (ON_RAY, None)])
def test_saved_state_works_in_both_directions(saver, loader):
    def graph():
        return numbers(22, random_shuffle=True), fn.random.uniform()

    with build(graph, executor=saver, seed=None) as first:
        epoch = iter(first)
        next(epoch), next(epoch)
        state = json.loads(json.dumps(first.state_dict()))
        expected = contents([*epoch, *first])
    with build(graph, executor=loader, seed=None) as second:
        second.load_state_dict(state)
        assert two_epochs(second) == expected


def test_rescheduling_reaches_the_workers():
    def look(pipe):
        whole = contents(pipe)
        pipe.reschedule(shard=(1, 3), last_batch="fill")
        return whole, contents(pipe), contents(pipe.copy())

    whole, shard, _ = assert_same_on_ray(
        lambda: (numbers(22, random_shuffle=True), fn.random.uniform()), look
    )
    assert (len(whole), len(shard)) == (12, 4)


@pytest.fixture
def damaged(tmp_path):
    write_classes(tmp_path, per_class=10)
    for name in ("class0/1.jpg", "class0/2.jpg"):
        (tmp_path / name).write_bytes(b"not a picture")

    def graph():
        files, labels = fn.readers.file(file_root=tmp_path)
        return fn.resize(fn.decoders.image(files), size=[32, 32]), labels

    return graph


def test_a_bad_file_fails_its_own_batch_with_the_same_message(damaged):
    assert "class0/1.jpg" in assert_same_on_ray(damaged, failures)[0]


@pytest.mark.parametrize("last_batch", ["partial", "drop"])
def test_the_same_samples_are_skipped(damaged, last_batch):
    def look(pipe):
        return contents(pipe), pipe.skipped

    _, skipped = assert_same_on_ray(damaged, look, on_error="skip", last_batch=last_batch)
    assert len(skipped) == 2


@pytest.mark.parametrize("per_batch", [False, True])
def test_a_functions_error_in_a_branch_keeps_its_message_and_traceback(per_batch):
    class UnpicklableError(Exception):
        def __init__(self):
            super().__init__("seven")
            self.lock = threading.Lock()

    def refuse_seven(number):
        if 7 in np.ravel(number):
            raise UnpicklableError
        return number

    def graph():
        number = numbers(20)
        if number > 5:
            number = fn.python_function(number, function=refuse_seven, batch_processing=per_batch)
        return number

    assert (
        "UnpicklableError: seven"
        in assert_same_on_ray(graph, failures, enable_conditionals=True)[1]
    )
    with build(graph, 8, executor=ON_RAY, enable_conditionals=True) as pipe:
        with pytest.raises(PipelineError) as caught:
            pipe.run()
        assert "in refuse_seven" in caught.value.__cause__.__notes__[0]


def test_python_functions_run_on_several_workers_at_once(tmp_path):
    def meet(number):
        (tmp_path / str(os.getpid())).touch()
        deadline = time.monotonic() + 60
        while len(list(tmp_path.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
        return np.int64(len(list(tmp_path.iterdir())))

    with build(lambda: fn.python_function(numbers(2), function=meet), 1, executor=ON_RAY) as pipe:
        assert min(values(met)[0] for (met,) in pipe) >= 2
    assert not (tmp_path / str(os.getpid())).exists()


def test_stats_count_the_workers_time_and_name_its_kind():
    def graph():
        return fn.python_function(numbers(12), function=lambda number: time.sleep(0.02) or number)

    with build(graph, 1, executor=ON_RAY) as pipe:
        list(pipe)
        stats = pipe.stats()
    reader, *_, function = stats.operators
    assert {each.device for each in stats.operators} == {"ray"}
    assert (reader.work, function.work) == ("storage", "a Python callback")
    assert function.host_seconds >= 0.02 * stats.batches > 0


def sources():
    def by_sample(info):
        if info.idx_in_epoch == 10:
            raise StopIteration
        return np.full((info.idx_in_batch, 2), info.idx_in_epoch), np.float32(info.epoch_idx)

    def by_batch(info):
        if info.iteration == 3:
            raise StopIteration
        return [np.arange(info.epoch_idx + 1)] * (info.iteration + 1)

    def by_iteration(iteration):
        return np.full((2 if iteration == 2 else 4, 3), iteration)

    def samples_graph():
        ragged, epochs = fn.external_source(by_sample, 2, parallel=True, layout=["HW", None])
        return ragged, epochs + fn.random.uniform()

    return {
        "samples": samples_graph,
        "batches": lambda: fn.external_source(by_batch, batch_info=True, no_copy=True),
        "beside a reader": lambda: (fn.external_source(by_iteration), numbers(10)),
    }


@pytest.mark.parametrize("kind", sources())
def test_a_source_that_seeks_gives_the_same_epochs_and_resumes(kind):
    def look(pipe):
        epoch = iter(pipe)
        first, state = contents([next(epoch)]), pipe.state_dict()
        rest = contents([*epoch, *pipe])
        pipe.load_state_dict(state)
        assert two_epochs(pipe) == rest
        return first, rest

    assert_same_on_ray(sources()[kind], look)


def test_sources_on_both_sides_feed_the_gpu(model_gpu):
    def counting(info):
        if info.idx_in_epoch == 6:
            raise StopIteration
        return np.int32(info.idx_in_epoch)

    def graph():
        here = fn.external_source(counting, batch=False, device="gpu")
        return here + (fn.external_source(counting, batch=False) * 2).gpu()

    assert_same_on_ray(graph)


def test_a_source_runs_on_the_workers():
    def graph():
        return fn.external_source(lambda info: np.int64(os.getpid()), batch=False)

    with build(graph, executor=ON_RAY) as pipe:
        assert os.getpid() not in values(pipe.run()[0])


@pytest.mark.parametrize(
    "source",
    [
        lambda iteration: np.full((4, 1), 1 // (iteration - 2)),
        lambda iteration: np.zeros((4, 1), np.int32 if iteration == 2 else np.int64),
    ],
)
def test_a_sources_error_keeps_its_batch_and_message(source):
    assert "failed" in assert_same_on_ray(lambda: fn.external_source(source), failures)[2]


def test_samples_of_a_source_can_be_skipped():
    def graph():
        number = fn.external_source(lambda info: np.int64(info.idx_in_epoch), batch=False)
        return fn.python_function(number, function=lambda n: np.int64(8 // (int(n) - 5)))

    def look(pipe):
        return contents(itertools.islice(pipe, 3)), pipe.skipped

    assert len(assert_same_on_ray(graph, look, on_error="skip")[1]) == 1


@pytest.mark.parametrize("source", [None, [np.zeros(4)], iter([]), lambda: np.zeros(4)])
def test_a_source_that_cannot_seek_is_refused(source):
    with pytest.raises(ValueError, match=r"external_source \(.*test_ray.py:\d+\) cannot seek"):
        build(lambda: fn.external_source(source), executor=ON_RAY).build()


def test_what_cannot_be_pickled_is_named_unless_it_stays_here(model_gpu):
    lock = threading.Lock()

    def graph(device):
        number = numbers(4).gpu() if device == "gpu" else numbers(4)
        return -fn.python_function(number, function=lambda number: lock and number)

    with pytest.raises(TypeError, match=r"python_function \(.*\) cannot be sent to Ray"):
        build(lambda: graph("cpu"), executor=ON_RAY).build()
    assert_same_on_ray(lambda: graph("gpu"))


def test_memory_stays_bounded_under_a_slow_consumer(tmp_path):
    from ray._private.internal_api import get_memory_info_reply, get_state_from_address

    def large(number):
        (tmp_path / str(number)).touch()
        return np.full(1 << 20, number, np.uint8)

    def in_use():
        held, idle = headrace.memory_usage()["host"]
        return held - idle

    def stored():
        stats = get_memory_info_reply(get_state_from_address()).store_stats
        assert stats.spilled_bytes_total == 0
        return stats.object_store_bytes_used

    depth, before = ON_RAY.batches_in_flight, in_use()
    graph = lambda: fn.python_function(numbers(200), function=large)  # noqa: E731
    with build(graph, 1, executor=ON_RAY, num_threads=1) as pipe:
        for taken, _ in zip(range(1, 25), pipe, strict=False):
            wait_until(lambda: len(list(tmp_path.iterdir())) >= taken + depth)  # noqa: B023
            time.sleep(0.5 if taken == 24 else 0)
            assert len(list(tmp_path.iterdir())) == taken + depth
            assert in_use() - before <= (depth + 2) * 1.3 * 2**20
        wait_until(lambda: stored() < 1 << 20)


def test_a_worker_killed_in_mid_epoch_changes_no_batch(root, tmp_path):
    trainer, victim = os.getpid(), tmp_path / "victim"

    def die_once(number):
        if number == 13 and os.getpid() != trainer and not victim.exists():
            victim.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    def graph():
        return *classification(root, "cpu"), fn.python_function(numbers(22), function=die_once)

    assert_same_on_ray(graph)
    assert victim.exists()


def test_ray_is_imported_only_when_needed_and_never_started_by_us():
    script = """
        import sys
        from headrace import RayExecutor
        from support.pipelines import build, numbers
        pipe = build(lambda: numbers(4), executor=RayExecutor(2))
        assert "ray" not in sys.modules
        import ray
        ray.init = None
        try:
            pipe.build()
        except RuntimeError as error:
            print(error)
    """
    assert "call ray.init() first" in run_python(script).stdout


def test_a_script_may_end_with_batches_in_flight(cluster):
    script = """
        import sys, time
        from headrace import RayExecutor, fn
        from support.pipelines import build, numbers
        import ray
        ray.init(sys.argv[1])
        slow = lambda: fn.python_function(numbers(99), function=lambda n: time.sleep(0.1) or n)
        pipe = build(slow, 1, executor=RayExecutor(2))
        pipe.run()
    """
    assert "Traceback" not in run_python(script, cluster.address).stderr


def test_a_pipeline_ends_with_an_error_if_ray_is_shut_down(cluster, tmp_path):
    import ray

    def stall(number):
        (tmp_path / "begun").touch()
        time.sleep(600)

    with build(lambda: fn.python_function(numbers(9), function=stall), 1, executor=ON_RAY) as pipe:
        pipe.schedule_run()
        wait_until((tmp_path / "begun").exists)
        ray.shutdown()
        try:
            for _ in range(6):
                with pytest.raises(PipelineError, match="Ray was shut down"):
                    pipe.run()
            assert not ray.is_initialized()
        finally:
            ray.init(cluster.address, log_to_driver=False)
        with pytest.raises(PipelineError, match="Ray was shut down"):
            next(iter(pipe))
