"""From a graph to a program: opens the data, picks the device and runs the passes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Protocol

from headrace.graph import passes
from headrace.graph.node import DataNode, Node
from headrace.graph.plan import trace
from headrace.memory.pools import pinning_enabled
from headrace.runtime import hardware
from headrace.runtime.dataset import Dataset
from headrace.runtime.order import Schedule
from headrace.runtime.run import Program
from headrace.runtime.workers import MANY_THREADS

# One batch leaves most of a GPU idle while its slowest image finishes, so several must overlap.
_GPU_DEPTH = 6
# Further batches, which only wait for the network.
_REMOTE_DEPTH = 4
# With no more samples than this to a thread, many threads need a third batch to keep them busy.
_FEW_SAMPLES = 4


class Offloader(Protocol):
    """Runs some of a program's stages somewhere else."""

    @property
    def batches_in_flight(self) -> int: ...

    def offload(self, program: Program) -> Program: ...


def build_program(
    outputs: tuple[DataNode, ...],
    sinks: Sequence[Node],
    batch_size: int,
    last_batch: str,
    device_id: int | None,
) -> Program:
    plan = trace(outputs, sinks)
    for name, count in Counter(node.name for node in plan.nodes() if node.name).items():
        if count > 1:
            raise ValueError(f"{count} operators have the name {name!r}")
    resources = {node: _open(node) for node in plan.nodes()}
    orders = tuple(found.order for found in resources.values() if isinstance(found, Dataset))
    gpu = hardware.choose_gpu(device_id) if plan.uses_gpu() else None
    plan = passes.optimise(plan, gpu is not None, pinning_enabled())
    return Program(plan, Schedule(orders, batch_size, last_batch), resources, gpu)


def _open(node: Node) -> Any:
    try:
        return node.operator.open()
    except OSError as error:
        raise type(error)(f"{node}: {error}") from None
    except ValueError as error:
        raise ValueError(f"{node}: {error}") from None


def default_depth(program: Program, threads: int, processes: int) -> int:
    """Enough batches in flight to keep every thread and worker process busy."""
    for_threads = min(-(-2 * threads // program.schedule.batch_size), threads) + 1
    remote = any(isinstance(r, Dataset) and r.remote for r in program.resources.values())
    few_tasks = threads >= MANY_THREADS and program.schedule.batch_size <= _FEW_SAMPLES * threads
    least = _GPU_DEPTH if program.gpu else 2 + few_tasks
    return max(least, for_threads, processes + 1) + _REMOTE_DEPTH * remote
