"""Pools, scratchpads and stream order, against the model of a GPU."""

import gc
import itertools
import threading

import numpy as np
import pytest

import headrace
from headrace import PipelineError, fn, pipeline, types
from headrace.memory import AccessOrder, Scratchpad, pool, pools
from headrace.memory.export import Dense
from headrace.memory.span import _Claim
from support.kernel_emulator import host_bytes
from support.model_gpu import import_capsule
from support.pipelines import build, keep_pace_steady, numbers, values
from support.processes import eventually


def wrong_batches(gpu, export, count=100):
    """A consumer that is as slow as can be: its stream runs only when it has to."""
    stream, seen = gpu.new_stream(), []
    with build(lambda: numbers(count).gpu(), 1, prefetch_queue_depth=6) as pipe:
        for (batch,) in pipe:
            memory = host_bytes(export(batch, stream).ctypes.data, 4).view(np.int32)
            stream.enqueue(lambda memory=memory: seen.append(int(memory[0])))
    stream.synchronize()
    return sum(value != index for index, value in enumerate(seen)) + count - len(seen)


def on_current_stream(gpu):
    def export(batch, stream):
        with gpu.on_stream(stream.ptr):
            return import_capsule(batch.__dlpack__(stream=stream.ptr))

    return export


def test_a_slow_consumer_is_safe_and_neither_blocks_nor_fills_the_device(model_gpu):
    assert wrong_batches(model_gpu, on_current_stream(model_gpu), 1000) == 0
    assert model_gpu.host_waits[threading.current_thread().name] == 0
    assert pool("device").usage().held <= 20 * 512


def test_without_the_release_event_it_is_not(model_gpu, monkeypatch):
    monkeypatch.setattr(_Claim, "release_marks", lambda self: [])
    assert wrong_batches(model_gpu, on_current_stream(model_gpu)) > 50


def test_memory_exported_to_an_unknown_stream_waits_for_the_whole_device(model_gpu):
    class Keeping(list):
        """Keeps each array until its read is queued, as a framework does."""

        def __call__(self, batch, stream):
            batch.data_ptr()
            self[:] = [import_capsule(batch.__dlpack__(stream=-1))]
            return self[0]

    assert wrong_batches(model_gpu, Keeping()) == 0
    assert eventually(lambda: model_gpu.host_waits["headrace-janitor"])


def test_a_stream_that_is_gone_is_not_touched(model_gpu):
    stream = model_gpu.new_stream()
    with build(lambda: numbers(4).gpu()) as pipe:
        capsule = pipe.peek()[0].__dlpack__(stream=stream.ptr)
    idle = pool("device").usage().idle
    stream.destroy()
    del capsule
    assert eventually(lambda: pool("device").usage().idle > idle)


@pytest.mark.parametrize("protected", [True, False])
def test_a_consumer_waits_for_a_slow_producer(model_gpu, monkeypatch, protected):
    if not protected:
        monkeypatch.setattr(Dense, "use_on", lambda self, order: None)
    producer, consumer, array = model_gpu.new_stream(), model_gpu.new_stream(), device_array(0)
    producer.enqueue(lambda: array.fill(7))
    batch = headrace.tensors.TensorListGPU(array, stream=producer)
    shared, seen = import_capsule(batch.__dlpack__(stream=consumer.ptr)), []
    consumer.enqueue(lambda: seen.extend(shared.tolist()))
    consumer.synchronize()
    assert seen == [7 if protected else 0] * 4


def device_array(value):
    array = pool("device").lease(16).array(np.int32)
    array[:] = value
    return Interface(array)


class Interface:
    def __init__(self, array):
        self.__cuda_array_interface__, self.fill = array.__cuda_array_interface__, array.fill


