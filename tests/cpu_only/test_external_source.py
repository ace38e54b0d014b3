import os
import signal
import sys
import threading
import time
import weakref

import cloudpickle
import numpy as np
import psutil
import pytest
import torch

from headrace import PipelineError, fn, types
from headrace.tensors import TensorListCPU
from support.pipelines import assert_all_equal, build, numbers, samples, values

# Worker processes cannot import this module under the name that pytest gives it.
cloudpickle.register_pickle_by_value(sys.modules[__name__])

BATCHES = [np.array([0, 1]), np.array([2, 3]), np.array([4])]
EPOCH = [[0, 1], [2, 3], [4]]


def listed(batches):
    return [values(outputs[0]) for outputs in batches]


def source_of(source, batch_size=2, **options):
    return build(lambda: fn.external_source(source, **options), batch_size, py_num_workers=2)


def by_sample(info):
    if info.idx_in_epoch == 5:
        raise StopIteration
    return np.array(info.idx_in_epoch)


def by_iteration(iteration):
    if iteration == 3:
        raise StopIteration
    return BATCHES[iteration]


class Resetting:
    def __iter__(self):
        self._items = iter(BATCHES)
        return self

    def __next__(self):
        return next(self._items)


SOURCES = {
    "list": (BATCHES, {"batch": True}),
    "generator function": (lambda: (yield from BATCHES), {"batch": True}),
    "samples": (np.arange(5), {"batch": False}),
    "sample info": (by_sample, {"batch": False}),
    "iteration": (by_iteration, {"batch": True}),
    "batch info": (lambda info: by_iteration(info.iteration), {"batch": True, "batch_info": True}),
}


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("kind", SOURCES)
def test_each_kind_of_source_gives_whole_epochs_and_resumes(kind, parallel):
    source, options = SOURCES[kind]
    with source_of(source, parallel=parallel, **options) as pipe:
        assert listed([pipe.peek()]) == EPOCH[:1]
        assert listed(pipe) == EPOCH
        next(iter(pipe))
        state = pipe.state_dict()
        assert listed(pipe) == EPOCH
        pipe.load_state_dict(state)
        assert listed(pipe) == EPOCH[1:]


def test_callbacks_are_told_where_they_are():
    pipe = source_of(lambda info: np.array(info), batch=False)
    pipe.set_epoch(7)
    pipe.run()
    assert values(pipe.run()[0]) == [[2, 0, 1, 7], [3, 1, 1, 7]]
    assert values(source_of(lambda info: np.array([info]), batch_info=True).run()[0]) == [[0, 0]]


def test_an_iterator_is_called_in_order_from_one_thread_and_loses_nothing():
    threads = set()

    def items():
        for value in range(20):
            threads.add(threading.current_thread())
            yield np.array([value])

    pipe = build(lambda: fn.external_source(items()), prefetch_queue_depth=6)
    taken = [next(iter(pipe)), pipe.peek(), next(iter(pipe)), pipe.run()]
    assert listed([*taken, *pipe]) == [[0], [1], *([value] for value in range(1, 20))]
    assert listed(pipe) == []
    assert len(threads) == 1


def test_an_iterator_that_resets_itself_is_started_again():
    pipe = source_of(Resetting())
    assert [listed(pipe), listed(pipe)] == [EPOCH, EPOCH]


@pytest.mark.parametrize("cycle", [None, "raise"])
def test_run_stops_at_the_end_until_reset(cycle):
    pipe = source_of(BATCHES, cycle=cycle)
    for _ in range(2):
        assert listed(pipe.run() for _ in range(3)) == EPOCH
        for _ in range(2):
            with pytest.raises(StopIteration):
                pipe.run()
        pipe.reset()


def test_a_quiet_cycle_never_ends():
    pipe = source_of(np.arange(3), batch=False, cycle="quiet")
    assert listed(pipe.run() for _ in range(3)) == [[0, 1], [2, 0], [1, 2]]
    with pytest.raises(ValueError, match="cycle needs a collection"):
        source_of((x for x in BATCHES), cycle=True)


def test_several_outputs_beside_a_reader():
    def pair(info):
        return np.full((1, 2), info.idx_in_epoch, np.uint8), np.float32(info.epoch_idx)

    def graph():
        options = {"layout": ["HW", None], "dtype": [types.UINT8, types.FLOAT]}
        return numbers(3), *fn.external_source(pair, 2, batch=False, **options)

    pipe = build(graph, 2)
    for epoch in range(2):
        *_, (labels, grids, epochs) = pipe
        assert (values(labels), values(grids), values(epochs)) == ([2], [[[2, 2]]], [epoch])
        assert grids.layout() == "HW"
    with pytest.raises(PipelineError, match="gave 1, the reader gave 2"):
        build(lambda: (numbers(4), fn.external_source([BATCHES[2]])), 2).run()


