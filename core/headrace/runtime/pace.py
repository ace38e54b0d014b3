"""Fits how far a pipeline runs ahead to how fast its batches are taken."""

import time

from headrace.graph.node import Node
from headrace.runtime.dataset import Dataset
from headrace.runtime.run import Program, Run
from headrace.sources.base import ExternalSource

# As many batches are joined as the consumer takes in this time. So a model that is slower than the
# loader's Python pays no memory for it.
_SECONDS = 0.012
_MOST_STEPS = 32
# A limit on all stages' outputs: bytes on the CPU, and a share of a GPU's memory.
_CPU_BYTES, _GPU_SHARE = 16 << 20, 0.0025
# The consumer's pace is judged over this many groups.
_WINDOW = 8
# GPU memory is dear, so there a pipeline starts with so many in flight, and adds one at each wait.
_FIRST_GPU_DEPTH = 3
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


class Pace:
    """Decides how many steps are computed as one, and how many such groups are in flight."""

    def __init__(self, program: Program, depth: int) -> None:
        self._program, self._deepest = program, depth
        self.depth = min(depth, _FIRST_GPU_DEPTH) if program.gpu and program.adapts else depth
        self._allowed = (
            program.adapts
            and not any(order.pad_last_batch for order in program.schedule.orders)
            and all(_may_be_joined(node, program) for node in program.plan.nodes())
        )
        self._wanted = self._fitting = 1
        # Seconds to wait before a batch is begun.
        self.lag = 0.0
        self._since, self._delivered = time.monotonic(), 0

    @property
    def steps(self) -> int:
        return min(self._wanted, self._fitting)

    def computed(self, run: Run) -> None:
        if self._allowed:
            gpu, nbytes = self._program.gpu, sum(b.span.nbytes for b in run.values.values()) + 1
            samples = (gpu.memory * _GPU_SHARE if gpu else _CPU_BYTES) * run.step.size / nbytes
            self._fitting = _power_of_two_within(samples / self._program.schedule.batch_size)

    def delivered(self, waited: bool) -> None:
        self.depth = min(self.depth + waited, self._deepest)
        self._delivered += 1
        if self._program.adapts and self._delivered >= _WINDOW * self.steps:
            now = time.monotonic()
            seconds = (now - self._since) / self._delivered
            steps = _power_of_two_within(_SECONDS / seconds)
            # It is slow to fall, since each new size takes new blocks of memory.
            self._wanted = min(max(steps, self._wanted), 2 * steps)
            self.lag = _LAG if self._program.gpu and seconds >= _LONG_STEP else 0.0
            self._since, self._delivered = now, 0
        if waited:
            self.lag = 0.0
