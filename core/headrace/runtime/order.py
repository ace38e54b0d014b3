"""Which samples make each batch. Everything here is a pure function of a `Cursor`.

An epoch's samples are dealt to the shards in turn, so all that the shards have consumed together is
a prefix of one global order. A cursor's `position` is the length of that prefix.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headrace.kernels.language import divide_up
from headrace.memory.batch import Table
from headrace.runtime.sampling import EVERY_SAMPLE, Sampling

LAST_BATCH_POLICIES = ("partial", "drop", "fill")


class Cursor(NamedTuple):
    epoch: int = 0
    position: int = 0
    batches: int = 0


class Step(NamedTuple):
    """One batch. An endless step is `run()`'s, whose position counts on past the last sample."""

    cursor: Cursor
    after: Cursor
    size: int
    real: int
    # How many samples this shard has had since the cursor's epoch began.
    turn: int
    endless: bool

    @property
    def ends_epoch(self) -> bool:
        return self.after.epoch != self.cursor.epoch


class Selection(NamedTuple):
    """For each sample: its epoch, and its place in that epoch's order."""

    epochs: Table
    places: Table


@dataclass(frozen=True)
class Order:
    """How one reader deals out its `size` samples."""

    size: int
    shards: int = 1
    shard: int = 0
    shuffled: bool = False
    # None takes the pipeline's seed.
    seed: int | None = None
    pad_last_batch: bool = False
    sampling: Sampling = EVERY_SAMPLE

    def __post_init__(self) -> None:
        if self.size < self.shards:
            raise ValueError(f"{self.size} samples are too few for num_shards={self.shards}")

    @property
    def start(self) -> int:
        """Where an unshuffled shard begins."""
        return self.size * self.shard // self.shards

    @property
    def seat(self) -> int:
        """The shard's turn in each round of dealing. Shards with an extra sample sit first."""
        if self.shuffled:
            return self.shard
        base, extras = divmod(self.size, self.shards)
        longer_before = self.start - self.shard * base
        if self.size * (self.shard + 1) // self.shards - self.start > base:
            return longer_before
        return extras + self.shard - longer_before

    def turns_before(self, position: int) -> int:
        return divide_up(position - self.seat, self.shards)

    def longest_turn(self, batch_size: int) -> int:
        """The samples that `run()` gives the longest shard in an epoch."""
        longest = divide_up(self.size, self.shards)
        return divide_up(longest, batch_size) * batch_size if self.pad_last_batch else longest

    def shuffle_key(self, pipeline_seed: int) -> int | None:
        if not self.shuffled:
            return None
        return pipeline_seed if self.seed is None else self.seed

    def select(self, step: Step) -> Selection:
        own = self.turns_before(self.size)
        turns = np.arange(step.turn, step.turn + step.size)
        epochs = np.full(step.size, step.cursor.epoch)
        if step.endless:
            period = self.longest_turn(step.size) if self.pad_last_batch else own
            epochs += turns // period
            turns = np.minimum(turns % period, own - 1)
        elif step.real < step.size:
            wrapped = np.arange(step.size - step.real) % own
            turns[step.real :] = (
                max(step.turn + step.real - 1, 0) if self.pad_last_batch else wrapped
            )
        places = turns * self.shards + self.shard if self.shuffled else turns + self.start
        return Selection(epochs, places)

    def indices(self, selection: Selection, pipeline_seed: int) -> Table:
        key = self.shuffle_key(pipeline_seed)
        return self.sampling.indices(key, self.size, self.shards, *selection)


@dataclass(frozen=True)
class Schedule:
    """Steps through the data of a pipeline's readers. With no reader, an epoch has no end."""

    orders: tuple[Order, ...]
    batch_size: int
    last_batch: str

    def __post_init__(self) -> None:
        for one, other in itertools.combinations(self.orders, 2):
            alike = one.shuffled and other.shuffled and one.size == other.size
            if alike and one.sampling.grouping != other.sampling.grouping:
                raise ValueError(
                    "one reader shuffles by row groups and another does not, or by other groups, "
                    "so their samples would not belong together; raise max_memory until the "
                    "Parquet data fits"
                )

    @property
    def shards(self) -> int:
        return self.orders[0].shards if self.orders else 1

    @property
    def shard(self) -> int:
        return self.orders[0].shard if self.orders else 0

    def check_epochs_agree(self) -> None:
        if len({order.size for order in self.orders}) > 1:
            sizes = ", ".join(str(order.size) for order in self.orders)
            raise ValueError(
                f"the readers have different lengths ({sizes}), so the pipeline has no epoch; "
                "give them the same samples, or use run()"
            )
        if len({(order.shards, order.shard, order.seat) for order in self.orders}) > 1:
            raise ValueError(
                "the readers are sharded differently, so the pipeline has no epoch; give them the "
                "same num_shards, shard_id and shuffling, or use run()"
            )

    def length(self, position: int = 0) -> int:
        """The batches from `position` to the end of the epoch."""
        self.check_epochs_agree()
        return self._batches_from(position)

    def _batches_from(self, position: int) -> int:
        left, stride = max(self.orders[0].size - position, 0), self.shards * self.batch_size
        return left // stride if self.last_batch == "drop" else divide_up(left, stride)

    def next_epoch(self, cursor: Cursor) -> Cursor:
        """The first epoch in which no batch has begun; `run()` may have gone through several."""
        passed = 0
        if self.orders:
            last_turn = max(cursor.position // self.shards - self.batch_size, 0)
            passed = last_turn // self.orders[0].longest_turn(self.batch_size)
        return Cursor(cursor.epoch + passed + 1)

    def step(self, cursor: Cursor, endless: bool) -> Step | None:
        """None if the epoch has no batch left."""
        stride, size = self.shards * self.batch_size, self.batch_size
        turn = self.orders[0].turns_before(cursor.position) if self.orders else cursor.position
        if endless or not self.orders:
            after = Cursor(cursor.epoch, cursor.position + stride, cursor.batches + 1)
            return Step(cursor, after, size, self._unpadded(turn), turn, endless)
        remaining = self._batches_from(cursor.position)
        if remaining == 0:
            return None
        left = self.orders[0].size - cursor.position
        taken = min(left, stride)
        if self.last_batch != "drop" and size > 1 and 0 < left - taken < self.shards:
            taken = left - self.shards  # so that the last step has a sample for every shard
        real = self.orders[0].turns_before(cursor.position + taken) - turn
        after = Cursor(cursor.epoch, cursor.position + taken, cursor.batches + 1)
        size = size if self.last_batch == "fill" else max(real, 1)
        return Step(
            cursor, after if remaining > 1 else Cursor(cursor.epoch + 1), size, real, turn, False
        )

    def select(self, step: Step) -> Selection:
        """What keys the random draws: the first reader's order, or else a plain count."""
        if self.orders:
            return self.orders[0].select(step)
        places = np.arange(step.turn, step.turn + step.size)
        return Selection(np.full(step.size, step.cursor.epoch), places)

    def _unpadded(self, turn: int) -> int:
        if not (self.orders and self.orders[0].pad_last_batch):
            return self.batch_size
        order = self.orders[0]
        left = order.turns_before(order.size) - turn % order.longest_turn(self.batch_size)
        return min(max(left, 0), self.batch_size)