def test_an_error_arrives_with_its_own_batch():
    def source(iteration):
        return np.array([1 // (iteration - 2)])

    pipe = build(lambda: fn.external_source(source), prefetch_queue_depth=5)
    assert listed(pipe.run() for _ in range(2)) == [[-1], [-1]]
    with pytest.raises(PipelineError, match=r"external_source \(.*source.py:\d+\).*ZeroDivision"):
        pipe.run()
    assert values(pipe.run()[0]) == [1]


@pytest.mark.parametrize(
    "convert", [torch.from_numpy, np.ndarray.__dlpack__, lambda x: [*torch.from_numpy(x)], np.array]
)
def test_no_copy_shares_memory_and_keeps_it_alive(convert):
    pipe, data = source_of(None, name="x", no_copy=True), np.arange(4).reshape(2, 2).copy()
    alive, fed = weakref.ref(data), data if convert is np.array else convert(data)
    pipe.feed_input("x", fed)
    del data, fed
    (batch,) = pipe.run()
    alive()[0, 0] = 9
    assert values(batch) == [[9, 1], [2, 3]]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.ones((2, 4))[:, ::2], {"no_copy": True}, r"strides \(32, 16\)"),
        ([np.ones(4)[::-1]], {"no_copy": True}, r"strides \(-8,\)"),
        (np.ones((2, 1), np.float32), {}, "data is float32, but this source is float64"),
        (np.ones(2), {}, r"0 dimension\(s\), but this source's have 1"),
        (np.ones((3, 1)), {}, "1 to batch_size=2 samples, not 3"),
        ([np.ones(1), np.ones(1, int)], {}, "sample 1 is int64"),
        (np.array(["a"]), {}, "not a supported type"),
        ([], {}, "at least one sample"),
    ],
)
def test_bad_data_is_refused_and_nothing_is_lost(data, options, message):
    pipe = source_of(None, name="x", **options)
    pipe.feed_input("x", np.ones((1, 1)))
    with pytest.raises((TypeError, ValueError), match=message):
        pipe.feed_input("x", data)
    assert listed(pipe) == [[[1]]]


@pytest.mark.parametrize("odd", [None, "strided", "big-endian"])
def test_a_list_of_large_arrays_is_copied_whole(device, odd):
    arrays = [np.arange(rows * 1000, dtype=np.int32).reshape(-1, 1000) for rows in (900, 0, 1, 700)]
    given = [array.copy() for array in arrays]
    if odd:
        given[3] = np.asfortranarray(given[3]) if odd == "strided" else given[3].astype(">i4")
    pipe = build(lambda: fn.copy(fn.external_source(name="x"), device=device))
    pipe.feed_input("x", given)
    for array in given:
        array[:] = 0
    assert_all_equal(samples(pipe.run()[0]), arrays)


def test_another_pipelines_batch_is_copied_and_checked():
    batch = TensorListCPU([np.ones((2, 1), np.float32), np.ones((1, 3), np.float32)], "HW")
    pipe = build(lambda: fn.external_source(name="x"))
    pipe.feed_input("x", batch)
    batch.at(0)[:] = 7
    (found,) = pipe.run()
    assert (found.layout(), found.shape()) == ("HW", [(2, 1), (1, 3)])
    assert found.at(0).tolist() == [[1], [1]]
    with pytest.raises(TypeError, match="float64"):
        pipe.feed_input("x", TensorListCPU(np.ones((2, 1, 1))))


def test_feeding_by_node_and_dalis_scheduling():
    node = fn.external_source()
    pipe = build(lambda: node)
    with pytest.raises(RuntimeError, match="call feed_input"):
        pipe.run()
    with pytest.raises(RuntimeError, match="call schedule_run"):
        pipe.share_outputs()
    with pytest.raises(ValueError, match="'y' is not an external_source"):
        pipe.feed_input("y", BATCHES[0])
    for batch in BATCHES:
        pipe.feed_input(node, batch[:, None], layout="C")
        pipe.schedule_run()
    first = pipe.share_outputs()
    pipe.release_outputs()
    assert listed([first, pipe.outputs(), pipe.outputs()]) == [[[0], [1]], [[2], [3]], [[4]]]
    assert first[0].layout() == "C"


def test_blocking_waits_for_another_thread():
    pipe = source_of(None, name="x", blocking=True)
    threading.Timer(0.2, pipe.feed_input, ["x", BATCHES[0]]).start()
    assert values(pipe.run()[0]) == [0, 1]


def test_closures_run_in_worker_processes_which_end_with_the_pipeline():
    offset = 100
    with source_of(
        lambda info: np.array([os.getpid(), offset + info.idx_in_epoch]), 4, parallel=True
    ) as pipe:
        rows = np.concatenate([pipe.run()[0].as_array() for _ in range(5)])
        workers = [psutil.Process(pid) for pid in set(rows[:, 0].tolist())]
    assert rows[:, 1].tolist() == list(range(100, 120))
    assert os.getpid() not in rows[:, 0]
    assert psutil.wait_procs(workers, 20)[1] == []


def test_a_dead_worker_is_an_error():
    def source(info):
        if info.iteration == 6:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.01)
        return np.array(0)

    with source_of(source, parallel=True) as pipe:
        with pytest.raises(PipelineError, match=r"(?s)external_source .*SIGKILL"):
            listed(pipe)
        with pytest.raises(PipelineError, match="TerminatedWorkerError"):
            listed(pipe)


def test_dl_tensor_python_function():
    def function(capsule):
        return torch.utils.dlpack.to_dlpack(torch.from_dlpack(capsule) * 2)

    pipe = build(lambda: fn.dl_tensor_python_function(numbers(3), function=function))
    assert listed(pipe) == [[0, 2, 4]]