@pytest.mark.parametrize("no_copy", [False, True])
def test_the_producers_stream_is_honoured(model_gpu, no_copy):
    pipe = build(lambda: fn.external_source(name="x", device="gpu", no_copy=no_copy))
    producer, array = model_gpu.new_stream(), device_array(0)
    producer.enqueue(lambda: array.fill(7))
    pipe.feed_input("x", array, cuda_stream=producer)
    if not no_copy:
        producer.enqueue(lambda: array.fill(-1))
        producer.synchronize()
    assert values(pipe.run()[0]) == [7] * 4


def test_run_and_share_outputs_order_a_stream(model_gpu):
    pipe, stream = build(lambda: numbers(8).gpu()), model_gpu.new_stream()
    pipe.schedule_run()
    batches = []
    for take, given in (pipe.share_outputs, stream), (pipe.run, stream.ptr):
        queued = len(stream.queue)
        batches += take(cuda_stream=given)
        assert len(stream.queue) == queued + 1
        batches[-1].data_ptr()
    assert model_gpu.host_waits[threading.current_thread().name] == 0
    with pytest.raises(TypeError, match="not a CUDA stream"):
        pipe.run(cuda_stream="default")


def test_access_orders_wait_for_each_other(model_gpu):
    one, other, log = model_gpu.new_stream(), model_gpu.new_stream(), []
    one.enqueue(lambda: log.append("first"))
    AccessOrder.of(other).wait(AccessOrder.of(one))
    other.enqueue(lambda: log.append("second"))
    AccessOrder.of(other).wait(AccessOrder.host())
    assert log == []
    AccessOrder.host().wait(AccessOrder.of(other))
    assert log == ["first", "second"]


@pytest.mark.parametrize("kind", ["pinned", "device"])
def test_a_pool_reuses_a_block_only_in_order(model_gpu, kind):
    stream = model_gpu.new_stream()
    ordered = pool(kind).in_order(AccessOrder.of(stream))
    block = ordered.allocate(1000)
    stream.enqueue(lambda: None)
    ordered.free(block)
    assert pool(kind).allocate(1000) is not block
    assert pool(kind).allocate(1000, AccessOrder.of(model_gpu.new_stream())) is not block
    assert ordered.allocate(1000) is block
    ordered.free(block)
    stream.synchronize()
    assert pool(kind).allocate(900) is block
    assert not model_gpu.host_waits


def test_memory_released_by_the_collector_is_still_there(model_gpu):
    freed = []

    class Finalised:
        def __del__(self):
            freed.append(True)

    span = pool("device").lease(100)
    span.lease.holder.memory = span.lease.holder.memory, Finalised()
    cycle = [span]
    cycle.append(cycle)
    del span, cycle
    gc.collect()
    assert (freed, pool("device").usage().idle) == ([], 512)


def test_a_scratchpad_starts_empty_grows_aligns_and_gives_everything_back(model_gpu):
    with Scratchpad(AccessOrder.of(model_gpu.new_stream())) as scratch:
        assert model_gpu.allocations == 0
        requests = itertools.product(
            [0, 1, 999, 300_000, 5 << 20], [1, 64, 4096], headrace.memory.MemoryKind
        )
        spans = [(scratch.allocate(kind, size, align), align) for size, align, kind in requests]
        assert all(span.address % align == 0 for span, align in spans)
        ranges = sorted((span.address, span.address + span.nbytes) for span, _ in spans)
        assert all(stop <= start for (_, stop), (start, _) in itertools.pairwise(ranges))
        assert pool("device").usage().idle == 0
    for kind in ("pinned", "device"):
        assert pool(kind).usage().idle == pool(kind).usage().held > 15 << 20
    with pytest.raises(RuntimeError, match="closed"):
        scratch.allocate("host", 1)
    with pytest.raises(ValueError, match="power of two"):
        Scratchpad().allocate("host", 1, 3)
    with pytest.raises(ValueError, match="order is a stream"):
        Scratchpad().allocate("pinned", 1)


