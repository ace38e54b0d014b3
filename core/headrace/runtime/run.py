"""One batch's trip through the plan, and all that an operator may ask for on the way."""

import functools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace.errors import BadSamplesError, PipelineError, SampleError, Skipped, printable
from headrace.graph.arguments import Floats
from headrace.graph.node import DataNode, Node
from headrace.graph.plan import Plan, Stage
from headrace.kernels.random import draw_uniform
from headrace.memory.batch import Batch, Table, common_shape, new_batch, same_shapes
from headrace.memory.foreign import Foreign, copied_batch
from headrace.memory.gpu import Gpu, Pointer
from headrace.memory.order import HOST
from headrace.memory.pools import host_span, pool_on
from headrace.memory.scratchpad import Scratchpad
from headrace.memory.span import Lease, MemoryKind, Span, copy
from headrace.once import once
from headrace.runtime.order import Order, Schedule, Selection, Step
from headrace.runtime.skipping import Picks
from headrace.runtime.workers import Workers

# (shape, dtype, device, stream handle) -> (address, owner)
Allocator: TypeAlias = Callable[[tuple[int, ...], np.dtype[Any], int, int], tuple[int, object]]
# Does a plugin's part of the hand-over, for a result whose values are complete.
Ahead: TypeAlias = Callable[[Any], Any]

# The random stream of every operator that has a seed of its own.
_SEEDED_STREAM = 0
# The second dimension of a grid is at most this; kernels loop over the rest.
_MAX_SHARES = 4096
_SAMPLES_PER_HELPER, _MOST_HELPERS = 128, 4


@dataclass(frozen=True, eq=False)
class Program:
    """All that stays the same from batch to batch."""

    plan: Plan
    schedule: Schedule
    resources: Mapping[Node, Any]
    gpu: Gpu | None
    # Whether bad samples are left out.
    skips: bool = False
    # Whether batches may be joined, and the number in flight varied, to suit the consumer.
    adapts: bool = False

    @once
    def random_streams(self) -> dict[Node, int]:
        """Numbered among the random operators alone, so that devices and fusion change no draw."""
        return self.plan.random_streams(_SEEDED_STREAM + 1)

    @once
    def delivered(self) -> frozenset[tuple[Stage, int]]:
        """The stages' outputs, by number, that go to the user."""
        outputs = frozenset(self.plan.outputs)
        return frozenset((s, v.index) for s in self.plan.stages for v in s.outputs if v in outputs)

    @once
    def pinned(self) -> frozenset[tuple[Stage, int]]:
        return frozenset((s, value.index) for s in self.plan.stages for value in s.pinned)

    @once
    def on_stream(self) -> frozenset[DataNode]:
        """Values that a stream writes or reads. The user may change neither until it is done."""
        stages = (stage for stage in self.plan.stages if stage.device == "gpu")
        return frozenset(value for stage in stages for value in (*stage.inputs, *stage.outputs))


class Fed(NamedTuple):
    """One batch for each output of a Python source."""

    batches: tuple[Batch, ...]
    # Whether they will be used again, and so must not reach the user themselves.
    reused: bool = False
    # When the source gave them.
    made: float = 0.0
    # The batches of further steps that are computed with this one.
    following: tuple[tuple[Batch, ...], ...] = ()


class Request(NamedTuple):
    step: Step
    seed: int
    allocator: Allocator | None
    # What the Python sources gave for this step.
    fed: Mapping[Node, Fed]
    # What is left of the step without its bad samples.
    picks: Picks | None = None
    ahead: Ahead | None = None


class Timing(NamedTuple):
    stage: Stage
    began: float
    ended: float
    # What the workers' ledger adds to that.
    shared: float
    # Timed events before and after the stage's work on the device.
    events: tuple[Any, Any] | None


