"""Batches that are taken quickly are computed several at a time, which no result may show."""

import queue
import threading
import time

import numpy as np
import pytest
import torch

from headrace import PipelineError, fn, types
from headrace.runtime import joining
from headrace_torch import PipelineDataset
from support.pictures import encode, picture, write_files
from support.pipelines import (
    assert_all_equal,
    build,
    count_as_slow,
    keep_pace_steady,
    numbers,
    samples,
    train_recipe,
    values,
)


@pytest.fixture
def joins(monkeypatch):
    """The sizes of the groups. The consumer counts as fast, whatever this machine is doing."""
    sizes, joined = [], joining.joined
    keep_pace_steady(monkeypatch, joined=True)
    monkeypatch.setattr(joining, "joined", lambda steps: sizes.append(len(steps)) or joined(steps))
    return sizes


@pytest.mark.parametrize("last_batch", ["partial", "drop", "fill"])
@pytest.mark.parametrize("batch_size", [3, 16])
def test_joined_batches_equal_single_ones(device, joins, last_batch, batch_size):
    def graph():
        labels = numbers(211, random_shuffle=True, num_shards=2, shard_id=1)
        ragged = fn.random.uniform(shape=fn.random.uniform(range=[0, 4], dtype=types.INT32))
        return labels, *(value.gpu() if device == "gpu" else value for value in (labels, ragged))

    def record(**settings):
        pipe, seen = build(graph, batch_size, last_batch=last_batch, **settings), []
        for take in [pipe, pipe, (pipe.run() for _ in range(80))]:
            for outputs in take:
                assert all(batch.data_ptr() % 64 == 0 for batch in outputs)
                arrays = [[sample.tolist() for sample in samples(batch)] for batch in outputs]
                facts = outputs[0].real_samples, outputs[0][-1].source_info()
                seen.append((arrays, facts, pipe.state_dict()))
        return seen

    single = record(prefetch_queue_depth=2)
    assert joins == []
    assert record() == single
    assert max(joins) > 4


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_bad_sample_spoils_only_its_own_batch(fast_device, joins, tmp_path, on_error):
    files = [encode(picture(8, 8, index)) for index in range(60)]
    paths = write_files(tmp_path, [*files[:45], b"text", *files[46:]])

    def graph():
        encoded, labels = fn.readers.file(files=paths)
        return labels[0], train_recipe(encoded, fast_device, 4)

    batches, seen = iter(build(graph, 2, on_error=on_error)), []
    for step in range(30):
        if step == 22 and on_error == "raise":
            with pytest.raises(PipelineError, match=r"0045\.jpg"):
                next(batches)
        else:
            seen += values(next(batches)[0])
    assert seen == [n for n in range(60) if n not in ((44, 45) if on_error == "raise" else (45,))]
    assert max(joins) > 4


def test_joined_batches_are_separate_torch_tensors(fast_device, joins, tmp_path):
    paths = write_files(tmp_path, [encode(picture(8, 8, index)) for index in range(60)])

    def tensors(**settings):
        pipe = build(
            lambda: train_recipe(fn.readers.file(files=paths)[0], fast_device, 4), **settings
        )
        return [images for (images,) in PipelineDataset(pipe)]

    batches = tensors()
    assert_all_equal(
        *([t.cpu().numpy() for t in run] for run in (batches, tensors(prefetch_queue_depth=1)))
    )
    assert max(joins) > 1
    weight = torch.ones((), device=batches[0].device, requires_grad=True)
    loss = (weight * batches[-2]).sum()
    batches[-1].zero_()
    batches[-3].zero_()
    loss.backward()
    np.testing.assert_allclose(weight.grad.item(), batches[-2].sum().item(), rtol=1e-5)


def test_operators_on_whole_batches_prevent_joining(joins):
    pipe = build(lambda: fn.permute_batch(numbers(400), indices=fn.batch_permutation()))
    assert [sorted(values(batch)) for (batch,) in pipe] == np.arange(400).reshape(-1, 4).tolist()
    assert joins == []


