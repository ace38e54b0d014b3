"""Defining, explaining and closing pipelines, and the mistakes that are caught on the way."""

import collections
import contextlib
import gc
import os
import re
import threading

import numpy as np
import pytest

from headrace import Pipeline, fn, pipeline_def, types
from support.pictures import write_classes
from support.pipelines import build, classification, numbers, values
from support.processes import eventually, run_python


def image():
    return types.Constant(np.zeros((8, 8, 3), np.uint8), layout="HWC")


def test_pipeline_def_splits_the_arguments():
    @pipeline_def(batch_size=2, num_threads=1)
    def graph(count, seed=0):
        return {"label": numbers(count), "seed": seed, "size": Pipeline.current().batch_size}

    pipe = graph(5, seed=9, batch_size=3)
    assert {key: values(batch) for key, batch in pipe.run().items()} == {
        "label": [0, 1, 2],
        "seed": [9] * 3,
        "size": [3] * 3,
    }
    assert Pipeline.current() is None


def test_with_defines_a_graph_and_then_closes_it():
    pipe = Pipeline(
        2, 1, None, exec_async=False, prefetch_queue_depth={"cpu_size": 3, "gpu_size": 2}
    )
    with pipe:
        pipe.set_outputs(numbers(4))
    with pipe:
        (batch,) = pipe.run()
    assert values(batch) == [0, 1]
    with pytest.raises(RuntimeError, match="closed"):
        pipe.run()


def test_reader_facts():
    pipe = build(lambda: numbers(10, num_shards=3, shard_id=1, pad_last_batch=True, name="Reader"))
    assert (pipe.epoch_size("Reader"), pipe.epoch_size()) == (12, {"Reader": 12})
    assert pipe.reader_meta("Reader") == {
        "epoch_size": 10,
        "epoch_size_padded": 12,
        "number_of_shards": 3,
        "shard_id": 1,
        "pad_last_batch": True,
        "stick_to_shard": True,
    }


