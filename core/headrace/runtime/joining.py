"""Computes several batches as one where they are taken faster than Python can start them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from headrace.graph.node import Node
from headrace.memory.batch import Batch, offsets_of
from headrace.memory.span import ALIGNMENT
from headrace.runtime.order import Step
from headrace.runtime.run import Fed, Request, Run

# Fed batches are joined by copying, which must cost less than it saves.
_MOST_FED_BYTES = 1 << 20


def can_join(step: Step, fed: Mapping[Node, Fed]) -> bool:
    nbytes = sum([batch.span.nbytes for data in fed.values() for batch in data.batches])
    return step.real == step.size and nbytes <= _MOST_FED_BYTES


def joined(requests: Sequence[Request]) -> Request:
    first, *others = requests
    size = sum(request.step.size for request in requests)
    fed = {
        node: data._replace(following=tuple(other.fed[node].batches for other in others))
        for node, data in first.fed.items()
    }
    step = first.step._replace(after=others[-1].step.after, size=size, real=size)
    return first._replace(step=step, fed=fed)


def parted(run: Run, steps: Sequence[Step]) -> Iterator[list[Batch]]:
    """Each step's outputs. They share the run's memory where that keeps them aligned."""
    bounds = offsets_of(np.array([step.size for step in steps])).tolist()
    wholes = [(value, run.values[value]) for value in run.program.plan.outputs]
    # A framework's allocator gave no memory for a ragged whole, but it may for each part.
    copied = [run.request.allocator and b.span.gpu and b.common_shape() is None for _, b in wholes]
    for start, stop in itertools.pairwise(bounds):
        outputs = []
        for (value, whole), copy in zip(wholes, copied, strict=True):
            part = whole.part(start, stop)
            outputs.append(
                run.own_copy(value, part) if copy or part.span.address % ALIGNMENT else part
            )
        yield outputs
