"""Order, shards and the ends of epochs."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import fn
from support.pictures import encode, write_files
from support.pipelines import build, numbers, one_epoch, values

properties = settings(max_examples=150, deadline=None, derandomize=True)


@st.composite
def set_ups(draw):
    count = draw(st.integers(1, 70))
    return count, draw(st.integers(1, min(count, 5))), draw(st.integers(1, 9)), draw(st.booleans())


def rank(count, shards, shard, batch, shuffled, pad=False, **options):
    def graph():
        labels = numbers(
            count, num_shards=shards, shard_id=shard, random_shuffle=shuffled, pad_last_batch=pad
        )
        return labels, fn.random.uniform(dtype=np.float64)

    return build(graph, batch, **options)


def steps(pipe):
    return [(values(labels), labels.real_samples) for labels, _ in pipe]


@properties
@given(set_ups(), st.sampled_from(["partial", "drop", "fill"]))
def test_epochs_are_exact_and_shards_never_overlap(set_up, last_batch):
    count, shards, batch, shuffled = set_up
    ranks = [
        rank(count, shards, s, batch, shuffled, last_batch=last_batch, seed=s)
        for s in range(shards)
    ]
    length = count // shards // batch if last_batch == "drop" else math.ceil(count / shards / batch)
    for _ in range(2):
        epochs = [steps(pipe) for pipe in ranks]
        assert {*map(len, ranks), *map(len, epochs)} == {length}
        real = Counter(x for epoch in epochs for labels, n in epoch for x in labels[:n])
        assert set(real.values()) <= {1}
        assert len(real) == (length * batch * shards if last_batch == "drop" else count)
        for labels, n in (step for epoch in epochs for step in epoch):
            assert len(labels) == (max(n, 1) if last_batch == "partial" else batch)
            assert n > 0 or batch == 1


@properties
@given(set_ups())
def test_what_all_ranks_have_consumed_is_a_prefix_of_one_order(set_up):
    count, shards, batch, _ = set_up
    order = values(rank(count, 1, 0, count, True, seed=0).peek()[0])
    seed = 0 if shards == 1 else None
    epochs = [steps(rank(count, shards, s, batch, True, seed=seed)) for s in range(shards)]
    consumed = set()
    for step in zip(*epochs, strict=True):
        consumed |= {x for labels, n in step for x in labels[:n]}
        assert consumed == set(order[: len(consumed)])
    for shard, epoch in enumerate(epochs):
        assert [x for labels, n in epoch for x in labels[:n]] == order[shard::shards]


@properties
@given(set_ups())
def test_unshuffled_shards_are_contiguous_and_stay_put(set_up):
    count, shards, batch, _ = set_up
    for shard in range(shards):
        pipe = rank(count, shards, shard, batch, False)
        own = list(range(count * shard // shards, count * (shard + 1) // shards))
        for _ in range(2):
            assert [x for labels, n in steps(pipe) for x in labels[:n]] == own


@properties
@given(set_ups(), st.integers(1, 3), st.integers(1, 5), st.integers(0, 3))
def test_a_samples_draws_depend_only_on_seed_epoch_and_place(set_up, threads, depth, epoch):
    count, shards, batch, shuffled = set_up

    def draws(*ranks):
        found = {}
        for pipe in ranks:
            pipe.set_epoch(epoch)
            for labels, numbers_drawn in pipe:
                found |= zip(values(labels), values(numbers_drawn), strict=True)
        return found

    options = {"num_threads": threads, "prefetch_queue_depth": depth}
    expected = draws(rank(count, 1, 0, 4, shuffled))
    assert (
        draws(*(rank(count, shards, s, batch, shuffled, **options) for s in range(shards)))
        == expected
    )
    assert len(set(expected.values())) == count


@properties
@given(set_ups(), st.sampled_from(["partial", "drop", "fill"]))
def test_resuming_at_every_step_gives_the_same_batches(set_up, last_batch):
    count, shards, batch, shuffled = set_up

    def fresh():
        return rank(count, shards, shards - 1, batch, shuffled, last_batch=last_batch, seed=None)

    pipe, states, batches = fresh(), [], []
    for _ in range(2):
        states.append(pipe.state_dict())
        for outputs in pipe:
            batches.append([*map(values, outputs)])
            states.append(pipe.state_dict())
        states.pop()
    for done, state in enumerate(states[: len(pipe) + 1] if len(pipe) else []):
        resumed = fresh()
        resumed.load_state_dict(state)
        if done % 2:
            resumed.set_epoch(state["epoch"])
        stop = (done // len(pipe) + 1) * len(pipe)
        assert [[*map(values, outputs)] for outputs in resumed] == batches[done:stop]


@properties
@given(
    st.integers(8, 70), st.integers(2, 4), st.integers(2, 4), st.integers(1, 5), st.integers(1, 4)
)
def test_a_shuffled_run_resumes_on_another_number_of_shards(count, before, after, batch, stop):
    seen, first = [], [rank(count, before, s, batch, True) for s in range(before)]
    for pipe in first:
        for _, (labels, _) in zip(range(min(stop, len(pipe) - 1)), pipe, strict=False):
            seen += values(labels)
    for shard in range(after):
        pipe = rank(count, after, shard, batch, True)
        pipe.load_state_dict(first[0].state_dict())
        seen += [x for labels, n in steps(pipe) for x in labels[:n]]
    assert sorted(seen) == list(range(count))


def test_a_short_rank_splits_its_last_batch():
    sizes = [[n for _, n in steps(rank(26, 4, shard, 6, True))] for shard in range(4)]
    assert sizes == [[6, 1], [6, 1], [5, 1], [5, 1]]


def test_fill_wraps_round_or_repeats_the_last_sample():
    assert steps(rank(10, 1, 0, 4, False, last_batch="fill"))[-1] == ([8, 9, 0, 1], 2)
    assert steps(rank(10, 1, 0, 4, False, True, last_batch="fill"))[-1] == ([8, 9, 9, 9], 2)
    assert steps(rank(2, 1, 0, 5, False, last_batch="fill")) == [([0, 1, 0, 1, 0], 2)]


def test_run_gives_full_batches_without_end():
    wrapping, padded = (rank(10, 1, 0, 4, False, pad) for pad in (False, True))
    assert [values(wrapping.run()[0]) for _ in range(4)][2:] == [[8, 9, 0, 1], [2, 3, 4, 5]]
    batches = [padded.run()[0] for _ in range(4)][2:]
    assert [(values(b), b.real_samples) for b in batches] == [([8, 9, 9, 9], 2), ([0, 1, 2, 3], 4)]


def test_run_goes_through_the_same_epochs_as_iteration():
    running, iterating = (rank(10, 1, 0, 4, True) for _ in range(2))
    stream = [x for _ in range(5) for x in values(running.run()[1])]
    assert stream == [x for _ in range(2) for _, draws in iterating for x in values(draws)]
    running.reset()
    assert values(running.run()[0]) == steps(iterating)[0][0]


def test_every_iter_starts_a_new_epoch_and_peek_uses_nothing_up():
    reference = rank(20, 1, 0, 4, True)
    epochs = [steps(reference) for _ in range(4)]
    assert len({str(epoch) for epoch in epochs}) == 4

    pipe = rank(20, 1, 0, 4, True)
    np.from_dlpack(pipe.peek()[0])[:] = -1
    first = iter(pipe)
    assert values(next(first)[0]) == epochs[0][0][0]
    assert values(pipe.peek()[0]) == epochs[0][1][0]
    iter(pipe)
    assert values(pipe.peek()[0]) == epochs[2][0][0]
    assert steps(pipe) == epochs[2]
    assert steps(first) == epochs[0][1:]
    assert steps(pipe) == epochs[3]
    for _ in range(2):
        pipe.set_epoch(1)
        assert steps(pipe) == epochs[1]


def test_seeds():
    def order(seed, **reader):
        return values(
            build(lambda: numbers(50, random_shuffle=True, **reader), 25, seed=seed).run()[0]
        )

    assert order(1) == order(1) != order(2)
    assert order(None) != order(None)
    assert (
        order(1, num_shards=2)
        == order(2, num_shards=2)
        != order(1, num_shards=2, shuffle_after_epoch_seed=5)
    )


def test_an_operators_own_seed_replaces_the_pipelines_and_the_operator():
    def graph():
        return numbers(9, random_shuffle=True, seed=3), *(
            fn.random.uniform(seed=s) for s in (7, 7, None, None)
        )

    first, second = ([*map(values, build(graph, seed=seed).run())] for seed in (1, 2))
    assert first[:3] == second[:3]
    assert first[1] == first[2] != first[3] != first[4]
    assert first[3] != second[3]


def test_the_shuffle_is_uniform():
    pipe = build(lambda: numbers(4, random_shuffle=True), 4 * 4800)
    counts = Counter(map(tuple, pipe.run()[0].as_array().reshape(-1, 4).tolist()))
    assert len(counts) == 24
    assert sum((count - 200) ** 2 / 200 for count in counts.values()) < 50  # chi-squared, p = 0.001


@pytest.mark.parametrize("shards", [1, 3])
def test_images_and_masks_from_two_shuffled_readers_stay_paired(tmp_path, shards):
    for name, sign in ("images", 1), ("masks", -1):
        (tmp_path / name).mkdir()
        write_files(
            tmp_path / name,
            [encode(np.full((2, 2), sign * k % 256, np.uint8), "PNG") for k in range(40)],
        )

    def graph():
        options = {"random_shuffle": True, "num_shards": shards}
        return [
            fn.decoders.image(fn.readers.file(file_root=tmp_path / name, **options)[0])[0, 0, 0]
            for name in ("images", "masks")
        ]

    images, masks = map(np.array, one_epoch(graph, seed=None))
    assert (images + masks == 0).all()
    assert images.tolist() != sorted(images)


def test_readers_of_unequal_length_can_only_be_run():
    pipe = build(lambda: (numbers(3), numbers(5)))
    for use in len, iter, type(pipe).peek:
        with pytest.raises(ValueError, match=r"different lengths \(3, 5\)"):
            use(pipe)
    assert [*map(values, pipe.run())] == [[0, 1, 2, 0], [0, 1, 2, 3]]


def test_fewer_samples_than_shards_is_an_error():
    with pytest.raises(ValueError, match=r"readers.file .*3 samples are too few for num_shards=4"):
        rank(3, 4, 0, 1, False).build()