def test_a_stream_may_queue_for_a_roomy_block(model_gpu):
    device, seen = pool("device"), []
    first, second = model_gpu.new_stream(), model_gpu.new_stream()
    block = device.allocate(1 << 20, AccessOrder.of(first), roomy=True)
    first.enqueue(lambda: seen.append("first"))
    device.free(block, AccessOrder.of(first))
    assert device.allocate((1 << 20) + 99_999, AccessOrder.of(second), queue=True) is block
    second.enqueue(lambda: seen.append("second"))
    second.synchronize()
    assert seen == ["first", "second"]


def test_an_upload_is_one_copy_that_can_be_forgotten(model_gpu):
    stream, seen = model_gpu.new_stream(), []
    for step in range(5):
        with Scratchpad(AccessOrder.of(stream)) as scratch:
            spans = scratch.upload([np.uint8([step]), np.uint8([9, step])])
            arrays = [host_bytes(span.address, span.nbytes) for span in spans]
            stream.enqueue(lambda arrays=arrays: seen.append(np.concatenate(arrays).tolist()))
    stream.synchronize()
    assert seen == [[step, 9, step] for step in range(5)]
    assert [pinned for pinned, _ in model_gpu.uploads] == [True] * 5


@pytest.mark.parametrize("pinning", ["1", "0"])
def test_data_and_arguments_reach_the_gpu_from_pinned_memory(model_gpu, monkeypatch, pinning):
    monkeypatch.setenv("HEADRACE_PINNED", pinning)

    def graph():
        images = types.Constant(np.ones((2, 2, 3), np.uint8)).gpu()
        flipped = fn.flip(images, horizontal=fn.random.coin_flip(), vertical=fn.random.coin_flip())
        return fn.crop_mirror_normalize(flipped, mean=fn.random.uniform())

    with build(graph, 2) as pipe:
        assert ("is pinned" in pipe.explain()) == (pinning == "1")
        pipe.peek()
    assert [pinned for pinned, _ in model_gpu.uploads] == [pinning == "1"] * 2
    assert (pool("pinned").usage().held > 0) == (pinning == "1")


def test_idle_memory_is_capped_and_can_be_released(monkeypatch):
    monkeypatch.setattr(pools, "IDLE_BYTES", 3 << 20)
    monkeypatch.setattr(pools, "IDLE_SECONDS", 0.1)
    host = pool("host")
    for block in [host.allocate(1 << 20) for _ in range(10)]:
        host.free(block)
    assert eventually(lambda: 0 < host.usage().idle <= 3 << 20)
    headrace.release_unused_memory()
    assert host.usage().idle == 0


def test_running_out_frees_the_idle_pool_and_then_explains(model_gpu):
    model_gpu.memory_limit, device = 10 << 20, pool("device")
    for block in [device.allocate(1 << 20) for _ in range(8)]:
        device.free(block)
    assert device.allocate(8 << 20).nbytes == device.usage().held == 8 << 20
    pipe = build(lambda: types.Constant(0, shape=1 << 20, device="gpu"))
    with pytest.raises(
        PipelineError, match=r"device memory: 16.0 MiB was asked for.*lower batch_size"
    ):
        pipe.run()


@pytest.mark.parametrize("joined", [False, True])
def test_memory_is_flat_over_10000_batches_of_mixed_sizes(model_gpu, monkeypatch, joined):
    keep_pace_steady(monkeypatch, joined)
    if joined:  # there are too few groups for several lanes to meet their worst case early on
        monkeypatch.setattr(pipeline, "default_depth", lambda *_: 1)

    def graph():
        data = fn.random.coin_flip(shape=fn.random.uniform(range=[1, 3000], dtype=types.INT32))
        return data.gpu(), fn.cast(data, dtype=types.UINT8)

    gc.collect()
    headrace.release_unused_memory()
    held = []
    with build(graph, 2) as pipe:
        for step in range(10_001):
            pipe.run()
            if step in (2000, 10_000):
                held.append({kind: usage.held for kind, usage in headrace.memory_usage().items()})
    assert all(0 < held[1][kind] <= early + 300_000 for kind, early in held[0].items()), held