def test_fed_batches_are_joined_too(device, joins):
    batches = [np.arange(step, step + (4 if step % 9 else 2)) for step in range(70)]

    def record(**settings):
        def graph():
            return fn.external_source(name="x", device=device), fn.random.uniform()

        pipe = build(graph, **settings)
        for batch in batches[:20]:
            pipe.feed_input("x", batch)
        outputs = [pipe.run(x=batch) for batch in batches[20:]]
        outputs += [pipe.run() for _ in range(20)]
        return [[values(batch) for batch in each] for each in outputs]

    found = record()
    assert [fed for fed, _ in found] == [batch.tolist() for batch in batches]
    assert found == record(prefetch_queue_depth=2)
    assert max(joins) > 4


def test_batches_fed_one_by_one_gather_into_whole_groups(device, joins):
    pipe = build(lambda: fn.external_source(name="x", device=device), 1, num_threads=8)
    for step in range(160):
        pipe.feed_input("x", np.array([step]))
    found = [values(pipe.run(x=np.array([160 + step]))[0]) for step in range(600)]
    assert found == [[step] for step in range(600)]
    assert joins[-5:] == [32] * 5


@pytest.mark.parametrize("per_batch", [True, False])
def test_a_callbacks_batches_are_joined_and_its_errors_keep_their_place(device, joins, per_batch):
    def source(info):
        if info.iteration == 90:
            raise KeyError("ninety")
        if info.iteration == 150:
            raise StopIteration
        return np.full((2, 1) if per_batch else 1, info.iteration)

    def graph():
        return fn.external_source(source, batch=per_batch, batch_info=per_batch, device=device)

    batches, seen = iter(build(graph, 2)), []
    for step in range(150):
        if step == 90:
            with pytest.raises(PipelineError, match="ninety"):
                next(batches)
        else:
            seen.append(values(next(batches)[0]))
        time.sleep(0.001)  # lets the source's thread get ahead
    assert seen == [[[step]] * 2 for step in range(150) if step != 90]
    assert next(batches, None) is None
    assert max(joins) > 1


def test_no_batch_waits_for_a_later_one_that_depends_on_the_consumer(joins):
    answers = queue.SimpleQueue()
    pipe = build(lambda: fn.external_source(lambda: np.array([answers.get()])), 1)
    for step in range(100):
        answers.put(step)
        assert values(pipe.run()[0]) == [step]
    for _ in range(200):
        answers.put(0)


@pytest.mark.parametrize("device", ["gpu"], indirect=True)
def test_more_batches_are_in_flight_only_after_the_consumer_has_waited(device, monkeypatch):
    keep_pace_steady(monkeypatch, joined=False)
    slow = threading.Event()

    def source(iteration):
        time.sleep(0.2 * slow.is_set())
        return np.zeros((1, 1))

    def ahead_after(steps, pause):
        for _ in range(steps):
            pipe.run()
            time.sleep(pause)
        return len(pipe._driver._spare)

    pipe = build(lambda: fn.external_source(source, device=device), 1, num_threads=1)
    assert ahead_after(4, 0.3) == 3
    slow.set()
    assert ahead_after(8, 0) == 6


@pytest.mark.parametrize("ragged", [False, True])
def test_one_hot_is_joined_unless_each_batch_decides_its_shape(joins, ragged):
    labels = [np.zeros(1 + (ragged and number == 99), np.int32) for number in range(100)]

    def graph():
        classes = fn.readers.arrays(labels if ragged else np.array(labels))
        return fn.one_hot(classes, num_classes=3)

    shapes = [batch.shape()[0] for (batch,) in build(graph, 2)]
    assert shapes == [(3,)] * 49 + [(1, 3) if ragged else (3,)]
    assert bool(joins) != ragged


@pytest.mark.parametrize("device", ["gpu"], indirect=True)
def test_a_slow_consumer_gets_pairs_that_were_prepared_ahead(device, joins, monkeypatch):
    count_as_slow(monkeypatch)

    def ahead(outputs):
        found = values(outputs[0])
        return None if found[0] == 8 else (threading.current_thread().name, found)

    pipe = build(lambda: numbers(22).gpu())
    for _ in range(2):
        batches = list(pipe.iterate(ahead=ahead))
        assert values(batches.pop(2)[0]) == [8, 9, 10, 11]
        assert all(name.startswith("headrace-lane") for name, _ in batches)
        assert [n for _, found in batches for n in found] == [*range(8), *range(12, 22)]
    assert set(joins) == {2}
