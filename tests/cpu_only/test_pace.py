"""How far a GPU pipeline runs ahead, for consumers of each kind."""

from types import SimpleNamespace

import numpy as np
import pytest

from headrace import fn
from headrace.runtime import pace
from support.pipelines import build

SAMPLE_BYTES = 3 * 224 * 224 * 4


@pytest.mark.parametrize(
    ("seconds", "waits", "passing", "steps", "depth"),
    [
        (0.022, False, 0, 2, 2),
        (0.003, False, 0, 2, 2),
        (0.002, True, 0, 2, 3),
        (0.1, True, 0, 2, 3),
        (0.002, True, 1, 2, 3),
        (0.002, True, 3, 1, 3),
    ],
    ids=["trainer", "quick model", "no model", "slow decoding", "two stages", "four stages"],
)
def test_memory_is_spent_only_where_it_buys_speed(
    model_gpu, monkeypatch, seconds, waits, passing, steps, depth
):
    model_gpu.memory, clock = 85 * 10**9, SimpleNamespace(now=0.0)
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: clock.now))
    pipe = build(lambda: fn.readers.arrays(np.zeros((1, 3, 224, 224), np.float32)).gpu(), 256)
    found = pipe._driver._executor.pace
    assert (found.steps, found.depth) == (2, 2)
    batch = SimpleNamespace(span=SimpleNamespace(nbytes=SAMPLE_BYTES))
    values = dict.fromkeys([*pipe._defined.nodes, *range(passing)], batch)
    for _ in range(200):
        clock.now += seconds
        found.computed(SimpleNamespace(values=values, step=SimpleNamespace(size=1)))
        found.delivered(waits)
    assert (found.steps, found.depth) == (steps, depth)


def test_batches_of_unknown_size_start_with_one(model_gpu):
    pipe = build(lambda: fn.readers.arrays([np.zeros(size) for size in range(99)]).gpu())
    found = pipe._driver._executor.pace
    assert (found.steps, found.depth) == (1, 1)
    next(iter(pipe))
    assert (found.steps, found.depth) == (2, 2)