class Run:
    def __init__(
        self, program: Program, request: Request, workers: Workers, scratch: Scratchpad
    ) -> None:
        self.program, self.request = program, request
        self.workers, self.scratch, self.order = workers, scratch, scratch.order
        self.step, self.picks = request.step, request.picks
        self.size = self._whole_size = len(self.picks.rows) if self.picks else self.step.size
        # In a branch: the rows of the batch that take it. There are `size` of them.
        self.rows: Table | None = None
        self.values: dict[Any, Batch] = {}
        self.timings: list[Timing] = []
        self.times_device = False
        # For each reader: its data set, and which samples of that it gave.
        self.samples_read: dict[Node, tuple[Any, Table]] = {}
        # Device memory is held even if an operator drops it, since queued work may still use it.
        self._queued_on: list[Span] = []
        self.stage: Stage = program.plan.stages[0]
        # The device of the stage at work.
        self.gpu: Gpu | None = None
        # The operator at work, which a fused stage moves on as it goes.
        self.node = self.stage.nodes[0]

    @property
    def xp(self) -> Any:
        return self.gpu.xp if self.gpu else np

    @property
    def helpers(self) -> int:
        """Threads for a microsecond or two on each sample. With a GPU there are cores to spare."""
        most = min(self.workers.count, _MOST_HELPERS) if self.program.gpu else 1
        return max(min(self.size // _SAMPLES_PER_HELPER, most), 1)

    @property
    def resource(self) -> Any:
        return self.program.resources[self.node]

    @property
    def fed(self) -> Fed:
        return self.request.fed[self.node]

    def execute(self) -> list[Batch]:
        for stage in self.program.plan.stages:
            self.stage, self.node = stage, stage.nodes[0]
            self.gpu = self.program.gpu if stage.device == "gpu" else None
            if self.gpu is None:
                self.workers.turn.give()
            if not self._enter_branch(self.node.rows):
                continue
            inputs: list[Any] = [self.values.get(value) for value in stage.inputs]
            try:
                results = self._run_stage(stage, inputs)
            except Exception as error:
                raise self._located(error, inputs) from error
            for value in self.stage.outputs:
                batch = results[value.index] if isinstance(results, tuple) else results
                if batch.source is None and inputs and len(inputs[0] or ()) == len(batch):
                    batch.source = inputs[0].source
                self.values[value] = batch
        return [self.values[value] for value in self.program.plan.outputs]

    def _run_stage(self, stage: Stage, inputs: list[Batch]) -> Batch | tuple[Batch, ...]:
        gpu, ledger, stream = self.program.gpu, self.workers.ledger, self.order.stream
        if gpu:
            gpu.begin_range(stage.title)
        first = self.gpu.record(stream, timed=True) if self.gpu and self.times_device else None
        ledger.seconds, began = 0.0, time.perf_counter()
        try:
            return stage.operator.run(self, *inputs)
        finally:
            events = (first, gpu.record(stream, timed=True)) if gpu and first else None
            self.timings.append(Timing(stage, began, time.perf_counter(), ledger.seconds, events))
            if gpu:
                gpu.end_range()

    def _enter_branch(self, rows: DataNode | None) -> bool:
        """False if no sample takes it."""
        if rows is not None and rows not in self.values:
            return False
        self.rows = None if rows is None else self.values[rows].flat()
        self.size = self._whole_size if self.rows is None else len(self.rows)
        return self.size > 0

    def copied(self, data: Foreign | list[Foreign], layout: str, output: int) -> Batch:
        """An output with the values of other libraries' arrays."""
        allocate = functools.partial(self.allocate, layout=layout, output=output)
        batch = copied_batch(data, allocate, self.order)
        self.wait_for(batch)
        return batch

    def wait_for(self, batch: Batch) -> None:
        """For a batch that some other stream fills."""
        (self.order if batch.span.gpu else HOST).wait_for(batch.ready)

    def allocate(self, shapes: Table, dtype: Any, layout: str = "", output: int = 0) -> Batch:
        """An uninitialised output of the stage at work."""
        dtype = np.dtype(dtype)
        return new_batch(
            functools.partial(self._span, output, shapes, dtype), shapes, dtype, layout
        )

    def moved(self, batch: Batch, output: int = 0) -> Batch:
        """A copy of a batch from any device, as an output of the stage at work."""
        span = self._span(output, batch.shapes, batch.dtype, batch.span.nbytes)
        copy(span, batch.span, self.order)
        if batch.span.gpu and not span.gpu:
            HOST.wait(self.order)
        return Batch(span, batch.shapes, batch.offsets, batch.dtype, batch.layout, batch.source)

    def own_copy(self, value: DataNode, batch: Batch) -> Batch:
        """A copy of part of an output, made as the stage that gave the output would make it."""
        self.stage = next(s for s in self.program.plan.stages if s.nodes[-1] is value.node)
        self.gpu = batch.span.gpu
        return self.moved(batch, value.index)

    def from_host(
        self,
        values: np.ndarray[Any, Any],
        shapes: Table | None = None,
        layout: str = "",
        output: int = 0,
    ) -> Batch:
        """An output with the given values: flat with `shapes`, else one sample to a row."""
        shapes = same_shapes(len(values), values.shape[1:]) if shapes is None else shapes
        batch = self.allocate(shapes, values.dtype, layout, output)
        staged = self.scratch.allocate(MemoryKind.PINNED, values.nbytes) if self.gpu else batch.span
        staged.array(values.dtype, values.shape)[...] = values
        if self.gpu:
            copy(batch.span, staged, self.order)
        return batch

    def indices(self, order: Order) -> Table:
        """Which of a reader's samples make this batch."""
        if self.picks:
            selection = self.picks.selection(order, self.step)
        elif order is self.program.schedule.orders[0]:
            selection = self._selection
        else:
            selection = order.select(self.step)
        indices = order.indices(_of_rows(selection, self.rows), self.request.seed)
        self.samples_read[self.node] = self.resource, indices
        return indices

    def random(self, ends: Table) -> Floats:
        """The operator's draws in [0, 1). Sample i has those from `ends[i]` to `ends[i + 1]`."""
        if self.node.seed is None:
            seed, stream = self.request.seed, self.program.random_streams[self.node]
        else:
            seed, stream = self.node.seed, _SEEDED_STREAM
        draws = np.empty(ends[-1])
        draw_uniform(seed, stream, *_of_rows(self._selection, self.rows), ends, draws)
        return draws

    def launch(
        self,
        kernel: Callable[..., None],
        jobs: int,
        shares: int,
        threads: int,
        *arguments: Pointer | int,
    ) -> None:
        assert self.gpu
        self.gpu.launch(kernel, (jobs, min(max(int(shares), 1), _MAX_SHARES)), threads, arguments)

    def clear(self, span: Span) -> None:
        assert span.gpu
        span.gpu.clear(span.address, span.nbytes, self.order.stream)

    @once
    def _selection(self) -> Selection:
        return _of_rows(self.program.schedule.select(self.step), self.picks and self.picks.rows)

    def _span(self, output: int, shapes: Table, dtype: np.dtype[Any], nbytes: int) -> Span:
        gpu, allocator = self.gpu, self.request.allocator
        if gpu is None:
            if (self.stage, output) in self.program.pinned:
                return pool_on(MemoryKind.PINNED, self.program.gpu).lease(nbytes)
            return host_span(nbytes)
        self.workers.turn.take()
        shape = common_shape(shapes) if (self.stage, output) in self.program.delivered else None
        if allocator is None or shape is None:
            span = pool_on(MemoryKind.DEVICE, gpu).lease(nbytes, self.order)
        else:
            address, owner = allocator((len(shapes), *shape), dtype, gpu.index, gpu.idle_stream)
            span = Span(address, nbytes, gpu, Lease(owner))
        self._queued_on.append(span)
        return span

    def _located(self, error: Exception, inputs: list[Batch]) -> PipelineError:
        if not isinstance(error, SampleError):
            return failure(self.node, error)
        samples = {}
        for sample, cause in error.causes.items():
            row = sample if self.rows is None else int(self.rows[sample])
            samples[row] = Skipped(self._name(error, inputs, sample, row), str(self.node), cause)
        first = next(iter(samples.values()))
        located = BadSamplesError(
            f"{first.operator} failed on {printable(first.sample)}: {first.cause}"
        )
        located.samples = samples
        return located

    def _name(self, error: SampleError, inputs: list[Batch], sample: int, row: int) -> str:
        own = (b.source for b in inputs if b and b.source and len(b) == self.size)
        if source := error.source or next(own, None):
            return source(sample)
        for batch in self.values.values():
            if batch.source and len(batch) == self._whole_size:
                return batch.source(row)
        row = self.picks.rows[row] if self.picks else row
        return f"sample {row} of batch {self.step.cursor.batches} in epoch {self.step.cursor.epoch}"


def _of_rows(selection: Selection, rows: Table | None) -> Selection:
    return selection if rows is None else Selection(selection.epochs[rows], selection.places[rows])


def failure(node: Node, error: BaseException) -> PipelineError:
    return PipelineError(f"{node} failed: {type(error).__name__}: {error}")
