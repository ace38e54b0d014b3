"""The main job, and how it treats the GPU once it is under way."""

import collections
import itertools
import json
import threading

import numpy as np
import pytest
import torch
import torchvision

import headrace
from headrace import fn, pipeline, types
from headrace.kernels.jpeg.entry_rows import ROW_BYTES
from headrace.memory.gpu import Gpu
from headrace_torch import PipelineDataset
from support.pictures import encode, photos, picture, write_files
from support.pipelines import build, count_as_slow, keep_pace_steady, numbers, train_recipe


def photographs(batch_size, copies=1, size=224):
    def graph():
        paths = photos() * copies
        labels = np.arange(len(paths)) % len(photos())
        encoded, labels = fn.readers.file(files=paths, labels=labels, random_shuffle=True)
        return train_recipe(encoded, "gpu", size), fn.cast(labels[0], dtype=types.INT64).gpu()

    return build(graph, batch_size, last_batch="drop")


def endless(dataset):
    return itertools.chain.from_iterable(itertools.repeat(dataset))


def test_a_resnet_learns_the_photographs():
    torch.manual_seed(0)
    model = torchvision.models.resnet18(num_classes=250).cuda()
    optimizer, losses = torch.optim.AdamW(model.parameters(), 1e-3), []
    for images, labels in itertools.islice(endless(PipelineDataset(photographs(125))), 200):
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert np.mean(losses[:4]) > 5
    assert np.mean(losses[-10:]) < 2


def test_batches_prepared_ahead_are_safe_on_a_slow_stream(monkeypatch):
    count_as_slow(monkeypatch)
    pipe, sums = build(lambda: (numbers(802), numbers(802).gpu())), []
    dataset = PipelineDataset(pipe, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        for uploaded, own in dataset:
            torch.cuda._sleep(2_000_000)
            sums.append((uploaded + own).flatten())
        assert torch.cat(sums).tolist() == list(range(0, 1604, 2))
    assert dataset.real_samples == 2


@pytest.mark.parametrize("slow", [False, True])
@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize("device", [None, "cuda", "cpu"])
def test_the_plugin_places_and_copies(device, copy, slow, monkeypatch):
    if slow:
        count_as_slow(monkeypatch)
    pipe = build(
        lambda: {"host": types.Constant([1, 2]), "gpu": types.Constant([3.0], device="gpu")}, 2
    )
    batch = next(iter(PipelineDataset(pipe, device=device, copy=copy)))
    assert [tensor.device.type for tensor in batch.values()] == [device or "cpu", device or "cuda"]
    assert [tensor.tolist() for tensor in batch.values()] == [[[1, 2]] * 2, [[3]] * 2]


@pytest.mark.parametrize("route", ["plugin", "dlpack"])
def test_the_steady_state_allocates_nothing_and_never_blocks_the_consumer(tmp_path, route):
    pipe = photographs(250, size=64)  # each batch has every file, so its size stays about the same
    if route == "plugin":
        batches = endless(PipelineDataset(pipe))
    else:
        batches = ([*map(torch.from_dlpack, outputs)] for outputs in endless(pipe))

    def consume(count):
        for images, _ in itertools.islice(batches, count):
            images.sum()

    consume(1500)
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with (
        torch.profiler.profile(activities=activities) as profile,
        torch.profiler.record_function("steady"),
    ):
        consume(50)
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = [
        e for e in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if "dur" in e
    ]
    steady = next(e for e in events if e["name"] == "steady" and e["cat"] == "user_annotation")
    events = [e for e in events if steady["ts"] <= e["ts"] <= steady["ts"] + steady["dur"]]
    names = collections.Counter(event["name"] for event in events)
    ours = {e["name"] for e in events if e["tid"] == threading.get_native_id()}
    assert names["Memcpy HtoD (Pinned -> Device)"] >= 100, names
    assert "cudaStreamWaitEvent" in ours
    assert [
        name for name in names if any(w in name for w in ("Malloc", "HostAlloc", "Pageable"))
    ] == []
    assert [name for name in ours if "Synchronize" in name] == []


def test_only_compressed_bytes_cross_the_bus(monkeypatch):
    copied, copy = [], Gpu.copy

    def spy(self, target, source, nbytes, stream):
        copied.append(nbytes)
        copy(self, target, source, nbytes, stream)

    monkeypatch.setattr(Gpu, "copy", spy)
    with photographs(250) as pipe:
        pipe.peek()
    on_disk = sum(path.stat().st_size for path in photos())
    entry_points = 2 * 250 * ROW_BYTES  # there and back
    assert on_disk <= sum(copied) - entry_points < 1.01 * on_disk


@pytest.mark.parametrize("joined", [False, True])
def test_memory_is_flat_over_10000_batches_of_mixed_sizes(tmp_path, monkeypatch, joined):
    keep_pace_steady(monkeypatch, joined)
    if joined:  # there are too few groups for several lanes to meet their worst case early on
        monkeypatch.setattr(pipeline, "default_depth", lambda *_: 1)
    sizes = np.random.default_rng(0).integers(8, 300, (101, 2)).tolist()
    paths = write_files(tmp_path, [encode(picture(*size)) for size in sizes])

    def graph():
        images = fn.decoders.image_random_crop(
            fn.readers.file(files=paths, random_shuffle=True)[0], device="mixed"
        )
        return fn.flip(images), images.cpu()

    headrace.release_unused_memory()
    with build(graph, 8) as pipe:
        held = []
        for step, (images, _) in zip(range(10_001), endless(pipe), strict=False):
            torch.from_dlpack(images[0]).sum()
            if step in (2000, 10_000):
                held.append({kind: usage.held for kind, usage in headrace.memory_usage().items()})
    for kind, early in held[0].items():
        assert held[1][kind] <= 1.25 * early + (1 << 20), held