def test_explain_shows_devices_fusions_and_exactly_the_pinned_buffers(model_gpu, tmp_path):
    text = build(lambda: classification(write_classes(tmp_path, per_class=1), "gpu")).explain()
    assert "on GPU 0" in text
    assert "[gpu] decoders.image_random_crop + resize + crop_mirror_normalize (fused)" in text
    assert re.search(r"\[cpu\] readers.file\n.*\n +output 0 is pinned\n2\. ", text)
    assert text.count("is pinned") == 1
    assert "arguments from random.coin_flip travel in one pinned copy" in text


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda: fn.resize(image(), size=4, colour="red"), "unsupported argument: colour"),
        (lambda: fn.resize(image(), size=4, resize_x=3), "exactly one of"),
        (lambda: fn.resize(image(), size=[1, 2, 3]), "size needs 2 values, not 3"),
        (lambda: fn.resize(image(), size=float("nan")), "size must be from"),
        (lambda: fn.resize(image(), size="224"), "size must be numbers"),
        (lambda: fn.resize(image(), size=4, mode="fit"), "mode must be one of"),
        (lambda: fn.resize(fn.readers.file(files="a")[0], size=4), "still encoded"),
        (lambda: fn.resize(fn.readers.file(files="a"), size=4), "unpack them"),
        (lambda: fn.resize(fn.cast(image(), dtype=types.INT64), size=4), "int64 images cannot"),
        (lambda: fn.crop(image(), crop=(9, 4)), "9 x 4 does not fit an image of 8 x 8"),
        (lambda: fn.crop(image(), crop=(4, 4), crop_pos_x=2), "crop_pos_x must be from 0 to 1"),
        (lambda: fn.crop_mirror_normalize(image(), mean=[1, 2]), "2 values for 3 channel"),
        (lambda: fn.crop_mirror_normalize(image(), std=0), "std must not be 0"),
        (lambda: fn.flip(image(), horizontal=fn.random.coin_flip().gpu()), r"add \.cpu\(\)"),
        (lambda: fn.flip(image().gpu(), device="cpu"), r"add \.cpu\(\)"),
        (lambda: fn.decoders.image(image()), "must be encoded files"),
        (lambda: fn.decoders.image(fn.readers.file(files="a")[0], device="gpu"), "'mixed'"),
        (lambda: fn.readers.file(files="a", num_shards=2, shard_id=2), "shard_id must be below"),
        (lambda: fn.readers.file(files="a", labels=[3_000_000_000]), "fit int32"),
        (lambda: fn.random.coin_flip(probability=1.5), "probability must be from 0 to 1"),
        (lambda: fn.random.uniform(range=[2, 1]), r"\[low, high\]"),
        (lambda: types.Constant(2**40), "does not fit int32"),
        (lambda: image()[8], "index 8 is outside"),
        (lambda: image()[0, 0, 0, 0], "too many"),
        (lambda: image()[0.5], "must be an integer"),
    ],
)
def test_a_mistake_names_its_cause_and_the_users_line(graph, message):
    line = f"test_pipeline.py:{graph.__code__.co_firstlineno}"
    with pytest.raises((TypeError, ValueError, IndexError), match=f"{line}.*{message}"):
        build(graph)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"last_batch": "pad"}, "last_batch must be one of"),
        ({"on_error": "ignore"}, "on_error"),
        ({"turbo": True}, "turbo"),
        ({"output_dtype": types.FLOAT}, "output_dtype says float32, but output 0 has uint8"),
        ({"output_ndim": 2}, "output_ndim says 2"),
        ({"checkpoint": b"\x08\x01"}, "checkpoint must be"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build(image, **settings).build()


def test_a_graph_value_cannot_be_mistaken_for_a_python_one():
    for misuse in (bool, list, lambda node: bool(node == 1)):
        with pytest.raises(TypeError, match="has no value"):
            misuse(fn.random.coin_flip())
    with pytest.raises(AttributeError, match=r"no operator 'jitter'.*python_function"):
        fn.jitter  # noqa: B018


def test_dalis_hints_change_nothing():
    hinted = build(lambda: numbers(9, initial_fill=2, read_ahead=True, stick_to_shard=False))
    assert values(hinted.run()[0]) == [0, 1, 2, 3]


def test_several_batches_are_in_flight_at_once(monkeypatch):
    from headrace.runtime.run import Run

    together, execute = threading.Barrier(3, timeout=20), Run.execute

    def meet(run):
        if run.step.cursor.batches < 3:
            together.wait()
        return execute(run)

    monkeypatch.setattr(Run, "execute", meet)
    pipe = build(lambda: numbers(99), 1, prefetch_queue_depth=3)
    assert [values(pipe.run()[0]) for _ in range(3)] == [[0], [1], [2]]


def open_files():
    links = collections.Counter()
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            links[os.readlink(f"/proc/self/fd/{descriptor}")] += 1
    return links


def test_dropped_pipelines_leave_no_threads_or_descriptors(tmp_path):
    root = write_classes(tmp_path)

    def threads():
        names = [t.name for t in threading.enumerate() if t.name != "headrace-janitor"]
        return [name for name in names if name.startswith("headrace")]

    # Numba's compiler leaves cycles that hold its caller, so the collector must free that one.
    with build(lambda: classification(root, "cpu")) as pipe:
        assert list(pipe)
    del pipe
    gc.collect()
    before = open_files()
    for index in range(40):
        pipe = build(lambda: classification(root, "cpu"))
        next(iter(pipe))
        if index % 2:
            pipe.close()
    del pipe
    assert eventually(lambda: not threads()), threads()
    assert not open_files() - before


def test_a_forked_process_can_go_on():
    run_python(
        """
        import os
        from support.pipelines import build, numbers, values

        pipe = build(lambda: numbers(9))
        pipe.run()
        if os.fork() == 0:
            os._exit(values(pipe.run()[0]) != [4, 5, 6, 7])
        assert os.wait()[1] == 0
        """
    )


def test_cached_kernels_load_without_the_compiler(tmp_path):
    script = """
        import sys
        from headrace import fn, pipeline_def
        print(pipeline_def(fn.random.uniform, batch_size=2, seed=1)().run()[0].as_array())
        print("numba.np.arraymath" in sys.modules)
    """
    first, second = (run_python(script, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert ["compiling" in run.stderr for run in (first, second)] == [True, False]
    assert second.stdout == first.stdout.replace("True", "False") != first.stdout
