"""Fits how far a pipeline runs ahead to how fast its batches are taken."""

import math
import time

from headrace.graph.node import Node, Spec
from headrace.runtime.dataset import Dataset
from headrace.runtime.run import Program, Run
from headrace.sources.base import ExternalSource

# As many batches are joined as the consumer takes in this time. So a model that is slower than the
# loader's Python pays little memory for it.
_SECONDS = 0.016
_MOST_STEPS = 32
# A GPU gets pairs at any pace, unless a source must be called for them. They halve what a trainer
# loses to our Python and to the slowest image, and one size of block serves from the start.
_LEAST_GPU_STEPS = 2
# A limit on all stages' outputs: bytes on the CPU, and a share of a GPU's memory.
_CPU_BYTES, _GPU_SHARE = 16 << 20, 0.005
# On a GPU only the delivered ones must keep to that. All may have so many times as much.
_PASSING = 2
# The consumer's pace is judged over this many groups.
_WINDOW = 8
# GPU memory is dear, so there a pipeline starts with so many batches in flight, and adds a group at
# each wait. Groups of over a quarter of the limit stop short of the pipeline's depth.
_FIRST_GPU_DEPTH, _SHORT_BY = 3, 3
# Just after it takes a batch, a trainer needs the GIL to start its kernels on an idle GPU. If its
# steps take at least `_LONG_STEP`, the next batch is put off by `_LAG` to keep out of its way.
_LAG, _LONG_STEP = 0.004, 0.015


def _power_of_two_within(limit: float) -> int:
    return 1 << max(int(min(limit, _MOST_STEPS)).bit_length() - 1, 0)


def _may_be_joined(node: Node, program: Program) -> bool:
    operator = node.operator
    if isinstance(operator, ExternalSource):
        return not (operator.no_copy or operator.parallel)
    return operator.per_sample or isinstance(program.resources[node], Dataset)


def _known_bytes(spec: Spec) -> float:
    if spec.dtype is None or spec.shape is None or None in spec.shape:
        return math.inf
    return math.prod(extent or 0 for extent in spec.shape) * spec.dtype.itemsize


class Pace:
    """Decides how many steps are computed as one, and how many such groups are in flight."""

    def __init__(self, program: Program, depth: int) -> None:
        self._program, self._deepest, self._waits = program, depth, 0
        nodes, gpu = program.plan.nodes(), program.gpu if program.adapts else None
        self._allowed = (
            program.adapts
            and not any(order.pad_last_batch for order in program.schedule.orders)
            and all(_may_be_joined(node, program) for node in nodes)
        )
        calls = any(isinstance(n.operator, ExternalSource) and n.operator.puller for n in nodes)
        self._wanted = self._least = _LEAST_GPU_STEPS if gpu and not calls else 1
        # The bytes that a group may have.
        self._limit = gpu.memory * _GPU_SHARE if gpu else _CPU_BYTES
        self._sample_bytes: float = sum(_known_bytes(value.spec) for value in program.plan.outputs)
        self._decide()
        # Seconds to wait before a batch is begun.
        self.lag = 0.0
        self._since, self._delivered = time.monotonic(), 0

    def computed(self, run: Run) -> None:
        if self._program.adapts:
            nbytes = sum([batch.span.nbytes for batch in run.values.values()])
            if self._program.gpu:
                outputs = self._program.plan.outputs
                nbytes = max(nbytes // _PASSING, sum([run.values[v].span.nbytes for v in outputs]))
            self._sample_bytes = nbytes / run.step.size
            self._decide()

    def delivered(self, waited: bool) -> None:
        self._waits += waited
        self._delivered += 1
        if self._program.adapts and self._delivered >= _WINDOW * self.steps:
            now = time.monotonic()
            seconds = (now - self._since) / self._delivered
            steps = max(_power_of_two_within(_SECONDS / seconds), self._least)
            # It is slow to fall, since each new size takes new blocks of memory.
            self._wanted = min(max(steps, self._wanted), 2 * steps)
            self.lag = _LAG if self._program.gpu and seconds >= _LONG_STEP else 0.0
            self._since, self._delivered = now, 0
            self._decide()
        if waited:
            self.lag = 0.0
            if self._waits < self._deepest:
                self._decide()

    def _decide(self) -> None:
        room = self._limit / (self._sample_bytes * self._program.schedule.batch_size + 1)
        steps = min(self._wanted, _power_of_two_within(room)) if self._allowed else 1
        depth = self._deepest
        if self._program.gpu and self._program.adapts:
            spared = _SHORT_BY if steps > room / 4 else 0
            depth = min(_FIRST_GPU_DEPTH - (steps > 1) + self._waits, depth - spared)
            # Until a first batch tells its size, more would only leave blocks too small for pairs.
            depth = 1 if room == 0 and self._allowed and self._least > 1 else depth
        self.steps, self.depth = steps, depth
